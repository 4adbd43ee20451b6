"""The calls of a session or a trace, oldest first, a page at a time."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal, NamedTuple

import msgspec

from playhead.conversation import Message
from playhead.db.stats import Totals
from playhead.errors import RecordNotFound
from playhead.evaluators.definition import checks_only_form
from playhead.filters import Filter, Term
from playhead.record import Record
from playhead.store.store import Store
from playhead.threads.steps import Addition, Outline, find_addition

PAGE_TURNS = 20
_LOOK_BACK = 12
"""How many calls before a turn are searched for the one that it continues."""

Grouping = Literal["session", "trace"]


class TimelinePage(msgspec.Struct):
    """`count` turns, from number `first` to the record `through`."""

    first: int
    count: int
    through: str


class Timeline(msgspec.Struct):
    """The totals of a session or a trace, and the pages of its turns."""

    totals: Totals
    started_at: datetime
    duration_ms: float
    replay_from: str | None
    """The first call of which more than the metadata was kept."""
    pages: list[TimelinePage]
    unmeasured: bool
    """Whether its scores come only from checks of form, which say nothing of quality."""


class ThreadTurn(NamedTuple):
    """One call, and what it added to the calls before it."""

    record: Record
    messages: Sequence[Message]
    answer: Message
    added: Addition
    gap_ms: float | None
    """Since the previous call ended; negative where they overlap."""


def load_timeline(store: Store, by: Grouping, name: str) -> Timeline:
    """The totals and the pages of a session or a trace. It reads no bodies."""
    calls, is_form = [], set[bool]()
    for record in _find_calls(store, by, name):
        calls.append((record.id, record.created_at, _end(record), record.capture))
        is_form.update(map(checks_only_form, record.evaluation.scores))
    if not calls:
        raise RecordNotFound(f"No call has the {by} {name[:60]!r}. Type {by}: in the records' filter to see some.")
    ids, starts, ends, captures = zip(*reversed(calls), strict=True)
    batches = [(at + 1, ids[at : at + PAGE_TURNS]) for at in range(0, len(ids), PAGE_TURNS)]
    pages = [TimelinePage(first, len(batch), batch[-1]) for first, batch in batches]
    stats = store.stats(_filter(by, name), by="session")
    totals = stats.total if by == "trace" else next(group for group in stats.groups if group.key == name)
    replay_from = ids[captures.index("everything")] if "everything" in captures else None
    return Timeline(totals, starts[0], _milliseconds(max(ends) - starts[0]), replay_from, pages, is_form == {True})


def load_turns(store: Store, by: Grouping, name: str, through: str, count: int) -> Iterator[ThreadTurn]:
    """The `count` turns that end with the record `through`. The work does not depend on how many came before."""
    earlier = islice(_find_calls(store, by, name, before=through), count - 1 + _LOOK_BACK)
    ids = [through, *(record.id for record in earlier)]
    outlines: deque[Outline] = deque(maxlen=_LOOK_BACK)
    ended = None
    for record_id in reversed(ids):
        conversation, answer, record = store.reading(record_id)
        messages, reply = conversation.messages, Message("assistant", answer.parts)
        outline = Outline.of(messages, reply)
        if record_id in ids[:count]:
            gap_ms = None if ended is None else _milliseconds(record.created_at - ended)
            yield ThreadTurn(record, messages, reply, find_addition(outline, outlines, messages), gap_ms)
        outlines.append(outline)
        ended = _end(record)


def _filter(by: Grouping, name: str) -> Filter:
    return Filter((Term(by, "=", name.lower() if by == "trace" else name),))


def _find_calls(store: Store, by: Grouping, name: str, before: str | None = None) -> Iterator[Record]:
    """Newest first. A filter takes a `*` in a session's name for a pattern, which other sessions may fit."""
    found = store.find(_filter(by, name), summary=True, before=before)
    return (record for record in found if by == "trace" or record.session == name)


def _end(record: Record) -> datetime:
    return record.created_at + timedelta(milliseconds=record.timing.latency_ms or 0)


def _milliseconds(span: timedelta) -> float:
    return span / timedelta(milliseconds=1)
