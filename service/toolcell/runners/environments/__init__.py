"""Environments: folders of installed packages, which cells and workers import from."""
