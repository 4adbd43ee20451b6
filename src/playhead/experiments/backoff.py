"""Ride out a provider's rate limits and outages, which say nothing about a recipe."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence

from playhead.errors import PlayheadError
from playhead.evaluators import Definition
from playhead.experiments.lab import PARALLEL_CALLS, Trial, TrialRunner
from playhead.gateway import Call
from playhead.record import Record
from playhead.scoring.scorer import retry_after_s
from playhead.wire.reading import ParsedCall

RETRIES = 5
_FIRST_PAUSE_S = 0.25
_GLANCE_S = 0.05
"""How often a pause looks whether the lab is stopping."""

_ADVICE = {
    "do_not_replay_fix_key_source": "rejected the key. Mend it",
    "do_not_replay_account_state": "refused over the account's quota or billing. Settle that",
}


class Outage(PlayheadError):
    """A provider stays down, or refuses the key or the account. `trial` is the last try."""

    def __init__(self, trial: Trial) -> None:
        record = trial.reading.record
        cause = " ".join(str(part) for part in (record.status, record.error_code) if part) or record.outcome
        advice = _ADVICE.get(record.replay_class or "", f"keeps failing ({cause}). Wait until it is back")
        super().__init__(
            f"The provider {record.execution.provider!r} {advice}, then run this again. "
            f"See its reply with `playhead show {record.id}`."
        )
        self.trial = trial


def is_outage(record: Record) -> bool:
    """Whether a call failed in a way that may pass: a rate limit, a server's error, no answer, a broken stream."""
    return record.retry_class not in (None, "do_not_retry") or (record.status or 0) >= 500


def is_rate_limit(record: Record) -> bool:
    return record.retry_class == "retry_with_backoff"


def is_locked_out(record: Record) -> bool:
    """Whether the provider refused the key or the account, as it will for every call."""
    return record.replay_class in _ADVICE


class RetryPolicy:
    """Makes a lab's trials, and tries again after an outage: `retries` times, or five after a rate limit."""

    def __init__(self, lab: TrialRunner, *, retries: int = RETRIES) -> None:
        self._lab, self._retries = lab, retries
        # The lab's own queue lies past the pause, so trials must wait here.
        self._slots = asyncio.Semaphore(PARALLEL_CALLS)
        self._resume_at = 0.0

    async def trial(
        self,
        call: Call,
        definitions: Sequence[Definition] = (),
        *,
        like: ParsedCall | None = None,
        on_retry: Callable[[Record], None] = lambda failed: None,
    ) -> Trial:
        """As `TrialRunner.trial`, but never gives an outage: it raises `Outage` once the retries are spent."""
        failures = 0
        async with self._slots:
            while True:
                await self._pause()
                trial = await self._lab.trial(call, definitions, like=like)
                record = trial.reading.record
                if is_locked_out(record):
                    raise Outage(trial)
                if not is_outage(record):
                    return trial
                if failures >= (RETRIES if is_rate_limit(record) else self._retries):
                    raise Outage(trial)
                on_retry(record)
                pause = max(_FIRST_PAUSE_S * 2**failures * random.uniform(0.5, 1), retry_after_s(trial.exchange))
                self._resume_at = max(self._resume_at, time.monotonic() + pause)
                failures += 1

    async def _pause(self) -> None:
        while not self._lab.stopping and (left := self._resume_at - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _GLANCE_S))
