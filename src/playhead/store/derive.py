"""Derives a record from an exchange: parses, prices and scores it. Indexing, reindexing and reading all use this."""

import logging
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from playhead.conversation import Answer, Conversation
from playhead.db.attributes import Attributes, list_of
from playhead.db.records import Rating, make_row
from playhead.db.search import extract_reply_text
from playhead.evaluators import evaluation_of, quick_score
from playhead.evaluators.definition import pending_score, select_applicable
from playhead.exchange import Exchange
from playhead.pricing.cost import price_call
from playhead.record import Cost, Execution, Prompt, Record, Score
from playhead.store.snapshots import Snapshots
from playhead.wire.clues import Clues, read_clues
from playhead.wire.parse import ParsedCall, read_exchange, read_together
from playhead.wire.provenance import names_history

log = logging.getLogger("playhead")

_GROUP_SIZE = 64
_NONE: Mapping[str, None] = {}

_Scored = tuple[Record, tuple[Score, ...]]
"""A record with its scores, and those of them that are pending."""


class IndexEntry(Struct, frozen=True):
    """What the index keeps of an exchange."""

    row: tuple[Any, ...]
    tags: tuple[str, ...]
    answer_text: str = ""
    awaited: tuple[Score, ...] = ()
    scores: tuple[Score, ...] = ()
    later: tuple[Score, ...] = ()
    """Scores to keep beside the record."""
    clues: Clues | None = None
    attributes: Attributes = ()

    def with_given(self, tags: tuple[str, ...] | None, scores: tuple[Score, ...] | None) -> "IndexEntry":
        """The entry with the tags and scores that an imported record had."""
        later = [score for score in scores or () if score not in self.scores and not score.is_pending]
        return replace(self, tags=self.tags if tags is None else tags, later=tuple(later))


def derive(
    exchanges: Sequence[Exchange],
    snapshots: Snapshots,
    *,
    slow_scores: bool = True,
    rows_only: bool = False,
    pinned: Mapping[str, Cost | None] = _NONE,
    before: Mapping[str, Rating | None] = _NONE,
) -> list[IndexEntry]:
    """Derive each exchange's entry in the index.

    It raises only for lack of memory, since the bytes are worth keeping even when parsing them meets a bug. `pinned`
    has the price rows to keep, by id. `before` has the records as they were, for a reindex. With `rows_only`, the
    entries have nothing for links, searches or attributes.
    """

    def derive_group(group: Sequence[Exchange]) -> list[IndexEntry]:
        # One step at a time for the whole group, so that its code stays in the processor's caches. It saves a third.
        try:
            all_parsed = [
                _add_cost(each, parsed, snapshots, before.get(each.id), pinned.get(each.id))
                for each, parsed in zip(group, read_together(group), strict=True)
            ]
            pairs = list(zip(group, all_parsed, strict=True))
            all_scored = [_add_scores(each, parsed, snapshots, slow_scores) for each, parsed in pairs]
            if rows_only:
                return [
                    IndexEntry(make_row(record, each.origin.replay_key), record.tags)
                    for each, (record, _) in zip(group, all_scored, strict=True)
                ]
            all_clues = list(map(read_clues, all_parsed, group))
            return list(map(_make_entry, group, all_parsed, all_scored, all_clues))
        except MemoryError:
            raise  # It says nothing about the call, which another attempt may read.
        except Exception as error:
            if len(group) > 1:
                return [entry for each in group for entry in derive_group([each])]
            log.warning("Record %s is kept, but could not be read (%s).", group[0].id, type(error).__name__)
            record = _make_unread_record(group[0], error)
            return [IndexEntry(make_row(record, group[0].origin.replay_key), record.tags)]

    starts = range(0, len(exchanges), _GROUP_SIZE)
    return [entry for at in starts for entry in derive_group(exchanges[at : at + _GROUP_SIZE])]


def _add_cost(
    exchange: Exchange, parsed: ParsedCall, snapshots: Snapshots, before: Rating | None, pinned: Cost | None
) -> ParsedCall:
    """Add the call's usage and cost. Given the record as it was `before`, it keeps that price row."""
    conversation, answer, record = parsed
    if exchange.snapshot is None or exchange.metadata:
        return parsed
    if (snapshot := snapshots.get(exchange.snapshot)) is None:
        if before:
            record = replace(record, usage=before.usage, cost=before.cost, evaluation=before.evaluation)
        advice = "Restore the store's snapshots folder, or upgrade Playhead, and run `playhead reindex`."
        note = f"The snapshot of this call's prices and evaluators cannot be read. {advice}"
        return ParsedCall(conversation, answer, _add_note(record, note))
    pinned = before.cost if before else pinned
    try:
        usage, cost = price_call(snapshot.prices, exchange, parsed, pinned=pinned)
    except Exception as error:
        return ParsedCall(conversation, answer, _note_failure(replace(record, cost=pinned or Cost()), "price", error))
    return ParsedCall(conversation, answer, replace(record, usage=usage, cost=cost))


def _add_scores(exchange: Exchange, parsed: ParsedCall, snapshots: Snapshots, slow_scores: bool) -> _Scored:
    """The record with its quick scores, and with `slow_scores` those that it awaits."""
    record = parsed.record
    if exchange.snapshot is None or exchange.metadata or (snapshot := snapshots.get(exchange.snapshot)) is None:
        return record, ()
    scores, awaited = [], []
    try:
        for definition in select_applicable(snapshot.evaluators, parsed):
            score, may_wait = (
                None if definition.slow else quick_score(definition, parsed),
                slow_scores and record.kind == "call",
            )
            # History that the provider holds is rebuilt from other records, which only the background can read.
            lacks_history = (
                score and score.score is None and definition.reads_history and names_history(parsed.conversation)
            )
            if score and not (lacks_history and may_wait):
                scores.append(score)
            elif may_wait:
                awaited.append(pending_score(definition))
        return replace(record, evaluation=evaluation_of(scores + awaited)), tuple(awaited)
    except Exception as error:
        return _note_failure(record, "score", error), ()


def _note_failure(record: Record, verb: str, error: Exception) -> Record:
    log.warning("Playhead could not %s record %s (%s).", verb, record.id, type(error).__name__)
    advice = "Run `playhead reindex` after an upgrade."
    return _add_note(record, f"Playhead could not {verb} this call ({type(error).__name__}). {advice}")


def _add_note(record: Record, note: str) -> Record:
    return replace(record, notes=(*record.notes, note))


def _make_entry(exchange: Exchange, parsed: ParsedCall, scored: _Scored, clues: Clues) -> IndexEntry:
    record, awaited = scored
    row = make_row(record, exchange.origin.replay_key)
    text = extract_reply_text(exchange, parsed.answer)
    return IndexEntry(
        row, record.tags, text, awaited, record.evaluation.scores, clues=clues, attributes=list_of(record)
    )


def complete_record(summary: Record, exchange: Exchange) -> ParsedCall:
    """A stored record, with what its summary lacks read again. Only the conversation needs `exchange`'s request."""
    try:
        parsed = read_exchange(exchange)
    except MemoryError:
        raise
    except Exception:
        return ParsedCall(Conversation(), Answer(understood=False), summary)  # Its note says why.
    read = parsed.record
    record = replace(
        summary,
        response=read.response,
        prompt=replace(summary.prompt, variables=read.prompt.variables),
        timing=replace(summary.timing, chunks=read.timing.chunks),
    )
    return parsed._replace(record=record)


def _make_unread_record(exchange: Exchange, error: Exception) -> Record:
    labels, succeeded = exchange.labels, exchange.ending == "complete" and exchange.status in range(200, 300)
    return Record(
        id=exchange.id,
        created_at=exchange.started_at,
        api=exchange.api,
        kind=exchange.origin.kind,
        outcome="ok" if succeeded else "error",
        status=exchange.status,
        prompt=Prompt(hash=f"sha256:{sha256(exchange.request).hexdigest()}"),
        execution=Execution(provider=exchange.provider, base_url=exchange.base_url, path=exchange.path),
        trace_id=labels.trace_id,
        session=labels.session,
        user=labels.user,
        release=labels.release,
        scenario=labels.scenario or "unread",
        tags=labels.tags,
        replay_of=exchange.origin.replay_of,
        masked=exchange.request_masked or exchange.response_masked,
        source=exchange.source,
        notes=(
            f"Playhead could not read this call ({type(error).__name__}). Its bytes are kept:"
            " see them with `playhead show --raw`, and run `playhead reindex` after an upgrade.",
        ),
    )
