"""A reply's body, passed on unchanged and shown to a take on its way."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from playhead.client.take import PendingCall


class _RecordedStreamBase:
    def __init__(self, stream: Any, take: PendingCall) -> None:
        self._stream, self._take = stream, take

    def __del__(self) -> None:
        self._take.left()


class RecordedStream(_RecordedStreamBase):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for data in self._stream:
                self._take.add(data)
                yield data
        except BaseException as error:
            if not self._take.survives(error):
                raise
        self._take.finished()

    def close(self) -> None:
        self._take.left()
        self._stream.close()


class AsyncRecordedStream(_RecordedStreamBase):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        parts = aiter(self._stream)
        try:
            async for data in parts:
                self._take.add(data)
                yield data
        except BaseException as error:
            is_whole = self._take.survives(error)
            if hasattr(parts, "aclose"):
                await parts.aclose()
            if not is_whole:
                raise
        self._take.finished()

    async def aclose(self) -> None:
        self._take.left()
        await self._stream.aclose()
