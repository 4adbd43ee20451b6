"""Where the bytes of pieces lie: in their own rows or, if the store has object storage, in one pack for each batch.

A pack is put before the transaction that names it, so that other writers do not wait for the upload. The cleanup
changes the store's generation between listing packs and judging them, and a writer names a pack only if the generation
is the one that it read before the upload. So a listed pack that no piece names will never be named.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, Row, Select, bindparam, func, select, update

from playhead.db.blobs import MissingObject, Objects, ObjectsUnavailable
from playhead.db.database import Database
from playhead.db.schema import pieces, state
from playhead.db.sql import groups
from playhead.db.state import invalidate_caches

LOCATION = (pieces.c.data, pieces.c.pack, pieces.c.start, pieces.c.size)
"""The columns that say where a piece is."""

_MOVE = update(pieces).where(pieces.c.id == bindparam("piece"))


Location = tuple[bytes | None, str | None, int | None, int | None]
"""The values of `LOCATION`."""


def write(connection: Connection, parts: Sequence[bytes]) -> list[Location]:
    """Put the parts in a new pack, if the store has object storage, and return where each one is."""
    if not parts or not (objects := connection.info.get("objects")):
        return [(part, None, None, None) for part in parts]
    pack, sizes = f"{_get_folder(connection)}/{secrets.token_hex(12)}", [len(part) for part in parts]
    objects.put(pack, b"".join(parts))
    return [(None, pack, end - size, size) for end, size in zip(accumulate(sizes), sizes, strict=True)]


def discard(connection: Connection, places: Iterable[Location]) -> None:
    """Delete the pack that `write` put, which no piece may name."""
    for pack in {pack for _, pack, _, _ in places if pack}:
        _get_objects(connection).delete(pack)


def read(connection: Connection, query: Select[Any], values: dict[str, int] | None = None) -> dict[int, bytes]:
    """Compressed pieces by the `id` of their rows, for a query of that and `LOCATION`."""
    rows = connection.execute(query, values).all()
    while True:
        try:
            return _fetch(connection, rows)
        except MissingObject:
            # Its pieces may have moved to another pack since they were looked up.
            before, rows = rows, connection.execute(query, values).all()
            if {row.pack for row in before} == {row.pack for row in rows}:
                raise


def _fetch(connection: Connection, rows: Sequence[Row[*tuple[Any, ...]]]) -> dict[int, bytes]:
    found, packed = {}, defaultdict(list)
    for row in rows:
        id, data, pack, _, _ = row
        if pack is None:
            found[id] = data or b""
        else:
            packed[pack].append(row)
    for pack, inside in packed.items():
        parts = _get_objects(connection).get_ranges(pack, [(row.start, row.size) for row in inside])
        found.update(zip((row.id for row in inside), parts, strict=True))
    return found


def free_unused(database: Database, *, rewrite: bool) -> None:
    """Delete the packs that no piece needs, and copy what is needed out of those that are mostly unused.

    With `rewrite`, no unused byte stays in any pack. It is safe beside indexers and readers, and to cut short.
    """
    with database.reading() as connection:
        packed = select(pieces.c.id).where(pieces.c.pack.is_not(None)).limit(1)
        if not database.settings.store.blobs and connection.scalar(packed) is None:
            return
        objects, folder = _get_objects(connection), _get_folder(connection)
    for pack, size, needed in _measure_usage(database, objects, folder):
        if needed < (size if rewrite else size / 2):
            if needed:
                with database.writing() as connection:
                    _move_out(connection, pack)
            objects.delete(pack)


def _measure_usage(database: Database, objects: Objects, folder: str) -> Iterator[tuple[str, int, int]]:
    """Each pack, its size, and how many of its bytes are needed."""
    needed = select(pieces.c.pack, func.sum(pieces.c.size)).group_by(pieces.c.pack)
    for page in objects.pages(folder):
        for group in groups(page):
            with database.writing() as connection:
                invalidate_caches(connection)
                sums = dict(connection.execute(needed.where(pieces.c.pack.in_([pack.key for pack in group]))).all())
            yield from ((pack.key, pack.size, sums.get(pack.key, 0)) for pack in group)


def _move_out(connection: Connection, pack: str) -> None:
    if parts := read(connection, select(pieces.c.id, *LOCATION).where(pieces.c.pack == pack).order_by(pieces.c.id)):
        places = zip(parts, write(connection, list(parts.values())), strict=True)
        names = ("piece", *[column.name for column in LOCATION])
        connection.execute(_MOVE, [dict(zip(names, (piece, *place), strict=True)) for piece, place in places])


def _get_folder(connection: Connection) -> str:
    """The folder of this database's packs. Each has its own, so a wrong `blobs` setting cannot delete another's."""
    return f"packs/{connection.scalar(select(state.c.identity))}"


def _get_objects(connection: Connection) -> Objects:
    objects: Objects | None = connection.info.get("objects")
    if objects is None:
        raise ObjectsUnavailable("This store keeps bodies in object storage. Set `blobs` in [store] to where they are.")
    return objects
