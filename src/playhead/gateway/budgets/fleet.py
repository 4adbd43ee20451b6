"""The totals of every machine's ledger, which a fleet exchanges through PostgreSQL in the background."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from decimal import Decimal
from hashlib import sha256

from playhead.db import spending
from playhead.db.database import Connection, Database
from playhead.errors import PlayheadError
from playhead.gateway.budgets.ledger import Total
from playhead.settings import Settings

log = logging.getLogger("playhead")

_INTERVAL_S = 0.25
_STALE_S = 2
_IDLE_S = 30
_PATIENCE_S = 1
# A row gets its time before it commits, so a later row may be seen first.
_OVERLAP_S = 5

Updates = dict[tuple[str, str | None], Total]
"""Totals by the id of their ledger and by their holder."""


class FleetTotals:
    """Publishes this machine's totals for one account and reads the others', while the account is in use. Thread-safe.

    Totals are published whole, so any process of a machine may do it, and doing it twice is harmless.
    `take_updates` gives those that have changed. Accounts whose names sort before `oldest` are deleted.
    """

    def __init__(self, settings: Settings, account: str, oldest: str, take_updates: Callable[[], Updates]) -> None:
        self._settings, self._account, self._oldest, self._take_updates = settings, account, oldest, take_updates
        self._totals: dict[str, dict[str, Total]] = {}
        self._unpublished: Updates = {}
        self._read_up_to = 0.0
        self._state = threading.Condition()
        self._running = self.is_failing = False
        self._used_at = self._wanted_at = self._exchanged_at = float("-inf")

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._exchanged_at + _STALE_S

    def copy(self) -> dict[str, dict[str, Total]]:
        """The totals as they are now, to give to `total_of` later."""
        with self._state:
            return dict(self._totals)

    def total_of(
        self, holder: str | None, own: tuple[str | None, ...], totals: Mapping[str, dict[str, Total]] | None = None
    ) -> Total:
        """What a holder has spent in all ledgers but those named in `own`."""
        by_ledger = (self._totals if totals is None else totals).get(_hashed(holder), {})
        return sum((total for ledger, total in by_ledger.items() if ledger not in own), Total())

    def keep_current(self, *, at_once: bool = False) -> float:
        """Go on exchanging totals, without waiting for that. Gives the time of asking."""
        with self._state:
            self._used_at = now = time.monotonic()
            if at_once:
                self._wanted_at = now
                self._state.notify_all()
            if not self._running:
                threading.Thread(target=self._run, name="playhead-budgets", daemon=True).start()
                self._running = True
        return now

    def catch_up(self, timeout: float = _PATIENCE_S) -> bool:
        """Wait for a fresh exchange. After one has failed or been slow, nobody waits until one succeeds."""
        asked = self.keep_current(at_once=not self.is_failing)
        with self._state:
            if not self._state.wait_for(lambda: self.is_failing or self._exchanged_at >= asked, timeout):
                self.is_failing = True
            return not self.is_failing

    def rest(self) -> None:
        """End the exchanges once all is published, unless the account is used again."""
        self._used_at = float("-inf")

    def _run(self) -> None:
        reported = False
        with closing(Database(self._settings)) as database:
            while True:
                began, failing = time.monotonic(), False
                try:
                    with database.reading() as connection:
                        self._exchange(connection)
                except PlayheadError as error:
                    failing = True
                    if not reported:
                        log.error("Budgets cannot learn what other machines spend until this is fixed: %s", error)
                reported = failing
                if not self._pause(began, failing):
                    return

    def _pause(self, began: float, failing: bool) -> bool:
        """Note how an exchange went, and wait until the next is due. False if none is needed."""
        with self._state:
            self.is_failing = failing
            if not failing:
                self._exchanged_at = began
            self._state.notify_all()
            self._state.wait_for(lambda: self._wanted_at > began, _INTERVAL_S)
            self._running = bool(self._unpublished) or began < self._used_at + _IDLE_S
            return self._running

    def _exchange(self, connection: Connection) -> None:
        if self._exchanged_at == float("-inf"):
            spending.remove_accounts_before(connection, self._oldest)
        self._unpublished |= self._take_updates()
        rows = [
            (ledger, _hashed(holder), total.charges, total.recorded, total.estimated)
            for (ledger, holder), total in self._unpublished.items()
        ]
        spending.publish_ledger_totals(connection, self._account, rows)
        self._unpublished = {}
        news: dict[str, dict[str, Total]] = defaultdict(dict)
        for row in spending.read_ledger_totals(connection, self._account, self._read_up_to - _OVERLAP_S):
            news[row.holder][row.ledger] = Total(row.charges, Decimal(row.recorded), Decimal(row.estimated))
            self._read_up_to = max(self._read_up_to, row.updated)
        with self._state:
            for holder, totals in news.items():
                self._totals[holder] = self._totals.get(holder, {}) | totals


def _hashed(holder: str | None) -> str:
    return "" if holder is None else sha256(holder.encode("utf-8", "replace")).hexdigest()[:24]
