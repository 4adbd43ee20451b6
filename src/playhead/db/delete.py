"""Removing records, and then whatever only they needed. Each step is one short transaction beside the indexer's."""

import contextlib
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from sqlalchemy import Column, Connection, exists, func, select

from playhead.db import chain, packs, rollups, search, spans, state, steps
from playhead.db.backend import DiskFull
from playhead.db.bodies import select_subtree
from playhead.db.database import Database
from playhead.db.exchanges import load
from playhead.db.request_split import cut, history_end
from playhead.db.schema import attributes, exchanges, feedback, links, pieces, records, scores, tags
from playhead.db.search_rebuild import rebuild_words
from playhead.db.sql import delete_rows, groups, read_max, select_in
from playhead.errors import StoreError
from playhead.progress import Progress
from playhead.wire import APIS

_T = TypeVar("_T")

_READER_TIMEOUT_S = 10
_WINDOW = 20_000
"""How many ids one transaction goes over."""
_TOLERATED_WASTE = 0.2
"""Deleted pieces for each one kept. Compacting reads the whole store, so it waits until it gains this much."""


class ErasureTarget(NamedTuple):
    """A record to be erased."""

    seq: int
    id: str
    kind: str
    replay_of: str | None
    replay_key: str | None
    scenario: str | None
    user: str | None
    session: str | None
    release: str | None


_TARGETS = select(records.c.seq, exchanges.c.id, *[records.c[name] for name in ErasureTarget._fields[2:]]).join(
    exchanges, exchanges.c.seq == records.c.seq
)


def load_targets(connection: Connection, by: Literal["seq", "id"], keys: Iterable[Any]) -> list[ErasureTarget]:
    """The records that have these sequence numbers or ids."""
    key = records.c.seq if by == "seq" else exchanges.c.id
    return [ErasureTarget._make(row) for row in select_in(connection, _TARGETS, key, keys)]


def count_labels(connection: Connection, fields: Iterable[str], values: Iterable[str]) -> Counter[str]:
    """How often each value is held in these fields of the records. `tag` counts as a field."""
    found, wanted = Counter[str](), list(values)
    for column in (tags.c.name if field == "tag" else records.c[field] for field in fields):
        found.update(dict(select_in(connection, select(column, func.count()).group_by(column), column, wanted)))
    return found


def erase(connection: Connection, seqs: Sequence[int], reason: chain.Reason, renamed: Mapping[str, str] = {}) -> None:
    """Replace exchanges with tombstones. Rollups still count them, and their bodies stay until `collect_garbage`."""
    for group in groups(seqs):
        chain.add_tombstones(connection, group, reason)
        steps.remove(connection, group)
        spans.erase_of(connection, group, whole_traces=reason == "forgotten")
        with rollups.track_erased(connection, group, renamed):
            for table in (attributes, feedback, tags, scores, records, exchanges):
                delete_rows(connection, table.c.seq, group)


def retry_on_full_disk(database: Database, step: Callable[[int], _T], size: int = 1) -> _T:
    """Run a step over `size` rows. On a full disk, free some space and try it again with fewer."""
    is_last_try = False
    while True:
        try:
            return step(size)
        except DiskFull:
            if is_last_try:
                raise
            database.make_room()
            is_last_try, size = size == 1, max(1, size // 4)


def collect_garbage(database: Database, *, rewrite: bool = False, progress: Progress | None = None) -> None:
    """Free the links, pieces and words that no record needs, and give the disk back.

    With `rewrite`, the packs and the tables are written anew however little that frees. So is the word index, if it
    holds the words of any deleted piece.
    """
    with database.explaining(), database.lock("reindex"):
        for key, free in ((links.c.id, _free_links), (pieces.c.id, _free_pieces)):
            with database.reading() as connection:
                last = read_max(connection, key)
            # The highest ids first, so that a link's children are settled before it is.
            while last:
                last = retry_on_full_disk(database, partial(_free_window, database, key, free, last), _WINDOW)
        packs.free_unused(database, rewrite=rewrite)
        with database.reading() as connection:
            cleanup, last_piece = state.read_cleanup(connection), read_max(connection, pieces.c.id)
            kept = connection.execute(select(func.count()).select_from(pieces)).scalar_one()
        if rewrite or cleanup.pieces > kept * _TOLERATED_WASTE:
            try:
                for piece in rebuild_words(database, last_piece) if cleanup.pieces else ():
                    if progress:
                        progress(min(piece, last_piece), last_piece)
                database.compact()
            except DiskFull:
                if rewrite:
                    raise
                # The freed pages are given back all the same, and a later run does the rest.
                database.make_room()
                with database.writing() as connection:
                    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {search.DRAFT}")
            else:
                cleanup.pieces = 0
                with database.writing() as connection:
                    state.write_cleanup(connection, cleanup)
    database.shrink()


def empty_log(database: Database) -> bool:
    """Move SQLite's write-ahead log into the database, over the old pages. False if a reader holds on to them."""
    deadline = time.monotonic() + _READER_TIMEOUT_S
    while not database.trim_log():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _free_window(
    database: Database, key: Column[int], free: Callable[[Connection, int, int], None], last: int, size: int
) -> int:
    """Free what can be freed of `size` ids up to `last`, and return the highest id in use below them."""
    first = last - size + 1
    with database.writing() as connection:
        free(connection, first, last)
        return connection.scalar(select(func.max(key)).where(key < first)) or 0


def _free_links(connection: Connection, first: int, last: int) -> None:
    child = links.alias()
    needed = (
        exists().where(exchanges.c.request_link == links.c.id)
        | exists().where(exchanges.c.asked_link == links.c.id)
        | exists().where(child.c.parent == links.c.id, child.c.id > last)
    )
    window = select(links.c.id, links.c.parent, needed).where(links.c.id.between(first, last))
    parents, unused = set(), []
    for link, parent, is_needed in connection.execute(window.order_by(links.c.id.desc())).all():
        if is_needed or link in parents:
            parents.add(parent)
        else:
            unused.append(link)
    if unused:
        delete_rows(connection, links.c.id, unused)
        state.invalidate_caches(connection)


def _free_pieces(connection: Connection, first: int, last: int) -> None:
    unneeded = select(pieces.c.id).where(
        pieces.c.id.between(first, last),
        ~exists().where(links.c.piece == pieces.c.id),
        ~exists().where(exchanges.c.response_piece == pieces.c.id),
    )
    if unused := connection.scalars(unneeded).all():
        cleanup = state.read_cleanup(connection)
        cleanup.last_piece = max(cleanup.last_piece, *unused)
        cleanup.pieces += len(unused)
        state.write_cleanup(connection, cleanup)
        delete_rows(connection, pieces.c.id, unused)
        state.invalidate_caches(connection)


def find_continuations(connection: Connection, seqs: Iterable[int]) -> set[int]:
    """The exchanges whose request begins with all the messages of one of these, which includes themselves."""
    starts: set[int] = set()
    for seq in seqs:
        with contextlib.suppress(StoreError):  # A damaged record can still be erased.
            starts.add(_find_last_message_link(connection, seq))
    found: set[int] = set()
    for group in groups(list(starts)):
        below = select_subtree(links.c.id.in_(group))
        found.update(connection.scalars(select(exchanges.c.seq).where(exchanges.c.request_link.in_(below))))
    return found


def _find_last_message_link(connection: Connection, seq: int) -> int:
    exchange = load(connection, seq)
    key = APIS[exchange.api].history_key
    ends = cut(exchange.request, key).ends
    link: int = connection.execute(select(exchanges.c.request_link).where(exchanges.c.seq == seq)).scalar_one()
    for _ in ends[bisect_right(ends, history_end(exchange.request, key)) or len(ends) :]:
        link = connection.execute(select(links.c.parent).where(links.c.id == link)).scalar_one()
    return link
