"""Tags, which sit beside a record and may change."""

import re
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, column, delete, select, table

from playhead.db.schema import tags
from playhead.db.sql import groups, insert_rows, select_in, to_label
from playhead.errors import PlayheadError

MAX_LENGTH = 200
_NEW = table(tags.name, column("seq", tags.c.seq.type), column("name", tags.c.name.type))
_FORBIDDEN = re.compile("[,\0-\x1f\x7f-\x9f\ud800-\udfff]")


def check_name(name: str) -> str:
    """Check a tag that a user typed, and return it without the spaces around it."""
    name = name.strip()
    if not name or len(name) > MAX_LENGTH or _FORBIDDEN.search(name):
        raise PlayheadError(
            f"{name[:60]!r} cannot be a tag. Give each tag by itself,"
            f" with 1 to {MAX_LENGTH} characters and no commas or control characters."
        )
    return name


def add(connection: Connection, pairs: Iterable[tuple[int, str]]) -> None:
    """Give records tags that they do not have yet."""
    insert_rows(connection, _NEW, list(dict.fromkeys((seq, to_label(name)) for seq, name in pairs)))


def change(connection: Connection, seq: int, added: Sequence[str], removed: Sequence[str]) -> None:
    present = set(read(connection, [seq]).get(seq, ()))
    add(connection, [(seq, name) for name in added if name not in present])
    for group in groups([to_label(name) for name in removed]):
        connection.execute(delete(tags).where(tags.c.seq == seq, tags.c.name.in_(group)))


def read(connection: Connection, numbers: Sequence[int]) -> dict[int, list[str]]:
    """The tags of those records that have any."""
    found: dict[int, list[str]] = {}
    query = select(tags.c.seq, tags.c.name).order_by(tags.c.id)
    for seq, name in select_in(connection, query, tags.c.seq, numbers):
        found.setdefault(seq, []).append(name)
    return found
