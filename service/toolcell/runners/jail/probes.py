"""The harmless probes of `policies/probes.toml`, as they apply to this machine's Python."""

import glob
import sys
from pathlib import Path
from typing import Any

from toolcell.policy import read_toml, shipped


def conda_prefix() -> str | None:
    return sys.base_prefix if Path(sys.base_prefix, "conda-meta").is_dir() else None


def harmless_probes() -> list[dict[str, Any]]:
    """Without conda, a pattern keeps its `{conda}`, and so matches no path."""
    probes: list[dict[str, Any]] = read_toml(shipped("policies/probes.toml"))["probe"]
    if prefix := conda_prefix():
        for probe in probes:
            for action in probe.keys() & {"read", "write"}:
                probe[action] = [p.replace("{conda}", glob.escape(prefix)) for p in probe[action]]
    return probes
