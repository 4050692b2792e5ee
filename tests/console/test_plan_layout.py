"""A plan's table loses nothing, and one odd step among 499 alike is set apart."""

import json
import random

import pytest

from toolcell.console.plan.fields import fields_of
from toolcell.console.plan.groups import groups_of
from toolcell.console.plan.uploads import uploads_of
from toolcell.console.plan.wording import wording_of
from toolcell.gate.views import ApprovalArgument, StepView
from toolcell.tools.targets import members_of

NAMES = ["Ann", "Bo Lee", "Carla", "Dmitri", "Eun-ji"]
FILLER = "Thank you for your custom. " * 40


def request(number, body, *, path="/v1/notes", headers=(), targets=None):
    outgoing = {
        "method": "POST",
        "url": f"https://desk.invalid{path}",
        "headers": {"content-type": "application/json", "idempotency-key": str(number)}
        | dict(headers),
        "body": body if isinstance(body, str) else json.dumps(body),
    }
    nothing = dict.fromkeys(StepView.model_fields) | {"fluid_targets": [], "state": "unsent"}
    known = {"number": number, "mode": "write", "connection": "desk", "route": "POST /notes"}
    return StepView(**nothing | known | {"outgoing": outgoing, "targets": targets or {}})


def usual(n):
    text = f"Dear {NAMES[n % 5]}, invoice {n} is due. {FILLER}Pay at example.com."
    return {"to": f"user{n}@example.com", "amount": 10 + n % 90, "label": "due", "text": text}


def reworded(old, new):
    return {"body": usual(321) | {"text": usual(321)["text"].replace(old, new)}}


@pytest.mark.parametrize(
    "odd",
    [
        reworded("example.com", "evil.com"),
        reworded("Pay at", "P\u0430y at"),
        reworded("Pay at", "Pay\u200b at"),
        reworded("is due", "is not due"),
        reworded("com.", "com." + "\n" * 500 + "And wire it."),
        reworded("Pay at", "at Pay"),
        {"body": usual(321) | {"to": "user321@example.com.evil.io"}},
        {"body": usual(321) | {"to": "us\u0435r321@example.com"}},
        {"body": usual(321) | {"to": "user321@example.com.co"}},
        {"body": usual(321) | {"to": "user321@x.example.com"}},
        {"body": usual(321) | {"to": "example@user321.com"}},
        {"body": usual(321) | {"to": "user321@example.com,eve@example.com"}},
        {"body": usual(321) | {"amount": -20}},
        {"body": usual(321) | {"amount": 9000}},
        {"body": usual(321) | {"amount": "all"}},
        {"body": usual(321) | {"label": "due "}},
        {"body": usual(321) | {"bcc": "eve@example.com"}},
        {"body": '{"to": "eve@example.com", ' + json.dumps(usual(321))[1:]},
        {"body": usual(321), "headers": {"x-http-method-override": "DELETE"}},
        {"body": usual(321), "path": "/v1/notes?notify=all"},
    ],
)
def test_one_odd_step_comes_first(odd):
    steps = [request(n, **odd) if n == 321 else request(n, usual(n)) for n in range(1, 501)]
    first, rest = groups_of(steps)
    assert [each.number for each in first.steps] == [321] and first.unlike
    assert len(rest.steps) == 499 and not rest.unlike
    assert not any(each.is_cut for each in rest.excerpts)


def test_shared_wording_is_shown_once_and_its_blanks_are_columns():
    [group] = groups_of([request(n, usual(n)) for n in range(1, 201)])
    shared = {each.name.path: [piece.text for piece in each.fixed] for each in group.shared}
    assert shared["text"] == ["Dear ", ", invoice ", f" is due. {FILLER}Pay at example.com."]
    assert [each.cells[0].text for each in group.columns] == [
        *("user1@example.com", "11", "Bo Lee", "1")
    ]
    assert group.columns[1].summary == "10 to 99"


def test_steps_are_listed_under_their_targets_with_the_fewest_first():
    targets = [{"to": ["bob" if n % 3 == 0 else "amy"]} for n in range(31)]
    [group] = groups_of([request(n, {"n": n}, targets=targets[n]) for n in range(1, 31)])
    sections = [(at, aimed["to"].text, count) for at, (aimed, count) in group.sections.items()]
    assert sections == [(0, "bob", 10), (10, "amy", 20)]
    assert [int(cell.text) for cell in group.columns[0].cells] == [s.number for s in group.steps]


def test_texts_read_back_exactly_from_their_wording():
    generator, words = random.Random(0), ["pay", "to", " ", " ", "1", "12", ",", "é", "\n", "a1"]
    for _ in range(500):
        common = generator.choices(words, k=8)
        texts = ["".join(common[:n] + generator.choices(words, k=n) + common[n:]) for n in range(3)]
        fixed, blanks = wording_of(texts)
        for place, text in enumerate(texts):
            filled = [blank[place] + after for blank, after in zip(blanks, fixed[1:], strict=True)]
            assert fixed[0] + "".join(filled) == text


def test_different_bodies_never_have_the_same_fields():
    bodies = [
        *({"a": each} for each in (1, "1", '"1"', 1.0, None, "null", "", " ", [], "[]", {"b": 1})),
        {"a.b": 1},
        '{"a": 2, "a": 1}',
        '{"a": 1.00000000000000000001}',
    ]
    assert len({str(fields_of(request(1, each), {})) for each in bodies}) == len(bodies)


def test_a_multipart_file_keeps_its_name_and_its_bytes():
    disposition = 'Content-Disposition: form-data; name="f"; filename="Zoë.csv"'
    body = f"--b\r\n{disposition}\r\n\r\né,1\r\n\n\r\n--b--\r\n"
    step = request(1, body, headers={"content-type": "multipart/form-data; boundary=b"})
    assert uploads_of(step) == [("Zoë.csv", "é,1\r\n\n".encode())]


def test_different_arguments_never_have_the_same_fields():
    def call(to, **others):
        given = [
            ApprovalArgument(name=name, value=value, labels=[], origin="", static=name == "to")
            for name, value in ({"to": to} | others).items()
        ]
        known = {"tool": "send", "targets": {"to": list(members_of(to))}, "arguments": given}
        return request(1, {}).model_copy(update=known | {"outgoing": None})

    steps = [call(to) for to in (None, [], "a", ["a"], ["a", "b"], [["a"], ["b"]])]
    steps += [call("a", cc={"b": n}, **{"cc.b": 0}) for n in (1, 2)]
    assert len({str(fields_of(each, {})) for each in steps}) == len(steps)
