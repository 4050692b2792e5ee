"""The `toolcell connection` commands."""
