"""How far a filter reaches when it is forgotten: the records that match, and those that were made from them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Select, func, select

from playhead.exchange import EMBEDDED, JUDGED
from playhead.filters import Filter
from playhead.record import Record
from playhead.store import spent
from playhead.store.conditions import matching
from playhead.store.repeats import repeating
from playhead.store.schema import HIDDEN, exchanges, records, tags, tombstones
from playhead.store.sql import groups

_ABOUT = (JUDGED, EMBEDDED)
_NAMES = ("scenario", "user", "session")
_MARKS = ("release", "tag")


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
    release: str | None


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
        erased = [getattr(target, field) for target in self.targets.values() for field in _NAMES]
        pruned = [name for each in self._pruned() for name in (each.user, each.session)]
        return self._last_of(erased, [*pruned, *self._asked(_NAMES)], [records.c[field] for field in _NAMES])

    def marks(self) -> set[str]:
        """The same for releases and tags."""
        erased = [target.release for target in self.targets.values()]
        for seqs in groups(list(self.targets)):
            erased += self._connection.scalars(select(tags.c.name).where(tags.c.seq.in_(seqs)))
        pruned = [mark for each in self._pruned() for mark in (each.release, *each.tags)]
        return self._last_of(erased, [*pruned, *self._asked(_MARKS)], [records.c.release, tags.c.name])

    def sharing(self) -> int:
        """How many records that stay hold the filter's words or, if it has none, repeat an erased call's messages."""
        if phrases := tuple(term for term in self._filter.terms if term.field == "text" and not term.negated):
            holders = set(self._connection.scalars(select(records.c.seq).where(matching(Filter(phrases)))))
        else:
            holders = repeating(self._connection, [seq for seq, each in self.targets.items() if each.kind == "call"])
        return len(holders - self.targets.keys())

    def _asked(self, fields: Collection[str]) -> list[str]:
        return [str(term.value) for term in self._filter.terms if term.field in fields and not term.negated]

    def _pruned(self) -> Iterable[Record]:
        """The sums that pruned records left for budgets, where the filter asks only for what a sum keeps."""
        if any(term.field not in _NAMES + _MARKS for term in self._filter.terms):
            return ()
        return filter(self._filter.matches, spent.sums(self._connection))

    def _last_of(self, erased: list[str | None], others: list[str | None], columns: list[Column[str]]) -> set[str]:
        """Those of the values that these columns hold no more often than they are being erased."""
        going, carried = Counter(erased), Counter[str]()
        values = {value for value in erased + others if value}
        for column, group in product(columns, groups(list(values))):
            counts = select(column, func.count()).where(column.in_(group)).group_by(column)
            carried.update(dict(self._connection.execute(counts).all()))
        return {value for value in values if carried[value] == going[value]}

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
