"""Bodies as shared pieces. A request is a path in a trie, so an agent's turn adds only what is new in it."""

import contextlib
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import accumulate, groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select, union, union_all

from playhead.db import packs, search
from playhead.db.blobs import MissingObject
from playhead.db.compression import compress, decompress
from playhead.db.request_split import cut_and_hash
from playhead.db.schema import ROOT, exchanges, links, pieces, state
from playhead.db.search import extract_request_text
from playhead.db.sql import Numbers, groups, insert_rows, look_up, read_max, run_with_step_limit, where_among
from playhead.db.state import read_cleanup
from playhead.exchange import Exchange
from playhead.record import Api
from playhead.wire import APIS

_HASH_BYTES = 16
_MAX_REMEMBERED = 20_000
_BATCH_COUNT = 1000
_BATCH_BYTES = 2 << 20
_CACHE_BYTES = 48 << 20
_BYTES_PER_PIECE = 200
_CACHED_LINKS = 100_000

_GENERATION = select(state.c.generation)
_CHILD = select(links.c.id).where(links.c.parent == bindparam("parent"), links.c.piece == bindparam("piece"))
_LINK = select(links).where(links.c.id == bindparam("link"))
_LINKS_FROM = select(links).where(links.c.id >= bindparam("link")).order_by(links.c.id).limit(_BATCH_COUNT)
_PIECES = select(pieces.c.id, *packs.LOCATION).where(pieces.c.id.between(bindparam("first"), bindparam("last")))
_ancestors = select(links).where(links.c.id == bindparam("link")).cte(recursive=True)
# A parent's id is lower than its child's; requiring that ends the walk in a damaged store too.
_ancestors = _ancestors.union_all(select(links).where(links.c.id == _ancestors.c.parent, links.c.id < _ancestors.c.id))
_PATH = select(_ancestors.c.id, *packs.LOCATION).join(pieces, pieces.c.id == _ancestors.c.piece)


class _SplitRequest:
    """A request, cut and hashed."""

    def __init__(self, data: bytes, api: Api) -> None:
        self.data = data
        self.ends, self.prefixes = cut_and_hash(data, APIS[api].history_key)
        self.sha256 = self.prefixes[len(self.ends)]


class Bodies:
    """An exchange's bodies, cut and hashed: the work that needs no database."""

    def __init__(self, exchange: Exchange, response_text: str) -> None:
        self.request = _SplitRequest(exchange.request, exchange.api)
        self.asked = _SplitRequest(exchange.asked.body, exchange.asked.api) if exchange.asked else None
        self.response, self.response_text = exchange.response, response_text
        self.response_sha256 = sha256(exchange.response).digest()


class BodyLocations(NamedTuple):
    """Where an exchange's bodies are stored, and their hashes, in the order of the table's columns."""

    request_link: int
    response_piece: int
    request_sha256: bytes
    response_sha256: bytes
    asked_link: int | None
    asked_sha256: bytes | None


class _NewPieces(Struct, gc=False):
    """A request's longest prefix that is known to be stored, and the hashes of the pieces after it."""

    link: int
    known: int
    hashes: list[bytes]


class _Staged(Struct):
    """A batch whose new pieces are compressed and uploaded. It holds for as long as the store's generation lasts."""

    batch: Sequence[Bodies]
    generation: int | None
    last_piece: int
    requests: dict[_SplitRequest, _NewPieces]
    piece_ids: dict[bytes, int]
    places: dict[bytes, packs.Location]
    words: dict[bytes, Sequence[str]]


class BodyWriter:
    """Stores bodies, and remembers the links of recent prefixes from one transaction to the next."""

    def __init__(self) -> None:
        self._prefixes: dict[bytes, int] = {}
        self._generation: int | None = None
        self._staged: _Staged | None = None

    def clear_cache(self) -> None:
        """Call this when a transaction fails, since the links that it made are gone."""
        self._prefixes.clear()
        self._staged = None

    def stage(self, connection: Connection, batch: Sequence[Bodies]) -> None:
        """Do ahead of `write` all that only reads the database, so that other writers do not wait for it."""
        self._staged = self._stage(connection, batch)

    def write(self, connection: Connection, batch: Sequence[Bodies]) -> list[BodyLocations]:
        """Store the pieces and links that are new, and return where each exchange's bodies are."""
        staged, self._staged = self._staged, None
        if staged and (staged.batch != batch or staged.generation != connection.scalar(_GENERATION)):
            # Its pack may have been deleted as unused, or hold the text of a call that has since been forgotten.
            packs.discard(connection, staged.places.values())
            staged = None
        staged = staged or self._stage(connection, batch)
        trie, ids, places = _Trie(connection, _add_pieces(connection, staged)), staged.piece_ids, []

        def extend(request: _SplitRequest) -> int:
            new = staged.requests[request]
            link = new.link
            for count, digest in enumerate(new.hashes, new.known + 1):
                link = trie.link(link, ids[digest])
                if prefix := request.prefixes.get(count):
                    self._prefixes[prefix] = link
            return link

        for bodies in batch:
            request, asked, digest = bodies.request, bodies.asked, bodies.response_sha256
            link, original = extend(request), (extend(asked), asked.sha256) if asked else (None, None)
            places.append(BodyLocations(link, ids[digest[:_HASH_BYTES]], request.sha256, digest, *original))
        insert_rows(connection, links, trie.new_links)
        return places

    def _stage(self, connection: Connection, batch: Sequence[Bodies]) -> _Staged:
        generation, last_piece = connection.scalar(_GENERATION), read_max(connection, pieces.c.id)
        if generation != self._generation or len(self._prefixes) > _MAX_REMEMBERED:
            self._generation = generation
            self._prefixes.clear()
        requests: dict[_SplitRequest, _NewPieces] = {}
        parts: dict[bytes, bytes | memoryview] = {}
        texts: dict[bytes, str] = {}
        for bodies in batch:
            requests[bodies.request] = self._find_new_pieces(bodies.request, parts)
            if (digest := bodies.response_sha256[:_HASH_BYTES]) not in parts:
                parts[digest], texts[digest] = bodies.response, bodies.response_text
            if bodies.asked:
                requests[bodies.asked] = self._find_new_pieces(bodies.asked, parts)
        ids: dict[bytes, int] = look_up(connection, pieces.c.hash, pieces.c.id, parts)
        _skip_stored_links(connection, requests, ids, self._prefixes)
        new = [digest for digest in parts if digest not in ids]
        places = dict(zip(new, packs.write(connection, [compress(parts[digest]) for digest in new]), strict=True))
        words = {
            digest: search.make_entries(
                connection, texts[digest] if digest in texts else extract_request_text(parts[digest])
            )
            for digest in new
        }
        return _Staged(batch, generation, last_piece, requests, ids, places, words)

    def _find_new_pieces(self, request: _SplitRequest, parts: dict[bytes, bytes | memoryview]) -> _NewPieces:
        """Hash the pieces after the longest prefix that is remembered, and add them to `parts`."""
        link, known = ROOT, 0
        for count, prefix in reversed(request.prefixes.items()):
            if prefix in self._prefixes:
                link, known = self._prefixes[prefix], count
                break
        start, hashes = request.ends[known - 1] if known else 0, []
        whole = memoryview(request.data)
        for end in request.ends[known:]:
            data, start = whole[start:end], end
            hashes.append(digest := sha256(data).digest()[:_HASH_BYTES])
            parts[digest] = data
        return _NewPieces(link, known, hashes)


def _skip_stored_links(
    connection: Connection,
    requests: Mapping[_SplitRequest, _NewPieces],
    piece_ids: Mapping[bytes, int],
    prefixes: dict[bytes, int],
) -> None:
    """Follow each request as far as the stored trie has it, and remember those prefixes."""
    children: dict[tuple[int, int], int | None] = {}
    for request, new in requests.items():
        known = new.known
        for digest in new.hashes:
            if (piece := piece_ids.get(digest)) is None:
                break
            if (step := (new.link, piece)) not in children:
                children[step] = connection.scalar(_CHILD, {"parent": new.link, "piece": piece})
            if (child := children[step]) is None:
                break
            new.link, new.known = child, new.known + 1
            if prefix := request.prefixes.get(new.known):
                prefixes[prefix] = child
        del new.hashes[: new.known - known]


def _add_pieces(connection: Connection, staged: _Staged) -> int:
    """Number and store the staged pieces that are still new, and return the highest id that was in use before."""
    ids, last = staged.piece_ids, read_max(connection, pieces.c.id)
    if last != staged.last_piece:  # Another writer may have stored some of them.
        ids |= look_up(connection, pieces.c.hash, pieces.c.id, staged.places)
    last = max(last, read_cleanup(connection).last_piece)
    new = {digest: piece for piece, digest in enumerate([each for each in staged.places if each not in ids], last + 1)}
    insert_rows(connection, pieces, [(piece, digest, *staged.places[digest]) for digest, piece in new.items()])
    search.add(connection, [(piece, staged.words[digest]) for digest, piece in new.items()])
    ids |= new
    return last


class _Trie:
    """The stored links, together with those that one transaction is about to add."""

    def __init__(self, connection: Connection, last_piece: int) -> None:
        self.new_links: list[tuple[int, int, int]] = []
        self._connection, self._last_piece = connection, last_piece
        self._last_link = read_max(connection, links.c.id)
        self._link_ids: dict[tuple[int, int], int] = {}

    def link(self, parent: int, piece: int) -> int:
        if (link := self._link_ids.get(step := (parent, piece))) is None:
            if parent <= self._last_link and piece <= self._last_piece:
                link = self._connection.scalar(_CHILD, {"parent": parent, "piece": piece})
            if link is None:
                link = self._last_link + len(self.new_links) + 1
                self.new_links.append((link, parent, piece))
            self._link_ids[step] = link
        return link


def read_request(connection: Connection, link: int) -> bytes:
    return b"".join([decompress(data) for _, data in sorted(packs.read(connection, _PATH, {"link": link}).items())])


def read_response(connection: Connection, piece: int) -> bytes:
    return decompress(packs.read(connection, _PIECES, {"first": piece, "last": piece}).get(piece, b""))


def read_pieces_after(
    connection: Connection, piece: int, last: int = 2**63 - 1
) -> Iterator[tuple[int, bytes, int | None]]:
    """The next batch of pieces up to `last`, still compressed. A response comes with its exchange's number."""
    owner = select(exchanges.c.seq).where(exchanges.c.response_piece == pieces.c.id).limit(1).scalar_subquery()
    size = func.coalesce(pieces.c.size, func.length(pieces.c.data), 0)
    later = select(pieces.c.id, pieces.c.pack, owner.label("owner"), size.label("size"))
    later = later.where(pieces.c.id > piece, pieces.c.id <= last)
    rows = connection.execute(later.order_by(pieces.c.id).limit(_BATCH_COUNT)).all()
    fitting = bisect(list(accumulate(size for *_, size in rows)), _BATCH_BYTES) + 1
    for _, together in groupby(rows[:fitting], itemgetter(1)):
        run, found = list(together), {}
        # A lost pack is damage to its own pieces only.
        with contextlib.suppress(MissingObject):
            found = packs.read(connection, _PIECES, {"first": run[0].id, "last": run[-1].id})
        yield from ((id, found.get(id, b""), seq) for id, _, seq, _ in run)


def select_exchanges_with(phrase: str, side: str = "text") -> Numbers:
    """The exchanges with the phrase in the `request` that was sent, in their `answer`, or for `text` in either."""
    hits = search.select_pieces_with(phrase)
    asked = select(exchanges.c.seq).where(exchanges.c.request_link.in_(select_subtree(links.c.piece.in_(hits))))
    answered = select(exchanges.c.seq).where(exchanges.c.response_piece.in_(hits))
    return asked if side == "request" else answered if side == "answer" else union(asked, answered)


def find_exchanges_with(connection: Connection, phrase: str, side: str, steps: int) -> Sequence[int] | None:
    """What `select_exchanges_with` gives, or None if a part of that takes more than `steps`."""
    if (hits := run_with_step_limit(connection, steps, search.select_pieces_with(phrase))) is None:
        return None
    subtree = select_subtree(where_among(connection, links.c.piece, () if side == "answer" else hits))
    if (below := run_with_step_limit(connection, steps, subtree)) is None:
        return None
    asked = where_among(connection, exchanges.c.request_link, below)
    answered = where_among(connection, exchanges.c.response_piece, () if side == "request" else hits)
    return run_with_step_limit(connection, steps, union_all(*map(select(exchanges.c.seq).where, (asked, answered))))


def find_exchanges_using(connection: Connection, ids: Iterable[int]) -> set[int]:
    """The exchanges that have one of these pieces in any of their bodies."""
    columns, found = exchanges.c, set[int]()
    for group in groups(sorted(ids)):
        below = select_subtree(links.c.piece.in_(group))
        for uses in (columns.request_link.in_(below), columns.asked_link.in_(below), columns.response_piece.in_(group)):
            found.update(connection.scalars(select(columns.seq).where(uses)))
    return found


def select_subtree(condition: ColumnElement[bool]) -> Select[int]:
    """The links that meet the condition, and all those below them."""
    below = select(links.c.id).where(condition).cte(recursive=True)
    return select(below.union(select(links.c.id).where(links.c.parent == below.c.id)).c.id)


class CachingReader:
    """Reads bodies in the order in which they were stored. Each turn of a long session loads only what it adds."""

    def __init__(self) -> None:
        self._links: dict[int, tuple[int, int]] = {}
        self._pieces: dict[int, bytes] = {}
        self._size = self._last_link = self._last_piece = 0
        self._ahead: dict[int, bytes] = {}

    def read_request(self, connection: Connection, link: int) -> bytes:
        path = []
        while link and (row := self._links.get(link) or self._read_link(connection, link)):
            parent, piece = row
            if parent >= link:  # A parent's id is the lower; requiring that ends the walk in a damaged store.
                break
            path.append(piece)
            link = parent
        return b"".join([self._pieces.get(piece) or self.read_piece(connection, piece) for piece in reversed(path)])

    def _read_link(self, connection: Connection, link: int) -> tuple[int, int] | None:
        """A link's parent and piece."""
        if len(self._links) > _CACHED_LINKS:
            self._links = {}
        rows = connection.execute(_LINKS_FROM if link > self._last_link else _LINK, {"link": link}).all()
        self._links |= {id: (parent, piece) for id, parent, piece in rows}
        self._last_link = max(self._last_link, rows[-1].id) if rows else self._last_link
        return self._links.get(link)

    def read_piece(self, connection: Connection, piece: int) -> bytes:
        if (data := self._pieces.get(piece)) is not None:
            return data
        # Pieces are numbered in the order of first use, so reading ahead saves object storage a request for each.
        if piece > self._last_piece:
            self._ahead = {id: data for id, data, _ in read_pieces_after(connection, piece - 1)}
            self._last_piece = max(self._ahead, default=self._last_piece)
        data = decompress(packed) if (packed := self._ahead.get(piece)) else read_response(connection, piece)
        if self._size > _CACHE_BYTES:
            self._pieces, self._size = {}, 0
        self._pieces[piece], self._size = data, self._size + len(data) + _BYTES_PER_PIECE
        return data
