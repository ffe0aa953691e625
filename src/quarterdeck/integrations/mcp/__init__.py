"""The tools of an MCP server, as ordinary tools that pass the gate.

Nothing that the server said is lost, so its tools can be served again:

    listed = [definition_of(tool) for tool in guard.tools]      # each an `mcp.types.Tool`
    answer = call_tool_result(await guard.call(name, args))     # an `mcp.types.CallToolResult`

A definition has the server's title, schemas, annotations and icons. A result is rebuilt from the
journal, with its text, structured content and images, so a repeat or another process gets the
same. Both functions take your own tools too.
"""

from quarterdeck.core.errors import needs_extra

with needs_extra("mcp", "Using an MCP server"):
    from quarterdeck.integrations.mcp.results import call_tool_result, definition_of
    from quarterdeck.integrations.mcp.toolset import MCPToolset
    from quarterdeck.integrations.outside import RemoteError

__all__ = ["MCPToolset", "RemoteError", "call_tool_result", "definition_of"]
