"""Building the word index again from the stored pieces, while searches go on using the old one."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection
from zstandard import ZstdError

from playhead.db import exchanges, search, state
from playhead.db.bodies import read_pieces_after
from playhead.db.compression import decompress
from playhead.db.database import Database
from playhead.db.search import extract_request_text, parse_reply_text


class WordsRebuild:
    """A new index in the making. The caller holds the lock named `reindex`."""

    def __init__(self, database: Database) -> None:
        self._database, self.reached = database, 0
        with database.writing() as connection:
            search.create(connection, search.DRAFT)

    def advance(self, last: int, replies: Mapping[int, str]) -> Iterator[int]:
        """Index the pieces up to `last`, and yield each batch's last. `replies` has the known texts, by seq."""
        while self.reached < last:
            with self._database.reading() as connection:
                texts = _read_texts(connection, self.reached, last, replies)
            with self._database.writing() as connection:
                search.add(connection, texts, search.DRAFT)
            self.reached = texts[-1][0] if texts else last
            yield self.reached

    def publish(self) -> None:
        with self._database.writing() as connection:
            # Pieces that were stored meanwhile are only in the live index.
            _, last = exchanges.read_last_numbers(connection)
            while texts := _read_texts(connection, self.reached, last, {}):
                search.add(connection, texts, search.DRAFT)
                self.reached = texts[-1][0]
            search.publish_draft(connection)
            state.invalidate_caches(connection)


def rebuild_words(database: Database, last: int) -> Iterator[int]:
    """Build the index again, and yield each batch's last piece. The caller holds the lock named `reindex`."""
    words = WordsRebuild(database)
    yield from words.advance(last, {})
    words.publish()


def _read_texts(
    connection: Connection, after: int, last: int, replies: Mapping[int, str]
) -> list[tuple[int, Sequence[str]]]:
    texts, size = [], 0
    pieces = list(read_pieces_after(connection, after, last))
    unread = [answered for *_, answered in pieces if answered is not None and answered not in replies]
    envelopes = exchanges.load_envelopes(connection, unread)
    for piece, data, answered in pieces:
        try:
            if answered is None:
                text = extract_request_text(decompress(data))
            elif answered in envelopes:
                text = parse_reply_text(replace(envelopes[answered], response=decompress(data)))
            else:
                text = replies.get(answered, "")
        except ZstdError:  # Damage is for `reindex` and `verify` to report.
            text = ""
        texts.append((piece, search.make_entries(connection, text)))
        if (size := size + len(text)) >= exchanges.BATCH_BYTES:
            break
    return texts
