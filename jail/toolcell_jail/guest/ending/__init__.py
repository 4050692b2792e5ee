"""Finishing what a tool left open, as the end of a script would."""
