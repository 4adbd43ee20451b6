"""How far a filter reaches when it is forgotten: the records that match, and those that were made from them."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select

from playhead.exchange import EMBEDDED, JUDGED
from playhead.filters import Filter
from playhead.store.conditions import matching
from playhead.store.repeats import repeating
from playhead.store.schema import HIDDEN, exchanges, records, tags, tombstones
from playhead.store.sql import groups

_ABOUT = (JUDGED, EMBEDDED)
_NAMES = ("scenario", "user", "session")


class Target(NamedTuple):
    """A record to be erased."""

    seq: int
    id: str
    kind: str
    replay_of: str | None
    replay_key: str | None
    scenario: str | None
    user: str | None
    session: str | None


_TARGETS = select(records.c.seq, exchanges.c.id, *[records.c[name] for name in Target._fields[2:]]).join(
    exchanges, exchanges.c.seq == records.c.seq
)


class Reach:
    """What would be erased. `matched` counts the `targets` that the filter itself names."""

    def __init__(self, connection: Connection, filter: Filter) -> None:
        self._connection, self._filter = connection, filter
        self.targets: dict[int, Target] = {}
        new = self._add(matching(filter))
        self.matched = len(new)
        for condition in _about_the_forgotten():
            new += self._add(condition)
        while new:
            new = [id for ids in groups(new) for condition in _about(list(ids)) for id in self._add(condition)]

    def names(self) -> set[str]:
        """The scenarios, users and sessions that no record will carry afterwards."""
        erased = Counter(
            name for target in self.targets.values() for field in _NAMES if (name := getattr(target, field))
        )
        asked = (str(term.value) for term in self._filter.terms if term.field in _NAMES and not term.negated)
        names, carried = {*erased, *asked}, Counter[str]()
        for column, group in product([records.c[field] for field in _NAMES], groups(list(names))):
            counts = select(column, func.count()).where(column.in_(group)).group_by(column)
            carried.update(dict(self._connection.execute(counts).all()))
        return {name for name in names if carried[name] == erased[name]}

    def sharing(self) -> int:
        """How many records that stay hold the filter's words or, if it has none, repeat an erased call's messages."""
        if phrases := tuple(term for term in self._filter.terms if term.field == "text" and not term.negated):
            holders = set(self._connection.scalars(select(records.c.seq).where(matching(Filter(phrases)))))
        else:
            holders = repeating(self._connection, [seq for seq, each in self.targets.items() if each.kind == "call"])
        return len(holders - self.targets.keys())

    def _add(self, condition: ColumnElement[bool]) -> list[str]:
        """Gives the ids that are new."""
        found = map(Target._make, self._connection.execute(_TARGETS.where(condition)))
        new = {target.seq: target for target in found if target.seq not in self.targets}
        self.targets |= new
        return [target.id for target in new.values()]


def _about(ids: list[str]) -> Iterator[ColumnElement[bool]]:
    """Conditions for the replays of these records, and for the calls that judged or embedded them."""
    yield records.c.replay_of.in_(ids)
    for prefix in _ABOUT:
        yield _tagged([prefix + id for id in ids])


def _about_the_forgotten() -> Iterator[ColumnElement[bool]]:
    """The same for records that are gone: such a call was under way then, or the work was cut short."""
    forgotten = select(tombstones.c.id).where(tombstones.c.reason == "forgotten")
    yield records.c.replay_of.in_(forgotten)
    for prefix in _ABOUT:
        yield _tagged(forgotten.with_only_columns(prefix + tombstones.c.id))


def _tagged(names: list[str] | Select[str]) -> ColumnElement[bool]:
    return HIDDEN & records.c.seq.in_(select(tags.c.seq).where(tags.c.name.in_(names)))
