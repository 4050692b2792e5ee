"""Tests that load an AppArmor profile into the kernel, and so run only on the emulated machine."""

import os
import subprocess

import pytest

from toolcell.policy import make_policy
from toolcell.runners.jail import doctor

# Like Ubuntu's `bwrap-userns-restrict`: bubblewrap may do anything, and what it starts has no
# capability.
ALL = "file rwlkm /{**,}, network, unix, ptrace, signal, mount, umount, pivot_root,"
PROFILES = f"""
profile bwrap /usr/bin/bwrap flags=(attach_disconnected) {{
  {ALL} capability, px /** -> bwrap//&unpriv_bwrap,
}}
profile unpriv_bwrap flags=(attach_disconnected) {{
  {ALL} deny capability, pix /** -> &unpriv_bwrap,
}}
"""


@pytest.fixture(scope="module", autouse=True)
def profiles():
    assert os.uname().nodename == "emulated"
    subprocess.run(["apparmor_parser", "--replace"], input=PROFILES, text=True, check=True)
    yield
    subprocess.run(["apparmor_parser", "--remove"], input=PROFILES, text=True, check=True)


def test_root_is_told_the_cause_and_the_remedy(caplog):
    [failed] = [each for each in doctor.diagnose(make_policy(), "bubblewrap") if not each.ok]
    assert "AppArmor profile `bwrap//&unpriv_bwrap` denies it CAP_SETUID" in failed.detail
    assert "ordinary user" in failed.remedy
    assert "Traceback" not in caplog.text + failed.detail


def test_an_ordinary_user_has_a_jail():
    if not (child := os.fork()):
        try:
            os.setgid(1000)
            os.setuid(1000)
            print(findings := doctor.diagnose(make_policy(), "bubblewrap"), flush=True)
            os._exit(findings[-1][:2] != ("bubblewrap self-test", True))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
