"""Ships the source of `toolcell.client` as `toolcell_client`. An sdist has its copy already."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not Path(self.root, "PKG-INFO").exists():
            build_data["force_include"]["../../service/toolcell/client"] = "toolcell_client"
