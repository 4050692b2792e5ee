"""Submitting a tool: from a request to a registered version."""
