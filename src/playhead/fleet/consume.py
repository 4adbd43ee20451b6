"""A worker's part: index the batches that gateways announce, and those whose announcement never came."""

import contextlib
import logging
import threading
import time

from playhead.db import state
from playhead.fleet.broker import ANNOUNCED, DEAD, Broker, decode_announcement
from playhead.fleet.retry import keep_trying
from playhead.settings import Settings
from playhead.store.batches import Batches, UnreadableBatch
from playhead.store.store import Store

log = logging.getLogger("playhead")

_POLL_S = 0.25
_DAY_NS = 86_400 * 10**9


def consume(settings: Settings, stop: threading.Event) -> None:
    """Index each announced batch until `stop` is set. A message is acknowledged only once its calls are stored."""
    batches = Batches(settings)
    with Store(settings) as store, contextlib.closing(Broker(settings)) as broker:

        def empty_queue() -> None:
            while not stop.is_set() and (message := broker.take(ANNOUNCED)):
                try:
                    batches.index(decode_announcement(message.body), store.indexer)
                except UnreadableBatch as error:
                    broker.publish(DEAD, message.body)
                    log.error("%s Its message is in %s, until `playhead worker --retry-dead`.", error, DEAD)
                except Exception:
                    # This hands the message back, for a worker that is better placed or for the next attempt.
                    broker.disconnect()
                    raise
                broker.acknowledge(message)

        keep_trying(empty_queue, stop, every_s=_POLL_S, doing="Indexing")


def sweep_batches(settings: Settings, stop: threading.Event, *, every_s: float = 60) -> None:
    """Until `stop` is set, index each batch that two checks in a row have found."""
    batches = Batches(settings)
    seen: set[str] = set()
    unreadable: set[str] = set()
    with Store(settings) as store:

        def sweep() -> None:
            nonlocal seen
            waiting = batches.waiting()
            for name in sorted(waiting & seen - unreadable):
                if not stop.is_set():
                    unreadable.update(batches.index_each([name], store.indexer))
            seen = waiting
            # A read leaves an offset for a segment that its gateway then uploads. Dropping one costs only a rereading.
            with store.database.writing() as connection:
                state.remove_offsets_before(connection, time.time_ns() - _DAY_NS)

        keep_trying(sweep, stop, every_s=every_s, doing="Sweeping up unannounced batches")


def drain_batches(store: Store) -> list[str]:
    """Index and delete every batch that any gateway has uploaded. Returns the names of unreadable ones, which stay."""
    if store.settings.store.queue is None:
        return []
    batches = Batches(store.settings)
    return batches.index_each(batches.waiting(), store.indexer)


def retry_dead(settings: Settings) -> int:
    """Put the dead letters back on the queue, and return their number."""
    moved = 0
    with contextlib.closing(Broker(settings)) as broker:
        # Counted first, since a worker may be sending them straight back.
        waiting = broker.length(DEAD)
        while moved < waiting and (message := broker.take(DEAD)):
            broker.publish(ANNOUNCED, message.body)
            broker.acknowledge(message)
            moved += 1
    return moved
