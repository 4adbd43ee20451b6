"""What pruning has thinned out, so that a pass rate can still be taken from a fair sample.

Rules keep failures longer than successes. But every record draws a lot that says nothing of how it turned out, and
those whose lot is below a rule's `sample` were kept whatever happened to them.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256

import msgspec
from sqlalchemy import Connection

from playhead.filters import Filter, Term, parse_filter
from playhead.record import Record
from playhead.store import notes
from playhead.store.database import Database
from playhead.store.records import microseconds
from playhead.store.sql import storable

_NOTE = "thinned"
_MEASURES = ("score", "cost", "latency", "tokens")
_HINDSIGHT = (*_MEASURES, "outcome", "error", "status", "tag", "text", "id")


class PruningRule(msgspec.Struct, frozen=True):
    """A rule that has removed calls. `earlier` are the filters of the rules before it."""

    where: str
    earlier: tuple[str, ...]
    sample: float


def lot(session: str | None, id: str) -> float:
    """From 0 up to 1, and the same for a whole session. Past prunings rest on it, so it can never change."""
    return int.from_bytes(sha256(storable(session or id).encode()).digest()[:6]) / 2**48


def remember(connection: Connection, thinning: PruningRule, until_us: int) -> None:
    """`until_us` is the time of the newest call removed."""
    reach = _reach(connection)
    reach[thinning] = max(until_us, reach.get(thinning, until_us))
    notes.put(connection, _NOTE, msgspec.json.encode(list(reach.items())))


def reset(connection: Connection) -> None:
    """For when every pruned record is back."""
    notes.put(connection, _NOTE, b"[]")


def has_thinned(database: Database) -> bool:
    return bool(_reach_in(database))


def fairness(database: Database) -> Callable[[Record], bool]:
    """Tells whether a call would still be here had it turned out otherwise."""
    tests = [_at_risk(thinning, until_us) for thinning, until_us in _reach_in(database).items()]
    return lambda record: not any(at_risk(record) for at_risk in tests)


def has_hindsight(terms: Sequence[Term]) -> bool:
    """Whether they may pick calls by how they turned out. Tags count, since people add them afterwards."""
    return any(term.field in _HINDSIGHT for term in terms)


def _at_risk(thinning: PruningRule, until_us: int) -> Callable[[Record], bool]:
    scope = Filter(tuple(term for term in parse_filter(thinning.where).caseless().terms if not _spares_some(term)))
    shelters = [each.caseless() for each in map(parse_filter, thinning.earlier) if not has_hindsight(each.terms)]
    return lambda record: (
        microseconds(record.created_at) <= until_us
        and lot(record.session, record.id) >= thinning.sample
        and scope.matches(record)
        and not any(shelter.matches(record) for shelter in shelters)
    )


def _spares_some(term: Term) -> bool:
    """Whether it takes ordinary calls and leaves those that stand out. `outcome:error` and `tag:x` do the reverse."""
    if term.field in _MEASURES:
        return True
    if term.field == "status" and isinstance(term.value, int | float):
        return (term.op in ("<", "<=") or term.value < 400) != term.negated
    return term.field in _HINDSIGHT and ((term.field, term.value) == ("outcome", "ok")) != term.negated


def _reach_in(database: Database) -> dict[PruningRule, int]:
    if not database.exists():
        return {}
    with database.reading() as connection:
        return _reach(connection)


def _reach(connection: Connection) -> dict[PruningRule, int]:
    return dict(msgspec.json.decode(notes.get(connection, _NOTE) or b"[]", type=list[tuple[PruningRule, int]]))
