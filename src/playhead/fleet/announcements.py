"""What travels on the queue: the name of a batch, and nothing of its calls."""

from typing import Annotated

import msgspec

from playhead.store.batches import UnreadableBatch


class _Announcement(msgspec.Struct):
    batch: Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z-]{1,200}\Z")]


def encode_announcement(batch: str) -> bytes:
    return msgspec.json.encode(_Announcement(batch))


def decode_announcement(message: bytes) -> str:
    try:
        return msgspec.json.decode(message, type=_Announcement).batch
    except (ValueError, RecursionError):
        raise UnreadableBatch("A message names no batch. Check what else publishes to the queue.") from None
