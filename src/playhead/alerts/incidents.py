"""Incidents, kept in the store so that they outlast a restart and a fleet shares them."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

import msgspec

from playhead.alerts.detect import Regression
from playhead.db import state
from playhead.db.database import Connection, Database

Event = Literal["firing", "updated", "resolved", "diagnosed", "test"]

_STATE_KEY = "incidents"
_MOST_SETTLED = 200


class TriggerPlace(msgspec.Struct, frozen=True, kw_only=True):
    """Where a passage at fault stands. Its text, and the names of tools and fields, are only in the finding."""

    where: str
    is_missing: bool = False
    other_calls: int | None = None
    """How many other calls of the last seven days hold it."""


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """Why an incident happened, in words that quote nothing recorded."""

    summary: str
    notes: tuple[str, ...] = ()
    records: tuple[str, ...] = ()
    triggers: tuple[TriggerPlace, ...] = ()
    calls: int = 0
    cost_usd: Decimal | None = None


class Notice(msgspec.Struct, kw_only=True):
    """A message for the webhook. `fault` is why the last attempt failed."""

    event: Event
    state: Literal["waiting", "delivered", "abandoned"] = "waiting"
    attempts: int = 0
    due: int = 0
    fault: str | None = None


class Incident(msgspec.Struct, kw_only=True):
    """One stretch of worse traffic, or one diagnosis that was asked for."""

    id: str
    alert: str | None
    filter: str
    state: Literal["open", "recovered", "accepted", "dropped", "requested"]
    opened_at: datetime
    closed_at: datetime | None = None
    what: str
    shifts: list[Regression]
    differences: tuple[str, ...]
    """Between the window and the baseline."""
    since: int
    seen_until: int
    """With `since`, the calls that showed it, in seconds since 1970."""
    max_calls: int
    max_cost: float
    finding: str | None = None
    """Noted before the experiment's first call, so that a restart does not pay again."""
    why: Diagnosis | None = None
    notices: list[Notice] = []

    @property
    def opened(self) -> int:
        return int(self.opened_at.timestamp())

    @property
    def waiting(self) -> Notice | None:
        """The message to send next."""
        return next((notice for notice in self.notices if notice.state == "waiting"), None)


def moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def incidents(database: Database) -> list[Incident]:
    """List the incidents, newest first."""
    return database.read_or([], _load)


@contextlib.contextmanager
def edit_incidents(database: Database) -> Iterator[list[Incident]]:
    """Give all incidents to be changed in place, with no other writer."""
    with database.writing() as connection:
        yield (found := _load(connection))
        kept = [
            each
            for age, each in enumerate(found)
            if age < _MOST_SETTLED or each.state == "open" or each.waiting or not each.why
        ]
        state.put(connection, _STATE_KEY, msgspec.json.encode(kept))


@contextlib.contextmanager
def edit_incident(database: Database, id: str) -> Iterator[Incident]:
    with edit_incidents(database) as found:
        yield next(each for each in found if each.id == id)


def _load(connection: Connection) -> list[Incident]:
    return msgspec.json.decode(state.get(connection, _STATE_KEY) or b"[]", type=list[Incident])
