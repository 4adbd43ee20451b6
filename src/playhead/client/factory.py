"""`http_client` and `async_http_client`: a client of whichever HTTP library the SDKs use, made to record."""

import copy
import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from playhead.client.recorder import desk_for
from playhead.client.transports import AsyncTransport, ConnectionPools, Transport
from playhead.errors import PlayheadError
from playhead.settings import load_settings

_LIBRARIES = ("httpx2", "httpx")
# Anthropic's comes first: it takes only its own library's client, and turns on TCP keep-alive for long calls.
_SDKS = ("anthropic", "openai")


class _Kind(NamedTuple):
    client: str
    sdk_client: str
    transport: type[Transport | AsyncTransport]


_SYNC = _Kind("Client", "DefaultHttpxClient", Transport)
_ASYNC = _Kind("AsyncClient", "DefaultAsyncHttpxClient", AsyncTransport)


def http_client(client: Any = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Any:
    """An HTTP client that records model calls with no gateway: `openai.OpenAI(http_client=playhead.http_client())`.

    It has the SDKs' own defaults. `options` are those of `httpx2.Client`, such as `proxy`, `verify` and `transport`.
    Given a `client` of your own, of httpx2 or httpx, this makes that one record and gives it back.
    """
    return _recording(_SYNC, client, config, options)


def async_http_client(client: Any = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Any:
    """`http_client`, for the SDKs' asynchronous clients. It gives, and takes, an `AsyncClient`."""
    return _recording(_ASYNC, client, config, options)


def _recording(kind: _Kind, client: Any, config: str | os.PathLike[str] | None, options: dict[str, Any]) -> Any:
    if client is None:
        client = _new_client(kind, options)
    elif options:
        raise PlayheadError(f"Give either a client or options. Set {', '.join(options)} on the client itself.")
    library = _library_of(type(client))
    if library is None or not isinstance(client, getattr(library, kind.client)):
        raise PlayheadError(
            f"Expected an httpx2.{kind.client} or httpx.{kind.client}, but got {type(client).__name__}. "
            "Give a Client to http_client(), an AsyncClient to async_http_client(), and a transport as transport=."
        )
    wrap = functools.partial(kind.transport, library=library, desk=desk_for(load_settings(config)))
    # Neither library has a public way to reach the transports that it made for a client's proxies and TLS.
    client._transport = wrap(client._transport)
    client._mounts = {pattern: transport and wrap(transport) for pattern, transport in client._mounts.items()}
    return client


def _new_client(kind: _Kind, options: dict[str, Any]) -> Any:
    make = functools.partial(_maker(kind, options.get("transport")), **options)
    client = make()
    if not options.get("transport") and not options.get("mounts"):
        client._transport, client._mounts = ConnectionPools(copy.copy(client), make), {}
    return client


def _maker(kind: _Kind, transport: Any) -> Callable[..., Any]:
    """The class of an SDK that is in use, which has that version's library and defaults, or else one like it."""
    library = _library_of(type(transport))
    for sdk in _SDKS:
        own: type | None = getattr(sys.modules.get(sdk), kind.sdk_client, None)
        if own and library in (None, _library_of(own)):
            return own
    library = library or _installed_library()
    return functools.partial(
        getattr(library, kind.client),
        timeout=library.Timeout(600, connect=5),
        limits=library.Limits(max_connections=1000, max_keepalive_connections=100),
        follow_redirects=True,
    )


def _library_of(kind: type) -> ModuleType | None:
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((sys.modules[name] for name in packages if name in _LIBRARIES), None)


def _installed_library() -> ModuleType:
    for name in _LIBRARIES:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    raise PlayheadError("Neither httpx2 nor httpx is installed. Install your provider's SDK, which brings one.")
