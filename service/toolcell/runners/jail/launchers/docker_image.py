"""Builds a cell's images. Their contents travel in the build context, never by a host path."""

import hashlib
import io
import logging
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from docker import APIClient
from docker.errors import ImageNotFound

from toolcell.errors import SetupError

log = logging.getLogger(__name__)

Files = Mapping[str, Path | bytes]  # by their absolute path in the image


def files_in(folder: Path, destination: str) -> dict[str, Path]:
    """A folder's files without bytecode, which the image makes for its own Python."""
    return {
        f"{destination}/{path.relative_to(folder)}": path
        for path in sorted(folder.rglob("*"))
        if path.parent.name != "__pycache__" and path.is_file()
    }


def tag_for(repository: str, *inputs: object) -> str:
    """A tag that changes with any of the inputs, which are plain values."""
    return f"{repository}:{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}"


def find(engine: APIClient, name: str) -> str | None:
    """The id of an image, if the engine has it."""
    try:
        return str(engine.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return None


def build(engine: APIClient, tag: str, dockerfile: Path, base: str, files: Files) -> None:
    log.info("Building the image %s", tag)
    entries = {"Dockerfile": dockerfile} | {f"root{name}": files[name] for name in files}
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name, source in entries.items():
                content = source if isinstance(source, bytes) else source.read_bytes()
                entry = tarfile.TarInfo(name)  # owned by root and readable by all, on any host
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        context.seek(0)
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
        errors = [event["error"] for event in events if "error" in event]
    if errors:
        raise SetupError(f"Docker could not build the image {tag} on {base}: {errors[0]}")
