"""AWS's binary event streams. A frame holds its lengths, their checksum, headers, a payload and a last checksum."""

import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

from playhead.wire.json_values import Object, as_object, dump, parse_object

CONTENT_TYPE = "application/vnd.amazon.eventstream"
FAILURE = rb":message-type\x07\x00(?:\x09exception|\x05error)"
"""A pattern that finds the header of a frame that ends a stream with an error."""
UNREADABLE: Object = {
    "error": {"code": "unreadable_reply", "message": "A frame of the provider's stream is damaged, or holds no JSON."}
}

_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
_STRING = 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value, by its type. Strings and byte arrays state their own."""
_ENCODED_CHUNK = re.compile(rb'"bytes": ?"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)')
_EXCEPTION_STATUSES = {
    "validationexception": 400,
    "accessdeniedexception": 403,
    "resourcenotfoundexception": 404,
    "modeltimeoutexception": 408,
    "modelerrorexception": 424,
    "modelstreamerrorexception": 424,
    "throttlingexception": 429,
    "modelnotreadyexception": 429,
    "serviceunavailableexception": 503,
}


class _Content(NamedTuple):
    """A stretch of a stream that holds text, perhaps in base64."""

    start: int
    end: int
    is_encoded: bool = False


def is_framed(body: bytes) -> bool:
    """Whether a body begins as a frame does. A frame is under 16 MB, and no text begins with a zero byte."""
    return body.startswith(b"\0") and (len(body) < _PRELUDE.size or _read_size(body, 0) is not None)


def locate_frames(body: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """Where each frame starts and ends, up to one that is cut short or whose lengths are damaged."""
    start = 0
    while (size := _read_size(body, start)) and start + size <= len(body):
        yield start, start + size
        start += size


def split_frames(body: bytes) -> list[bytes]:
    """The frames, and then whatever follows the last whole one."""
    frames = [body[start:end] for start, end in locate_frames(body)]
    rest = body[sum(map(len, frames)) :]
    return [*frames, rest] if rest else frames


def read_frame_events(body: bytes) -> Iterator[Object]:
    """Each event as `{type: payload}`, and a failure as `{"error": ...}`. An SDK raises there, so nothing follows."""
    end = 0
    for start, end in locate_frames(body):
        event = _read_event(body[start:end])
        yield event
        if "error" in event:
            return
    if len(body) - end >= _PRELUDE.size and _read_size(body, end) is None:
        yield UNREADABLE


def write_event_frame(name: str, payload: Object) -> bytes:
    return write_frame("event", name, dump(payload))


def write_exception_frame(name: str, message: str) -> bytes:
    """The frame that makes an SDK raise, such as a `throttlingException`."""
    return write_frame("exception", name, dump({"message": message}))


def write_chunk_frame(event: Object) -> bytes:
    """An event in the model's own format, as InvokeModelWithResponseStream sends it."""
    return write_event_frame("chunk", {"bytes": b64encode(dump(event)).decode()})


def rewrite_contents(body: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """A stream whose contents have been changed, with right checksums.

    `change` gets the payloads, out of base64 and one to a line, and must return as many bytes.
    """
    contents = list(_locate_contents(body))
    texts = [b64decode(body[start:end]) if is_encoded else body[start:end] for start, end, is_encoded in contents]
    joined = b"\n".join(texts)
    if (changed := change(joined)) == joined:
        return body
    result, at = bytearray(body), 0
    for (start, end, is_encoded), text in zip(contents, texts, strict=True):
        if (new := changed[at : at + len(text)]) != text:
            result[start:end] = b64encode(new) if is_encoded else new
        at += len(text) + 1
    for start, end in locate_frames(body):
        if _is_intact(body[start:end]):  # A frame that came damaged stays so.
            result[start:end] = _add_checksum(bytes(result[start : end - _CHECKSUM_SIZE]))
    return bytes(result)


def _locate_contents(body: bytes) -> Iterator[_Content]:
    end = 0
    for start, end in locate_frames(body):
        payload = start + _PRELUDE.size + _PRELUDE.unpack_from(body, start)[1]
        if message := _locate_headers(body[start:end]).get(b":error-message"):
            yield _Content(start + message.start, start + message.stop)
        yield from _locate_chunks(body, payload, end - _CHECKSUM_SIZE)
    yield from _locate_chunks(body, end, len(body))


def _locate_chunks(body: bytes, start: int, end: int) -> Iterator[_Content]:
    """The stretch itself, cut around each chunk's base64. The quotes that held that are left out."""
    for chunk in _ENCODED_CHUNK.finditer(body, start, end):
        yield _Content(start, chunk.start())
        yield _Content(*chunk.span(1), is_encoded=True)
        start = min(chunk.end() + 1, end)
    yield _Content(start, end)


def _read_size(body: bytes | bytearray, start: int) -> int | None:
    if len(body) - start < _PRELUDE.size:
        return None
    size, headers_size, checksum = _PRELUDE.unpack_from(body, start)
    is_valid = crc32(body[start : start + 8]) == checksum and size >= _PRELUDE.size + headers_size + _CHECKSUM_SIZE
    return size if is_valid else None


def _is_intact(frame: bytes) -> bool:
    return crc32(frame[:-_CHECKSUM_SIZE]) == int.from_bytes(frame[-_CHECKSUM_SIZE:])


def _locate_headers(frame: bytes) -> dict[bytes, slice]:
    """Where the value of each header stands."""
    headers, at = {}, _PRELUDE.size
    end = at + _PRELUDE.unpack_from(frame)[1]
    while at < end and (type_at := at + 1 + frame[at]) < end:
        name, start = frame[at + 1 : type_at], type_at + 1
        if (size := _FIXED_SIZES.get(frame[type_at])) is None:
            size, start = int.from_bytes(frame[start : start + 2]), start + 2
        if (at := start + size) <= end:
            headers[name] = slice(start, at)
    return headers


def _read_event(frame: bytes) -> Object:
    if not _is_intact(frame):
        return UNREADABLE
    headers = {name: frame[place].decode(errors="replace") for name, place in _locate_headers(frame).items()}
    data = _payload_of(frame)
    payload = parse_object(data) if data else {}
    if headers.get(b":message-type") not in ("exception", "error"):
        return UNREADABLE if payload is None else {headers.get(b":event-type", ""): payload}
    name, fields = headers.get(b":exception-type") or headers.get(b":error-code") or "", as_object(payload)
    message = fields.get("message") or fields.get("Message") or headers.get(b":error-message")
    status = _EXCEPTION_STATUSES.get(name.lower(), 500)
    return {"error": fields | {"type": name, "code": status, "message": message or data.decode(errors="replace")}}


def split_frame(frame: bytes) -> tuple[str, str, bytes]:
    """A whole frame's kind, name and payload, as `write_frame` takes them."""
    headers = {name: frame[place].decode(errors="replace") for name, place in _locate_headers(frame).items()}
    kind = headers.get(b":message-type", "")
    return kind, headers.get(f":{kind}-type".encode(), ""), _payload_of(frame)


def _payload_of(frame: bytes) -> bytes:
    return frame[_PRELUDE.size + _PRELUDE.unpack_from(frame)[1] : -_CHECKSUM_SIZE]


def write_frame(kind: str, name: str, data: bytes) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join([_write_header(key.encode(), value.encode()) for key, value in fields.items()])
    sizes = struct.pack(">II", _PRELUDE.size + len(headers) + len(data) + _CHECKSUM_SIZE, len(headers))
    return _add_checksum(_add_checksum(sizes) + headers + data)


def _write_header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(value)) + value


def _add_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_SIZE)
