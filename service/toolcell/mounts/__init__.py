"""Mounted MCP servers, whose tools are called like any other."""
