"""Exchanges: stored once, and given back byte for byte."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, bindparam, select
from zstandard import ZstdError

from playhead.errors import RecordNotFound, StoreError
from playhead.exchange import Exchange
from playhead.store.bodies import Bodies, BodyWriter, read_request, read_response
from playhead.store.compression import compress, decompress
from playhead.store.schema import exchanges, pieces
from playhead.store.sql import highest, insert_rows, look_up, starts_with, storable

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Exchange).decode
_ONE = select(exchanges).where(exchanges.c.seq == bindparam("seq"))


def stored_ids(connection: Connection, ids: Iterable[str]) -> set[str]:
    return set(look_up(connection, exchanges.c.id, exchanges.c.seq, ids))


def add(connection: Connection, writer: BodyWriter, batch: Sequence[tuple[Exchange, Bodies]]) -> range:
    """Store new exchanges, and give their sequence numbers."""
    first = highest(connection, exchanges.c.seq) + 1
    numbers = range(first, first + len(batch))
    places = writer.write(connection, [bodies for _, bodies in batch])
    rows = [
        (seq, exchange.id, *place, _envelope(exchange))
        for seq, (exchange, _), place in zip(numbers, batch, places, strict=True)
    ]
    insert_rows(connection, exchanges, rows)
    return numbers


def _envelope(exchange: Exchange) -> bytes:
    asked = replace(exchange.asked, body=b"") if exchange.asked else None
    return compress(_encode(replace(exchange, request=b"", response=b"", asked=asked)))


def load(connection: Connection, seq: int, *, with_request: bool = True) -> Exchange:
    """An exchange whose bodies are known to be the ones that were stored."""
    row = connection.execute(_ONE, {"seq": seq}).one()

    def checked(body: bytes, digest: bytes) -> bytes:
        if sha256(body).digest() != digest:
            raise _damaged(row)
        return body

    try:
        envelope = _decode(decompress(row.envelope))
        response = checked(read_response(connection, row.response_piece), row.response_sha256)
        request = checked(read_request(connection, row.request_link), row.request_sha256) if with_request else b""
        if (asked := envelope.asked) and with_request:
            asked = replace(asked, body=checked(read_request(connection, row.asked_link), row.asked_sha256))
    except (ZstdError, msgspec.DecodeError):
        raise _damaged(row) from None
    return replace(envelope, request=request, response=response, asked=asked)


def _damaged(row: Row[Any]) -> StoreError:
    return StoreError(
        f"Record {row.id} is damaged: its bytes are not the ones that were stored. Restore the store from a backup."
    )


def extent(connection: Connection) -> tuple[int, int]:
    """The last exchange's sequence number, and the last piece's id."""
    return highest(connection, exchanges.c.seq), highest(connection, pieces.c.id)


def numbers_between(connection: Connection, first: int, last: int) -> Sequence[int]:
    query = select(exchanges.c.seq).where(exchanges.c.seq.between(first, last)).order_by(exchanges.c.seq)
    return connection.scalars(query).all()


def identify(connection: Connection, prefix: str) -> tuple[int, str]:
    """The sequence number and id of the one exchange whose id starts so."""
    query = select(exchanges.c.seq, exchanges.c.id).where(starts_with(exchanges.c.id, storable(prefix)))
    found = connection.execute(query.order_by(exchanges.c.id).limit(2)).all() if prefix else []
    if not found:
        raise RecordNotFound(f"No record id starts with {prefix[:60]!r}. Run `playhead ls` to see recent ones.")
    if len(found) > 1 and found[0].id != prefix:
        raise RecordNotFound(
            f"Several record ids start with {prefix!r}, such as {found[0].id} and {found[1].id}. Give more of the id."
        )
    return found[0].seq, found[0].id
