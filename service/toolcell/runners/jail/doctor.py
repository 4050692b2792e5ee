"""What `toolcell doctor` reports: whether this host can run cells, and what to do if not."""

import asyncio
import tempfile
from pathlib import Path

from toolcell.enums import LauncherChoice
from toolcell.errors import SetupError
from toolcell.policy import Policy
from toolcell.runners.jail import runner, selftest
from toolcell.runners.jail.launchers import bubblewrap_checks
from toolcell.runners.jail.launchers.bubblewrap_checks import Finding


def diagnose(policy: Policy, choice: LauncherChoice = "auto") -> list[Finding]:
    """The checks in order. The host can serve if a self-test is among those that are ok. Blocks."""
    findings: list[Finding] = []
    if choice != "docker":
        findings += bubblewrap_checks.bubblewrap_findings()
        if all(finding.ok for finding in findings):
            findings.append(asyncio.run(_self_test(policy, "bubblewrap")))
    if choice == "docker" or (choice == "auto" and not findings[-1].ok):
        findings.append(asyncio.run(_self_test(policy, "docker")))
    return findings


async def _self_test(policy: Policy, choice: LauncherChoice) -> Finding:
    check = f"{choice} self-test"
    with tempfile.TemporaryDirectory(prefix="toolcell-doctor-") as folder:
        try:
            [launcher] = runner.launchers(policy, choice, Path(folder))
            pool = await runner.open_with(launcher, policy, Path(folder))
        except SetupError as error:
            # A launcher's own errors end with their remedy.
            detail, ours, _ = str(error).partition(selftest.REMEDY)
            return Finding(check, False, detail.strip(), _REMEDIES[choice] if ours else "")
        await pool.close()
    return Finding(check, True, "A cell blocked and saw a connection and a write outside.")


_REMEDIES = {
    "bubblewrap": (
        "Check that every user may read Python and its packages, and that no outer sandbox "
        f"denies ptrace or seccomp. {bubblewrap_checks.USE_DOCKER}"
    ),
    "docker": "The engine needs Linux 5.13 or later with Landlock, and its default runtime, runc.",
}
