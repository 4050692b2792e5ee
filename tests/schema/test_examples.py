"""Making up arguments validates an author's examples, which can be slow."""

import pytest

from toolcell.schema import examples


@pytest.mark.parametrize(
    "costly", [{"pattern": "^a[ab]{3}$"}, {"enum": ["abab", *map(str, range(500))]}]
)
def test_a_costly_schema_is_not_tried_in_the_service_s_process(costly, monkeypatch):
    monkeypatch.setattr(examples, "_Sampler", None)
    text = {"type": "string", "examples": ["no", "abab"], **costly}
    schema = {"type": "object", "properties": {"a": text}, "required": ["a"]}
    assert examples.sample_arguments(schema) == {"a": "abab"}
