"""From what a tool returned to JSON."""
