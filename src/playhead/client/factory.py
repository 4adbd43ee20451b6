"""`http_client` and `async_http_client`, which make a client of httpx2 or httpx record its model calls."""

import contextlib
import copy
import functools
import importlib
import os
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from playhead.client.recorder import recorder_for
from playhead.client.transports import AsyncTransport, Transport
from playhead.errors import PlayheadError
from playhead.settings import load_settings

_LIBRARIES = ("httpx2", "httpx")
# Anthropic's comes first: it takes only its own library's client, and turns on TCP keep-alive for long calls.
_SDKS = ("anthropic", "openai")
_KEPT_OPTIONS = (
    "auth",
    "params",
    "timeout",
    "follow_redirects",
    "max_redirects",
    "event_hooks",
    "base_url",
    "trust_env",
)

_AnyTransport = Transport | AsyncTransport
_transports = weakref.WeakKeyDictionary[Any, _AnyTransport]()
"""The transport of each client that records."""


def http_client(client: Any = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Any:
    """An HTTP client that records model calls with no gateway: `openai.OpenAI(http_client=playhead.http_client())`.

    It has the SDKs' own defaults. `options` are those of `httpx2.Client`, such as `proxy`, `verify` and `transport`.
    Given a `client` of your own, of httpx2 or httpx, this makes that one record and gives it back.
    """
    return _make_recording(Transport, client, config, options)


def async_http_client(client: Any = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Any:
    """`http_client`, for the SDKs' asynchronous clients. It gives, and takes, an `AsyncClient`."""
    return _make_recording(AsyncTransport, client, config, options)


def _make_recording(
    kind: type[_AnyTransport], client: Any, config: str | os.PathLike[str] | None, options: dict[str, Any]
) -> Any:
    make_another = None
    if client is None:
        make = functools.partial(_choose_client_class(kind, options.get("transport")), **options)
        client, make_another = make(), None if options.get("transport") or options.get("mounts") else make
    elif options:
        raise PlayheadError(f"Give either a client or options. Set {', '.join(options)} on the client itself.")
    library = _library_of(type(client))
    if library is None or not isinstance(client, getattr(library, kind.client_class)):
        raise PlayheadError(
            f"Expected an httpx2.{kind.client_class} or httpx.{kind.client_class}, but got {type(client).__name__}. "
            "Give a Client to http_client(), an AsyncClient to async_http_client(), and a transport as transport=."
        )
    recorder = recorder_for(load_settings(config))
    if transport := _transports.get(client):
        transport.recorder = recorder
        return client
    # A client's own connections, with their proxies and TLS, can be reached only by sending through it. So a copy
    # keeps them, and the client itself is set up again with a transport that records and sends through the copy.
    transport = _transports[client] = kind(library, recorder, copy.copy(client), make_another)
    headers, kept = client.headers, {name: getattr(client, name) for name in _KEPT_OPTIONS}
    encoding = options.get("default_encoding", transport.find_encoding)
    getattr(library, kind.client_class).__init__(
        client, transport=transport, cookies=client.cookies.jar, default_encoding=encoding, **kept
    )
    client.headers.clear()
    client.headers.update(headers)
    return client


def _choose_client_class(kind: type[_AnyTransport], transport: Any) -> Callable[..., Any]:
    """Return the client class of an SDK that is in use, which has that SDK's library and defaults, or one like it."""
    library = _library_of(type(transport))
    for sdk in _SDKS:
        own: type | None = getattr(sys.modules.get(sdk), kind.sdk_class, None)
        if own and library in (None, _library_of(own)):
            return own
    library = library or _import_library()
    return functools.partial(
        getattr(library, kind.client_class),
        timeout=library.Timeout(600, connect=5),
        limits=library.Limits(max_connections=1000, max_keepalive_connections=100),
        follow_redirects=True,
    )


def _library_of(kind: type) -> ModuleType | None:
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((sys.modules[name] for name in packages if name in _LIBRARIES), None)


def _import_library() -> ModuleType:
    for name in _LIBRARIES:
        with contextlib.suppress(ImportError):
            return importlib.import_module(name)
    raise PlayheadError("Neither httpx2 nor httpx is installed. Install your provider's SDK, which brings one.")
