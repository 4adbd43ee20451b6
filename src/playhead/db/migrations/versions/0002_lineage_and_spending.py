"""Threads, a fleet's spending, what is left of pruned or withheld calls, marks for estimates and partial scores."""

from collections import Counter
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from playhead.db.records import unpack

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _mark_estimated_calls()
    _add_partial_scores()
    _add_threads()
    _add_feedback()
    _add_attributes()
    if op.get_bind().dialect.name == "postgresql":
        _add_indexes_for_paging()
    # This release reads some replies differently. `store.reindex` sees the note, and derives the records again.
    notes = sa.table("notes", sa.column("name"), sa.column("data", sa.LargeBinary))
    if op.get_bind().scalar(sa.text("SELECT seq FROM exchanges LIMIT 1")) is not None:
        op.execute(notes.insert().values(name="outdated records", data=b"true"))
    summarised = sa.text("summary IS NOT NULL")
    op.create_table(
        "remains",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("summary", sa.LargeBinary),
        sa.Index("ix_remains_summarised", "id", sqlite_where=summarised, postgresql_where=summarised),
    )
    op.create_table(
        "withheld",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("started", sa.BigInteger, nullable=False, index=True),
        sa.Column("traits", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "spans",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("record", TEXT, index=True),
        sa.Column("trace", TEXT, index=True),
        sa.Column("started", sa.BigInteger, index=True),
        sa.Column("by_content", sa.Boolean, nullable=False),
        sa.Column("settled", sa.Boolean, nullable=False),
        sa.Column("received", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "spending",
        sa.Column("account", TEXT, primary_key=True),
        sa.Column("ledger", TEXT, primary_key=True),
        sa.Column("holder", TEXT, primary_key=True),
        sa.Column("charges", sa.BigInteger, nullable=False),
        sa.Column("recorded", sa.Text, nullable=False),
        sa.Column("estimated", sa.Text, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Index("ix_spending_account_updated", "account", "updated"),
    )


def _add_feedback() -> None:
    waits = sa.text("awaiting IS NOT NULL")
    op.create_table(
        "feedback",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("awaiting", sa.BigInteger),
        sa.Column("trait", sa.LargeBinary),
        sa.Column("value", TEXT, nullable=False),
        sa.Column("received", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("ix_feedback_seq_value", "seq", "value"),
        sa.Index("ix_feedback_awaiting", "awaiting", sqlite_where=waits, postgresql_where=waits),
    )


def _add_threads() -> None:
    key, linked = sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.text("root IS NOT NULL")
    op.create_table(
        "steps",
        sa.Column("seq", key, primary_key=True, autoincrement=False),
        sa.Column("root", key),
        sa.Column("final", sa.Boolean, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("ix_steps_root", "root", sqlite_where=linked, postgresql_where=linked),
    )
    op.create_table(
        "step_keys",
        *(sa.Column(name, sa.BigInteger, primary_key=True, autoincrement=False) for name in ("key", "started", "seq")),
        sqlite_with_rowid=False,
    )


def _add_attributes() -> None:
    for name in ("finish", "finish_reason"):
        op.add_column("records", sa.Column(name, TEXT))
    op.create_table(
        "attributes",
        sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("field", TEXT, primary_key=True),
        sa.Column("value", TEXT, primary_key=True),
        sa.Index("ix_attributes_field_value", "field", "value"),
        sqlite_with_rowid=False,
    )


def _add_partial_scores() -> None:
    op.add_column("records", sa.Column("partial_score", sa.Double))
    known = sa.text("partial_score IS NOT NULL")
    op.create_index("ix_records_partly_scored", "records", ["created"], sqlite_where=known, postgresql_where=known)
    if op.get_bind().dialect.name == "sqlite":
        op.drop_index("ix_records_score", "records")
        op.execute("CREATE INDEX ix_records_score ON records (seq >> 13, coalesce(score, partial_score))")


def _add_indexes_for_paging() -> None:
    """SQLite has had these from the start."""
    op.create_index("ix_records_shape", "records", ["shape", "created"])
    tokens = "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)"
    numbers = {"cost": "cost", "latency": "latency", "score": "coalesce(score, partial_score)", "tokens": tokens}
    for name, number in numbers.items():
        op.execute(f"CREATE INDEX ix_records_{name} ON records ((seq >> 13), {number})")
    op.execute("CREATE INDEX ON words (rowid)")


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    estimated: bool = True


class _Summary(msgspec.Struct):
    outcome: str
    usage: _Usage


def _mark_estimated_calls() -> None:
    """Add `records.estimated`, and count those calls in a twelfth field of each rollup's tally."""
    op.add_column("records", sa.Column("estimated", sa.Boolean, nullable=False, server_default=sa.false()))
    names = ("scenario", "prompt", "version", "provider", "requested_model", "resolved_model", "served_model")
    recipe = [*map(sa.column, names), sa.column("imported", sa.Boolean)]
    head = [sa.column("seq"), sa.column("created"), sa.column("kind"), sa.column("summary", sa.LargeBinary)]
    records = sa.table("records", *head, *recipe, sa.column("estimated", sa.Boolean))
    rollups = sa.table("rollups", sa.column("id", sa.LargeBinary), sa.column("tally", sa.LargeBinary))
    connection, counts, after = op.get_bind(), Counter[bytes](), -1
    page: sa.Select[*tuple[Any, ...]] = sa.select(*head, *recipe).order_by(records.c.seq).limit(5000)
    while rows := connection.execute(page.where(records.c.seq > after)).all():
        after, marked = rows[-1].seq, []
        for seq, created, kind, data, *values in rows:
            found = unpack(data, _Summary)
            if found and found.usage.estimated and (found.usage.input_tokens is not None or found.outcome != "error"):
                marked.append(seq)
                for width in (60, 900, 3600, 86_400, 60 * 365 * 86_400) if kind == "call" else ():
                    key = (width, created // (width * 1_000_000) * width, *values)
                    counts[blake2b(msgspec.json.encode(key), digest_size=16).digest()] += 1
        connection.execute(sa.update(records).where(records.c.seq.in_(marked)).values(estimated=True))
    for id, calls in counts.items():
        if tally := connection.scalar(sa.select(rollups.c.tally).where(rollups.c.id == id)):
            counted = msgspec.json.encode([*msgspec.json.decode(tally)[:11], calls])
            connection.execute(sa.update(rollups).where(rollups.c.id == id).values(tally=counted))
