"""Full-text search: the words of requests and answers, their index, and phrase queries.

SQLite's FTS5 keeps no copy of the text. PostgreSQL's positions stop at 16,383, and at 256 for one word, so there the
index only finds the rows that have all the words, and the phrase is then looked for in a folded copy of the text.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
from sqlalchemy import BigInteger, Connection, Select, Text, cast, column, func, literal_column, select, table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import UserDefinedType

from playhead.conversation import Answer, Reasoning, Refusal, ToolCall
from playhead.db.schema import exchanges, links
from playhead.db.sql import either, insert_rows, run_with_step_limit, where_among
from playhead.errors import FilterError
from playhead.exchange import Exchange
from playhead.filters.folding import MAX_WORD, fold, words_of
from playhead.filters.markdown import with_rendered
from playhead.filters.parse import MAX_LENGTH
from playhead.wire.json_values import STRING, unescape_json, unescape_string
from playhead.wire.parse import read_answer

LIVE = "words"
DRAFT = "draft_words"
"""An index being built again. Searches use the live one until this is whole."""

_TABLES = {name: table(name, column("rowid", BigInteger), column("text", Text)) for name in (LIVE, DRAFT)}
_live = _TABLES[LIVE]

# PostgreSQL refuses a word of 2 kB, and a row with 1 MB of words. Rows overlap by more than the longest search.
_WORD_LENGTH = 500
_ROW_LENGTH = 150_000
_OVERLAP = 3 * MAX_LENGTH
_ROW_WORDS = "array_to_tsvector(string_to_array(btrim(text), ' '))"

_UNMERGED = "unmerged words"
_MOST_UNMERGED = 1 << 20
"""Characters. Their entries take about three times as many bytes."""

_GAP = 256
"""Reading past the hits among so many pieces costs about as much as another query."""

_AFTER_KEY = r"(\s*+:\s*+(\d{3,}+)?)?"
_KEYS_AND_VALUES = re.compile(STRING + _AFTER_KEY, re.DOTALL)
_WITHOUT_INNER_QUOTES = re.compile(r'"([^"]*+)"?' + _AFTER_KEY)
"""The same pattern for text with no escaped quote. It is several times as quick."""
_PROTOCOL_KEYS = frozenset(
    {"role", "type", "model", "id", "call_id", "tool_call_id", "tool_use_id", "media_type", "mime_type", "mimeType"}
    | {"signature", "thought_signature", "thoughtSignature", "encrypted_content"}
    | {"toolUseId", "redactedContent", "maxTokens", "anthropic_version"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "budget_tokens", "seed"}
)
_LARGE_PIECE = 1 << 16
_decode_string = msgspec.json.Decoder(str).decode


class _Query(UserDefinedType[str]):
    """PostgreSQL's `tsquery`. Loading SQLAlchemy's own type for it would slow every command."""

    cache_ok = True

    def get_col_spec(self, **_: object) -> str:
        return "tsquery"


def create(connection: Connection, index: str = LIVE) -> None:
    """Make an empty index, in place of any of that name."""
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {index}")
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(
            f"CREATE VIRTUAL TABLE {index} USING fts5(text, content='', columnsize=0, tokenize='ascii')"
        )
    else:
        connection.exec_driver_sql(f"CREATE TABLE {index} (rowid BIGINT NOT NULL, text TEXT NOT NULL)")
        connection.exec_driver_sql(f"CREATE INDEX ON {index} USING gin ({_ROW_WORDS})")
        connection.exec_driver_sql(f"CREATE INDEX ON {index} (rowid)")


def make_entries(connection: Connection, text: str) -> Sequence[str]:
    """A piece's text as the rows of this database's index hold it."""
    if not text:
        return ()
    return (fold(text),) if connection.dialect.name == "sqlite" else tuple(_split_windows(text))


def add(connection: Connection, entries: Iterable[tuple[int, Sequence[str]]], index: str = LIVE) -> None:
    """Index what `make_entries` gave for each piece. FTS5 is quick only if the ids ascend."""
    rows = [(piece, text) for piece, texts in entries for text in texts]
    # FTS5 would write a segment for each statement of several rows.
    insert_rows(connection, _TABLES[index], rows, singly=True)
    if connection.dialect.name != "sqlite":
        connection.info[_UNMERGED] = connection.info.get(_UNMERGED, 0) + sum([len(text) for _, text in rows])


def merge_pending(connection: Connection) -> None:
    """Sort new words into PostgreSQL's index, once there are enough. Left alone, an insert does it under the lock."""
    if connection.info.get(_UNMERGED, 0) > _MOST_UNMERGED:
        del connection.info[_UNMERGED]
        with contextlib.suppress(DBAPIError), connection.begin():  # It can wait, and only the owner may do it.
            connection.exec_driver_sql(
                "SELECT gin_clean_pending_list(indexrelid) FROM pg_index"
                f" WHERE indexprs IS NOT NULL AND indrelid IN (to_regclass('{LIVE}'), to_regclass('{DRAFT}'))"
            )


def publish_draft(connection: Connection) -> None:
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {LIVE}")
    connection.exec_driver_sql(f"ALTER TABLE {DRAFT} RENAME TO {LIVE}")


def select_pieces_with(phrase: str, *, by_index: bool = True) -> Select[int]:
    """The pieces with these words in this order. A final `*` stands for the rest of the last word.

    Without `by_index`, PostgreSQL only reads the text, which suits a query that names its pieces.
    """
    if not (words := words_of(phrase)):
        raise FilterError(
            f"There is nothing to search for in {phrase[:60]!r}. Give a word, a number or an emoji:"
            f" punctuation, and words of more than {MAX_WORD} characters, are not indexed."
        )
    is_prefix = phrase.endswith("*")
    in_fts5 = _live.c.text.op("MATCH")('"' + " ".join(words) + ('" *' if is_prefix else '"'))
    words = [word[:_WORD_LENGTH] for word in words]
    query = " & ".join(f"'{word}'" for word in words) + (":*" if is_prefix else "")
    has_words = literal_column(_ROW_WORDS).bool_op("@@")(cast(query, _Query()))
    has_phrase = func.strpos(_live.c.text, " " + " ".join(words) + ("" if is_prefix else " ")) > 0
    in_rows = has_words & has_phrase if by_index else has_phrase
    return select(_live.c.rowid).where(either(sqlite=in_fts5, postgresql=in_rows))


def find_pieces(connection: Connection, phrase: str) -> set[int]:
    return set(connection.scalars(select_pieces_with(phrase)))


def _split_windows(text: str) -> Iterator[str]:
    """The words, each between two spaces. One that is cut at the edge of a window lacks a space, so is not found."""
    line = f" {' '.join([word[:_WORD_LENGTH] for word in words_of(text)])} "
    for start in range(0, len(line), _ROW_LENGTH):
        yield line[start : start + _ROW_LENGTH + _OVERLAP]


def filter_by_phrase(connection: Connection, phrase: str, side: str, numbers: Collection[int], steps: int) -> set[int]:
    """The exchanges among `numbers` that have the phrase on a side. `steps` limits a try at listing its pieces."""
    places = select(exchanges.c.seq, exchanges.c.request_link, exchanges.c.response_piece)
    rows = connection.execute(places.where(where_among(connection, exchanges.c.seq, numbers))).all()
    ends = set() if side == "answer" else {link for _, link, _ in rows}
    above = select(links).where(where_among(connection, links.c.id, ends)).cte(recursive=True)
    above = above.union(select(links).where(links.c.id == above.c.parent))
    paths = connection.execute(select(above).order_by(above.c.id)).all()
    hits = _find_hits(connection, phrase, sorted({piece for *_, piece in (*rows, *paths)}), steps)
    reached: set[int] = set()
    for link, parent, piece in paths:
        if piece in hits or parent in reached:
            reached.add(link)
    return {seq for seq, link, piece in rows if link in reached or (side != "request" and piece in hits)}


def _find_hits(connection: Connection, phrase: str, pieces: Sequence[int], steps: int) -> set[int]:
    query = select_pieces_with(phrase, by_index=False)
    piece = query.selected_columns[0]
    if connection.dialect.name != "sqlite":
        return set(connection.scalars(query.where(where_among(connection, piece, pieces))))
    if (few := run_with_step_limit(connection, steps, query)) is not None:
        return set(few)
    if phrase.endswith("*"):
        # FTS5 gathers all of a prefix's hits for each query. The sum keeps it from making one for each piece.
        return set(connection.scalars(query.where(where_among(connection, piece + 0, pieces))))
    return {hit for run in _split_runs(pieces) for hit in connection.scalars(query.where(piece.between(*run))).all()}


def _split_runs(pieces: Sequence[int]) -> Iterator[tuple[int, int]]:
    first = 0
    for following, piece in enumerate(pieces, 1):
        if following == len(pieces) or pieces[following] - piece > _GAP:
            yield pieces[first], piece
            first = following


def extract_request_text(piece: bytes | memoryview) -> str:
    """The strings and the longer numbers in a stretch of JSON, without keys or the protocol's own words."""
    if len(piece) > _LARGE_PIECE:
        # A large piece is nearly always one string, and decoding that directly makes fewer copies of it.
        with contextlib.suppress(ValueError):
            return unescape_json(_decode_string(piece))
    source = str(piece, errors="replace")
    if '"' not in source:
        return source
    values, key = [], ""
    pattern = _KEYS_AND_VALUES if '\\"' in source or source.endswith("\\") else _WITHOUT_INNER_QUOTES
    for string, colon, number in pattern.findall(source):
        if colon:
            key = string
        if (value := number if colon else string) and key not in _PROTOCOL_KEYS:
            values.append(unescape_json(unescape_string(value)) if "\\" in value else value)
    # Later turns repeat an answer, and `forget` must find it there by the same words.
    return "\n".join(map(with_rendered, values) if "](" in source else values)


def parse_reply_text(exchange: Exchange) -> str:
    """Parse an exchange's response, and return its searchable text. `exchange` needs no request."""
    try:
        return extract_reply_text(exchange, read_answer(exchange))
    except MemoryError:
        raise
    except Exception:
        return ""


def extract_reply_text(exchange: Exchange, answer: Answer) -> str:
    """The searchable text of a response: its text, reasoning, refusal, tool calls and error."""
    if not exchange.response:  # All such calls share one empty piece, which must not get the error of any of them.
        return ""
    texts = [with_rendered(answer.text)]
    for part in answer.parts:
        if isinstance(part, Reasoning | Refusal):
            texts.append(part.text)
        elif isinstance(part, ToolCall):
            texts += part.name, json.dumps([part.arguments], ensure_ascii=False)
    if answer.error and answer.error.message:
        texts.append(answer.error.message)
    return "\n".join(map(unescape_json, texts))
