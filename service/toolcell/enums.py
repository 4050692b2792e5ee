"""Choices that both the service and the CLI name. The CLI must start without the service."""

from typing import Literal

# pending -> approved -> running -> done, or from running to unknown, which an admin settles.
ApprovalState = Literal["pending", "approved", "denied", "expired", "running", "done", "unknown"]
Authorship = Literal["human", "agent", "unknown"]
ExportFormat = Literal["neutral", "openai", "openai_chat", "anthropic", "gemini"]
RunnerName = Literal["jail", "trusted", "mounted"]
LauncherChoice = Literal["auto", "bubblewrap", "docker"]
