"""Running the real `toolcell` command, with its output captured or on a terminal."""

import json
import os
import pty
import subprocess
import textwrap
from contextlib import suppress

from support import fork_server
from support.server import TOOLCELL


class Shell:
    """A working directory and an environment, with none of the user's own TOOLCELL_ settings."""

    def __init__(self, cwd, **env):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TOOLCELL_")}
        self.cwd, self.env = cwd, inherited | {"TERM": "xterm", "NO_COLOR": ""} | env

    def write(self, name, text):
        (self.cwd / name).write_text(textwrap.dedent(text))
        return name

    def start(self, *arguments, **streams):
        command = [*TOOLCELL, *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            command, cwd=self.cwd, env=self.env, encoding="utf-8", **pipes | streams
        )

    def run(self, *arguments, exits=0, stdin=""):
        """Returns stdout and stderr."""
        if stdin:
            with self.start(*arguments) as process:
                out, err = process.communicate(stdin)
            status = process.returncode
        else:
            done = fork_server.run([*TOOLCELL, *arguments], cwd=self.cwd, env=self.env)
            status, out, err = done.returncode, done.stdout, done.stderr
        assert status == exits, out + err
        assert "Traceback" not in err, err
        return out, err

    def out(self, *arguments, **options):
        return self.run(*arguments, **options)[0].strip()

    def err(self, *arguments, exits):
        return self.run(*arguments, exits=exits)[1]

    def json(self, *arguments, **options):
        return json.loads(self.out(*arguments, "--json", **options))

    def on_terminal(self, *arguments):
        """All that the command draws."""
        ours, theirs = pty.openpty()
        with self.start(*arguments, stdout=theirs, stderr=theirs), open(ours, "rb", 0) as screen:
            os.close(theirs)
            drawn = b""
            with suppress(OSError):  # how Linux says that the other end has closed
                while chunk := screen.read(65536):
                    drawn += chunk
        return drawn.decode()
