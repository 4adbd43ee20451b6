"""Any JSON value can be made to fit, and its marks lead to all that was left out."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.mcp.shortening import fits, read_part, shorten

MARK = re.compile(r"… \[left_out: [\d,]+ characters, part: (.*), offset: (\d+)\]\Z", re.DOTALL)

texts = st.builds(str.__mul__, st.text('a"\n日', max_size=3), st.sampled_from([1, 300, 4000]))
keys = st.sampled_from(["messages", "summary", "a/b", "~1", "text"])
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=2), st.sampled_from([1, 1, 7]))
        | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=5,
)


def fetch(whole, part, offset, count=None):
    found = []
    while offset is not None:
        page = read_part(whole, part, offset)
        value = page["value"] if isinstance(page["value"], str) else restore(whole, page["value"])
        if isinstance(value, dict):
            value = value.items()
        found, offset = [*found, *value], page["next_offset"]
    return found[:count]


def restore(whole, value):
    if isinstance(value, str) and (mark := MARK.search(value)):
        return value[: mark.start()] + "".join(fetch(whole, mark[1], int(mark[2])))
    if isinstance(value, dict) and "left_out" in value:
        return type(read_part(whole, value["part"], 0)["value"])(fetch(whole, value["part"], 0))
    if isinstance(value, dict):
        return {key: restore(whole, each) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    items = []
    for each in value:
        is_gap = isinstance(each, dict) and each.get("offset")
        items += fetch(whole, each["part"], each["offset"], each["left_out"]) if is_gap else [restore(whole, each)]
    return items


@settings(max_examples=30)
@given(values)
def test_the_marks_lead_to_everything_that_was_left_out(value):
    short, is_shortened = shorten(whole := {"value": value})
    assert fits(short)
    assert is_shortened == (short != whole)
    assert restore(whole, short) == whole


@pytest.mark.parametrize(
    "value", [{"k" * 50_000: "v" * 50_000}, {str(at): at for at in range(9000)}], ids=["key", "keys"]
)
def test_an_object_with_long_or_many_keys_fits(value):
    assert fits(shorten({"value": value})[0])
    assert len(fetch({"value": value}, "/value", 0)) == len(value)
