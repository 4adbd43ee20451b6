"""Changes to a request's messages, tools and schemas. Each returns an equal body where there is nothing to change."""

import re
from collections.abc import Callable, Collection
from hashlib import sha256
from itertools import pairwise
from typing import Any, NamedTuple

from playhead.wire.apis.base import GAP, SYSTEM_ROLES, WireApi, with_value
from playhead.wire.apis.gemini_interactions import sign_steps
from playhead.wire.json_values import Object, as_list, as_name, as_object, as_text, dump, objects, parse
from playhead.wire.translate.schemas import merge_alternatives, with_array_items
from playhead.wire.translate.signatures import STAND_IN


class Repair(NamedTuple):
    """A change, and the phrase by which a record lists it."""

    phrase: str
    apply: Callable[[WireApi, Object], Object]


def read_at(holder: Any, keys: Collection[str]) -> Any:
    for key in keys:
        holder = as_object(holder).get(key)
    return holder


def remove_at(body: Object, keys: list[str]) -> Object:
    """The body without a value, and without the objects that held nothing else."""
    body = with_value(body, keys, None)
    return remove_at(body, keys[:-1]) if keys[1:] and read_at(body, keys[:-1]) == {} else body


def _on_history(phrase: str, change: Callable[[list[Object]], list[Object]]) -> Repair:
    def apply(api: WireApi, body: Object) -> Object:
        history = body.get(api.history_key)
        is_sound = isinstance(history, list) and history and all(isinstance(each, dict) for each in history)
        return body | {api.history_key: change(objects(history))} if is_sound else body

    return Repair(phrase, apply)


def _on_messages(phrase: str, change: Callable[[Object], Object]) -> Repair:
    return _on_history(phrase, lambda history: list(map(change, history)))


def _omit(holder: Object, names: Collection[str]) -> Object:
    return {name: value for name, value in holder.items() if name not in names}


def _map_objects(holder: Object, key: str, change: Callable[[Object], Object]) -> Object:
    if not isinstance(items := holder.get(key), list):
        return holder
    return holder | {key: [change(item) if isinstance(item, dict) else item for item in items]}


def _read_text(content: Any) -> str | None:
    """A message's content as one text, if that is all it holds."""
    texts = [as_object(part).get("text", part) for part in as_list(content)]
    return GAP.join(texts) if all(isinstance(text, str) for text in texts) else None


def _as_parts(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_list(content)


def _join_contents(messages: list[Object]) -> str | list[Any]:
    """Parts stay apart if one has more than text, such as a mark for the cache."""
    parts = [part for message in messages for part in _as_parts(message.get("content") or None)]
    is_plain = all(as_object(part).keys() == {"type", "text"} for part in parts)
    return (is_plain and _read_text(parts)) or parts or ""


def _is_system(message: Object) -> bool:
    return as_text(message.get("role")) in SYSTEM_ROLES


# Roles and their order


def rename_roles(old: tuple[str, ...], new: str) -> Repair:
    phrase = f"the {' or '.join(old)} role (sent as {new})"
    return _on_messages(phrase, lambda message: message | {"role": new} if message.get("role") in old else message)


def _merge_system(history: list[Object]) -> list[Object]:
    if not any(map(_is_system, history[1:])):
        return history
    system = {"role": "system", "content": _join_contents(list(filter(_is_system, history)))}
    return [system, *[message for message in history if not _is_system(message)]]


def _hoist_system(api: WireApi, body: Object) -> Object:
    history = objects(body.get("messages"))
    if not (system := list(filter(_is_system, history))):
        return body
    blocks = [part for each in (body.get("system"), *[it.get("content") for it in system]) for part in _as_parts(each)]
    return body | {"system": blocks, "messages": [message for message in history if not _is_system(message)]}


def _alternate(history: list[Object]) -> list[Object]:
    runs: list[list[Object]] = []
    for message in history:
        is_joinable = message.get("role") in ("user", "assistant") and not message.get("tool_calls")
        if is_joinable and runs and runs[-1][0].get("role") == message["role"] and not runs[-1][0].get("tool_calls"):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] | {"content": _join_contents(run)} if run[1:] else run[0] for run in runs]


def _answer_results(history: list[Object]) -> list[Object]:
    joined = history[:1]
    for before, message in pairwise(history):
        if before.get("role") == "tool" and message.get("role") == "user":
            joined.append({"role": "assistant", "content": "OK."})
        joined.append(message)
    return joined


def _end_with_user(api: WireApi, body: Object) -> Object:
    last = as_object(next(reversed(history := as_list(body.get(api.history_key))), None))
    if last.get("role") != "assistant" or last.get("prefix") or last.get("tool_calls"):
        return body
    # A turn that the provider paused in one of its own tools is sent back as it is.
    if _read_text(last.get("content")) is None:
        return body
    return body | {api.history_key: [*history, api.text_message("user", "Continue.")]}


MERGE_SYSTEM = _on_history("system messages (sent as one, at the start)", _merge_system)
HOIST_SYSTEM = Repair("the place of a later system message (sent with the system prompt)", _hoist_system)
ALTERNATE = _on_history("messages in a row with one role (sent as one)", _alternate)
ANSWER_RESULTS = _on_history("a user message straight after a tool result (the model says: OK.)", _answer_results)
END_WITH_USER = Repair("assistant prefill (sent as a finished turn, and the user says: Continue.)", _end_with_user)


# Ids, fields and blocks


def fit_ids(pattern: str, length: int) -> Repair:
    """Replace each tool call's id that does not match by a digest of it, so that every turn gives the same one."""

    def fit(holder: Object, key: str) -> Object:
        if not (own := as_name(holder.get(key))) or re.fullmatch(pattern, own):
            return holder
        return holder | {key: sha256(dump(own)).hexdigest()[:length]}

    def fit_block(block: Object) -> Object:
        return fit(block, "id" if block.get("type") == "tool_use" else "tool_use_id")

    def fit_message(message: Object) -> Object:
        message = _map_objects(fit(message, "tool_call_id"), "tool_calls", lambda call: fit(call, "id"))
        return _map_objects(message, "content", fit_block)

    return _on_messages("the ids of tool calls (sent in the form that the model takes)", fit_message)


def keep_message_fields(*names: str) -> Repair:
    """Leave out every other field of a message, and all but the standard fields of its tool calls and parts."""

    def keep(message: Object) -> Object:
        kept = {"role", "content", "tool_calls", "tool_call_id", *names}
        if message.get("role") == "tool":
            kept.add("name")
        message = _map_objects(
            _omit(message, message.keys() - kept), "content", lambda it: _omit(it, ["cache_control"])
        )
        return _map_objects(message, "tool_calls", lambda call: _omit(call, ["extra_content"]))

    return _on_messages("fields of messages that the host does not know, such as another's reasoning (left out)", keep)


def drop_blocks(kind: str, phrase: str) -> Repair:
    """Leave out one kind of Converse block, wherever it is."""

    def without(holder: Object, key: str) -> Object:
        if not isinstance(blocks := holder.get(key), list):
            return holder
        return holder | {key: [block for block in blocks if kind not in as_object(block)] or blocks}

    def apply(api: WireApi, body: Object) -> Object:
        body = _map_objects(without(body, "system"), "messages", lambda message: without(message, "content"))
        return (
            body | {"toolConfig": without(config, "tools")} if (config := as_object(body.get("toolConfig"))) else body
        )

    return Repair(f"{phrase} (left out)", apply)


def _drop_status(block: Object) -> Object:
    result = as_object(block.get("toolResult"))
    return block | {"toolResult": _omit(result, ["status"])} if result else block


def _flatten(message: Object) -> Object:
    content = message.get("content")
    is_flat = message.get("role") == "user" or not isinstance(content, list) or (text := _read_text(content)) is None
    return message if is_flat else message | {"content": text}


def _fill_reasoning(message: Object) -> Object:
    if not message.get("tool_calls") or isinstance(message.get("reasoning_content"), str):
        return message
    return message | {"reasoning_content": as_text(message.get("reasoning"))}


def _sign_calls(content: Object) -> Object:
    parts = objects(content.get("parts"))
    first = next((part for part in parts if part.keys() & {"functionCall", "function_call"}), None)
    if first is None or first.get("thoughtSignature") or first.get("thought_signature"):
        return content
    return _map_objects(content, "parts", lambda it: it | {"thoughtSignature": STAND_IN} if it is first else it)


def _sign_chat_calls(message: Object) -> Object:
    calls = objects(message.get("tool_calls"))
    if not calls or calls[0].get("extra_content"):
        return message
    return message | {
        "tool_calls": [calls[0] | {"extra_content": {"google": {"thought_signature": STAND_IN}}}, *calls[1:]]
    }


def _drop_reasoning_items(api: WireApi, body: Object) -> Object:
    if "reasoning.encrypted_content" in (included := as_list(body.get("include"))):
        body = with_value(body, ["include"], [it for it in included if it != "reasoning.encrypted_content"] or None)
    items = objects(body.get("input"))
    if not any(item.get("type") == "reasoning" for item in items):
        return body
    # An item that keeps its id is refused without the reasoning that came before it.
    kept = [item for item in items if item.get("type") != "reasoning"]
    return body | {
        "input": [_omit(it, ["id"]) if it.get("type") in ("message", "function_call") else it for it in kept]
    }


_UNSIGNED = "tool calls with no signature (sent with Gemini's placeholder)"
DROP_STATUS = _on_messages(
    "the status of tool results (left out)", lambda it: _map_objects(it, "content", _drop_status)
)
DROP_REASONING_TEXT = _on_messages("another model's reasoning (left out)", lambda it: _omit(it, ["reasoning_content"]))
FILL_ROLES = _on_messages(
    "a turn with no role (sent as the user's)", lambda it: it | {"role": it.get("role") or "user"}
)
FLATTEN = _on_messages("the parts of system, assistant and tool messages (sent as one text)", _flatten)
FILL_REASONING = _on_messages("tool calls with no reasoning_content (sent with the field)", _fill_reasoning)
SIGN_CALLS = _on_messages(_UNSIGNED, _sign_calls)
SIGN_STEPS = Repair(
    _UNSIGNED,
    lambda api, body: body | {"input": sign_steps(body["input"])} if isinstance(body.get("input"), list) else body,
)
SIGN_CHAT_CALLS = _on_messages(_UNSIGNED, _sign_chat_calls)
DROP_REASONING_ITEMS = Repair("earlier reasoning (left out)", _drop_reasoning_items)


# Tools and schemas

_SCHEMA_PLACES = (["function", "parameters"], ["parameters"], ["input_schema"], ["toolSpec", "inputSchema", "json"])


def _on_tools(phrase: str, change: Callable[[Object], Object]) -> Repair:
    def apply(api: WireApi, body: Object) -> Object:
        if config := as_object(body.get("toolConfig")):
            return body | {"toolConfig": _map_objects(config, "tools", change)}
        return _map_objects(body, "tools", change)

    return Repair(phrase, apply)


def _on_tool_schemas(phrase: str, change: Callable[[Object], Object]) -> Repair:
    def fit(tool: Object) -> Object:
        for place in _SCHEMA_PLACES:
            if schema := as_object(read_at(tool, place)):
                tool = with_value(tool, place, change(schema))
        return tool

    return _on_tools(phrase, fit)


def _drop_strict(tool: Object) -> Object:
    for place in (["strict"], ["toolSpec", "strict"]):
        if read_at(tool, place):
            tool = with_value(tool, place, None)
    return tool


def _instruct(api: WireApi, body: Object, text: str) -> Object:
    """Add a system prompt. Where that would be a second system message, it joins the first."""
    history = as_list(body.get(api.history_key))
    if not api.system_keys and history and _is_system(first := as_object(history[0])):
        return body | {api.history_key: [first | {"content": _join_contents([first, {"content": text}])}, *history[1:]]}
    return api.with_messages(body, [("system", text)])


def ask_for_json(*params: str, instead: Object | None = None) -> Repair:
    """Replace the parameters that enforce a format by words, and by the parameters in `instead`."""

    def apply(api: WireApi, body: Object) -> Object:
        places = [api.locate_param(body, name) for name in params]
        if all(read_at(body, place) is None for place in places):
            return body
        schema = next(filter(None, (read_at(body, place) for place in api.schema_places)), None)
        words = dump(parse(schema, schema) if isinstance(schema, str) else schema).decode()
        for place in places:
            body = remove_at(body, place)
        detail = f" The JSON must match this schema: {words}" if schema else ""
        return _instruct(api, body | (instead or {}), f"Answer with JSON only, and no code fence.{detail}")

    return Repair("enforcement of the answer's format (asked for in the system prompt)", apply)


def _ask_for_tool(api: WireApi, body: Object) -> Object:
    place = ["toolConfig", "toolChoice"] if "toolConfig" in body else ["tool_choice"]
    fields = as_object(choice := read_at(body, place))
    kind = fields.get("type") or next(iter(fields), choice)
    if kind not in ("required", "any", "tool", "function"):
        return body
    name = as_name(as_object(fields.get("function") or fields.get("tool") or fields).get("name"))
    free = _omit(fields, ["name"]) | {"type": "auto"} if "disable_parallel_tool_use" in fields else None
    text = f"Answer by calling {f'the tool {name}' if name else 'one of the tools'}."
    return _instruct(api, with_value(body, place, free), text)


MERGE_ALTERNATIVES = _on_tool_schemas(
    "alternatives at the top of a tool's schema (sent as one object)", merge_alternatives
)
FILL_ITEMS = _on_tool_schemas(
    "an array with no items in a tool's schema (sent as an array of anything)", with_array_items
)
DROP_STRICT = _on_tools("strict on tools (left out)", _drop_strict)
ASK_FOR_TOOL = Repair("the required tool call (asked for in the system prompt)", _ask_for_tool)
