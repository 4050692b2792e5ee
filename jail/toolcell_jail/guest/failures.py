"""What went wrong, as the head of a FAILURE frame. Only "trace" holds a stack or a host path."""

import errno
import os
import re
import sys
from typing import Any

from toolcell_jail import layout

MAX_MESSAGE = 2000
MAX_TRACE = 32_000
_GUEST_FOLDER = os.path.dirname(__file__)
# Code that was written for plain functions catches these from an inner call.
CATCHABLE = (
    *(ArithmeticError, AssertionError, FileExistsError, FileNotFoundError, IndexError, KeyError),
    *(LookupError, NotImplementedError, RuntimeError, TypeError, ValueError, ZeroDivisionError),
)

causes: list[str] = []  # why the latest request failed, which an HTTP library's own error may omit


class Refusal(Exception):
    """A failure that the guest itself found, and has already put into words."""

    def __init__(self, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class NoJsonForm(Exception):
    """A type or a value that JSON cannot carry."""


class LoadFailed(Exception):
    """The tool did not load, because of the exception that this one was raised from."""


def well_formed(text: str) -> str:
    """The text with each lone surrogate, which UTF-8 cannot hold, replaced by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def describe(
    error: BaseException, head: dict[str, Any], arguments: bytes | None = b""
) -> dict[str, Any]:
    """`arguments` are a call's, as JSON. None stands for a run."""
    if isinstance(error, Refusal):
        message = _without_paths(str(error), head["folder"])
        return {"code": error.code, "message": message, "details": error.details, "trace": ""}
    code = "execution_failed" if head["do"] == "call" else "definition_load_error"
    if isinstance(error, LoadFailed) and error.__cause__ is not None:
        code, error = "definition_load_error", error.__cause__

    kind = type(error).__name__
    file, line = _place(error, head)
    details: dict[str, object] = {"type": kind, "file": file, "line": line}
    text = _without_paths(_text_of(error), head["folder"])
    base = next((each for each in type(error).__mro__ if each in CATCHABLE), None)
    if base and base is not type(error) and head["do"] == "call":
        details["base"] = base.__name__
    declared = getattr(error, "code", None)
    if isinstance(declared, str) and not isinstance(error, SystemExit):
        details["code"] = well_formed(declared[:100])
    if isinstance(public := getattr(error, "public_message", None), str):
        details["public_message"] = well_formed(public[:2000])
        details["text"] = text
    missing = (error.__cause__ or error) if type(error) is ImportError else error  # as pandas wraps
    if isinstance(missing, ModuleNotFoundError) and missing.name:
        details["missing_module"] = well_formed(missing.name[:100])  # the service adds advice
    if isinstance(error, NameError) and isinstance(error.name, str):
        details["name"] = well_formed(error.name[:100])
    if limit := _limit_passed(error):
        code, details["limit"] = "resource_limit", limit

    where = f"{file}, line {line}" if line else file
    message = f"{kind}{': ' if text else ''}{text} ({where}){_advice(error, arguments)}"
    message += "".join(f" {well_formed(cause)}" for cause in causes if cause not in message)
    return {"code": code, "message": message, "details": details, "trace": _trace(error)}


def _text_of(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.text:
        return f"{error.msg}: {error.text.strip()[:200]}"
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(f"{type(e).__name__}: {_text_of(e)}" for e in error.exceptions[:5])
    try:
        return str(error)
    except BaseException:
        return ""


def _advice(error: BaseException, arguments: bytes | None) -> str:
    if isinstance(error, FileNotFoundError) and re.search(r"\bfile_[0-9a-f]{34}", _text_of(error)):
        return ". That is a file's id: send it in `refs`, and not in `arguments`."
    if isinstance(error, FileNotFoundError) and _is_a_caller_s_file(
        error.filename, arguments or b""
    ):
        return (
            ". A saved tool sees none of its caller's files. To take one, it needs a `Path` "
            "parameter, which gets a file's id from `refs`, or an existing file from a run."
        )
    if isinstance(error, SystemExit) and arguments is not None:
        return ". The tool called sys.exit(); return a value or raise an exception instead."
    if isinstance(error, EOFError) and "reading a line" in _text_of(error):
        return ". The tool called input(), but nobody can type here; take a parameter instead."
    if isinstance(error, TypeError) and "tools" in sys.modules and "await" in _text_of(error):
        return ". `tools.NAME(...)` gives the result itself; await `tools.NAME.aio(...)` instead."
    return ""


def _is_a_caller_s_file(path: object, arguments: bytes) -> bool:
    if not isinstance(path, str) or (os.path.isabs(path) and not path.startswith(layout.FOLDER)):
        return False
    return f'"{path}"'.encode(errors="replace") in arguments


def _limit_passed(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
        return "scratch_mb"
    return "memory_mb" if isinstance(error, MemoryError) else None


def _place(error: BaseException, head: dict[str, Any]) -> tuple[str, int | None]:
    """The innermost line of the tool's own files, or a run's, that the error passed through."""
    if isinstance(error, SyntaxError) and (name := _own_name(str(error.filename), head)):
        return name, error.lineno
    file, line = head["name"] + ".py", None
    step = error.__traceback__
    while step is not None:
        if name := _own_name(step.tb_frame.f_code.co_filename, head):
            file, line = name, step.tb_lineno
        step = step.tb_next
    return file, line


def _own_name(path: str, head: dict[str, Any]) -> str | None:
    for folder in (head["folder"], layout.FOLDER):
        if path.startswith(f"{folder}/"):
            return well_formed(path.removeprefix(f"{folder}/"))
    return None


def _without_paths(text: str, folder: str) -> str:
    start = r"(?<![\w.])" if folder == layout.TOOL else ""  # so short that other paths have it too
    text = re.sub(f"{start}{re.escape(folder)}/", "", text[: 2 * MAX_MESSAGE])
    text = text.partition("Traceback (most recent call last)")[0].rstrip()
    libraries = {*sys.path, sys.prefix, sys.base_prefix, _GUEST_FOLDER}
    for path in sorted((p for p in libraries if isinstance(p, str)), key=len, reverse=True):
        if path.count("/") > 1:
            text = text.replace(path + "/", ".../")
    return well_formed(text[:MAX_MESSAGE] + "..." * (len(text) > MAX_MESSAGE))


def _trace(error: BaseException) -> str:
    """Without the guest's own frames at either end, which tell the code's author nothing."""
    step = error.__traceback__
    while step is not None and step.tb_frame.f_code.co_filename.startswith(_GUEST_FOLDER):
        step = step.tb_next
    try:
        import traceback

        report = traceback.TracebackException(type(error), error, step, limit=-100, compact=True)
        while report.stack and report.stack[-1].filename.startswith(_GUEST_FOLDER):
            report.stack.pop()
        lines = list(report.format())
    except Exception:  # out of memory or descriptors, most likely
        return ""
    return well_formed("".join(lines)[-MAX_TRACE:])
