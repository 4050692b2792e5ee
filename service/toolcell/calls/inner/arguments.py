"""The arguments of an inner call. Code made them, so they are fluid whoever called that code."""

from collections.abc import Mapping
from typing import Any, Final

from msgspec.structs import replace

from toolcell import jsontext
from toolcell.calls.call import Call, GivenPath
from toolcell.errors import ToolcellError
from toolcell.provenance import labels
from toolcell_jail.protocol import MAX_PASSED_FILES

_LONGEST_PATH: Final = 1024


def by_name(inner: Call, body: bytes) -> dict[str, Any]:
    """Positional arguments fill the parameters in the order that the signature shows."""
    try:
        sent = jsontext.loads(body)
    except ValueError as error:
        raise ToolcellError("invalid_input", f"The arguments cannot be read: {error}.") from error
    positional, named = map(sent.get, ("args", "kwargs")) if type(sent) is dict else (None, None)
    if not (type(positional) is list and type(named) is dict):
        raise ToolcellError("invalid_input", "The arguments are not a list and an object.")
    if not named.keys() <= inner.version.contract.parameters.keys():
        meant = {name_meant(inner, key): each for key, each in named.items()}
        named = meant if len(meant) == len(named) else named
    if not positional:
        return named
    names = list(inner.version.input_schema_for(inner.caller)["properties"])
    if len(positional) > len(names):
        message = f"Got {len(positional)} positional arguments for ({', '.join(names)})."
        raise ToolcellError("invalid_input", message)
    given = dict(zip(names, positional, strict=False))
    if twice := sorted(given.keys() & named.keys()):
        raise ToolcellError("invalid_input", f"{twice[0]}: given both by position and by name.")
    return given | named


def name_meant(inner: Call, name: str) -> str:
    """Python code writes `from` and `max-results` as `from_` and `max_results`."""
    spellings = (name, name.removesuffix("_"), name.replace("_", "-"))
    return next(filter(inner.version.contract.parameters.__contains__, spellings), name)


def paths_in(inner: Call, given: dict[str, Any]) -> list[str]:
    """The texts in its path parameters, which may name files of the outer call."""
    found = {
        path: None
        for name in inner.version.contract.path_params
        for path in _as_list(given.get(name))
        if isinstance(path, str) and len(path) <= _LONGEST_PATH
    }
    _check_count(len(found))
    return list(found)


def fill(inner: Call, given: dict[str, Any], files: Mapping[str, GivenPath]) -> None:
    assert inner.outer is not None
    so_far, origin = inner.outer.labels, f"the code of {inner.outer.version.name}"
    inner.labels = labels.join(inner.labels, so_far)  # even the choice to call says something
    for name, value in given.items():
        inner.arguments[name] = labels.computed(value, so_far, origin)
        if files and name in inner.version.contract.path_params:
            _give_files(inner, name, files)


def _give_files(inner: Call, name: str, files: Mapping[str, GivenPath]) -> None:
    argument = inner.arguments[name]
    paths, is_list = _as_list(argument.value), isinstance(argument.value, list)
    found = [files[path] for path in paths if isinstance(path, str) and path in files]
    if not found:
        return
    if len(found) < len(paths):
        missing = next(p for p in paths if not (isinstance(p, str) and p in files))
        raise ToolcellError("invalid_input", f"{name}: there is no file {missing!r:.200}.")
    held = [file for path in found for file in path.files.values()]
    _check_count(len(held))
    for index, path in enumerate(found):
        inner.inputs[f"{name}/{index}" if is_list else name] = path
    for file in held:
        inner.draw_on(file.id, file.labels)
    origin = argument.origin
    # By digest: an approval must hold for these contents, and ids differ when it resumes.
    if all(path.is_one_file for path in found):  # else the approval lists them as `contents`
        origin += f", as {', '.join(file.digest for file in held)}"
    names = [path.name for path in found]
    inner.arguments[name] = replace(argument, value=names if is_list else names[0], origin=origin)


def _check_count(files: int) -> None:
    if files > MAX_PASSED_FILES:
        raise ToolcellError("invalid_input", f"A call takes at most {MAX_PASSED_FILES} files.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
