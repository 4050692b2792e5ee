"""A text that is parsed in pieces gives what it gives whole, wherever the cuts fall."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcell import jsontext
from toolcell.jsontext import scan

STRINGS = st.text('ab ,:."\\[]{}\né', max_size=12).map(json.dumps)
KEYS = STRINGS | st.just('"twice"')
NUMBERS = st.sampled_from(["0", "-7", "1.5", "19.90", "1e5", "1E-07", "-0.0", "0.1" + "2" * 20])
COMMAS = st.sampled_from([",", ", ", "\n,"])
TEXTS = st.recursive(
    STRINGS | NUMBERS | st.just("null"),
    lambda inner: (
        st.builds(lambda comma, each: f"[{comma.join(each)}]", COMMAS, st.lists(inner))
        | st.lists(st.tuples(KEYS, inner).map(":".join)).map(lambda e: "{" + ",".join(e) + "}")
    ),
    max_leaves=30,
).map(str.encode)
WINDOWS = st.integers(1, 40)


def outcome(parse, text):
    try:
        return jsontext.dumps(parse(text))
    except ValueError:
        return "refused"


def check_agrees(text, window):
    with patch.object(scan, "WINDOW", window), patch.object(scan, "is_small", lambda _: False):
        in_pieces = outcome(jsontext.loads, text)
    assert in_pieces == outcome(jsontext._decode, text)


@settings(deadline=None, max_examples=150, database=None)
@given(TEXTS, WINDOWS)
def test_valid_text(text, window):
    check_agrees(text, window)
    value = jsontext.loads(text)
    assert jsontext.dumps_large(value) == jsontext.dumps(value)


@settings(deadline=None, max_examples=150, database=None)
@given(TEXTS, WINDOWS, st.integers(0), st.sampled_from([b"", *(bytes([c]) for c in b',:"\\[]{}1')]))
def test_text_with_one_byte_changed(text, window, place, byte):
    place %= len(text)
    check_agrees(text[:place] + byte + text[place + 1 :], window)
    check_agrees(text[:place] + byte + text[place:], window)


@pytest.mark.parametrize("window", [7, 150, 1 << 16])
@pytest.mark.parametrize(("opening", "closing"), [(b"[1,[],", b",2]"), (b'{"[":{},"a":', b"}")])
def test_the_limit_on_depth_is_exact(window, opening, closing):
    with patch.object(scan, "WINDOW", window):
        assert jsontext.loads(opening * 99 + b"[]" + closing * 99)
        with pytest.raises(ValueError, match="deeper than the limit of 100"):
            jsontext.loads(opening * 100 + b"[]" + closing * 100)


def test_a_fault_is_named_by_its_place_in_the_whole_text():
    with pytest.raises(ValueError, match=r"byte 400001\)"):
        jsontext.loads(b"[" + b"1," * 200_000 + b"x]")


@pytest.mark.parametrize("item", [b"1", b"[]", b'"a,\\""', b'{"a":{"b":"c,"}}'])
def test_no_piece_is_longer_than_a_window(item):
    text = b'{"a":[[' + b",".join([item] * 200_000) + b"]]}"
    ends = [cut.at for cut in scan.shape_of(text).cuts]
    assert max(b - a for a, b in zip([0, *ends], ends, strict=False)) <= scan.WINDOW + 1


def test_marks_inside_a_long_string_need_no_memory():
    assert scan.memory_to_parse(json.dumps(["{," * 5_000_000]).encode()) < 400 * scan.WINDOW


def test_long_containers_are_written_as_dumps_writes_them():
    value = {"list": list(range(2500)), "dict": {str(n): [n] for n in range(2000)}}
    assert jsontext.dumps_large(value) == jsontext.dumps(value)
