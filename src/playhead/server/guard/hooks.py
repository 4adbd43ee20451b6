"""Find a Python program's model calls as they leave its HTTP libraries. `hooks.cjs` does the same in Node.

This file also runs in the program's own Python, which may be old and lack Playhead, so it imports nothing of ours.
The hooks sit below the place where most mocking libraries answer, so a mocked call is left alone.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Iterator
    from typing import Any

RULES_VARIABLE = "PLAYHEAD_GUARD"
RECORDED_BY_CLIENT = "playhead_recorded"
"""The extension that marks a request of `playhead.http_client()`."""
REDIRECTED = "playhead_redirected"
"""The extension that marks a response which came from the gateway in its host's place."""
PLAY = "play"
"""In the gateway's own process, the rules may hold a function under this name that answers calls from fixtures."""

# A program may have this file twice, from `sitecustomize` and from Playhead, and both must share one state.
_STATE = "_playhead_guards"


def install() -> list[dict[str, Any]]:
    """Put the hooks in place, and return the list of rules, of which the last applies. With none, hooks do nothing."""
    if not hasattr(sys, _STATE):
        setattr(sys, _STATE, [])
        sys.meta_path.insert(0, _PatchOnImport())
        for name in _PATCHES.keys() & sys.modules.keys():
            _patch(name, sys.modules[name])
    stack: list[dict[str, Any]] = getattr(sys, _STATE)
    return stack


def _current_rules() -> dict[str, Any] | None:
    return next(reversed(install()), None)


def _redirect(method: str, url: str, body: object, *, is_recorded: bool = False) -> str | None:
    """The gateway's URL for a request, or None if it goes where it was sent."""
    if (rules := _current_rules()) is None or (is_recorded and not rules["offline"]):
        return None
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme in ("https", "wss") else 80)
    except ValueError:
        return None
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if re.search(rules["allowed"], address):
        return None
    is_model_host, is_post = bool(re.search(rules["hosts"], address)), method.upper() == "POST"
    is_call = is_post and (
        re.search(rules["paths"], parts.path)
        or (re.search(rules["common_paths"], parts.path) and (is_model_host or _names_model(rules, body)))
    )
    if not (is_call or (is_model_host and (is_post or rules["offline"]))):
        return None
    plain, query = f"{parts.scheme}://{address}{parts.path}", f"?{parts.query}" if parts.query else ""
    for base, path in rules["providers"] if is_call else ():
        if plain.startswith(f"{base}/"):
            return f"{rules['gateway']}{path}{plain[len(base) :]}{query}"
    _report(rules, "redirected" if rules["offline"] else "live", plain)
    return f"{rules['gateway']}{rules['other_path']}{parts.path}{query}" if rules["offline"] else None


def _names_model(rules: dict[str, Any], body: object) -> bool:
    text = body.decode("latin-1") if isinstance(body, (bytes, bytearray)) else body
    return isinstance(text, str) and all(re.search(field, text) for field in rules["fields"])


def _report(rules: dict[str, Any], event: str, url: str) -> None:
    with contextlib.suppress(OSError):
        file = os.open(rules["report"], os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, f"{event} {url}\n".encode(errors="replace"))
        finally:
            os.close(file)


def _wrap(owner: Any, name: str, *, is_async: bool = False) -> Callable[[Any], None]:
    """Replace a function with the decorated one, which gets the original as its first argument."""

    def replace(hook: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def hooked(*args: Any, **options: Any) -> Any:
            return hook(original, *args, **options)

        # Mocks and tracers ask whether the function that they replace is asynchronous.
        @functools.wraps(original)
        async def awaited(*args: Any, **options: Any) -> Any:
            return await hook(original, *args, **options)

        setattr(owner, name, awaited if is_async else hooked)

    return replace


def _patch_httpcore(core: Any) -> None:
    def rewrite(request: Any) -> Any:
        url, body = request.url, getattr(request.stream, "_stream", None)
        host = b"[%b]" % url.host if b":" in url.host else url.host
        whole = b"%b://%b%b%b" % (url.scheme, host, b":%d" % url.port if url.port else b"", url.target)
        is_recorded = RECORDED_BY_CLIENT in request.extensions
        if not (target := _redirect(request.method.decode(), whole.decode("latin-1"), body, is_recorded=is_recorded)):
            return None
        headers = [(b"host", target.split("/")[2].encode())]
        headers += [pair for pair in request.headers if pair[0].lower() != b"host"]
        extensions = {"timeout": request.extensions.get("timeout", {})}
        return core.Request(request.method, target, headers=headers, content=request.stream, extensions=extensions)

    class Body:
        def __init__(self, reply: Any) -> None:
            self._reply = reply

        def __iter__(self) -> Iterator[bytes]:
            yield from self._reply.parts
            if not self._reply.has_ended:
                raise core.RemoteProtocolError("The reply broke off here when it was recorded.")

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for part in self:
                yield part

    def play(request: Any) -> Any:
        """The response to a call that playback can answer with no socket, which would take most of the time."""
        rules, url, body = _current_rules(), request.url, getattr(request.stream, "_stream", None)
        if not (rules and PLAY in rules and isinstance(body, bytes)):
            return None
        if b"%b://%b:%d" % (url.scheme, url.host, url.port or 0) != rules["gateway"].encode():
            return None
        if (reply := rules[PLAY](request.method, url.target, request.headers, body)) is None:
            return None
        headers = [(name.encode(), value.encode("latin-1", "replace")) for name, value in reply.reply_headers]
        return core.Response(reply.status, headers=headers, content=Body(reply))

    send, send_async = core.ConnectionPool.handle_request, core.AsyncConnectionPool.handle_async_request

    # These keep the originals' signatures, which respx reads.
    def handle_request(self: Any, request: Any) -> Any:
        if played := play(request):
            return played
        if (redirected := rewrite(request)) is None:
            return send(self, request)
        # The caller's pool may lead to a proxy.
        response = send(core.ConnectionPool(max_keepalive_connections=0), redirected)
        response.extensions[REDIRECTED] = True
        return response

    async def handle_async_request(self: Any, request: Any) -> Any:
        if played := play(request):
            return played
        if (redirected := rewrite(request)) is None:
            return await send_async(self, request)
        response = await send_async(core.AsyncConnectionPool(max_keepalive_connections=0), redirected)
        response.extensions[REDIRECTED] = True
        return response

    core.ConnectionPool.handle_request = handle_request
    core.AsyncConnectionPool.handle_async_request = handle_async_request


def _without_host(headers: Any) -> dict[str, Any]:
    return {name: value for name, value in dict(headers or {}).items() if name.lower() not in ("host", b"host")}


def _patch_urllib3(pools: Any) -> None:
    @_wrap(pools.HTTPConnectionPool, "urlopen")
    def _(
        send: Any, pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *more: Any, **options: Any
    ) -> Any:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        whole = f"{pool.scheme}://{host}:{pool.port or ''}{url}" if url.startswith("/") else url
        if target := _redirect(method, whole, body):
            address, _, path = target[len("http://") :].partition("/")
            headers = {**_without_host(headers or pool.headers), "Connection": "close"}
            pool, url = pools.HTTPConnectionPool("127.0.0.1", int(address.partition(":")[2])), f"/{path}"
        return send(pool, method, url, body, headers, *more, **options)


def _patch_http_client(client: Any) -> None:
    @_wrap(client.HTTPConnection, "request")
    def _(send: Any, link: Any, method: str, url: str, body: Any = None, headers: Any = None, **options: Any) -> Any:
        host, port = (link._tunnel_host, link._tunnel_port) if link._tunnel_host else (link.host, link.port)
        origin = f"{'https' if link.default_port == 443 else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        if target := _redirect(method, origin + url if url.startswith("/") else url, body):
            address, _, path = target[len("http://") :].partition("/")
            gateway = client.HTTPConnection(address, timeout=link.timeout)
            gateway.connect()
            link.close()
            link.sock, url = gateway.sock, f"/{path}"
            headers = {**_without_host(headers), "Host": address, "Connection": "close"}
        return send(link, method, url, body, headers or {}, **options)


def _patch_aiohttp(client: Any) -> None:
    @_wrap(client.ClientSession, "_request", is_async=True)
    def _(send: Any, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        whole = url = str_or_url
        with contextlib.suppress(AttributeError, ValueError, TypeError):
            whole = session._build_url(url)
        sent = options.get("json")
        body = "".join(f'"{name}":' for name in sent) if isinstance(sent, dict) else options.get("data")
        if target := _redirect(method, str(whole), body):
            url = client.URL(target, encoded=True)
            options.update(headers=_without_host(options.get("headers")), proxy=None, server_hostname=None)
        return send(session, method, url, **options)


def _patch_socket(socket: Any) -> None:
    """Under playback, stop whatever else connects to a model host, such as a WebSocket."""

    @_wrap(socket, "getaddrinfo")
    def _(look_up: Any, host: Any, port: Any, *more: Any, **options: Any) -> Any:
        if (rules := _current_rules()) and rules["offline"] and host:
            address = f"{host.decode('latin-1') if isinstance(host, bytes) else host}:{port}".lower()
            if re.search(rules["hosts"], address) and not re.search(rules["allowed"], address):
                _report(rules, "stopped", address)
                raise ConnectionRefusedError(errno.ECONNREFUSED, f"Playhead is playing back, and stopped {address}")
        return look_up(host, port, *more, **options)


def _patch_botocore(auth: Any) -> None:
    """botocore keeps a bearer key off the network by refusing plain HTTP. The program's gateway is on this machine."""
    if not hasattr(auth, "BearerAuth"):
        return

    @_wrap(auth.BearerAuth, "add_auth")
    def _(add: Any, signer: Any, request: Any) -> Any:
        rules = _current_rules()
        if not (rules and signer.auth_token and request.url.startswith(f"{rules['gateway']}/")):
            return add(signer, request)
        del request.headers["Authorization"]
        request.headers["Authorization"] = f"Bearer {signer.auth_token.token}"
        return None


_PATCHES = {
    "botocore.auth": _patch_botocore,
    "httpcore": _patch_httpcore,
    "httpcore2": _patch_httpcore,
    "urllib3.connectionpool": _patch_urllib3,
    "http.client": _patch_http_client,
    "aiohttp.client": _patch_aiohttp,
    "socket": _patch_socket,
}


def _patch(name: str, module: Any) -> None:
    # A version of the library that has no such function must still load.
    with contextlib.suppress(AttributeError):
        _PATCHES[name](module)


class _PatchOnImport:
    """Patches each library when the program imports it, so that none is loaded for our sake."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        # Another import hook may ask every finder in its turn.
        if name not in _PATCHES or name in self._finding:
            return None
        self._finding.add(name)
        try:
            specs = (each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec"))
            spec: Any = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader)
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(module.__name__, module)
