"""A rest for an evaluator that keeps timing out, so that it does not cost its timeout on every record."""

import time

from playhead.evaluators.definition import Definition
from playhead.evaluators.scores import unknown
from playhead.record import Score

_STRIKES = 3
_REST_S = 60


class Timeouts:
    """The recent timeouts of each version."""

    def __init__(self) -> None:
        self._times: dict[str, list[float]] = {}

    def resting(self, definition: Definition) -> Score | None:
        """The score to give in place of running the evaluator, while it rests."""
        times = self._times.get(definition.version)
        if times and len(times) >= _STRIKES and time.monotonic() - times[-1] < _REST_S:
            return unknown(definition, f"Not run: it timed out {_STRIKES} times, and rests for {_REST_S} s.")
        return None

    def timed_out(self, definition: Definition) -> Score:
        """Count a timeout, and give its score."""
        now = time.monotonic()
        since = now - _REST_S - _STRIKES * definition.timeout_s
        self._times[definition.version] = [*(at for at in self._times.get(definition.version, ()) if at > since), now]
        return unknown(definition, f"Timed out after {definition.timeout_s:g} s.")
