"""The management tool, through which a model finds, writes and calls tools."""
