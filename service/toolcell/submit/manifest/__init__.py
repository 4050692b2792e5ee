"""The portable tool manifest: reading it, applying it, running its tests and exporting one."""
