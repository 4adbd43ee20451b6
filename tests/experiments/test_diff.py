import pytest
from hypothesis import given
from hypothesis import strategies as st

import playhead
from playhead.experiments.text_diff import word_diff

from support.replies import anthropic_reply, chat_reply, question


@pytest.fixture
def record(provider, gateway):
    def make(answer="Hello", request=None, **more):
        provider.replies(chat_reply(answer, **more))
        return gateway.call(request or question()).id

    return make


def marked(spans):
    marks = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}
    return "".join(marks[span.kind].format(span.text) for span in spans)


def tool(name, description):
    return {"type": "function", "function": {"name": name, "description": description}}


def test_diff_gives_recipe_messages_and_answer_with_no_call(project, provider, record):
    old = question(system="Quote the policy.", temperature=0, seed=1, tools=[tool("a", "Old"), tool("b", "Same")])
    new = question(system="Quote no policy.", model="n", temperature=1, tools=[tool("b", "Same"), tool("a", "New")])
    a, b = record("Five days.", old), record("Ten days.", new, model="n")

    found = project.json("diff", a, "last")

    assert (found["a"], found["b"]) == (a, b)
    assert found["recipe"] == [
        {"path": "model", "old": "m", "new": "n"},
        {"path": "params.temperature", "old": 0, "new": 1},
        {"path": "params.seed", "old": 1},
        {"path": "tools.a.description", "old": "Old", "new": "New"},
    ]
    assert [(message["role"], message["old_index"]) for message in found["messages"]] == [("system", 0)]
    assert found["answer"] == [
        {"kind": "removed", "text": "Five"},
        {"kind": "added", "text": "Ten"},
        {"kind": "same", "text": " days."},
    ]
    shown = project.cli("diff", a, b).stdout
    assert "differ in: recipe, messages, answer." in shown
    assert "params.temperature: [-0-]{+1+}" in shown
    assert "Quote [-the-]{+no+} policy." in shown
    assert len(provider.requests) == 2


def test_equal_records_are_said_to_be_equal(project, record):
    assert "have the same recipe, messages and answer." in project.cli("diff", record(), record()).stdout


def test_an_unknown_id_is_refused(project, record):
    assert "playhead ls" in project.cli("diff", record(), "zzzz", expect=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "paths"),
    [
        ({"a": 1, "b": [1.0]}, {"b": [1], "a": 1}, []),
        ({"a": True}, {"a": 1}, ["[0].arguments.a"]),
        ({"a": None}, {}, ["[0].arguments.a"]),
        ({"a": [1, 2]}, {"a": [1, 3, 4]}, ["[0].arguments.a[1]", "[0].arguments.a[2]"]),
        ({"a": 9007199254740993}, {"a": 9007199254740992}, ["[0].arguments.a"]),
    ],
)
def test_tool_calls_are_compared_as_json(record, old, new, paths):
    found = playhead.diff(record(None, tools=[("lookup", old)]), record(None, tools=[("lookup", new)]))
    assert [change.path for change in found.tool_calls] == paths
    assert found.comparison.same_tool_calls is (not paths)


def test_a_message_put_in_the_middle_does_not_shift_the_rest(record):
    turns = [{"role": role, "content": text} for role, text in [("user", "A"), ("assistant", "B"), ("user", "C")]]
    a = record(request={"model": "m", "messages": turns})
    b = record(request={"model": "m", "messages": [turns[0], {"role": "system", "content": "New"}, *turns[1:]]})
    [added], [removed] = playhead.diff(a, b).messages, playhead.diff(b, a).messages
    assert (added.old_index, added.new_index, marked(added.words)) == (None, 1, "{+New+}")
    assert (removed.old_index, removed.new_index, marked(removed.words)) == (1, None, "[-New-]")


def test_an_image_that_changed_is_told_without_its_data(project, record):
    def with_image(data):
        return question([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data * 5000}"}}])

    shown = project.cli("diff", record(request=with_image("AAAA")), record(request=with_image("BBBB"))).stdout
    assert "(image [-" in shown
    assert "AAAA" not in shown


def test_records_of_two_apis_compare_by_what_they_say(provider, gateway, record):
    a = record("Hello", question(system="Be brief"))
    provider.replies(anthropic_reply("Hello"))
    b = gateway.call(question() | {"system": "Be brief"}, "/v1/messages").id
    found = playhead.diff(a, b)
    assert (found.messages, found.comparison.same_answer, found.comparison.path_changed) == ((), True, True)


def test_a_long_answer_with_small_edits_is_folded_around_them(project, record):
    lines = [f"Line {number} says the same." for number in range(9000)]
    edited = ["Line 0 says another.", *lines[1:-1], "Line 8999 said the same."]
    a, b = record("\n".join(lines)), record("\n".join(edited))
    shown = project.cli("diff", a, b).stdout
    assert "[-the same-]{+another+}" in shown
    assert "[-says-]{+said+}" in shown
    assert len(shown) < 1000
    assert playhead.diff(a, b).comparison.levenshtein_distance is None


def test_huge_texts_with_nothing_in_common_are_one_change():
    old, new = (" ".join(f"{letter}{number}" for number in range(50_000)) for letter in "ab")
    assert [span.kind for span in word_diff(old, new)] == ["removed", "added"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("You are eligible.", "You are not eligible.", "You are{+ not+} eligible."),
        ("It costs 3.50, I can't say", "It costs 3.75, I can say", "It costs [-3.50-]{+3.75+}, I [-can't-]{+can+} say"),
        ("退款需要五天。", "退款需要十天。", "退款需要[-五-]{+十+}天。"),
        ("यह किताब है", "यह कलम है", "यह [-किताब-]{+कलम+} है"),
    ],
)
def test_a_diff_is_by_word_and_by_character_where_there_are_no_spaces(record, old, new, expected):
    assert marked(playhead.diff(record(old), record(new)).answer) == expected


@pytest.mark.slow
@given(*[st.text("ab .\n五'", max_size=30) | st.text(max_size=30)] * 2)
def test_a_word_diff_holds_both_texts_whole(old, new):
    spans = word_diff(old, new)
    assert "".join(span.text for span in spans if span.kind != "added") == old
    assert "".join(span.text for span in spans if span.kind != "removed") == new


def test_the_word_after_a_removed_sentence_is_not_marked():
    spans = word_diff("Happy to help. You have a month.", "You have a month.")
    assert [(span.kind, span.text) for span in spans] == [("removed", "Happy to help. "), ("same", "You have a month.")]
