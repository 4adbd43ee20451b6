"""The limits on what an import reads, and streams that keep to them."""

import io
from collections.abc import Callable
from typing import IO, Any, AnyStr

from playhead.formats.entries import Unreadable

LARGEST_MB = 1024
"""For whatever is held in memory whole: a document, a line, or an archive that is not a file of its own."""
MOST_GROWTH = 300
FREE_GROWTH_MB = 128
TOO_LARGE = f"it is larger than {LARGEST_MB:,} MB. Split it, or save it as JSON Lines, which may be of any size"


class ExpansionLimit:
    """How far one packed file may expand, with all that is packed inside it."""

    def __init__(self, packed: int) -> None:
        self.packed = packed
        self._spent = 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > max(FREE_GROWTH_MB << 20, MOST_GROWTH * self.packed):
            raise Unreadable(f"it expands to over {MOST_GROWTH} times its size. If you trust it, unpack it first")

    def make_meter(self) -> Callable[[int], None]:
        """Make a callback that takes one stream's position, and counts the new bytes against the limit."""
        reached = 0

        def reach(position: int) -> None:
            nonlocal reached
            more, reached = max(position - reached, 0), max(position, reached)
            self.spend(more)

        return reach


class _Metered(io.RawIOBase):
    def __init__(self, stream: IO[bytes], on_read: Callable[[int], None]) -> None:
        self._stream, self._on_read, self._position = stream, on_read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = self._stream.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        self._on_read(self._position)
        return len(data)


def meter_stream(stream: IO[bytes], on_read: Callable[[int], None]) -> io.BufferedReader:
    """A stream that can be peeked at, and that reports its position. Closing it leaves `stream` open."""
    return io.BufferedReader(_Metered(stream, on_read), 1 << 16)


def read_whole(stream: IO[AnyStr]) -> AnyStr:
    parts, size = [stream.read(0)], 0
    while part := stream.read(1 << 20):
        parts.append(part)
        if (size := size + len(part)) > LARGEST_MB << 20:
            raise Unreadable(TOO_LARGE)
    return parts[0].join(parts)
