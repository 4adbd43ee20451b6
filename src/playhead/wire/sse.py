"""Streamed replies, cut into their JSON events."""

import re
from collections.abc import Callable, Iterator

import msgspec

from playhead.wire.json_values import MAX_DEPTH, Object, decode_prefix, parse, too_deep

DONE: Object = {"type": "[DONE]"}
"""Stands for `data: [DONE]`, which is not JSON. Compare by identity."""
TORN: Object = {}
"""Stands for a last event that was cut short. Compare by identity."""
_UNREADABLE: Object = {
    "error": {"code": "unreadable_reply", "message": "An event in the provider's stream is not valid JSON."}
}

_EVENT_STREAM = re.compile(r"(?:data|event|id|retry|error|):")
_PLAIN_NAME = re.compile(r"event: (?!error)[\w.]+\n")
_BLANK_LINES = ("\n\n", "\r\r", "\n\r", "\n\r\n")
_NEXT_ELEMENT = re.compile(r"[\s,]*")
_decode_object = msgspec.json.Decoder(dict).decode


def is_event_stream(text: str) -> bool:
    """Whether text begins as server-sent events do."""
    return _EVENT_STREAM.match(text) is not None


def drop_unended_event(text: str) -> str:
    """A stream without a last event whose blank line has not come. An SDK never sees such an event."""
    if text.endswith(_BLANK_LINES):
        return text
    return text[: max(0, *[text.rfind(blank) for blank in _BLANK_LINES])]


def read_events(text: str, must_be_json: Callable[[str, str], bool] | None = None) -> Iterator[Object]:
    """The data of each event. However an error is framed, it comes as an object with the key `error`.

    An event that is not JSON is passed over, unless `must_be_json` holds for its name and data. Then it is an error.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    blocks = text.split("\n\n")
    for block in blocks:
        # Nearly every event is one line of data, perhaps after its name, and too short to be too deep.
        head, _, data = block.partition("data: ")
        if (not head or _PLAIN_NAME.fullmatch(head)) and len(data) <= 2 * MAX_DEPTH and "\n" not in data:
            try:
                yield _decode_object(data)
                continue
            except (ValueError, RecursionError):
                pass
        name, data = _read_fields(block.lstrip("\n"))
        event = parse(data, TORN) if data else TORN
        if name == "error" and data and not (isinstance(event, dict) and event.get("error")):
            yield {"error": event or data}
        elif event is not TORN:
            if isinstance(event, dict):
                yield event
        elif data.lstrip().startswith("[DONE]"):
            yield DONE
        elif (name or data) and not too_deep(data.encode()):
            if block is blocks[-1]:
                yield TORN
            elif must_be_json and must_be_json(name, data):
                yield _UNREADABLE


def read_array_elements(text: str) -> Iterator[Object]:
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


def _read_fields(block: str) -> tuple[str, str]:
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
