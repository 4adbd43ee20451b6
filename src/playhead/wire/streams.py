"""Streamed replies, cut into their JSON events. What is torn or is not JSON is passed over."""

import re
from collections.abc import Iterator

import msgspec

from playhead.wire.documents import MAX_DEPTH, Object, decode_prefix, parse, too_deep

DONE: Object = {"type": "[DONE]"}
"""Stands for `data: [DONE]`, which is not JSON. Compare by identity."""

_EVENT_STREAM = re.compile(r"(?:data|event|id|retry|error|):")
_PLAIN_NAME = re.compile(r"event: (?!error)[\w.]+\n")
_NEXT_ELEMENT = re.compile(r"[\s,]*")
_decode_object = msgspec.json.Decoder(dict).decode


def is_event_stream(text: str) -> bool:
    """Whether text begins as server-sent events do."""
    return _EVENT_STREAM.match(text) is not None


def server_sent_events(text: str) -> Iterator[Object]:
    """The data of each event. However an error is framed, it comes as an object with the key `error`."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    for block in text.split("\n\n"):
        # Nearly every event is one line of data, perhaps after its name, and too short to be too deep.
        head, _, data = block.partition("data: ")
        if (not head or _PLAIN_NAME.fullmatch(head)) and len(data) <= 2 * MAX_DEPTH and "\n" not in data:
            try:
                yield _decode_object(data)
                continue
            except (ValueError, RecursionError):
                pass
        name, data = _fields(block)
        event = parse(data) if data else None
        if name == "error" and data and not (isinstance(event, dict) and event.get("error")):
            yield {"error": event or data}
        elif isinstance(event, dict):
            yield event
        elif data.strip() == "[DONE]":
            yield DONE


def array_elements(text: str) -> Iterator[Object]:
    """The objects of a JSON array, as far as it goes."""
    if too_deep(text.encode()):
        return
    position = 1
    while gap := _NEXT_ELEMENT.match(text, position):
        try:
            element, position = decode_prefix(text, gap.end())
        except ValueError:
            return
        if isinstance(element, dict):
            yield element


def _fields(block: str) -> tuple[str, str]:
    """An event's name and data."""
    # Gemini breaks into a stream with a bare JSON error.
    if block.startswith("{"):
        return "", block
    name, data = "", []
    for line in block.split("\n"):
        field, _, value = line.partition(":")
        if field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.strip()
        elif field == "error":  # How llama.cpp frames one.
            return "error", value.strip()
    return name, "\n".join(data)
