"""Reading a request that continues an earlier one gives what reading it afresh would."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playhead.wire import APIS
from playhead.wire.json_values import clean
from playhead.wire.request_cache import read_request

from support.shared import real_traffic

TEXTS = st.sampled_from(["a", "b", '"input":[', "é", "\ud83d"])
ITEMS = st.one_of(
    st.builds(
        lambda role, text: {"role": role, "content": text, "parts": [{"text": text}]},
        st.sampled_from(["user", "assistant", "model", "system"]),
        TEXTS,
    ),
    st.just({"type": "function_call", "name": "lookup", "arguments": "{}", "call_id": "1"}),
    st.just({"type": "additional_tools", "tools": [{"type": "function", "name": "late"}]}),
    TEXTS,
)


def assert_read_as_if_afresh(api, fields, items, indent=None):
    """Padding makes a body long enough to be remembered; without it, the same request is read whole."""
    short = {api.history_key: items} | fields
    long = json.dumps({"metadata": "x" * 20_000} | short, indent=indent).encode()
    read = read_request(api, "", long)
    assert read.conversation == clean(api.read_request("", json.loads(long)))
    assert read.hash == read_request(api, "", json.dumps(short).encode().ljust(1 << 20)).hash


@given(
    st.sampled_from(sorted(APIS)), st.lists(st.tuples(st.lists(ITEMS, max_size=3), TEXTS), max_size=6), st.booleans()
)
def test_each_turn_of_a_conversation(name, turns, indented):
    items = []
    for added, system in turns:
        items += added
        fields = {"system": system, "instructions": system, "model": "m"}
        assert_read_as_if_afresh(APIS[name], fields, items, 2 if indented else None)


@pytest.mark.slow
def test_real_conversations_as_they_grow():
    for case in [case for case in real_traffic() if "multi-turn" in case["tags"]][::4]:
        api, fields = APIS[case["api"]], json.loads(case["request_body"])
        items = fields.pop(api.history_key)
        fields.pop("metadata", None)
        for count in range(1, len(items) + 1):
            assert_read_as_if_afresh(api, fields, items[:count])
