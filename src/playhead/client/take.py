"""One call in this process, from its request to its record."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator

from playhead.client.failures import failure_of
from playhead.exchange import Ending, Exchange, Headers, header, new_id
from playhead.gateway.budgets import Admission
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.headers import for_provider
from playhead.gateway.keeping import keep
from playhead.gateway.policy import GatewayConfig
from playhead.gateway.recorder import Recorder
from playhead.gateway.tape import ResponseBuffer
from playhead.gateway.terminal import HOLD_S, TerminalDetector
from playhead.ingest.capture import asked_by, tightest
from playhead.spool.drafts import DRAFT_S
from playhead.wire.credentials import caller_key
from playhead.wire.masking import mask
from playhead.wire.reading import read_exchange

log = logging.getLogger("playhead")

unfinished: set["PendingCall"] = set()
"""The calls of this process that are still to be recorded."""


@contextlib.contextmanager
def sparing_the_call() -> Iterator[None]:
    """Log a failure to record in place of raising it. Only its kind is named, since its words may quote a key."""
    try:
        yield
    except Exception as error:
        log.error("A call was NOT recorded: Playhead failed with %s.", type(error).__name__)


class PendingCall:
    """Is told how the reply goes, and writes the record at the first word of its end. Any thread may end it."""

    def __init__(
        self, call: Call, plain: bytes, base_url: str, policy: GatewayConfig, recorder: Recorder, admission: Admission
    ) -> None:
        """`plain` is the call's body without its content coding."""
        self.call, self._policy, self._recorder = call, policy, recorder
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
            snapshot=policy.snapshot_id(),
        )
        self._capture = asked_by(call.headers)
        if policy.capture:
            self._capture = tightest(self._capture, policy.capture.level_of(read_exchange(self._exchange).record))
        self._tape = ResponseBuffer(policy.settings.server.max_body_bytes, time.perf_counter_ns())
        self._watch: TerminalDetector | None = None
        self._timer: threading.Timer | None = None
        self._saw_marker = False
        self._lock, self._pid = threading.RLock(), os.getpid()
        unfinished.add(self)

    @property
    def id(self) -> str | None:
        return None if self._capture == "nothing" else self._exchange.id

    def start(self, status: int, headers: Headers) -> None:
        self._tape.start(status, headers)
        if "json" not in (header(headers, "content-type") or ""):
            self._watch = TerminalDetector(self.call.api)

    def add(self, data: bytes) -> None:
        """Take the next bytes as they came over the wire."""
        with self._lock:
            if self not in unfinished:
                return
            plain = self._tape.add(data)
            if self._watch and self._watch.find(plain) is not None:
                self._saw_marker = True
                if self.call.api.ends_at_terminal:
                    # More may follow the terminal event, but the caller may also neither read on nor close the stream.
                    self._after(HOLD_S, self._draft)

    def arrived_whole(self, status: int, headers: Headers, plain: bytes) -> None:
        """Take a reply that a transport has already read and decoded."""
        self._tape.status, self._tape.headers = status, headers
        self._tape.add(plain)
        self.end("complete")

    def failed(self, error: BaseException) -> None:
        """Take what the transport raised, which may be a cancellation."""
        if not isinstance(error, Exception):
            return self.left()
        answered = self._tape.status is not None
        failure = failure_of(error, self._exchange.base_url, answered=answered)
        return self.end("broken" if answered else "unanswered", failure)

    def survives(self, error: BaseException) -> bool:
        """Take what reading the reply raised. True if it came after the terminal event, and so is no failure."""
        with self._lock:
            is_whole = isinstance(error, Exception) and self.call.api.ended_well(self._tape.body)
            if is_whole:
                self._tape.note_lost_end()
                self.end("complete")
        if not is_whole:
            self.failed(error)
        return is_whole

    def left(self) -> None:
        """The caller reads no more, as SDKs do at a stream's terminal event."""
        if self not in unfinished:
            return
        api, is_over = self.call.api, False
        if self._saw_marker:
            answer = api.read_response(self._tape.body, 200)
            # In an API without a terminal event, a finish reason is the last that a caller waits for.
            is_over = answer.error is not None or (answer.terminated if api.ends_at_terminal else answer.whole)
        self.end("complete" if is_over else "abandoned")

    def finished(self) -> None:
        """The provider has ended its reply."""
        self._tape.is_open = False
        self.end("complete")

    def end(self, ending: Ending, failure: CallRefused | None = None) -> None:
        # A forked child inherits its parent's calls, and perhaps a lock that no thread of its own will release.
        if self._pid != os.getpid():
            return
        with self._lock:
            if self not in unfinished:
                return
            self.drop()
            with sparing_the_call():
                self._keep(ending, failure)

    def drop(self) -> None:
        """Write no record after this."""
        unfinished.discard(self)
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _keep(self, ending: Ending, failure: CallRefused | None, *, draft: bool = False) -> bool:
        exchange = mask(self._tape.completing(self._exchange, ending, failure, ()), self._policy.keys)
        if self._admission.forecast and not draft:
            self._policy.budgets.charge(self._admission, exchange)
        return keep(exchange, self._capture, self._policy, self._recorder, draft=draft)

    def _draft(self) -> None:
        """Put the record on disk as it stands, and keep whatever else the caller reads for a while."""
        with self._lock, sparing_the_call():
            if self in unfinished and self._watch and self._watch.confirms(self._tape.body):
                self._watch = None
                self._tape.note_open_end()
                self._after(DRAFT_S if self._keep("complete", None, draft=True) else 0, self._stop_waiting)

    def _stop_waiting(self) -> None:
        self.end("complete")

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer = threading.Timer(seconds, action)
        timer.daemon = True
        try:
            timer.start()
        except RuntimeError:  # There are no threads to be had, or Python is shutting down.
            action()
