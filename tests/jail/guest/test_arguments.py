import pytest

from support import authors
from support.authors import result
from support.server import ok, refused

author = authors.author

SHOW = (
    "def show(count: int = 7, ratio: float = 0.5, text: str = '') -> str:\n"
    "    return repr((count, ratio, text))"
)
ORDERS = """
    from datetime import date
    from pydantic import BaseModel, field_validator
    class Line(BaseModel):
        count: int = 1
        due: date | None = None
        @field_validator("count")
        def odd(cls, count):
            if count % 2 == 0:
                raise ValueError("must be odd")
            return count
    def total(lines: list[Line] | None) -> int:
        return sum(line.count for line in lines)
"""


def test_a_misspelt_name_is_refused_with_the_valid_names(author):
    author.add(SHOW)
    error = refused(author.call("show", {"cuont": 1}), "invalid_input")
    assert "Did you mean count? Valid names: count, ratio, text." in error["message"]


@pytest.mark.parametrize(("sent", "got"), [("5", "string"), (True, "boolean"), (5.5, "number")])
def test_an_int_takes_only_whole_numbers(author, sent, got):
    author.add(SHOW)
    error = refused(author.call("show", {"count": sent}), "invalid_input")
    assert error["details"] == {"path": "count", "expected": "integer", "got": got}


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ({"text": "123"}, (7, 0.5, "123")),
        ({"text": '{"a": 1}'}, (7, 0.5, '{"a": 1}')),
        ({"count": 5.0, "ratio": 5}, (5, 5.0, "")),
        ({"count": None, "ratio": None, "text": None}, (7, 0.5, "")),
        ('{"count": 3}', (3, 0.5, "")),
    ],
)
def test_arguments_arrive_as_the_annotation_says(author, sent, received):
    assert result(author, SHOW, sent) == repr(received)


def test_a_number_too_large_for_a_float_is_invalid_input(author):
    author.add(SHOW)
    error = refused(author.call("show", {"ratio": 10**400}), "invalid_input")
    assert error["details"]["path"] == "ratio"


def test_null_means_unset_inside_an_object_too(author):
    assert result(author, ORDERS, {"lines": [{"count": None, "due": None}, {"count": 3}]}) == 4


@pytest.mark.parametrize("time", ["T00:00:00", " 00:00:00.000", "T00:00Z", "T00:00:00-05:00"])
def test_a_date_takes_its_own_midnight_and_other_text_stays_whole(author, time):
    source = """
        from datetime import date
        def show(days: list[date | None], text: str, either: date | str) -> list[str]:
            return [repr(days), text, either]
    """
    sent = f"2024-01-05{time}"
    shown = result(author, source, {"days": [None, sent], "text": sent, "either": sent})
    assert shown == ["[None, datetime.date(2024, 1, 5)]", sent, sent]


@pytest.mark.parametrize(
    ("line", "path", "cause"),
    [
        ({"due": "2024-01-05T00:00:01"}, "lines[1].due", 'format "date"'),
        ({"count": "3"}, "lines[1].count", 'expected integer, got string "3"'),
        ({"due": "tomorrow"}, "lines[1].due", 'format "date"'),
        ({"size": 1}, "lines[1].size", "Valid names: count, due."),
        ({"count": 2}, "lines[1].count", "must be odd"),
    ],
)
def test_a_nested_fault_is_named_by_its_path(author, line, path, cause):
    author.add(ORDERS)
    error = refused(author.call("total", {"lines": [{}, line]}), "invalid_input")
    assert error["details"]["path"] == path
    assert cause in error["message"]


def test_an_integer_beyond_64_bits_is_exact_both_ways(author):
    author.add("""
        from dataclasses import dataclass
        @dataclass
        class Held:
            n: int
        def add(a: int, b: Held) -> int: return a + b.n
    """)
    assert (
        ok(author.call("add", {"a": 10**40 + 1, "b": {"n": 2**70}}))["result"] == 10**40 + 1 + 2**70
    )


@pytest.mark.parametrize("hint", ["str", "Path"])
def test_a_file_reference_arrives_as_a_readable_path(author, hint):
    author.add(f"""
        from pathlib import Path
        def peek(file: {hint}) -> list:
            return [isinstance(file, {hint}), Path(file).suffix, Path(file).read_text()]
    """)
    file = author.upload("notes.txt", b"hello")
    assert ok(author.call("peek", refs={"file": file["id"]}))["result"] == [True, ".txt", "hello"]
