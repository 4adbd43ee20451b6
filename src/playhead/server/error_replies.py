"""Count the error replies that a program's gateway gives, for the summary at its end."""

from collections import Counter

from playhead.server.asgi import REFUSAL_KEY, App, Message, Receive, Send
from playhead.settings.aws import PROGRAM_MARK
from playhead.text import clipped

_MOST_KINDS = 50
_LONGEST_PATH = 200


class ErrorCounter:
    """An ASGI application that passes everything on, and counts errors by status, method, path and reason."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.counts: Counter[tuple[int, str, str, str | None]] = Counter()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        async def watch(message: Message) -> None:
            if message.get("status", 0) >= 400:
                path = clipped(scope["path"].replace(PROGRAM_MARK, ""), _LONGEST_PATH)
                key = message["status"], scope["method"], path, scope.get(REFUSAL_KEY)
                if key in self.counts or len(self.counts) < _MOST_KINDS:
                    self.counts[key] += 1
            await send(message)

        await self._app(scope, receive, watch)
