"""A call on its way in, and whoever waits for its reply."""

import msgspec

from playhead.errors import PlayheadError
from playhead.exchange import Headers, Labels, Origin
from playhead.wire import WireApi


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """A request for a model, addressed to a provider. `path` follows that provider's base URL."""

    api: WireApi
    provider: str
    path: str
    headers: Headers
    body: bytes
    labels: Labels = Labels()
    origin: Origin = Origin()
    requested_model: str | None = None
    routing_reason: str = "direct"
    key_header: str | None = None
    """Where the provider's own key goes when `headers` hold none."""


class Caller:
    """Receives a reply as it arrives. This base class discards it, for those who want only the record."""

    async def start(self, status: int, headers: Headers) -> None:
        pass

    async def send(self, data: bytes) -> None:
        pass

    async def end(self, data: bytes) -> None:
        """Take the last bytes of a reply. One that broke off is never ended."""

    async def refuse(self, refusal: "CallRefused", api: WireApi, headers: Headers = ()) -> None:
        """Answer with an error of Playhead's own, in the shape that the caller's SDK reads."""
        body = api.error_body(refusal.status, refusal.code, str(refusal))
        own = (("content-type", "application/json"), ("content-length", str(len(body))))
        await self.start(refusal.status, (*own, *refusal.headers, *headers))
        await self.end(body)


class CallRefused(PlayheadError):
    """Playhead answers a request itself, with an error."""

    def __init__(self, status: int, code: str, message: str, *, retry: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers: Headers = () if retry else (("x-should-retry", "false"),)
