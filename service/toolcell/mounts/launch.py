"""Becomes a stdio server, once it has shut itself out of the data folder."""

import json
import os
import signal
import sys
from pathlib import Path

from toolcell.runners.trusted.keep_out import keep_out_of


def main() -> None:
    job = json.loads(os.environ["TOOLCELL_LAUNCH"])
    if sys.platform == "linux":
        keep_out_of([Path(each) for each in job["hidden"]], Path(job["home"]), "")
    # Where Landlock alone hides the folder, the usual temporary folder may take no new files.
    env = {key: os.environ[key] for key in ["TMPDIR"] if key in os.environ} | job["env"]
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.chdir(job["cwd"])
        os.execve(job["command"][0], job["command"], env)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")


if __name__ == "__main__":
    main()
