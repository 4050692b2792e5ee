"""The runners for human-authored code: worker processes, or threads of the service."""
