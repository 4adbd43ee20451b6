"""Turns a filter into a condition on the table of records. `Filter.matches` says what each term means."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Select, and_, func, or_, select, true

from playhead.db.bodies import select_exchanges_with
from playhead.db.exchanges import load_envelopes
from playhead.db.feedback import select_in_voted_threads, select_voted
from playhead.db.records import microseconds, read_summaries
from playhead.db.schema import FAILED, HIDDEN, NUMBERS, attributes, exchanges, records, tags
from playhead.db.sql import look_up, make_storable, starts_with, to_label
from playhead.db.steps import select_by_provider_id, select_thread, where_final
from playhead.db.tags import read
from playhead.exchange import FURTHER_PROVIDERS
from playhead.filters import Filter, Term
from playhead.filters.parse import FLAGS
from playhead.filters.terms import METADATA, OPERATORS, is_attribute, is_provider_id, names_in

Condition = ColumnElement[bool]

HAS_FAILED = FAILED
HAS_PROMPT = records.c.prompt.is_not(None)

_columns = records.c
_MODELS = (_columns.requested_model, _columns.resolved_model, _columns.served_model)
_COMPUTED: dict[str, ColumnElement[Any]] = {"time": _columns.created, **NUMBERS}

_RECENT_ROWS = 5000
"""How many rows `read_recent_values` reads, whatever the size of the store."""

_SUGGESTED = ("finish", "provider", "error", "trace", "prompt", "version", "scenario", "session", "user", "release")


def where_listed(filter: Filter) -> Condition:
    """Holds for the records that a list with this filter shows."""
    return and_(where_kind_listed(filter), where_matching(filter))


def where_kind_listed(filter: Filter) -> Condition:
    return true() if filter.includes_hidden else ~HIDDEN


def where_matching(filter: Filter) -> Condition:
    """Holds for the records of every kind that match."""
    return and_(true(), *[_negate_term(term) if term.negated else _compile_term(term) for term in filter.terms])


class CaselessFilter:
    """A filter whose labels match in any letter case. The databases fold only ASCII, so those terms are tried here.

    A record matches if `condition` holds and it is among those that `narrow` gives.
    """

    def __init__(self, filter: Filter) -> None:
        terms = filter.caseless().terms
        self._labels = [term for term in terms if term.caseless]
        keyed = [Term(term.field, "=", "*") for term in self._labels if is_attribute(term.field) and not term.negated]
        self.condition = where_matching(Filter((*keyed, *(term for term in terms if not term.caseless))))

    def narrow(self, connection: Connection, seqs: Sequence[int]) -> Sequence[int]:
        for term in self._labels:
            if term.field == "tag":
                names = read(connection, seqs)
            elif is_attribute(term.field):
                summaries = read_summaries(connection, seqs)
                seqs = [seq for seq, each in summaries if term.names_any(names_in(each, term.field)) != term.negated]
                continue
            else:
                stored = look_up(connection, _columns.seq, _columns[term.field], seqs)
                names = {seq: [name] for seq, name in stored.items()}
            # The index holds only the start of a very long label, which the summary and the envelope hold whole.
            if long := [seq for seq, held in names.items() if any(name and to_label(name) != name for name in held)]:
                for seq, record in read_summaries(connection, long):
                    names[seq] = [*names[seq], *filter(None, names_in(record, term.field))]
                for seq, exchange in load_envelopes(connection, long if term.field == "tag" else []).items():
                    names[seq] += [tag for tag in exchange.labels.tags if to_label(tag) in names[seq]]
            seqs = [seq for seq in seqs if term.names_any(names.get(seq, ())) != term.negated]
        return seqs


def has_own_table(term: Term) -> bool:
    """Whether `select_from_own_table` answers the term."""
    return term.field in ("id", "tag", "feedback") or is_attribute(term.field)


def select_from_own_table(term: Term) -> Select[int]:
    """The sequence numbers of the records with a term's id, tag, vote or attribute. A number may repeat."""
    if is_attribute(term.field):
        has_value = _match_pattern(attributes.c.value, str(term.value))
        return select(attributes.c.seq).where(attributes.c.field == make_storable(term.field), has_value)
    if term.field == "feedback":
        return select_voted(str(term.value))
    if term.field == "id" and is_provider_id(str(term.value)):
        return select_by_provider_id(str(term.value))
    if term.field == "id":
        return select(exchanges.c.seq).where(_match_pattern(exchanges.c.id, f"{term.value}*"))
    return select(tags.c.seq).where(_match_pattern(tags.c.name, str(term.value)))


def where_replay_of(id: str, key: str | None) -> Condition:
    keyed = true() if key is None else _columns.replay_key == to_label(key)
    return and_(_columns.replay_of == id, _columns.kind == "replay", keyed)


def where_created_between(first_us: int, last_us: int) -> Condition:
    return _columns.created.between(first_us, last_us)


def where_equal(**values: str) -> Condition:
    """Holds where each named column has exactly its value, in which `*` is no wildcard."""
    return and_(true(), *[_columns[name] == value for name, value in values.items()])


def _negate_term(term: Term) -> Condition:
    # NOT lets an index serve, but would leave out the records where the value is unknown. A time never is.
    return ~_compile_term(term) if term.field == "time" else _compile_term(term).is_not(true())


def _compile_term(term: Term) -> Condition:
    if not isinstance(value := term.value, str):
        return _compile_comparison(term)
    if has_own_table(term):
        return _columns.seq.in_(select_from_own_table(term))
    match term.field:
        case "text" | "request" | "answer":
            return _columns.seq.in_(select_exchanges_with(value, term.field))
        case "finish":
            return _match_pattern(_columns.finish, value) | _match_pattern(_columns.finish_reason, value)
        case "thread":
            return _columns.seq.in_(select_thread(value))
        case "thread_feedback":
            return _columns.seq.in_(select_in_voted_threads(value))
        case "finding":
            keys = [_match_pattern(_columns.replay_key, f"{kind}:{value}") for kind in ("explain", "impact")]
            return HIDDEN & or_(*keys)
        case "model":
            return or_(*[_match_pattern(column, value.lower()) for column in _MODELS])
        case "provider":
            further = [f"{start}*" for start, built_in in FURTHER_PROVIDERS.items() if term.names_any([built_in])]
            return or_(*[_match_pattern(_columns.provider, each) for each in (value, *further)])
        case "outcome" if value != "ok":
            return FAILED & (_columns.outcome == value)
        case "kind" if value != "call":
            return HIDDEN & (_columns.kind == value)
    return _match_pattern(_columns[term.field], value)


def _compile_comparison(term: Term) -> Condition:
    if term.field == "final":
        return where_final()
    if term.field in FLAGS:
        return _columns[term.field] == true()
    column = _COMPUTED[term.field] if term.field in _COMPUTED else _columns[term.field]
    value, below = (microseconds(end) if isinstance(end, datetime) else end for end in (term.value, term.below))
    if term.field == "tokens" and isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # PostgreSQL cannot compare an index of integers with a float.
    condition: Condition = OPERATORS[term.op](column, value)
    if below is not None:
        condition &= column < below
    if term.field == "score":
        is_whole = _columns.score.is_not(None)
        condition &= is_whole | (_columns.partial_score < 1) if term.op in ("<", "<=") else is_whole
    if term.field == "status" and term.op in ("=", ">", ">=") and isinstance(value, int | float) and value >= 400:
        condition &= FAILED  # True of every such status, and lets the index of failures serve.
    return condition


def _match_pattern(column: Column[str], pattern: str) -> Condition:
    pattern = make_storable(pattern)
    start, star, rest = pattern.partition("*")
    if not star:
        return column == to_label(pattern)
    if not rest:
        return starts_with(column, start)
    escaped = pattern.replace("/", "//").replace("%", "/%").replace("_", "/_")
    return column.like(escaped.replace("*", "%"), escape="/")


def read_recent_values(connection: Connection, field: str) -> list[str]:
    """The distinct values of a field in recent records, the latest first. `cost` has none, and `metadata` has keys."""
    if field == "tag":
        query = select(tags.c.name).order_by(tags.c.id.desc())
    elif field == "metadata" or is_attribute(field):
        recent = select(attributes).order_by(attributes.c.seq.desc()).limit(_RECENT_ROWS).subquery()
        if field == "metadata":
            fields = connection.scalars(select(recent.c.field).order_by(recent.c.seq.desc()))
            return [each.removeprefix(METADATA) for each in dict.fromkeys(fields) if each.startswith(METADATA)]
        query = select(recent.c.value).where(recent.c.field == make_storable(field)).order_by(recent.c.seq.desc())
    elif field == "model" or field in _SUGGESTED:
        columns = _MODELS[::-1] if field == "model" else [_columns[field]]
        query = select(*columns).where(~HIDDEN).order_by(records.c.created.desc())
    else:
        return []
    return list(dict.fromkeys(value for row in connection.execute(query.limit(_RECENT_ROWS)) for value in row if value))


def find_spelling(connection: Connection, field: str, value: str) -> str | None:
    """A stored label that differs from `value` at most in the case of its ASCII letters."""
    if field != "tag" and field not in _SUGGESTED:
        return None
    column = tags.c.name if field == "tag" else _columns[field]
    query: Select[str] = select(column).where(func.lower(column) == func.lower(to_label(value)))
    return connection.scalar(query.limit(1))
