"""The files that a call writes come back, from a cell or a worker."""

import pytest

from support.server import ok


@pytest.fixture(params=["agent"])
def author(request):
    return request.getfixturevalue(request.param)


def contents(user, reply):
    return {
        file["path"]: user.get(f"/files/{file['id']}/content").content for file in reply["files"]
    }


def test_many_files_all_come_back_whole(author):
    author.add("""
        def tiles() -> None:
            for n in range(151):
                with open(f"{n}.txt", "w") as file:
                    file.write(str(n) * 100 * n)
    """)
    expected = {f"{n}.txt": str(n).encode() * 100 * n for n in range(151)}
    assert contents(author, ok(author.call("tiles"))) == expected
