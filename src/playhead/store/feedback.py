"""Give each vote to its call, whichever of the two reaches the store first.

A vote is kept, exported and erased with that call. On a call whose text was withheld, it loses its comment.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import cast, get_args

import msgspec
from msgspec.structs import replace

from playhead.db import exchanges, feedback, records, rollups, traits
from playhead.db.database import Connection
from playhead.db.feedback import StoredVote
from playhead.errors import PlayheadError, RecordNotFound
from playhead.exchange import Traits, blank_exchange
from playhead.store.forget_filters import read_saved
from playhead.store.traits import digest_provider_id
from playhead.store.withheld import request_cleanup
from playhead.votes import MAX_BY, MAX_COMMENT, Feedback, Vote
from playhead.wire import DEFAULT_API
from playhead.wire.clues import Clues, digest
from playhead.wire.json_values import clean
from playhead.wire.masking.mask import mask_body

_RECORD_ID = re.compile("[0-9a-f]{24}", re.IGNORECASE)
_PROVIDER_ID = re.compile(r"(?:chatcmpl|cmpl|resp|msg|req|gen)[-_][!-~]{1,200}|(?![0-9a-fA-F]{16,23}$)[!-~]{16,200}")
_RECENTLY_WITHHELD = 5000
"""How many of the latest withheld calls a provider's id is compared with."""


def make_feedback(value: str, comment: str | None, by: str | None) -> Feedback:
    """Check what a person gave, and date it."""
    if (vote := str(value).strip().lower()) not in get_args(Vote):
        raise PlayheadError(f"Feedback cannot be {str(value)[:60]!r}. Give up or down.")
    for name, text, limit in (("comment", comment, MAX_COMMENT), ("name of the person", by, MAX_BY)):
        if not isinstance(text, str | None):
            raise PlayheadError(f"The {name} is of the type {type(text).__name__}. Give a string.")
        if text and len(text) > limit:
            raise PlayheadError(f"The {name} has {len(text):,} characters, and may have {limit:,}. Shorten it.")
    comment, by = comment and comment.strip(), by and by.strip()
    return Feedback(record=None, value=cast(Vote, vote), comment=comment, by=by or None, created_at=datetime.now(UTC))


def mask_feedback(given: Feedback, known: tuple[str, ...]) -> Feedback:
    """Take out credentials, as from a request. People paste them into complaints."""

    def masked(text: str | None, limit: int) -> str | None:
        return text and mask_body(clean(text).encode(), known).decode(errors="replace")[: 2 * limit]

    return replace(given, comment=masked(given.comment, MAX_COMMENT), by=masked(given.by, MAX_BY))


def is_whole_id(name: str) -> bool:
    """Whether it looks like all of an id that Playhead or a provider gave."""
    return bool(_RECORD_ID.fullmatch(name) or _PROVIDER_ID.fullmatch(name))


def read(connection: Connection, ids: Iterable[str]) -> dict[str, list[Feedback]]:
    found = feedback.read(connection, feedback.find_numbers(connection, ids).values())
    return {cast(str, votes[0].record): list(votes) for votes in found.values()}


def add(connection: Connection, name: str, given: Feedback) -> Feedback:
    """Store a vote on the call that has this whole id, or will have it, and give the vote as it was kept."""
    try:
        seq, _ = exchanges.identify(connection, name)
    except exchanges.Unknown:
        name = name.lower() if _RECORD_ID.fullmatch(name) else name
        if _was_withheld(connection, name):
            raise RecordNotFound(
                f"The call {name[:60]!r} was forgotten, or a capture rule kept it out, so it takes no feedback."
            ) from None
        feedback.expire(connection)
        feedback.put(connection, [vote := StoredVote(given, None, digest(name), digest_provider_id(name))])
        return next(it.feedback for it in feedback.read_waiting(connection, [digest(name)]) if it.key == vote.key)
    attach(connection, {seq: [given]})
    return next(each for each in feedback.read(connection, [seq])[seq] if each.by == given.by)


def attach(connection: Connection, given: Mapping[int, Iterable[Feedback]], *, counted: bool = False) -> list[Feedback]:
    """Give records their votes. `counted` says that the rollups have them already, as for a restored record."""
    votes = [
        StoredVote(
            replace(vote, record=record.id, comment=vote.comment if record.capture == "everything" else None), seq
        )
        for seq, record in records.read_summaries(connection, list(given))
        for vote in given[seq]
    ]
    with (rollups.track_erased if counted else rollups.track_changes)(connection, list(given)):
        feedback.put(connection, votes)
    return [each.feedback for each in votes]


def withdraw(connection: Connection, seq: int, by: str | None) -> bool:
    """Remove one person's vote on a record. False if there was none."""
    found = [StoredVote(each, seq) for each in feedback.read(connection, [seq]).get(seq, ()) if each.by == by]
    erase(connection, {each.key: seq for each in found})
    return bool(found)


def withdraw_waiting(connection: Connection, name: str, by: str | None) -> bool:
    """Remove one person's vote that waits for the call with this whole id. False if there was none."""
    waiting = feedback.read_waiting(connection, [digest(name.lower() if _RECORD_ID.fullmatch(name) else name)])
    keys = [each.key for each in waiting if each.feedback.by == by]
    feedback.remove(connection, keys)
    return bool(keys)


def erase(connection: Connection, votes: Mapping[bytes, int | None]) -> None:
    """Remove the votes with these keys, each given with the number of its record. No import restores them."""
    now, stored = datetime.now(UTC), feedback.read(connection, set(filter(None, votes.values())))
    # The clock of the machine that took a vote may be ahead.
    given = {StoredVote(each, seq).key: each.created_at for seq, found in stored.items() for each in found}
    for key in (key for key, seq in votes.items() if seq):
        feedback.mark_obsolete(connection, key, max(now, given.get(key, now)))
    with rollups.track_changes(connection, list(set(filter(None, votes.values())))):
        feedback.remove(connection, votes)


def attach_imported(connection: Connection, given: Mapping[str, Sequence[Feedback]], *, restored: bool) -> int:
    """Give records, by id, the votes that came with them, and count those that were new.

    A vote is left out if its giver has since changed it or taken it back, or if it was forgotten.
    """
    filters = read_saved(connection)

    def is_forgotten(seq: int, vote: Feedback) -> bool:
        record = replace(records.read_summary(connection, seq), user=vote.by)
        body = {"messages": [{"role": "user", "content": text_of(vote)}]}
        stand_in = replace(blank_exchange(DEFAULT_API.name), request=msgspec.json.encode(body))
        return any(each.covers(seq, record, stand_in) for each in filters if each.follows(vote.created_at))

    # An empty comment replaces the stored one, which None would keep.
    votes = [
        StoredVote(replace(vote, record=id, comment=vote.comment or ""), seq)
        for id, seq in feedback.find_numbers(connection, given).items()
        for vote in given[id]
    ]
    kept = dict[int, list[Feedback]]()
    for each in feedback.select_new(connection, votes):
        if not (filters and is_forgotten(cast(int, each.seq), each.feedback)):
            kept.setdefault(cast(int, each.seq), []).append(each.feedback)
    return len(attach(connection, kept, counted=restored))


def text_of(vote: Feedback) -> str:
    """The words by which `forget` finds a vote."""
    return "\n".join(filter(None, (vote.comment, vote.by)))


def settle(connection: Connection, calls: Mapping[int, tuple[str, Clues | None]]) -> None:
    """Give new records, by number, the votes that waited for them."""
    if not feedback.has_waiting(connection):
        return
    named = {
        key: seq
        for seq, (id, clues) in calls.items()
        for key in (digest(id), *((clues.response_id, clues.request_id) if clues and not clues.is_replay else ()))
    }
    arrived, given = feedback.read_waiting(connection, named), dict[int, list[Feedback]]()
    for each in arrived:
        given.setdefault(named[cast(int, each.awaiting)], []).append(each.feedback)
    feedback.remove(connection, [each.key for each in arrived])
    kept = attach(connection, given)
    if sum(bool(each.comment) for each in kept) < sum(bool(each.feedback.comment) for each in arrived):
        request_cleanup(connection)
    feedback.expire(connection)


def drop_waiting(connection: Connection, withheld: Sequence[Traits]) -> None:
    """Remove the votes that waited for calls of which a capture rule kept nothing."""
    barred = [key for it in withheld if not it.has_record for key in (digest_provider_id(it.id), *it.response_ids)]
    if feedback.remove_awaiting(connection, barred):
        request_cleanup(connection)


def _was_withheld(connection: Connection, name: str) -> bool:
    if _RECORD_ID.fullmatch(name):
        return bool(traits.find_stored_ids(connection, [name]))
    wanted = digest_provider_id(name)
    return any(wanted in call.response_ids for call in traits.read_latest(connection, _RECENTLY_WITHHELD))
