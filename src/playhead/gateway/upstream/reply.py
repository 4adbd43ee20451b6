"""A provider's reply, as it arrives."""

import asyncio
import time

from aiohttp import StreamReader
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage

from playhead.exchange import Headers
from playhead.gateway.upstream.failures import FAULTS, UpstreamFailure


class UpstreamResponse:
    """Its body is still to be read. Content coding is left as it is."""

    def __init__(self, head: RawResponseMessage, body: StreamReader, connection: Connection, timeout_s: float) -> None:
        self.status = head.code
        self.headers: Headers = tuple(
            [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in head.raw_headers]
        )
        self._body, self._connection, self._timeout_s = body, connection, timeout_s
        self._ahead: list[bytes] = []
        self._waiting_since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        if not body.is_eof():
            self._check_silence()

    @property
    def arrived(self) -> bool:
        """All of the body is here, so that one `read` gives it."""
        return self._body.is_eof()

    @property
    def finished(self) -> bool:
        """All of the body has been read."""
        return not self._ahead and self._body.at_eof()

    async def read(self) -> bytes:
        """What has arrived, after waiting for some."""
        if self._ahead:
            ahead, self._ahead = self._ahead, []
            return b"".join(ahead)
        self._waiting_since = time.monotonic()
        try:
            return await self._body.readany()
        except FAULTS as error:
            # aiohttp raises as soon as the connection breaks, ahead of the bytes that arrived before the break.
            if buffered := self._body._buffer:
                data = b"".join(buffered)
                buffered.clear()
                return data
            if isinstance(error, TimeoutError):
                message = f"The provider sent nothing more for {self._timeout_s:g} s."
                raise UpstreamFailure("stream_timeout", message) from None
            raise UpstreamFailure("connection_lost", "The provider's connection broke during its reply.") from None
        finally:
            self._waiting_since = None

    def _check_silence(self) -> None:
        """One timer for the whole reply. aiohttp's own is made anew for each chunk."""
        silence = 0 if self._waiting_since is None else time.monotonic() - self._waiting_since
        if silence >= self._timeout_s:
            self._body.set_exception(TimeoutError())
        else:
            self._alarm = asyncio.get_running_loop().call_later(self._timeout_s - silence, self._check_silence)

    async def peek(self, size: int) -> bytes:
        """At least the first `size` bytes, or all of a shorter body. `read` gives them again, and then any failure."""
        seen = []
        try:
            while size > 0 and not self.finished:
                seen.append(await self.read())
                size -= len(seen[-1])
        finally:
            self._ahead = seen + self._ahead
        return b"".join(self._ahead)

    def close(self) -> None:
        """End the call. The connection goes back to the pool only if both the request and the reply were whole."""
        if self._alarm:
            self._alarm.cancel()
        transport = self._connection.transport
        if self.arrived and transport and not transport.get_write_buffer_size():
            self._connection.release()
        else:
            hang_up(self._connection)


def hang_up(connection: Connection) -> None:
    """Without waiting to send what is left of a request, which a stalled provider would never take."""
    if transport := connection.transport:
        transport.abort()
    connection.close()
