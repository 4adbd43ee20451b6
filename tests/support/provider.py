"""A model provider on loopback, whose behaviour a test scripts."""

import contextlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.replies import chat_reply


class Request(BaseHTTPRequestHandler):
    """A request as the provider sees it (`command`, `path`, `headers`, `body`, `json`), and ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # One handler serves every request of a connection, so the list keeps a copy.
        seen = object.__new__(Request)
        seen.__dict__.update(self.__dict__)
        self.server.requests.append(seen)
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_DELETE = do_PUT = do_HEAD = do_POST

    @property
    def json(self):
        return json.loads(self.body)

    def reply(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.start(status, {"content-type": "application/json", "content-length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def stream(self, chunks, headers=None, *, end=True):
        """Send each chunk as it is produced. Without `end`, the connection is cut after the last."""
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **(headers or {})})
        for chunk in chunks:
            if chunk:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if end:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.hang_up()

    def start(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def hang_up(self):
        self.close_connection = True

    def caller_left(self, timeout=10):
        """Wait for the other side to close the connection, and say whether it did."""
        self.connection.settimeout(timeout)
        self.hang_up()
        try:
            return self.connection.recv(1) == b""
        except OSError as error:
            return isinstance(error, ConnectionError)

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    """Set `answer` to a function of a `Request`; read `requests` afterwards."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.says("Hello")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def says(self, text, **more):
        """Answer every request with one chat completion."""
        self.replies(chat_reply(text, **more))

    def replies(self, body, status=200, headers=None):
        self.answer = lambda request: request.reply(body, status, headers)

    def streams(self, chunks, headers=None, *, end=True):
        self.answer = lambda request: request.stream(chunks, headers, end=end)

    def server_bind(self):
        # The base class looks up the host's name, which is slow on some machines.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)

    def __exit__(self, *exc):
        self.shutdown()
        self.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
