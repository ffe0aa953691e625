"""Other people's MCP clients, and the guide's TypeScript, against a gateway."""

import asyncio
import contextlib
import json
import re
from asyncio.subprocess import PIPE
from functools import partial

import pytest

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel
from tests.serve.gateway import shop
from tests.serve.gateway.shop import args
from tests.serve.serving import ROOT
from tests.services import NODE_FOLDER, node

HANDSHAKE = "2025-11-25"

# Each client gives a function that makes a call and returns the text that a model would read. If it
# can ask its user, they say yes, and the questions are added to `asked`.


@contextlib.asynccontextmanager
async def python_sdk(site, asked, version):
    user = shop.user("accept")
    user.asked = asked
    mode = shop.LEGACY if version == HANDSHAKE else "auto"
    async with site.client(mode=mode, elicitation_callback=user) as client:
        assert client.protocol_version == version

        async def call(tool, given):
            return shop.text(await client.call_tool(tool, given))

        yield call


@contextlib.asynccontextmanager
async def typescript_sdk(site, asked, version, flags=()):
    script = [NODE_FOLDER / "client.js", f"{site.url}/mcp", site.secrets["agent"], version, *flags]
    program = node("@modelcontextprotocol/client")
    process = await asyncio.create_subprocess_exec(program, *script, stdin=PIPE, stdout=PIPE)
    answers = []

    async def call(tool, given):
        process.stdin.write(json.dumps({"name": tool, "arguments": given}).encode() + b"\n")
        answers.append(json.loads(await process.stdout.readline()))
        asked.extend(answers[-1]["asked"])
        return answers[-1]["text"]

    try:
        yield call
    finally:
        process.stdin.close()
        await process.wait()
    assert (answers[-1]["version"], "taskId" in answers[-1]) == (version, bool(flags))


@contextlib.asynccontextmanager
async def pydantic_ai(site, asked):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.function import FunctionModel

    async def user(message, *_):
        asked.append(message)
        return {}

    def respond(messages, _):
        part = messages[-1].parts[-1]
        if part.part_kind == "user-prompt":
            return ModelResponse([ToolCallPart(*json.loads(part.content))])
        return ModelResponse([TextPart(str(part.content))])

    toolset = MCPToolset(f"{site.url}/mcp", auth=site.secrets["agent"], elicitation_handler=user)
    async with Agent(FunctionModel(respond), toolsets=[toolset]) as agent:

        async def call(tool, given):
            return (await agent.run(json.dumps([tool, given]))).output

        yield call


@contextlib.asynccontextmanager
async def agents_sdk(site, asked):
    """It has no elicitation."""
    from agents import Agent, RunConfig, Runner
    from agents.mcp import MCPServerStreamableHttp
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(request):
        last = request.input[-1]
        if last.get("type") == "function_call_output":
            return [assistant_message(str(last["output"]))]
        return [function_call(*json.loads(last["content"]), call_id="1")]

    headers = {"Authorization": f"Bearer {site.secrets['agent']}"}
    address = {"url": f"{site.url}/mcp", "headers": headers, "timeout": 60}
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=60) as server:

        async def call(tool, given):
            model = ScriptedModel([ModelStep.respond(respond)] * 2)
            agent = Agent("desk", model=model, mcp_servers=[server])
            config = RunConfig(tracing_disabled=True)
            result = await Runner.run(agent, json.dumps([tool, given]), run_config=config)
            return result.final_output

        yield call


CLIENTS = {
    "Python": partial(python_sdk, version=shop.MODERN),
    "Python, with a handshake": partial(python_sdk, version=HANDSHAKE),
    "TypeScript": partial(typescript_sdk, version=shop.MODERN),
    "TypeScript, with a handshake": partial(typescript_sdk, version=HANDSHAKE),
    "TypeScript, with tasks": partial(typescript_sdk, version=shop.MODERN, flags=["tasks"]),
    "Pydantic AI": pydantic_ai,
    "Agents SDK": agents_sdk,
}


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_client_gets_an_allowed_a_denied_a_confirmed_and_an_approved_write(site, name):
    asked = []
    paid = site.bank.paid

    async def waits_for_the_inbox(tool, given):
        before = list(paid)
        told = await call(tool, given)
        assert told.count("Not done") == 1 and "secret threshold" not in told
        item = await site.waiting()
        assert paid == before
        async with site.http("maria") as maria:
            (await maria.post(f"/api/pending/{item.id}/approve")).raise_for_status()
        await site.settled()
        assert len(paid) == len(before) + 1  # with no second call

    async with CLIENTS[name](site, asked) as call:
        assert "refunded" in await call("refund", args(20, "allowed"))
        assert "too much" in await call("refund", args(5000, "denied"))

        if name == "Agents SDK":
            await waits_for_the_inbox("credit", args(30, "confirmed"))
        assert "refunded" in await call("credit", args(30, "confirmed"))

        await waits_for_the_inbox("refund", args(500, "approved"))
        assert "refunded" in await call("refund", args(500, "approved"))
    assert paid == [("allowed", 20), ("confirmed", 30), ("approved", 500)]
    assert ["30" in question for question in asked] == ([] if name == "Agents SDK" else [True])


async def test_the_guides_typescript_runs(tmp_path):
    guide = (ROOT / "docs" / "guides" / "gateway.md").read_text("utf-8")
    [example] = re.findall(r"```typescript\n(.*?)```", guide, re.DOTALL)
    script = tmp_path / "example.mts"
    script.write_text(
        f"const [server, token] = process.argv.slice(2);\n{example}"
        "console.log(JSON.stringify({ status, text, result, pending }));"
    )
    refund = qd.write_tool(
        shop.pay, name="refund", policy=shop.refund_policy, from_user=["order_id"]
    )
    async with shop.site(tools=[refund], model=ScriptedModel({})) as site:

        async def run():
            command = [node("tsx"), "--import", "tsx", script, site.url, site.secrets["agent"]]
            process = await asyncio.create_subprocess_exec(*command, cwd=NODE_FOLDER, stdout=PIPE)
            return json.loads((await process.communicate())[0])

        first = await run()
        assert (first["status"], first["pending"]["kind"]) == ("pending", "approval")
        await site.runtime.approve(first["pending"]["id"], by="maria")
        await site.settled()
        again = await run()
    assert (again["status"], again["result"]) == ("ok", {"refunded": "250"})
    assert (site.bank.paid, site.bank.callers) == ([("1001", 250)], [shop.ADA])
