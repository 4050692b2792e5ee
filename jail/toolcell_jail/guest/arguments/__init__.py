"""From JSON arguments to the Python types that a tool's annotations name."""
