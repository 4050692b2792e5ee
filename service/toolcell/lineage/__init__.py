"""Where a file, version, call or value came from, and what it reached."""
