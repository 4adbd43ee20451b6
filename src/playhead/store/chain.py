"""The hash chain: each exchange's place in it, and the tombstones that keep the places of erased ones.

What is hashed here is a stored format. It is the same whichever database or body storage holds the exchange.
"""

import time
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Row, bindparam, select, update
from zstandard import ZstdError

from playhead.store.compression import decompress
from playhead.store.schema import exchanges, state, tombstones
from playhead.store.sql import groups, insert_rows

Reason = Literal["pruned", "forgotten"]

START = bytes(32)
"""The chain's value before the first exchange."""

_HEAD = select(state.c.last_seq, state.c.head)
_MOVE = update(state).values(last_seq=bindparam("seq"), head=bindparam("value"))


class Head(NamedTuple):
    """The chain's value after the exchange numbered `seq`."""

    seq: int
    value: bytes

    def __str__(self) -> str:
        return f"{self.seq}:{self.value.hex()}"


def head(connection: Connection) -> Head:
    seq, value = connection.execute(_HEAD).one()
    return Head(seq, value or START)


def move_head(connection: Connection, to: Head) -> None:
    connection.execute(_MOVE, to._asdict())


def digest(envelope: bytes, request_sha256: bytes, response_sha256: bytes, asked_sha256: bytes | None) -> bytes:
    """Stands for all that an exchange holds. `envelope` is uncompressed."""
    return sha256(request_sha256 + response_sha256 + (asked_sha256 or START) + envelope).digest()


def stored_digest(row: Row[Any]) -> bytes:
    """The digest of a row of `exchanges`. That of an unreadable row is one that the chain will not accept."""
    try:
        return digest(decompress(row.envelope), row.request_sha256, row.response_sha256, row.asked_sha256)
    except (ZstdError, TypeError):
        return START


def following(previous: bytes, seq: int, id: str, digest: bytes) -> bytes:
    """The chain's next value. The number and id are hashed beside the digest, so a tombstone's can be checked too."""
    return sha256(previous + digest + f"{seq}:{id}".encode()).digest()


def entomb(connection: Connection, seqs: Sequence[int], reason: Reason) -> None:
    """Keep the places of exchanges that the caller is about to delete, in the same transaction."""
    now = time.time_ns() // 1000
    for group in groups(seqs):
        rows = connection.execute(select(exchanges).where(exchanges.c.seq.in_(group))).all()
        insert_rows(
            connection, tombstones, [(row.seq, row.id, stored_digest(row), row.chain, reason, now) for row in rows]
        )
