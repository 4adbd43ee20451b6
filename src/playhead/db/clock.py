"""The time, for work that deletes by age and so must not trust a clock that has only just jumped ahead.

The store's folder keeps the last trusted time, together with the value of the monotonic clock, which never jumps.
"""

import contextlib
import time
from pathlib import Path

import msgspec

from playhead.files import write_whole

TRUSTED_AFTER_S = 600
"""How long a clock must stay ahead. Time that a machine spent asleep or switched off looks like a jump too."""
_TOLERATED_S = 3600
_FILE = "clock.json"


class _ClockSample(msgspec.Struct, frozen=True):
    wall: float
    monotonic: float


class _ClockState(msgspec.Struct, frozen=True):
    trusted: _ClockSample
    ahead: _ClockSample | None = None
    """The first sample since the clock jumped."""


def read_trusted_time(folder: Path) -> tuple[float, bool]:
    """Seconds since the epoch, and whether the system's clock is far ahead of that."""
    now, before = _ClockSample(time.time(), time.monotonic()), None
    with contextlib.suppress(OSError, msgspec.DecodeError):
        before = msgspec.json.decode((folder / _FILE).read_bytes(), type=_ClockState)
    trusted, ahead = (before.trusted, before.ahead) if before else (now, None)
    if ahead and now.wall < ahead.wall:
        ahead = None
    if ahead and now.wall >= ahead.wall + TRUSTED_AFTER_S:
        trusted, ahead = ahead, None
    expected = trusted.wall + max(0, now.monotonic - trusted.monotonic)  # That clock restarts with its machine.
    is_ahead = now.wall > expected + _TOLERATED_S
    with contextlib.suppress(OSError):  # The disk may be full.
        after = _ClockState(trusted, ahead or now) if is_ahead else _ClockState(now)
        write_whole(folder / _FILE, msgspec.json.encode(after))
    return expected if is_ahead else now.wall, is_ahead
