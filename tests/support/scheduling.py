"""How `make test` shares the tests among processes."""

import gc
import os
import sys
from unittest import mock

import pytest

DOCKER = "docker"  # the group of all tests that use the `docker_engine` fixture
SDKS = "sdks"  # and of those that use `sdk_server`, which builds a large environment
POSTGRESQL = "postgresql"  # and of those that use the shared server on that database

# These start first, so that no core is idle while one of them finishes alone.
LONGEST_GROUPS = [
    "project/test_compose.py",
    DOCKER,
    SDKS,
    POSTGRESQL,
    "service/test_faults.py",
    "project/test_install.py",
    "api/test_openapi.py",
    "project/test_frameworks.py",
    "mcp/test_mcp.py",
    "mcp/test_transports.py",
    "submit/test_dependencies.py",
    "packages/test_schedules.py",
    "service/test_replicas.py",
    "service/test_operations.py",
    "service/test_hijacked_agent.py",
    "audit/test_rotation.py",
    "calls/test_background.py",
    "project/test_manual.py",
    "console/test_review.py",
    "gate/test_plans.py",
    "gate/test_plan_crashes.py",
    "api/test_slow_callers.py",
    "store/test_formats.py",
    "store/test_store.py",
]


def pytest_xdist_auto_num_workers():
    """Two more than there are cores, since many tests wait for a timer or a container."""
    return min(len(os.sched_getaffinity(0)) + 2, 8)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking all that the tests import, now or during a test."""
    gc.disable()
    try:
        # pytest keeps the tests that it has compiled, unless PYTHONDONTWRITEBYTECODE is set.
        with mock.patch.object(sys, "dont_write_bytecode", False):
            return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """One process runs a whole group, so that a costly fixture is made once."""
    groups = {item: _group(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    result = yield
    if hasattr(config, "workerinput"):
        order = {group: place for place, group in enumerate(LONGEST_GROUPS)}
        items.sort(key=lambda item: order.get(groups[item], len(order)))
    return result


def _group(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # A fixture that takes a launcher's name asks for the engine only once it runs.
    launchers = [parameters.get(name) for name in ("launcher", "server")]
    if "docker_engine" in item.fixturenames or DOCKER in launchers:
        return DOCKER
    if "sdk_server" in item.fixturenames:
        return SDKS
    if parameters.get("server") == POSTGRESQL:
        return POSTGRESQL
    return item.nodeid.partition("::")[0].removeprefix("tests/")
