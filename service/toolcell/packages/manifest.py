"""`package.toml`, the manifest of a package."""

import math
import tomllib
from decimal import Decimal
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, create_model, model_validator

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.models import Request
from toolcell.submit.request import FROM_FILES, Submission

FILE_NAME: Final = "package.toml"

PackageName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{1,31}$")]
SettingName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,63}$")]
SettingType = Literal["string", "integer", "number", "boolean"]
Title = Annotated[str, StringConstraints(max_length=100)]
Description = Annotated[str, StringConstraints(max_length=2000)]


class Setting(Request):
    description: Description = ""
    type: SettingType = "string"
    secret: bool = False

    @model_validator(mode="after")
    def _a_secret_is_text(self) -> Self:
        if self.secret and self.type != "string":
            raise ValueError("a secret's type is string")
        return self


class Schedule(Request):
    every_seconds: int = Field(ge=1, le=366 * 86_400)
    arguments: dict[str, JsonValue] = Field(default_factory=dict)


_SUBMIT_FIELDS: Final[dict[str, Any]] = {
    name: (field.annotation, field)
    for name, field in Submission.model_fields.items()
    if name not in {*FROM_FILES, "authored_by"}  # the push says who wrote the whole package
}


class ToolOptions(create_model("SubmitFields", __base__=Request, **_SUBMIT_FIELDS)):  # type: ignore[misc]
    people_only: bool = False
    schedule: Schedule | None = None


class PackageManifest(Request):
    name: PackageName
    title: Title = ""
    description: Description = ""
    tools: dict[str, ToolOptions] = Field(default_factory=dict)  # by function
    settings: dict[SettingName, Setting] = Field(default_factory=dict, max_length=50)


def _whole_float(text: str) -> float:
    """A schedule would hand a `Decimal` parameter the rounded number."""
    number = float(text)
    if math.isfinite(number) and Decimal(text) != Decimal(repr(number)):
        message = f"{text[:50]} has more digits than a float holds. For a Decimal, give it as text."
        raise ToolcellError("invalid_request", f"{FILE_NAME}: {message}")
    return number


def read_package_manifest(text: str) -> PackageManifest:
    try:
        document: dict[str, Any] = tomllib.loads(text, parse_float=_whole_float)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ToolcellError(
            "invalid_request", f"{FILE_NAME} is not valid TOML: {error}."
        ) from error
    manifest = PackageManifest.parse(document, FILE_NAME)
    for function, options in manifest.tools.items():
        arguments = options.schedule and options.schedule.arguments
        if jsontext.loads_stored(jsontext.dumps(arguments)) != arguments:
            message = (
                f"{FILE_NAME}: the arguments of {function} hold nan or inf, which JSON cannot."
            )
            raise ToolcellError("invalid_request", message)
    return manifest
