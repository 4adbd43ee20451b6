"""Stores each exchange once, and loads it again byte for byte."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import BindParameter, Connection, Row, Table, bindparam, func, select
from zstandard import ZstdError

from playhead.db import chain, packs
from playhead.db.blobs import MissingObject, ObjectsUnavailable
from playhead.db.bodies import Bodies, BodyWriter, CachingReader, read_request, read_response
from playhead.db.compression import compress, decompress
from playhead.db.schema import exchanges, links, pieces, records, tombstones
from playhead.db.search import parse_reply_text
from playhead.db.sql import delete_rows, groups, insert_rows, look_up, make_storable, read_max, select_in, starts_with
from playhead.db.steps import find_by_provider_id
from playhead.errors import RecordNotFound, StoreError
from playhead.exchange import Exchange
from playhead.record import Activity

BATCH_COUNT = 2500
BATCH_BYTES = 8 << 20
"""With `BATCH_COUNT`, the size at which a batch of exchanges ends. Each batch is one transaction."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Exchange).decode
_ONE = select(exchanges).where(exchanges.c.seq == bindparam("seq"))
_BETWEEN = select(exchanges).where(exchanges.c.seq.between(bindparam("first"), bindparam("last"))).order_by("seq")

MAX_LOADED = 400
"""Each exchange has up to two requests, and all their links must fit one statement."""


_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_ROWS = select(exchanges).where(exchanges.c.id.in_(_KEYS))
_above = select(links).where(links.c.id.in_(_KEYS)).cte(recursive=True)
_PATHS = select(_above.union(select(links).where(links.c.id == _above.c.parent)))


class Damaged(StoreError):
    """An exchange's bytes are not the ones that were stored."""


class Erased(RecordNotFound):
    """Only a tombstone is left of the record."""

    seq: int


class Unknown(RecordNotFound):
    """No record has the id, and none ever had it."""


class Original(NamedTuple):
    """An exchange as the store once held it, with the very bytes of its envelope."""

    exchange: Exchange
    envelope: bytes


class Packed(msgspec.Struct, frozen=True, gc=False):
    """An exchange that is ready to be stored, with its envelope compressed."""

    id: str
    envelope: bytes
    digest: bytes
    bodies: Bodies


def find_stored_ids(connection: Connection, ids: Collection[str]) -> set[str]:
    """The ids that are stored or once were, so that an erased exchange is never indexed as a new one."""
    return {id for table in (exchanges, tombstones) for id in look_up(connection, table.c.id, table.c.seq, ids)}


def pack(batch: Sequence[tuple[Exchange, Bodies]]) -> list[Packed]:
    """Encode and hash exchanges. It needs no database, so other writers do not wait for it."""
    plain = [_encode_envelope(exchange) for exchange, _ in batch]
    packed = []
    for (exchange, bodies), envelope, data in zip(batch, plain, list(map(compress, plain)), strict=True):
        asked = bodies.asked.sha256 if bodies.asked else None
        digest = chain.compute_digest(envelope, bodies.request.sha256, bodies.response_sha256, asked)
        packed.append(Packed(exchange.id, data, digest, bodies))
    return packed


def add(connection: Connection, writer: BodyWriter, batch: Sequence[Packed]) -> range:
    """Store new exchanges at the end of the chain, and return their sequence numbers, which are never used again."""
    last, value = chain.read_head(connection)
    # A row that someone put beyond the head is for `verify` to report. It must not stop the recording.
    first = max(last, read_max(connection, exchanges.c.seq)) + 1
    numbers = range(first, first + len(batch))
    places = writer.write(connection, [each.bodies for each in batch])
    rows = []
    for seq, each, place in zip(numbers, batch, places, strict=True):
        value = chain.extend(value, seq, each.id, each.digest)
        rows.append((seq, each.id, *place, each.envelope, value))
    insert_rows(connection, exchanges, rows)
    if rows:
        chain.move_head(connection, chain.ChainHead(numbers[-1], value))
    return numbers


def find_original(forms: Iterable[Exchange], digest: bytes) -> Original | None:
    """The first of several forms of one exchange that has this digest. They must all have the same bodies."""
    hashes = None
    for form in forms:
        hashes = hashes or (
            sha256(form.request).digest(),
            sha256(form.response).digest(),
            sha256(form.asked.body).digest() if form.asked else None,
        )
        for envelope in {_encode_envelope(form), _encode_first_release_envelope(form)}:
            if chain.compute_digest(envelope, *hashes) == digest:
                return Original(form, envelope)
    return None


def _encode_first_release_envelope(exchange: Exchange) -> bytes:
    """The envelope as release 0.1.0 wrote it: it lacked some fields, and that changes the digest."""
    envelope, metadata = _encode_envelope(exchange), exchange.metadata
    if metadata and metadata.activity == Activity():
        earlier = {name: value for name, value in asdict(metadata).items() if name not in ("activity", "feedback")}
        envelope = envelope.replace(_encode(metadata), _encode(earlier))
    for attempt in (*exchange.failed_attempts, *(metadata.execution.attempts if metadata else ())):
        fields = asdict(attempt)
        if fields.pop("error_message") is None:
            envelope = envelope.replace(_encode(attempt), _encode(fields))
    return envelope


def replace_tombstones(
    connection: Connection,
    writer: BodyWriter,
    batch: Sequence[tuple[Original, Bodies]],
    erased: Mapping[str, Row[Any]],
) -> None:
    """Store exchanges in place of their tombstones, which `erased` has by id. They must have the same digests."""
    places = writer.write(connection, [bodies for _, bodies in batch])
    rows = [
        (erased[exchange.id].seq, exchange.id, *place, compress(envelope), erased[exchange.id].chain)
        for ((exchange, envelope), _), place in zip(batch, places, strict=True)
    ]
    insert_rows(connection, exchanges, rows)
    delete_rows(connection, tombstones.c.seq, [row[0] for row in rows])


def _encode_envelope(exchange: Exchange) -> bytes:
    """The exchange without its bodies, as MessagePack."""
    asked = replace(exchange.asked, body=b"") if exchange.asked else None
    return _encode(replace(exchange, request=b"", response=b"", asked=asked))


def load_envelopes(connection: Connection, numbers: Sequence[int]) -> dict[int, Exchange]:
    """The exchanges without their bodies, leaving out any that are erased or damaged."""
    found = {}
    for seq, envelope in look_up(connection, exchanges.c.seq, exchanges.c.envelope, numbers).items():
        with contextlib.suppress(ZstdError, msgspec.DecodeError):
            found[seq] = _decode(decompress(envelope))
    return found


def load(connection: Connection, seq: int, *, with_request: bool = True) -> Exchange:
    """Load an exchange, and check its bodies against their hashes."""
    if (row := connection.execute(_ONE, {"seq": seq}).one_or_none()) is None:
        raise RecordNotFound("The record was erased or removed. Run `playhead verify` if nothing was pruned just now.")
    request_at = partial(read_request, connection) if with_request else None
    return assemble(row, partial(read_response, connection), request_at)


def assemble(
    row: Row[*tuple[Any, ...]], piece_at: Callable[[int], bytes], request_at: Callable[[int], bytes] | None
) -> Exchange:
    """Build a row's exchange. `piece_at` reads its response, and `request_at`, if given, its requests."""

    def check(body: bytes, digest: bytes) -> bytes:
        if sha256(body).digest() != digest:
            raise ValueError("The hash does not match.")
        return body

    # Unpacking a row is many times quicker than asking for its columns by name.
    _, _, link, piece, request_sha256, response_sha256, asked_link, asked_sha256, data, *_ = row
    try:
        envelope = _decode(decompress(data))
        request = check(request_at(link), request_sha256) if request_at else b""
        response = check(piece_at(piece), response_sha256)
        if (asked := envelope.asked) and request_at:
            asked = replace(asked, body=check(request_at(asked_link), asked_sha256))
    except (ZstdError, msgspec.DecodeError, TypeError, ValueError):
        raise Damaged(
            f"Record {row.id} is damaged: its bytes are not the ones that were stored. Restore the store from a backup."
        ) from None
    return replace(envelope, request=request, response=response, asked=asked)


def assemble_next(connection: Connection, row: Row[Any], reader: CachingReader) -> Exchange:
    """Build a row's exchange, for a caller that goes through the rows in order."""
    return assemble(row, partial(reader.read_piece, connection), partial(reader.read_request, connection))


def read_reply_text(connection: Connection, seq: int, response: bytes) -> str:
    """The searchable text of an exchange's response, for a caller that has its bytes. No hash is checked."""
    envelope = connection.scalar(select(exchanges.c.envelope).where(exchanges.c.seq == seq))
    return parse_reply_text(replace(_decode(decompress(envelope or b"")), response=response))


def read_last_numbers(connection: Connection) -> tuple[int, int]:
    """The last exchange's sequence number, and the last piece's id."""
    return read_max(connection, exchanges.c.seq), read_max(connection, pieces.c.id)


def read_last_response(connection: Connection, first: int, last: int) -> int:
    """The highest id among the responses' pieces of the exchanges between two sequence numbers."""
    # The sum keeps SQLite from walking the whole index of responses.
    highest = select(func.max(exchanges.c.response_piece + 0)).where(exchanges.c.seq.between(first, last))
    return connection.scalar(highest) or 0


def list_numbers(connection: Connection, first: int = -(2**63), last: int = 2**63 - 1) -> Sequence[int]:
    """The sequence numbers in use, in order."""
    query = select(exchanges.c.seq).where(exchanges.c.seq.between(first, last)).order_by(exchanges.c.seq)
    return connection.scalars(query).all()


def load_batch(
    connection: Connection, first: int, last: int, on_damage: Callable[[str], object], reader: CachingReader
) -> tuple[dict[int, Exchange], int]:
    """One batch of exchanges from `first` on, by number, and the number that it reached, which is at most `last`."""
    batch, size, last = {}, 0, min(first + BATCH_COUNT - 1, last)
    for row in connection.execute(_BETWEEN, {"first": first, "last": last}).all():
        seq = row.seq
        try:
            batch[seq] = exchange = _load_next(connection, row, reader)
        except ObjectsUnavailable:
            raise
        except RecordNotFound:  # It was erased since it was listed.
            continue
        except StoreError as error:
            on_damage(str(error))
            continue
        if (size := size + len(exchange.request) + len(exchange.response)) >= BATCH_BYTES:
            return batch, seq
    return batch, last


def _load_next(connection: Connection, row: Row[Any], reader: CachingReader) -> Exchange:
    try:
        return assemble_next(connection, row, reader)
    except (Damaged, MissingObject):  # What was read ahead is out of date if records have been erased since.
        return load(connection, row.seq)


def identify(connection: Connection, name: str) -> tuple[int, str]:
    """The sequence number and id of the one exchange whose id starts with `name`, or that its provider named so."""
    prefix = name.lower()
    if seq := look_up(connection, exchanges.c.id, exchanges.c.seq, [make_storable(prefix)]).get(prefix):
        return seq, prefix  # Most are whole ids, and this is far quicker than building the queries below.

    def find(table: Table, *more: str) -> Sequence[Row[Any]]:
        query = select(*table.c["seq", "id", *more]).where(starts_with(table.c.id, make_storable(prefix)))
        return connection.execute(query.order_by(table.c.id).limit(2)).all() if prefix else []

    if not (found := find(exchanges)):
        if len(erased := find(tombstones, "reason")) == 1:
            row = erased[0]
            error = Erased(f"Record {row.id} was erased ({row.reason}). `playhead audit {row.id}` shows when.")
            error.seq = row.seq
            raise error
        return _identify_by_provider_id(connection, name)
    if len(found) > 1 and found[0].id != prefix:
        raise RecordNotFound(
            f"Several record ids start with {prefix!r}, such as {found[0].id} and {found[1].id}. Give more of the id."
        )
    return found[0].seq, found[0].id


def _identify_by_provider_id(connection: Connection, name: str) -> tuple[int, str]:
    query = select(exchanges.c.seq, exchanges.c.id, records.c.kind).join(records, records.c.seq == exchanges.c.seq)
    found = select_in(connection, query, exchanges.c.seq, find_by_provider_id(connection, name))
    if not (found := [row for row in found if row.kind == "call"] or found):
        raise Unknown(f"No record id starts with {name[:60]!r}. Run `playhead ls` to see recent ones.")
    if len(found) > 1:
        raise RecordNotFound(
            f"The provider gave the id {name[:60]!r} to several calls, such as {found[0].id} and {found[1].id}."
            " Give the id of the record, which is in the reply's x-playhead-id header."
        )
    return found[0].seq, found[0].id


class ExchangeBatch(NamedTuple):
    """Some exchanges, by id, with their bodies still compressed and shared."""

    rows: dict[str, Row[Any]]
    links: dict[int, tuple[int, int]]
    pieces: dict[int, bytes]

    def exchange(self, id: str) -> Exchange:
        """Assemble one exchange. Raises `Damaged`."""
        return assemble(self.rows[id], self._piece, self._request)

    def _piece(self, piece: int) -> bytes:
        return decompress(self.pieces.get(piece, b""))

    def _request(self, link: int) -> bytes:
        path = []
        while link in self.links:
            parent, piece = self.links[link]
            path.append(self._piece(piece))
            # A parent's id is lower than its child's; requiring that ends the walk in a damaged store too.
            if parent >= link:
                break
            link = parent
        return b"".join(reversed(path))


def load_many(connection: Connection, ids: Sequence[str]) -> ExchangeBatch | None:
    """Load the exchanges that are still stored. None means that several ids must be asked for in smaller groups.

    One at a time, the statements would cost far more than the bytes.
    """
    rows = {row.id: row for row in connection.execute(_ROWS, {"keys": ids}).all()}
    ends = list({link for row in rows.values() for link in (row.request_link, row.asked_link) if link})
    paths = {link: (parent, piece) for link, parent, piece in connection.execute(_PATHS, {"keys": ends}).all()}
    needed = sorted({piece for _, piece in paths.values()} | {row.response_piece for row in rows.values()})
    sizes = select(func.sum(func.coalesce(pieces.c.size, func.length(pieces.c.data))))
    if len(ids) > 1 and sum(size or 0 for (size,) in select_in(connection, sizes, pieces.c.id, needed)) > BATCH_BYTES:
        return None
    found: dict[int, bytes] = {}
    try:
        for group in groups(needed):
            found |= packs.read(connection, select(pieces.c.id, *packs.LOCATION).where(pieces.c.id.in_(group)))
    except MissingObject:
        # A lost pack is damage to its own exchanges only.
        if len(ids) > 1:
            return None
    return ExchangeBatch(rows, paths, found)
