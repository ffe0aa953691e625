import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest

import quarterdeck as qd
from quarterdeck.errors import BadTeam, UsageError
from quarterdeck.integrations.mcp import MCPToolset, RemoteError, call_tool_result, definition_of
from quarterdeck.testing import ScriptedModel, asked, call
from tests.integrations.mcp.calling import allowed, once
from tests.services import free_port

SERVER = [sys.executable, str(Path(__file__).with_name("shop_server.py"))]


class Shop:
    def __init__(self, transport, folder):
        self.file, self.process, self.port = folder / "ledger", None, free_port()
        self.command = [*SERVER, "shop", str(self.file)]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.over_http = transport == "http"
        if self.over_http:
            self.mcp = MCPToolset(self.url, headers={"X-Shop": "let-me-in"})
        else:
            self.mcp = MCPToolset(self.command, env={"SHOP_NAME": "test"})

    def start(self):
        if self.over_http and (self.process is None or self.process.poll() is not None):
            self.process = subprocess.Popen([*self.command, str(self.port)])
            while self.process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                        return
                time.sleep(0.05)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def ledger(self):
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    both = {kind: Shop(kind, tmp_path_factory.mktemp(kind)) for kind in ("stdio", "http")}
    yield both
    for each in both.values():
        each.mcp.close()
        each.stop()


@pytest.fixture(params=["stdio", "http"])
def shop(shops, request):
    shop = shops[request.param]
    shop.start()
    shop.file.unlink(missing_ok=True)
    return shop


@pytest.fixture(scope="module")
def odd():
    with MCPToolset([*SERVER, "odd", "-"], env={"SHOP_PASS": "open-sesame-123"}) as toolset:
        yield toolset


async def test_a_write_waits_for_approval_and_runs_once_as_edited(shop):
    def policy(amount, customer):
        return qd.allow() if amount <= 100 else qd.ask(f"over 100 for {customer}")

    tools = [shop.mcp.read_tool("find_order"), shop.mcp.write_tool("refund", policy=policy)]
    team = qd.Agent("a", "Refund.", tools=tools)
    replies = [call("find_order", order_id="A1"), call("refund", order_id="A1", amount=500)]
    model = ScriptedModel({"a": [*replies, call("refund", order_id="A1", amount=25.0), "done"]})
    async with qd.Runtime(model=model) as runtime:
        paused = await runtime.run(team, "refund A1")
        assert (paused.pending[0].reason, shop.ledger) == ("over 100 for nobody", [])
        await runtime.approve(paused.pending[0].id, by="ops", args={"amount": Decimal("25")})
        assert (await runtime.resume(team, paused.run_id)).status == "completed"
    assert [entry["amount"] for entry in shop.ledger] == [25]
    assert model.requests[0].tools[0].description == "Look an order up."
    assert json.loads(model.requests[1].messages[-1].text) == {"order_id": "A1", "total": 25}


@pytest.mark.parametrize(
    ("text", "yes", "cause"),
    [
        ("Refund A1.", True, None),
        ("Refund B2.", True, "not_given"),
        ("Is A1 late?", False, "not_asked"),
    ],
)
async def test_a_write_that_the_user_did_not_ask_for_is_confirmed_first(shop, text, yes, cause):
    refund = shop.mcp.write_tool(
        "refund",
        policy=allowed,
        asked_for="to have an order refunded",
        from_user=["order_id"],
        confirmation="Refund {amount} of order {order_id}?",
    )
    team = qd.Agent("a", "Refund.", tools=[refund])
    script = {"a": [call("refund", order_id="A1", amount=5), "done"], "asked_for": [asked(yes)]}
    async with qd.Runtime(model=ScriptedModel(script)) as runtime:
        result = await runtime.run(team, text)
        if cause:
            [item] = result.pending
            assert (item.cause, item.reason, shop.ledger) == (cause, "Refund 5 of order A1?", [])
            await runtime.approve(item.id, by="kim")
            await runtime.resume(team, result.run_id)
    assert [entry["amount"] for entry in shop.ledger] == [5]
    with pytest.raises(BadTeam, match="any of: order_id"):
        shop.mcp.write_tool("refund", from_user=["address"])


async def test_a_rejected_call_never_reaches_the_server(shop):
    team = qd.Agent("a", "Refund.", tools=shop.mcp.tools())
    model = ScriptedModel({"a": [call("refund", order_id="A1", amount=5), "sorry"]})
    async with qd.Runtime(model=model) as runtime:
        paused = await runtime.run(team, "refund A1")
        await runtime.reject(paused.pending[0].id, by="ops", reason="too late")
        await runtime.resume(team, paused.run_id)
    assert shop.ledger == []
    assert "too late" in model.requests[-1].messages[-1].text


def test_every_tool_is_a_write_whatever_the_server_hints(shop):
    def reads(**options):
        return [tool.name for tool in shop.mcp.tools(**options) if not tool.writes]

    assert reads() == []
    assert reads(reads=["process"]) == ["process"]
    assert reads(trust_hints=True) == ["find_order"]


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({"amount": "lots"}, 'amount: "lots" is not of type "number"'),
        ({}, '"amount" is a required property'),
        ({"amount": 5, "again": 1}, "again: no such argument"),
        ({"amount": float("nan")}, "not a finite number"),
        ({"amount": 5, "customer": "half an emoji \ud83d"}, "not valid Unicode"),
    ],
)
async def test_bad_arguments_stop_before_the_gate(shop, args, problem):
    result = await once(shop.mcp.write_tool("refund"), order_id="A1", **args)
    assert problem in result.reason
    assert (result.pending, shop.ledger) == ((), [])


async def test_a_supplied_argument_is_not_the_models_to_give(shop):
    supply = {"customer": lambda ctx: ctx.caller["email"]}
    tool = shop.mcp.write_tool("refund", policy=allowed, supply=supply)
    ada = {"email": "ada@example.com"}
    assert "customer" not in tool.spec.parameters["properties"]
    assert (
        "no such argument" in (await once(tool, ada, order_id="A", amount=1, customer="b")).reason
    )
    assert "(not_done)" in (await once(tool, None, order_id="A1", amount=1)).reason
    assert "(not_done)" in (await once(tool, {"email": "\ud83d"}, order_id="A1", amount=1)).reason
    await once(tool, ada, order_id="A1", amount=Decimal("19.90"))
    assert [(e["customer"], e["amount"]) for e in shop.ledger] == [("ada@example.com", 19.9)]


async def test_an_error_result_leaves_a_write_in_doubt_unless_declared_otherwise(shop):
    args = {"order_id": "A1", "amount": 1, "then": "fail"}
    doubted = await once(shop.mcp.write_tool("refund", policy=allowed), **args)
    assert [item.kind for item in doubted.pending] == ["in_doubt"]
    assert len(shop.ledger) == 1
    atomic = shop.mcp.write_tool("refund", policy=allowed, error_means_not_done=True)
    refused = await once(atomic, **args)
    assert (refused.pending, refused.problems[0].outcome) == ((), "not_done")


async def test_your_own_code_calls_the_server_and_gets_plain_values(shop):
    assert await shop.mcp.call("find_order", order_id="A1") == {"order_id": "A1", "total": 25}
    with pytest.raises(RemoteError, match="an error from the MCP server"):
        await shop.mcp.call("find_order", order_id="Z9")
    with pytest.raises(BadTeam, match="Its tools: find_order"):
        await shop.mcp.call("find", order_id="A1")
    with pytest.raises(UsageError, match=r"toolset\.call"):
        shop.mcp.read_tool("find_order")(order_id="A1")


async def test_an_error_result_of_a_read_is_an_error(shop):
    result = await once(shop.mcp.read_tool("find_order"), order_id="Z9")
    assert result.problems[0].outcome == "error"
    assert "an error from the MCP server" in result.reason


async def test_a_lost_connection_is_in_doubt_and_the_next_call_connects_again(shop):
    tool = shop.mcp.write_tool("refund", policy=allowed, error_means_not_done=True)
    result = await once(tool, order_id="A1", amount=1, then="die")
    assert [item.kind for item in result.pending] == ["in_doubt"]
    assert len(shop.ledger) == 1
    shop.stop()
    shop.start()
    assert (await once(shop.mcp.read_tool("find_order"), order_id="A1")).status == "completed"


async def test_a_timeout_is_in_doubt_and_cancels_the_call_on_the_server(shop):
    await once(shop.mcp.read_tool("process"))
    tool = shop.mcp.write_tool("refund", policy=allowed, timeout=1.5)
    result = await once(tool, order_id="A1", amount=1, then="hang")
    assert [item.kind for item in result.pending] == ["in_doubt"]
    async with asyncio.timeout(30):
        while {"cancelled": True} not in shop.ledger:
            await asyncio.sleep(0.05)


async def test_close_during_a_write_leaves_it_in_doubt(shop):
    tool = shop.mcp.write_tool("refund", policy=allowed)
    running = asyncio.create_task(once(tool, order_id="A1", amount=1, then="hang"))
    async with asyncio.timeout(30):
        while not shop.ledger:
            await asyncio.sleep(0.05)
    await asyncio.to_thread(shop.mcp.close)
    (item,) = (await running).pending
    assert item.kind == "in_doubt" and "closed" in item.reason.lower()  # and it did not time out
    shop.stop()  # or the call's last line could land in another test's ledger


@pytest.mark.parametrize("shop", ["stdio"], indirect=True)
class TestOverStdio:
    async def test_an_idempotent_write_is_sent_again_under_its_key(self, shop):
        tool = shop.mcp.write_tool("refund", policy=allowed, idempotent=True)
        assert (await once(tool, order_id="A1", amount=1, then="die")).status == "completed"
        first, second = shop.ledger
        assert first["key"] == second["key"] != ""

    async def test_a_server_that_died_while_idle_puts_no_write_in_doubt(self, shop):
        os.kill((await once(shop.mcp.read_tool("process"))).output["pid"], signal.SIGKILL)
        result = await once(shop.mcp.write_tool("refund", policy=allowed), order_id="A", amount=1)
        assert (result.status, len(shop.ledger)) == ("completed", 1)

    async def test_close_stops_the_server_and_a_new_one_inherits_no_key(self, shop, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "made-up")
        tool = shop.mcp.read_tool("process")
        pid = (await once(tool)).output["pid"]
        shop.mcp.close()
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
        variables = (await once(tool)).output["variables"]
        assert "SHOP_NAME" in variables and "OPENAI_API_KEY" not in variables

    def test_mistakes_are_refused_when_the_team_is_built(self, shop):
        with pytest.raises(BadTeam, match="no tool 'refnud'. Its tools: find_order"):
            shop.mcp.tools(reads=["refnud"])
        with pytest.raises(BadTeam, match="policy of 'refund' takes total"):
            shop.mcp.write_tool("refund", policy=lambda total: qd.allow())
        with pytest.raises(BadTeam, match="no option idempotent"):
            shop.mcp.read_tool("find_order", idempotent=True)
        with pytest.raises(BadTeam, match="no argument user"):
            shop.mcp.write_tool("refund", supply={"user": lambda ctx: 1})

    def test_the_command_line_runs_a_team_that_is_built_on_import(self, shop, tmp_path):
        (tmp_path / "desk.py").write_text(f"""
import quarterdeck as qd
from quarterdeck.integrations.mcp import MCPToolset
from quarterdeck.testing import ScriptedModel, asked, call

refund = MCPToolset({shop.command!r}).write_tool("refund", policy=lambda: qd.allow())
team = qd.Agent("a", "Refund.", tools=[refund])
model = ScriptedModel({{"a": [call("refund", order_id="A1", amount=5), "done"]}})
""")
        command = [sys.executable, "-m", "quarterdeck", "run", "desk:team", "refund A1"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        assert len(shop.ledger) == 1


@pytest.mark.parametrize("shop", ["http"], indirect=True)
class TestOverHttp:
    def test_wrong_credentials_are_named_and_not_shown(self, shop):
        toolset = MCPToolset(f"{shop.url}?key=in-the-query", headers={"X-Shop": "not-this-one"})
        with pytest.raises(RemoteError, match="CredentialsRefused") as raised:
            toolset.tools()
        assert "in-the-query" not in str(raised.value)

    async def test_a_server_that_is_down_says_nothing_of_an_accepted_write(self, shop):
        async def look_up():
            return await shop.mcp.call("find_order", order_id="A1")

        pay = qd.write_tool(lambda: qd.Accepted(), name="pay", policy=allowed, reconcile=look_up)
        runtime = qd.Runtime(model=ScriptedModel({"desk": [call("pay"), "Sent."]}))
        desk = qd.Agent("desk", "Pay.", tools=[pay])
        await runtime.run(desk, "Pay me.")
        await look_up()
        shop.stop()
        assert await runtime.reconcile(desk) == []
        shop.start()
        assert [write.outcome for write in await runtime.reconcile(desk)] == ["ok"]

    async def test_a_write_to_a_server_that_is_down_is_not_done(self, shop):
        tool = shop.mcp.write_tool("refund", policy=allowed)
        shop.stop()
        result = await once(tool, order_id="A1", amount=1)
        assert (result.pending, result.problems[0].outcome) == ((), "not_done")


async def test_every_page_is_listed_under_names_that_providers_accept(odd):
    tools = odd.tools(reads=["orders.find", "orders_find", "billing/charge", "x" * 100])
    names = [tool.name for tool in tools]
    assert len(set(names)) == 7 and max(map(len, names)) == 64
    assert names[1:3] == ["orders_find", "billing_charge"]
    said = [(await once(tool)).output for tool in tools[:2]]
    assert said == ["called orders.find", "called orders_find"]


def test_a_list_that_ends_with_an_empty_cursor_is_read_once():
    with MCPToolset([*SERVER, "odd", "-"], env={"SHOP_PAGES": "endless"}) as toolset:
        assert len(toolset.tools()) == 7


def test_a_schema_that_refers_to_nothing_is_refused(odd):
    with pytest.raises(BadTeam, match="defs/Order"):
        odd.read_tool("dangling")


async def test_a_choice_of_schemas_is_shown_flat_and_enforced_whole(odd):
    tool = odd.read_tool("either")
    assert set(tool.spec.parameters) == {"type", "properties"}
    assert list(tool.spec.parameters["properties"]) == ["id", "e-mail"]
    assert (await once(tool, **{"e-mail": "a@example.com"})).status == "completed"
    assert "(invalid)" in (await once(tool)).reason


async def test_an_image_is_named_and_left_out(odd):
    assert (await once(odd.read_tool("picture"))).output == "called picture\n[image/png left out]"


@pytest.mark.parametrize("structured", [None, {}, {"file": "a.png", "$": None}])
async def test_a_journaled_result_gives_the_servers_answer_back(odd, structured):
    tools = [odd.write_tool("picture", policy=allowed, asked_for=False)]
    async with qd.Runtime("memory://") as runtime:
        args = {"structured": structured}
        await runtime.guard(tools, run_id="r").call("picture", args, call_id="1")
        outcome = await runtime.guard(tools, run_id="r").call("picture", args, call_id="2")
    answer = call_tool_result(outcome)
    text, image, note = answer.content
    assert (text.text, image.data, image.mime_type) == ("called picture", "AAAA", "image/png")
    assert (outcome.status, note.text) == ("duplicate", outcome.note)
    assert answer.structured_content == structured
    assert outcome.text.endswith("called picture\n[image/png left out]")
    assert structured is None or outcome.result == structured


@pytest.mark.parametrize("shop", ["stdio"], indirect=True)
def test_a_tool_keeps_the_servers_definition_under_its_own_name(shop):
    found = definition_of(shop.mcp.read_tool("find_order", name="find"))
    assert (found.name, found.annotations.read_only_hint) == ("find", True)
    assert list(found.output_schema["properties"]) == ["order_id", "total"]
    refund = definition_of(shop.mcp.write_tool("refund", supply={"customer": lambda ctx: "ada"}))
    assert list(refund.input_schema["properties"]) == ["order_id", "amount", "then"]


async def test_an_error_does_not_quote_the_servers_variables(odd):
    assert "refused [key]" in (await once(odd.read_tool("quoting"))).reason


def test_a_server_that_cannot_start_is_named(tmp_path):
    with pytest.raises(RemoteError, match="FileNotFoundError"):
        MCPToolset([tmp_path / "missing"]).tools()
    with pytest.raises(RemoteError, match="no answer in 0.2 s"):
        MCPToolset(
            [sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout=0.2
        ).tools()


@pytest.mark.parametrize("server", ["python shop.py", "localhost:8000", "ftp://localhost", []])
def test_a_malformed_server_is_refused(server):
    with pytest.raises(UsageError, match="http://localhost:8000"):
        MCPToolset(server)
