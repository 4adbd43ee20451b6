"""The word index: which pieces hold a phrase. This is SQLite's FTS5, keeping no copy of the text."""

from collections.abc import Iterable

from sqlalchemy import Connection, Select, column, select, table

from playhead.errors import FilterError
from playhead.filters.folding import MAX_WORD, fold, words_of

LIVE = "words"
DRAFT = "draft_words"
"""An index being built again. Searches use the live one until this is whole."""

_live = table(LIVE, column("rowid"), column("text"))


def create(connection: Connection, index: str = LIVE) -> None:
    """Make an empty index, in place of any of that name."""
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {index}")
    connection.exec_driver_sql(
        f"CREATE VIRTUAL TABLE {index} USING fts5(text, content='', columnsize=0, tokenize='ascii')"
    )


def add(connection: Connection, texts: Iterable[tuple[int, str]], index: str = LIVE) -> None:
    """Index the text of each piece. FTS5 is quick only if the ids ascend."""
    if rows := [(piece, fold(text)) for piece, text in texts if text]:
        connection.exec_driver_sql(f"INSERT INTO {index} (rowid, text) VALUES (?, ?)", rows)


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
    query = '"' + " ".join(words) + ('" *' if phrase.endswith("*") else '"')
    return select(_live.c.rowid).where(_live.c.text.match(query))
