"""Count what matching calls have cost in a period, through a ledger that processes share."""

import logging
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from hashlib import sha256
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from playhead.errors import PlayheadError
from playhead.filters import Filter, Term
from playhead.gateway.budgets.ledger import Charge, Ledger, Period, Total, oldest_kept, remove_old_ledgers
from playhead.record import Record
from playhead.settings import Settings

if TYPE_CHECKING:
    from playhead.gateway.budgets.fleet import FleetTotals, Updates


log = logging.getLogger("playhead")

_PATIENCE_S = 5
_RETRY_S = 5
_CALLS_NEAR_LIMIT = 20
_SECONDS_NEAR_LIMIT = 3
_NOTHING = Decimal(0)


class Scope(NamedTuple):
    """What is counted. Budgets that differ only in their limit or action share one."""

    filter: Filter
    period: Literal["day", "month"]
    per: Literal["user", "session", "scenario"] | None

    def holder(self, record: Record) -> str | None:
        """Return the user, session or scenario whose limit a call counts against."""
        return getattr(record, self.per) if self.per else None


class PeriodSpend:
    """Counts from the ledgers of this machine and the rest of its fleet. Thread-safe.

    The ledgers lack calls made while there was no such budget, and the store lacks those that were deleted or could not
    be recorded. So for the time before the account was made, the larger of the two stands, and no call counts twice.
    """

    def __init__(self, settings: Settings, scope: Scope, period: Period, limits: Collection[Decimal]) -> None:
        self.period = period
        self._settings, self._scope, self._limits = settings, scope, limits
        name = sha256(msgspec.json.encode(scope)).hexdigest()[:16]
        self._ledger = Ledger(settings.store_path / "budgets", name, period)
        self._made_us = time.time_ns() // 1000
        self._lock = threading.RLock()
        self._in_ledger: dict[str | None, Total] = defaultdict(Total)
        self._unwritten: dict[str | None, Total] = defaultdict(Total)
        self._recorded_earlier: dict[str | None, Decimal] = defaultdict(Decimal)
        self._stored: dict[str | None, Decimal] = {}
        self._jobs: dict[str, Charge] = {}
        self._dearest = _NOTHING
        self._rates: dict[str | None, tuple[float, Decimal, Decimal]] = {}
        self._opened = threading.Event()
        self._wait_until: float | None = None
        self._retry_at: float | None = None
        self._faults: set[str] = set()
        self._unwritten_id = secrets.token_hex(8)
        self._changed: set[str | None] = set()
        self._fleet_earlier: dict[str, dict[str, Total]] = {}
        self._fleet: FleetTotals | None = None
        if settings.store.database:
            from playhead.gateway.budgets import fleet

            oldest = oldest_kept(period.start)
            self._fleet = fleet.FleetTotals(settings, self._ledger.path.stem, oldest, self._take_updates)

    def refresh(self, holder: str | None, *, wait: bool) -> bool:
        """Learn of new charges. False if that takes a wait which is not allowed.

        The first calls wait for the store's total. In a fleet, those near a limit wait for the other machines' too.
        """
        if (patience := self._open()) > 0 and not self._opened.is_set():
            if not wait:
                return False
            # A slow or locked store holds up no call for long: its total counts from when it arrives.
            self._opened.wait(patience)
        self._read_ledger()
        if fleet := self._fleet:
            fleet.keep_current()
            if not fleet.is_failing and (fleet.is_stale or self._is_near_limit(holder)):
                if not wait:
                    return False
                fleet.catch_up()
        return True

    def total(self, holder: str | None) -> Total:
        with self._lock:
            total = self._in_ledger.get(holder, Total()) + self._unwritten.get(holder, Total())
            earlier = self._recorded_earlier.get(holder, _NOTHING)
            if self._fleet:
                own = self._ledger.id, self._unwritten_id
                total += self._fleet.total_of(holder, own)
                earlier += self._fleet.total_of(holder, own, self._fleet_earlier).recorded
            return total + Total(recorded=max(self._stored.get(holder, _NOTHING) - earlier, _NOTHING))

    def spent(self, holder: str | None) -> Decimal:
        total = self.total(holder)
        return total.recorded + total.estimated

    @property
    def holders(self) -> set[str | None]:
        return {*self._stored, *self._in_ledger, *self._unwritten}

    def add(self, charge: Charge) -> None:
        urgent = self._fleet is not None and (not self._opened.is_set() or self._is_near_limit(charge.holder, charge))
        try:
            self._ledger.append(charge)
        except OSError as error:
            with self._lock:
                self._count(charge, self._unwritten)
            self._report("share what this process spends", error)
        if self._fleet:
            self._fleet.keep_current(at_once=urgent)

    def settle(self, job: str, usd: Decimal) -> None:
        """Put a background call's cost in place of its estimate, if this machine counted one."""
        self._read_ledger()
        if (charge := self._jobs.get(job)) and charge.estimated != (rest := max(usd - charge.usd, _NOTHING)):
            self.add(Charge(charge.ended_us, _NOTHING, charge.holder, rest, job))

    def load(self) -> None:
        """Read all that is known, however long that takes."""
        self._read_ledger()
        self._read_store()
        self._opened.set()

    def flush(self) -> None:
        """Give the fleet this machine's last charges, if it can be reached."""
        if self._fleet:
            self._fleet.catch_up()
            self._fleet.rest()

    def _is_near_limit(self, holder: str | None, charge: Charge | None = None) -> bool:
        spent = self.spent(holder)
        margin = _CALLS_NEAR_LIMIT * max(self._dearest, charge.usd + charge.estimated if charge else _NOTHING)
        margin = max(margin, _SECONDS_NEAR_LIMIT * self._spent_per_second(holder, spent))
        return any(0 < limit - spent <= max(margin, limit / 10) for limit in self._limits)

    def _spent_per_second(self, holder: str | None, spent: Decimal) -> Decimal:
        now = time.monotonic()
        since, then, rate = self._rates.setdefault(holder, (now, spent, _NOTHING))
        if now >= since + 1:
            since, then, rate = self._rates[holder] = now, spent, (spent - then) / Decimal(now - since)
        return max(rate, spent - then)

    def _open(self) -> float:
        """Have the period so far read in the background, again if that failed. Gives how long calls may wait for it."""
        now = time.monotonic()
        if self._wait_until is None or (self._retry_at and now > self._retry_at):
            with self._lock:
                if self._wait_until is None or self._retry_at:
                    self._wait_until, self._retry_at = self._wait_until or now + _PATIENCE_S, None
                    with self._surviving("remove old ledgers"):
                        remove_old_ledgers(self._ledger.path.parent, self.period.start)
                    threading.Thread(target=self.load, name="playhead-budgets", daemon=True).start()
        return self._wait_until - now

    def _read_ledger(self) -> None:
        with self._lock, self._surviving("read what other processes spend"):
            for charge in self._ledger.news():
                self._count(charge, self._in_ledger)
                if charge.ended_us < self._made_us:
                    self._recorded_earlier[charge.holder] += charge.usd

    def _count(self, charge: Charge, totals: dict[str | None, Total]) -> None:
        estimated = charge.estimated
        if charge.job:
            # A result is written with the time of its call, and may be written by several processes.
            earlier, self._jobs[charge.job] = self._jobs.get(charge.job), charge
            if earlier and earlier.ended_us == charge.ended_us:
                estimated -= earlier.estimated
        totals[charge.holder] += Total(1, charge.usd, estimated)
        self._dearest = max(self._dearest, charge.usd + charge.estimated)
        self._changed.add(charge.holder)

    def _take_updates(self) -> "Updates":
        with self._lock:
            self._read_ledger()
            changed, self._changed = self._changed, set()
            sources = (self._ledger.id or "", self._in_ledger), (self._unwritten_id, self._unwritten)
            return {(id, holder): totals[holder] for id, totals in sources for holder in changed if holder in totals}

    def _read_store(self) -> None:
        # Imported here, so that a gateway without budgets never loads the database.
        from playhead.db.database import Database
        from playhead.db.spending import read_costs
        from playhead.store.store import Store

        during = Filter((*self._scope.filter.terms, Term("time", ">=", self.period.start, below=self.period.end)))
        retry_at: float | None = time.monotonic() + _RETRY_S
        with self._surviving("count the calls in the store"), Store(self._settings) as store:
            with self._surviving("count the calls in the spool"):
                store.index_waiting()
            with closing(Database(self._settings)) as database:
                if database.exists():
                    with database.reading() as connection:
                        stored = read_costs(connection, during.without_imports(), self._scope.per, self._made_us)
                    if self._fleet is None or self._fleet.catch_up(_PATIENCE_S):
                        retry_at = None
                    with self._lock:
                        self._stored, self._fleet_earlier = stored, self._fleet.copy() if self._fleet else {}
                else:
                    retry_at = None
        self._retry_at = retry_at

    @contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        try:
            yield
        except (OSError, PlayheadError) as error:
            self._report(task, error)

    def _report(self, task: str, error: Exception) -> None:
        if task not in self._faults:
            self._faults.add(task)
            log.error("Budgets cannot %s, so they may count too little: %s", task, error)
