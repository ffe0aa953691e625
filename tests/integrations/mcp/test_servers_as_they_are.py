"""Servers that no SDK would write, played by a few lines of HTTP on the loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import jsonschema_rs
import pytest
from mcp.client.oauth import AuthorizationRequiredError

import quarterdeck as qd
from quarterdeck.core.outages import outages_allowed
from quarterdeck.errors import BadTeam, UsageError
from quarterdeck.integrations.mcp import MCPToolset, RemoteError, call_tool_result
from quarterdeck.testing import ScriptedModel, call
from tests.cli.shell import Shell
from tests.integrations.mcp.calling import allowed, once

NUMBER_OR_TEXT = {"anyOf": [{"type": "number"}, {"type": "string"}]}


def taking(**properties):
    return {"type": "object", "properties": properties}


def said(*texts, **more):
    return {"result": {"content": [{"type": "text", "text": text} for text in texts], **more}}


def failed(code):
    return {"error": {"code": code, "message": "no"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method = asked["method"]
        server.methods.append(method)
        if server.token and self.headers["authorization"] != server.token:
            answer = 401
        elif self.headers["mcp-session-id"] not in (None, server.session):
            answer = 400
        elif "id" not in asked:
            answer = 202
        elif method == "initialize":
            about = {"serverInfo": {"name": "till", "version": "1"}, "capabilities": {"tools": {}}}
            answer = {"result": {"protocolVersion": "2025-11-25", **about}}
        elif method == "tools/list":
            answer = {"result": {"tools": server.tools}}
        elif method == "tools/call":
            server.calls.append(asked["params"]["arguments"])
            answer = server.answer
        else:
            answer = failed(-32601)
        body = b""
        if isinstance(answer, dict):
            body = json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}).encode()
        self.send_response(200 if body else answer)
        self.send_header("content-type", "application/json")
        if method == "initialize":
            self.send_header("mcp-session-id", server.session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Till(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.methods = []
        self.calls = []
        self.session = "first"
        self.token = None
        self.answer = said("paid")
        self.offer(pay=taking(amount=NUMBER_OR_TEXT))
        self.mcp = MCPToolset(self.url)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def offer(self, **schemas):
        self.tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]

    def pay(self, **options):
        return self.mcp.write_tool("pay", policy=allowed, **options)

    def stop(self):
        self.mcp.close()
        self.shutdown()
        self.server_close()


@pytest.fixture
def till():
    server = Till()
    yield server
    server.stop()


async def end_of(tool, **args):
    result = await once(tool, **args)
    if result.pending:
        return result.pending[0].kind
    return result.problems[0].outcome if result.problems else "ok"


def takes(tool, **args):
    try:
        return tool.validate(args) == args
    except ValueError:
        return False


def test_numbers_and_patterns_mean_what_json_schema_says(till):
    cases = [
        ({"multipleOf": 0.01}, [19.99, 0.07, 1234567.89], [1.005]),
        ({"pattern": r"^\p{Lu}(?<rest>\p{Ll}+)$"}, ["Åsa"], ["åsa"]),
        ({"pattern": r"^\d+$"}, ["12"], ["١٢", "12\n"]),
        ({"pattern": r"^(?!\.)[a-z.]+$"}, ["a.b"], [".a"]),
        ({"pattern": r"^(?P<python>a)\Z", "maxLength": 1}, ["a"], ["aa"]),
        ({"type": "string", "format": "email"}, ["formats only describe"], [1]),
    ]
    schemas = {f"t{n}": taking(value=schema) for n, (schema, _, _) in enumerate(cases)}
    schemas["t0"]["$schema"] = "urn:a-dialect-of-its-own"
    till.offer(**schemas)
    for tool, (_, good, bad) in zip(till.mcp.tools(), cases, strict=True):
        assert [value for value in good + bad if takes(tool, value=value)] == good


def test_a_refusal_names_the_place_inside_an_optional_value(till):
    till.offer(pay=taking(to={"anyOf": [taking(iban={"type": "string"}), {"type": "null"}]}))
    with pytest.raises(ValueError, match='to.iban: 5 is not of type "string"'):
        till.pay().validate({"to": {"iban": 5}})


def test_an_odd_tool_costs_only_itself(till, caplog, tmp_path):
    (tmp_path / "near.json").write_text("{}")
    till.offer(
        pay=taking(),
        bare={},
        array={"type": "array"},
        null=None,
        misspelt=taking(a={"type": "strnig"}),
        elsewhere=taking(a={"$ref": (tmp_path / "near.json").as_uri()}),
    )
    till.tools += ["no tool", {"name": "no_schema"}, {"inputSchema": taking()}]
    assert [tool.name for tool in till.mcp.tools()] == ["pay", "bare", "no_schema"]
    for name in ("array", "null", "misspelt", "elsewhere"):
        assert f"'{name}' is not valid" in caplog.text
        with pytest.raises(BadTeam, match=f"'{name}' is not valid"):
            till.mcp.tools(reads=[name])


def test_every_reference_in_the_schema_that_a_model_gets_leads_somewhere(till):
    payer = taking(iban={"type": "string"}, parent={"$ref": "#/properties/payer"})
    schema = taking(
        payer=payer,
        payee={"$ref": "#/properties/payer"},
        iban={"$ref": "#/properties/payer/properties/iban"},
        fee={"$ref": "#/allOf/0/properties/amount"},
    )
    till.offer(pay=schema | {"allOf": [taking(amount={"type": "number"})]})
    shown = till.pay(supply={"payer": lambda ctx: {}}).spec.parameters
    fits = jsonschema_rs.validator_for(shown, offline=True).is_valid
    assert "payer" not in shown["properties"]
    assert fits({"payee": {"parent": {"iban": "X"}}, "iban": "Y", "fee": 1})
    assert not any(map(fits, [{"payee": {"parent": {"iban": 1}}}, {"iban": 1}, {"fee": "1"}]))


@pytest.mark.parametrize(
    ("schema", "one", "other", "options", "is_same"),
    [
        (NUMBER_OR_TEXT, "20.00", 20, {}, True),
        (NUMBER_OR_TEXT, 19.9, "19.90", {"key": ["value"]}, True),
        (NUMBER_OR_TEXT, "2e1", "20", {"key": lambda value: value}, True),
        ({"items": taking(a={"type": ["number", "string"]})}, [{"a": 5}], [{"a": "5.0"}], {}, True),
        ({"type": "string"}, "1.10", "1.1", {}, False),
        ({"prefixItems": [{"type": "string"}, NUMBER_OR_TEXT]}, ["1.10"], ["1.1"], {}, False),
        (NUMBER_OR_TEXT, "007", "7", {}, False),
        (NUMBER_OR_TEXT, "0.10000000000000000001", "0.1", {}, False),
    ],
)
async def test_numeric_text_is_a_number_only_where_the_schema_allows_one(
    till, schema, one, other, options, is_same
):
    till.offer(pay=taking(value=schema))
    tool = till.pay(asked_for=False, subject=False, **options)
    async with qd.Runtime("memory://") as runtime:
        guard = runtime.guard([tool], run_id="r")
        for value in (one, other):
            assert (await guard.call("pay", {"value": value})).ok
    assert [each["value"] for each in till.calls] == ([one] if is_same else [one, other])


async def test_only_a_write_that_cannot_have_started_is_not_done(till):
    turned_away = [401, 403, 413, 429, *map(failed, (-32601, -32021, -32022, -32042))]
    unknown = [202, 500, 502, *map(failed, (-32602, -32603, -32000)), said("no", isError=True)]
    tool = till.pay()
    for answers, end in ((turned_away, "not_done"), (unknown, "in_doubt")):
        for till.answer in answers:
            till.calls.clear()
            assert (await end_of(tool, amount=5), len(till.calls)) == (end, 1), till.answer


@pytest.mark.parametrize("answer", [failed(-32602), said("Unknown tool", isError=True)])
async def test_a_write_that_the_server_no_longer_offers_is_not_done(till, answer):
    tool = till.pay()
    till.answer = answer
    for now, end in [
        ({"pay_v2": taking()}, "not_done"),
        ({"pay": taking() | {"required": ["currency"]}}, "not_done"),
        ({"pay": taking(note={})}, "in_doubt"),
        ({"pay": None}, "in_doubt"),
    ]:
        till.offer(**now)
        assert await end_of(tool, amount=5) == end


async def test_calls_share_a_session_and_a_lost_one_is_replaced(till):
    tool = till.pay()
    assert [await end_of(tool, amount=n) for n in (1, 2)] == ["ok", "ok"]
    assert (till.methods.count("initialize"), till.methods.count("tools/list")) == (1, 1)
    till.session = "after a restart"
    assert await end_of(tool, amount=3) == "ok"
    assert till.calls == [{"amount": n} for n in (1, 2, 3)]


async def test_a_function_says_which_results_mean_not_done(till):
    def interpret(result):
        text = result.content[0].text
        if text.startswith("declined"):
            raise qd.NotDone(text)
        return {"forgot": None, "predicate": True}.get(text, result)

    tool = till.pay(interpret=interpret)
    for till.answer, end in [
        (said("declined: no funds", isError=True), "not_done"),
        (said("declined, politely"), "not_done"),
        (said("the bank timed out", isError=True), "in_doubt"),
        (said("forgot", isError=True), "in_doubt"),
        (said("predicate", isError=True), "in_doubt"),
        (said(), "in_doubt"),
        (said("paid"), "ok"),
    ]:
        assert await end_of(tool, amount=5) == end, till.answer


async def test_a_write_that_the_server_only_accepted_is_ended_by_reconcile(till):
    def look_up(amount):
        raise qd.NotDone(f"the bank sent {amount} back")

    till.answer = said("It takes two days.", structuredContent={"status": "pending"})
    tool = till.pay(interpret=qd.Accepted, reconcile=look_up, asked_for=False)
    async with qd.Runtime("memory://") as runtime:
        outcome = await runtime.guard([tool], run_id="r").call("pay", {"amount": 5})
        assert (outcome.status, outcome.result) == ("accepted", {"status": "pending"})
        assert call_tool_result(outcome).content[0].text == "It takes two days."
        await runtime.reconcile([tool])
        (item,) = await runtime.pending("r")
    assert item.kind == "failed_write" and "sent 5 back" in item.reason


async def test_a_model_reads_text_only_if_the_structured_content_does_not_repeat_it(till):
    async with qd.Runtime("memory://") as runtime:
        guard = runtime.guard([till.mcp.read_tool("pay")], run_id="r")
        for texts, structured, told in [
            (['{ "a": 1 }'], {"a": 1}, '{"a":1}'),
            (["1", "b"], {"result": [1, "b"]}, '{"result":[1,"b"]}'),
            (['{"a": 1}', "It is disputed."], {"a": 1}, '{"a":1}\nIt is disputed.'),
        ]:
            till.answer = said(*texts, structuredContent=structured)
            outcome = await guard.call("pay", {})
            assert (outcome.text, outcome.result) == (told, structured)


async def test_auth_answers_a_challenge_and_a_write_without_a_token_is_not_done(till):
    tokens = ["Bearer second", "Bearer first"]

    class Renewing(httpx2.Auth):
        token = "Bearer none"

        def auth_flow(self, request):
            request.headers["authorization"] = self.token
            if (yield request).status_code == 401:
                if not tokens:
                    raise AuthorizationRequiredError()
                self.token = request.headers["authorization"] = tokens.pop()
                yield request

    till.token = "Bearer first"
    till.mcp = MCPToolset(till.url, auth=Renewing())
    tool = till.pay()
    for till.token, end in [("Bearer second", "ok"), ("Bearer third", "not_done")]:
        assert await end_of(tool, amount=5) == end
    assert len(till.calls) == 1
    with pytest.raises(UsageError, match="auth="):
        MCPToolset(["python", "shop.py"], auth=Renewing())
    with pytest.raises(UsageError) as raised:
        MCPToolset(till.url, auth="a-token-in-the-wrong-place")
    assert "wrong-place" not in str(raised.value)


DESK = """
import os
import quarterdeck as qd
from quarterdeck.integrations.mcp import MCPToolset

till = MCPToolset(os.environ["TILL"], listing="till.json")
team = qd.Agent("desk", "Pay.", tools=[till.write_tool("pay")])
"""


async def test_check_and_backtest_use_the_last_listing_of_a_server_that_is_down_and_say_so(
    till, tmp_path
):
    (tmp_path / "mcp_desk.py").write_text(DESK)
    store = f"sqlite:///{tmp_path}/runs.db"
    with MCPToolset(till.url, listing=tmp_path / "till.json") as toolset:
        team = qd.Agent("desk", "Pay.", tools=[toolset.write_tool("pay")])
    async with qd.Runtime(store, model=ScriptedModel({"desk": [call("pay", amount=5)]})) as runtime:
        assert (await runtime.run(team, "Pay 5.")).status == "paused"
    till.stop()
    shell = Shell(tmp_path)
    words = ("mcp_desk:team", "--store", store)
    assert "every unfinished run of 'desk', if the tools" in shell("check", *words, TILL=till.url)
    report = shell("backtest", *words, "--json", TILL=till.url)
    assert (report["counts"]["ask"], "was not checked" in report["unchecked"][0]) == (1, True)
    with pytest.raises(RemoteError):  # a team that is to run never gets an old listing
        MCPToolset(till.url, listing=tmp_path / "till.json").tools()


def test_without_a_last_listing_an_outage_is_an_error_that_names_the_fix(till):
    till.pay()
    till.stop()
    with outages_allowed() as outages:
        assert [tool.name for tool in MCPToolset(till.url).tools()] == ["pay"]
        with pytest.raises(RemoteError, match="listing='FILE'"):
            MCPToolset(f"{till.url}/another").tools()
    assert len(outages) == 1
