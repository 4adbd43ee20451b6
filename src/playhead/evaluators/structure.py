"""Rules about JSON answers and tool calls."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from playhead.conversation import Conversation, Part, ToolCall, ToolResult
from playhead.evaluators.definition import Definition
from playhead.evaluators.scores import Finding
from playhead.evaluators.values import identity, includes
from playhead.wire.documents import as_object, dump
from playhead.wire.provenance import uses_stored_history
from playhead.wire.reading import ParsedCall

_SCHEMA_PLACES = (
    ("response_format", "json_schema", "schema"),
    ("text", "format", "schema"),
    ("output_config", "format", "schema"),
    ("output_format", "schema"),
    ("responseJsonSchema",),
    ("responseSchema",),
)


def json_schema(definition: Definition, reading: ParsedCall) -> Finding:
    text = reading.answer.text.strip()
    if not text and _calls(reading.answer.parts):
        return None, "The answer only calls tools."
    if text.startswith("```"):
        return False, "Not JSON: it is inside a code fence."
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        return False, f"Not JSON: {str(error).removeprefix('JSON is malformed: ')}."
    schema = _requested_schema(reading.conversation) if definition.schema is None else definition.schema
    if fault := _fault(value, schema, definition):
        return False, f"Does not fit the schema {fault}."
    return True, "The answer is valid JSON."


def tool_call(definition: Definition, reading: ParsedCall) -> Finding:
    made = _calls(reading.answer.parts)
    calls = [call for call in made if definition.tool in (None, call.name)]
    if not calls:
        others = ", ".join(dict.fromkeys(call.name for call in made))
        return False, f"Calls {others}, not {definition.tool}." if others else "Calls no tool."
    fitting = [call for call in calls if not definition.arguments or includes(call.arguments, definition.arguments)]
    if not fitting:
        return False, f"Calls {calls[0].name}, but not with {dump(definition.arguments).decode()}."
    # A forbidden call is no less forbidden for being malformed.
    if not definition.negate and (fault := next(_call_faults(fitting, reading.conversation, definition), None)):
        return False, fault
    return True, f"Calls {fitting[0].name}."


def no_repeated_tool_call(definition: Definition, reading: ParsedCall) -> Finding:
    if calls := _calls(reading.answer.parts):
        earlier = _calls(_parts_of_this_turn(reading.conversation))
        counts = Counter((call.name, identity(call.arguments)) for call in earlier + calls)
        for call in calls:
            if (times := counts[call.name, identity(call.arguments)]) > definition.max_repeats + 1:
                return False, f"Calls {call.name} with the same arguments {times} times since the user last spoke."
        if uses_stored_history(reading.conversation) and not reading.conversation.last_question:
            return None, "The earlier calls of this turn are kept by the provider, and are not in the request."
    return True, "No tool call is repeated."


def _calls(parts: Iterable[Part]) -> list[ToolCall]:
    return [part for part in parts if isinstance(part, ToolCall)]


def _parts_of_this_turn(conversation: Conversation) -> Iterator[Part]:
    for message in reversed(conversation.messages):
        # Agents add notes to their tool results, in a message that then has the user's role.
        if message.role == "user" and ToolResult not in map(type, message.parts):
            return
        yield from message.parts


def _call_faults(calls: list[ToolCall], conversation: Conversation, definition: Definition) -> Iterator[str]:
    offered = {tool.name: tool for tool in conversation.tools}
    # Any other kind of tool may bring names of its own, or take plain text.
    only_functions = all(tool.native is None for tool in conversation.tools)
    for call in calls:
        tool = offered.get(call.name)
        if tool is None and offered and only_functions:
            yield f"Calls {call.name}, which the request did not offer."
        elif isinstance(call.arguments, str) and (only_functions or (tool and tool.native is None)):
            yield f"The arguments of {call.name} are not a JSON object."
        elif tool and (fault := _fault(call.arguments, tool.parameters, definition)):
            yield f"The arguments of {call.name} do not fit its schema {fault}."


def _requested_schema(conversation: Conversation) -> Any:
    for place in _SCHEMA_PLACES:
        found: Any = conversation.params
        for key in place:
            found = as_object(found).get(key)
        if found:
            return found
    return None


def _fault(value: Any, schema: Any, definition: Definition) -> str | None:
    if not schema:
        return None
    from playhead.evaluators.schemas import first_fault

    return first_fault(value, schema, definition.timeout_s)
