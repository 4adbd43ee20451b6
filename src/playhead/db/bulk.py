"""Loads many exchanges in a few statements. One at a time, the statements cost far more than the bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Row, bindparam, func, select

from playhead.db import packs
from playhead.db.blobs import MissingObject
from playhead.db.compression import decompress
from playhead.db.exchanges import assemble
from playhead.db.schema import exchanges, links, pieces
from playhead.db.sql import groups, select_in
from playhead.exchange import Exchange

MAX_COUNT = 400
"""Each exchange has up to two requests, and all their links must fit one statement."""
_MAX_BYTES = 8 << 20

_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_ROWS = select(exchanges).where(exchanges.c.id.in_(_KEYS))
_above = select(links).where(links.c.id.in_(_KEYS)).cte(recursive=True)
_PATHS = select(_above.union(select(links).where(links.c.id == _above.c.parent)))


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


def load(connection: Connection, ids: Sequence[str]) -> ExchangeBatch | None:
    """Load the exchanges that are still stored. None means that several ids must be asked for in smaller groups."""
    rows = {row.id: row for row in connection.execute(_ROWS, {"keys": ids}).all()}
    ends = list({link for row in rows.values() for link in (row.request_link, row.asked_link) if link})
    paths = {link: (parent, piece) for link, parent, piece in connection.execute(_PATHS, {"keys": ends}).all()}
    needed = sorted({piece for _, piece in paths.values()} | {row.response_piece for row in rows.values()})
    sizes = select(func.sum(func.coalesce(pieces.c.size, func.length(pieces.c.data))))
    if len(ids) > 1 and sum(size or 0 for (size,) in select_in(connection, sizes, pieces.c.id, needed)) > _MAX_BYTES:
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
