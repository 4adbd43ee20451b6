"""Test some exchanges for a phrase, in SQLite. Unlike `exchanges_holding`, it costs no more for a common word."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection, select

from playhead.store.effort import each, within
from playhead.store.schema import exchanges, links
from playhead.store.words import pieces_holding

_GAP = 256
"""Reading past the hits among so many pieces costs about as much as another query."""


def holding(connection: Connection, phrase: str, numbers: Collection[int], steps: int) -> set[int]:
    """Those of the exchanges that have the phrase. `steps` may be spent on learning that it is in few pieces."""
    places = select(exchanges.c.seq, exchanges.c.request_link, exchanges.c.response_piece)
    rows = connection.execute(places.where(exchanges.c.seq.in_(each(numbers)))).all()
    above = select(links).where(links.c.id.in_(each({link for _, link, _ in rows}))).cte(recursive=True)
    above = above.union(select(links).where(links.c.id == above.c.parent))
    paths = connection.execute(select(above).order_by(above.c.id)).all()
    hits = _hits(connection, phrase, sorted({piece for *_, piece in (*rows, *paths)}), steps)
    reached: set[int] = set()
    for link, parent, piece in paths:
        if piece in hits or parent in reached:
            reached.add(link)
    return {seq for seq, link, piece in rows if link in reached or piece in hits}


def _hits(connection: Connection, phrase: str, pieces: Sequence[int], steps: int) -> set[int]:
    query = pieces_holding(phrase)
    if (few := within(connection, steps, query)) is not None:
        return set(few)
    piece = query.selected_columns[0]
    if phrase.endswith("*"):
        # FTS5 gathers all of a prefix's hits for each query. The sum keeps it from making one for each piece.
        return set(connection.scalars(query.where((piece + 0).in_(each(pieces)))))
    return {hit for run in _runs(pieces) for hit in connection.scalars(query.where(piece.between(*run))).all()}


def _runs(pieces: Sequence[int]) -> Iterator[tuple[int, int]]:
    first = 0
    for following, piece in enumerate(pieces, 1):
        if following == len(pieces) or pieces[following] - piece > _GAP:
            yield pieces[first], piece
            first = following
