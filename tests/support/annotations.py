"""Generated annotations, each with values: the JSON that is sent, and the Python that it means."""

import base64
import json
import zlib
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone

from hypothesis import strategies as st


@dataclass(frozen=True)
class Value:
    json: str
    python: str | None  # an expression; None if no value of the type means the same


@dataclass(frozen=True)
class Annotation:
    text: str
    values: st.SearchStrategy[Value]
    forms: frozenset[str]  # of the JSON that it reads; a union's members must have none in common
    classes: tuple[str, ...] = ()  # the definitions that it needs

    def __repr__(self):
        return self.text


def _text(text, python):
    return Value(json.dumps(text), python)


def _leaf(text, forms, *values):
    return Annotation(text, st.one_of(values), frozenset(forms.split()))


def _parsed(kind, texts):
    return texts.map(lambda text: _text(text, f"{kind}.fromisoformat({text!r})"))


def _meaningless(*texts):
    return st.sampled_from(texts).map(lambda text: Value(text, None))


_INTEGERS = st.integers(-9, 9) | st.integers(2**53, 2**54) | st.integers(-(10**40), 10**40)
_FRACTIONS = st.builds("{}.{}".format, _INTEGERS, st.text("0159", min_size=1, max_size=25))
_FLOATS = st.floats(allow_nan=False, allow_infinity=False).map(repr)
_ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-9, minutes=-30))])
_COMPACT = st.dates().map(lambda day: day.isoformat().replace("-", ""))
_SPANS = st.tuples(st.integers(0, 9999), st.integers(0, 99999), st.integers(0, 999999))
_LOOKALIKES = ["password", "red", "1", "1.50", "true", "null", "2024-03-01", "PT1S", "[1]", "a/b/"]
_TEXTS = st.sampled_from(_LOOKALIKES) | st.uuids().map(str) | st.text(max_size=6)
_ROWS = st.lists(st.fixed_dictionaries({"k": _TEXTS, "n": st.integers(-9, 9)}), max_size=3)

STR = _leaf("str", "", _TEXTS.map(lambda text: _text(text, repr(text))))
INT = _leaf(
    "int",
    "number",
    _INTEGERS.map(lambda n: Value(str(n), str(n))),
    st.integers(-99, 99).map(lambda n: Value(f"{n}.00", str(n))),
)
_NONE = _leaf("None", "", st.just(Value("null", "None")))
_TEXT_LEAVES = [
    _leaf(
        "bytes",
        "digits word",
        st.binary(max_size=6).map(lambda b: _text(base64.b64encode(b).decode(), repr(b))),
    ),
    _leaf("UUID", "uuid", st.uuids().map(lambda each: _text(str(each), repr(each)))),
    _leaf("Color", "word", st.just(_text("red", "Color.RED"))),
    _leaf(
        "Decimal",
        "number digits",
        (_FRACTIONS | _FLOATS | _INTEGERS.map(str)).map(lambda n: Value(n, f"Decimal({n!r})")),
        _FRACTIONS.map(lambda n: _text(n, f"Decimal({n!r})")),
    ),
    _leaf(
        "datetime",
        "digits date",
        _parsed("datetime", st.datetimes(timezones=_ZONES).map(lambda at: at.isoformat())),
        _parsed("datetime", _COMPACT),
    ),
    _leaf("date", "date", _parsed("date", st.dates().map(str))),
    _leaf("time", "time", _parsed("time", st.times(timezones=_ZONES).map(str))),
    _leaf(
        "timedelta",
        "word",
        _SPANS.map(lambda span: _text("P{}DT{}.{:06}S".format(*span), f"timedelta{span}")),
    ),
]
_LEAVES = [
    STR,
    INT,
    _leaf("bool", "bool", st.booleans().map(lambda b: Value(json.dumps(b), repr(b)))),
    _leaf(
        "float",
        "number",
        (_FRACTIONS | _FLOATS).map(lambda n: Value(n, n)),
        st.integers(-(2**53), 2**53).map(lambda n: Value(str(n), f"{n}.0")),
    ),
    *_TEXT_LEAVES,
]
_NUMBER_LISTS = st.lists(st.integers(-9, 9), min_size=1, max_size=3)
_ARRAYS = [
    _leaf("np.array", "array", _NUMBER_LISTS.map(lambda n: Value(str(n), f"np.array({n})"))),
    _leaf("pd.DataFrame", "array", _ROWS.map(lambda r: Value(json.dumps(r), f"pd.DataFrame({r})"))),
]
_REFUSED = [
    _leaf("int", "", _meaningless("1.5", "true", '"1"', "12345678901234567.5")),
    _leaf("datetime", "", _meaningless("1709251200", '"1709251200"', '"1701011200123"')),
    _leaf("date", "", _meaningless("86400", '"86400"', '"2024-03-01T09:00:00"')),
    _leaf("timedelta", "", _meaningless("60", '"P1M"', '"P1Y"')),
]


def _joined(values, json_form, python_form):
    pythons = [each.python for each in values]
    return Value(
        json_form.format(", ".join(each.json for each in values)),
        None if None in pythons else python_form.format("".join(f"{p}, " for p in pythons)),
    )


def _entry(key, value):
    return Value(f'"{key}": {value.json}', value.python and f'"{key}": {value.python}')


@st.composite
def _unions(draw, inner):
    members = []
    for each in draw(st.lists(inner, min_size=1, max_size=3)):
        if each.forms and not any(each.forms & other.forms for other in members):
            members.append(each)
    if not members or draw(st.booleans()):
        members.insert(draw(st.integers(0, len(members))), STR)
    return _union(*members, *[_NONE] * draw(st.booleans()))


def _union(*members):
    values = st.one_of(each.values for each in members)
    forms = frozenset().union(*(each.forms for each in members))
    if STR in members:  # any text stays text, and so this joins no other union
        values = values.map(
            lambda v: Value(v.json, repr(json.loads(v.json))) if v.json[0] == '"' else v
        )
        forms = frozenset()
    classes = tuple(text for each in members for text in each.classes)
    return Annotation(f"Union[{', '.join(each.text for each in members)}]", values, forms, classes)


@st.composite
def _collections(draw, inner):
    item = draw(inner)
    items = st.lists(item.values, min_size=1, max_size=3)
    keyed = items.map(lambda values: [_entry(*each) for each in enumerate(values)])
    text, form, values = draw(
        st.sampled_from(
            [
                ("list[{}]", "array", items.map(lambda v: _joined(v, "[{}]", "[{}]"))),
                ("tuple[{}, ...]", "array", items.map(lambda v: _joined(v, "[{}]", "({})"))),
                ("dict[str, {}]", "object", keyed.map(lambda v: _joined(v, "{{{}}}", "{{{}}}"))),
            ]
        )
    )
    return Annotation(text.format(item.text), values, frozenset([form]), item.classes)


@st.composite
def _classes(draw, inner):
    a, b = draw(inner), draw(inner)
    head = draw(
        st.sampled_from(
            ["class {}(Model)", "class {}(TypedDict)", "@dataclass\nclass {}", "class {}(Strict)"]
        )
    )
    body = f":\n    a: {a.text}\n    b: {b.text}\n"
    name = f"C{zlib.crc32((head + body).encode())}"
    values = st.builds(
        lambda *both: _joined([*map(_entry, "ab", both)], "{{{}}}", name + "(**{{{}}})"),
        a.values,
        b.values,
    )
    classes = (*a.classes, *b.classes, head.format(name) + body)
    return Annotation(name, values, frozenset(["object"]), classes)


def _nested(leaves):
    return st.recursive(
        leaves, lambda inner: _unions(inner) | _collections(inner) | _classes(inner), max_leaves=4
    )


# So that even a short run meets each type: alone, and on either side of `str`.
BASICS = [
    *(_LEAVES + _ARRAYS + _REFUSED),
    _leaf("float", "", st.integers(2**53, 2**70).map(lambda n: Value(str(n | 1), str(n | 1)))),
    *(_union(each, STR) for each in _TEXT_LEAVES),
    *(_union(STR, each, _NONE) for each in _TEXT_LEAVES),
]
ANNOTATIONS = st.one_of(
    _unions(st.sampled_from(_TEXT_LEAVES)),
    _classes(_nested(st.sampled_from(_LEAVES))),
    _nested(st.sampled_from(_LEAVES + _REFUSED)),
)
