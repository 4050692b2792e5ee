"""A result that is too long for a model is shown in outline."""

import json

from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from support.server import manage, ok
from toolcell import jsontext
from toolcell.management_tool.outline import outline


def test_a_model_sees_each_key_and_how_long_each_list_is(agent):
    code = "{'rows': [{'id': n} for n in range(5000)], 'text': 'é' * 9000, 'total': 12.5}"
    reply = ok(manage(agent, action="run", code=code))
    rows, _, rest = reply["preview"].partition(',"text":')
    assert rows.startswith('{"rows":[{"id":0},{"id":1},') and rows.endswith(
        "},… 5000 items in all]"
    )
    assert rest.startswith('"ééé') and rest.endswith('é…,"total":12.5}')
    assert "result" not in reply and len(reply["preview"].encode()) < 2200


def test_an_object_with_many_keys_shows_the_first_and_their_number():
    text = json.dumps(dict.fromkeys(map(str, range(900)), 0)).encode()
    assert outline(Raw(text), 180) == '{"0":0,"1":0,"2":0,… 900 keys in all}'


texts = st.builds(str.__mul__, st.text(max_size=3), st.integers(0, 400))
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=3), st.integers(0, 9))
        | st.dictionaries(texts, inner, max_size=40)
    ),
)


@given(values)
def test_an_outline_is_short_and_a_short_text_is_whole(value):
    text = jsontext.dumps(value)
    shown = outline(Raw(text), 500).encode()
    assert shown == text if len(text) <= 500 else len(shown) < 2000
