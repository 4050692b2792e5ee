"""The portable tool manifest, `NAME.tool.json`: the format, and the rules that it keeps alone."""

from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.models import Request
from toolcell.policy import LONGEST_CALL_MS
from toolcell.schema.check import check_schema
from toolcell.submit.request import ToolName
from toolcell.submit.secret_scan import refuse_credentials
from toolcell.tools.contract import Mode

MAX_BYTES: Final = 1 << 20
MAX_TESTS: Final = 100
SHORTEST_DESCRIPTION: Final = 10


def _usable(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        check_schema(schema)
    except ToolcellError as error:
        raise ValueError(error.message) from error
    return schema


def _closed_object(schema: dict[str, Any]) -> dict[str, Any]:
    if (
        schema.get("type") != "object"
        or schema.get("additionalProperties") is not False
        or not {"properties", "required"} <= schema.keys()
        or "patternProperties" in schema
    ):
        raise ValueError(
            'must have "type": "object", "properties", "required" and '
            '"additionalProperties": false, and no "patternProperties"'
        )
    if stray := [name for name in schema["required"] if name not in schema["properties"]]:
        raise ValueError(f"requires {stray[0][:100]!r}, which is not among its properties")
    if not all(isinstance(each, dict) for each in schema["properties"].values()):
        raise ValueError("must give each property's schema as an object")
    return schema


def _true(value: bool) -> bool:
    if not value:
        raise ValueError("must be true")
    return value


JsonSchema = Annotated[dict[str, Any], AfterValidator(_usable)]


class Function(Request):
    name: ToolName
    description: str = Field(min_length=SHORTEST_DESCRIPTION)
    strict: Annotated[bool, AfterValidator(_true)]
    parameters: Annotated[JsonSchema, AfterValidator(_closed_object)]


class Execution(Request):
    mode: Mode
    external_side_effects: bool
    idempotent: bool
    timeout_ms: int = Field(ge=1, le=LONGEST_CALL_MS)

    @model_validator(mode="after")
    def _effects_follow_the_mode(self) -> Self:
        if self.external_side_effects != (self.mode != "read_only"):
            raise ValueError("external_side_effects is true exactly when mode is not read_only")
        return self


class ApprovalRule(Request):
    required: bool
    reason: str | None = None


class Idempotency(Request):
    required: bool


class Result(Request):
    of_success: JsonSchema = Field(alias="schema")


class ErrorDeclaration(Request):
    code: str = Field(min_length=1, max_length=100)
    retryable: bool
    description: str


class Example(Request):
    name: str
    kind: Literal["valid", "invalid"]
    input: Any
    mock_output: Any = None

    @property
    def has_mock(self) -> bool:
        return "mock_output" in self.model_fields_set


class Manifest(Request):
    kind: Literal["function"]
    schema_version: Literal["1.0"]
    function: Function
    execution: Execution
    approval: ApprovalRule = ApprovalRule(required=False)
    idempotency: Idempotency = Idempotency(required=False)
    result: Result
    errors: list[ErrorDeclaration] = Field(min_length=1)
    tests: list[Example] = Field(min_length=2, max_length=MAX_TESTS)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        guarded = self.approval.required and self.idempotency.required
        if self.execution.mode != "read_only" and not guarded:
            raise ValueError(
                f"a {self.execution.mode} tool needs approval.required "
                "and idempotency.required, both true"
            )
        if {test.kind for test in self.tests} != {"valid", "invalid"}:
            raise ValueError("tests needs at least one valid and one invalid test")
        if len({error.code for error in self.errors}) < len(self.errors):
            raise ValueError("errors declares a code twice")
        return self

    def document(self) -> dict[str, Any]:
        """As it was written."""
        return self.model_dump(by_alias=True, exclude_unset=True)


def read_manifest(document: dict[str, Any]) -> Manifest:
    text = jsontext.dumps(document)
    if len(text) > MAX_BYTES:
        message = f"The manifest is larger than the limit of {MAX_BYTES >> 10} KB."
        raise ToolcellError("invalid_request", message, status=413)
    refuse_credentials(text, "The manifest")
    try:
        document = jsontext.as_floats(document)
    except ValueError as error:
        message = f"The manifest has a number with {error}. For a Decimal, give it as text."
        raise ToolcellError("invalid_request", message) from error
    return Manifest.parse(document, "manifest")
