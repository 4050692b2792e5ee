"""Pulls, builds and prunes images. Contents travel in the build context, never by a host path."""

import hashlib
import io
import logging
import os
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

from docker import APIClient
from docker.credentials import StoreError
from docker.errors import APIError, DockerException, ImageNotFound, NotFound

from toolcell.errors import SetupError
from toolcell_jail import layout

log = logging.getLogger(__name__)

CELLS: Final = "toolcell-cell"
ENVIRONMENTS: Final = "toolcell-environment"
LARGE_FOLDER = 25 << 20  # bytes, as numpy, pandas and pyarrow have
DEJAVU: Final = "/usr/share/fonts/truetype/dejavu"  # Debian's path, which models know by heart
MACOS: Final = Path("/System/Library/Fonts/Supplemental")
MACOS_FAMILIES: Final = ("Arial", "Courier New", "Times New Roman")  # with Arial Unicode

Files = Mapping[str, Path | bytes]  # by their absolute path in the image


def files_in(folder: Path, destination: str, *, bytecode: bool = False) -> dict[str, Path]:
    """A folder's files. Without bytecode, the image makes it for its own Python."""
    return {
        f"{destination}/{path.relative_to(folder)}": path
        for path in sorted(folder.rglob("*"))
        if (bytecode or path.parent.name != "__pycache__") and path.is_file()
    }


def in_large_folders(files: dict[str, Path], top: str) -> dict[str, Path]:
    """The files of those folders directly in `top` that hold much."""
    folder_of = {name: name.removeprefix(f"{top}/").partition("/")[0] for name in files}
    sizes: Counter[str] = Counter()
    for name, path in files.items():
        sizes[folder_of[name]] += path.stat().st_size
    return {name: path for name, path in files.items() if sizes[folder_of[name]] >= LARGE_FOLDER}


def digests_of(files: dict[str, Path]) -> dict[str, bytes]:
    return {name: hashlib.sha256(path.read_bytes()).digest() for name, path in files.items()}


def fonts() -> dict[str, Path]:
    """The host's, at the paths where bubblewrap would mount them, and some for a host with none."""
    found: dict[str, Path] = {}
    if (matplotlib := find_spec("matplotlib")) and matplotlib.origin:
        bundled = Path(matplotlib.origin).parent.glob("mpl-data/fonts/ttf/DejaVu*.ttf")
        found |= {f"{DEJAVU}/{path.name}": path for path in bundled}
    for family in MACOS_FAMILIES:
        found |= {f"{layout.FONTS[0]}/{path.name}": path for path in MACOS.glob(f"{family}*.ttf")}
    for folder in layout.FONTS:
        found |= files_in(Path(folder), folder)
    return {name: path for name, path in found.items() if os.access(path, os.R_OK)}


def tag_for(repository: str, *inputs: object) -> str:
    """A tag that changes with any of the inputs, which are plain values."""
    return f"{repository}:{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}"


def find(engine: APIClient, name: str) -> str | None:
    """The id of an image, if the engine has it."""
    try:
        return str(engine.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return None


def pull(engine: APIClient, name: str) -> None:
    """With Docker's credentials or, if those fail, with none: a public image needs none."""
    log.info("Pulling the image %s", name)
    causes = []
    anonymous: dict[str, Any] = {}
    for credentials in (None, anonymous):
        try:
            events = engine.pull(name, stream=True, decode=True, auth_config=credentials)
            cause = _first_error(events)
        except (DockerException, StoreError, ValueError) as error:  # a helper may print anything
            cause = str(getattr(error, "explanation", error))
        if cause is None:
            return
        causes.append(cause)
    raise SetupError(
        f"Docker could not pull the image {name}: {'; '.join(dict.fromkeys(causes))}. Pull it with "
        "`docker pull`, or set `docker.base_image` in the policy to one that the engine has."
    )


def build(
    engine: APIClient, tag: str, dockerfile: Path, base: str, files: Files, scratch: Path
) -> None:
    """The build context is kept in the folder `scratch` while it is sent."""
    log.info("Building the image %s", tag)
    entries = {"Dockerfile": dockerfile} | {f"root{name}": files[name] for name in files}
    with tempfile.TemporaryFile(dir=scratch) as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            root = tarfile.TarInfo("root")  # to copy, even if it is empty
            root.type, root.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(root)
            for name, source in entries.items():
                content = source if isinstance(source, bytes) else source.read_bytes()
                entry = tarfile.TarInfo(name)  # owned by root and readable by all, on any host
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        context.seek(0)
        # The SDK would ask every credential helper for all its logins. The base is already there.
        engine._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]
        events = engine.build(
            fileobj=context,
            custom_context=True,
            tag=tag,
            buildargs={"BASE_IMAGE": base},
            network_mode="none",
            use_config_proxy=False,
            rm=True,
            forcerm=True,
            decode=True,
        )
        cause = _first_error(events)
    if cause is not None:
        raise SetupError(f"Docker could not build the image {tag} on {base}: {cause}")


def mark_used(engine: APIClient, name: str) -> bool:
    """Tag an image again, if the engine has it. All services there can see when that was."""
    repository, tag = name.split(":")
    try:
        return bool(engine.tag(name, repository, tag))
    except NotFound:
        return False


def prune(engine: APIClient, plain: str, most_bytes: int, unused_seconds: float) -> None:
    """Remove images that have long been unused, then the least recently used until the rest fit.

    `plain` is the image that this service's environments are built on. It always stays.
    """
    found = {}
    for repository in (CELLS, ENVIRONMENTS):
        tags = (tag for image in engine.images(repository) for tag in image["RepoTags"] or ())
        for name in {tag.removeprefix("docker.io/library/") for tag in tags}:  # as Podman has it
            with suppress(NotFound):
                if name.startswith(f"{repository}:"):
                    found[name] = engine.inspect_image(name)  # type: ignore[no-untyped-call]
    by_layers = {tuple(facts["RootFS"]["Layers"]): name for name, facts in found.items()}
    sizes = {name: facts["Size"] for name, facts in found.items()}
    used = {name: _used_at(facts) for name, facts in found.items()}
    parents: dict[str, str] = {}
    for layers, name in sorted(by_layers.items(), key=lambda each: -len(each[0])):
        beneath = (by_layers.get(layers[:count]) for count in reversed(range(len(layers))))
        if parent := next(filter(None, beneath), None):  # it is in use for as long as this one is
            parents[name] = parent
            sizes[name] = max(sizes[name] - found[parent]["Size"], 0)
            used[parent] = max(used[parent], used[name] + 0.001)
    sizes.pop(plain, None)
    for used_at, name in sorted((used[name], name) for name in sizes):
        old = used_at <= time.time() - unused_seconds
        over = sizes[name] and sum(sizes.values()) > most_bytes
        is_built_on = name in map(parents.get, sizes)  # removing it would free nothing
        if (old or over) and not is_built_on and _remove_unless_used(engine, name):
            del sizes[name]


def _remove_unless_used(engine: APIClient, name: str) -> bool:
    try:
        engine.remove_image(name)
    except APIError as error:
        if error.status_code == 409:  # a container runs it
            return not mark_used(engine, name)
        if error.status_code != 404:
            raise
    return True


def _used_at(facts: dict[str, Any]) -> float:
    times = facts["Created"], (facts.get("Metadata") or {}).get("LastTagTime")
    return max(map(datetime.fromisoformat, filter(None, times))).timestamp()


def _first_error(events: Iterable[dict[str, Any]]) -> str | None:
    """Newer engines report a failure only in `errorDetail`."""
    failures = [event for event in events if "errorDetail" in event or "error" in event]
    if not failures:
        return None
    detail = failures[0].get("errorDetail") or {}
    return str(detail.get("message") or failures[0].get("error") or detail)
