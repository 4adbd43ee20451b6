"""Translate a reply or an error: read it into one neutral form, from which the caller's API writes its own."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from playhead.conversation import Answer, ApiError, Media, Other, Part, Reasoning, Refusal, Text, ToolCall, text_of
from playhead.wire.apis.base import WireApi
from playhead.wire.failures import classify, implied_status
from playhead.wire.json_values import Object, as_list, dump, objects
from playhead.wire.translate.neutral import NeutralReply, ReplyPiece, ReplyToolCall, Stop
from playhead.wire.translate.signatures import PORTABLE_ID, UNSIGNED, ToolCallState, wants_text_back
from playhead.wire.translate.stream_writer import JSON

_BAD_GATEWAY = 502
_OVERLOADED = 529
_ANSWER_FIELDS = (
    "choices",
    "candidates",
    "output",
    "message",
    "content",
    "delta",
    "item",
    "contentBlockDelta",
    "steps",
)
_CITATION_FIELDS = ("citation", "citations", "annotations", "citationMetadata", "groundingMetadata", "citationsContent")


class NeutralError(NamedTuple):
    """An error for the caller."""

    status: int
    code: str
    message: str


class TranslatedReply(NamedTuple):
    """What to send to the caller. `dropped` names what its API has no form for."""

    status: int
    content_type: str
    chunks: tuple[bytes, ...]
    dropped: tuple[str, ...]
    failure: NeutralError | None = None
    is_providers: bool = False
    """Whether the failure is one that the provider reported."""


def translate_reply(
    answer: Answer, status: int, source: WireApi, target: WireApi, path: str, body: Object, *, created: int = 0
) -> TranslatedReply:
    """Translate a reply of `source` for a caller who sent `body` to `path` of `target`, streamed if it asked.

    `created` is the Unix time that OpenAI's replies state.
    """
    if error := find_reply_error(answer, status, target):
        return TranslatedReply(error.status, JSON, (target.error_body(*error),), (), error, answer.error is not None)
    reply = read_reply(answer, source, target, path, body, created)
    content_type, chunks = target.write_reply(reply)
    return TranslatedReply(200, content_type, tuple(chunks), tuple(dict.fromkeys(reply.dropped)))


def read_reply(answer: Answer, source: WireApi, target: WireApi, path: str, body: Object, created: int) -> NeutralReply:
    """A successful answer, as the reply to this request."""
    # The request tells apart the turns of a provider that gives no ids.
    key = sha256(answer.id.encode() if answer.id else dump(body)).hexdigest()[:24]
    pieces = tuple(_join_texts(_read_pieces(answer.parts, ToolCallLabeller(source.name, key, answer.model))))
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
        stop=_read_stop(answer, pieces),
        usage=answer.usage,
        dropped=dropped,
    )


class ToolCallLabeller:
    """Gives each tool call of one reply an id that every API takes, and the state that its provider will want back."""

    def __init__(self, issuer: str, key: str, model: str | None) -> None:
        self._issuer, self._key, self._wants_text = issuer, key, wants_text_back(issuer, model)
        self._thoughts: list[Reasoning] = []
        self._ids: set[str] = set()

    def note(self, thought: Reasoning) -> None:
        """Take reasoning that leads to the next call."""
        if thought.signature:
            self._thoughts.append(thought)
        elif self._wants_text:
            self._thoughts.append(Reasoning(thought.text, UNSIGNED))

    def label(self, call: ToolCall) -> ReplyToolCall:
        is_usable = call.id not in self._ids and PORTABLE_ID.fullmatch(call.id or "")
        call_id = call.id if call.id and is_usable else f"call_{self._key}_{len(self._ids)}"
        self._ids.add(call_id)
        thoughts, self._thoughts = tuple(self._thoughts), []
        state = ToolCallState(self._issuer, call.signature, thoughts) if call.signature or thoughts else None
        return ReplyToolCall(id=call_id, name=call.name, arguments=call.arguments, state=state)


def _read_pieces(parts: tuple[Part, ...], labeller: ToolCallLabeller) -> Iterator[ReplyPiece]:
    for part in parts:
        if isinstance(part, Reasoning):
            labeller.note(part)
        if isinstance(part, Text | Reasoning | Refusal) and part.text:
            yield part
        elif isinstance(part, ToolCall):
            yield labeller.label(part)


def _join_texts(pieces: Iterable[ReplyPiece]) -> Iterator[ReplyPiece]:
    """Join each run of text into one, since citations and hosted tools cut an answer into many."""
    for kind, run in groupby(pieces, key=type):
        if kind is Text:
            yield Text(text_of(tuple([piece for piece in run if isinstance(piece, Text)])))
        else:
            yield from run


def _read_stop(answer: Answer, pieces: tuple[ReplyPiece, ...]) -> Stop:
    if answer.stop == "length" or answer.stop == "filtered":
        return answer.stop
    return "tool_calls" if any(isinstance(piece, ReplyToolCall) for piece in pieces) else "end"


def find_reply_error(answer: Answer, status: int, target: WireApi) -> NeutralError | None:
    """What went wrong, if anything did. Part of an answer is an error too."""
    if answer.error is not None:
        return _translate_error(answer.error, status, target)
    if not answer.understood:
        return NeutralError(
            _BAD_GATEWAY, "unreadable_reply", "The provider's reply could not be read, so not translated."
        )
    if not answer.whole:
        return NeutralError(_BAD_GATEWAY, "incomplete_reply", "The provider's reply broke off before its end.")
    return None


def _translate_error(error: ApiError, status: int, target: WireApi) -> NeutralError:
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
    elif status == _OVERLOADED:
        status = target.overloaded_status
    return NeutralError(status, error.code or "provider_error", message)


def list_unread(reply: Object) -> tuple[str, ...]:
    """List what a reply or an event holds that its `Answer` does not, and that a translation therefore loses."""
    unread = []
    holders = [reply]
    for holder in holders:  # The list grows by each object on the way to the text, which leaves out tool arguments.
        holders += [each for field in _ANSWER_FIELDS for each in objects(holder.get(field))]
    if any(holder.get(field) for holder in holders for field in _CITATION_FIELDS):
        unread.append("reply: citations")
    if len(as_list(reply.get("choices") or reply.get("candidates"))) > 1:
        unread.append("reply: choices after the first")
    return tuple(unread)
