"""JSON Schemas from untrusted code: checking and comparing them, and validating values."""
