"""An id's random part is drawn ahead of need, and still never repeats."""

import subprocess
import sys

FORKING = """
import os
from toolcell.store.ids import new_id
new_id("call")
child = os.fork()
os.write(1, "".join(new_id("call") + "\\n" for _ in range(100)).encode())
if child:
    os.waitpid(child, 0)
"""


def test_a_fork_shares_no_random_part_with_its_parent():
    ids = subprocess.check_output([sys.executable, "-c", FORKING], text=True).split()
    assert {len(each) for each in ids} == {len("call_") + 34}
    assert len({each[-20:] for each in ids}) == 200
