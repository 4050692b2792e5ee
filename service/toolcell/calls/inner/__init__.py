"""Inner calls: code in the jail calls a tool, through the same pipeline as any agent."""
