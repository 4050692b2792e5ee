"""The verdict on each syscall at which the filter stops a thread."""
