"""Speaking MCP to a mounted server. The SDK is large, so this loads with the first session."""
