"""Everything that is worked out from an exchange. Indexing, reindexing and reading all come through here."""

import logging
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import replace

from playhead.conversation import Answer, Conversation
from playhead.exchange import Exchange
from playhead.record import Execution, Prompt, Record
from playhead.store.records import row_of
from playhead.store.text import answer_text
from playhead.wire.reading import Reading, read_exchange

log = logging.getLogger("playhead")


class Derived(NamedTuple):
    """What the index keeps of an exchange."""

    row: tuple[Any, ...]
    tags: tuple[str, ...]
    answer_text: str


def derive(exchange: Exchange) -> Reading:
    """The exchange as read, with its final record."""
    return read_exchange(exchange)


def for_index(exchange: Exchange) -> Derived:
    """Never raises: the bytes are worth keeping even when reading them meets a bug."""
    try:
        return _derived(exchange, derive(exchange))
    except Exception as error:
        log.warning("Record %s is kept, but could not be read (%s).", exchange.id, type(error).__name__)
        return _derived(exchange, _unread(exchange, error))


def completed(summary: Record, exchange: Exchange) -> Record:
    """The full record. What a summary lacks is read again from the reply, so `exchange` needs no request."""
    try:
        read = derive(exchange).record
    except Exception:
        return summary  # Its note says why it has no response.
    return replace(
        summary,
        response=read.response,
        prompt=replace(summary.prompt, variables=read.prompt.variables),
        timing=replace(summary.timing, chunks=read.timing.chunks),
    )


def _derived(exchange: Exchange, reading: Reading) -> Derived:
    # All the calls with no reply share one empty piece, which must not take on the error of any.
    text = answer_text(reading.answer) if exchange.response else ""
    return Derived(row_of(reading.record, exchange.origin.replay_key), reading.record.tags, text)


def _unread(exchange: Exchange, error: Exception) -> Reading:
    labels, succeeded = exchange.labels, exchange.ending == "complete" and exchange.status in range(200, 300)
    record = Record(
        id=exchange.id,
        created_at=datetime.fromtimestamp(0, UTC) + timedelta(microseconds=exchange.started_us),
        api=exchange.api,
        kind=exchange.origin.kind,
        outcome="ok" if succeeded else "error",
        status=exchange.status,
        prompt=Prompt(hash=f"sha256:{sha256(exchange.request).hexdigest()}"),
        execution=Execution(provider=exchange.provider, base_url=exchange.base_url, path=exchange.path),
        trace_id=labels.trace_id,
        session=labels.session,
        user=labels.user,
        release=labels.release,
        scenario=labels.scenario or "unread",
        tags=labels.tags,
        replay_of=exchange.origin.replay_of,
        masked=exchange.request_masked or exchange.response_masked,
        notes=(
            f"Playhead could not read this call ({type(error).__name__}). Its bytes are kept:"
            " see them with `playhead show --raw`, and run `playhead reindex` after an upgrade.",
        ),
    )
    return Reading(Conversation(), Answer(understood=False), record)
