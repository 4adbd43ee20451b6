"""What a call holds beyond its neutral form: further choices, citations, and every text that no reader takes.

It is found by subtraction, so a field that a provider adds tomorrow is in it too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from playhead.conversation import Answer, Other, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.exchange import Exchange
from playhead.wire import APIS
from playhead.wire.json_values import (
    Object,
    as_list,
    as_name,
    as_object,
    as_text,
    camel_case,
    clean,
    decode_utf8,
    dump,
    find_leaves,
    objects,
    parse,
    parse_object,
)
from playhead.wire.parse import ParsedCall
from playhead.wire.spelling import StreamPlace, name_element, name_event, spell_settings


def _names(words: str) -> frozenset[str]:
    return frozenset(map(camel_case, words.split()))


_CONTAINERS = _names(
    "messages message input contents content parts part system system_instruction instructions choices candidates "
    "delta output outputs steps step item response interaction content_block tool_calls function function_call "
    "function_response summary reasoning_details error metadata source inline_data file_data image_url file audio "
    "images image document video input_audio content_block_delta content_block_start start message_start message_stop "
    "tool_use tool_result reasoning_content reasoning_text citations_content guard_content text custom tool_config "
    "extra_content google thinking result partial_args data"
)
"""The fields whose members are looked at one by one. Any other field is shown whole, or not at all."""
_BOOKKEEPING = _names(
    "id type event_type object role status index model model_version created create_time updated created_at "
    "response_id request_id item_id interaction_id event_id call_id tool_call_id tool_use_id system_fingerprint "
    "service_tier usage usage_metadata total_usage finish_reason stop_reason obfuscation p signature "
    "thought_signature encrypted_content redacted_content format embedding native_finish_reason "
    "content_block_stop usage_breakdown x_groq billing"
)
"""Ids, kinds, times, counts, signatures and vectors, which the record's facts and its bytes give."""
_CITATIONS = _names(
    "annotations annotation citations citation citation_metadata grounding_metadata search_results sources"
)
_ALWAYS_SHOWN = _names("logprobs logprobs_result cache_control")
"""The fields that say something even if each text in them stands elsewhere too."""
_QUERIES = _names("query queries web_search_queries image_search_queries retrieval_queries")
_REASONS = _names("finish_message block_reason_message stop_details incomplete_details")
_LINKS, _TITLES = ("url", "uri"), ("title", "document_title", "filename", "file_id")


class Field(NamedTuple):
    """A value, and the keys and numbers that lead to it in a body or in a stream's event."""

    path: StreamPlace
    value: Any

    @property
    def name(self) -> str:
        """Its path as people write one, such as `choices[0].message.annotations`."""
        return "".join([f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path]).removeprefix(".")

    @property
    def key(self) -> str:
        return next(key for key in reversed(self.path) if isinstance(key, str))


class Citation(msgspec.Struct, frozen=True, omit_defaults=True):
    """A source that an answer names, with the passage that it quotes."""

    title: str | None = None
    url: str | None = None
    quote: str | None = None


class Remainder(NamedTuple):
    """`choices` are the answers after the first. `citations`, `queries` and `reasons` are picked out for reading."""

    request: list[Field]
    reply: list[Field]
    choices: list[Answer]
    speakers: dict[int, str]
    """The name that a message carries, by its number."""
    citations: list[Citation]
    queries: list[str]
    """What the provider's own tools searched for."""
    reasons: list[Field]
    """What the provider says of a failure or an early end, beyond the error's message."""


def read_remainder(call: ParsedCall, exchange: Exchange) -> Remainder:
    """All that is left of an exchange once `call` is shown. `call` is as `spelling.as_sent` gives it."""
    api, (conversation, answer, record) = APIS[exchange.api], call
    body, events = clean(parse_object(exchange.request) or {}), clean(api.split_reply(exchange.response))
    speakers, choices = api.read_speakers(body), clean(api.read_other_choices(events))
    settings = [parse(text) for text in spell_settings(conversation, exchange)]
    asked = [part for message in conversation.messages for part in message.parts]
    # The caller's metadata may have any keys, so none of them is bookkeeping.
    request = [Field(("metadata",), own)] if (own := body.pop("metadata", None)) else []
    request += _subtract([body], _Shown(asked, [settings, list(speakers.values()), conversation.user]))
    # A reply may repeat its request's settings and instructions.
    echoed = [settings, conversation.user, [each.value for each in request], conversation.system]
    parts = [part for each in (answer, *choices) for part in each.parts]
    reply = _subtract(events, _Shown(parts, [echoed, record.error_message, record.error_code]))
    if not events and (text := (decode_utf8(exchange.response) or "").strip()) not in ("", record.error_message):
        reply = [Field(("body",), text)]
    first = [each for each in reply if not (each.path[0] == api.choices_key and each.path[1:2] not in ((), (0,)))]
    cited = [each.value for each in first if camel_case(each.key) in _CITATIONS]
    hosted = [_parse_text(part.value) for part in answer.parts if isinstance(part, Other)]
    return Remainder(
        request,
        reply,
        choices,
        speakers,
        citations=list(dict.fromkeys(_find_citations(cited))),
        queries=list(dict.fromkeys(_find_queries([*hosted, *(each.value for each in first)]))),
        reasons=[each for each in reply if "error" in each.path or camel_case(each.key) in _REASONS],
    )


class _Shown:
    """The texts that a reader sees already."""

    def __init__(self, parts: Iterable[Part], values: list[Any]) -> None:
        self._passages: list[str] = []
        self._whole = {each for each in find_leaves([values, list(self._read(parts))]) if isinstance(each, str)}

    def has(self, text: str) -> bool:
        return not text.strip() or text in self._whole or self._is_data_url(text)

    def has_passage(self, text: str) -> bool:
        """Whether a text is shown, if only as part of a longer one."""
        return self.has(text) or text.strip() in self._joined

    def has_all(self, value: Any) -> bool:
        if isinstance(value, dict):
            return all(self.has_all(member) for key, member in value.items() if key != "type")
        if isinstance(value, list):
            return all(map(self.has_all, value))
        return not isinstance(value, str) or self.has(value)

    def _is_data_url(self, text: str) -> bool:
        return text.startswith("data:") and text.partition(";base64,")[2] in self._whole

    @cached_property
    def _joined(self) -> str:
        return "".join(self._passages)

    def _read(self, parts: Iterable[Part]) -> Iterator[Any]:
        for part in parts:
            yield [each for each in msgspec.structs.astuple(part) if isinstance(each, str)]
            if isinstance(part, ToolResult):
                yield from self._read(part.parts)
                yield [_parse_text(each.text) for each in part.parts if isinstance(each, Text)]
            elif isinstance(part, Text | Reasoning | Refusal):
                self._passages.append(part.text)
            elif isinstance(part, ToolCall | Other):
                value = part.arguments if isinstance(part, ToolCall) else part.value
                yield (parsed := _parse_text(value))
                self._passages += [each for each in find_leaves([value, parsed]) if isinstance(each, str)]


def _parse_text(value: Any) -> Any:
    is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    return clean(parse(value, value)) if is_json else value


def _subtract(events: Sequence[Object], shown: _Shown) -> list[Field]:
    """The fields that hold a text that is not shown. What a stream gives in pieces is put together, and given once."""
    found = defaultdict[tuple[StreamPlace, StreamPlace], list[Any]](list)
    for event in events:
        inner = as_object(next(iter(event.values()))) if len(event) == 1 else {}
        kind = (str(event.get("type")), *name_event(event), *name_event(inner))
        for path, value in _list_fields(event, (), shown):
            found[kind, path].append(value)
    fields, seen = list[Field](), set[bytes]()
    for (_, path), values in reversed(found.items()):
        field = Field(path, _join(path, values))
        if isinstance(field.value, str) and _is_shown(field, values, shown):
            continue
        choice = path[:2] if path[1:] and isinstance(path[1], int) else ()
        marks = {dump([choice, each]) for each in as_list(field.value)}
        if len(events) == 1 or not marks <= seen:
            fields.append(field)
            seen |= marks
    return fields[::-1]


def _is_shown(field: Field, pieces: list[Any], shown: _Shown) -> bool:
    # A name or a setting is not shown just because the same word stands in a message.
    is_prose = camel_case(field.key) in _CONTAINERS or len(pieces) > 1 or len(field.value) > 40 or "delta" in field.path
    if not is_prose:
        return shown.has(field.value)
    return shown.has_passage(field.value) or (len(pieces) > 1 and all(map(shown.has, set(pieces))))


def _list_fields(value: Any, path: StreamPlace, shown: _Shown) -> Iterator[tuple[StreamPlace, Any]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for position, element in enumerate(value):
            yield from _list_fields(element, (*path, name_element(element, position)), shown)
    elif isinstance(value, dict):
        for key, member in value.items():
            name = camel_case(key)
            if not member or name in _BOOKKEEPING:
                continue
            if name in _CONTAINERS or isinstance(member, str):
                yield from _list_fields(member, (*path, key), shown)
            elif isinstance(member, dict | list) and _is_missing(name, member, shown):
                yield (*path, key), member


def _is_missing(name: str, value: Any, shown: _Shown) -> bool:
    return any(find_leaves(value)) if name in _ALWAYS_SHOWN else not shown.has_all(value)


def _join(path: StreamPlace, values: list[Any]) -> Any:
    """One value for what several events gave at the same place."""
    if len(values) == 1:
        return values[0]
    distinct = list({dump(each): each for each in values}.values())
    if all(isinstance(each, str) for each in values):
        is_repeated = len(distinct) == 1 and camel_case(str(path[-1])) not in _CONTAINERS
        return values[0] if is_repeated else "".join(values)
    elements = {dump(element): element for each in distinct for element in as_list(each)}
    return distinct[0] if len(distinct) == 1 else list(elements.values())


def _find_citations(value: Any) -> Iterator[Citation]:
    for element in as_list(value):
        if isinstance(element, list):
            yield from _find_citations(element)
        elif isinstance(element, str) and element.startswith(("https://", "http://")):
            yield Citation(url=element)
        elif isinstance(element, dict):
            location = next(iter(as_object(element.get("location")).values()), None)
            retrieved = as_object(element.get("retrievedContext"))
            fields = as_object(location) | retrieved | element
            url, title = (next(filter(None, map(as_name, map(fields.get, keys))), None) for keys in (_LINKS, _TITLES))
            passages = [as_text(each.get("text")) for each in objects(fields.get("sourceContent"))]
            quote = as_name(fields.get("cited_text") or retrieved.get("text") or " ".join(passages))
            if url or title or quote:
                yield Citation(title, url, quote)
            else:
                yield from _find_citations([each for each in element.values() if not isinstance(each, str)])


def _find_queries(value: Any) -> Iterator[str]:
    for element in as_list(value):
        if isinstance(element, list):
            yield from _find_queries(element)
        for key, member in as_object(element).items():
            if camel_case(key) in _QUERIES:
                yield from filter(None, map(as_name, as_list(member)))
            elif key in ("input", "action", "arguments"):
                yield from _find_queries(_parse_text(member))
