"""Files that arrive wrapped in a form."""

import gzip
import json
import random
import shutil
import subprocess

import pytest

from support.server import ok, refused

FORM = {"Content-Type": 'Multipart/Form-Data; boundary="b"'}
PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n'


def stored(user, reply):
    return reply["file"]["path"], user.get(f"/files/{reply['file']['id']}/content").content


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_stores_the_file_under_its_own_name(agent, tmp_path):
    (path := tmp_path / "März 表.csv").write_bytes(content := b"a,b\r\n--1,2\r\n")
    command = ["curl", "-q", "-sS", "--noproxy", "*", "-F", f"file=@{path}", "--oauth2-bearer"]
    printed = subprocess.check_output([*command, agent.token, str(agent.base_url.join("/files"))])
    assert stored(agent, json.loads(printed)) == (path.name, content)


@pytest.mark.parametrize("size", [0, 3_000_000])
def test_a_name_in_the_url_comes_first(agent, size):
    content = random.Random(0).randbytes(size)
    reply = ok(agent.post("/files?name=b.bin", files={"data": ("a.bin", content)}))
    assert stored(agent, reply) == ("b.bin", content)


@pytest.mark.parametrize("sent", [b"a.csv", b"../in/a.csv", b"C:\\in\\a.csv"])
def test_a_form_may_come_a_byte_at_a_time_and_name_a_whole_path(agent, sent):
    body = b"preamble\r\n" + PART % sent + b"\r\n1\r\n--\r\n\r\n--b--\r\n"
    reply = agent.post("/files", content=(bytes([each]) for each in body), headers=FORM)
    assert stored(agent, ok(reply)) == ("a.csv", b"1\r\n--\r\n")


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"files": [("file", ("a", b"1")), ("file", ("b", b"2"))]}, "one file"),
        ({"files": {"file": ("a", b"1")}, "data": {"flow": "fluid"}}, "`flow` go in the URL"),
        ({"files": [("file", ("a", b"1")), ("flow", (None, b"fluid"))]}, "`flow` go in the URL"),
        ({"content": b"--b--\r\n", "headers": FORM}, "one file"),
        ({"content": PART % b"a" + b"\r\nhalf", "headers": FORM}, "ends before"),
        ({"content": b"a,b\n", "headers": FORM}, "ends before"),
        ({"content": PART % b"\xff" + b"\r\n\r\n--b--", "headers": FORM}, "utf-8"),
        (
            {
                "content": PART % b"a" + b"Content-Transfer-Encoding: base64\r\n\r\n",
                "headers": FORM,
            },
            "Content-Transfer-Encoding",
        ),
        ({"content": b"1", "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"content": gzip.compress(b"1"), "headers": {"Content-Encoding": "gzip"}}, "gzip"),
        ({"content": b"1"}, "`name`"),
    ],
)
def test_what_is_not_one_whole_file_is_refused(agent, admin, request_fields, cause):
    assert cause in refused(agent.post("/files", **request_fields), "invalid_request")["message"]
    assert ok(admin.get("/admin/record?kind=upload"))["items"] == []
