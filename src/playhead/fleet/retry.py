"""Repeats background work through the outage of a service."""

import logging
import random
import threading
from collections.abc import Callable

from playhead.errors import PlayheadError

log = logging.getLogger("playhead")

_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 10.0


def keep_trying(step: Callable[[], object], stop: threading.Event, *, every_s: float, doing: str) -> None:
    """Repeat a step until `stop` is set, and ever less often while it fails. An outage is logged at each end."""
    pause, retry_s = 0.0, 0.0
    while not stop.wait(pause):
        try:
            step()
        except Exception as error:
            if not retry_s:
                unexpected = not isinstance(error, PlayheadError | OSError)
                log.error("%s has paused, and no call is lost. %s", doing, error, exc_info=unexpected)
            retry_s = min(retry_s * 2 or _FIRST_RETRY_S, _LONGEST_RETRY_S)
            # So that a fleet's machines do not all return at the same moment.
            pause = retry_s * random.uniform(0.5, 1)
        else:
            if retry_s:
                log.warning("%s has resumed.", doing)
            pause, retry_s = every_s, 0.0
