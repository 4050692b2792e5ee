"""An option for each field of `Submission`, for the commands that submit a tool."""

from collections.abc import Callable
from functools import cached_property
from inspect import Parameter, Signature
from typing import Annotated, Any, Final, Literal, TypeVar

import typer
from typer.core import TyperCommand

from toolcell.cli import inputs

F = TypeVar("F", bound=Callable[..., None])

_SPELLINGS: Final = {"static_params": "--static", "connections": "--connection"}
_TYPES: Final = {"integer": int, "number": float, "boolean": bool}


def submit_options(*, omit: tuple[str, ...] = ()) -> Callable[[F], F]:
    """The command finds the fields that were given in `context.obj`."""

    class Command(TyperCommand):
        @cached_property  # the model takes pydantic, which `toolcell --help` does without
        def added(self) -> list[Any]:
            return [option for option in _options() if option.name not in omit]

        def get_params(self, ctx: Any) -> list[Any]:
            return [*super().get_params(ctx), *self.added]

        def invoke(self, ctx: Any) -> Any:
            given = {option.name: ctx.params.pop(option.name) for option in self.added}
            ctx.obj = {name: value for name, value in given.items() if value not in (None, (), [])}
            return super().invoke(ctx)

    def decorate(command: F) -> F:
        command.command_class = Command  # type: ignore[attr-defined]
        return command

    return decorate


def _options() -> list[Any]:
    from toolcell.models import outline
    from toolcell.submit.request import FROM_FILES, Submission

    def holder() -> None: ...

    parameters = []
    for name, field in Submission.model_fields.items():
        if name in FROM_FILES:
            continue
        schema, flag = (
            outline(field.annotation),
            _SPELLINGS.get(name, f"--{name}".replace("_", "-")),
        )
        item = schema.get("items", schema)
        kind: Any = Literal[*item["enum"]] if "enum" in item else _TYPES.get(item["type"], str)
        option = typer.Option(flag, help=field.description, rich_help_panel="The tool")
        if item["type"] == "object":
            option.metavar = "JSON"
            option.parser = lambda text, flag=flag: inputs.parse_json(text, flag)
        kind = list[kind] if "items" in schema else kind
        annotation: Any = Annotated[kind | None, option]
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    holder.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False)
    app.command()(holder)
    return typer.main.get_command(app).params
