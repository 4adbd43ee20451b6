"""The hash chain: each exchange's place in it, and the tombstones that keep the places of erased ones.

What is hashed here is a stored format. It is the same whichever database or body storage holds the exchange.
"""

import re
import time
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import Connection, Row, Table, bindparam, cast, null, select, union_all, update
from zstandard import ZstdError

from playhead.db.compression import decompress
from playhead.db.schema import exchanges, state, tombstones
from playhead.db.sql import groups, insert_rows
from playhead.errors import PlayheadError

Reason = Literal["pruned", "forgotten"]

START = bytes(32)
"""The chain's value before the first exchange."""

_WRITTEN = re.compile(r"([0-9]{1,18}):([0-9a-f]{64})")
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
        if not (found := _WRITTEN.fullmatch(text.strip("\ufeff \t\r\n").lower())):
            raise PlayheadError(
                f"{text[:100]!r} is not a head. Give the whole value that `playhead verify --head` printed:"
                " a number, a colon and 64 hexadecimal digits."
            )
        return cls(int(found[1]), bytes.fromhex(found[2]))


def head(connection: Connection) -> ChainHead:
    seq, value = connection.execute(_HEAD).one()
    return ChainHead(seq, value or START)


def move_head(connection: Connection, to: ChainHead) -> None:
    connection.execute(_MOVE, to._asdict())


def digest(envelope: bytes, request_sha256: bytes, response_sha256: bytes, asked_sha256: bytes | None) -> bytes:
    """Stands for all that an exchange holds. `envelope` is uncompressed."""
    return sha256(request_sha256 + response_sha256 + (asked_sha256 or START) + envelope).digest()


def stored_digest(row: Row[Any]) -> bytes:
    """The digest of a row of `exchanges`. That of an unreadable row is one that the chain will not accept."""
    try:
        return digest(decompress(row.envelope), row.request_sha256, row.response_sha256, row.asked_sha256)
    except (ZstdError, TypeError):  # SQLite lets a column hold any type.
        return START


def following(previous: bytes, seq: int, id: str, digest: bytes) -> bytes:
    """The chain's next value. The number and id are hashed beside the digest, so a tombstone's can be checked too."""
    return sha256(previous + digest + f"{seq}:{id}".encode()).digest()


def places(connection: Connection, first: int, last: int, limit: int) -> Sequence[Row[Any]]:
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


def value_after(previous: bytes, place: Row[Any]) -> bytes:
    """What the chain's value should be at one of `places`."""
    return following(previous, place.seq, place.id, place.digest if place.reason else stored_digest(place))


def entomb(connection: Connection, seqs: Sequence[int], reason: Reason) -> None:
    """Keep the places of exchanges that the caller is about to delete, in the same transaction."""
    now = time.time_ns() // 1000
    for group in groups(seqs):
        rows = connection.execute(select(exchanges).where(exchanges.c.seq.in_(group))).all()
        insert_rows(
            connection, tombstones, [(row.seq, row.id, stored_digest(row), row.chain, reason, now) for row in rows]
        )
