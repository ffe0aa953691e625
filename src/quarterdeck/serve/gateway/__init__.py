"""The gate for agents in any language: over MCP, and over plain HTTP."""
