"""Votes on calls. Each belongs to one record, or waits a while for one."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, CompoundSelect, Connection, Select, delete, func, select, true, union_all

from playhead.db import state
from playhead.db.schema import exchanges, feedback, notes, records, steps
from playhead.db.sql import delete_rows, groups, insert_rows, look_up, select_in
from playhead.db.steps import THREAD
from playhead.votes import Feedback

WAIT_S = 86_400
"""How long a vote is kept while its call is not in the store."""

_OBSOLETE = "obsolete-vote:"

_decode = msgspec.msgpack.Decoder(Feedback).decode
_own = feedback.alias()

OVERALL_VOTE: ColumnElement[Any] = (
    select(func.min(_own.c.value)).where(_own.c.seq == records.c.seq).correlate(records).scalar_subquery()
)
"""`votes.overall_vote` for a row of the table of records."""


class StoredVote(NamedTuple):
    """A vote on the record `seq`, or else one that is `awaiting` the call whose id has that digest.

    `trait` is the same id as the traits of a withheld call hold it.
    """

    feedback: Feedback
    seq: int | None
    awaiting: int | None = None
    trait: bytes | None = None

    @property
    def key(self) -> bytes:
        """What the votes of one person on one call share."""
        named = (self.feedback.record or self.awaiting, self.feedback.by)
        return blake2b(msgspec.msgpack.encode(named), digest_size=16).digest()


def put(connection: Connection, votes: Iterable[StoredVote]) -> None:
    """Store votes, each in place of an earlier one by the same person. The same vote again keeps its comment."""
    votes = sorted(votes, key=lambda each: each.feedback.created_at)
    stored = look_up(connection, feedback.c.id, feedback.c.data, {each.key for each in votes})
    latest = {key: found for key, data in stored.items() if (found := _decode_undamaged(data))}
    rows = {}
    for vote in votes:
        new, old = vote.feedback, latest.get(key := vote.key)
        if old and old.created_at > new.created_at:
            continue
        comment = old.comment if old and old.value == new.value and new.comment is None else new.comment
        if old and old.comment and old.comment != comment and vote.seq:
            mark_obsolete(connection, key, old.created_at)
        latest[key] = new = msgspec.structs.replace(new, comment=comment or None)
        rows[key] = (key, vote.seq, vote.awaiting, vote.trait, new.value, int(time.time()), msgspec.msgpack.encode(new))
    remove(connection, rows)
    insert_rows(connection, feedback, list(rows.values()))


def remove(connection: Connection, keys: Iterable[bytes]) -> None:
    delete_rows(connection, feedback.c.id, keys)


def mark_obsolete(connection: Connection, key: bytes, until: datetime) -> None:
    """Note that no copy may bring back the votes with this key that were given up to a time. It outlasts pruning."""
    state.put(connection, _OBSOLETE + key.hex(), until.isoformat().encode())


def select_new(connection: Connection, votes: Sequence[StoredVote]) -> list[StoredVote]:
    """The votes that are later than any which the same person has, or had, on the same call."""
    stored = look_up(connection, feedback.c.id, feedback.c.data, {each.key for each in votes})
    marks = look_up(connection, notes.c.name, notes.c.data, {_OBSOLETE + each.key.hex() for each in votes})

    def is_new(vote: StoredVote) -> bool:
        old, mark = _decode_undamaged(stored.get(vote.key, b"")), marks.get(_OBSOLETE + vote.key.hex())
        times = (old and old.created_at, mark and datetime.fromisoformat(mark.decode()))
        return all(vote.feedback.created_at > each for each in times if each)

    return list(filter(is_new, votes))


def read(connection: Connection, numbers: Iterable[int]) -> dict[int, tuple[Feedback, ...]]:
    """The votes on each of these records that has any, oldest first. A damaged one is left out."""
    if connection.exec_driver_sql("SELECT 1 FROM feedback LIMIT 1").first() is None:
        return {}
    found: dict[int, list[Feedback]] = {}
    for seq, data in select_in(connection, select(feedback.c.seq, feedback.c.data), feedback.c.seq, numbers):
        if vote := _decode_undamaged(data):
            found.setdefault(seq, []).append(vote)
    return {seq: tuple(sorted(votes, key=lambda each: each.created_at)) for seq, votes in found.items()}


def find_numbers(connection: Connection, ids: Iterable[str]) -> dict[str, int]:
    return look_up(connection, exchanges.c.id, exchanges.c.seq, ids)


def scan(connection: Connection) -> Iterator[tuple[bytes, int | None, Feedback | None]]:
    """The key, record and content of every vote. The content is None if it is damaged."""
    query = select(feedback.c.id, feedback.c.seq, feedback.c.data)
    for group in groups(connection.scalars(select(feedback.c.id)).all()):
        for key, seq, data in select_in(connection, query, feedback.c.id, group):
            yield key, seq, _decode_undamaged(data)


def has_waiting(connection: Connection) -> bool:
    return connection.exec_driver_sql("SELECT 1 FROM feedback WHERE awaiting IS NOT NULL LIMIT 1").first() is not None


def read_waiting(connection: Connection, digests: Iterable[int] | None = None) -> list[StoredVote]:
    """The votes that wait for a call: all, or those for the ids with these digests."""
    query = select(feedback.c.awaiting, feedback.c.trait, feedback.c.data).where(feedback.c.awaiting.is_not(None))
    rows = connection.execute(query) if digests is None else select_in(connection, query, feedback.c.awaiting, digests)
    return [
        StoredVote(vote, None, awaiting, trait) for awaiting, trait, data in rows if (vote := _decode_undamaged(data))
    ]


def remove_awaiting(connection: Connection, traits: Sequence[bytes]) -> int:
    """Remove the votes that wait for withheld calls, and give their number."""
    waiting = delete(feedback).where(feedback.c.awaiting.is_not(None))
    return sum(connection.execute(waiting.where(feedback.c.trait.in_(group))).rowcount for group in groups(traits))


def expire(connection: Connection) -> None:
    """Remove the votes that have waited in vain for a call."""
    is_stale = feedback.c.received <= time.time() - WAIT_S
    connection.execute(delete(feedback).where(feedback.c.awaiting.is_not(None), is_stale))


def copy(old: Connection, new: Connection, numbers: Mapping[int, int]) -> None:
    """Copy the votes on some records to their new numbers."""
    put(new, [StoredVote(vote, numbers[seq]) for seq, votes in read(old, numbers).items() for vote in votes])


def select_voted(value: str) -> Select[int]:
    """The numbers of the records with such a vote, or with `*` any. A number may come more than once."""
    return select(feedback.c.seq).where(
        feedback.c.seq.is_not(None), true() if value == "*" else feedback.c.value == value
    )


def select_in_voted_threads(value: str) -> CompoundSelect[int]:
    """The numbers of all the steps in each thread that has such a vote on any step."""
    roots = select(THREAD).where(steps.c.seq.in_(select_voted(value))).correlate(None)
    return union_all(roots, select(steps.c.seq).where(steps.c.root.in_(roots)).correlate(None))


def _decode_undamaged(data: bytes) -> Feedback | None:
    try:
        return _decode(data)
    except (ValueError, TypeError):
        return None
