"""What all of a process's clients for one project share: its settings as they are now, and one spool."""

import atexit
import logging
import os
import threading
from pathlib import Path

from msgspec.structs import replace

from playhead.client.take import PendingCall, unfinished
from playhead.exchange import CallerRequest, Headers, Labels
from playhead.gateway.body import plain_body, too_large
from playhead.gateway.budgets import Admission, RelayedRequest, RelayMeter, refusal_by
from playhead.gateway.budgets.admission import Decision
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.labels import labels_of
from playhead.gateway.legs import LazyRequest
from playhead.gateway.places import place_of
from playhead.gateway.policy import GatewayConfig, files_behind
from playhead.gateway.prompting import has_playhead_field
from playhead.gateway.recorder import Recorder
from playhead.settings import Settings
from playhead.settings.providers import BUILT_IN, GATEWAY_VARIABLE
from playhead.settings.watch import Watcher
from playhead.wire import WireApi
from playhead.wire.documents import dump

log = logging.getLogger("playhead")

_SDK_HEADERS = ("x-stainless-lang", "x-goog-api-client")

_desks: dict[Path, "ClientRecorder"] = {}


def desk_for(settings: Settings) -> "ClientRecorder":
    """Some applications make a client for each request, and should not get a spool file for each."""
    desk = _desks.get(place := settings.file or settings.root)
    if desk is None or desk.settings != settings:
        desk = _desks[place] = ClientRecorder(settings)
    return desk


class ClientRecorder:
    """Safe across threads, event loops and `fork`."""

    def __init__(self, settings: Settings) -> None:
        self._policy = GatewayConfig(settings)
        self._watcher = Watcher(settings, accept=self._accept, also=files_behind)
        self._gateways: frozenset[str] = frozenset()
        self._asked: frozenset[str] = frozenset()
        # A parent's recorder stays in its child, unused: to free it would let go of the parent's spool file.
        self._by_process = {os.getpid(): (threading.RLock(), Recorder(settings))}

    @property
    def settings(self) -> Settings:
        return self._policy.settings

    def is_gateway(self, url: str) -> bool:
        """Whether a call to this URL will be recorded where it goes."""
        known = os.environ.get(GATEWAY_VARIABLE), self.settings.server.public_url, *self._gateways
        return any(url.startswith(f"{gateway.rstrip('/')}/") for gateway in known if gateway)

    def may_be_gateway(self, origin: str, url: str) -> bool:
        """Whether a URL's host is still to be asked, since no settings file calls it a provider."""
        if origin in self._asked or self.is_gateway(url):
            return False
        place = place_of(url, self.settings)
        # An SDK's base-URL variable, which a built-in provider follows, is also how an application reaches a gateway.
        variables = BUILT_IN[place.provider].url_variables if place.provider in BUILT_IN else ()
        from_environment = any(os.environ.get(name, "").strip().rstrip("/") == place.base_url for name in variables)
        return from_environment or place.provider not in self.settings.providers

    def note_host(self, origin: str, *, is_gateway: bool) -> None:
        self._asked |= {origin}
        if is_gateway:
            self._gateways |= {origin}

    def found_gateway(self, origin: str) -> None:
        self.note_host(origin, is_gateway=True)
        log.warning(
            "%s is a Playhead gateway, so recording is left to it. It did not get this call's labels or prompt. "
            "Set %s to its address, and it always will.",
            origin,
            GATEWAY_VARIABLE,
        )

    def current_policy(self) -> GatewayConfig:
        with self._own()[0]:
            self._watcher.current()
            return self._policy

    def prepare(self, api: WireApi | None, method: str, url: str, headers: Headers, body: bytes) -> "Outgoing":
        """Raises `CallRefused` if the request's prompt cannot be had."""
        policy = self.current_policy()
        provider, base_url, path = place_of(url, policy.settings)
        labels, limit = labels_of(headers, None), policy.settings.server.max_body_bytes
        outgoing = Outgoing(policy, self._own()[1], RelayedRequest(method, provider, base_url, path, body))
        if api:
            call = Call(api=api, provider=provider, path=path, headers=headers, body=body, labels=labels)
            try:
                plain = plain_body(call, limit)
                if len(plain) > limit:
                    raise too_large(limit)
            except CallRefused as refusal:
                log.error("A call is NOT recorded. %s", refusal)
                if has_playhead_field(body):
                    rendered = policy.prompting.apply(call, body)
                    outgoing.relayed = outgoing.relayed._replace(path=rendered.path, body=rendered.body)
            else:
                outgoing.set_call(prompted := policy.prompting.apply(call, plain), plain, prompted.body is body)
                return outgoing
        elif has_playhead_field(body):
            outgoing.relayed = outgoing.relayed._replace(body=policy.prompting.for_relay(provider, path, body))
        # The client may also serve for requests that have nothing to do with models.
        is_for_provider = (
            api or provider in policy.settings.providers or any(name in _SDK_HEADERS for name, _ in headers)
        )
        if policy.budgets and is_for_provider:
            outgoing.set_metered(labels, headers)
        return outgoing

    def close(self) -> None:
        if own := self._by_process.get(os.getpid()):
            own[1].close()
            self._policy.budgets.flush()

    def _own(self) -> tuple["threading.RLock", Recorder]:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(
            pid, (threading.RLock(), Recorder(self.settings))
        )

    def _accept(self, settings: Settings) -> Settings:
        self._policy = GatewayConfig(settings)
        return settings


class Outgoing:
    """A request that is ready to send, once its `decision` by the budgets is made, if it has one."""

    def __init__(self, policy: GatewayConfig, recorder: Recorder, relayed: RelayedRequest) -> None:
        self.relayed, self.asked_path = relayed, relayed.path
        self.call: Call | None = None
        """None for a request that leaves no record."""
        self.decision: Decision | None = None
        self._policy, self._recorder = policy, recorder
        self._plain, self._metered = b"", False

    def set_call(self, call: Call, plain: bytes, unchanged: bool) -> None:
        self.call, self._plain = call, plain if unchanged else call.body
        if self._policy.budgets:
            self.decision = self._policy.budgets.for_call(call, LazyRequest(call, self._plain).conversation)

    def set_metered(self, labels: Labels, headers: Headers) -> None:
        if self.relayed.may_cost:
            self.decision = self._policy.budgets.for_relayed(self.relayed, labels, headers)
        self._metered = bool(self.decision or self.relayed.job)

    def follow(self, admission: Admission) -> None:
        """Raises `CallRefused` if a downgrade would need another provider."""
        if self.call and admission.downgrade:
            self._downgrade(self.call, admission.downgrade, admission.warnings[0])

    def begin(self, admission: Admission) -> PendingCall | RelayMeter | None:
        """What is to be told of the reply."""
        policy = self._policy
        if self.call is None:
            limit = policy.settings.server.max_body_bytes
            return RelayMeter(policy.budgets, admission, self.relayed, limit) if self._metered else None
        return PendingCall(self.call, self._plain, self.relayed.base_url, policy, self._recorder, admission)

    def record_refusal(self, refusal: CallRefused) -> None:
        if self.call:
            take = PendingCall(self.call, self._plain, self.relayed.base_url, self._policy, self._recorder, Admission())
            take.end("refused", refusal)

    def _downgrade(self, call: Call, route: str, reason: str) -> None:
        """The client has only its SDK's address and key, so only the model can change."""
        places = self._policy.settings.routes[route].places
        if (model := next((model for provider, model in places if provider == call.provider), None)) is None:
            raise refusal_by(f"{reason} The route {route!r} has no target at {call.provider!r} to use instead.")
        request = LazyRequest(call, self._plain)
        path, document = call.api.with_model(call.path, request.document or {}, model)
        asked = call.asked or CallerRequest(api=call.api.name, path=call.path, body=self._plain)
        headers = tuple([pair for pair in call.headers if pair[0] != "content-encoding"])
        self._plain = dump(document)
        self.call = replace(
            call, path=path, headers=headers, body=self._plain, asked=asked, requested_model=request.model
        )


@atexit.register
def _finish() -> None:
    for take in list(unfinished):
        take.left()
    for desk in list(_desks.values()):
        desk.close()
