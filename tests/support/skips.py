"""Says why tests were skipped. With --fail-on-skip, as in CI, a skip fails the run."""

from collections import Counter

import pytest


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    if session.config.option.fail_on_skip and _reasons(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for reason, count in _reasons(config).items():
        terminalreporter.write_line(f"{count} skipped: {reason}", yellow=True)
        if config.option.fail_on_skip:
            terminalreporter.write_line("That fails this run, by --fail-on-skip.", red=True)


def _reasons(config):
    reports = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports)
