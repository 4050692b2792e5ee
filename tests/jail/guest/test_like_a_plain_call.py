"""By HTTP, MCP and the CLI, a tool gives what its function gives when it is called plainly.

Every generated value must be accepted, except those that mean nothing, which must be refused.
"""

import base64
import dataclasses
import json
import os
import re
import sys
from datetime import date, time, timedelta
from enum import Enum
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter
from typer.testing import CliRunner

from support.annotations import ANNOTATIONS, BASICS
from toolcell.cli import app

EXAMPLES = 2 * int(os.environ.get("FUZZ_EXAMPLES", "6"))  # tools of each kind
SIGNATURES = {"basic": st.just(BASICS), "nested": st.lists(ANNOTATIONS, min_size=8, max_size=8)}
PRELUDE = """
import enum
from dataclasses import dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Union
from uuid import UUID
from pydantic import BaseModel
from typing_extensions import TypedDict

class Color(enum.Enum):
    RED = "red"
class Model(BaseModel): pass
class Strict(BaseModel, strict=True): pass

def describe(x):
    kind = type(x).__name__
    if isinstance(x, list | tuple):
        return [kind, *map(describe, x)]
    if isinstance(x, dict | BaseModel) or is_dataclass(x):
        return [kind, {key: describe(item) for key, item in getattr(x, "__dict__", x).items()}]
    return [kind, x.isoformat() if hasattr(x, "isoformat") else repr(x)]
"""


def by_http(user, arguments):
    return user.post("/tools/show/call", content=f'{{"arguments": {as_object(arguments)}}}').json()


def by_mcp(user, arguments):
    params = f'{{"name": "show", "arguments": {as_object(arguments)}}}'
    reply = user.post(
        "/mcp",
        content=f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}',
        headers={
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        },
    )
    return json.loads(reply.text.rpartition("\ndata: ")[2])["result"]["structuredContent"]


def by_cli(user, arguments):
    # A number is typed bare, for the schema to place. For `int | str`, 5.00 would be text.
    pairs = [
        name + ("=" if re.fullmatch(r"[-\d].*(?<!\.00)", text) else ":=") + text
        for name, text in arguments.items()
    ]
    env = {"TOOLCELL_URL": str(user.base_url), "TOOLCELL_TOKEN": user.token}
    ran = CliRunner().invoke(app, ["call", "show", *pairs, "--json"], env=env)
    return ran.exception.body if ran.exception else json.loads(ran.stdout)


def as_object(arguments):
    return "{" + ", ".join(f'"{name}": {text}' for name, text in arguments.items()) + "}"


def source_for(annotations):
    classes = dict.fromkeys(text for each in annotations.values() for text in each.classes)
    parameters = ", ".join(f"{name}: {each.text} = ..." for name, each in annotations.items())
    uses_arrays = "np." in parameters or "pd." in parameters
    return (
        "import numpy as np, pandas as pd" * uses_arrays
        + PRELUDE
        + "".join(classes)
        + f"def show({parameters}):\n"
        + "    return {name: [describe(x), x] for name, x in locals().items() if x is not ...}\n"
    )


def is_form_of(got, value):
    """Whether `got` is the JSON that the docs give for this value."""
    if isinstance(value, np.ndarray | pd.DataFrame):
        value = value.tolist() if isinstance(value, np.ndarray) else value.to_dict("records")
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        value = vars(value)
    match value:
        case dict():
            return got.keys() == value.keys() and all(is_form_of(got[k], value[k]) for k in got)
        case list() | tuple():
            return len(got) == len(value) and all(map(is_form_of, got, value))
        case str() | int() | float() | None:
            return repr(got) == repr(value)
        case bytes():
            return base64.b64decode(got) == value
        case date() | time():
            return got == value.isoformat()
        case timedelta():
            return TypeAdapter(timedelta).validate_python(got) == value
    return got == (value.value if isinstance(value, Enum) else str(value))


@pytest.mark.parametrize("signatures", SIGNATURES.values(), ids=SIGNATURES)
def test_a_tool_gives_what_a_plain_call_gives(agent, monkeypatch, signatures):
    counts = {"accepted": 0, "refused": 0}

    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        derandomize="FUZZ_EXAMPLES" not in os.environ,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data(), signatures)
    def check(data, signature):
        annotations = {f"p{number}": each for number, each in enumerate(signature)}
        source, module = source_for(annotations), ModuleType("plain")
        monkeypatch.setitem(sys.modules, "plain", module)
        exec(source, vars(module))
        agent.add(source, name="show")
        for send in (by_http, by_mcp, by_cli):
            values = {
                name: data.draw(each.values, label=name) for name, each in annotations.items()
            }
            meant = {name: value for name, value in values.items() if value.python}
            plain = module.show(**{name: eval(v.python, vars(module)) for name, v in meant.items()})
            reply = send(agent, {name: value.json for name, value in meant.items()})
            assert reply["ok"], (send.__name__, reply)
            for name, expected in plain.items():
                got = reply["result"][name]
                assert is_form_of(got, expected), (send.__name__, annotations[name], got, expected)
            for name in values.keys() - meant.keys():
                reply = send(agent, {name: values[name].json})
                assert reply.get("error", {}).get("code") == "invalid_input", (name, reply)
            counts["accepted"] += len(meant)
            counts["refused"] += len(values) - len(meant)

    check()
    assert counts["accepted"] > 2 * counts["refused"] + EXAMPLES
