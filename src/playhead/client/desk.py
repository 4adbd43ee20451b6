"""What all of a process's clients for one project share: its settings as they are now, and one spool."""

import atexit
import logging
import os
import threading
from pathlib import Path

from playhead.client.take import Take, unfinished
from playhead.exchange import Headers
from playhead.gateway.body import plain_body, too_large
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.labels import labels_of
from playhead.gateway.places import place_of
from playhead.gateway.policy import Policy, files_behind
from playhead.gateway.recorder import Recorder
from playhead.settings import Settings
from playhead.settings.providers import GATEWAY_VARIABLE
from playhead.settings.watch import Watcher
from playhead.wire import WireApi

log = logging.getLogger("playhead")

_desks: dict[Path, "Desk"] = {}


def desk_for(settings: Settings) -> "Desk":
    """Some applications make a client for each request, and should not get a spool file for each."""
    desk = _desks.get(place := settings.file or settings.root)
    if desk is None or desk.settings != settings:
        desk = _desks[place] = Desk(settings)
    return desk


class Desk:
    """Safe across threads, event loops and `fork`."""

    def __init__(self, settings: Settings) -> None:
        self._policy = Policy(settings)
        self._watcher = Watcher(settings, accept=self._accept, also=files_behind)
        self._gateways: frozenset[str] = frozenset()
        # A parent's recorder stays in its child, unused: to free it would let go of the parent's spool file.
        self._by_process = {os.getpid(): (threading.RLock(), Recorder(settings))}

    @property
    def settings(self) -> Settings:
        return self._policy.settings

    def is_gateway(self, url: str) -> bool:
        """Whether a call to this URL will be recorded where it goes."""
        known = os.environ.get(GATEWAY_VARIABLE), self.settings.server.public_url, *self._gateways
        return any(url.startswith(f"{gateway.rstrip('/')}/") for gateway in known if gateway)

    def found_gateway(self, origin: str) -> None:
        self._gateways |= {origin}
        log.warning(
            "%s is a Playhead gateway, so recording is left to it. It did not get this call's labels or prompt. "
            "Set %s to its address, and it always will.",
            origin,
            GATEWAY_VARIABLE,
        )

    def begin(self, api: WireApi, url: str, headers: Headers, body: bytes) -> Take | None:
        """None for a call that is past the limits of a record. Raises `CallRefused` if its prompt cannot be had."""
        lock, recorder = self._own()
        with lock:
            self._watcher.current()
            policy = self._policy
        provider, base_url, path = place_of(url, policy.settings)
        call = Call(api=api, provider=provider, path=path, headers=headers, body=body, labels=labels_of(headers, None))
        limit = policy.settings.server.max_body_bytes
        try:
            plain = plain_body(call, limit)
            if len(plain) > limit:
                raise too_large(limit)
        except CallRefused as refusal:
            log.error("A call was sent but NOT recorded. %s", refusal)
            return None
        prompted = policy.prompting.apply(call, plain)
        return Take(prompted, plain if prompted.body is body else prompted.body, base_url, policy, recorder)

    def close(self) -> None:
        if own := self._by_process.get(os.getpid()):
            own[1].close()

    def _own(self) -> tuple["threading.RLock", Recorder]:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(
            pid, (threading.RLock(), Recorder(self.settings))
        )

    def _accept(self, settings: Settings) -> Settings:
        self._policy = Policy(settings)
        return settings


@atexit.register
def _finish() -> None:
    for take in list(unfinished):
        take.left()
    for desk in list(_desks.values()):
        desk.close()
