"""The first tables."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer, "sqlite")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_bodies()
    _create_records()
    _create_rollups()
    _create_scores()
    op.create_table(
        "tags",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("seq", KEY, nullable=False),
        sa.Column("name", TEXT, nullable=False, index=True),
        sa.Index("ix_tags_seq_name", "seq", "name", unique=True),
    )
    op.create_table(
        "offsets", sa.Column("segment", TEXT, primary_key=True), sa.Column("position", sa.BigInteger, nullable=False)
    )
    op.create_table(
        "notes", sa.Column("name", TEXT, primary_key=True), sa.Column("data", sa.LargeBinary, nullable=False)
    )
    op.create_table(
        "tombstones",
        sa.Column("seq", KEY, primary_key=True, autoincrement=False),
        sa.Column("id", TEXT, nullable=False, index=True, unique=True),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("digest", "chain")),
        sa.Column("reason", TEXT, nullable=False),
        sa.Column("erased", sa.BigInteger, nullable=False),
    )
    state = op.create_table(
        "state",
        sa.Column("generation", sa.BigInteger, nullable=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("head", sa.LargeBinary),
        sa.Column("identity", sa.Text, nullable=False),
    )
    op.bulk_insert(state, [{"generation": secrets.randbits(48), "identity": secrets.token_hex(8)}])
    _create_words()


def _create_words() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE words USING fts5(text, content='', columnsize=0, tokenize='ascii')")
    else:
        op.execute("CREATE TABLE words (rowid BIGINT NOT NULL, text TEXT NOT NULL)")
        op.execute("CREATE INDEX ON words USING gin (array_to_tsvector(string_to_array(btrim(text), ' ')))")


def _create_bodies() -> None:
    op.create_table(
        "exchanges",
        sa.Column("seq", KEY, primary_key=True, autoincrement=False),
        sa.Column("id", TEXT, nullable=False, index=True, unique=True),
        *(sa.Column(name, KEY, nullable=False, index=True) for name in ("request_link", "response_piece")),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("request_sha256", "response_sha256")),
        sa.Column("asked_link", KEY),
        sa.Column("asked_sha256", sa.LargeBinary),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("envelope", "chain")),
    )
    _create_partial_index("exchanges", "asked_link", ["asked_link"], sa.column("asked_link").is_not(None))
    op.create_table(
        "pieces",
        sa.Column("id", KEY, primary_key=True, autoincrement=False),
        sa.Column("hash", sa.LargeBinary, nullable=False, index=True, unique=True),
        sa.Column("data", sa.LargeBinary),
        sa.Column("pack", TEXT),
        *(sa.Column(name, sa.BigInteger) for name in ("start", "size")),
    )
    _create_partial_index("pieces", "pack", ["pack"], sa.column("pack").is_not(None))
    op.create_table(
        "links",
        sa.Column("id", KEY, primary_key=True, autoincrement=False),
        sa.Column("parent", KEY, nullable=False),
        sa.Column("piece", KEY, nullable=False, index=True),
        sa.Index("ix_links_parent_piece", "parent", "piece", unique=True),
    )


def _create_records() -> None:
    op.create_table(
        "records",
        sa.Column("seq", KEY, primary_key=True, autoincrement=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("kind", "api", "outcome")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("stream", "masked", "imported", "rebuilt")),
        sa.Column("status", sa.Integer),
        *(sa.Column(name, sa.BigInteger) for name in ("input_tokens", "output_tokens")),
        *(sa.Column(name, sa.Double) for name in ("latency", "cost", "score")),
        sa.Column("usd", sa.Text),
        *(sa.Column(name, TEXT) for name in ("requested_model", "resolved_model", "served_model", "provider")),
        *(sa.Column(name, TEXT) for name in ("scenario", "prompt", "version", "error", "session", "trace")),
        *(sa.Column(name, TEXT) for name in ("user", "release", "replay_of", "replay_key", "source", "model")),
        sa.Column("summary", sa.LargeBinary, nullable=False),
        sa.Column("shape", sa.BigInteger, nullable=False),
        sa.Index("ix_records_created", "created"),
        sa.Index("ix_records_scenario", "scenario", "created"),
    )
    _create_partial_index("records", "failed", ["created"], sa.text("outcome != 'ok'"))
    _create_partial_index("records", "hidden", ["created"], sa.text("kind != 'call'"))
    for name in ("prompt", "error", "session", "trace", "user", "release", "replay_of"):
        _create_partial_index("records", name, [name, "created"], sa.column(name).is_not(None))
    if op.get_bind().dialect.name == "sqlite":
        op.create_index("ix_records_shape", "records", ["shape", "created"])
        tokens = "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)"
        for name, number in {"cost": "cost", "score": "score", "latency": "latency", "tokens": tokens}.items():
            op.execute(f"CREATE INDEX ix_records_{name} ON records (seq >> 13, {number})")


def _create_rollups() -> None:
    op.create_table(
        "rollups",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("width", sa.Integer, nullable=False),
        sa.Column("start", sa.BigInteger, nullable=False),
        *(sa.Column(name, TEXT) for name in ("scenario", "prompt", "version", "provider")),
        *(sa.Column(name, TEXT) for name in ("requested_model", "resolved_model", "served_model")),
        sa.Column("imported", sa.Boolean, nullable=False),
        sa.Column("tally", sa.LargeBinary, nullable=False),
        sa.Index("ix_rollups_width_start", "width", "start"),
    )


def _create_scores() -> None:
    op.create_table(
        "scores",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("seq", KEY, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("pending", sa.Boolean, nullable=False),
        sa.Column("score", sa.LargeBinary, nullable=False),
        sa.Index("ix_scores_seq_name", "seq", "name", unique=True),
    )
    _create_partial_index("scores", "pending", ["name", "id"], sa.column("pending") == sa.true())
    op.create_table(
        "judge_calls",
        *(sa.Column(name, TEXT, primary_key=True) for name in ("name", "day")),
        sa.Column("calls", sa.BigInteger, nullable=False),
    )


def _create_partial_index(table: str, name: str, columns: list[str], where: sa.ClauseElement) -> None:
    op.create_index(f"ix_{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where)
