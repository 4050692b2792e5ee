"""What starts a cell: bubblewrap or Docker."""
