"""The gateway: send a call to its provider, relay the reply, and record both."""

import asyncio
import time
from types import TracebackType
from typing import Self

import msgspec

from playhead.errors import did_you_mean
from playhead.exchange import Ending, Exchange, Headers, new_id
from playhead.gateway.body import plain_body
from playhead.gateway.call import Call, Caller, CallRefused
from playhead.gateway.headers import ID_HEADER, for_caller, for_provider, with_key
from playhead.gateway.recorder import Recorder
from playhead.gateway.relay import Relay
from playhead.gateway.tape import Tape
from playhead.gateway.upstream import Upstream, UpstreamFailure
from playhead.settings import ProviderSettings, Settings
from playhead.wire.masking import mask

NOBODY = Caller()


class Gateway:
    """Belongs to the event loop in which it is entered. `via` marks its requests, so that a loop can be noticed."""

    def __init__(self, settings: Settings, *, via: str | None = None) -> None:
        self.settings = settings
        self.recorder = Recorder(settings)
        self._via: Headers = (("via", via),) if via else ()
        self._keys = tuple([key for provider in settings.providers.values() if (key := provider.key)])

    async def __aenter__(self) -> Self:
        self._upstream = Upstream()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # Calls that were just cancelled need one turn of the loop to write their records.
        await asyncio.sleep(0)
        await self._upstream.close()
        self.recorder.close()

    def provider(self, name: str) -> ProviderSettings:
        if (provider := self.settings.providers.get(name)) is None:
            advice = f"{did_you_mean(name, self.settings.providers)} Or add it under [providers] in playhead.toml."
            raise CallRefused(404, "unknown_provider", f"Playhead has no provider named {name[:100]!r}. {advice}")
        return provider

    async def send(self, call: Call, caller: Caller = NOBODY) -> Exchange:
        """Make a call and record it, however it ends. Cancelling this ends the call upstream too.

        Raises CallRefused for a call that Playhead itself will not make or finish; a provider's failure is a record.
        """
        server = self.settings.server
        provider = self.provider(call.provider)
        body = plain_body(call, server.max_body_bytes)
        if server.require_recording:
            self.recorder.require_working()
        headers, path, key_header = with_key(for_provider(call.headers), call.path, provider, call.key_header)
        take = _Take(
            self,
            Exchange(
                id=new_id(),
                started_us=time.time_ns() // 1000,
                api=call.api.name,
                provider=call.provider,
                base_url=provider.base_url,
                path=path,
                request_headers=headers,
                request=body,
                key_header=key_header,
                labels=call.labels,
                origin=call.origin,
                requested_model=call.requested_model,
            ),
        )
        named = ((ID_HEADER, take.exchange.id),)
        reply = None
        try:
            reply = await self._upstream.open(
                "POST", provider.base_url, path, headers + self._via, call.body, provider.timeout_s
            )
            take.tape.start(reply.status, reply.headers)
            await Relay(call.api, reply, take.tape, caller, take.record).run(for_caller(reply.headers) + named)
        except UpstreamFailure as failure:
            take.record("unanswered", failure)
            await caller.refuse(failure, call.api, named)
        except asyncio.CancelledError:
            take.keep("abandoned")
            raise
        finally:
            if reply:
                reply.close()
        return take.exchange

    async def pass_through(
        self, method: str, name: str, path: str, headers: Headers, body: bytes, caller: Caller
    ) -> None:
        """Relay a request to one of a provider's other endpoints. It is counted, but leaves no record."""
        provider = self.provider(name)
        self.recorder.count_relayed(method, name, path)
        headers, path, _ = with_key(for_provider(headers), path, provider)
        reply = await self._upstream.open(
            method, provider.base_url, path, headers + self._via, body, provider.timeout_s
        )
        try:
            await caller.start(reply.status, for_caller(reply.headers))
            while not reply.finished:
                await caller.send(await reply.read())
            await caller.end(b"")
        except UpstreamFailure:
            return
        finally:
            reply.close()

    def keep(self, exchange: Exchange) -> tuple[Exchange, bool]:
        """Mask and spool an exchange. Gives it as kept, and whether it was."""
        exchange = mask(exchange, self._keys)
        return exchange, self.recorder.keep(exchange)


class _Take:
    """A call in progress, which is recorded once."""

    def __init__(self, gateway: Gateway, request: Exchange) -> None:
        self.exchange = request
        self.tape = Tape(gateway.settings.server.max_body_bytes)
        self._gateway = gateway
        self._kept: bool | None = None

    def keep(self, ending: Ending, failure: UpstreamFailure | None = None) -> None:
        if self._kept is not None:
            return
        tape = self.tape
        whole = msgspec.structs.replace(
            self.exchange,
            status=tape.status,
            response_headers=tape.headers,
            response=tape.body,
            ending=ending,
            failure=(failure.code, str(failure)) if failure else None,
            latency_us=tape.elapsed_us,
            chunks=tape.chunks,
            notes=tape.notes,
        )
        self.exchange, self._kept = self._gateway.keep(whole)

    def record(self, ending: Ending, failure: UpstreamFailure | None) -> None:
        """Keep the exchange; where recording is required and fails, the caller does not get the rest."""
        self.keep(ending, failure)
        if not self._kept and self._gateway.settings.server.require_recording:
            raise self._gateway.recorder.refusal()
