"""All that is known of one record, as evidence: what was asked, who answered, its scores and price, and its place."""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from typing import Any

import msgspec
from markupsafe import Markup
from msgspec.structs import replace

from playhead.conversation import Conversation, Text
from playhead.db import chain, exchanges
from playhead.db.chain import START, ChainHead
from playhead.errors import ReplayRefused
from playhead.evaluators import Definition
from playhead.experiments.replay import replay as run_replay
from playhead.experiments.results import Estimate, ReplayResult
from playhead.json_output import plain, to_json
from playhead.maintenance.verify import ChainFault, find_faults_after
from playhead.progress import Progress
from playhead.prompts.registry import Registry
from playhead.record import Record, id_of
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store, store_or_default
from playhead.text import UNKNOWN, counted, format_duration, format_money, format_size, safe
from playhead.wire.provenance import caveat

SHOWN_BYTES = 1_000_000


class AuditBody(msgspec.Struct, frozen=True, kw_only=True):
    """`sha256` and `size` are of all the bytes. `text` is their first megabyte, with what is not UTF-8 escaped."""

    sha256: str
    size: int
    text: str
    truncated: bool


class ChainLink(msgspec.Struct, frozen=True, kw_only=True):
    """A record's link in the hash chain. `previous`, `own` and `head` are values that `verify` can check against."""

    seq: int
    previous: str | None
    own: str
    head: str
    verified: bool
    faults: tuple[ChainFault, ...]


class Erasure(msgspec.Struct, frozen=True):
    reason: str
    at: datetime


class Audit(msgspec.Struct, frozen=True, kw_only=True):
    """The evidence on one record.

    An erased or damaged record has only its place in the chain, and a metadata-only one has no bodies.
    """

    id: str
    audited_at: datetime
    chain: ChainLink
    erased: Erasure | None = None
    record: Record | None = None
    caveat: str | None = None
    """Says so if the record was rebuilt, and what it lacks."""
    template: str | None = None
    conversation: Conversation | None = None
    """The request as messages, unless it is truncated."""
    asked: AuditBody | None = None
    """The caller's own request, where the gateway sent the provider another."""
    request: AuditBody | None = None
    response: AuditBody | None = None
    snapshot: str | None = None
    evaluators: tuple[Definition, ...] = ()
    """The evaluators in force at the time of the call."""
    replay: ReplayResult | None = None
    not_replayed: str | None = None
    """Why a replay that was asked for was not made."""

    def to_html(self) -> str:
        """A page that needs no other file, no network and no script."""
        from playhead.experiments.html import templates

        environment = templates("playhead.maintenance")
        environment.finalize = _escape_invisible
        environment.filters |= {"json": _format_json, "plain": plain, "counted": counted}
        environment.filters |= {"duration": format_duration, "money": format_money, "size": format_size}
        environment.tests["text"] = lambda part: isinstance(part, Text)
        return environment.get_template("audit.html").render(audit=self, record=self.record)


def audit(
    record: Record | str = "last",
    *,
    replays: int = 0,
    max_cost: Decimal | float | str | None = None,
    store: Store | None = None,
    announce: Callable[[Estimate], None] | None = None,
    progress: Progress | None = None,
) -> Audit:
    """The evidence on a record, given as itself, an id, a unique prefix or "last".

    With `replays`, its request is also sent again that many times, live. `max_cost`, `announce` and `progress` are
    those of `replay`.
    """
    with store_or_default(store) as opened:
        found = _collect_evidence(opened, id_of(record))
        if not replays:
            return found
        if found.request is None:
            return replace(found, not_replayed="The store does not hold its request.")
        try:
            result = run_replay(
                found.id, n=replays, max_cost=max_cost, store=opened, announce=announce, progress=progress
            )
        except ReplayRefused as refusal:
            return replace(found, not_replayed=str(refusal))
        return replace(found, replay=result)


def _collect_evidence(store: Store, prefix: str) -> Audit:
    seq = _find_number(store, prefix.strip())
    with store.database.reading() as connection:
        *before, row = chain.read_rows(connection, seq - 1, seq, 2)
        head = chain.read_head(connection)
    previous = ChainHead(seq - 1, before[0].chain if before else START)
    faults = find_faults_after(store, previous)
    place = ChainLink(
        seq=seq,
        previous=str(previous) if before or seq == 1 else None,
        own=str(ChainHead(seq, row.chain)),
        head=str(head),
        verified=not faults and seq <= head.seq,
        faults=faults,
    )
    found = Audit(id=row.id, audited_at=datetime.now(UTC), chain=place)
    if row.reason:
        return replace(found, erased=Erasure(row.reason, datetime.fromtimestamp(row.erased / 1e6, UTC)))
    if any(fault.kind in ("changed", "hidden") for fault in faults):
        return found
    return _add_content(store, found)


def _find_number(store: Store, prefix: str) -> int:
    """The sequence number of a record, even one that is erased or damaged."""
    store.catch_up()
    if prefix.lower() == "last" or not store.database.exists():
        prefix = store.get(prefix).id
    try:
        with store.database.reading() as connection:
            return exchanges.identify(connection, prefix)[0]
    except exchanges.Erased as erased:
        return erased.seq


def _add_content(store: Store, found: Audit) -> Audit:
    (conversation, _, record), exchange = store.reading(found.id), store.exchange(found.id)
    snapshot = Snapshots(store.settings.store_path).get(exchange.snapshot or "")
    template = record.prompt.template_hash and Registry(store.settings).by_hash(record.prompt.template_hash)
    found = replace(
        found,
        record=record,
        caveat=caveat(record.source),
        template=template.text if template else None,
        snapshot=exchange.snapshot,
        evaluators=snapshot.evaluators if snapshot else (),
    )
    if exchange.metadata:
        return found
    request = _describe_body(exchange.request)
    return replace(
        found,
        conversation=None if request.truncated else conversation,
        asked=_describe_body(exchange.asked.body) if exchange.asked else None,
        request=request,
        response=_describe_body(exchange.response),
    )


def _describe_body(data: bytes) -> AuditBody:
    text = data[:SHOWN_BYTES].decode("utf-8", "backslashreplace")
    return AuditBody(sha256=sha256(data).hexdigest(), size=len(data), text=text, truncated=len(data) > SHOWN_BYTES)


def _escape_invisible(value: Any) -> Any:
    """Escape the characters that are invisible or that reorder text."""
    if value is None:
        return UNKNOWN
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _format_json(value: Any) -> str:
    return msgspec.json.format(to_json(value), indent=0).decode()
