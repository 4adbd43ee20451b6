"""An HTTPS proxy for playback, which refuses model hosts to programs that have no hooks. It decrypts nothing."""

import contextlib
import socket
import socketserver
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterator
from typing import cast
from urllib.parse import SplitResult, urlsplit

_CONNECT_TIMEOUT_S = 30
_BLOCK_BYTES = 1 << 16


@contextlib.contextmanager
def refusing_proxy(admits: Callable[[str], bool]) -> Iterator[dict[str, str]]:
    """Serve, and give the variables that point here. Tunnels go on through the user's own proxy, if there is one.

    Only a plain HTTP proxy can be put behind this one. With any other kind there are no variables.
    """
    proxies = urllib.request.getproxies()
    own = proxies.get("https") or proxies.get("all")
    try:
        onward = urlsplit(own if "://" in own else f"http://{own}") if own else None
        can_chain = onward is None or (onward.scheme == "http" and onward.port != 0)
    except ValueError:
        can_chain = False
    if not can_chain:
        yield {}
        return
    with _Server(admits, onward) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), name="playhead-proxy", daemon=True).start()
        # The program sends its own proxy's password, so that this one lends it to nobody else.
        login = "".join(onward.netloc.rpartition("@")[:2]) if onward else ""
        try:
            yield dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://{login}127.0.0.1:{server.server_address[1]}")
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 512

    def __init__(self, admits: Callable[[str], bool], onward: SplitResult | None) -> None:
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.admits, self.onward = admits, onward


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            lines = [self.rfile.readline(_BLOCK_BYTES)]
            while lines[-1].strip():
                lines.append(self.rfile.readline(_BLOCK_BYTES))
            method, target, _ = lines[0].decode("latin-1").split(" ")
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            if not cast(_Server, self.server).admits(f"{url.hostname}:{url.port or 443}"):
                return self._answer("403 Playhead is playing back, and stopped this model call")
            try:
                remote = self._connect(method, url, lines)
            except OSError:
                return self._answer("502 The host could not be reached")
            with remote:
                sending = threading.Thread(target=_copy, args=(self.connection, remote), daemon=True)
                sending.start()
                _copy(remote, self.connection)
                sending.join()
        return None

    def _connect(self, method: str, url: SplitResult, lines: list[bytes]) -> socket.socket:
        onward = cast(_Server, self.server).onward
        onward = None if urllib.request.proxy_bypass(url.netloc) else onward
        address = (onward.hostname, onward.port or 80) if onward else (url.hostname, url.port or 443)
        remote = socket.create_connection(address, _CONNECT_TIMEOUT_S)
        if onward:
            remote.sendall(b"".join(lines))
        elif method == "CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            # Some clients, such as axios, send the request itself, and leave TLS to the proxy.
            remote = ssl.create_default_context().wrap_socket(remote, server_hostname=url.hostname)
            path = url._replace(scheme="", netloc="").geturl() or "/"
            headers = [line for line in lines[1:] if not line.lower().startswith((b"connection:", b"proxy-"))]
            remote.sendall(b"".join([f"{method} {path} HTTP/1.1\r\nConnection: close\r\n".encode("latin-1"), *headers]))
        remote.settimeout(None)
        remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return remote

    def _answer(self, status: str) -> None:
        self.wfile.write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(_BLOCK_BYTES):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
