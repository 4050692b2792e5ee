"""From a tool's file, or a package's folder, to the body of a request."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final

from toolcell.cli import inputs
from toolcell.cli.failures import usage
from toolcell.submit.source import imported_modules

_PACKAGE_FILE: Final = "package.toml"
_PACKAGE_FOLDERS: Final = ("tools", "data", "skills")
_LITTER: Final = ("__pycache__", "Thumbs.db", "desktop.ini")


def tool_body(file: Path, beside: Iterable[Path] = ()) -> dict[str, Any]:
    """With the `_*.py` helpers that it imports, and with `NAME.tool.json` if that is there."""
    if file.suffix != ".py":
        raise usage(f"{file} is not a .py file. For a package's folder, use `toolcell push`.")
    home = file.absolute().parent
    body: dict[str, Any] = {"name": file.stem, "source": inputs.read_text(file)}
    paths = list(dict.fromkeys(path.absolute() for path in (file, *beside)))
    for path in paths:
        if not path.is_relative_to(home):
            raise usage(f"{path} is not in the folder of {file}.")
        for module in sorted(
            imported_modules(inputs.read_text(path)) if path.suffix == ".py" else ()
        ):
            helper = home / f"{module}.py"
            if module.startswith("_") and helper.is_file() and helper not in paths:
                paths.append(helper)
    body["files"] = [_file(path, home) for path in paths[1:]]
    if (manifest := file.with_suffix(".tool.json")).exists():
        body["manifest"] = inputs.read_object(manifest)
    return body


def package_body(folder: Path) -> dict[str, Any]:
    """Hidden files, such as `.env`, stay behind."""
    if not (folder / _PACKAGE_FILE).is_file():
        raise usage(f"{folder} has no {_PACKAGE_FILE}. `toolcell new NAME --package` makes one.")
    paths = [folder / _PACKAGE_FILE, *(folder / name for name in _PACKAGE_FOLDERS)]
    files = []
    for path in paths:
        if path.is_symlink():  # it could lead anywhere on this machine
            raise usage(f"{path} is a symbolic link. Put the file itself in the package.")
        if path.is_dir():
            paths += sorted(
                each
                for each in path.iterdir()
                if not (
                    each.name.startswith(".") or each.name.endswith("~") or each.name in _LITTER
                )
            )
        elif path.is_file():
            files.append(_file(path, folder))
    return {"files": files}


def _file(path: Path, home: Path) -> dict[str, str]:
    content = base64.b64encode(path.read_bytes()).decode()
    return {"path": path.relative_to(home).as_posix(), "content": content, "encoding": "base64"}
