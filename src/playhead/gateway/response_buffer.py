"""Buffer a response for the record as it arrives, and detect a stream's terminal event."""

import re
import time

from msgspec.structs import replace

from playhead.exchange import Ending, Exchange, Headers, header
from playhead.gateway.call import CallRefused
from playhead.gateway.content_encoding import Decode, Undecodable, decoder
from playhead.wire import WireApi
from playhead.wire.frames import is_framed, locate_frames

_STILL_OPEN = (
    "The provider kept its reply open after the terminal event. Whatever it sent after this record was written is not"
    " in it."
)
_LOST_END = "The provider's connection failed after the terminal event, so the caller got the answer and no error."

HOLD_S = 0.1
"""How long a provider has to end its reply after the terminal event, before a draft of the record is written."""

_BLANK_LINE = re.compile(rb"\n[\n\r]|\r\r")
_LONGEST_MARKER = 64


class ResponseBuffer:
    """Holds the body without its content coding, up to a limit, with the time at which each part came."""

    def __init__(self, limit: int, began_ns: int = 0) -> None:
        """Times count from `began_ns`, on the performance counter."""
        self.status: int | None = None
        self.headers: Headers = ()
        self.notes: tuple[str, ...] = ()
        self.is_open = False
        """Whether the provider is keeping its reply open after the terminal event."""
        self._began, self._outlasted_answer = began_ns, False
        self._parts: list[bytes] = []
        self._coded_parts: list[bytes] = []
        self._times: list[int] = []
        self._decode: Decode | None = None
        self._limit = self._bytes_left = limit

    @property
    def elapsed_us(self) -> int:
        return (time.perf_counter_ns() - self._began) // 1000

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)

    @property
    def chunks(self) -> tuple[tuple[int, int], ...]:
        return tuple([(at, len(part)) for at, part in zip(self._times, self._parts, strict=True) if part])

    def start(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        self._decode = decoder(header(headers, "content-encoding"))

    def add(self, data: bytes) -> bytes:
        """Add the next bytes from the wire, and return them decoded."""
        if self._bytes_left < 0:
            return b""
        if self._decode is not None:
            data = self._remove_coding(self._decode, data)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            data = data[: self._bytes_left]
            self.notes += (f"The reply was relayed whole, but only its first {self._limit >> 20} MB were kept.",)
        self._parts.append(data)
        self._times.append(self.elapsed_us)
        return data

    def note_open_end(self) -> None:
        """Note that the answer is complete, but the provider keeps its reply open."""
        self.is_open = self._outlasted_answer = True

    def note_lost_end(self) -> None:
        """Note that the answer is complete, but the connection then failed."""
        self.is_open, self._outlasted_answer = False, True
        self.notes += (_LOST_END,)

    def complete_exchange(
        self, request: Exchange, ending: Ending, failure: CallRefused | None, dropped: tuple[str, ...]
    ) -> Exchange:
        """Return `request`, an exchange that so far has no reply, with this one."""
        chunks = self.chunks
        return replace(
            request,
            status=self.status,
            response_headers=self.headers,
            response=self.body,
            ending=ending,
            failure=(failure.code, str(failure)) if failure else None,
            latency_us=chunks[-1][0] if self._outlasted_answer and chunks else self.elapsed_us,
            chunks=chunks,
            dropped=request.dropped + dropped,
            notes=request.notes + self.notes + ((_STILL_OPEN,) if self.is_open else ()),
        )

    def _remove_coding(self, decode: Decode, data: bytes) -> bytes:
        try:
            plain = decode(data, self._bytes_left)
        except Undecodable:
            self._decode, self._parts = None, self._coded_parts
            self.notes += ("The reply could not be decoded as its Content-Encoding says, so it is kept as it came.",)
            return data
        self._coded_parts.append(data)
        return plain


class TerminalDetector:
    """Finds the event that ends a stream, in decoded bytes that arrive a part at a time."""

    def __init__(self, api: WireApi) -> None:
        self._api, self._marker = api, api.terminal
        self._tail = b"\n"
        self._in_terminal_event = False
        self._unended_frame = bytearray()

    def find(self, plain: bytes) -> int | None:
        """Return the offset from which to hold these bytes back, if they complete what looks like the last event."""
        if self._api.streams_frames:
            return self._find_frame(plain)
        window, start, offset = self._tail + plain, 0, len(self._tail)
        self._tail = window[-_LONGEST_MARKER:]
        if not self._in_terminal_event:
            if (found := self._marker.search(window)) is None:
                return None
            self._in_terminal_event, start = True, found.end()
        if _BLANK_LINE.search(window, max(start, offset - 1)) is None:
            return None
        self._in_terminal_event, self._tail = False, b"\n"
        return max(start - offset, 0)

    def _find_frame(self, plain: bytes) -> int | None:
        frames, offset, end = self._unended_frame, len(self._unended_frame), 0
        frames += plain
        found = None
        for start, end in locate_frames(frames):
            if found is None and self._marker.search(frames, start, end):
                found = max(start - offset, 0)
        del frames[:end]
        if not is_framed(bytes(frames[:_LONGEST_MARKER])):
            frames.clear()
        return found

    def confirms(self, stream: bytes) -> bool:
        """Whether the stream so far really has its terminal event or an error, and not just an echo of their marker."""
        if not self._api.ends_at_terminal:
            return False
        answer = self._api.read_response(stream, 200)
        return answer.terminated or (answer.error is not None and answer.stop != "other")
