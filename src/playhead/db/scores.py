"""Scores that come after a record is indexed. They sit beside it, and are merged into its summary."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from playhead.db import records, rollups
from playhead.db.schema import PENDING, exchanges, judge_calls, scores
from playhead.db.schema import records as record_rows
from playhead.db.sql import look_up, read_max, select_in
from playhead.evaluators import evaluation_of
from playhead.record import Record, Score

_decode = msgspec.json.Decoder(Score).decode


class ScoreJob(NamedTuple):
    """A score that is awaited."""

    id: int
    seq: int
    score: Score


def queue(connection: Connection, awaited: Iterable[tuple[int, Score]]) -> None:
    """Note the scores that new records await. Their summaries already show them."""
    if rows := [_make_row(seq, score, pending=True) for seq, score in awaited]:
        connection.execute(insert(scores), rows)


def put(connection: Connection, seq: int, given: Iterable[Score]) -> None:
    """Give a record scores, each in place of any of the same name. One that was erased meanwhile gets none."""
    _put(connection, {seq: given})


def put_retroactive(connection: Connection, given: Mapping[str, Iterable[Score]]) -> None:
    """Give scores to the records with these whole ids, and leave their means as they are.

    Only a score that a record still awaits joins its mean, as it would have in any case.
    """

    def mark(score: Score, record: Record) -> Score:
        earlier = next((each for each in record.evaluation.counted_scores if each.name == score.name), None)
        if earlier and earlier.is_pending:
            return score
        return replace(score, retroactive=True, replaced=earlier or msgspec.UNSET)

    found = _read_by_id(connection, given)
    _put(connection, {seq: [mark(score, record) for score in given[record.id]] for seq, record in found})


def _read_by_id(connection: Connection, ids: Iterable[str]) -> list[tuple[int, Record]]:
    numbers = look_up(connection, exchanges.c.id, exchanges.c.seq, ids).values()
    return list(records.read_summaries(connection, sorted(numbers)))


def _put(connection: Connection, given: Mapping[int, Iterable[Score]]) -> None:
    numbers = list(look_up(connection, record_rows.c.seq, record_rows.c.created, given))
    rows = {(seq, score.name): _make_row(seq, score, pending=False) for seq in numbers for score in given[seq]}
    kept = select_in(connection, select(scores.c.id, scores.c.seq, scores.c.name), scores.c.seq, numbers)
    for id, seq, name in list(kept):
        if row := rows.pop((seq, name), None):
            connection.execute(update(scores).where(scores.c.id == id).values(row))
    if rows:
        connection.execute(insert(scores), list(rows.values()))
    with rollups.track_changes(connection, numbers):
        merge(connection, numbers)


def remove(connection: Connection, ids: Sequence[str], names: Collection[str]) -> int:
    """Take the retroactive scores with these names from the records with these whole ids, and give their number."""
    removed = 0
    for seq, record in _read_by_id(connection, ids):
        had = record.evaluation.scores
        if gone := {each.name: each.replaced for each in had if each.retroactive is True and each.name in names}:
            connection.execute(delete(scores).where(scores.c.seq == seq, scores.c.name.in_(gone)))
            if earlier := [_make_row(seq, each, pending=False) for each in gone.values() if isinstance(each, Score)]:
                connection.execute(insert(scores), earlier)
            left = (gone.get(each.name, each) for each in had)
            records.set_evaluation(connection, seq, record, evaluation_of(it for it in left if isinstance(it, Score)))
            removed += len(gone)
    return removed


def scan_retroactive(connection: Connection) -> Iterator[tuple[int, Score]]:
    """Every retroactive score, with the number of its record."""
    query = select(scores.c.seq, scores.c.score).execution_options(yield_per=1000)
    for seq, data in connection.execute(query):
        if (score := _decode(data)).retroactive is True:
            yield seq, score


def restore(connection: Connection, later: Mapping[int, Iterable[Score]]) -> None:
    """Give restored records their scores, which the rollups count already."""
    for seq, given in later.items():
        by_name = {score.name: score for score in given}
        connection.execute(insert(scores), [_make_row(seq, score, pending=False) for score in by_name.values()])
    merge(connection, list(later))


def find_scored(connection: Connection, numbers: Iterable[int]) -> set[int]:
    """Those of the records that have later scores, or await some."""
    return set(look_up(connection, scores.c.seq, scores.c.id, numbers))


def merge(connection: Connection, numbers: Sequence[int]) -> None:
    """Bring the evaluations of these records up to date with their later scores."""
    later: dict[int, list[Score]] = {}
    query = select(scores.c.seq, scores.c.score).order_by(scores.c.id)
    for seq, data in select_in(connection, query, scores.c.seq, numbers):
        later.setdefault(seq, []).append(_decode(data))
    for seq, record in records.read_summaries(connection, list(later)):
        by_name = {score.name: score for score in (*record.evaluation.scores, *later[seq])}
        records.set_evaluation(connection, seq, record, evaluation_of(by_name.values()))


def _make_row(seq: int, score: Score, *, pending: bool) -> dict[str, object]:
    return {"seq": seq, "name": score.name, "pending": pending, "score": msgspec.json.encode(score)}


def where_queued_by_now(connection: Connection) -> ColumnElement[bool]:
    """Holds for the scores that have been queued by now."""
    return scores.c.id <= read_max(connection, scores.c.id)


def count_pending(connection: Connection, condition: ColumnElement[bool]) -> dict[str, int]:
    """How many scores of each evaluator are awaited by the records that meet the condition."""
    query = select(scores.c.name, func.count()).where(PENDING, _where_record(condition)).group_by(scores.c.name)
    return dict(connection.execute(query).all())


def find_oldest_pending(
    connection: Connection, name: str, condition: ColumnElement[bool], limit: int
) -> list[ScoreJob]:
    query = select(scores.c.id, scores.c.seq, scores.c.score).where(PENDING, scores.c.name == name)
    query = query.where(_where_record(condition)).order_by(scores.c.id).limit(limit)
    return [ScoreJob(id, seq, _decode(data)) for id, seq, data in connection.execute(query)]


def is_pending(connection: Connection, job: ScoreJob) -> bool:
    return connection.scalar(select(scores.c.id).where(scores.c.id == job.id, PENDING)) is not None


def _where_record(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    # Not a join, which could be planned to start from the records, though few of them await a score.
    return select(record_rows.c.seq).where(record_rows.c.seq == scores.c.seq, condition).exists()


def count_judge_call(connection: Connection, name: str, day: str, cap: int) -> bool:
    """Count one more call of a judge on a day, unless it has had `cap` of them."""
    its_day = (judge_calls.c.name == name) & (judge_calls.c.day == day)
    calls = connection.scalar(select(judge_calls.c.calls).where(its_day)) or 0
    if calls >= cap:
        return False
    connection.execute(delete(judge_calls).where(its_day))
    connection.execute(insert(judge_calls), {"name": name, "day": day, "calls": calls + 1})
    return True
