"""The seccomp filter, from `policies/syscalls.toml`. What it does not list, the warden sees."""

import ctypes
import errno
import functools
import os
from collections.abc import Iterator
from typing import Any

_ALLOW, _TRACE, _ERRNO = 0x7FFF0000, 0x7FF00000, 0x00050000
_FOREIGN_ABI_ACTION, _ALL_THREADS, _OPTIMIZE, _BINARY_TREE = 2, 4, 8, 2
_MASKED_EQUAL = 7
ONLY_SPOILS = 1  # the second filter's word for a syscall that the first allows

_library = ctypes.CDLL("libseccomp.so.2")
_library.seccomp_init.restype = ctypes.c_void_p
_library.seccomp_arch_native.restype = ctypes.c_uint32
_library.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p

NATIVE_ARCHITECTURE: int = _library.seccomp_arch_native()
X32_BIT = 0x40000000
# Newer than some libseccomp releases in use. Recent numbers are the same on every architecture.
_RECENT = {452: b"fchmodat2"}


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


_Case = tuple[str, int | None]  # a syscall, and the value of its argument if the policy tests one
_ON_A_GIVEN_DESCRIPTOR = _Comparison(0, _MASKED_EQUAL, 0xFFFFFFFC, 0)  # 0 to 3, as a C `int`


@functools.lru_cache(maxsize=1024)
def syscall_name(number: int) -> str:
    """Empty for a number that this libseccomp does not know."""
    name = _library.seccomp_syscall_resolve_num_arch(0, number) or _RECENT.get(number, b"")
    return name.decode()


@functools.cache
def syscall_number(name: str) -> int:
    """Negative where this architecture has no such syscall."""
    return int(_library.seccomp_syscall_resolve_name(name.encode()))


def install(policy: dict[str, Any]) -> None:
    """Put this process, and all that it forks, under the filter for good."""
    context = _begin(_TRACE)
    _check(_library.seccomp_attr_set(context, _ALL_THREADS, 1))
    for (name, _), tests in _allowed(policy):
        _add(context, _ALLOW, name, *tests)
    for group in policy["refused"]:
        for name in group["names"]:
            _add(context, _ERRNO | getattr(errno, group["errno"]), name)
    _check(_library.seccomp_load(context))
    _library.seccomp_release(context)


def second_filter(policy: dict[str, Any], with_files: bool) -> bytes:
    """For a copy that may be rewound: it stops what the first allows, unless that is stateless.

    `with_files` also lets the `on_files` syscalls pass. The kernel takes the stricter verdict of
    the two filters, so this one can let nothing more through.
    """
    groups = policy["stateless"] + policy["ignored"] + (policy["on_files"] if with_files else [])
    passing = {
        (name, value): group
        for group in groups
        for name in group["names"]
        for value in group.get("values", [None])
    }
    context = _begin(_ALLOW)
    for case, tests in _allowed(policy):
        if case not in passing:
            _add(context, _TRACE | ONLY_SPOILS, case[0], *tests)
        elif passing[case].get("opened_only"):
            _add(context, _TRACE | ONLY_SPOILS, case[0], *tests, _ON_A_GIVEN_DESCRIPTOR)
    for name in (name for group in policy["ignored"] for name in group["names"]):
        _add(context, _ERRNO, name)  # with an errno of 0
    reader, writer = os.pipe()
    with open(reader, "rb") as program:
        with open(writer, "wb"):
            _check(_library.seccomp_export_bpf(context, writer))
        _library.seccomp_release(context)
        return program.read()


def _begin(default: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p(_library.seccomp_init(default))
    _check(_library.seccomp_attr_set(context, _FOREIGN_ABI_ACTION, _TRACE))
    _library.seccomp_attr_set(context, _OPTIMIZE, _BINARY_TREE)  # only faster, and not before 2.5
    return context


def _allowed(policy: dict[str, Any]) -> Iterator[tuple[_Case, list[_Comparison]]]:
    for group in policy["allowed"]:
        for name in group["names"]:
            yield (name, None), []
    for rule in policy["allowed_if"]:
        for value in rule["values"]:
            test = _Comparison(rule["argument"], _MASKED_EQUAL, rule.get("mask", -1), value)
            yield (rule["name"], value), [test]


def _add(context: ctypes.c_void_p, action: int, name: str, *comparisons: _Comparison) -> None:
    if (number := syscall_number(name)) >= 0:
        array = (_Comparison * len(comparisons))(*comparisons)
        _check(_library.seccomp_rule_add_array(context, action, number, len(array), array))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"seccomp: {os.strerror(-result)}")
