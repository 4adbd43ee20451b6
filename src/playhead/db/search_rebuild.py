"""Building the word index again from the stored pieces, while searches go on using the old one."""

import contextlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection
from zstandard import ZstdError

from playhead.db import exchanges, search, state
from playhead.db.bodies import read_pieces_after
from playhead.db.compression import decompress
from playhead.db.database import Database
from playhead.db.search import extract_request_text, parse_reply_text


def rebuild_words(database: Database, last: int) -> Iterator[int]:
    """Build the index again, and yield each batch's last piece. The caller holds the lock named `reindex`."""
    with database.writing() as connection:
        search.create(connection, search.DRAFT)
    piece = 0
    while piece < last:
        with database.reading() as connection:
            texts = _read_texts_after(connection, piece)
        with database.writing() as connection:
            search.add(connection, texts, search.DRAFT)
        yield (piece := texts[-1][0] if texts else last)
    with database.writing() as connection:
        # Pieces that were stored meanwhile are only in the live index.
        while texts := _read_texts_after(connection, piece):
            search.add(connection, texts, search.DRAFT)
            piece = texts[-1][0]
        search.publish_draft(connection)
        state.invalidate_caches(connection)


def _read_texts_after(connection: Connection, after: int) -> list[tuple[int, Sequence[str]]]:
    texts, size = [], 0
    pieces = list(read_pieces_after(connection, after))
    envelopes = exchanges.load_envelopes(connection, [answered for *_, answered in pieces if answered is not None])
    for piece, data, answered in pieces:
        text = ""
        # Damage is for `reindex` and `verify` to report.
        with contextlib.suppress(ZstdError):
            if answered is None:
                text = extract_request_text(decompress(data))
            elif answered in envelopes:
                text = parse_reply_text(replace(envelopes[answered], response=decompress(data)))
        texts.append((piece, search.make_entries(connection, text)))
        if (size := size + len(text)) >= exchanges.BATCH_BYTES:
            break
    return texts
