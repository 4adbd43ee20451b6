"""Record the calls that the HTTP clients of this process make."""

import atexit
import contextlib
import logging
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from playhead.exchange import CallerRequest, Ending, Exchange, Headers, Labels, header, new_id
from playhead.gateway.budgets.costs import RelayedRequest
from playhead.gateway.budgets.limits import Admission, Decision, RelayMeter, refusal_by
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.config import GatewayConfig, list_watched_files
from playhead.gateway.content_encoding import plain_body, too_large
from playhead.gateway.headers import for_provider, labels_of
from playhead.gateway.prompts import has_playhead_field
from playhead.gateway.recorder import Recorder
from playhead.gateway.response_buffer import HOLD_S, ResponseBuffer, TerminalDetector
from playhead.gateway.upstream_request import LazyRequest
from playhead.gateway.urls import place_of
from playhead.settings import Settings
from playhead.settings.providers import BUILT_IN, GATEWAY_VARIABLE
from playhead.settings.watch import Watcher
from playhead.spans import ToolSpan
from playhead.spool.drafts import DRAFT_S
from playhead.store.capture_rules import parse_capture_header, pick_stricter
from playhead.wire import WireApi
from playhead.wire.json_values import dump
from playhead.wire.masking.credentials import caller_key
from playhead.wire.masking.mask import mask
from playhead.wire.parse import read_exchange

_BEFORE_THE_REPLY = {
    "ConnectTimeout": ("connect_timeout", "did not accept a connection in time"),
    "PoolTimeout": ("connect_timeout", "was not called: none of the client's connections came free in time"),
    "TimeoutException": ("upstream_timeout", "gave no answer within the client's timeout"),
    "ProxyError": ("proxy_error", "could not be reached through the proxy"),
    "ConnectError": ("connection_failed", "could not be reached"),
    "LocalProtocolError": ("invalid_header", "was not called: the request is not valid HTTP"),
}
_LOST = "connection_lost", "closed the connection without an answer"
_DURING_THE_REPLY = {"TimeoutException": ("stream_timeout", "sent nothing more within the client's timeout")}
_BROKEN = "connection_lost", "lost its connection during its reply"
_TLS = "tls_error", "failed the TLS handshake, or has a certificate that is not trusted"

log = logging.getLogger("playhead")

unfinished: set["PendingCall"] = set()
"""The calls of this process that are still to be recorded."""

_SDK_HEADERS = ("x-stainless-lang", "x-goog-api-client")

_recorders: dict[Path, "ClientRecorder"] = {}


def describe_failure(error: Exception, base_url: str, *, answered: bool) -> CallRefused:
    """Describe an HTTP error for the record. Errors are told apart by class name, which httpx and httpx2 share."""
    known, otherwise = (_DURING_THE_REPLY, _BROKEN) if answered else (_BEFORE_THE_REPLY, _LOST)
    code, fault = next((known[kind.__name__] for kind in type(error).__mro__ if kind.__name__ in known), otherwise)
    if code == "connection_failed" and _is_about_tls(error):
        code, fault = _TLS
    return CallRefused(502, code, f"The provider at {base_url} {fault}.")


def _is_about_tls(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, ssl.SSLError) or _is_about_tls(error.__context__))


@contextlib.contextmanager
def log_errors() -> Iterator[None]:
    """Log a failure to record in place of raising it. Only its kind is named, since its words may quote a key."""
    try:
        yield
    except Exception as error:
        log.error("A call was NOT recorded: Playhead failed with %s.", type(error).__name__)


class PendingCall:
    """Buffers one response, and writes its record once, when the call ends or fails. Any thread may end it."""

    def __init__(
        self, call: Call, plain: bytes, base_url: str, config: GatewayConfig, recorder: Recorder, admission: Admission
    ) -> None:
        """`plain` is the call's body without its content coding."""
        self.call, self._config, self._recorder = call, config, recorder
        self._admission = admission
        self._exchange = Exchange(
            id=new_id(),
            started_us=time.time_ns() // 1000,
            api=call.api.name,
            provider=call.provider,
            base_url=base_url,
            path=call.path,
            request_headers=for_provider(call.headers),
            request=plain,
            key_header=caller_key(call.headers, call.path),
            labels=call.labels,
            requested_model=call.requested_model,
            routing_reason="budget_downgrade" if admission.downgrade else "direct",
            notes=admission.warnings,
            asked=call.asked,
            prompt=call.prompt,
            snapshot=config.snapshot_id(),
        )
        self._capture = parse_capture_header(call.headers)
        if config.capture:
            self._capture = pick_stricter(self._capture, config.capture.level_of(read_exchange(self._exchange).record))
        self._buffer = ResponseBuffer(config.settings.server.max_body_bytes, time.perf_counter_ns())
        self._detector: TerminalDetector | None = None
        self._timer: threading.Timer | None = None
        self._saw_marker = False
        self._lock, self._pid = threading.RLock(), os.getpid()
        unfinished.add(self)

    @property
    def id(self) -> str | None:
        return None if self._capture == "nothing" else self._exchange.id

    def start(self, status: int, headers: Headers) -> None:
        self._buffer.start(status, headers)
        if "json" not in (header(headers, "content-type") or ""):
            self._detector = TerminalDetector(self.call.api)

    def add(self, data: bytes) -> None:
        """Buffer the next bytes as they came over the wire."""
        with self._lock:
            if self not in unfinished:
                return
            plain = self._buffer.add(data)
            if self._detector and self._detector.find(plain) is not None:
                self._saw_marker = True
                if self.call.api.ends_at_terminal:
                    # More may follow the terminal event, but the caller may also neither read on nor close the stream.
                    self._schedule(HOLD_S, self._write_draft)

    def add_whole(self, status: int, headers: Headers, plain: bytes) -> None:
        """Record a response that a transport has already read and decoded."""
        self._buffer.status, self._buffer.headers = status, headers
        self._buffer.add(plain)
        self.end("complete")

    def fail(self, error: BaseException) -> None:
        """Record what the transport raised, which may be a cancellation."""
        if not isinstance(error, Exception):
            return self.abandon()
        answered = self._buffer.status is not None
        failure = describe_failure(error, self._exchange.base_url, answered=answered)
        return self.end("broken" if answered else "unanswered", failure)

    def absorb_error(self, error: BaseException) -> bool:
        """Record an error in reading. Return True if it came after the terminal event, and so is no failure."""
        with self._lock:
            is_whole = isinstance(error, Exception) and self.call.api.ended_well(self._buffer.body)
            if is_whole:
                self._buffer.note_lost_end()
                self.end("complete")
        if not is_whole:
            self.fail(error)
        return is_whole

    def abandon(self) -> None:
        """Record that the caller reads no more. SDKs stop at a stream's terminal event, and that call is complete."""
        if self not in unfinished:
            return
        api, is_over = self.call.api, False
        if self._saw_marker:
            answer = api.read_response(self._buffer.body, 200)
            # In an API without a terminal event, a finish reason is the last that a caller waits for.
            is_over = answer.error is not None or (answer.terminated if api.ends_at_terminal else answer.whole)
        self.end("complete" if is_over else "abandoned")

    def finish(self) -> None:
        """Record that the provider has ended its response."""
        self._buffer.is_open = False
        self.end("complete")

    def end(self, ending: Ending, failure: CallRefused | None = None) -> None:
        # A forked child inherits its parent's calls, and perhaps a lock that no thread of its own will release.
        if self._pid != os.getpid():
            return
        with self._lock:
            if self not in unfinished:
                return
            self.drop()
            with log_errors():
                self._write(ending, failure)

    def drop(self) -> None:
        """Write no record after this."""
        unfinished.discard(self)
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _write(self, ending: Ending, failure: CallRefused | None, *, draft: bool = False) -> bool:
        exchange = mask(self._buffer.complete_exchange(self._exchange, ending, failure, ()), self._config.keys)
        if self._admission.forecast and not draft:
            self._config.budgets.charge(self._admission, exchange)
        return self._recorder.write(exchange, self._capture, self._config.snapshot.prices, draft=draft)

    def _write_draft(self) -> None:
        """Put the record on disk as it stands, and keep whatever else the caller reads for a while."""
        with self._lock, log_errors():
            if self in unfinished and self._detector and self._detector.confirms(self._buffer.body):
                self._detector = None
                self._buffer.note_open_end()
                wait_s = DRAFT_S if self._write("complete", None, draft=True) else 0
                self._schedule(wait_s, lambda: self.end("complete"))

    def _schedule(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer = threading.Timer(seconds, action)
        timer.daemon = True
        try:
            timer.start()
        except RuntimeError:  # There are no threads to be had, or Python is shutting down.
            action()


def recorder_for(settings: Settings) -> "ClientRecorder":
    """Return the one recorder for these settings, so that making a client per request makes no spool file for each."""
    recorder = _recorders.get(where := settings.file or settings.root)
    if recorder is None or recorder.settings != settings:
        recorder = _recorders[where] = ClientRecorder(settings)
    return recorder


class ClientRecorder:
    """Records the calls of every `http_client()` in this process. It is safe across threads, event loops and forks."""

    def __init__(self, settings: Settings) -> None:
        self._config = GatewayConfig(settings)
        self._watcher = Watcher(settings, accept=self._accept, also=list_watched_files)
        self._gateways: frozenset[str] = frozenset()
        self._asked: frozenset[str] = frozenset()
        # A parent's recorder stays in its child, unused: to free it would let go of the parent's spool file.
        self._by_process = {os.getpid(): (threading.RLock(), Recorder(settings))}

    @property
    def settings(self) -> Settings:
        return self._config.settings

    def is_gateway(self, url: str) -> bool:
        """Whether a call to this URL will be recorded where it goes."""
        known = os.environ.get(GATEWAY_VARIABLE), self.settings.server.public_url, *self._gateways
        return any(url.startswith(f"{gateway.rstrip('/')}/") for gateway in known if gateway)

    def may_be_gateway(self, origin: str, url: str) -> bool:
        """Whether a URL's host is still to be asked, since no settings file calls it a provider."""
        if origin in self._asked or self.is_gateway(url):
            return False
        where = place_of(url, self.settings)
        # An SDK's base-URL variable, which a built-in provider follows, is also how an application reaches a gateway.
        variables = BUILT_IN[where.provider].url_variables if where.provider in BUILT_IN else ()
        from_environment = any(os.environ.get(name, "").strip().rstrip("/") == where.base_url for name in variables)
        return from_environment or where.provider not in self.settings.providers

    def note_host(self, origin: str, *, is_gateway: bool) -> None:
        self._asked |= {origin}
        if is_gateway:
            self._gateways |= {origin}

    def note_late_gateway(self, origin: str) -> None:
        self.note_host(origin, is_gateway=True)
        log.warning(
            "%s is a Playhead gateway, so recording is left to it. It did not get this call's labels or prompt. "
            "Set %s to its address, and it always will.",
            origin,
            GATEWAY_VARIABLE,
        )

    def current_config(self) -> GatewayConfig:
        with self._for_this_process()[0]:
            self._watcher.current()
            return self._config

    def prepare(self, api: WireApi | None, method: str, url: str, headers: Headers, body: bytes) -> "OutgoingRequest":
        """Render a request's prompt and find its budgets. Raises `CallRefused` if the prompt cannot be rendered."""
        config = self.current_config()
        provider, base_url, path = place_of(url, config.settings)
        labels, limit = labels_of(headers, None), config.settings.server.max_body_bytes
        outgoing = OutgoingRequest(
            config, self._for_this_process()[1], RelayedRequest(method, provider, base_url, path, body)
        )
        if api:
            call = Call(api=api, provider=provider, path=path, headers=headers, body=body, labels=labels)
            try:
                plain = plain_body(call, limit)
                if len(plain) > limit:
                    raise too_large(limit)
            except CallRefused as refusal:
                log.error("A call is NOT recorded. %s", refusal)
                if has_playhead_field(body):
                    rendered = config.prompting.apply(call, body)
                    outgoing.relayed = outgoing.relayed._replace(path=rendered.path, body=rendered.body)
            else:
                prompted = config.prompting.apply(call, plain)
                outgoing.set_call(prompted, plain if prompted.body is body else prompted.body)
                return outgoing
        elif has_playhead_field(body):
            outgoing.relayed = outgoing.relayed._replace(body=config.prompting.for_relay(provider, path, body))
        # The client may also serve for requests that have nothing to do with models.
        is_for_provider = (
            api or provider in config.settings.providers or any(name in _SDK_HEADERS for name, _ in headers)
        )
        if config.budgets and is_for_provider:
            outgoing.set_metered(labels, headers)
        return outgoing

    def write_span(self, span: ToolSpan, headers: Headers) -> None:
        self._for_this_process()[1].write_span(span, headers, self.current_config())

    def close(self) -> None:
        if own := self._by_process.get(os.getpid()):
            own[1].close()
            self._config.budgets.flush()

    def _for_this_process(self) -> tuple["threading.RLock", Recorder]:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(
            pid, (threading.RLock(), Recorder(self.settings))
        )

    def _accept(self, settings: Settings) -> Settings:
        self._config = GatewayConfig(settings)
        return settings


class OutgoingRequest:
    """A request that is ready to send once the budgets have made their `decision`, if it needs one."""

    def __init__(self, config: GatewayConfig, recorder: Recorder, relayed: RelayedRequest) -> None:
        self.relayed, self.asked_path = relayed, relayed.path
        self.call: Call | None = None
        """None for a request that leaves no record."""
        self.decision: Decision | None = None
        self._config, self._recorder = config, recorder
        self._plain, self._metered = b"", False

    def set_call(self, call: Call, plain: bytes) -> None:
        self.call, self._plain = call, plain
        if self._config.budgets:
            self.decision = self._config.budgets.for_call(call, LazyRequest(call, plain).conversation)

    def set_metered(self, labels: Labels, headers: Headers) -> None:
        if self.relayed.may_cost:
            self.decision = self._config.budgets.for_relayed(self.relayed, labels, headers)
        self._metered = bool(self.decision or self.relayed.job)

    def apply_downgrade(self, admission: Admission) -> None:
        """Use a cheaper route's model if a budget says so. Raises `CallRefused` if it has none at this provider.

        The client has only its SDK's address and key, so nothing but the model can change.
        """
        if not ((call := self.call) and (route := admission.downgrade)):
            return
        reason = admission.warnings[0]
        places = self._config.settings.routes[route].places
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

    def begin(self, admission: Admission) -> PendingCall | RelayMeter | None:
        """Return what will follow the response: a record in the making, a meter for budgets, or nothing."""
        config = self._config
        if self.call is None:
            limit = config.settings.server.max_body_bytes
            return RelayMeter(config.budgets, admission, self.relayed, limit) if self._metered else None
        return PendingCall(self.call, self._plain, self.relayed.base_url, config, self._recorder, admission)

    def record_refusal(self, refusal: CallRefused) -> None:
        if self.call:
            pending = PendingCall(
                self.call, self._plain, self.relayed.base_url, self._config, self._recorder, Admission()
            )
            pending.end("refused", refusal)


@atexit.register
def _record_unfinished() -> None:
    for pending in list(unfinished):
        pending.abandon()
    for recorder in list(_recorders.values()):
        recorder.close()
