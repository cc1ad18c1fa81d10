"""What we install in an agent: hook entries, capture and the MCP server."""
