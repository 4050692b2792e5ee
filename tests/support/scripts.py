"""Stored tools whose code makes inner calls."""

import textwrap

ADD = "def add(a: int, b: int = 0) -> int:\n    return a + b\n"
NAP = "import time\ndef nap(seconds: float) -> float:\n    time.sleep(seconds)\n    return seconds"


def script(body, *, name="outer", takes=""):
    indented = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"import tools\ndef {name}({takes}):\n{indented}\n"


def catching(expression, **options):
    """Returns the expression's value, or the code of its ToolError."""
    body = f"try:\n    return {expression}\nexcept tools.ToolError as error:\n    return error.code"
    return script(body, **options)


def entry(admin, call_id):
    return admin.get(f"/admin/calls/{call_id}").json()


def children(admin, reply):
    return [entry(admin, each) for each in entry(admin, reply["call_id"])["detail"]["inner_calls"]]
