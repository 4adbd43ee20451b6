"""Pass a reply on as it arrives, and have it recorded before the caller has all of it."""

import asyncio
import contextlib
from collections.abc import Callable

from playhead.exchange import Ending, Headers, header
from playhead.gateway.call import NOBODY, Caller
from playhead.gateway.response_buffer import HOLD_S, ResponseBuffer, TerminalDetector
from playhead.gateway.upstream import UpstreamFailure, UpstreamResponse
from playhead.spool.drafts import DRAFT_S
from playhead.wire import WireApi

WriteRecord = Callable[[Ending, UpstreamFailure | None], None]
"""Writes the record. Only the first call counts."""

_HOLD_WITHOUT_TERMINAL_S = 0.5
"""How long a finish reason waits, in an API whose streams are whole only once the provider ends them."""
_LONGEST_SILENCE_S = 30.0


class Relay:
    """Copies one reply from a provider to a caller, and holds back its last bytes until `record` has been called.

    `draft` writes a provisional record, for a provider that keeps its reply open after the terminal event.
    """

    def __init__(
        self,
        api: WireApi,
        reply: UpstreamResponse,
        buffer: ResponseBuffer,
        caller: Caller,
        record: WriteRecord,
        draft: Callable[[], None],
    ) -> None:
        self._api, self._reply, self._buffer, self._caller = api, reply, buffer, caller
        self._record, self._draft = record, draft
        is_json = "json" in (header(reply.headers, "content-type") or "")
        self._detector = None if is_json else TerminalDetector(api)
        self._held: list[bytes] = []
        self._is_last_held = False
        self._terminal_at: int | None = None
        """Where in the bytes that were just held the terminal event may be."""
        self._silence_s: float | None = None

    async def run(self, headers: Headers, request_headers: Headers) -> None:
        reply = self._reply
        if reply.arrived:
            data = await reply.read()
            self._buffer.add(data)
            self._record("complete", None)
            return await self._caller.whole(reply.status, headers, data)
        await self._caller.start(reply.status, headers)
        try:
            if await self._pass_on():
                await self._pass_on_after_terminal(request_headers)
        except UpstreamFailure as failure:
            if not self._has_whole_answer():
                self._record("broken", failure)
                return await self._caller.send(self._release())
            self._buffer.note_lost_end()
        self._record("complete", None)
        return await self._caller.end(self._release())

    async def _pass_on(self) -> bool:
        """Relay all but the last bytes, which stay held. True if the reply is still open after its terminal event."""
        send = self._caller.send
        while True:
            await self._reply.read_while(self._take)
            if self._is_last_held:
                return False
            if self._detector and self._terminal_at is not None:
                data = self._release()
                self._held.append(data[self._terminal_at :])
                await send(data[: self._terminal_at])
                if await self._provider_ends():
                    return False
                if self._detector.confirms(self._buffer.body):
                    return True
            await send(self._release())

    def _take(self, data: bytes) -> bool:
        """Buffer the next bytes, and pass them on at once or else hold them. Return whether they were passed on."""
        plain, self._terminal_at = self._buffer.add(data), None
        if self._reply.finished:
            self._is_last_held = True
        elif self._detector and (start := self._detector.find(plain)) is not None:
            # A coded stream cannot be cut at an event, so all of this part waits.
            self._terminal_at = start if plain is data else 0
        elif self._caller.send_now(data):
            return True
        self._held.append(data)
        return False

    async def _provider_ends(self) -> bool:
        """Wait a moment for the provider to end its reply, and return whether it did.

        Callers hang up at the terminal event, and the end nearly always follows it.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOLD_S if self._api.ends_at_terminal else _HOLD_WITHOUT_TERMINAL_S):
                while not self._reply.finished:
                    self._held.append(data := await self._reply.read())
                    self._buffer.add(data)
        return self._reply.finished

    async def _pass_on_after_terminal(self, request_headers: Headers) -> None:
        """Give the caller the terminal event, and keep what follows it for a while, even if the caller hangs up."""
        self._draft()
        if self._has_whole_answer():
            self._silence_s = _find_silence_limit(request_headers)
        deadline = asyncio.get_running_loop().time() + DRAFT_S
        try:
            await self._caller.send(self._release())
            fell_silent = await self._keep_until(deadline)
        except asyncio.CancelledError:
            if self._caller is not NOBODY:
                self._caller, self._silence_s = NOBODY, None
                with contextlib.suppress(UpstreamFailure):
                    await self._keep_until(deadline)
                self._record("complete", None)
            raise
        self._record("complete", None)
        while not (fell_silent or self._reply.finished or self._caller is NOBODY):
            await self._caller.send(self._release())
            fell_silent = await self._read_on() is None

    async def _keep_until(self, deadline: float) -> bool:
        """Relay and keep what comes until then. True if the provider fell silent first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not self._reply.finished:
                    await self._caller.send(self._release())
                    if (data := await self._read_on()) is None:
                        return True
                    self._buffer.add(data)
                self._buffer.is_open = False
        return False

    async def _read_on(self) -> bytes | None:
        """Read the next bytes, hold them and return them. Return None if the provider stays silent for too long."""
        try:
            async with asyncio.timeout(self._silence_s):
                self._held.append(data := await self._reply.read())
        except TimeoutError:
            return None
        return data

    def _has_whole_answer(self) -> bool:
        """Whether the caller's reply can end well here, whatever becomes of the provider's connection."""
        reply = self._reply
        is_open_ended = reply.status < 300 and header(reply.headers, "content-length") is None
        return is_open_ended and self._api.ended_well(self._buffer.body)

    def _release(self) -> bytes:
        """Take out the bytes that were held back."""
        held, self._held = self._held, []
        return b"".join(held)


def _find_silence_limit(request_headers: Headers) -> float:
    """Return how long to wait after the terminal event.

    Some SDKs read on after it, so the reply must end before their own timeout fails a whole answer.
    """
    with contextlib.suppress(ValueError):
        return min(_LONGEST_SILENCE_S, float(header(request_headers, "x-stainless-read-timeout") or "inf") / 2)
    return _LONGEST_SILENCE_S
