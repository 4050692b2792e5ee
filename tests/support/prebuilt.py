"""Spares tests the compiling of large libraries, which takes longer than all else that they do."""

import hashlib
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from support.docker_engine import CACHE
from toolcell.policy import make_policy
from toolcell.runners import environments
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.target import Platform


def preinstall(data, requirements):
    """Put these packages in a data folder, as if an earlier tool had needed them.

    The service's own code installs each version once for this machine, and again when it changes.
    """
    sources = sorted(Path(environments.__file__).parent.glob("*.py"))
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    kept = Environments(CACHE / f"packages-{key}", Platform.of_service(), make_policy())
    with kept._packages(kept.resolve(requirements)) as packages:
        for package in packages:
            copy = data / "environments" / package.path.name
            shutil.copytree(package.path, copy, copy_function=_link)
            shutil.copy(package.path.with_suffix(".use"), copy.parent)


def lend_bytecode(lib):
    """Give the libraries in a new virtual environment's `lib` the bytecode of the tests' own.

    Python ignores any that was made from another source file.
    """
    ours = Path(sysconfig.get_path("purelib"))
    [theirs] = Path(lib).glob("*/site-packages")
    for folder in [path for path, _, _ in os.walk(theirs)]:
        copy = Path(folder, "__pycache__")
        if (bytecode := ours / copy.relative_to(theirs)).is_dir() and not copy.exists():
            shutil.copytree(bytecode, copy, copy_function=_link)


def _link(source, destination):
    try:
        os.link(source, destination)
    except OSError:  # another file system
        shutil.copy(source, destination)


if __name__ == "__main__":
    lend_bytecode(sys.argv[1])
