"""What the gateway is given: a `Call` to make, and a `Caller` that receives the reply."""

from typing import NamedTuple

import msgspec

from playhead.errors import PlayheadError
from playhead.exchange import CallerRequest, Headers, Labels, Origin, PromptUse
from playhead.wire import WireApi


class Target(NamedTuple):
    """A place to send a call, and the reason for sending it there. With no `model`, the request's own stands."""

    provider: str
    model: str | None = None
    reason: str = "direct"


class Received(NamedTuple):
    """A request as it reached the server, which is what its caller's signature covers."""

    method: str
    target: str
    headers: Headers
    body: bytes


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """A request for a model, addressed to a provider. `path` follows that provider's base URL.

    It goes to `target`, then to the targets of `route`; with neither, to `provider` as it is. Its headers, and so the
    caller's key, go to no other provider.
    """

    api: WireApi
    provider: str
    path: str
    headers: Headers
    body: bytes
    labels: Labels = Labels()
    origin: Origin = Origin()
    requested_model: str | None = None
    secrets: tuple[str, ...] = ()
    """Credentials that came with the call but are no longer in its headers, to be masked wherever else they are."""
    routable: bool = False
    """Whether the request's model may name a route."""
    target: Target | None = None
    route: str | None = None
    prompt: PromptUse | None = None
    asked: CallerRequest | None = None
    """The caller's own request, where this is no longer it."""
    key_header: str | None = None
    """Where the provider's own key goes when `headers` hold none."""
    received: Received | None = None
    region: str | None = None
    """For a provider whose base URL holds `{region}`."""
    explicit_params: frozenset[str] = frozenset()
    """The parameters that the user set for this call. Adapting it to a model may rename them, and no more."""
    recorded: bytes | None = None
    """The recorded body that an experiment began with. What an edit of it breaks is adapted to the model."""
    has_new_model: bool = False
    """Whether `body` already names another model than the one that its parameters were chosen for."""


class Caller:
    """Receives a reply as it arrives. This base class discards it, for those who want only the record."""

    async def start(self, status: int, headers: Headers) -> None:
        pass

    async def send(self, data: bytes) -> None:
        pass

    def send_now(self, data: bytes) -> bool:
        """Receive these bytes if that takes no waiting, and return whether it did. If not, they must go to `send`."""
        return False

    async def end(self, data: bytes) -> None:
        """Receive the last bytes of a reply. A reply that broke off is never ended."""

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        """Receive a whole reply at once."""
        await self.start(status, headers)
        await self.end(body)

    async def reply(self, status: int, content_type: str, body: bytes, headers: Headers = ()) -> None:
        """Receive a reply that Playhead itself made."""
        await self.whole(status, (("content-type", content_type), ("content-length", str(len(body))), *headers), body)

    async def refuse(self, refusal: "CallRefused", api: WireApi, headers: Headers = ()) -> None:
        """Answer with an error of Playhead's own, in the shape that the caller's SDK reads."""
        body = api.error_body(refusal.status, refusal.code, str(refusal))
        await self.reply(refusal.status, "application/json", body, refusal.headers + headers)


NOBODY = Caller()


class CallRefused(PlayheadError):
    """An error with which Playhead answers a request itself."""

    def __init__(self, status: int, code: str, message: str, *, retry: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers: Headers = () if retry else (("x-should-retry", "false"),)


def status_of_failure(code: str) -> int:
    """The status for a provider that could not be reached, or stopped answering."""
    return 504 if code.endswith("timeout") else 502
