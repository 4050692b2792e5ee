"""Tests share a server, in which each gets a workspace of its own."""

import secrets

import pytest

pytest.register_assert_rewrite("support")

from support import fork_server  # noqa: E402
from support.server import Server  # noqa: E402

pytest_plugins = [
    "support.docker_engine",
    "support.jail_fixtures",
    "support.plans",
    "support.postgres",
    "support.scheduling",
    "support.sdks",
    "support.skips",
]


def pytest_generate_tests(metafunc):
    if (
        metafunc.definition.get_closest_marker("each_database")
        and "server" in metafunc.fixturenames
    ):
        metafunc.parametrize("server", ["sqlite", "postgresql"], indirect=True, scope="session")


@pytest.fixture(scope="session")
def sqlite_server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("sqlite") / "data")
    yield started
    started.stop()


@pytest.fixture(scope="session")
def postgresql_server(postgres, tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("pg") / "data", database=postgres.new_database())
    yield started
    started.stop()


@pytest.fixture(scope="session")
def server(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_server")


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    with fork_server.running():
        yield


@pytest.fixture
def start_server(tmp_path):
    """Start a server of the test's own; takes `Server`'s options."""
    started = []

    def start(**options):
        started.append(Server(options.pop("data", tmp_path / f"data{len(started)}"), **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture
def workspace():
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture
def user(server, workspace):
    """Make a client for a role in this test's workspace."""
    made = []

    def make(role, name=None):
        made.append(server.user(role, name, workspace))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def agent(user):
    return user("agent")


@pytest.fixture
def host(user):
    return user("host")


@pytest.fixture
def approver(user):
    return user("approver")


@pytest.fixture
def human(user):
    return user("human")


@pytest.fixture
def admin(user):
    return user("admin")
