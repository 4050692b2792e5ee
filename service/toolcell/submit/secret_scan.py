"""Refusing credentials in what is submitted: sources are kept for good and shown to reviewers.

This catches slips, not someone who hides a key. Every pattern starts with a literal and every
repeat is bounded, so a scan takes linear time.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from toolcell.errors import ToolcellError

_ISSUED: Final = [
    (what, re.compile(rf"{prefix}(?<![\w-]{prefix}){kinds}(?P<secret>{secret})".encode()))
    for what, prefix, kinds, secret in (
        ("an AWS access key", "A[KS]IA", "", r"[A-Z0-9]{16}\b"),
        ("a GitHub token", "gh[pousr]_", "", r"[A-Za-z0-9]{30,255}+"),
        ("a GitHub token", "github_pat_", "", r"\w{40,255}+"),
        ("a GitLab token", "glpat-", "", r"[\w-]{20,255}+"),
        ("a Google API key", "AIza", "", r"[\w-]{35}"),
        ("a Slack token", "xox[abeprs]-", "", r"\d{6,20}+-[\w-]{10,255}+"),
        ("a Slack webhook", r"hooks\.slack\.com/services/", r"T\w{6,20}+/B\w{6,20}+/", r"\w{20}"),
        ("a Stripe key", "[sr]k_live_", "", r"[A-Za-z0-9]{16,255}+"),
        ("an API key", "sk-", r"(?:[a-z0-9]{2,10}-){0,2}", r"[A-Za-z0-9]{20,255}+"),
        ("an API key", "sk-", r"(?:proj|ant|svcacct)-", r"[\w-]{32,255}+"),
        (
            "a toolcell token",
            "tc_",
            r"(?=[\w-]{0,42}[A-Z])(?=[\w-]{0,42}\d)",
            r"[\w-]{43}(?![\w-])",
        ),
    )
]
_PRIVATE_KEY: Final = re.compile(
    rb"""PRIVATE KEY(?: BLOCK)?-----(?:\\{1,2}[nr]|[\s"']){1,200}+(?:[A-Za-z0-9+/]{20}|Proc-Type)"""
)
# These are matched against the text in lower case.
_ASSIGNED: Final = rb"""\\?["']?\]?(?:: ?str)?[ \t]{0,20}+[:=][ \t]{0,20}+b?\\?["']"""
_VALUE: Final = rb"(?P<secret>[\w+/=.~!@#*-]{16,500}+)"
_NAMED: Final = [
    ("a password or key", re.compile(name + _ASSIGNED + _VALUE + rb"""\\?["']"""))
    for name in (
        rb"secret",
        rb"passw(?:or)?d",
        rb"key(?:(?<=apikey)|(?<=api[_-]key)|(?<=(?:secret|access)_key)|(?<=private_key))",
        rb"token(?:(?<=(?:api|bot)_token)|(?<=auth_token)|(?<=access_token)|(?<=refresh_token))",
    )
] + [("a bearer token", re.compile(rb"bearer " + _VALUE))]
_IN_URL: Final = re.compile(
    rb"""://[\w.-]{0,64}+:(?P<secret>[^\s/@:{}$%<>"']{8,128}+)@(?!localhost|127\.|(?:\w{1,30}\.)?example\b)"""
)
_PLACEHOLDER: Final = re.compile(rb"(?i)xxxxxx|your|changeme|placeholder|redacted|password")


def refuse_credentials(content: bytes, where: str) -> None:
    """The refusal says where the credential is, and never repeats it."""
    for what, offset in _credentials(content):
        line = content.count(b"\n", 0, offset) + 1
        place = f"{where}, line {line}," if b"\n" in content else where
        raise ToolcellError(
            "invalid_request",
            f"{place} holds what looks like {what}. Nothing was kept. Take it out, and have an "
            "admin put it in a connection or in a package's secret setting.",
            {"file": where, "line": line, "credential": what},
        )


def _credentials(content: bytes) -> Iterator[tuple[str, int]]:
    for what, pattern in _ISSUED:
        for found in pattern.finditer(content):
            if not _PLACEHOLDER.search(found["secret"]):
                yield what, found.start()
    for found in _PRIVATE_KEY.finditer(content):
        yield "a private key", found.start()
    for found in _IN_URL.finditer(content):
        if _changes_of_class(found["secret"]) >= 2 and not _PLACEHOLDER.search(found["secret"]):
            yield "a URL with a password", found.start()
    lowered = content.lower()
    for what, pattern in _NAMED:
        for found in pattern.finditer(lowered):
            if _looks_random(content[found.start("secret") : found.end("secret")]):
                yield what, found.start()


def _looks_random(value: bytes) -> bool:
    """Words and names seldom switch between small letters, capitals and digits."""
    has_digit = re.search(rb"\d", value) is not None
    return (
        has_digit and _changes_of_class(value) * 4 >= len(value) and not _PLACEHOLDER.search(value)
    )


def _changes_of_class(value: bytes) -> int:
    # Digits, capitals and small letters differ in these bits. A capital may start a word.
    classes = [byte >> 5 for byte in re.sub(rb"[^A-Za-z0-9]", b"", value)]
    return sum(one != other and (one, other) != (2, 3) for one, other in pairwise(classes))
