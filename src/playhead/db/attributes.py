"""The index of the fields of which a record may have any number: tools, their errors, failed evaluators, metadata."""

from collections.abc import Mapping

from sqlalchemy import Connection, delete

from playhead.db.schema import attributes
from playhead.db.sql import delete_rows, insert_rows, make_storable, to_label
from playhead.filters.terms import METADATA, names_in
from playhead.record import Record

Attributes = tuple[tuple[str, str], ...]
"""Pairs of a filter's field and a value."""


def list_of(record: Record) -> Attributes:
    """A record's pairs, as the table holds them. Most records have none."""
    activity = record.activity
    pairs = [("failed", score.name) for score in record.evaluation.scores if score.passed is False]
    if activity.tools or activity.tool_errors or activity.metadata:
        pairs += [("tool", name) for name in activity.tools]
        pairs += [("tool_error", name) for name in activity.tool_errors]
        pairs += [(make_storable(METADATA + key), value) for key, value in activity.metadata]
    return tuple({(field, to_label(value)): None for field, value in pairs}) if pairs else ()


def add(connection: Connection, given: Mapping[int, Attributes]) -> None:
    insert_rows(connection, attributes, [(seq, *pair) for seq, pairs in given.items() for pair in pairs])


def renew(connection: Connection, given: Mapping[int, Attributes]) -> None:
    delete_rows(connection, attributes.c.seq, given)
    add(connection, given)


def renew_failed(connection: Connection, seq: int, record: Record) -> None:
    """Index the evaluators that a record fails now, in place of those that it failed before."""
    connection.execute(delete(attributes).where(attributes.c.seq == seq, attributes.c.field == "failed"))
    add(connection, {seq: tuple({("failed", to_label(name)) for name in names_in(record, "failed") if name})})
