"""A gateway in front of another MCP server, behind a team, and over stdio."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server.mcpserver import Image, MCPServer

import quarterdeck as qd
from quarterdeck.integrations.mcp import MCPToolset
from tests.serve import serving
from tests.serve.gateway import shop
from tests.serve.gateway.shop import args, status, text, user
from tests.services import store_url

KEY = "quarterdeck/idempotency_key"
ON_THE_PATH = {"PYTHONPATH": os.pathsep.join(map(str, [serving.ROOT / "src", serving.ROOT]))}


async def test_another_servers_tools_and_results_are_kept_and_its_death_is_no_write():
    upstream = MCPServer("shop")

    @upstream.tool(title="Label")
    def label(order_id: str) -> Image:
        """A parcel's label."""
        return Image(data=b"not really a picture", format="png")

    @upstream.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def refund(order_id: str, amount: float) -> dict[str, float]:
        return {"refunded": amount}

    async with serving.hosted(upstream.streamable_http_app()) as url:
        toolset = MCPToolset(f"{url}/mcp")
        await asyncio.to_thread(toolset.tools)
        write = toolset.write_tool("refund", policy=shop.refund_policy, asked_for=False)
        tools = [toolset.read_tool("label"), write]
        async with shop.site(tools=tools) as site, site.client() as client, Client(upstream) as own:
            listed = (await client.list_tools()).tools
            assert [tool.annotations.read_only_hint for tool in listed] == [True, False]
            for ours, theirs in zip(listed, (await own.list_tools()).tools, strict=True):
                assert (ours.title, ours.output_schema) == (theirs.title, theirs.output_schema)
            for call in [("label", {"order_id": "7"}), ("refund", args(19.99))]:
                ours, theirs = await client.call_tool(*call), await own.call_tool(*call)
                assert ours.content == theirs.content
                assert ours.structured_content == theirs.structured_content
        await asyncio.to_thread(toolset.close)
    async with shop.site(tools=tools) as site, site.client() as client:
        dead = await client.call_tool("refund", args(5))
        assert status(dead) == "not_done" and "Cannot use the MCP server" in text(dead)
    await asyncio.to_thread(toolset.close)


@pytest.mark.parametrize("found", [None, "paid", {"refunded": "all"}, {"refunded": 20}])
async def test_a_client_can_read_the_outcome_of_a_write_that_a_person_found_done(found, mode):
    upstream = MCPServer("shop")

    @upstream.tool()
    def refund(order_id: str, amount: float) -> dict[str, float]:
        raise ConnectionError("the bank hung up")

    async with serving.hosted(upstream.streamable_http_app()) as url:
        toolset = MCPToolset(f"{url}/mcp")
        await asyncio.to_thread(toolset.tools)
        tools = [toolset.write_tool("refund", policy=shop.refund_policy, asked_for=False)]
        async with shop.site(tools=tools) as site, site.client(mode=mode) as client:
            assert status(await client.call_tool("refund", args(20))) == "pending"
            item = await site.waiting()
            await site.runtime.resolve(item.id, by="maria", happened=True, result=found)
            result = await client.call_tool("refund", args(20))
        await asyncio.to_thread(toolset.close)
    assert status(result) == "ok"
    if found == {"refunded": 20}:
        assert (result.structured_content, result.is_error) == (found, False)
    else:
        assert "did not fail" in text(result) and result.structured_content is None


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_write_through_a_gateway_on_its_own_store_does_not_wait_for_itself(kind, tmp_path):
    store = store_url(kind, tmp_path)
    async with shop.site(store) as site, qd.Runtime(store) as runtime:
        headers = {"Authorization": f"Bearer {site.secrets['agent']}"}
        toolset = MCPToolset(f"{site.url}/mcp", headers=headers)
        await asyncio.to_thread(toolset.tools)
        refund = toolset.write_tool("refund", policy=lambda: qd.allow(), asked_for=False)
        guard = runtime.guard([refund], run_id="outer", caller="agent")
        assert (await guard.call("refund", args(20))).result == {"refunded": "20"}
        async with site.client() as client:  # the key has had its use
            key = next(each.id for each in await runtime.writes() if each.team == "guard")
            assert status(await client.call_tool("refund", args(21), meta={KEY: key})) == "pending"
        await asyncio.to_thread(toolset.close)
    assert site.bank.paid == [("7", 20)]


@pytest.mark.parametrize(("is_own", "amount"), [(False, 21), (True, 20)])
async def test_a_running_writes_key_does_nothing_for_another_call_or_its_maker(
    site, is_own, amount
):
    site.bank.gate = asyncio.Event()
    async with site.client() as client:
        guard = site.runtime.guard(shop.tools, run_id="outer", caller="agent")
        make = client.call_tool if is_own else guard.call
        running = asyncio.create_task(make("refund", args(20)))
        await serving.until(lambda: site.bank.entered)
        [entry] = await site.runtime.writes()
        meta = {KEY: entry.id, "quarterdeck/conversation": "inner"}
        dodging = asyncio.create_task(client.call_tool("refund", args(amount), meta=meta))

        async def has_its_verdict():
            runs = [run.run_id for run in await site.runtime.runs()]
            return "inner" in runs and len(await site.runtime.events("inner")) > 1

        await serving.until(has_its_verdict)
        site.bank.gate.set()
        await running
        assert status(await dodging) == "pending"
    assert site.bank.paid == [("7", 20)]


async def test_the_command_serves_over_stdio_and_runs_what_is_approved_elsewhere(tmp_path):
    store = store_url("sqlite", tmp_path)
    words = ["mcp", f"{shop.__name__}:tools", "--store", store, "--caller", "email=ada@example.com"]
    process = StdioServerParameters(
        command=sys.executable,
        args=[*serving.QUARTERDECK[1:], *words],
        env=ON_THE_PATH,
        cwd=tmp_path,
    )
    async with (
        Client(process, mode=shop.LEGACY, elicitation_callback=user("accept")) as client,
        qd.Runtime(store) as runtime,
    ):
        assert status(await client.call_tool("credit", args(500))) == "pending"
        [item] = await runtime.pending()
        await runtime.approve(item.id, by="maria")
        [entry] = await serving.until(runtime.writes)
        assert entry.caller == shop.ADA
        assert status(await client.call_tool("credit", args(500))) == "ok"


SLOW = """
import asyncio, pathlib
import quarterdeck as qd

@qd.write_tool(policy=lambda: qd.allow(), asked_for=False)
async def refund() -> None:
    pathlib.Path("began").touch()
    while not pathlib.Path("may end").exists():
        await asyncio.sleep(0.01)

tools = [refund]
"""


@pytest.mark.parametrize("ends_input", [False, True])
async def test_stopping_the_command_cuts_no_write_short(tmp_path, ends_input):
    (tmp_path / "slow.py").write_text(SLOW)
    store = store_url("sqlite", tmp_path)
    meta = {
        "io.modelcontextprotocol/protocolVersion": shop.MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "refund", "_meta": meta}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    command = [*serving.QUARTERDECK, "mcp", "slow:tools", "--store", store]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=ON_THE_PATH, text=True, **pipes) as process:
        print(json.dumps(call), file=process.stdin, flush=True)
        await serving.until((tmp_path / "began").exists)
        if ends_input:  # as a client does first
            process.stdin.close()
            assert "Connection closed" in process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        (tmp_path / "may end").touch()
        assert process.wait(60) == -signal.SIGTERM
    async with qd.Runtime(store) as runtime:
        assert [entry.outcome for entry in await runtime.writes()] == ["ok"]
