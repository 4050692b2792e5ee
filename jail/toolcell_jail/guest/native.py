"""Changing what CPython's built-in functions and types do, for code that already holds them.

Assigning to `time.time` would miss every library that has done `from time import time`.
"""

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, ModuleType
from typing import Any

_VARARGS_AND_KEYWORDS = 3
_api = ctypes.PyDLL(None)
_api.PyCFunction_NewEx.restype = ctypes.py_object
_api.PyCFunction_NewEx.argtypes = [ctypes.c_void_p] * 3
_api.Py_IncRef.argtypes = _api.PyType_Modified.argtypes = [ctypes.py_object]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
    )


class _CFunctionObject(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        *((name, ctypes.c_void_p) for name in ("method", "self", "module", "weak", "vectorcall")),
    )


def copy_of(builtin: Any) -> Any:
    """One that goes on doing what this does now."""
    if type(builtin) is not BuiltinFunctionType:
        return builtin
    fields = _CFunctionObject.from_address(id(builtin))
    return _api.PyCFunction_NewEx(fields.method, fields.self, fields.module)


def redirect(builtin: Any, function: Callable[..., Any]) -> None:
    """C calls a built-in as `f(self, args, kwargs)`, which for `PyObject_Call` calls `self`."""
    if type(builtin) is not BuiltinFunctionType:  # a tool has put its own function in that place
        return
    fields = _CFunctionObject.from_address(id(builtin))
    method = _MethodDef.from_buffer_copy(_MethodDef.from_address(fields.method))
    method.function = ctypes.cast(_api.PyObject_Call, ctypes.c_void_p)
    method.flags = _VARARGS_AND_KEYWORDS
    # A module, so that the built-in keeps its name and can still be pickled.
    kind = type("module", (ModuleType,), {"__call__": staticmethod(function)})
    target = kind(builtin.__module__ or "")
    for kept in (method, target):
        _api.Py_IncRef(kept)
    fields.method, fields.self, fields.vectorcall = ctypes.addressof(method), id(target), None


@contextmanager
def redirected(builtin: Any, function: Callable[..., Any]) -> Iterator[None]:
    fields = _CFunctionObject.from_address(id(builtin))
    before = fields.method, fields.self, fields.vectorcall
    redirect(builtin, function)
    try:
        yield
    finally:
        fields.method, fields.self, fields.vectorcall = before


def set_class_method(kind: type, function: Callable[..., Any]) -> None:
    [attributes] = gc.get_referents(vars(kind))
    _api.Py_IncRef(attributes[function.__name__])  # caches may still point to it
    attributes[function.__name__] = classmethod(function)
    _api.PyType_Modified(kind)
