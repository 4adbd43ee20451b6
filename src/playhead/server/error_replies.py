"""Count the error replies that a program's gateway gives, for the summary at its end."""

from collections import Counter

from playhead.server.caller import Handler, HttpCaller
from playhead.settings.aws import PROGRAM_MARK
from playhead.text import clipped

_MOST_KINDS = 50
_LONGEST_PATH = 200


class ErrorCounter:
    """A handler that passes everything on, and counts errors by status, method, path and reason."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self.counts: Counter[tuple[int, str, str, str | None]] = Counter()

    async def handle(self, caller: HttpCaller) -> None:
        try:
            await self._handler.handle(caller)
        finally:
            if caller.status >= 400:
                path = clipped(caller.path.replace(PROGRAM_MARK, ""), _LONGEST_PATH)
                key = caller.status, caller.method, path, caller.refusal
                if key in self.counts or len(self.counts) < _MOST_KINDS:
                    self.counts[key] += 1

    async def close(self) -> None:
        await self._handler.close()
