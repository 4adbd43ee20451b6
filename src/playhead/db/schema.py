"""The tables. A change here needs a migration and a new `REVISION`."""

import secrets
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    func,
    literal_column,
    true,
)

REVISION = "0002"

metadata = MetaData()

# SQLite makes a key the row's own address only when it is spelled INTEGER.
_Key = BigInteger().with_variant(Integer, "sqlite")
# Ranges of text need the order of its bytes, whatever the language of the database.
_Text = Text().with_variant(Text(collation="C"), "postgresql")


def _index_where(name: str, condition: ColumnElement[bool], *columns: Column[Any]) -> None:
    """A partial index. `create_tables` gives PostgreSQL its condition, since naming that dialect would load it."""
    Index(name, *columns, sqlite_where=condition)


exchanges = Table(
    "exchanges",
    metadata,
    Column("seq", _Key, primary_key=True, autoincrement=False),
    Column("id", _Text, nullable=False, index=True, unique=True),
    Column("request_link", _Key, nullable=False, index=True),
    Column("response_piece", _Key, nullable=False, index=True),
    Column("request_sha256", LargeBinary, nullable=False),
    Column("response_sha256", LargeBinary, nullable=False),
    Column("asked_link", _Key),
    Column("asked_sha256", LargeBinary),
    Column("envelope", LargeBinary, nullable=False),
    Column("chain", LargeBinary, nullable=False),
)
"""The calls as they were recorded. A row never changes.

`envelope` is the exchange without its bodies, as compressed MessagePack.
"""

_index_where("ix_exchanges_asked_link", exchanges.c.asked_link.is_not(None), exchanges.c.asked_link)

tombstones = Table(
    "tombstones",
    metadata,
    Column("seq", _Key, primary_key=True, autoincrement=False),
    Column("id", _Text, nullable=False, index=True, unique=True),
    Column("digest", LargeBinary, nullable=False),
    Column("chain", LargeBinary, nullable=False),
    Column("reason", _Text, nullable=False),
    Column("erased", BigInteger, nullable=False),
)
"""The places in the hash chain of exchanges that were erased, with no content. `erased` is in microseconds."""

remains = Table(
    "remains",
    metadata,
    Column("id", _Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    Column("summary", LargeBinary),
)
"""What lets `forget` find a pruned record, and what was made from it. See `db.pruned_lineage`."""

_index_where("ix_remains_summarised", remains.c.summary.is_not(None), remains.c.id)

withheld = Table(
    "withheld",
    metadata,
    Column("id", _Text, primary_key=True),
    Column("started", BigInteger, nullable=False, index=True),
    Column("traits", LargeBinary, nullable=False),
)
"""How to recognise a span about a call whose text must stay out. `started` is in microseconds."""

spans = Table(
    "spans",
    metadata,
    Column("id", _Text, primary_key=True),
    Column("record", _Text, index=True),
    Column("trace", _Text, index=True),
    Column("started", BigInteger, index=True),
    Column("by_content", Boolean, nullable=False),
    Column("settled", Boolean, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
"""The runs of tools and retrievers, each with the id of the call that it followed. See `store.spans`."""

pieces = Table(
    "pieces",
    metadata,
    Column("id", _Key, primary_key=True, autoincrement=False),
    Column("hash", LargeBinary, nullable=False, index=True, unique=True),
    Column("data", LargeBinary),
    Column("pack", _Text),
    Column("start", BigInteger),
    Column("size", BigInteger),
)
"""Parts of bodies, compressed, each stored once: in `data`, or else at a place in a pack in object storage."""

_index_where("ix_pieces_pack", pieces.c.pack.is_not(None), pieces.c.pack)

links = Table(
    "links",
    metadata,
    Column("id", _Key, primary_key=True, autoincrement=False),
    Column("parent", _Key, nullable=False),
    Column("piece", _Key, nullable=False, index=True),
    Index("ix_links_parent_piece", "parent", "piece", unique=True),
)
"""A trie of pieces. A link stands for its parent's bytes, then its piece; a parent has the lower id."""

ROOT = 0
"""The parent of a body's first link."""

records = Table(
    "records",
    metadata,
    Column("seq", _Key, primary_key=True, autoincrement=False),
    Column("created", BigInteger, nullable=False),
    Column("kind", _Text, nullable=False),
    Column("api", _Text, nullable=False),
    Column("outcome", _Text, nullable=False),
    Column("stream", Boolean, nullable=False),
    Column("masked", Boolean, nullable=False),
    Column("imported", Boolean, nullable=False),
    Column("rebuilt", Boolean, nullable=False),
    Column("estimated", Boolean, nullable=False, server_default=false()),
    Column("status", Integer),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("latency", Double),
    Column("cost", Double),
    Column("score", Double),
    Column("partial_score", Double),
    Column("usd", Text),
    Column("requested_model", _Text),
    Column("resolved_model", _Text),
    Column("served_model", _Text),
    Column("provider", _Text),
    Column("scenario", _Text),
    Column("prompt", _Text),
    Column("version", _Text),
    Column("error", _Text),
    Column("session", _Text),
    Column("trace", _Text),
    Column("user", _Text),
    Column("release", _Text),
    Column("replay_of", _Text),
    Column("replay_key", _Text),
    Column("source", _Text),
    Column("model", _Text),
    Column("finish", _Text),
    Column("finish_reason", _Text),
    Column("summary", LargeBinary, nullable=False),
    Column("shape", BigInteger, nullable=False),
    Index("ix_records_created", "created"),
    Index("ix_records_scenario", "scenario", "created"),
)
"""What is derived from each exchange. `created` is in microseconds, and `summary` is the record itself.

Filters compare `cost` and the models in lower case. Totals need `usd`, which is exact, and `model`, as it was spelled.
Where `score` is unknown because some evaluator gave none, `partial_score` is the mean of the other scores.
"""

SHAPE_COLUMNS = (
    *("kind", "api", "outcome", "status", "error", "stream", "masked", "imported", "rebuilt", "source"),
    *("provider", "requested_model", "resolved_model", "served_model", "scenario", "prompt", "version"),
    *("finish", "finish_reason"),
)
"""The columns that have few values. `shape` is their hash, so one index serves any filter on them."""

# A query uses a partial index only if it repeats the condition, with the value written out.
FAILED = records.c.outcome != literal_column("'ok'")
HIDDEN = records.c.kind != literal_column("'call'")
PARTLY_SCORED = records.c.partial_score.is_not(None)
for _name, _condition in {"failed": FAILED, "hidden": HIDDEN, "partly_scored": PARTLY_SCORED}.items():
    _index_where(f"ix_records_{_name}", _condition, records.c.created)
for _name in ("prompt", "error", "session", "trace", "user", "release", "replay_of"):
    _index_where(f"ix_records_{_name}", records.c[_name].is_not(None), records.c[_name], records.c.created)

BLOCK_BITS = 13
BLOCK = records.c.seq.op(">>")(literal_column(str(BLOCK_BITS)))
"""Numbers are indexed within blocks of records, so a batch writes to a few pages and not all over each index."""
_IN, _OUT = records.c.input_tokens, records.c.output_tokens
NUMBERS = {name: records.c[name] for name in ("cost", "latency")} | {
    "score": func.coalesce(records.c.score, records.c.partial_score),
    "tokens": func.coalesce(_IN + _OUT, _IN, _OUT),
}

# Only `db.paging` reads these.
Index("ix_records_shape", records.c.shape, records.c.created)
for _name, _number in NUMBERS.items():
    Index(f"ix_records_{_name}", BLOCK, _number)

attributes = Table(
    "attributes",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("field", _Text, primary_key=True),
    Column("value", _Text, primary_key=True),
    Index("ix_attributes_field_value", "field", "value"),
    sqlite_with_rowid=False,
)
"""Each record's tools, tool errors, failed evaluators and metadata, under the names of their filter fields."""

steps = Table(
    "steps",
    metadata,
    Column("seq", _Key, primary_key=True, autoincrement=False),
    Column("root", _Key),
    Column("final", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
"""Each record's place in its thread. The `root` itself has none, and `data` is a `wire.linking.Node`."""

_index_where("ix_steps_root", steps.c.root.is_not(None), steps.c.root)

step_keys = Table(
    "step_keys",
    metadata,
    *(Column(name, BigInteger, primary_key=True, autoincrement=False) for name in ("key", "started", "seq")),
    sqlite_with_rowid=False,
)
"""Digests of what each step answered, asked and awaits, and of the ids that its provider gave it."""

rollups = Table(
    "rollups",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("width", Integer, nullable=False),
    Column("start", BigInteger, nullable=False),
    *(Column(name, _Text) for name in ("scenario", "prompt", "version", "provider")),
    *(Column(name, _Text) for name in ("requested_model", "resolved_model", "served_model")),
    Column("imported", Boolean, nullable=False),
    Column("tally", LargeBinary, nullable=False),
    Index("ix_rollups_width_start", "width", "start"),
)
"""The totals for one `RollupKey` in the `width` seconds from `start`. `id` is a hash of all but `tally`."""

tags = Table(
    "tags",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("seq", _Key, nullable=False),
    Column("name", _Text, nullable=False, index=True),
    Index("ix_tags_seq_name", "seq", "name", unique=True),
)
"""The caller's tags and later ones, in the order given. Nothing derives them again."""

scores = Table(
    "scores",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("seq", _Key, nullable=False),
    Column("name", _Text, nullable=False),
    Column("pending", Boolean, nullable=False),
    Column("score", LargeBinary, nullable=False),
    Index("ix_scores_seq_name", "seq", "name", unique=True),
)
"""The scores that come after a record is indexed, as JSON, and those still awaited. Nothing derives them again."""

PENDING = scores.c.pending == true()
_index_where("ix_scores_pending", PENDING, scores.c.name, scores.c.id)

feedback = Table(
    "feedback",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("seq", _Key),
    Column("awaiting", BigInteger),
    Column("trait", LargeBinary),
    Column("value", _Text, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("ix_feedback_seq_value", "seq", "value"),
)
"""Each person's vote on a call. See `db.feedback.StoredVote`. Nothing derives them again."""

_index_where("ix_feedback_awaiting", feedback.c.awaiting.is_not(None), feedback.c.awaiting)

judge_calls = Table(
    "judge_calls",
    metadata,
    Column("name", _Text, primary_key=True),
    Column("day", _Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
)
"""How many calls each judge has made on each day, in UTC."""

spending = Table(
    "spending",
    metadata,
    Column("account", _Text, primary_key=True),
    Column("ledger", _Text, primary_key=True),
    Column("holder", _Text, primary_key=True),
    Column("charges", BigInteger, nullable=False),
    Column("recorded", Text, nullable=False),
    Column("estimated", Text, nullable=False),
    Column("updated", Double, nullable=False),
    Index("ix_spending_account_updated", "account", "updated"),
)
"""The totals of each machine's budget ledgers after so many `charges`. `holder` is a hash, never a name."""

offsets = Table(
    "offsets",
    metadata,
    Column("segment", _Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)
"""How far each segment of the spool has been stored."""

notes = Table("notes", metadata, Column("name", _Text, primary_key=True), Column("data", LargeBinary, nullable=False))
"""What background work remembers, as JSON, so that it carries on after a restart and on another machine."""

state = Table(
    "state",
    metadata,
    Column("generation", BigInteger, nullable=False),
    Column("last_seq", BigInteger, nullable=False, server_default="0"),
    Column("head", LargeBinary),
    Column("identity", Text, nullable=False, default=lambda: secrets.token_hex(8)),
)
"""One row. `generation` changes whenever what other processes remember of the store may no longer hold.

`last_seq` and `head` are the end of the hash chain. `identity` tells this store from every other.
"""
