"""The gateway, and how it handles one call: admit it, try its targets in order, and record it."""

import asyncio
import time

from msgspec.structs import replace

from playhead.errors import Untranslatable
from playhead.exchange import CallerRequest, Ending, Exchange, Headers, new_id
from playhead.gateway.budgets.costs import RelayedRequest
from playhead.gateway.budgets.limits import Admission, RelayMeter, decide
from playhead.gateway.call import NOBODY, Call, Caller, CallRefused, Received, Target
from playhead.gateway.config import GatewayConfig, list_watched_files
from playhead.gateway.content_encoding import plain_body
from playhead.gateway.credentials import authorize
from playhead.gateway.credentials.aws_caller import in_callers_region
from playhead.gateway.credentials.request import Authorized, Unauthorized
from playhead.gateway.headers import ID_HEADER, for_caller, for_caller_of_another_api, for_provider, labels_of
from playhead.gateway.recorder import Counts, Recorder
from playhead.gateway.relay import Relay
from playhead.gateway.response_buffer import ResponseBuffer
from playhead.gateway.routing import Router, TargetFailure, find_failure
from playhead.gateway.translating_relay import TranslatingRelay
from playhead.gateway.upstream import UpstreamClient, UpstreamFailure, UpstreamResponse
from playhead.gateway.upstream_request import LazyRequest, UpstreamRequest
from playhead.record import Attempt
from playhead.settings import ProviderSettings, Settings
from playhead.settings.watch import Adjust, Watcher
from playhead.spans import ToolResults
from playhead.store.capture_rules import parse_capture_header, pick_stricter
from playhead.wire.masking.credentials import caller_key, keys_in
from playhead.wire.masking.mask import mask
from playhead.wire.parse import read_exchange
from playhead.wire.retry import is_unsupported, parse_retry_after
from playhead.wire.translate.streams import ReplyTranslator


class CallHandler:
    """Handles one call from its admission to its record.

    It holds the bodies, so nothing that it keeps may refer back to it: a cycle would keep them past the call.
    """

    _exchange: Exchange

    def __init__(self, gateway: "Gateway", config: GatewayConfig, request: LazyRequest, caller: Caller) -> None:
        self._gateway, self._config, self._request, self._caller = gateway, config, request, caller
        self._call = call = request.call
        self._id, self._started_us, self._began = new_id(), time.time_ns() // 1000, time.perf_counter_ns()
        self._limit = config.settings.server.max_body_bytes
        self._own_headers: Headers = ((ID_HEADER, self._id),)
        self._route = call.route
        self._targets_left: list[Target] = [call.target] if call.target else []
        self._attempts: tuple[Attempt, ...] = ()
        self._notes: tuple[str, ...] = ()
        self._secrets = call.secrets
        self._admission: Admission | None = None
        self._exchange: Exchange
        self._was_written: bool | None = None
        self._capture = parse_capture_header(call.headers)

    async def run(self) -> Exchange:
        """Try the call's targets in turn until one answers, and return the exchange that was recorded."""
        try:
            outgoing: UpstreamRequest | None = await self._choose_first_request()
        except CallRefused as refusal:
            if self._call.origin.kind == "call" and self._call.provider in self._config.settings.providers:
                self._begin_exchange(self._request.for_own_provider())
                self._write_once("refused", refusal)
                refusal.headers += self._own_headers
            raise
        while outgoing:
            outgoing = await self._try_target(outgoing)
        return self._exchange

    async def _choose_first_request(self) -> UpstreamRequest:
        """Apply budgets and routes, and return the request for the first target."""
        config, request, routes = self._config, self._request, self._config.settings.routes
        if self._call.routable and routes and request.model in routes:
            self._route = request.model
        downgrade = await self._admit() if config.budgets else None
        if downgrade:
            self._route, self._targets_left = downgrade, []
        if self._route:
            self._queue_route(self._route, "budget_downgrade" if downgrade else None)
        if not self._targets_left:
            return request.for_no_target(self._provider_of(Target(self._call.provider)))
        if outgoing := self._take_next_request():
            return outgoing
        raise CallRefused(400, "untranslatable", f"No target can take this request. {' '.join(self._notes)}")

    async def _admit(self) -> str | None:
        """Ask the budgets, and return the route to use instead if one of them names it."""
        self._admission = admission = await self._config.budgets.admit(self._call, self._request.conversation)
        self._notes += admission.warnings
        self._own_headers += admission.headers
        return admission.downgrade

    def _queue_route(self, name: str, reason: str | None) -> None:
        if (route := self._config.settings.routes.get(name)) is None:
            raise CallRefused(
                404, "unknown_route", f"There is no route {name!r}. Add it under [routes] in playhead.toml."
            )
        first = self._targets_left[:1]
        for target in self._gateway.router.targets(name, route, self._request, self._config.snapshot.prices):
            if not first:
                self._targets_left.append(target._replace(reason=reason or target.reason))
            elif (target.provider, target.model) != (first[0].provider, first[0].model or self._request.model):
                self._targets_left.append(target._replace(reason="failover"))

    def _take_next_request(self) -> UpstreamRequest | None:
        while self._targets_left:
            target = self._targets_left.pop(0)
            try:
                return self._request.for_target(target, self._provider_of(target))
            except Untranslatable as error:
                self._notes += (f"{target.provider}/{target.model} was passed over: {error}",)
        return None

    async def _try_target(self, outgoing: UpstreamRequest) -> UpstreamRequest | None:
        """Send a request and relay its reply. If its target fails, return the request for the next target instead."""
        self._begin_exchange(outgoing)
        provider, began, reply = self._provider_of(outgoing.target).for_path(outgoing.path), time.perf_counter(), None
        translated = outgoing.api is not self._call.api
        try:
            sent = await self._authorize(outgoing, provider)
            reply = await self._gateway.upstream.open("POST", provider, sent.path, sent.headers, outgoing.body)
            self._buffer.start(reply.status, reply.headers)
            translating = self._make_translating_relay(outgoing, reply) if translated else None
            if self._route:
                if translating and reply.status < 300:
                    fault = await translating.find_failure()
                else:
                    fault = await find_failure(reply, outgoing.api, self._limit if translated else 1)
                if fallback := self._find_fallback(outgoing, fault, began, reply):
                    return fallback
            if sent.advice and reply.status in (401, 403):
                await self._explain_refusal(reply, sent.advice)
            elif translating:
                headers = for_caller_of_another_api(reply.headers) + self._own_headers
                await translating.run(self._caller, headers, self._record)
            else:
                relay = Relay(outgoing.api, reply, self._buffer, self._caller, self._record, self._write_draft)
                await relay.run(for_caller(reply.headers) + self._own_headers, self._call.headers)
        except UpstreamFailure as failure:
            fault = TargetFailure(None, failure.code, str(failure))
            if self._route and not reply and (fallback := self._find_fallback(outgoing, fault, began)):
                return fallback
            self._record("broken" if reply else "unanswered", failure)
            await self._caller.refuse(failure, self._call.api, self._own_headers)
        except asyncio.CancelledError:
            self._write_once("abandoned")
            raise
        finally:
            if reply:
                reply.close()
        return None

    def _find_fallback(
        self,
        outgoing: UpstreamRequest,
        fault: TargetFailure | None,
        began: float,
        reply: UpstreamResponse | None = None,
    ) -> UpstreamRequest | None:
        """Note how a target did and, if it failed, return the request for another."""
        router, route, target = self._gateway.router, self._config.settings.routes[self._route or ""], outgoing.target
        seconds = time.perf_counter() - began
        if fault is None:
            if reply and reply.status < 300:
                router.note_success(target, route, self._request, seconds)
            return None
        if not fault.is_refusal:
            wait_s = parse_retry_after(reply.headers, fault.error, time.time()) if reply else None
            router.note_failure(target, route, wait_s)
        elif not (outgoing.api is not self._call.api or outgoing.dropped or is_unsupported(fault.error)):
            return None
        hazards = self._call.api.hazards(self._request.document or {}) if fault.may_have_acted else ()
        if any(hazard.side_effect for hazard in hazards) or (fallback := self._take_next_request()) is None:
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
        return fallback

    async def _explain_refusal(self, reply: UpstreamResponse, advice: str) -> None:
        """Record a provider's refusal of credentials, and give the caller its cause, which only Playhead knows."""
        while not reply.finished:
            self._buffer.add(await reply.read())
        refusal = CallRefused(reply.status, "no_credentials", advice)
        self._record("complete", refusal)
        await self._caller.refuse(refusal, self._call.api, self._own_headers)

    def _make_translating_relay(self, outgoing: UpstreamRequest, reply: UpstreamResponse) -> TranslatingRelay | None:
        """Return what gives a reply to the caller in the caller's own API, unless there is no caller."""
        if self._caller is NOBODY:
            return None
        call, asked, created = self._call, self._request.document or {}, self._started_us // 1_000_000
        translator = ReplyTranslator(outgoing.api, call.api, call.path, asked, reply.status, created)
        return TranslatingRelay(outgoing.api, reply, self._buffer, translator)

    def _provider_of(self, target: Target) -> ProviderSettings:
        call, provider = self._call, self._config.provider(target.provider)
        if target.provider != call.provider:
            return in_callers_region(provider, (), f"/{target.model}")
        return in_callers_region(provider.in_region(call.region), call.headers, call.path)

    async def _authorize(self, outgoing: UpstreamRequest, provider: ProviderSettings) -> Authorized:
        """Give a request its credentials, and note them in its record, where they will be masked."""
        call = self._call
        key_header = call.key_header if outgoing.target.provider == call.provider else None
        is_own = call.origin.kind != "call" or self._route is not None
        request = Unauthorized(
            "POST", outgoing.path, outgoing.headers, outgoing.body, key_header, is_own, call.received
        )
        sent = await authorize(request, provider)
        self._secrets += sent.secrets
        self._exchange = replace(
            self._exchange, path=sent.path, request_headers=sent.headers, key_header=sent.key_header
        )
        return sent

    def _begin_exchange(self, outgoing: UpstreamRequest) -> None:
        """Start the record of a request."""
        call, request, target = self._call, self._request, outgoing.target
        asked = call.asked
        if (
            asked is None
            and call.origin.kind == "call"
            and (outgoing.plain is not request.plain or outgoing.path != call.path)
        ):
            asked = CallerRequest(api=call.api.name, path=call.path, body=request.plain)
        self._exchange = Exchange(
            id=self._id,
            started_us=self._started_us,
            api=outgoing.api.name,
            provider=target.provider,
            base_url=self._provider_of(target).for_path(outgoing.path).base_url,
            path=outgoing.path,
            request_headers=outgoing.headers,
            request=outgoing.plain,
            key_header=caller_key(outgoing.headers, outgoing.path),
            labels=call.labels,
            origin=call.origin,
            requested_model=call.requested_model or (call.route or request.model if self._route else None),
            routing_reason=target.reason,
            failed_attempts=self._attempts,
            route=self._route,
            asked=asked,
            dropped=outgoing.dropped,
            prompt=call.prompt,
            snapshot=self._config.snapshot_id(),
            notes=self._notes,
        )
        self._buffer = ResponseBuffer(self._limit, self._began)
        self._decide_capture()

    def _decide_capture(self) -> None:
        """Apply the capture rules to the request as it came and as it is sent, since translation can drop its user."""
        rules, exchange = self._config.capture, self._exchange
        if rules and exchange.origin.kind == "call":
            sent = read_exchange(exchange).record
            user = sent.user or self._request.conversation.user
            for record in (replace(sent, user=user), replace(sent, user=user, api=self._call.api.name)):
                self._capture = pick_stricter(self._capture, rules.level_of(record))
        if self._capture == "nothing":
            self._own_headers = tuple([pair for pair in self._own_headers if pair[0] != ID_HEADER])

    def _record(self, ending: Ending, failure: CallRefused | None, dropped: tuple[str, ...] = ()) -> None:
        """Write the record. If that fails and recording is required, raise so that the caller does not get the rest."""
        self._write_once(ending, failure, dropped)
        if not self._was_written and self._config.settings.server.require_recording:
            raise self._gateway.recorder.make_refusal()

    def _write_draft(self) -> None:
        """Put the record on disk as it stands. If a draft cannot be written, this is the final record."""
        self._buffer.note_open_end()
        masked = self._mask_exchange("complete")
        if not self._gateway.recorder.write(masked, self._capture, self._config.snapshot.prices, draft=True):
            self._record("complete", None)

    def _mask_exchange(
        self, ending: Ending, failure: CallRefused | None = None, dropped: tuple[str, ...] = ()
    ) -> Exchange:
        keys = self._config.keys + self._secrets
        if self._route:
            # The request that is kept may be one for a target that never had the caller's key.
            keys += keys_in(self._call.headers, self._call.path)
        return mask(self._buffer.complete_exchange(self._exchange, ending, failure, dropped), keys)

    def _write_once(self, ending: Ending, failure: CallRefused | None = None, dropped: tuple[str, ...] = ()) -> None:
        """Mask, charge and spool the exchange, the first time only."""
        if self._was_written is not None:
            return
        self._exchange = self._mask_exchange(ending, failure, dropped)
        if self._admission:
            self._config.budgets.charge(self._admission, self._exchange)
        self._was_written = self._gateway.recorder.write(self._exchange, self._capture, self._config.snapshot.prices)


class Gateway:
    """Makes calls to providers and records them. It belongs to the event loop of its first call, until it is closed.

    `via` marks its requests, so that a loop can be noticed. `adjust` is applied to the settings after each edit.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        via: str | None = None,
        adjust: Adjust | None = None,
        counts: Counts | None = None,
    ) -> None:
        self.recorder = Recorder(settings, counts)
        self.router = Router()
        self.tools: ToolResults | None = None
        """If set, marked tools do not run, and get their results from here."""
        self.watcher = Watcher(settings, accept=self._accept, also=list_watched_files)
        self._config = GatewayConfig(settings)
        self.upstream = UpstreamClient(via)
        self._adjust = adjust

    async def aclose(self) -> None:
        # Calls that were just cancelled need one turn of the loop to write their records.
        await asyncio.sleep(0)
        await self.upstream.close()
        self.recorder.close()
        self._config.budgets.flush()

    @property
    def settings(self) -> Settings:
        return self._config.settings

    @property
    def config(self) -> GatewayConfig:
        return self._config

    def refresh(self) -> Settings:
        """Take up any edit to the settings. An experiment never calls this, so that its recipe holds still."""
        return self.watcher.current()

    async def send(self, call: Call, caller: Caller = NOBODY) -> Exchange:
        """Make a call and record it, however it ends. Cancelling this ends the call upstream too.

        Raises CallRefused for a call that Playhead itself will not make or finish; a provider's failure is a record.
        """
        config = self._config
        plain = plain_body(call, config.settings.server.max_body_bytes)
        if config.settings.server.require_recording:
            self.recorder.require_working()
        prompted = config.prompting.apply(call, plain)
        request = LazyRequest(
            prompted, plain if prompted.body is call.body else prompted.body, is_relayed=caller is not NOBODY
        )
        return await CallHandler(self, config, request, caller).run()

    async def pass_through(
        self,
        method: str,
        name: str,
        path: str,
        headers: Headers,
        body: bytes,
        caller: Caller,
        session: str | None = None,
        received: Received | None = None,
    ) -> None:
        """Relay a request to one of a provider's other endpoints. It keeps to budgets, but leaves no record."""
        config, meter, admission = self._config, None, Admission()
        provider = in_callers_region(config.provider(name), headers, path).for_path(path)
        body = config.prompting.for_relay(name, path, body)
        request = RelayedRequest(method, name, provider.base_url, path, body)
        if config.budgets and (request.may_cost or request.job):
            if request.may_cost:
                admission = await decide(config.budgets.for_relayed(request, labels_of(headers, session), headers))
            meter = RelayMeter(config.budgets, admission, request, config.settings.server.max_body_bytes)
        self.recorder.count_relayed(method, name, path)
        reply = None
        try:
            sent = await authorize(Unauthorized(method, path, for_provider(headers), body, received=received), provider)
            reply = await self.upstream.open(method, provider, sent.path, sent.headers, body)
            if meter:
                meter.buffer.start(reply.status, reply.headers)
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
        self._config = GatewayConfig(self._adjust(settings) if self._adjust else settings)
        return self.settings
