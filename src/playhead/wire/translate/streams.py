"""Translate a stream as it arrives.

Deltas go on at once. The whole reply is then read as its record will be, and settles the rest: what no delta gave, the
usage, and whether the call failed. The result depends on the provider's bytes and not on how they were cut into chunks,
so a fixture can be made from the record alone.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import replace

from playhead.conversation import Answer, Reasoning, Refusal, Text, ToolCall
from playhead.wire.apis.base import WireApi, read_arguments
from playhead.wire.failures import UNTRANSLATABLE_REPLY
from playhead.wire.frames import locate_frames, read_frame_events
from playhead.wire.json_values import Object, arguments_text, clean, parse_object
from playhead.wire.sse import is_event_stream
from playhead.wire.translate.neutral import UNASKED_REASONING, NeutralReply, ReplyPiece, ReplyToolCall
from playhead.wire.translate.replies import (
    NeutralError,
    ToolCallLabeller,
    TranslatedReply,
    find_reply_error,
    list_unread,
    read_reply,
    translate_reply,
)
from playhead.wire.translate.stream_writer import Delta, StreamWriter

_Words = Text | Reasoning | Refusal
_KINDS = (Text, Reasoning, Refusal)
_BLANK_LINE = re.compile(rb"\n[\n\r]|\r\r")
_BAD_CALL = NeutralError(
    502, UNTRANSLATABLE_REPLY, "A tool call that was already being passed on turned out malformed. Send the call again."
)


class ReplyTranslator:
    """Translates one reply of `source`, for a caller who sent `body` to `path` of `target`.

    Until `has_begun`, the caller has been given nothing, so an error can have its own status or lead to a failover.
    """

    def __init__(self, source: WireApi, target: WireApi, path: str, body: Object, status: int, created: int) -> None:
        self._source, self._target, self._path, self._body = source, target, path, body
        self._status, self._created = status, created
        self._is_following = status < 300 and target.read_request(path, body | {target.history_key: []}).stream
        self._splitter, self._read_deltas = _EventSplitter(source), source.make_delta_reader()
        self._opening: list[Object] = []
        self._blocks: _Blocks | None = None
        self._unread: dict[str, None] = {}
        self.has_begun = False

    @property
    def content_type(self) -> str:
        assert self._blocks
        return self._blocks.writer.content_type

    def must_break(self, rest: TranslatedReply) -> bool:
        """Whether the caller's connection must be cut after what `finish` gave, for its SDK to raise."""
        return bool(rest.failure and self.has_begun and self._blocks and not self._blocks.writer.raises_at_error)

    def feed(self, data: bytes) -> bytes:
        """Take the provider's next bytes, and return what the caller can have now."""
        written: list[bytes] = []
        for event in self._splitter.feed(data) if self._is_following else ():
            if event.get("error"):
                self._is_following = False
                break
            self._unread |= dict.fromkeys(list_unread(event))
            if not self._blocks:
                self._opening.append(event)
            for delta in self._read_deltas(event):
                self._blocks = self._blocks or self._start_blocks()
                written += self._blocks.take(delta)
        if written and self._blocks and not self.has_begun:
            self.has_begun, written = True, [*self._blocks.opening, *written]
        return b"".join(written)

    def finish(self, body: bytes, broken: NeutralError | None = None) -> TranslatedReply:
        """What the caller has yet to get, given all that was fed. `broken` is the connection's failure, if any."""
        source, target, blocks = self._source, self._target, self._blocks
        answer = source.read_response(body, self._status)
        unread = tuple(self._unread) if answer.streamed else list_unread(parse_object(body) or {})
        if not (blocks and self.has_begun):
            own = translate_reply(answer, self._status, source, target, self._path, self._body, created=self._created)
            return own._replace(dropped=own.dropped + unread)
        chunks: list[bytes] = []
        error = broken if broken and not answer.error else find_reply_error(answer, self._status, target)
        if not error:
            try:
                chunks = list(blocks.finish(self._read_reply(answer)))
            except _CallMismatch:
                error = _BAD_CALL
        if error:
            chunks = list(blocks.writer.fail(parse_object(target.error_body(*error)) or {}))
        dropped = tuple(dict.fromkeys([*blocks.writer.reply.dropped, *unread]))
        return TranslatedReply(200, self.content_type, tuple(chunks), dropped, error, answer.error is not None)

    def _read_reply(self, answer: Answer) -> NeutralReply:
        return read_reply(answer, self._source, self._target, self._path, self._body, self._created)

    def _start_blocks(self) -> "_Blocks":
        begun = self._source.read_opening(self._opening)
        head = self._read_reply(clean(Answer(id=begun.id, model=begun.model, usage=begun.usage)))
        return _Blocks(self._target, head, ToolCallLabeller(self._source.name, head.key, begun.model))


class _EventSplitter:
    """Gives each event of a stream once all of it has come. Any other body gives none."""

    def __init__(self, api: WireApi) -> None:
        self._api, self._pending = api, bytearray()
        self._is_stream: bool | None = None

    def feed(self, data: bytes) -> Iterable[Object]:
        pending, searched = self._pending, max(len(self._pending) - 1, 0)
        pending += data
        if self._api.streams_frames:
            end = max((end for _, end in locate_frames(pending)), default=0)
        else:
            end = max((found.end() for found in _BLANK_LINE.finditer(pending, searched)), default=0)
        whole = bytes(pending[:end])
        del pending[:end]
        if self._api.streams_frames:
            return map(self._api.open_event, read_frame_events(whole))
        text = whole.removeprefix(BOM_UTF8).decode(errors="replace").lstrip()
        if text and self._is_stream is None:
            self._is_stream = is_event_stream(text)
        return self._api.split_events(text) if self._is_stream else ()


class _CallMismatch(Exception):
    """What the caller has of a tool call cannot be made into the call that the provider ended with."""


class _OpenCall:
    """A tool call that is still arriving."""

    def __init__(self, place: Hashable, first: ToolCall) -> None:
        self.place, self.head = place, first
        self.fragments: list[str] = []
        self.sent: list[str] = []
        self.piece: ReplyToolCall | None = None
        """Set once its block is open."""
        self.is_held = False
        """Whether its arguments began oddly, and so are passed on only once they are whole."""

    def find_rest(self, arguments: object) -> str:
        """The text that makes what was sent into these arguments."""
        sent = "".join(self.sent)
        for text in (sent, "".join(self.fragments), arguments_text(arguments)):
            if text.startswith(sent) and text.strip() and clean(read_arguments(text)) == arguments:
                return text[len(sent) :]
        raise _CallMismatch


class _Blocks:
    """Puts deltas into blocks that follow one another, as every API's writer needs them."""

    def __init__(self, target: WireApi, head: NeutralReply, labeller: ToolCallLabeller) -> None:
        self.writer: StreamWriter = target.make_stream_writer(head)
        self.opening = list(self.writer.begin())
        self._labeller, self._shows_reasoning = labeller, target.asks_for_reasoning(head.body)
        self._takes_any_arguments = target.has_text_arguments
        self._pieces: list[ReplyPiece] = []
        self._words: tuple[type[_Words], Hashable] | None = None
        self._texts: list[str] = []
        self._half = ""
        self._thoughts: dict[Hashable, list[Reasoning]] = {}
        self._call: _OpenCall | None = None
        self._ended_calls: set[Hashable] = set()
        self._is_waiting = False
        """Whether a block began while a call was incomplete. All but that call then waits for the whole reply."""

    def take(self, delta: Delta) -> Iterator[bytes]:
        place, part = delta
        if self._call and self._call.place == place and not isinstance(part, _KINDS):
            yield from self._add_to_call(self._call, part) if isinstance(part, ToolCall) else self._end_call("{}")
        elif isinstance(part, ToolCall):
            if part.name and place not in self._ended_calls:
                yield from self._end_call()
                if not self._is_waiting:
                    self._call = _OpenCall(place, part)
                    yield from self._add_to_call(self._call, part)
        elif isinstance(part, _KINDS):
            if isinstance(part, Reasoning):
                self._thoughts.setdefault(place, []).append(part)
            if part.text and self._shows(part):
                yield from self._end_call()
                if not self._is_waiting:
                    yield from self._add_words(type(part), place if isinstance(part, Reasoning) else None, part.text)

    def finish(self, reply: NeutralReply) -> Iterator[bytes]:
        """Write what the whole reply has beyond the deltas, and end the stream."""
        dropped = self.writer.reply.dropped
        dropped += reply.dropped
        calls = [piece for piece in reply.pieces if isinstance(piece, ReplyToolCall)]
        begun = sum(isinstance(piece, ReplyToolCall) for piece in self._pieces)
        if (call := self._call) and call.piece:
            if begun >= len(calls):
                raise _CallMismatch
            yield from self._complete_call(call, calls[begun].arguments, is_cut_short=reply.stop == "length")
        sent_calls = [piece for piece in self._pieces if isinstance(piece, ReplyToolCall)]
        if [(each.name, each.arguments) for each in sent_calls] != [
            (each.name, each.arguments) for each in calls[: len(sent_calls)]
        ]:
            raise _CallMismatch
        if any(_count_signatures(sent) < _count_signatures(own) for sent, own in zip(sent_calls, calls, strict=False)):
            dropped.append("reply: a signature that came after its tool call")
        yield from self._catch_up(reply, len(sent_calls))
        yield from self._end_words()
        head = self.writer.reply
        yield from self.writer.finish(replace(head, pieces=tuple(self._pieces), stop=reply.stop, usage=reply.usage))

    def _catch_up(self, reply: NeutralReply, calls_sent: int) -> Iterator[bytes]:
        ahead: dict[type[_Words], int] = {}
        for kind in _KINDS:
            sent, whole = self._join_sent(kind), _join_text(reply.pieces, kind)
            # A caller that has other text than the reply's gets no more of it.
            ahead[kind] = len(sent if whole.startswith(sent) else whole)
            if kind is not Reasoning and not (whole.startswith(sent) or sent.endswith(whole)):
                self.writer.reply.dropped.append("reply: a change to text that had already been passed on")
        if len(self._join_sent(Text)) > ahead[Text]:  # Only its closing tag showed that this text was thinking.
            ahead[Reasoning] = len(_join_text(reply.pieces, Reasoning))
        for piece in reply.pieces:
            if isinstance(piece, ReplyToolCall):
                if (calls_sent := calls_sent - 1) < 0:
                    yield from self._end_words()
                    yield from self.writer.write_block(piece)
                    self._pieces.append(piece)
            elif self._shows(piece):
                kind = type(piece)
                if rest := piece.text[ahead[kind] :]:
                    yield from self._add_words(kind, None, rest)
                ahead[kind] = max(ahead[kind] - len(piece.text), 0)

    def _join_sent(self, kind: type[_Words]) -> str:
        is_open = self._words and self._words[0] is kind
        return _join_text(self._pieces, kind) + ("".join(self._texts) if is_open else "")

    def _shows(self, part: _Words) -> bool:
        if self._shows_reasoning or not isinstance(part, Reasoning):
            return True
        if UNASKED_REASONING not in (dropped := self.writer.reply.dropped):
            dropped.append(UNASKED_REASONING)
        return False

    def _add_words(self, kind: type[_Words], place: Hashable, text: str) -> Iterator[bytes]:
        if self._words != (kind, place):
            yield from self._end_words()
            self._words = (kind, place)
            yield from self.writer.open(kind(""))
        if text := self._take_whole_characters(text):
            self._texts.append(text)
            yield from self.writer.add(text)

    def _take_whole_characters(self, text: str) -> str:
        """Keep back half of a surrogate pair until its other half comes."""
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return clean(text)

    def _end_words(self) -> Iterator[bytes]:
        if self._words:
            self._pieces.append(piece := self._words[0]("".join(self._texts)))
            self._words, self._texts, self._half = None, [], ""
            yield from self.writer.close(piece)

    def _add_to_call(self, call: _OpenCall, part: ToolCall) -> Iterator[bytes]:
        head, fragment = call.head, part.arguments
        call.head = replace(
            head, name=part.name or head.name, id=head.id or part.id, signature=part.signature or head.signature
        )
        if isinstance(fragment, dict):
            try:
                yield from self._complete_call(call, clean(fragment))
            except _CallMismatch:
                call.is_held = True
            return
        if not isinstance(fragment, str) or not (fragment if call.fragments else fragment.strip()):
            return
        call.fragments.append(fragment)
        if len(call.fragments) == 1:
            whole = parse_object(fragment.encode(errors="replace")) if fragment.rstrip().endswith("}") else None
            if whole:
                yield from self._end_call()
                return
            # An empty object may stand in for arguments that are yet to come.
            call.is_held = whole is not None or not fragment.lstrip().startswith("{")
        if not call.is_held and self.writer.streams_arguments:
            yield from self._open_call(call)
            call.sent.append(fragment := self._take_whole_characters(fragment))
            yield from self.writer.add(fragment)

    def _open_call(self, call: _OpenCall) -> Iterator[bytes]:
        if call.piece:
            return
        yield from self._end_words()
        for parts in self._thoughts.values():
            signed = next((part for part in reversed(parts) if part.signature), parts[0])
            self._labeller.note(clean(replace(signed, text="".join([part.text for part in parts]))))
        self._thoughts.clear()
        call.piece = self._labeller.label(clean(replace(call.head, arguments={})))
        yield from self.writer.open(call.piece)

    def _end_call(self, if_empty: str = "") -> Iterator[bytes]:
        """Close the open call if its arguments are whole. If they are not, what follows must wait."""
        if not (call := self._call) or self._is_waiting:
            return
        arguments = clean(read_arguments(text)) if (text := "".join(call.fragments) or if_empty) else None
        if isinstance(arguments, dict) and not (call.is_held and call.piece):
            yield from self._complete_call(call, arguments)
        else:
            self._is_waiting = True

    def _complete_call(self, call: _OpenCall, arguments: object, *, is_cut_short: bool = False) -> Iterator[bytes]:
        # An SDK that is promised an object would make one of whatever it got, and the application would run the tool.
        if not (isinstance(arguments, dict) or self._takes_any_arguments or is_cut_short):
            raise _CallMismatch
        rest = call.find_rest(arguments)
        yield from self._open_call(call)
        assert call.piece
        self._pieces.append(piece := replace(call.piece, arguments=arguments))
        self._ended_calls.add(call.place)
        self._call, self._half = None, ""
        yield from self.writer.add(clean(rest)) if rest else ()
        yield from self.writer.close(piece)


def _join_text(pieces: Iterable[ReplyPiece], kind: type[_Words]) -> str:
    return "".join([piece.text for piece in pieces if isinstance(piece, kind)])


def _count_signatures(call: ReplyToolCall) -> int:
    """Their values would tell nothing, since OpenAI encrypts the same reasoning anew for a stream's last event."""
    return bool(call.state.signature) + len(call.state.thoughts) if call.state else 0
