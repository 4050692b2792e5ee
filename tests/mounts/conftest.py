import pytest

from support.mounted import Remote, unmount_all


@pytest.fixture
def admin(user):
    made = user("admin")
    yield made
    unmount_all(made)


@pytest.fixture
def remote(request, tmp_path):
    made = Remote(tmp_path / "remote", getattr(request, "param", "stdio"))
    yield made
    made.stop()
