"""The hash chain: each exchange's place in it, and the tombstones that keep the places of erased ones.

What is hashed here is a stored format. It is the same whichever database or body storage holds the exchange.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import Connection, Row, Select, Table, bindparam, cast, null, select, union_all, update
from zstandard import ZstdError

from playhead.db.compression import decompress
from playhead.db.schema import exchanges, records, state, tombstones
from playhead.db.sql import groups, insert_rows, select_in
from playhead.errors import PlayheadError

Reason = Literal["pruned", "forgotten"]
ChainRow = Row[Any]
"""A row of `exchanges` or of `tombstones`."""

START = bytes(32)
"""The chain's value before the first exchange."""

_HEAD_TEXT = re.compile(r"([0-9]{1,18}):([0-9a-f]{64})")
_HEAD = select(state.c.last_seq, cast(state.c.head, state.c.head.type))
_MOVE = update(state).values(last_seq=bindparam("seq"), head=bindparam("value"))


class ChainHead(NamedTuple):
    """The chain's value after the exchange numbered `seq`."""

    seq: int
    value: bytes

    def __str__(self) -> str:
        return f"{self.seq}:{self.value.hex()}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _HEAD_TEXT.fullmatch(text.strip("\ufeff \t\r\n").lower())):
            raise PlayheadError(
                f"{text[:100]!r} is not a head. Give the whole value that `playhead verify --head` printed:"
                " a number, a colon and 64 hexadecimal digits."
            )
        return cls(int(found[1]), bytes.fromhex(found[2]))


def read_head(connection: Connection) -> ChainHead:
    seq, value = connection.execute(_HEAD).one()
    return ChainHead(seq, value or START)


def move_head(connection: Connection, to: ChainHead) -> None:
    connection.execute(_MOVE, to._asdict())


def compute_digest(envelope: bytes, request_sha256: bytes, response_sha256: bytes, asked_sha256: bytes | None) -> bytes:
    """The hash of all that an exchange holds. `envelope` is uncompressed."""
    return sha256(request_sha256 + response_sha256 + (asked_sha256 or START) + envelope).digest()


def compute_row_digest(row: ChainRow) -> bytes:
    """The digest of a row of `exchanges`. An unreadable row gets a digest that does not match the chain."""
    try:
        return compute_digest(decompress(row.envelope), row.request_sha256, row.response_sha256, row.asked_sha256)
    except (ZstdError, TypeError):  # SQLite lets a column hold any type.
        return START


def extend(previous: bytes, seq: int, id: str, digest: bytes) -> bytes:
    """The chain's next value. The number and id are hashed beside the digest, so a tombstone's can be checked too."""
    return sha256(previous + digest + f"{seq}:{id}".encode()).digest()


def read_rows(connection: Connection, first: int, last: int, limit: int) -> Sequence[ChainRow]:
    """Exchanges and tombstones in order, each with the columns of both tables. Only a tombstone has a `reason`.

    It is one statement, so a record that is being erased is seen exactly once.
    """
    kinds = {column.name: column.type for column in (*exchanges.c, *tombstones.c)}

    def part(table: Table) -> Any:
        columns = [cast(table.c.get(name, null()), kind).label(name) for name, kind in kinds.items() if name != "seq"]
        inside = select(table.c.seq, *columns).where(table.c.seq.between(first, last))
        # Limited here too, or PostgreSQL may sort all the rest of the chain for each batch.
        return select(inside.order_by(table.c.seq).limit(limit).subquery())

    return connection.execute(union_all(part(exchanges), part(tombstones)).order_by("seq").limit(limit)).all()


def extend_with_row(previous: bytes, place: ChainRow) -> bytes:
    """Compute what the chain's value should be at one of the rows from `read_rows`."""
    return extend(previous, place.seq, place.id, place.digest if place.reason else compute_row_digest(place))


def add_tombstones(connection: Connection, seqs: Sequence[int], reason: Reason) -> None:
    """Keep the places of exchanges that the caller is about to delete, in the same transaction."""
    now = time.time_ns() // 1000
    rows = select_in(connection, select(exchanges), exchanges.c.seq, seqs)
    kept = [(row.seq, row.id, compute_row_digest(row), row.chain, reason, now) for row in rows]
    insert_rows(connection, tombstones, kept)


def find_tombstones(connection: Connection, ids: Iterable[str], reason: Reason | None = None) -> dict[str, ChainRow]:
    """The tombstones that have these ids, by id."""
    return {row.id: row for row in select_in(connection, _select_tombstones(reason), tombstones.c.id, ids)}


def has_tombstones(connection: Connection, reason: Reason | None = None) -> bool:
    return bool(connection.scalar(select(_select_tombstones(reason).exists())))


def _select_tombstones(reason: Reason | None) -> Select[Any]:
    return select(tombstones).where(tombstones.c.reason == reason) if reason else select(tombstones)


def mark_forgotten(connection: Connection, ids: Iterable[str]) -> None:
    """Turn the tombstones of pruned records into those of forgotten ones, which can never be restored."""
    for group in groups(list(ids)):
        connection.execute(update(tombstones).where(tombstones.c.id.in_(group)).values(reason="forgotten"))


def find_strays(connection: Connection) -> Iterator[tuple[int, str | None]]:
    """The number, and any id, of each row that has no place in the chain."""
    last = select(state.c.last_seq).scalar_subquery()
    for table in (exchanges, tombstones):
        outside = (table.c.seq < 1) | (table.c.seq > last)
        yield from connection.execute(select(table.c.seq, table.c.id).where(outside).order_by(table.c.seq))
    # A row left by a removed exchange is in a gap, which has been reported.
    lone = ~select(exchanges.c.seq).where(exchanges.c.seq == records.c.seq).exists()
    elsewhere = ~records.c.seq.between(1, last) | records.c.seq.in_(select(tombstones.c.seq))
    for seq in connection.scalars(select(records.c.seq).where(lone, elsewhere).order_by(records.c.seq)):
        yield seq, None
