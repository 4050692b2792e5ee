"""The kinds of step in the mixed load. Each checks every answer that it gets.

A step takes its caller, "jail" or "trusted", and a word that no other step has.
"""

import json
import random
import threading
from contextlib import suppress

# Each is submitted twice: as `NAME_jail` and as `NAME_trusted`.
TOOLS = {
    "shout": "def NAME(text: str) -> str:\n    print(text)\n    return text.upper()",
    "divide": "def NAME(a: int, b: int) -> int:\n    return a // b",
    "total": (
        "from pydantic import BaseModel\n"
        "class Line(BaseModel):\n    price: int\n    count: int\n"
        "def NAME(lines: list[Line]) -> int:\n    return sum(x.price * x.count for x in lines)"
    ),
    "reverse": (
        "from pathlib import Path\n"
        "def NAME(file: Path) -> int:\n"
        "    return Path('out.txt').write_text(file.read_text()[::-1])"
    ),
    "crash": "import os\ndef NAME() -> int:\n    os._exit(3)",
    "stall": "import time\ndef NAME() -> None:\n    time.sleep(60)",
}
DEFACE = "def deface() -> None:\n    open(__file__, 'w')"
# Says what earlier calls left in its process, and then leaves its own word in the same places.
REMEMBER = """
import builtins, os, random, sys
LIST, BUFFER = [], bytearray(100_000)
def remember(word: str, spoil: bool) -> dict:
    left = [*LIST, *BUFFER.strip(bytes(1)), *filter(None, [os.environ.get("LEFT")])]
    left += [each.left for each in (builtins, sys, remember) if hasattr(each, "left")]
    if spoil and os.umask(0o765) == 0o765:  # the kernel keeps this, so no rewind may follow
        left.append("umask")
    LIST.append(word)
    BUFFER[50_000:50_016] = word.encode()
    os.environ["LEFT"] = builtins.left = sys.left = remember.left = word
    # Each cell has an address layout of its own.
    return {"left": left, "cell": id(sys), "pid": os.getpid(), "draw": random.random()}
"""
# The second note holds the answer to the first, so this takes two approvals.
PLAN = """
import json, urllib.request
def post(**note):
    sent = urllib.request.Request({url!r}, json.dumps(note).encode())
    sent.add_header("Content-Type", "application/json")
    return json.load(urllib.request.urlopen(sent))
first = post(id="{word}-1")["saved"]
post(id="{word}-2", after=first)
tools.{server}_send(value="{word}-3")
tools.shout_{runner}(first)
"""
TRANSPORTS = ("stdio", "http")  # and the names of the mounted servers


class Interrupted(Exception):
    """The reply was another failure than the one expected, or there was none."""

    def __init__(self, outcome, call_id=None):
        super().__init__(outcome)
        self.call_id = call_id


def shout(caller, runner, word):
    text = word * random.randrange(1, 20)
    reply = caller.call(f"shout_{runner}", {"text": text})
    assert reply["result"] == text.upper() and reply["provenance"]["tainted"]


def divide(caller, runner, word):
    a, b = int(word, 16), random.randrange(5)
    reply = caller.call(
        f"divide_{runner}", {"a": a, "b": b}, expect=["ok" if b else "execution_failed"]
    )
    assert reply["result"] == a // b if b else not reply["ok"]


def total(caller, runner, word):
    lines = [{"price": ord(letter), "count": n} for n, letter in enumerate(word)]
    expected = sum(line["price"] * line["count"] for line in lines)
    assert caller.call(f"total_{runner}", {"lines": lines})["result"] == expected


def chain(caller, runner, word):
    first = caller.call("divide_jail", {"a": int(word, 16), "b": 3})["provenance"]["value_id"]
    reply = caller.call(f"divide_{runner}", {"b": 5}, {"a": first})
    assert reply["result"] == int(word, 16) // 15
    assert "unreviewed_code" in reply["provenance"]["labels"]


def misfit(caller, runner, word):
    reply = caller.call(f"divide_{runner}", {"a": 1, "b": word}, expect=["invalid_input"])
    assert word in reply["error"]["message"]


def file(caller, runner, word):
    text = word * 100
    file_id = caller.send("POST /files?name=in.txt", text.encode())["file"]["id"]
    caller.load.files[file_id] = text
    reply = caller.call(f"reverse_{runner}", {}, {"file": file_id})
    [output] = reply["files"]
    assert reply["result"] == len(text)
    caller.load.files[output["id"]] = text[::-1]


def hot(caller, runner, word):
    """A call has been rewound if the next one in its cell has its process id."""
    load, spoil = caller.load, random.random() < 0.02
    found = caller.call("remember", {"word": word, "spoil": spoil})["result"]
    assert found["left"] == [], found
    with load.lock:
        last, load.last_in_cell[found["cell"]] = load.last_in_cell.get(found["cell"]), found
        if last and last["pid"] == found["pid"]:
            assert last["draw"] != found["draw"]
            load.rewinds += 1


def run(caller, runner, word):
    """Half of the runs have the same few sources, which makes them hot."""
    word = random.choice((word, runner))
    code = f"import sys\nleft = hasattr(sys, 'left')\nsys.left = 1\nprint({word!r})\nleft"
    reply = caller.send("POST /run", {"code": code})
    assert (reply["result"], reply["stdout"]) == (False, f"{word}\n")


def folder(caller, runner, word):
    """An upload goes through an inner call into a new file, which the next run finds."""
    caller.send(f"POST /files?name={word}.in", word.encode())
    code = f"open('{word}.out', 'w').write(tools.shout_{runner}(open('{word}.in').read()))"
    reply = caller.send("POST /run", {"code": f"import os\n{code}\nos.remove('{word}.in')"})
    assert [each["path"] for each in reply["files"]] == [f"{word}.out"]
    code = f"text = open('{word}.out').read()\nos.remove('{word}.out')"
    reply = caller.send(
        "POST /run", {"code": f"import os\n{code}\n[text, os.path.exists('{word}.in')]"}
    )
    assert reply["result"] == [word.upper(), False]


def mounted_read(caller, runner, word):
    reply = caller.call(f"{random.choice(TRANSPORTS)}_look", {"value": word})
    assert json.loads(reply["result"]) == {"tool": "look", "value": word}
    assert reply["provenance"]["tainted"]


def write(caller, runner, word):
    body = {"arguments": {"to": word}}
    if reply := _approved(caller, "POST /tools/send/call", body, [word], caller.load.admin):
        assert reply["result"] == word


def mounted_write(caller, runner, word):
    target = f"POST /tools/{random.choice(TRANSPORTS)}_send/call"
    if reply := _approved(caller, target, {"arguments": {"value": word}}, [word]):
        assert json.loads(reply["result"]) == {"tool": "send", "value": word}


def plan(caller, runner, word):
    url, server = f"{caller.load.api.url}/notes", random.choice(TRANSPORTS)
    code = PLAN.format(url=url, word=word, server=server, runner=runner)
    writes = [f"{word}-{number}" for number in (1, 2, 3)]
    if reply := _approved(caller, "POST /run", {"code": code}, writes):
        assert reply["result"] == f"SAVED {word.upper()}-1"
        assert caller.load.notes[writes[1]] == [{"id": writes[1], "after": f"saved {word}-1"}]


def _approved(caller, target, body, writes, user=None):
    """The reply to a call that makes these writes, or None if a fault has ended it for good.

    It is sent again with the same key after any failure, as a careful client would.
    """
    load, answers, failed, approvals = caller.load, [], set(), set()
    expect = {"ok", "approval_required"} | load.tolerated & {"outcome_unknown"}
    while len(answers) < 2:
        try:
            reply = caller.send(target, body, key=writes[0], user=user, expect=expect)
        except Interrupted as failure:
            if load.is_stopping or failure.call_id in failed - {None}:  # its stored reply
                assert not (answers and failure.call_id)
                return None
            failed.add(failure.call_id)
            continue
        if reply["ok"]:
            assert approvals
            load.written.update(writes)
            answers.append(reply)
            assert reply == answers[0]
        elif reply["error"]["code"] == "outcome_unknown":
            assert not answers
            return None
        else:
            assert not any(each in load.notes for each in writes[len(approvals) :])
            approvals.add(approval := reply["error"]["details"]["approval_id"])
            with suppress(Interrupted):
                caller.send(f"POST /admin/approvals/{approval}/approve", user=load.admin)
    return answers[0]


def replace(caller, runner, word):
    name = f"constant_{threading.get_native_id()}_{runner}"
    tool = {
        "name": name,
        "source": f"def {name}() -> str:\n    return '{word}'",
        "mode": "read_only",
    }
    caller.send("POST /tools", tool, user=caller.load.admin if runner == "trusted" else None)
    assert caller.call(name, {})["result"] == word


def crash(caller, runner, word):
    caller.call(f"crash_{runner}", {}, expect=["execution_failed"])


def stall(caller, runner, word):
    caller.call(f"stall_{runner}", {}, expect=["timeout"])


def deface(caller, runner, word):
    caller.call("deface", {}, expect=["jail_violation"])


# How often each is taken. A load can raise the weights of the costly ones, which are `RARE`.
COMMON = {shout: 4000, divide: 2500, total: 1000, chain: 1000, misfit: 500, hot: 2000}
COMMON |= {run: 300, mounted_read: 500}
RARE = {file: 100, write: 100, folder: 40, mounted_write: 40, plan: 30, replace: 3}
STEPS = COMMON | RARE | {crash: 2, stall: 1, deface: 1}
