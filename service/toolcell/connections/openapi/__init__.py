"""Proposing a connection from an OpenAPI document. Nothing here stores or fetches anything."""
