"""The word index: which pieces hold a phrase.

SQLite's FTS5 keeps no copy of the text. PostgreSQL's positions stop at 16,383, and at 256 for one word, so there the
index only finds the rows that have all the words, and the phrase is then looked for in a folded copy of the text.
"""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, Select, Text, cast, column, func, literal_column, select, table
from sqlalchemy.types import UserDefinedType

from playhead.errors import FilterError
from playhead.filters.folding import MAX_WORD, fold, words_of
from playhead.filters.parse import MAX_LENGTH
from playhead.store.sql import either, insert_rows

LIVE = "words"
DRAFT = "draft_words"
"""An index being built again. Searches use the live one until this is whole."""

_TABLES = {name: table(name, column("rowid"), column("text", Text)) for name in (LIVE, DRAFT)}
_live = _TABLES[LIVE]

# PostgreSQL refuses a word of 2 kB, and a row with 1 MB of words. Rows overlap by more than the longest search.
_WORD_LENGTH = 500
_ROW_LENGTH = 150_000
_OVERLAP = 3 * MAX_LENGTH
_ROW_WORDS = "array_to_tsvector(string_to_array(btrim(text), ' '))"


class _Query(UserDefinedType[str]):
    """Named here, since loading SQLAlchemy's PostgreSQL types would slow every command."""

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


def add(connection: Connection, texts: Iterable[tuple[int, str]], index: str = LIVE) -> None:
    """Index the text of each piece. FTS5 is quick only if the ids ascend."""
    if connection.dialect.name == "sqlite":
        rows = [(piece, fold(text)) for piece, text in texts if text]
    else:
        rows = [(piece, window) for piece, text in texts if text for window in _windows(text)]
    insert_rows(connection, _TABLES[index], rows)


def publish_draft(connection: Connection) -> None:
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {LIVE}")
    connection.exec_driver_sql(f"ALTER TABLE {DRAFT} RENAME TO {LIVE}")


def pieces_holding(phrase: str) -> Select[int]:
    """The pieces with these words in this order. A final `*` stands for the rest of the last word."""
    if not (words := words_of(phrase)):
        raise FilterError(
            f"There is nothing to search for in {phrase[:60]!r}. Give a word, a number or an emoji:"
            f" punctuation, and words of more than {MAX_WORD} characters, are not indexed."
        )
    is_prefix = phrase.endswith("*")
    in_fts5 = _live.c.text.op("MATCH")('"' + " ".join(words) + ('" *' if is_prefix else '"'))
    words = _shortened(words)
    query = " & ".join(f"'{word}'" for word in words) + (":*" if is_prefix else "")
    has_words = literal_column(_ROW_WORDS).bool_op("@@")(cast(query, _Query()))
    has_phrase = func.strpos(_live.c.text, " " + " ".join(words) + ("" if is_prefix else " ")) > 0
    return select(_live.c.rowid).where(either(sqlite=in_fts5, postgresql=has_words & has_phrase))


def _windows(text: str) -> Iterator[str]:
    """The words, each between two spaces. One that is cut at the edge of a window lacks a space, so is not found."""
    line = f" {' '.join(_shortened(words_of(text)))} "
    for start in range(0, len(line), _ROW_LENGTH):
        yield line[start : start + _ROW_LENGTH + _OVERLAP]


def _shortened(words: list[str]) -> list[str]:
    return [word[:_WORD_LENGTH] for word in words]
