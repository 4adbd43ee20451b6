"""The rows derived from exchanges, which lists and filters read."""

import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, LargeBinary, bindparam, cast, func, select, true, tuple_, update
from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor, ZstdError

from playhead.db import attributes, feedback, tags
from playhead.db.schema import FAILED, SHAPE_COLUMNS, records, tombstones
from playhead.db.sql import delete_rows, insert_rows, look_up, read_max, to_labels
from playhead.errors import RecordNotFound, StoreError
from playhead.exchange import EPOCH
from playhead.filters.terms import is_estimated, names_in
from playhead.record import Cost, Evaluation, Record, Usage

_T = TypeVar("_T")

# Part of the stored format: no stored summary can be read without these very bytes, so they never change.
_DICTIONARY = (
    b'"api":"anthropic-messages","provider":"anthropic","base_url":"https://api.anthropic.com","path":"/v1/messages"},'
    b'"params":{"max_tokens":1024,"temperature":0.'
    b'{"schema_version":1,"id":"","created_at":"2026-01-01T00:00:00.000000Z","api":"openai-chat","kind":"call",'
    b'"outcome":"ok","status":200,"error_code":null,"error_message":null,"retry_class":null,"replay_class":null,'
    b'"prompt":{"name":null,"version":null,"hash":"sha256:","template_hash":null,"variables":null},'
    b'"execution":{"requested_model":"gpt-","resolved_model":"gpt-","served_model":"gpt-","provider":"openai",'
    b'"routing_reason":"direct","stream":false,"params":{},"attempts":[{"provider":"openai","model":"gpt-",'
    b'"status":200,"error_code":null,"latency_ms":0}],"route":null,"translated_from":null,"dropped":[],'
    b'"base_url":"https://api.openai.com/v1","path":"/chat/completions"},"response":null,'
    b'"usage":{"input_tokens":0,"output_tokens":0,"cache_read_tokens":null,"cache_write_tokens":null,'
    b'"reasoning_tokens":null,"estimated":false},"cost":{"usd":"0.000","pricing_snapshot_id":"",'
    b'"pricing_checked_date":"2026-","model_price_effective_date":null,"price_row":{"model":"gpt-",'
    b'"provider":"openai","rates":{"input":"0.","cache_read":"0.","output":"0.","web_search":"10",'
    b'"file_search":"2.5"},"multiplier":"1","account_group":null,"service_tier":null,"above_tokens":null,'
    b'"origin":"bundled","source":"https://developers.openai.com/api/docs/pricing","version":"genai-prices 0."}},'
    b'"evaluation":{"reliability_score":1.0,"scores":[{"name":"non_empty","version":"","score":1.0,"passed":true,'
    b'"reason":null},{"name":"not_truncated","version":"","score":1.0,"passed":true,"reason":null},'
    b'{"name":"not_refused","version":"","score":1.0,"passed":true,"reason":null}]},'
    b'"timing":{"latency_ms":0,"first_chunk_ms":0,"chunks":[]},"request_id":"chatcmpl-","trace_id":null,'
    b'"session":null,"user":null,"release":null,"scenario":"","tags":[],"replay_of":null,"masked":false,'
    b'"capture":"everything","source":null,"preview":{"question":"","answer":""},"notes":[]}'
)
_encode = msgspec.json.Encoder().encode

_MICROSECOND = timedelta(microseconds=1)
_CLOCK_SKEW = timedelta(seconds=5)
_MAX_TOKENS = 2**53

_shape_values = itemgetter(*[records.c.keys().index(name) - 1 for name in SHAPE_COLUMNS])
ROW_COLUMNS = records.c.keys()[1:-1]
"""The names of the values in a row that `make_row` makes."""
_ROWS = select(*records.c[:-2], cast(records.c.summary, LargeBinary), records.c.shape).where(
    records.c.seq.between(bindparam("first"), bindparam("last"))
)

_BETWEEN = select(records.c.created, records.c.seq, records.c.trace, records.c.output_tokens).where(
    records.c.created.between(bindparam("start"), bindparam("end")), records.c.kind == "call"
)
_EARLIER = _BETWEEN.where((records.c.seq <= bindparam("last")) | records.c.trace.is_(None))
_IN_TRACE = _BETWEEN.where(records.c.trace == bindparam("trace"), records.c.seq > bindparam("last"))


class _SummaryCodecs(threading.local):
    def __init__(self) -> None:
        words = ZstdCompressionDict(_DICTIONARY, dict_type=DICT_TYPE_RAWCONTENT)
        # A negative level leaves out entropy coding, which takes half as long again and saves little.
        self.compressor = ZstdCompressor(level=-1, dict_data=words)
        self.decompressor = ZstdDecompressor(dict_data=words)


_contexts = _SummaryCodecs()


class Position(NamedTuple):
    """A record's place in lists. `seq` orders those that share a time."""

    created: int
    seq: int


class CallRow(NamedTuple):
    """What is needed of a call to pair it with a span."""

    created: int
    seq: int
    trace: str | None
    output_tokens: int | None


class Rating(msgspec.Struct, frozen=True):
    """The parts of a summary that its exchange alone may no longer give."""

    usage: Usage
    cost: Cost
    evaluation: Evaluation


def pack(summary: Record) -> bytes:
    return _contexts.compressor.compress(_encode(summary))


def unpack(data: bytes, kind: type[_T]) -> _T | None:
    """Decompress and decode a summary. None if it is damaged."""
    try:
        return msgspec.json.decode(_contexts.decompressor.decompressobj().decompress(data), type=kind)
    except (ZstdError, TypeError, ValueError):
        return None


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def make_row(record: Record, replay_key: str | None) -> tuple[Any, ...]:
    """The values of the columns between `seq` and `shape`."""
    route, prompt, usage = record.execution, record.prompt, record.usage
    summary = replace(record, response=None, tags=(), feedback=())
    if prompt.variables is not None or record.timing.chunks:
        summary = replace(summary, prompt=replace(prompt, variables=None), timing=replace(record.timing, chunks=()))
    names = (
        route.requested_model and route.requested_model.lower(),
        route.resolved_model and route.resolved_model.lower(),
        route.served_model and route.served_model.lower(),
        route.provider,
        record.scenario,
        prompt.name,
        prompt.version,
        record.error_code,
        record.session,
        record.trace_id,
        record.user,
        record.release,
        record.replay_of,
        replay_key,
        record.source.format if record.source else None,
        route.resolved_model or route.served_model,
        record.activity.finish,
        record.activity.finish_reason,
    )
    figures = (
        microseconds(record.created_at),
        record.kind,
        record.api,
        record.outcome,
        route.stream,
        record.masked,
        record.imported,
        record.rebuilt,
        is_estimated(record),
        record.status,
        _limit_tokens(usage.input_tokens),
        _limit_tokens(usage.output_tokens),
        record.timing.latency_ms,
        None if record.cost.usd is None else float(record.cost.usd),
        record.evaluation.reliability_score,
        _get_partial_score(record.evaluation),
        None if record.cost.usd is None else str(record.cost.usd),
    )
    return (*figures, *to_labels(names), pack(summary))


def _get_partial_score(evaluation: Evaluation) -> float | None:
    return evaluation.known_score if evaluation.reliability_score is None else None


def _limit_tokens(count: int | None) -> int | None:
    """The count, or None if a provider claimed one that is too large for the column."""
    return count if count is not None and abs(count) < _MAX_TOKENS else None


def add(connection: Connection, rows: dict[int, tuple[Any, ...]]) -> None:
    insert_rows(connection, records, [(seq, *row, _hash_shape(_shape_values(row))) for seq, row in rows.items()])


def find_changed(connection: Connection, rows: dict[int, tuple[Any, ...]]) -> dict[int, tuple[Any, ...]]:
    """Those of the rows that are not stored exactly so."""
    stored = connection.execute(_ROWS, {"first": min(rows, default=0), "last": max(rows, default=0)}).all()
    same = {
        seq
        for seq, *row, shape in stored
        if tuple(row) == rows.get(seq) and shape == _hash_shape(_shape_values(rows[seq]))
    }
    return {seq: row for seq, row in rows.items() if seq not in same}


@lru_cache(maxsize=1024)
def _hash_shape(values: tuple[Any, ...]) -> int:
    return int.from_bytes(blake2b(_encode(values), digest_size=8).digest(), signed=True)


def set_evaluation(connection: Connection, seq: int, summary: Record, evaluation: Evaluation) -> None:
    scored = replace(summary, tags=(), feedback=(), evaluation=evaluation)
    if names_in(scored, "failed") != names_in(summary, "failed"):
        attributes.renew_failed(connection, seq, scored)
    data = pack(scored)
    values = {"score": evaluation.reliability_score, "partial_score": _get_partial_score(evaluation), "summary": data}
    connection.execute(update(records).where(records.c.seq == seq).values(values))


def remove(connection: Connection, numbers: Iterable[int]) -> None:
    delete_rows(connection, records.c.seq, numbers)


def read_rows(connection: Connection, first: int, last: int) -> dict[int, tuple[Any, ...]]:
    """The stored rows between two sequence numbers, in the form that `make_row` gives."""
    return {row[0]: row[1:-1] for row in connection.execute(_ROWS, {"first": first, "last": last}).all()}


def read_last_number(connection: Connection) -> int:
    return read_max(connection, records.c.seq)


def find_numbers(connection: Connection, condition: ColumnElement[bool]) -> Sequence[int]:
    """The sequence numbers of the records that meet the condition, in no order."""
    return connection.scalars(select(records.c.seq).where(condition)).all()


def find_first_since(connection: Connection, since_us: int) -> int | None:
    """The lowest sequence number among the records that were created at this time or later."""
    first: int | None = connection.scalar(select(func.min(records.c.seq)).where(records.c.created >= since_us))
    return first


def list_after(connection: Connection, seq: int, limit: int) -> Sequence[tuple[int, str, int]]:
    """The number, kind and time of the records that were stored next after this one."""
    query = select(records.c.seq, records.c.kind, records.c.created).where(records.c.seq > seq)
    return connection.execute(query.order_by(records.c.seq).limit(limit)).all()


def find_calls_between(connection: Connection, start: int, end: int, last: int, trace: object) -> Iterator[CallRow]:
    """The calls that began between two times.

    With a `trace`, they are its calls numbered above `last`. Without one, they are numbered up to `last` or untraced.
    """
    values = {"start": start, "end": end, "last": last, "trace": trace}
    return map(CallRow._make, connection.execute(_IN_TRACE if trace else _EARLIER, values).all())


def count_failures(
    connection: Connection, condition: ColumnElement[bool]
) -> Sequence[tuple[str, int | None, str | None, int]]:
    """How many calls failed with each provider, status and error code. A cancelled call did not fail."""
    kind = (records.c.provider, records.c.status, records.c.error)
    query = select(*kind, func.count()).where(condition, FAILED, records.c.outcome != "cancelled")
    return connection.execute(query.group_by(*kind)).all()


def count(connection: Connection, condition: ColumnElement[bool] | None = None, limit: int | None = None) -> int:
    counted = select(records.c.seq).where(true() if condition is None else condition).limit(limit).subquery()
    return connection.execute(select(func.count()).select_from(counted)).scalar_one()


def find_newest(
    connection: Connection, condition: ColumnElement[bool], limit: int | None, before: Position | None = None
) -> list[Position]:
    query = select(records.c.created, records.c.seq).where(condition)
    if before:
        query = query.where(tuple_(records.c.created, records.c.seq) < before)
    query = query.order_by(records.c.created.desc(), records.c.seq.desc()).limit(limit)
    return [Position(*row) for row in connection.execute(query).all()]


def find_latest(connection: Connection, condition: ColumnElement[bool]) -> list[Position]:
    """The newest record, if there is one. One that is dated in the future counts only if there is no other."""
    horizon = microseconds(datetime.now(UTC) + _CLOCK_SKEW)
    return find_newest(connection, condition, 1, Position(horizon, 0)) or find_newest(connection, condition, 1)


def find_oldest(connection: Connection, condition: ColumnElement[bool]) -> Sequence[int]:
    """The sequence numbers, oldest first, as of one moment. They take eight bytes each."""
    query = select(records.c.seq).where(condition).order_by(records.c.created, records.c.seq)
    return array("q", connection.scalars(query.execution_options(yield_per=5000)))


def find_position(connection: Connection, seq: int) -> Position:
    return find_newest(connection, records.c.seq == seq, 1)[0]


def read_summary(connection: Connection, seq: int) -> Record:
    for _, record in read_summaries(connection, [seq]):
        return record
    raise RecordNotFound("The record has just been pruned or forgotten. Run `playhead ls` to see the others.")


def read_summaries(connection: Connection, numbers: Sequence[int]) -> Iterator[tuple[int, Record]]:
    """The summary records, with their tags and votes, in the order asked for. Those erased meanwhile are left out."""
    found, tagged = look_up(connection, records.c.seq, records.c.summary, numbers), tags.read(connection, numbers)
    voted = feedback.read(connection, numbers)
    erased = look_up(connection, tombstones.c.seq, tombstones.c.id, set(numbers) - found.keys())
    for seq in (seq for seq in numbers if seq not in erased):
        if (record := unpack(found.get(seq, b""), Record)) is None:
            raise StoreError("The index of the store is damaged. Run `playhead reindex` to build it again.")
        if seq in tagged or seq in voted:
            record = replace(record, tags=tuple(tagged.get(seq, ())), feedback=voted.get(seq, ()))
        yield seq, record


def read_ratings(connection: Connection, numbers: Iterable[int]) -> dict[int, Rating]:
    """The ratings of the records that are neither erased nor damaged."""
    found = look_up(connection, records.c.seq, records.c.summary, numbers)
    return {seq: rating for seq, data in found.items() if (rating := unpack(data, Rating))}


def read_undamaged(connection: Connection, numbers: Iterable[int]) -> Iterator[tuple[int, Record]]:
    """The summaries without their tags and votes, leaving out any that are erased or damaged."""
    for seq, data in look_up(connection, records.c.seq, records.c.summary, numbers).items():
        if record := unpack(data, Record):
            yield seq, record
