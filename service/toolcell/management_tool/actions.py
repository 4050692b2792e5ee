"""The actions of the management tool. Each has a model here, and a method in `Dispatcher`.

A model reads the class docstrings, and the first line of each field's, on every turn.
"""

from typing import Any, ClassVar, Final

from pydantic import Field

from toolcell import jsontext
from toolcell.calls.request import CallRequest, RunRequest
from toolcell.errors import ToolcellError
from toolcell.models import Request, outline
from toolcell.submit.request import NOT_FOR_AGENTS, Submission


class ManagementAction(Request):
    unlisted: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def listed_fields(cls) -> list[str]:
        """The fields that a model is told of, the required ones first."""
        fields = cls.model_fields
        names = [
            n for n in fields if n not in cls.unlisted and NOT_FOR_AGENTS not in fields[n].metadata
        ]
        return sorted(names, key=lambda name: not fields[name].is_required())


class RunAction(ManagementAction, RunRequest):
    """Python, once. Gives stdout, the last value, figures and files. Only files last between
    runs (os.remove deletes). No network but connections. tools.NAME(...) gives a tool's JSON."""


class ListAction(ManagementAction):
    """your files and connections."""


class SearchAction(ManagementAction):
    """tools, skills, API routes."""

    query: str = ""


class DescribeAction(ManagementAction):
    """a tool's schemas."""

    name: str


class SubmitAction(ManagementAction, Submission):
    """keep a tool. `source` defines the function `name`, with type hints and a docstring."""


class CallAction(ManagementAction, CallRequest):
    """any tool."""

    unlisted = ("fluid",)  # all of an agent's arguments are

    name: str


class ResumeAction(ManagementAction):
    """an unfinished call."""

    id: str = Field(max_length=500)
    wait: float | None = Field(default=None, ge=0)  # cut to what the client will bear
    """Seconds."""
    cancel: bool = False


class ReadAction(ManagementAction):
    """a value, file, skill or call (its logs)."""

    id: str = Field(max_length=500)
    offset: int = Field(default=0, ge=0)
    """The last next_offset."""


class UploadAction(ManagementAction):
    """text as a file."""

    name: str
    content: str = ""


class RetireAction(ManagementAction):
    """your tool."""

    name: str


ACTIONS: Final = {
    model.__name__.removesuffix("Action").lower(): model
    for model in ManagementAction.__subclasses__()
}
_FIELDS: Final = frozenset(name for model in ACTIONS.values() for name in model.model_fields)
_NAMES_FOR_ID: Final = ("id", "approval_id", "call_id", "value_id", "file_id")  # as in replies


def parse_action(arguments: dict[str, Any]) -> ManagementAction:
    # Strict function calling sends null for each field that it leaves alone.
    sent = {name: value for name, value in arguments.items() if value is not None}
    action = sent.pop("action", None)
    if not isinstance(action, str) or action not in ACTIONS:
        raise ToolcellError("invalid_request", f"`action` must be one of: {', '.join(ACTIONS)}.")
    model = ACTIONS[action]
    if "id" in model.model_fields:
        ids = [each for name in _NAMES_FOR_ID if (each := sent.pop(name, None))]
        if any(each != ids[0] for each in ids):
            raise ToolcellError("invalid_request", f"{action} takes one `id`, and got several.")
        sent |= {"id": ids[0]} if ids else {}
    taken = {}
    for name, value in sent.items():
        if field := model.model_fields.get(name):
            taken[name] = _as_meant(name, value, outline(field.annotation)["type"])
        elif value or name not in _FIELDS:  # some models send "" for the fields of other actions
            listed = ", ".join(model.listed_fields())
            message = f"{action} takes no {name[:100]!r}. It takes: {listed}."
            raise ToolcellError("invalid_request", message)
    return model.model_validate({name: each for name, each in taken.items() if each is not None})


def _as_meant(name: str, value: Any, kind: str) -> Any:
    """Models put JSON in strings, and fill a field that they leave alone (None) with any blank."""
    if isinstance(value, str) and kind != "string":
        try:
            value = jsontext.loads(value.strip().encode() or b"null")
        except ValueError as error:
            message = f"`{name}` must be a JSON {kind}: {error}."
            raise ToolcellError("invalid_request", message) from error
    if name == "refs" and isinstance(value, dict):
        return {key: ids for key, ids in value.items() if ids is not None}
    return None if not value and (kind == "object" or name == "timeout_ms") else value
