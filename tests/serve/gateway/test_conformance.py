"""The tool scenarios of MCP's conformance tool, through a gateway to a server behind it."""

import asyncio

from mcp import types
from mcp.server import Server

from quarterdeck.integrations.mcp import MCPToolset
from quarterdeck.serve import Token
from tests.serve import serving
from tests.serve.gateway import shop
from tests.services import NODE_FOLDER, node

PASSING = [
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "json-schema-2020-12",
]
# In these, a tool speaks to the client in the middle of its call. A gateway passes none of that on:
# its call may run after the client has gone, and only the gate may put a question to the user.
NOT_SERVED = [
    "tools-call-with-logging",
    "tools-call-with-progress",
    "tools-call-sampling",
    "tools-call-elicitation",
]

TEXT = types.TextContent(text="A parcel.")
IMAGE = types.ImageContent(data="cGljdHVyZQ==", mime_type="image/png")
NOTE = types.TextResourceContents(uri="shop://note", mime_type="text/plain", text="Fragile.")
CONTENT = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [types.AudioContent(data="c291bmQ=", mime_type="audio/wav")],
    "test_embedded_resource": [types.EmbeddedResource(resource=NOTE)],
    "test_multiple_content_types": [TEXT, IMAGE, types.EmbeddedResource(resource=NOTE)],
    "test_error_handling": [types.TextContent(text="The depot is shut.")],
}
SCHEMAS = {name: {"type": "object"} for name in CONTENT} | {
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }
}


async def conformance(*words, folder):
    command = [node("@modelcontextprotocol/conformance"), NODE_FOLDER / "conformance.js", *words]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_the_tool_scenarios_pass_or_are_not_served(tmp_path):
    _, listed = await conformance("list", "--server", folder=tmp_path)
    about_tools = {word for word in listed.split() if word.startswith(("tools-", "json-schema-"))}
    assert about_tools == {*PASSING, *NOT_SERVED}, listed[-1000:]
    called = []

    async def list_tools(*_):
        tools = [types.Tool(name=n, description=n, input_schema=s) for n, s in SCHEMAS.items()]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_, params):
        called.append(params.name)
        return types.CallToolResult(content=CONTENT[params.name], is_error="error" in params.name)

    def anyone(_):  # the tool cannot send a token
        return Token(name="conformance", roles=("call",))

    upstream = Server("depot", on_list_tools=list_tools, on_call_tool=call_tool)
    async with serving.hosted(upstream.streamable_http_app()) as url:
        toolset = MCPToolset(f"{url}/mcp", listing=tmp_path / "listing.json")
        tools = await asyncio.to_thread(toolset.tools, reads=list(SCHEMAS))
        async with shop.site(tools=tools, authenticate=anyone) as site:
            words = ["server", "--url", f"{site.url}/mcp", "--scenario"]
            runs = [conformance(*words, scenario, folder=tmp_path) for scenario in PASSING]
            results = await asyncio.gather(*runs)
        await asyncio.to_thread(toolset.close)
    assert [output for code, output in results if code or " 0 failed" not in output] == []
    assert sorted(called) == sorted(CONTENT)
