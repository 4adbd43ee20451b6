"""The gateway: what outlasts a call, and the two ways through it."""

import asyncio
from collections.abc import Callable
from typing import Self

from playhead.exchange import Exchange, Headers
from playhead.gateway.body import plain_body
from playhead.gateway.budgets import Admission, RelayedRequest, RelayMeter, decide
from playhead.gateway.call import NOBODY, Call, Caller
from playhead.gateway.counts import Counts
from playhead.gateway.delivery import CallHandler
from playhead.gateway.headers import for_caller, for_provider, with_key
from playhead.gateway.labels import labels_of
from playhead.gateway.legs import LazyRequest
from playhead.gateway.policy import GatewayConfig, files_behind
from playhead.gateway.recorder import Recorder
from playhead.gateway.routing import Router
from playhead.gateway.upstream import UpstreamClient, UpstreamFailure
from playhead.settings import Settings
from playhead.settings.watch import Watcher


class Gateway:
    """Belongs to the event loop in which it is entered.

    `via` marks its requests, so that a loop can be noticed. `adjust` is applied to the settings after each edit.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        via: str | None = None,
        adjust: Callable[[Settings], Settings] | None = None,
        counts: Counts | None = None,
    ) -> None:
        self.recorder = Recorder(settings, counts)
        self.router = Router()
        self.watcher = Watcher(settings, accept=self._accept, also=files_behind)
        self._policy = GatewayConfig(settings)
        self._via, self._adjust = via, adjust

    async def __aenter__(self) -> Self:
        self.upstream = UpstreamClient(self._via)
        return self

    async def __aexit__(self, *_: object) -> None:
        # Calls that were just cancelled need one turn of the loop to write their records.
        await asyncio.sleep(0)
        await self.upstream.close()
        self.recorder.close()
        self._policy.budgets.flush()

    @property
    def settings(self) -> Settings:
        return self._policy.settings

    def refresh(self) -> Settings:
        """Take up any edit to the settings. An experiment never calls this, so that its recipe holds still."""
        return self.watcher.current()

    async def send(self, call: Call, caller: Caller = NOBODY) -> Exchange:
        """Make a call and record it, however it ends. Cancelling this ends the call upstream too.

        Raises CallRefused for a call that Playhead itself will not make or finish; a provider's failure is a record.
        """
        policy = self._policy
        plain = plain_body(call, policy.settings.server.max_body_bytes)
        if policy.settings.server.require_recording:
            self.recorder.require_working()
        prompted = policy.prompting.apply(call, plain)
        request = LazyRequest(prompted, plain if prompted.body is call.body else prompted.body)
        return await CallHandler(self, policy, request, caller).run()

    async def pass_through(
        self,
        method: str,
        name: str,
        path: str,
        headers: Headers,
        body: bytes,
        caller: Caller,
        session: str | None = None,
    ) -> None:
        """Relay a request to one of a provider's other endpoints. It keeps to budgets, but leaves no record."""
        policy, meter, admission = self._policy, None, Admission()
        provider = policy.provider(name)
        body = policy.prompting.for_relay(name, path, body)
        request = RelayedRequest(method, name, provider.base_url, path, body)
        if policy.budgets and (request.may_cost or request.job):
            if request.may_cost:
                admission = await decide(policy.budgets.for_relayed(request, labels_of(headers, session), headers))
            meter = RelayMeter(policy.budgets, admission, request, policy.settings.server.max_body_bytes)
        self.recorder.count_relayed(method, name, path)
        headers, path, _ = with_key(for_provider(headers), path, provider)
        reply = None
        try:
            reply = await self.upstream.open(method, provider, path, headers, body)
            if meter:
                meter.tape.start(reply.status, reply.headers)
            await caller.start(reply.status, for_caller(reply.headers) + admission.headers)
            while not reply.finished:
                data = await reply.read()
                if meter:
                    meter.add(data, last=reply.finished)
                await caller.send(data)
            await caller.end(b"")
        except UpstreamFailure as failure:
            if meter:
                meter.fail(failure.code)
            if reply is None:
                raise
        finally:
            if meter:
                meter.finish()
            if reply:
                reply.close()

    def _accept(self, settings: Settings) -> Settings:
        self._policy = GatewayConfig(self._adjust(settings) if self._adjust else settings)
        return self.settings
