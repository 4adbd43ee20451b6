"""What the calls that match one filter have cost in one period."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from hashlib import sha256
from typing import Literal, NamedTuple

import msgspec

from playhead.errors import PlayheadError
from playhead.filters import Filter, Term
from playhead.gateway.budgets.ledger import Charge, Ledger, remove_old_ledgers
from playhead.gateway.budgets.periods import Period
from playhead.record import Record
from playhead.settings import Settings

log = logging.getLogger("playhead")

_PATIENCE_S = 5
_NOTHING = Decimal(0)

Totals = dict[str | None, Decimal]


class Scope(NamedTuple):
    """What is counted. Budgets that differ only in their limit or action share one."""

    filter: Filter
    period: Literal["day", "month"]
    per: Literal["user", "session", "scenario"] | None

    def holder(self, record: Record) -> str | None:
        """Whose allowance pays for a call."""
        return getattr(record, self.per) if self.per else None


class Account:
    """Calls that end after it is made are counted from the ledger.

    For earlier ones, the ledger lacks those made while there was no such budget, and the store lacks those that were
    deleted or could not be recorded. So the larger of the two totals stands, and no call is counted twice.
    """

    def __init__(self, settings: Settings, scope: Scope, period: Period) -> None:
        self.period = period
        self._settings = settings
        self._scope = scope
        name = sha256(msgspec.json.encode(scope)).hexdigest()[:16]
        self._ledger = Ledger(settings.store_path / "budgets", name, period)
        self._made_us = time.time_ns() // 1000
        self._stored: Totals = {}
        self._earlier: Totals = defaultdict(Decimal)
        self._later: Totals = defaultdict(Decimal)
        self._unwritten: Totals = defaultdict(Decimal)
        self._opening: asyncio.Task[None] | None = None
        self._faults: set[str] = set()

    async def refresh(self) -> None:
        """Learn of new charges. The first time, that means all of the period so far, which is read off the loop."""
        self._opening = self._opening or asyncio.create_task(self._open())
        await asyncio.shield(self._opening)
        self._read_ledger()

    def spent(self, holder: str | None) -> Decimal:
        stored, earlier, later, unwritten = [totals.get(holder, _NOTHING) for totals in self._totals]
        return max(stored, earlier) + later + unwritten

    @property
    def holders(self) -> set[str | None]:
        return set().union(*self._totals)

    def add(self, charge: Charge) -> None:
        try:
            self._ledger.append(charge)
        except OSError as error:
            self._unwritten[charge.holder] += charge.usd
            self._report("share what this process spends", error)

    def load(self) -> None:
        """Read all that is known, however long that takes."""
        self._read_ledger()
        self._read_store()

    @property
    def _totals(self) -> tuple[Totals, ...]:
        return self._stored, self._earlier, self._later, self._unwritten

    async def _open(self) -> None:
        with self._surviving("remove old ledgers"):
            remove_old_ledgers(self._ledger.path.parent, self.period.start)
        await asyncio.to_thread(self._read_ledger)
        # A slow or locked store holds up no call for long: its total counts from when it arrives.
        counting = asyncio.get_running_loop().run_in_executor(None, self._read_store)
        await asyncio.wait([counting], timeout=_PATIENCE_S)

    def _read_ledger(self) -> None:
        with self._surviving("read what other processes spend"):
            for charge in self._ledger.news():
                (self._earlier if charge.ended_us < self._made_us else self._later)[charge.holder] += charge.usd

    def _read_store(self) -> None:
        # Imported here, so that a gateway without budgets never loads the database.
        from playhead.ingest.store import Store
        from playhead.store.database import Database
        from playhead.store.statistics import spending

        during = Filter((*self._scope.filter.terms, Term("time", ">=", self.period.start, below=self.period.end)))
        with self._surviving("count the calls in the store"), Store(self._settings) as store:
            store.catch_up()
            with closing(Database(self._settings)) as database:
                if database.exists():
                    with database.reading() as connection:
                        self._stored = spending(connection, during.without_imports(), self._scope.per, self._made_us)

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
