"""Object storage: S3, or a service that speaks it. The usual `AWS_*` variables say where it is and who is asking.

A pack is put while its transaction holds the right to write. So whoever gets that right next knows that a pack which
no piece names is left from a failure, and will never be named.
"""

import contextlib
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection, Row, Select, bindparam, func, select, update

from playhead.db.schema import pieces, state
from playhead.db.sql import groups, insert_rows
from playhead.errors import StoreError

if TYPE_CHECKING:
    from obstore.store import S3Store

    from playhead.db.database import Database


class MissingObject(StoreError):
    """The service answered that it has no such object."""


class ObjectsUnavailable(StoreError):
    """The service cannot be used just now, which says nothing about what it holds."""


class Listed(NamedTuple):
    key: str
    size: int
    modified: datetime


class Objects:
    """The objects below `s3://bucket/prefix`. Nothing is loaded or reached until one is used. Thread-safe."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def put(self, key: str, data: bytes) -> None:
        """Write an object whole. It is durable on return."""
        with self._explaining(key):
            self._store.put(key, data, use_multipart=False)

    def get(self, key: str) -> bytes:
        with self._explaining(key):
            return bytes(self._store.get(key).bytes())

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes at each start and size. Ranges that lie close together share a request."""
        starts, sizes = zip(*ranges, strict=True)
        with self._explaining(key):
            return [bytes(part) for part in self._store.get_ranges(key, starts=starts, lengths=sizes)]

    def delete(self, key: str) -> None:
        """An object that is already gone is no error."""
        with contextlib.suppress(MissingObject), self._explaining(key):
            self._store.delete(key)

    def list(self, folder: str) -> Iterator[str]:
        """The whole key of each object below a folder, at any depth."""
        return (found.key for page in self.pages(folder) for found in page)

    def pages(self, folder: str) -> Iterator[Sequence[Listed]]:
        """What is known of those objects, some hundreds at a time."""
        with self._explaining(folder):
            for page in self._store.list(folder, chunk_size=500):
                yield [Listed(found["path"], found["size"], found["last_modified"]) for found in page]

    @cached_property
    def _store(self) -> "S3Store":
        from obstore.store import S3Store

        return S3Store.from_url(
            self.url,
            # Amazon's own endpoints are all HTTPS, so this matters only where the user has named an HTTP one.
            client_options={"allow_http": True, "connect_timeout": "3s", "read_timeout": "20s", "timeout": "120s"},
            # Callers keep their work and come back to it, so a service that is down should say so soon.
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
        )

    @contextlib.contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        try:
            from obstore.exceptions import BaseError, NotFoundError
        except ImportError:
            raise ObjectsUnavailable("`blobs` in [store] needs the s3 extra. Install `playhead[s3]`.") from None
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            reason = _reason(str(error))
            if isinstance(error, FileNotFoundError | NotFoundError) and reason != "NoSuchBucket":
                raise MissingObject(f"{self.url}/{key} is missing. Check `blobs` in [store], or restore it.") from None
            raise ObjectsUnavailable(
                f"Cannot use {self.url}: {reason}. Check that the service is up and the bucket exists,"
                " and check AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None


def _reason(message: str) -> str:
    """Only the code of a refusal, since the rest of it can quote the request's credentials."""
    code = re.search(r"<Code>(\w+)</Code>", message)
    return code[1] if code else message.partition("\n")[0]


PLACE = (pieces.c.data, pieces.c.pack, pieces.c.start, pieces.c.size)
"""The columns that say where a piece is."""

_MOVE = update(pieces).where(pieces.c.id == bindparam("piece"))


_Place = tuple[bytes | None, str | None, int | None, int | None]
"""The values of `PLACE`."""


def add(connection: Connection, new: Sequence[tuple[int, bytes, bytes]]) -> None:
    """Store pieces, each given as its id, its hash and its compressed bytes."""
    places = zip(new, _write(connection, [data for _, _, data in new]), strict=True)
    insert_rows(connection, pieces, [(piece, digest, *place) for (piece, digest, _), place in places])


def _write(connection: Connection, parts: Sequence[bytes]) -> list[_Place]:
    """In a new pack if the store has object storage, or else each in its own row."""
    if not parts or not (objects := connection.info.get("objects")):
        return [(part, None, None, None) for part in parts]
    pack, sizes = f"{_folder(connection)}/{secrets.token_hex(12)}", [len(part) for part in parts]
    objects.put(pack, b"".join(parts))
    return [(None, pack, end - size, size) for end, size in zip(accumulate(sizes), sizes, strict=True)]


def read(connection: Connection, query: Select[Any], values: dict[str, int] | None = None) -> dict[int, bytes]:
    """Compressed pieces by the `id` of their rows, for a query of that and `PLACE`."""
    rows = connection.execute(query, values).all()
    while True:
        try:
            return _fetch(connection, rows)
        except MissingObject:
            # Its pieces may have moved to another pack since they were looked up.
            before, rows = rows, connection.execute(query, values).all()
            if {row.pack for row in before} == {row.pack for row in rows}:
                raise


def _fetch(connection: Connection, rows: Sequence[Row[Any]]) -> dict[int, bytes]:
    found, packed = {}, defaultdict(list)
    for row in rows:
        if row.pack is None:
            found[row.id] = row.data or b""
        else:
            packed[row.pack].append(row)
    for pack, inside in packed.items():
        parts = _objects(connection).get_ranges(pack, [(row.start, row.size) for row in inside])
        found.update(zip((row.id for row in inside), parts, strict=True))
    return found


def release(database: "Database", *, rewrite: bool) -> None:
    """Delete the packs that no piece needs, and copy what is needed out of those that are mostly dead.

    With `rewrite`, no dead byte stays in any pack. It is safe beside indexers and readers, and to cut short.
    """
    with database.reading() as connection:
        packed = select(pieces.c.id).where(pieces.c.pack.is_not(None)).limit(1)
        if not database.settings.store.blobs and connection.scalar(packed) is None:
            return
        objects, folder = _objects(connection), _folder(connection)
    for pack, size, needed in _usage(database, objects, folder):
        if needed < (size if rewrite else size / 2):
            if needed:
                with database.writing() as connection:
                    _move_out(connection, pack)
            objects.delete(pack)


def _usage(database: "Database", objects: Objects, folder: str) -> Iterator[tuple[str, int, int]]:
    """Each pack, its size, and how many of its bytes are needed."""
    needed = select(pieces.c.pack, func.sum(pieces.c.size)).group_by(pieces.c.pack)
    for page in objects.pages(folder):
        for group in groups(page):
            # As a writer, to wait for the transaction that may have just put one of them.
            with database.writing() as connection:
                sums = dict(connection.execute(needed.where(pieces.c.pack.in_([pack.key for pack in group]))).all())
            yield from ((pack.key, pack.size, sums.get(pack.key, 0)) for pack in group)


def _move_out(connection: Connection, pack: str) -> None:
    if parts := read(connection, select(pieces.c.id, *PLACE).where(pieces.c.pack == pack).order_by(pieces.c.id)):
        places = zip(parts, _write(connection, list(parts.values())), strict=True)
        names = ("piece", *[column.name for column in PLACE])
        connection.execute(_MOVE, [dict(zip(names, (piece, *place), strict=True)) for piece, place in places])


def _folder(connection: Connection) -> str:
    """One for each database, so that one given another's `blobs` by mistake cannot take its packs for leftovers."""
    return f"packs/{connection.scalar(select(state.c.identity))}"


def _objects(connection: Connection) -> Objects:
    objects: Objects | None = connection.info.get("objects")
    if objects is None:
        raise ObjectsUnavailable("This store keeps bodies in object storage. Set `blobs` in [store] to where they are.")
    return objects
