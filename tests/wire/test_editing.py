"""An edited request is valid, differs only where it was edited, and keeps tool calls paired with their results."""

import contextlib
import json
import random

import pytest

from playhead.conversation import Media, Text, ToolCall, ToolResult
from playhead.wire import APIS
from playhead.wire.editing import InsertMessage, InvalidEdit, Remove, ReplaceText, SetTool, SetValue, locate_request

from support.edited_requests import agent, faults, in_every_api, read
from support.shared import real_traffic

MARK = 'Zé"\\\n😀Z'


def located(name, body):
    return locate_request(APIS[name], json.dumps(body).encode())


def at(request, where):
    return next(part for part in reversed(request.parts) if part.where == where)


def neutral(request, *kinds):
    return [part for message in read(request).messages for part in message.parts if isinstance(part, kinds)]


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value]


def spelled(body):
    """Every scalar in the order written, with numbers as they are spelled."""
    return leaves(json.loads(body, parse_float=lambda text: ("float", text)))


def with_fields(part):
    return [part, *(each for field in part.fields for each in with_fields(field))]


def check_one_span_changes_alone(request, rng):
    part = rng.choice([each for text in request.texts for each in with_fields(text)])
    if not isinstance(part.content.value, str) or (part.kind == "tool_call" and part.content.embedded):
        return
    start = rng.randint(0, len(part.text))
    end = rng.randint(start, len(part.text))
    edited = request.apply([ReplaceText(part, start, end, MARK)])
    assert sum(a != b for a, b in zip(spelled(request.body), spelled(edited.body), strict=True)) == 1
    after = [each.text for text in edited.texts for each in with_fields(text) if each.where == part.where]
    assert part.text[:start] + MARK + part.text[end:] in after
    assert not faults(edited) - faults(request)


def check_removals_leave_the_rest(request, rng):
    removable = [part for part in (*request.parts, *request.turns) if part.kind != "reasoning"]
    chosen = rng.sample(removable, min(len(removable), rng.randint(1, 4)))
    gone = request.removed_with(chosen)
    try:
        edited = request.apply(map(Remove, chosen))
    except InvalidEdit:
        last = [message for message in request.messages if message.role != "system"][-1]
        assert last in gone or any(part.is_required for part in gone)
        return False
    assert not faults(edited) - faults(request)
    kept = [part.text for part in request.texts if part not in gone]
    stand_ins = ("...", "Error", "{}")
    assert [part.text for part in edited.texts if part.text not in stand_ins] == [t for t in kept if t not in stand_ins]
    assert set(spelled(edited.body)) - set(spelled(request.body)) <= {"", "text", "user", *stand_ins}
    assert [tool.name for tool in read(edited).tools] == [tool.name for tool in request.tools if tool not in gone]
    choices = ("tool_choice", "function_call", "toolConfig", "toolChoice", "parallel_tool_calls")
    before, after = (
        [item for item in read(each).params.items() if item[0] not in choices or not gone & set(request.tools)]
        for each in (request, edited)
    )
    assert before == after
    return True


def check_everything_is_located(request):
    conversation = read(request)
    assert [tool.name for tool in request.tools] == [tool.name for tool in conversation.tools]
    assert [part.name for part in request.parameters] == list(conversation.params)
    texts = "".join(part.text for part in request.texts)
    assert all(part.text in texts for part in neutral(request, Text))
    assert sum(part.kind == "media" for part in request.parts) >= len(neutral(request, Media))
    assert all(part.where for part in request.parts)
    assert request.apply([]).body == request.body


def check_insertion(request, rng):
    before = rng.choice([None, *(message for message in request.messages if message.role != "system")])
    role = rng.choice(["user", "system"])
    try:
        edited = request.apply([InsertMessage(role, MARK, before)])
    except InvalidEdit:
        assert any(part.kind == "tool_result" for part in before.children)
        return
    assert not faults(edited) - faults(request)
    assert [message.role for message in read(edited).messages if MARK in message.text] == [role]


def check_properties(requests, rounds):
    applied = 0
    for seed, request in enumerate(requests):
        rng = random.Random(seed)
        check_everything_is_located(request)
        for _ in range(rounds if request.texts else 0):
            check_one_span_changes_alone(request, rng)
            applied += check_removals_leave_the_rest(request, rng)
            if not request.api.is_embedding:
                check_insertion(request, rng)
    assert applied > len(requests) * rounds / 5


@pytest.mark.slow_after_first
@in_every_api
def test_random_edits_keep_a_request_valid_and_change_nothing_else(api):
    assert not faults(agent(api))
    check_properties([agent(api)], rounds=40)


@pytest.mark.slow
def test_random_edits_keep_real_requests_valid_and_change_nothing_else():
    check_properties(
        [locate_request(APIS[each["api"]], each["request_body"].encode()) for each in real_traffic()], rounds=5
    )


def damage(value, rng):
    """A copy in which a few values have the wrong type."""
    if rng.random() < 0.04:
        return rng.choice([None, 7, "", "Hello.", [], {}, [None], ["Hello."], True, [value], {"text": value}])
    if isinstance(value, dict):
        return {key: damage(each, rng) for key, each in value.items()}
    return [damage(each, rng) for each in value] if isinstance(value, list) else value


@in_every_api
def test_a_malformed_request_is_edited_or_refused_and_stays_json(api):
    rng, whole = random.Random(0), agent(api).value
    for _ in range(40):
        request = located(api.name, {key: damage(each, rng) for key, each in whole.items()})
        parts = [*request.parts, *request.parameters]
        removals = [Remove(part) for part in rng.sample(parts, min(2, len(parts)))]
        for edits in (removals, request.find_replacements("o", "0"), [InsertMessage("user", "Why?"), *removals]):
            with contextlib.suppress(InvalidEdit):
                assert isinstance(json.loads(request.apply(edits).body), dict)


@in_every_api
def test_each_part_says_where_it_stands(api):
    assert [part.where for part in agent(api).texts] == [
        *("the system prompt", "user message 1", "assistant message 1", "user message 2", "assistant message 2"),
        *("the arguments of search, call 1", "the arguments of stock, call 2"),
        *("the result of search, call 1", "the result of stock, call 2"),
        *("the arguments of search, call 3", "the result of search, call 3"),
        *("the description of the tool search", "the description of q in the tool search"),
        *("the description of the tool stock", "the description of q in the tool stock"),
    ]


def test_fields_of_json_text_change_with_the_rest_spelled_as_it_was():
    request = agent(APIS["openai-chat"])
    price, id, note = at(request, "the result of search, call 1").fields
    days = at(request, "the result of search, call 3").fields[0].fields[0].fields[0]
    assert days.where == "items[0].days in the result of search, call 3"
    edited = request.apply([Remove(id), ReplaceText(note, 6, 8, 'x"'), SetValue(days, 14)])
    messages = json.loads(edited.body)["messages"]
    assert messages[5]["content"] == '{\n  "price": 1.10,\n  "note": "caf\\u00e9 \\"x\\"\\" days\\/x"\n}'
    assert messages[8]["content"] == '{"items": [{"days": 14}, {"days": 30}]}'
    assert json.loads(json.loads(request.apply(map(Remove, (price, id, note))).body)["messages"][5]["content"]) == {}


@in_every_api
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('café "90" days', 'a "b"', 'a "b"/x'),
        ('caf\\u00e9 \\"90', "tea 30", 'tea 30" days/x'),
        ("days/x", "weeks", 'café "90" weeks'),
    ],
)
def test_a_replacement_reaches_escaped_text_and_keeps_json_whole(api, old, new, expected):
    request = agent(api)
    edited = request.apply(request.find_replacements(old, new))
    notes = [each for each in with_fields(at(edited, "the result of search, call 1")) if each.name.endswith("note")]
    assert [note.text for note in notes] == [expected]


def test_a_replacement_never_splits_an_escape_or_breaks_json_that_must_be_valid():
    request = agent(APIS["openai-chat"])
    assert not request.find_replacements("00e9", "x")
    with pytest.raises(InvalidEdit, match="the arguments of search, call 1"):
        request.apply(request.find_replacements('"returns"', "x"))
    result = {"functionResponse": {"name": "f", "response": {"days": 90, "kind": "a"}}}
    request = located("gemini", {"contents": [{"parts": [result]}]})
    assert b'{"days":30, "kind": "a"}' in request.apply(request.find_replacements('"days":90', '"days":30')).body


@in_every_api
def test_a_call_goes_with_its_result_and_an_emptied_result_stays(api):
    request = agent(api)
    edited = request.apply([Remove(at(request, "the arguments of search, call 1"))])
    assert [part.name for part in neutral(edited, ToolCall)] == ["stock", "search"]
    assert len(neutral(edited, ToolResult)) == 2
    emptied = request.apply([Remove(at(request, "the result of stock, call 2"))])
    assert len(neutral(emptied, ToolResult)) == 3
    assert b"In stock" not in emptied.body
    with pytest.raises(InvalidEdit, match="nothing to answer"):
        request.apply([Remove(request.turns[-1])])


@in_every_api
def test_tools_are_removed_added_and_replaced(api):
    request = agent(api)
    without = request.apply([Remove(request.tools[1])])
    assert [tool.name for tool in read(without).tools] == ["search"]
    assert "stock" not in json.dumps(read(without).params)
    bare = request.apply(map(Remove, request.tools))
    reworded = request.apply(request.find_replacements("Does", "Runs"))
    for each in (without, bare, reworded):
        assert read(each.apply(map(SetTool, request.tools))).tools == read(request).tools
    undescribed = request.apply([Remove(at(request, "the description of q in the tool search"))])
    assert list(read(undescribed).tools[0].parameters["properties"]) == ["q", "description"]


@in_every_api
def test_parameters_change_with_other_values_spelled_as_they_were(api):
    request = agent(api)
    edited = request.with_params({"max_tokens": 5, "temperature": 0.5})
    assert b'[1.10, 1e2, "\\/"]' in edited.body
    assert read(edited).messages == read(request).messages
    assert edited.with_params({"temperature": 0.5}) is edited


def test_signed_thinking_stays_whole_or_goes_with_what_it_led_to():
    thinking = {"type": "thinking", "thinking": "Search for 90.", "signature": "s"}
    uses = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "90 days"} for id in "ab"]
    turns = [("user", "Why?"), ("assistant", [thinking, *uses]), ("user", results)]
    request = located("anthropic-messages", {"messages": [{"role": role, "content": each} for role, each in turns]})
    signed, first, second = request.messages[1].children
    for edits in (request.find_replacements("90", "30"), [Remove(first)]):
        assert request.apply(edits).value["messages"][1]["content"][0] == thinking
    assert request.apply([Remove(first), Remove(second)]).value["messages"] == [{"role": "user", "content": "Why?"}]
    with pytest.raises(InvalidEdit):
        request.apply([Remove(signed)])


def test_the_signature_of_parallel_calls_passes_to_the_first_that_stays():
    calls = [{"functionCall": {"name": "f"}, "thoughtSignature": "s"}, {"functionCall": {"name": "g"}}]
    results = [{"functionResponse": {"name": name, "response": {}}} for name in "fg"]
    contents = [{"parts": [{"text": "Why?"}]}, {"role": "model", "parts": calls}, {"parts": results}]
    request = located("gemini", {"contents": contents})
    edited = request.apply([Remove(request.messages[2].children[0])])
    assert edited.value["contents"][1]["parts"] == [calls[1] | {"thoughtSignature": "s"}]


def test_a_result_whose_call_the_provider_holds_cannot_be_removed():
    items = [{"type": "function_call_output", "call_id": "a", "output": "x"}, {"role": "user", "content": "Why?"}]
    request = located("openai-responses", {"previous_response_id": "r", "input": items})
    with pytest.raises(InvalidEdit, match="would refuse"):
        request.apply([Remove(request.messages[0])])
