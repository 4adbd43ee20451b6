"""Read a request, reusing what was read of an earlier one that it continues.

An agent sends its whole history on every turn, so reading each request afresh would cost the square of the turns.
"""

import collections
import contextlib
import hashlib
from typing import NamedTuple

import msgspec
from msgspec import Raw

from playhead.conversation import Conversation, Message
from playhead.wire.apis.base import WireApi
from playhead.wire.json_values import Object, clean, parse_object

_WORTH_REMEMBERING = range(16 << 10, 1 << 20)
"""The sizes of a body, in bytes, for which its start is cached."""


_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_canonical = msgspec.json.Encoder(order="deterministic").encode_lines


class ParsedRequest(msgspec.Struct, frozen=True):
    """A request as read. Every string in it can be encoded as UTF-8."""

    conversation: Conversation
    hash: str
    """The hash of the messages, however they are spelled, or of the bytes if they are not `understood`."""
    understood: bool = True


class _CachedPrefix(NamedTuple):
    """The start of a body, up to the first byte of one item of its history, and what was read from it."""

    api: WireApi
    prefix: bytes
    first_item: int
    system: tuple[Message, ...]
    """The messages from outside the history, which come first."""
    messages: tuple[Message, ...]
    digest: "hashlib._Hash"


_recent: collections.deque[_CachedPrefix] = collections.deque(maxlen=32)


def read_request(api: WireApi, path: str, body: bytes) -> ParsedRequest:
    if len(body) in _WORTH_REMEMBERING and not api.is_embedding and (read := _read_continuation(api, path, body)):
        return read
    document = parse_object(body)
    conversation = clean(api.read_request(path, document or {}))
    content = body if document is None else _canonical(conversation.messages)
    return ParsedRequest(conversation, _format_hash(hashlib.sha256(content)), document is not None)


def _read_continuation(api: WireApi, path: str, body: bytes) -> ParsedRequest | None:
    """Read only the new part of a history. Returns None if that might differ from reading all of it."""
    known = next((each for each in tuple(_recent) if each.api is api and body.startswith(each.prefix)), None)
    rest = body[: known.first_item] + body[len(known.prefix) :] if known else body
    places, document = _find_history(rest, api.history_key), parse_object(rest)
    if places is None or document is None or (known and places[0] != known.first_item):
        return None

    def read(fields: Object, items: list[object]) -> Conversation:
        return clean(api.read_request(path, fields | {api.history_key: items}))

    *earlier, last = document[api.history_key]
    frame, middle, end = read(document, []), read({}, earlier) if earlier else Conversation(), read({}, [last])
    before = known.messages if known else ()
    joints = (before, middle.messages + end.messages), (middle.messages, end.messages)
    if middle.tools or end.tools or any(_may_merge(api, *joint) for joint in joints):
        return None
    if known and known.system == frame.messages:
        digest = known.digest.copy()
    else:
        digest = hashlib.sha256(_canonical(frame.messages + before))
    digest.update(_canonical(middle.messages))
    history = before + middle.messages
    if earlier:
        # The last item is left out: the next turn often changes it, to move a cache marker.
        prefix = body[: places[1] + len(body) - len(rest)]
        if known:  # One entry for each conversation keeps the memory small.
            with contextlib.suppress(ValueError):
                _recent.remove(known)
        _recent.appendleft(_CachedPrefix(api, prefix, places[0], frame.messages, history, digest.copy()))
    digest.update(_canonical(end.messages))
    return ParsedRequest(
        msgspec.structs.replace(frame, messages=frame.messages + history + end.messages), _format_hash(digest)
    )


def _find_history(body: bytes, history_key: str) -> tuple[int, int] | None:
    """Where the first and the last item of the history begin."""
    try:
        history = _fields(body)[history_key]
        last = _items(history)[-1]
    except (ValueError, LookupError, RecursionError):
        return None
    text = memoryview(history)
    start = body.find(text[:64])
    if not body.startswith(text, start) or body.find(text[:64], start + len(text)) >= 0:
        return None
    if not body[:start].rstrip(b": \t\r\n").endswith(f'"{history_key}"'.encode()):
        return None
    return start + 1, start + len(bytes(text[:-1]).rstrip()) - len(last)


def _may_merge(api: WireApi, first: tuple[Message, ...], second: tuple[Message, ...]) -> bool:
    """Whether the API might make one message of the end of one run of items and the start of the next."""
    return bool(first and second) and first[-1].role == second[0].role and second[0].role in api.merged_roles


def _format_hash(digest: "hashlib._Hash") -> str:
    return f"sha256:{digest.hexdigest()}"
