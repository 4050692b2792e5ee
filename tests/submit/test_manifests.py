"""Manifests: accepted as the contract, tested in the jail, and exported."""

import json

import pytest

from support.packages import closed, manifest
from support.server import ok, refused

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
JSON = {"Content-Type": "application/json"}
DOUBLE = "def double(n: int) -> int: return 2 * n"
IMPORTS = """
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID
from pydantic import BaseModel, Field

class Node(BaseModel):
    label: str = Field(pattern=r"^[A-Z]{2}-\\d+(x|y)$", examples=["AB-1x"])
    children: list["Node"]

@dataclass
class Point:
    x: float
    y: float = 0
"""


def for_double(n=WHOLE, result=WHOLE, valid=2, **changes):
    return manifest("double", closed(n=n), result, {"n": valid}, **changes)


def test_a_manifest_becomes_the_contract_and_is_exported_as_it_was_written(agent):
    sent = for_double(WHOLE | {"minimum": 1})
    reply = ok(agent.submit(DOUBLE, manifest=sent))
    tool = reply["tool"]
    assert reply["warnings"] == []
    assert (tool["description"], tool["timeout_ms"]) == ("As the manifest tells it.", 9000)
    assert tool["input_schema"] == sent["function"]["parameters"]
    assert ok(agent.call("double", {"n": 4}))["result"] == 8
    refused(agent.call("double", {"n": 0}), "invalid_input")
    assert ok(agent.get("/tools/double/manifest")) == sent
    assert agent.submit(DOUBLE, manifest=sent).status_code == 200


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        ("extra", 1, "manifest.extra"),
        ("schema_version", "2.0", "schema_version"),
        ("function.strict", 1, "strict"),
        ("function.strict", False, "strict"),
        ("function.description", "Short.", "description"),
        ("function.parameters.additionalProperties", True, "additionalProperties"),
        ("function.parameters.patternProperties", {"": {}}, "patternProperties"),
        ("function.parameters.required", ["n", "m"], "'m'"),
        ("result.schema", {"$ref": "https://schemas.invalid/a"}, "$ref"),
        ("execution.timeout_ms", 300_001, "timeout_ms"),
        ("execution.external_side_effects", True, "external_side_effects"),
        ("errors", [], "errors"),
        ("tests", [{"name": "a", "kind": "valid", "input": {"n": 1}}] * 2, "one invalid"),
    ],
)
def test_a_manifest_that_breaks_the_format_is_refused_by_field(agent, place, value, named):
    holder = sent = for_double()
    *parents, key = place.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[key] = value
    assert named in refused(agent.submit(DOUBLE, manifest=sent), "invalid_request")["message"]


def test_a_write_manifest_must_require_approval_and_is_gated(agent):
    lax = for_double(mode="write", approval={"required": False})
    assert "approval" in refused(agent.submit(DOUBLE, manifest=lax), "invalid_request")["message"]
    agent.add(DOUBLE, manifest=for_double(mode="write"))
    refused(agent.call("double", {"n": 1}, key="k"), "approval_required")


def test_a_read_that_requires_approval_gets_it(agent):
    agent.add(DOUBLE, manifest=for_double(approval={"required": True, "reason": "It costs."}))
    refused(agent.call("double", {"n": 1}, key="k"), "approval_required")


@pytest.mark.parametrize(
    ("signature", "sent", "named"),
    [
        ("(n: int) -> int", manifest("other", closed(n=WHOLE), WHOLE, {"n": 1}), "'other'"),
        ("(m: int) -> int", for_double(), "'n'"),
        ("(n: int, m: int = 1) -> int", for_double(), "'m'"),
        ("(n: str) -> int", for_double(), "the manifest has integer, and the code has string"),
        ("(n: int) -> int", for_double({"type": "number"}), "the manifest has number"),
        ("(n: int) -> int", for_double({"type": ["integer", "null"]}), "the manifest has null"),
        ("(n: int) -> str", for_double(), "result"),
        ("(n: Literal[1, 2]) -> int", for_double({"enum": [2, 3]}), "does not take 3"),
        ("(n: Literal[1, 2]) -> int", for_double(), "fixed list"),
        ("(n: Annotated[int, Field(gt=0)]) -> int", for_double(WHOLE | {"minimum": 0}), "Minimum"),
        ("(n: list[int]) -> int", for_double({"type": "array", "items": TEXT}), "n[]"),
        ("(n: list[int]) -> int", for_double({"type": "array"}), "n[]"),
        ("(n: dict[str, int]) -> int", for_double({"type": "object"}), "n.*"),
        ("(n: Point) -> int", for_double(closed(y={"type": "number"})), "'x'"),
        ("(n: int = 5) -> int", for_double(WHOLE | {"default": 1}), "default is 5"),
    ],
)
def test_a_manifest_that_disagrees_with_the_code_is_refused(agent, signature, sent, named):
    reply = agent.submit(f"{IMPORTS}\ndef double{signature}: return 1", manifest=sent)
    message = refused(reply, "definition_load_error")["message"]
    assert "disagrees" in message and named in message
    refused(agent.get("/tools/double"), "not_found")


@pytest.mark.parametrize("fields", [{"mode": "write"}, {"timeout_ms": 5}])
def test_a_submission_cannot_contradict_its_manifest(agent, fields):
    error = refused(agent.submit(DOUBLE, manifest=for_double(), **fields), "definition_load_error")
    assert next(iter(fields)) in error["message"]


def test_a_manifest_may_be_stricter_than_loose_annotations(agent):
    source = "def double(n: float | str | None) -> dict: return {'twice': 2 * n}"
    agent.add(source, manifest=for_double({"enum": [1, 2]}, closed(twice=WHOLE)))
    assert ok(agent.call("double", {"n": 1}))["result"] == {"twice": 2}


def test_null_in_a_strict_manifest_stands_for_the_codes_default(agent):
    sent = for_double({"type": ["integer", "null"]}, valid=None)
    agent.add("def double(n: int = 7) -> int: return 2 * n", manifest=sent)
    assert ok(agent.call("double", {"n": None}))["result"] == 14


def test_an_approver_sees_a_default_that_the_manifest_leaves_out(agent, approver):
    sent = manifest("double", closed(n=WHOLE) | {"required": []}, WHOLE, {}, mode="write")
    agent.add("def double(n: int = 7) -> int: return 2 * n", manifest=sent)
    asked = refused(agent.call("double", key="k"), "approval_required")["details"]["approval_id"]
    assert ok(approver.get(f"/admin/approvals/{asked}"))["arguments"][0]["value"] == 7


@pytest.mark.parametrize(
    ("body", "sent", "named"),
    [
        ("return 1 // (n - 2)", for_double(), "ZeroDivisionError"),
        ("return n", for_double(result=WHOLE | {"minimum": 3}), "invalid_output"),
        ("return n", for_double(valid="two"), "does not fit the parameters"),
        ("return n", for_double(invalid={"n": 3}), "was not refused"),
    ],
)
def test_a_failing_test_leaves_the_current_version_in_place(agent, body, sent, named):
    agent.add(DOUBLE)
    reply = agent.submit(f"def double(n: int) -> int: {body}", manifest=sent)
    assert named in refused(reply, "definition_load_error")["message"]
    assert ok(agent.get("/tools/double"))["tool"]["version"] == 1


def test_a_mock_output_must_fit_the_result(agent):
    sent = for_double()
    sent["tests"][0]["mock_output"] = None
    error = refused(agent.submit(DOUBLE, manifest=sent), "definition_load_error")
    assert "mock_output" in error["message"]


def test_tests_run_in_the_jail(agent, tmp_path):
    canary = tmp_path / "canary"
    source = f"def double(n: int) -> int: return open('/var{canary}', 'w').write('x')"
    error = refused(agent.submit(source, manifest=for_double()), "jail_violation")
    assert (error["details"]["kind"], error["details"]["test"]) == ("folder_escape", "good")


@pytest.mark.parametrize("mode", ["read_only", "write", "destructive"])
def test_a_trusted_tool_is_run_for_a_test_only_if_it_reads(human, tmp_path, mode):
    canary = tmp_path / "canary"
    source = f"def double(n: int) -> int: return open('{canary}', 'w').write('x')"
    warnings = ok(human.submit(source, manifest=for_double(mode=mode)))["warnings"]
    assert canary.exists() == (mode == "read_only")
    assert any("only checked" in each for each in warnings) != canary.exists()


RAISES = """
class Failure(Exception):
    def __init__(self, code): self.code = code

def fail(why: str) -> int:
    if why: raise Failure(why)
    return 0
"""


def test_a_tool_raises_its_declared_errors_but_none_of_the_gates(agent):
    sent = manifest("fail", closed(why=TEXT), WHOLE, {"why": ""}, invalid={"why": "busy"})
    sent["errors"].append({"code": "approval_required", "retryable": False, "description": ""})
    agent.add(RAISES, manifest=sent)
    assert refused(agent.call("fail", {"why": "busy"}), "busy")["retryable"] is True
    for why in ("undeclared", "approval_required"):
        assert refused(agent.call("fail", {"why": why}), "execution_failed")["retryable"] is False


@pytest.mark.parametrize(
    ("signature", "fields"),
    [
        ("()", {}),
        ("(a, b=1)", {"mode": "destructive"}),
        ("(to: str, at: datetime, on: date | None = None) -> None", {"static_params": ["to"]}),
        ("(tree: Node, where: Point | list[Point]) -> Node", {"mode": "write"}),
        ("(key: UUID, price: Decimal, raw: bytes, file: Path) -> dict[str, Point]", {}),
        ("(a: tuple[int, str], b: Annotated[set[int], Field(min_length=3)]) -> list[int]", {}),
        ("(a: Annotated[float, Field(gt=0, lt=1)], b: Literal['x', 3] | None) -> bool", {}),
        ("(a: Annotated[int, Field(ge=11, multiple_of=5)], b: dict[int, str]) -> float", {}),
        (r"(a: Annotated[str, Field(pattern=r'^\w+$', min_length=9)]) -> str", {}),
        ("(action: Literal['see', 'cut'])", {"actions": {"cut": {"mode": "write"}}}),
    ],
)
def test_an_exported_manifest_is_accepted_again(agent, signature, fields):
    source = f"{IMPORTS}\ndef shaped{signature}: raise ValueError('not for made-up arguments')"
    first = agent.add(source, **fields)
    exported = ok(agent.get("/tools/shaped/manifest"))
    second = agent.add(source, manifest=exported, **fields)
    for same in ("input_schema", "output_schema", "mode", "timeout_ms", "static_params"):
        assert second[same] == first[same]


def test_an_export_asks_for_an_example_of_a_pattern(agent):
    agent.add(f"{IMPORTS}\ndef sku(code: Annotated[str, Field(pattern='^[A-Z]+$')]): ...")
    error = refused(agent.get("/tools/sku/manifest"), "invalid_request")
    assert "Field(examples=[...])" in error["message"]


def test_an_export_holds_no_code_and_no_bound_value(agent, admin):
    agent.add("def send(to: str) -> str: return 'from the source'")
    ok(admin.put("/admin/slots/send.to", json={"value": "bound@example.com"}))
    exported = json.dumps(ok(agent.get("/tools/send/manifest")))
    assert "bound@" not in exported and "from the source" not in exported


def test_a_credential_is_refused_wherever_it_is_and_is_not_kept(agent, admin):
    key = "ghp_" + "a1B2c3" * 6
    leaky = for_double()
    leaky["errors"][0]["description"] = f"Use {key}."
    for reply in (
        agent.submit(f"KEY = '{key}'\n{DOUBLE}"),
        agent.submit(DOUBLE, files=[{"path": "_keys.py", "content": f"KEY = '{key}'"}]),
        agent.submit(DOUBLE, manifest=leaky),
    ):
        error = refused(reply, "invalid_request")
        assert "GitHub token" in error["message"] and key not in reply.text
        assert "record_id" not in error["details"]


@pytest.mark.parametrize(
    "parameter",
    [
        "command: str",
        "python_code: str",
        "imageUrls: list[str]",
        "it: Annotated[str, 'SQL to run']",
    ],
)
def test_a_risky_parameter_is_warned_of_and_is_static_on_a_trusted_tool(agent, human, parameter):
    name = parameter.partition(":")[0]
    arguments = {name: ["a"] if "list" in parameter else "a"}
    jailed = ok(agent.submit(f"{IMPORTS}\ndef jailed({parameter}) -> int: return 1"))
    assert f"`{name}` seems to take" in jailed["warnings"][0]
    ok(agent.call("jailed", arguments))

    human.add(f"{IMPORTS}\ndef trusted({parameter}) -> int: return 1", mode="read_only")
    refused(agent.call("trusted", arguments), "fluid_to_static_sink")
    ok(human.call("trusted", arguments))


def test_harmless_parameters_get_no_warning(agent):
    parameters = "zip_code: str, command: Literal['up'], transcript: str, url_count: int, code: int"
    assert ok(agent.submit(f"{IMPORTS}\ndef calm({parameters}) -> int: return 1"))["warnings"] == []


@pytest.mark.parametrize("place", ["valid", "n"])
@pytest.mark.parametrize("number", ["12345678901234567.89", "1e-400"])
def test_a_number_that_a_float_would_change_is_refused(agent, place, number):
    sent = for_double(**{place: "NUMBER" if place == "valid" else WHOLE | {"maximum": "NUMBER"}})
    body = json.dumps({"name": "double", "source": DOUBLE, "manifest": sent})
    reply = agent.post("/tools", content=body.replace('"NUMBER"', number), headers=JSON)
    assert "more digits" in refused(reply, "invalid_request")["message"]


def test_a_number_that_is_only_spelt_differently_is_accepted(agent):
    sent = for_double(WHOLE | {"maximum": "NUMBER"})
    body = json.dumps({"name": "double", "source": DOUBLE, "manifest": sent})
    reply = agent.post("/tools", content=body.replace('"NUMBER"', "19.90"), headers=JSON)
    assert ok(reply)["tool"]["input_schema"]["properties"]["n"]["maximum"] == 19.9
