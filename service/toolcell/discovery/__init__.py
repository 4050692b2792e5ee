"""How a model finds tools: their definitions, each provider's format, and search."""
