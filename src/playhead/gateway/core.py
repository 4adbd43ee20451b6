"""The gateway, and how it handles one call: admit it, try its targets in order, and record it."""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from playhead.errors import Untranslatable
from playhead.exchange import CallerRequest, Ending, Exchange, Headers, new_id
from playhead.gateway.budgets import Admission, RelayedRequest, RelayMeter, decide
from playhead.gateway.call import NOBODY, Call, Caller, CallRefused, Target
from playhead.gateway.capture import keep
from playhead.gateway.config import GatewayConfig, files_behind
from playhead.gateway.headers import ID_HEADER, for_caller, for_caller_of_another_api, for_provider, labels_of, with_key
from playhead.gateway.recorder import Counts, Recorder
from playhead.gateway.relay import Relay
from playhead.gateway.request_body import plain_body
from playhead.gateway.response_buffer import ResponseBuffer
from playhead.gateway.routing import Router, TargetFailure, fault_in
from playhead.gateway.upstream import UpstreamClient, UpstreamFailure, UpstreamResponse
from playhead.gateway.upstream_request import LazyRequest, UpstreamRequest
from playhead.record import Attempt
from playhead.settings import Settings
from playhead.settings.watch import Watcher
from playhead.store.capture_rules import asked_by, tightest
from playhead.wire.masking.credentials import keys_in
from playhead.wire.masking.mask import mask
from playhead.wire.parse import read_exchange
from playhead.wire.retry import parse_retry_after
from playhead.wire.translate.replies import list_unread, translate_reply


class CallHandler:
    """Holds the bodies, so nothing that it keeps may refer back to it: a cycle would keep them past the call."""

    def __init__(self, gateway: "Gateway", policy: GatewayConfig, request: LazyRequest, caller: Caller) -> None:
        self._gateway, self._policy, self._request, self._caller = gateway, policy, request, caller
        self._call = call = request.call
        self._id, self._started_us, self._began = new_id(), time.time_ns() // 1000, time.perf_counter_ns()
        self._limit = policy.settings.server.max_body_bytes
        self._own_headers: Headers = ((ID_HEADER, self._id),)
        self._route = call.route
        self._waiting: list[Target] = [call.target] if call.target else []
        self._attempts: tuple[Attempt, ...] = ()
        self._notes: tuple[str, ...] = ()
        self._admission: Admission | None = None
        self._kept: bool | None = None
        self._capture = asked_by(call.headers)

    async def run(self) -> Exchange:
        try:
            leg: UpstreamRequest | None = await self._first_leg()
        except CallRefused as refusal:
            if self._call.origin.kind == "call" and self._call.provider in self._policy.settings.providers:
                self._begin(self._request.as_it_is())
                self._keep("refused", refusal)
                refusal.headers += self._own_headers
            raise
        while leg:
            leg = await self._try(leg)
        return self._exchange

    async def _first_leg(self) -> UpstreamRequest:
        policy, request, routes = self._policy, self._request, self._policy.settings.routes
        if self._call.routable and routes and request.model in routes:
            self._route = request.model
        downgrade = await self._admit() if policy.budgets else None
        if downgrade:
            self._route, self._waiting = downgrade, []
        if self._route:
            self._queue_route(self._route, "budget_downgrade" if downgrade else None)
        if not self._waiting:
            return request.as_it_is()
        if leg := self._next_leg():
            return leg
        raise CallRefused(400, "untranslatable", f"No target can take this request. {' '.join(self._notes)}")

    async def _admit(self) -> str | None:
        """The route to use instead, if a budget names one."""
        self._admission = admission = await self._policy.budgets.admit(self._call, self._request.conversation)
        self._notes += admission.warnings
        self._own_headers += admission.headers
        return admission.downgrade

    def _queue_route(self, name: str, reason: str | None) -> None:
        if (route := self._policy.settings.routes.get(name)) is None:
            raise CallRefused(
                404, "unknown_route", f"There is no route {name!r}. Add it under [routes] in playhead.toml."
            )
        first = self._waiting[:1]
        for target in self._gateway.router.targets(name, route, self._request, self._policy.snapshot.prices):
            if not first:
                self._waiting.append(target._replace(reason=reason or target.reason))
            elif (target.provider, target.model) != (first[0].provider, first[0].model or self._request.model):
                self._waiting.append(target._replace(reason="failover"))

    def _next_leg(self) -> UpstreamRequest | None:
        while self._waiting:
            target = self._waiting.pop(0)
            try:
                return self._request.to(target, self._policy.provider(target.provider))
            except Untranslatable as error:
                self._notes += (f"{target.provider}/{target.model} was passed over: {error}",)
        return None

    async def _try(self, leg: UpstreamRequest) -> UpstreamRequest | None:
        """Give the caller this target's reply, or else give the next leg."""
        headers, path = self._begin(leg)
        provider, began, reply = self._policy.provider(leg.target.provider), time.perf_counter(), None
        translated = leg.api is not self._call.api
        try:
            reply = await self._gateway.upstream.open("POST", provider, path, headers, leg.body)
            self._tape.start(reply.status, reply.headers)
            if self._route:
                fault = await fault_in(reply, leg.api, self._limit if translated else 1)
                if following := self._instead_of(leg, fault, began, reply):
                    return following
            if translated and self._caller is not NOBODY:
                await self._translate(leg, reply)
            else:
                relay = Relay(leg.api, reply, self._tape, self._caller, self._record, self._draft)
                await relay.run(for_caller(reply.headers) + self._own_headers, self._call.headers)
        except UpstreamFailure as failure:
            fault = TargetFailure(None, failure.code, str(failure))
            if self._route and not reply and (following := self._instead_of(leg, fault, began)):
                return following
            self._record("broken" if reply else "unanswered", failure)
            await self._caller.refuse(failure, self._call.api, self._own_headers)
        except asyncio.CancelledError:
            self._keep("abandoned")
            raise
        finally:
            if reply:
                reply.close()
        return None

    def _instead_of(
        self, leg: UpstreamRequest, fault: TargetFailure | None, began: float, reply: UpstreamResponse | None = None
    ) -> UpstreamRequest | None:
        """Note how a target did and, if it failed, find another."""
        router, route, target = self._gateway.router, self._policy.settings.routes[self._route or ""], leg.target
        seconds = time.perf_counter() - began
        if fault is None:
            if reply and reply.status < 300:
                router.answered(target, route, self._request, seconds)
            return None
        router.failed(target, route, parse_retry_after(reply.headers, fault.error, time.time()) if reply else None)
        hazards = self._call.api.hazards(self._request.document or {}) if fault.may_have_acted else ()
        if any(hazard.side_effect for hazard in hazards) or (following := self._next_leg()) is None:
            return None
        attempt = Attempt(
            provider=target.provider,
            model=target.model or self._request.model,
            status=fault.status,
            error_code=fault.code,
            error_message=fault.message,
            latency_ms=round(seconds * 1000, 3),
        )
        self._attempts += (attempt,)
        return following

    async def _translate(self, leg: UpstreamRequest, reply: UpstreamResponse) -> None:
        call, tape = self._call, self._tape
        while not reply.finished:
            tape.add(await reply.read())
        answer = leg.api.read_response(tape.body, reply.status)
        asked, created = self._request.document or {}, self._started_us // 1_000_000
        own = translate_reply(answer, reply.status, leg.api, call.api, call.path, asked, created=created)
        failure = CallRefused(*own.failure) if own.failure and answer.error is None else None
        self._record("complete", failure, own.dropped + list_unread(tape.body))
        headers = for_caller_of_another_api(reply.headers) + self._own_headers
        await self._caller.reply(own.status, own.content_type, b"".join(own.chunks), headers)

    def _begin(self, leg: UpstreamRequest) -> tuple[Headers, str]:
        """Start the record of a leg, and give its headers and path with the provider's key."""
        call, request, target = self._call, self._request, leg.target
        provider = self._policy.provider(target.provider)
        key_header = call.key_header if target.provider == call.provider else None
        headers, path, key_header = with_key(leg.headers, leg.path, provider, key_header)
        asked = call.asked
        if asked is None and call.origin.kind == "call" and (leg.plain is not request.plain or leg.path != call.path):
            asked = CallerRequest(api=call.api.name, path=call.path, body=request.plain)
        self._exchange = Exchange(
            id=self._id,
            started_us=self._started_us,
            api=leg.api.name,
            provider=target.provider,
            base_url=provider.base_url,
            path=path,
            request_headers=headers,
            request=leg.plain,
            key_header=key_header,
            labels=call.labels,
            origin=call.origin,
            requested_model=call.requested_model or (call.route or request.model if self._route else None),
            routing_reason=target.reason,
            failed_attempts=self._attempts,
            route=self._route,
            asked=asked,
            dropped=leg.dropped,
            prompt=call.prompt,
            snapshot=self._policy.snapshot_id(),
            notes=self._notes,
        )
        self._tape = ResponseBuffer(self._limit, self._began)
        self._decide_capture()
        return headers, path

    def _decide_capture(self) -> None:
        """The rules see the request both as it came and as it is sent, since translation can drop its user."""
        rules, exchange = self._policy.capture, self._exchange
        if rules and exchange.origin.kind == "call":
            sent = read_exchange(exchange).record
            user = sent.user or self._request.conversation.user
            for record in (replace(sent, user=user), replace(sent, user=user, api=self._call.api.name)):
                self._capture = tightest(self._capture, rules.level_of(record))
        if self._capture == "nothing":
            self._own_headers = tuple([pair for pair in self._own_headers if pair[0] != ID_HEADER])

    def _record(self, ending: Ending, failure: CallRefused | None, dropped: tuple[str, ...] = ()) -> None:
        """Where recording is required and fails, the caller does not get the rest."""
        self._keep(ending, failure, dropped)
        if not self._kept and self._policy.settings.server.require_recording:
            raise self._gateway.recorder.refusal()

    def _draft(self) -> None:
        """Put the record on disk as it stands. If a draft cannot be written, this is the final record."""
        self._tape.note_open_end()
        if not keep(self._masked("complete"), self._capture, self._policy, self._gateway.recorder, draft=True):
            self._record("complete", None)

    def _masked(self, ending: Ending, failure: CallRefused | None = None, dropped: tuple[str, ...] = ()) -> Exchange:
        keys = self._policy.keys + self._call.secrets
        if self._route:
            # The request that is kept may be one for a target that never had the caller's key.
            keys += keys_in(self._call.headers, self._call.path)
        return mask(self._tape.completing(self._exchange, ending, failure, dropped), keys)

    def _keep(self, ending: Ending, failure: CallRefused | None = None, dropped: tuple[str, ...] = ()) -> None:
        """Mask, charge and spool the exchange, the first time only."""
        if self._kept is not None:
            return
        self._exchange = self._masked(ending, failure, dropped)
        if self._admission:
            self._policy.budgets.charge(self._admission, self._exchange)
        self._kept = keep(self._exchange, self._capture, self._policy, self._gateway.recorder)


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
