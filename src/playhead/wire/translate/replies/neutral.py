"""The neutral form of a reply or an error, from which each API writes its own."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import groupby
from typing import Any, Literal, NamedTuple

import msgspec

from playhead.conversation import Answer, ApiError, Media, Other, Part, Reasoning, Refusal, Text, ToolCall, text_of
from playhead.record import Usage
from playhead.wire.apis.base import WireApi
from playhead.wire.failures import classify, implied_status
from playhead.wire.json_values import Object, as_list, as_object, dump, parse_object
from playhead.wire.translate.calls import PORTABLE_ID
from playhead.wire.translate.signatures import ToolCallState, packed_id

JSON = "application/json"
EVENT_STREAM = "text/event-stream; charset=utf-8"

Written = tuple[str, Iterable[bytes]]
"""A content type and a body."""
Stop = Literal["end", "length", "tool_calls", "filtered"]


class ReplyToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """A tool call, with the state that its provider will want back."""

    id: str
    name: str
    arguments: Any
    state: ToolCallState | None

    @property
    def id_with_state(self) -> str:
        return packed_id(self.id, self.state) if self.state else self.id


Piece = Text | Reasoning | Refusal | ReplyToolCall


class NeutralReply(msgspec.Struct, frozen=True, kw_only=True):
    """What a writer needs. `path` and `body` are the caller's request. A writer adds to `dropped`."""

    path: str
    body: Object
    key: str
    """Unique to this turn, for making up ids."""
    id: str
    model: str
    created: int
    pieces: tuple[Piece, ...]
    stop: Stop
    usage: Usage
    dropped: list[str]

    @property
    def is_refusal(self) -> bool:
        return any(isinstance(piece, Refusal) for piece in self.pieces)

    @property
    def is_counted(self) -> bool:
        return self.usage.input_tokens is not None or self.usage.output_tokens is not None

    def shown(self, *, with_reasoning: bool) -> list[Piece]:
        """The pieces to write. An application that asked for no reasoning takes the first piece for the answer."""
        pieces = [piece for piece in self.pieces if with_reasoning or not isinstance(piece, Reasoning)]
        if len(pieces) < len(self.pieces):
            self.dropped.append("reply: reasoning, which the caller did not ask for")
        return pieces

    def arguments_object(self, call: ReplyToolCall) -> Object:
        """A call's arguments for an API that allows only an object."""
        if isinstance(call.arguments, dict):
            return call.arguments
        self.dropped.append('reply: the form of tool arguments that are not a JSON object, now under "arguments"')
        return {"arguments": call.arguments}


def draft_of(answer: Answer, source: WireApi, target: WireApi, path: str, body: Object, created: int) -> NeutralReply:
    """A successful answer, as a draft of the reply to this request."""
    # The request tells apart the turns of a provider that gives no ids.
    key = sha256(answer.id.encode() if answer.id else dump(body)).hexdigest()[:24]
    pieces = tuple(_joined(_pieces(answer.parts, source.name, key)))
    dropped = [f"reply: {part.kind}" for part in answer.parts if isinstance(part, Media | Other)]
    if answer.stop == "other":
        dropped.append(f"reply: finish reason {answer.finish_reason}")
    return NeutralReply(
        path=path,
        body=body,
        key=key,
        id=answer.id or key,
        model=answer.model or target.model_of(path, body) or "",
        created=created,
        pieces=pieces,
        stop=_stop(answer, pieces),
        usage=answer.usage,
        dropped=dropped,
    )


def event(data: Object) -> bytes:
    """A server-sent event, named after its type if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return b"%bdata: %b\n\n" % (name.encode(), dump(data))


def _pieces(parts: tuple[Part, ...], issuer: str, key: str) -> Iterator[Piece]:
    thoughts: list[Reasoning] = []
    ids: set[str] = set()
    for part in parts:
        if isinstance(part, Reasoning) and part.signature:
            thoughts.append(part)
        if isinstance(part, Text | Reasoning | Refusal) and part.text:
            yield part
        elif isinstance(part, ToolCall):
            is_usable = part.id not in ids and PORTABLE_ID.fullmatch(part.id or "")
            call_id = part.id if part.id and is_usable else f"call_{key}_{len(ids)}"
            state = ToolCallState(issuer, part.signature, tuple(thoughts)) if part.signature or thoughts else None
            yield ReplyToolCall(id=call_id, name=part.name, arguments=part.arguments, state=state)
            ids.add(call_id)
            thoughts.clear()


def _joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """With each run of text made one, as citations and hosted tools cut an answer into many."""
    for kind, run in groupby(pieces, key=type):
        if kind is Text:
            yield Text(text_of(tuple([piece for piece in run if isinstance(piece, Text)])))
        else:
            yield from run


def _stop(answer: Answer, pieces: tuple[Piece, ...]) -> Stop:
    if answer.stop == "length" or answer.stop == "filtered":
        return answer.stop
    return "tool_calls" if any(isinstance(piece, ReplyToolCall) for piece in pieces) else "end"


_BAD_GATEWAY = 502
_OVERLOADED = 529


class NeutralError(NamedTuple):
    """An error for the caller."""

    status: int
    code: str
    message: str


def error_of(answer: Answer, status: int, target: WireApi) -> NeutralError | None:
    """What went wrong, if anything did. The caller has been sent nothing yet, so part of an answer is an error too."""
    if answer.error is not None:
        return _stated(answer.error, status, target)
    if not answer.understood:
        return NeutralError(
            _BAD_GATEWAY, "unreadable_reply", "The provider's reply could not be read, so not translated."
        )
    if not answer.whole:
        return NeutralError(_BAD_GATEWAY, "incomplete_reply", "The provider's reply broke off before its end.")
    return None


def _stated(error: ApiError, status: int, target: WireApi) -> NeutralError:
    message = error.message or f"The provider failed with status {status}, and gave no reason."
    if status < 300:
        status = implied_status(error)
    match classify(status, error)[1]:
        case "do_not_replay_fix_key_source":  # Gemini says this with a 400.
            return NeutralError(401, "invalid_api_key", message)
        case "do_not_replay_account_state":  # OpenAI and Gemini say this with a 429, which SDKs retry.
            return NeutralError(402, "insufficient_quota", message)
    if status < 400:
        status = _BAD_GATEWAY
    elif status == _OVERLOADED and target.family == "gemini":  # Its SDK retries only the standard statuses.
        status = 503
    return NeutralError(status, error.code or "provider_error", message)


_ANSWER_FIELDS = ("choices", "candidates", "output", "message", "content")
_CITATION_FIELDS = ("citations", "annotations", "citationMetadata", "groundingMetadata")


def unread_in(body: bytes) -> tuple[str, ...]:
    reply, unread = parse_object(body) or {}, []
    if any(holder.get(field) for holder in _holders(reply) for field in _CITATION_FIELDS):
        unread.append("reply: citations")
    if len(as_list(reply.get("choices") or reply.get("candidates"))) > 1:
        unread.append("reply: choices after the first")
    return tuple(unread)


def _holders(reply: Object) -> Iterator[Object]:
    """The reply and each object on the way to its text. A tool's arguments are not among them."""
    waiting = [reply]
    while waiting:
        yield (holder := waiting.pop())
        waiting += [as_object(each) for field in _ANSWER_FIELDS for each in as_list(holder.get(field))]
