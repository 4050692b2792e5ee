"""The runner for agent-authored code: a pool of cells, and their environments."""
