"""RabbitMQ: a durable queue of announcements, and another for those that cannot be handled."""

import asyncio
import contextlib
import importlib.util
import logging
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from playhead.errors import SettingsError, StoreError
from playhead.settings import Settings
from playhead.store.batches import UnreadableBatch

if TYPE_CHECKING:
    from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage

ANNOUNCED = "playhead.batches"
DEAD = "playhead.batches.dead"

_TIMEOUT_S = 20

T = TypeVar("T")


def queue_url(settings: Settings) -> str:
    """The queue's URL. Raises `SettingsError` unless a queue is set and can be used."""
    if settings.store.queue is None:
        raise SettingsError('There is no queue. Set `queue = "amqp://HOST"` under [store] in playhead.toml.')
    if importlib.util.find_spec("aio_pika") is None:
        raise SettingsError("`queue` in [store] needs the rabbitmq extra. Install `playhead[rabbitmq]`.")
    return settings.store.queue


class _Announcement(msgspec.Struct):
    """A message on the queue. It names a batch, and holds nothing of its calls."""

    batch: Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z-]{1,200}\Z")]


def encode_announcement(batch: str) -> bytes:
    return msgspec.json.encode(_Announcement(batch))


def decode_announcement(message: bytes) -> str:
    try:
        return msgspec.json.decode(message, type=_Announcement).batch
    except (ValueError, RecursionError):
        raise UnreadableBatch("A message names no batch. Check what else publishes to the queue.") from None


class Broker:
    """A connection to RabbitMQ, made when needed and again after a fault, which it raises as `StoreError`.

    It is for one thread at a time.
    """

    def __init__(self, settings: Settings) -> None:
        self._url = queue_url(settings)
        self._connection: AbstractConnection | None = None
        self._channel: AbstractChannel | None = None
        # The client logs each failed attempt, with the URL's user. Its errors are reported from here instead.
        for name in ("aiormq", "aio_pika"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # A thread of its own, so that heartbeats go on during a long upload or commit.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="playhead-broker", daemon=True)
        self._thread.start()

    def connect(self) -> None:
        self._run(self._open())

    def publish(self, queue: str, body: bytes) -> None:
        """Return once the broker has confirmed that the message is on its disk."""
        self._run(self._publish(queue, body))

    def take(self, queue: str) -> "AbstractIncomingMessage | None":
        """The next message, if any. It goes back to its queue unless it is acknowledged on this connection."""
        return self._run(self._take(queue))

    def acknowledge(self, message: "AbstractIncomingMessage") -> None:
        self._run(message.ack())

    def length(self, queue: str) -> int:
        return self._run(self._length(queue))

    def disconnect(self) -> None:
        connection, self._connection, self._channel = self._connection, None, None
        if connection:
            with contextlib.suppress(StoreError):
                self._run(connection.close())

    def close(self) -> None:
        self.disconnect()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        from aio_pika.exceptions import CONNECTION_EXCEPTIONS

        try:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, _TIMEOUT_S), self._loop).result()
        except (*CONNECTION_EXCEPTIONS, CancelledError) as error:
            self.disconnect()
            # The client's own words can quote the URL, so only the kind of fault is given.
            raise StoreError(
                f"Cannot use the queue at {urlsplit(self._url).netloc.rpartition('@')[2]}: {type(error).__name__}."
                " Check that RabbitMQ is up, and the user, password and virtual host in [store] queue."
            ) from None

    async def _open(self) -> "AbstractChannel":
        from aio_pika.connection import Connection, make_url

        if self._channel is None or self._channel.is_closed:
            if self._connection:
                await self._connection.close()
            # Kept before it connects, since one that failed must be closed too.
            self._connection = Connection(make_url(self._url))
            await self._connection.connect()
            self._channel = await self._connection.channel(publisher_confirms=True, on_return_raises=True)
            for queue in (ANNOUNCED, DEAD):
                await self._channel.declare_queue(queue, durable=True)
        return self._channel

    async def _publish(self, queue: str, body: bytes) -> None:
        from aio_pika import DeliveryMode, Message

        message = Message(body, content_type="application/json", delivery_mode=DeliveryMode.PERSISTENT)
        await (await self._open()).default_exchange.publish(message, queue, mandatory=True)

    async def _take(self, queue: str) -> "AbstractIncomingMessage | None":
        found = await (await self._open()).get_queue(queue, ensure=False)
        return await found.get(fail=False, timeout=None)

    async def _length(self, queue: str) -> int:
        found = await (await self._open()).get_queue(queue)
        return found.declaration_result.message_count or 0
