"""The tools of an MCP server, as ordinary tools that pass the gate."""

from quarterdeck.core.errors import needs_extra

with needs_extra("mcp", "Using an MCP server"):
    from quarterdeck.integrations.mcp.toolset import MCPToolset
    from quarterdeck.integrations.outside import RemoteError

__all__ = ["MCPToolset", "RemoteError"]
