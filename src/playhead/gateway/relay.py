"""Pass a reply on as it arrives, and have it recorded before the caller has all of it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from playhead.exchange import Ending, Headers, header
from playhead.gateway.call import Caller
from playhead.gateway.tape import Tape
from playhead.gateway.terminal import HOLD_S, TerminalWatch
from playhead.gateway.upstream import Reply, UpstreamFailure
from playhead.wire import WireApi

log = logging.getLogger("playhead")

Record = Callable[[Ending, UpstreamFailure | None], None]
"""Writes the record. Only the first call counts."""


class Relay:
    """One reply on its way from a provider to a caller."""

    def __init__(self, api: WireApi, reply: Reply, tape: Tape, caller: Caller, record: Record) -> None:
        self._api, self._reply, self._tape, self._caller, self._record = api, reply, tape, caller, record
        is_json = "json" in (header(reply.headers, "content-type") or "")
        self._watch = None if is_json else TerminalWatch(api)
        self._held: list[bytes] = []

    async def run(self, headers: Headers) -> None:
        reply, caller = self._reply, self._caller
        if reply.arrived:
            data = await reply.read()
            self._tape.add(data)
            if reply.finished:
                self._record("complete", None)
                return await caller.whole(reply.status, headers, data)
            self._held.append(data)
        await caller.start(reply.status, headers)
        try:
            await self._pass_on()
        except UpstreamFailure as failure:
            self._record("broken", failure)
            return await caller.send(self._release())
        self._record("complete", None)
        return await caller.end(self._release())

    async def _pass_on(self) -> None:
        """Relay all but the last bytes, which stay held."""
        reply, tape, send = self._reply, self._tape, self._caller.send
        if self._held:
            await send(self._release())
        while True:
            data = await reply.read()
            plain = tape.add(data)
            if reply.finished:
                return self._held.append(data)
            if not self._watch or (start := self._watch.find(plain)) is None:
                await send(data)
                continue
            # A coded stream cannot be cut at an event, so all of this part waits.
            start = start if plain is data else 0
            self._held.append(data[start:])
            await send(data[:start])
            if await self._provider_ends():
                return None
            if self._api.ends_at_terminal:
                self._record("complete", None)
                return await self._pass_on_unrecorded()
            await send(self._release())

    async def _provider_ends(self) -> bool:
        """Callers hang up at the terminal event, so it waits a moment for whatever the provider still sends."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOLD_S):
                while not self._reply.finished:
                    self._held.append(data := await self._reply.read())
                    self._tape.add(data)
        return self._reply.finished

    async def _pass_on_unrecorded(self) -> None:
        await self._caller.send(self._release())
        late = 0
        while not self._reply.finished:
            data = await self._reply.read()
            late += len(data.strip())
            await self._caller.send(data)
        if late:
            log.warning("%d bytes came long after a stream's terminal event: relayed, but not in its record.", late)

    def _release(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(held)
