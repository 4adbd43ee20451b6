"""What an API supplies so that streams can be translated: the deltas that it reads, and a writer of its own events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from playhead.conversation import Part
from playhead.wire.json_values import Object, arguments_text, dump
from playhead.wire.translate.neutral import NeutralReply, ReplyPiece, ReplyToolCall

JSON = "application/json"
EVENT_STREAM = "text/event-stream; charset=utf-8"


class Delta(NamedTuple):
    """What one event adds to the block at `place`. With no part, that block has ended.

    A tool call's `arguments` is the next of their text, or the whole object. Its first delta gives its name.
    """

    place: Hashable
    part: Part | None


DeltaReader = Callable[[Object], Iterable[Delta]]
"""Takes each event of one stream in turn."""


class StreamWriter(ABC):
    """Writes the events of one reply, a block at a time. Of `reply`, only the request, id and model are sure."""

    content_type = EVENT_STREAM
    streams_arguments = True
    """False if a tool call is written only once it is whole."""
    raises_at_error = True
    """False if the SDK hands on an error event like any other, so that only a broken connection makes it raise."""

    def __init__(self, reply: NeutralReply) -> None:
        self.reply = reply
        self.index = -1
        """The number of the open block, which is `piece`."""
        self.piece: ReplyPiece

    def write_whole(self, pieces: Iterable[ReplyPiece]) -> Iterator[bytes]:
        """All the events of a reply that is already complete."""
        yield from self.begin()
        for piece in pieces:
            yield from self.write_block(piece)
        yield from self.finish(self.reply)

    def write_block(self, piece: ReplyPiece) -> Iterator[bytes]:
        yield from self.open(piece)
        yield from self.add(self.spell_arguments(piece) if isinstance(piece, ReplyToolCall) else piece.text)
        yield from self.close(piece)

    def open(self, piece: ReplyPiece) -> Iterable[bytes]:
        """Start a block of this kind. Its text or arguments come through `add`."""
        self.index, self.piece = self.index + 1, piece
        return self._open()

    def spell_arguments(self, call: ReplyToolCall) -> str:
        return arguments_text(self.reply.arguments_object(call))

    def begin(self) -> Iterable[bytes]:
        return ()

    def _open(self) -> Iterable[bytes]:
        return ()

    @abstractmethod
    def add(self, text: str) -> Iterable[bytes]:
        """More of the open block's text or arguments."""

    def close(self, piece: ReplyPiece) -> Iterable[bytes]:
        """End the open block, which came to `piece`."""
        return ()

    @abstractmethod
    def finish(self, reply: NeutralReply) -> Iterable[bytes]:
        """The last events, with the finish reason and the usage."""

    @abstractmethod
    def fail(self, error: Object) -> Iterable[bytes]:
        """The events that make the SDK raise. `error` is what the API's `error_body` wrote."""


def write_event(data: Object) -> bytes:
    """A server-sent event, named after its type if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return b"%bdata: %b\n\n" % (name.encode(), dump(data))
