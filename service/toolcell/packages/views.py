"""How packages are shown."""

from datetime import datetime
from typing import Any

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.models import Success, View
from toolcell.packages.manifest import SettingType
from toolcell.packages.skills import SkillSummary
from toolcell.tools.views import VersionSummary


class SettingView(View):
    name: str
    description: str
    type: SettingType
    secret: bool
    is_set: bool
    value: Any = None
    """Shown only to admins, and never for a secret."""

    def parse(self, text: str) -> Any:
        """A value for this setting, from what someone typed."""
        try:
            return text if self.type == "string" else jsontext.loads(text.lower().encode())
        except ValueError as error:
            message = f"The setting {self.name} is of the type {self.type}."
            raise ToolcellError("invalid_request", message) from error


class ScheduleView(View):
    tool: str
    every_seconds: int
    arguments: dict[str, Any]
    due_at: datetime
    last_call_id: str | None
    last_run_at: datetime | None = None
    last_outcome: str | None = None
    stopped: str | None = None
    """Why it does not run."""


class PackageView(Success):
    name: str
    title: str
    description: str
    owner: str
    enabled: bool
    updated_at: datetime
    tools: list[VersionSummary]
    actions: list[VersionSummary]
    """The tools that only people see and run."""
    skills: list[SkillSummary]
    settings: list[SettingView]
    """These, the schedules and the warnings are shown to those who oversee its owner."""
    schedules: list[ScheduleView]
    warnings: list[str]
