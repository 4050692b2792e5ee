"""Run 100 everyday tools, and check each one's answer and files.

A model wrote the tools as it would for any Python runtime, before it read how the jail works.

Run: PYTHONPATH=tests .venv/bin/python benchmarks/everyday/run.py [TOOL ...]
The service installs the tools' libraries, which takes minutes. The samples and checks need duckdb,
pypdf, python-docx, python-pptx and reportlab in this Python, and three tools need Debian's
fonts-dejavu-core. To test the checks themselves, install every library that the tools import and
add --plain, which runs each tool in an ordinary process.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

from jobs import JOBS, Job, Sample
from samples import make_samples

SUBJECTS = "spreadsheets charts documents images_and_archives databases dates_and_text"
PLAIN_CALL = """
import json
answer = {name}(**{arguments})
print(json.dumps(answer, default=lambda number: number.item()))
"""


class Failed(Exception):
    pass


def run_plainly(job: Job, samples: Path, folder: Path) -> tuple[object, list[Path]]:
    arguments = {
        name: Path(shutil.copy(samples / value, folder)) if isinstance(value, Sample) else value
        for name, value in job.arguments.items()
    }
    given = {file: file.read_bytes() for file in folder.iterdir()}
    source = job.source.replace('"/tmp/', f'"{folder}/') + "from pathlib import PosixPath"
    done = subprocess.run(
        [sys.executable, "-c", source + PLAIN_CALL.format(name=job.name, arguments=arguments)],
        cwd=folder,
        env=os.environ | {"HOME": str(folder), "TMPDIR": str(folder), "MPLCONFIGDIR": str(samples)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Failed(done.stderr.splitlines()[-1])
    files = [file for file in folder.rglob("*") if file.is_file()]
    files = [file for file in files if not file.name.endswith(("-wal", "-shm"))]
    return json.loads(done.stdout), [file for file in files if file.read_bytes() != given.get(file)]


def run_in_service(client, job: Job, samples: Path, folder: Path) -> tuple[object, list[Path]]:
    from toolcell.client import ToolcellError

    given = {name: value for name, value in job.arguments.items() if isinstance(value, Sample)}
    arguments = {name: value for name, value in job.arguments.items() if name not in given}
    try:
        client.submit(job.name, job.source)
        refs = {name: client.upload(samples / sample) for name, sample in given.items()}
        reply = client.call(job.name, arguments, refs=refs)
    except ToolcellError as error:
        raise Failed(f"{error.code}: {error.message}") from error
    if reply.warnings:
        print(f"{job.name:22} warns: {' '.join(reply.warnings)}")
    paths = [folder / Path(file.path).name for file in reply.files]
    for file, path in zip(reply.files, paths, strict=True):
        client.download(file, path)
    return reply.result, paths


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*")
    parser.add_argument("--plain", action="store_true", help="run without toolcell")
    parser.add_argument("--data", type=Path, help="a data folder to keep, with its environments")
    parser.add_argument("--jail", default="bubblewrap", choices=["bubblewrap", "docker"])
    options = parser.parse_args()
    for subject in SUBJECTS.split():
        import_module(subject)
    jobs = [job for job in JOBS if job.name in options.tools or not options.tools]
    right = 0
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        samples = Path(tempfile.mkdtemp(dir=scratch))
        make_samples(samples)
        run = run_plainly
        if not options.plain:
            from support.server import Server
            from toolcell.client import Client

            server = Server(options.data or scratch / "data", jail=options.jail)
            stack.callback(server.stop)
            agent = server.user("agent", workspace=f"everyday-{server.process.pid}")
            run = partial(run_in_service, stack.enter_context(Client(server.url, agent.token)))
        for job in jobs:
            try:
                fault = job.fault(*run(job, samples, Path(tempfile.mkdtemp(dir=scratch))))
            except Failed as failure:
                fault = str(failure)
            right += not fault
            print(f"{job.name:22} {fault or 'right'}", flush=True)
    print(f"{right} of {len(jobs)} right")
    return int(right < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
