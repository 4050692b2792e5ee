"""The JSON form of each single value that is not JSON already, such as a date."""

import sys
from binascii import b2a_base64
from typing import Any

from toolcell_jail.guest.failures import NoJsonForm


def simplify(value: Any) -> Any:
    """The text or number that stands for the value."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return b2a_base64(bytes(value), newline=False).decode()
    if is_a(value, "datetime", "date", "time"):
        return value.isoformat()
    if is_a(value, "datetime", "timedelta"):
        return _duration(value)
    if is_a(value, "decimal", "Decimal"):
        return str(value) if value.is_finite() else float(value)
    if isinstance(value, complex):
        return str(value).strip("()")
    if is_a(value, "re", "Pattern"):
        return value.pattern
    if (
        is_a(value, "pathlib", "PurePath")
        or is_a(value, "uuid", "UUID")
        or is_a(value, "fractions", "Fraction")
        or is_a(value, "zoneinfo", "ZoneInfo")
        or type(value).__module__ in ("ipaddress", "pydantic.networks", "pydantic.types")
    ):
        return str(value)
    raise NoJsonForm(
        f"a value of type {type(value).__name__} has no JSON form. "
        "Return a dict, a dataclass or a pydantic model instead."
    )


def _duration(span: Any) -> str:
    sign, span = "-" * (span.days < 0), abs(span)
    nanoseconds = getattr(span, "nanoseconds", 0)  # as pandas has
    seconds = f"{span.seconds}.{span.microseconds:06}{nanoseconds:03}".rstrip("0").rstrip(".")
    return f"{sign}P{span.days}DT{seconds}S" if span.days else f"{sign}PT{seconds}S"


def is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance` with no import: if nobody has loaded the module, the value is not from it."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, n, ()) for n in names))
