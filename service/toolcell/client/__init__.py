"""A typed client for a toolcell service. Importing it loads none of the server.

It is also shipped alone, as `toolcell_client`, so its imports are relative.
"""

from ._clients import DEFAULT_URL, AsyncClient, Client
from ._errors import (
    ApprovalRequired,
    Busy,
    NoReply,
    NotFound,
    OutcomeUnknown,
    Refused,
    StillRunning,
    ToolcellError,
    ToolFailed,
    Violation,
)
from ._models import (
    Approval,
    ApprovalArgument,
    Decision,
    File,
    Match,
    Progress,
    Provenance,
    Record,
    Reply,
    Rule,
    Running,
    Session,
    Step,
    Tool,
    ToolSummary,
    Value,
)
from ._plan_text import describe
from ._requester import route

__all__ = [
    "DEFAULT_URL",
    "Approval",
    "ApprovalArgument",
    "ApprovalRequired",
    "AsyncClient",
    "Busy",
    "Client",
    "Decision",
    "File",
    "Match",
    "NoReply",
    "NotFound",
    "OutcomeUnknown",
    "Progress",
    "Provenance",
    "Record",
    "Refused",
    "Reply",
    "Rule",
    "Running",
    "Session",
    "Step",
    "StillRunning",
    "Tool",
    "ToolFailed",
    "ToolSummary",
    "ToolcellError",
    "Value",
    "Violation",
    "describe",
    "route",
]
