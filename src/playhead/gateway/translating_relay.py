"""Pass a reply on to a caller of another API as it arrives, and have it recorded before the caller has all of it."""

import asyncio
import contextlib
from collections.abc import Callable

from playhead.exchange import Ending, Headers
from playhead.gateway.call import Caller, CallRefused
from playhead.gateway.response_buffer import HOLD_S, ResponseBuffer, TerminalDetector
from playhead.gateway.routing import TargetFailure, judge_reply
from playhead.gateway.upstream import UpstreamFailure, UpstreamResponse
from playhead.spool.drafts import DRAFT_S
from playhead.wire import WireApi
from playhead.wire.translate.replies import NeutralError
from playhead.wire.translate.streams import ReplyTranslator

WriteRecord = Callable[[Ending, CallRefused | None, tuple[str, ...]], None]


class TranslatingRelay:
    """Reads one reply of `api`. Nothing is sent before `run`, so until then another target can take over."""

    def __init__(
        self, api: WireApi, reply: UpstreamResponse, buffer: ResponseBuffer, translator: ReplyTranslator
    ) -> None:
        self._api, self._reply, self._buffer, self._translator = api, reply, buffer, translator
        self._detector = TerminalDetector(api)
        self._unsent = b""
        self._is_over = False
        self._failure: UpstreamFailure | None = None

    async def find_failure(self) -> TargetFailure | None:
        """Read as far as the caller's first output, and return the target's failure if one comes before that."""
        await self._read_to_output()
        if self._translator.has_begun:
            return None
        if failure := self._failure:
            return TargetFailure(self._reply.status, failure.code, str(failure))
        return judge_reply(self._api, self._reply.status, self._buffer.body, is_all=True, must_be_whole=True)

    async def run(self, caller: Caller, headers: Headers, record: WriteRecord) -> None:
        """Raises `UpstreamFailure` if the connection fails before the caller has been sent anything."""
        translator = self._translator
        await self._read_to_output()
        if translator.has_begun:
            await caller.start(200, (("content-type", translator.content_type), *headers))
        elif self._failure:
            raise self._failure
        while self._unsent:
            data, self._unsent = self._unsent, b""
            await caller.send(data)
            await self._read_to_output()
        lost = self._failure
        own = translator.finish(self._buffer.body, NeutralError(lost.status, lost.code, str(lost)) if lost else None)
        rest = b"".join(own.chunks)
        if lost:
            record("broken", lost, own.dropped)
            return await caller.send(rest)
        # A provider's own error is in its bytes.
        record("complete", CallRefused(*own.failure) if own.failure and not own.is_providers else None, own.dropped)
        if translator.has_begun:
            return await (caller.send(rest) if translator.must_break(own) else caller.end(rest))
        return await caller.reply(own.status, own.content_type, rest, headers)

    async def _read_to_output(self) -> None:
        while not (self._unsent or self._is_over):
            try:
                plain = await self._read()
            except UpstreamFailure as failure:
                self._failure, self._is_over = failure, True
                return
            self._is_over = self._reply.finished
            if not self._is_over and self._detector.find(plain) is not None:
                await self._stop_if_terminal()

    async def _read(self) -> bytes:
        plain = self._buffer.add(await self._reply.read())
        self._unsent += self._translator.feed(plain)
        return plain

    async def _stop_if_terminal(self) -> None:
        """After the terminal event, give the provider a moment to end its reply, and longer to send its usage."""
        if not self._detector.confirms(self._buffer.body):
            return
        self._is_over, answer = True, self._api.read_response(self._buffer.body, 200)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(DRAFT_S if answer.usage.estimated and not answer.error else HOLD_S):
                    while not self._reply.finished:
                        await self._read()
        except UpstreamFailure:
            if not answer.error:
                self._buffer.note_lost_end()
        else:
            if not self._reply.finished:
                self._buffer.note_open_end()
