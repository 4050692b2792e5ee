import subprocess
import sys

PROGRAM = """
import sys
from toolcell_jail import guest

guest.warm_zygote()
print(*sorted({"asyncio", "inspect", "pydantic", "traceback"} & sys.modules.keys()))
"""


def test_a_plain_call_imports_nothing_heavy():
    folders = f"import sys; sys.path += {[path for path in sys.path if path]!r}"
    ran = subprocess.run([sys.executable, "-S", "-c", folders + PROGRAM], capture_output=True)
    assert (ran.stderr, ran.stdout) == (b"", b"\n")
