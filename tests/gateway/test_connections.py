"""TLS, connection reuse and proxies."""

import contextlib
import errno
import http.client
import json
import select
import socket
import ssl
import threading
import time

import pytest
import trustme

from support.provider import Provider, Request, free_port
from support.replies import chat_reply, chat_stream, question

pytestmark = pytest.mark.usefixtures("event_loop_in_use")


@pytest.fixture
def secure(project, tmp_path):
    """A provider named `secure` behind TLS, whose authority is in ca.pem."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Provider(context) as provider:
        project.configure(f'[providers.secure]\napi = "openai"\nbase_url = "{provider.url}/v1"\n')
        yield provider


@pytest.fixture
def proxy():
    class Tunnel(Request):
        def do_CONNECT(self):
            self.server.requests.append(self.path)
            with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far:
                self.start(200, {})
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)
            self.hang_up()

    with Provider() as server:
        server.RequestHandlerClass = Tunnel
        yield server


def test_calls_share_one_tls_connection(project, secure, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with project.gateway() as gateway:
        assert gateway.call(question(), "/p/secure/chat/completions").status == 200
        secure.streams(chat_stream("Hello"))
        for _ in range(2):
            assert gateway.call(question(stream=True), "/p/secure/chat/completions").status == 200
    assert len(secure.requests) == 3
    assert len({seen.client_address for seen in secure.requests}) == 1


def test_connections_to_llama_cpp_are_not_reused(gateway, provider):
    provider.streams(chat_stream("Hello"), {"server": "llama.cpp"})
    for _ in range(3):
        gateway.call(question(stream=True))
    assert len({seen.client_address for seen in provider.requests}) == 3


def test_a_call_that_the_provider_drops_is_never_sent_again(gateway, provider):
    gateway.call(question())
    provider.answer = lambda request: request.hang_up()
    reply = gateway.call(question())
    assert (reply.status, gateway.record(reply.id)["error_code"], len(provider.requests)) == (502, "connection_lost", 2)


def test_an_untrusted_certificate_is_refused(project, secure):
    with project.gateway() as gateway:
        reply = gateway.call(question(), "/p/secure/chat/completions")
    assert (reply.status, reply.json["error"]["code"], secure.requests) == (502, "tls_error", [])
    assert "SSL_CERT_FILE" in reply.json["error"]["message"]


def test_https_goes_through_the_proxy(project, secure, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with project.gateway() as gateway:
        assert gateway.call(question(), "/p/secure/chat/completions").status == 200
    assert (proxy.requests, len(secure.requests)) == ([secure.url.removeprefix("https://")], 1)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_http_goes_through_the_proxy_with_its_password(project, provider, proxy, monkeypatch, variable):
    monkeypatch.setenv(variable, proxy.url.replace("//", "//ann:secret@"))
    with project.gateway() as gateway:
        gateway.call(question())
    assert ([seen.path for seen in proxy.requests], provider.requests) == ([f"{provider.url}/v1/chat/completions"], [])
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic YW5uOnNlY3JldA=="


def test_no_proxy_is_obeyed(project, provider, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    with project.gateway() as gateway:
        gateway.call(question())
    assert (len(proxy.requests), len(provider.requests)) == (0, 1)


def test_no_proxy_may_name_an_ipv6_address(project, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "::1")
    with socket.socket(socket.AF_INET6) as unused:
        try:
            unused.bind(("::1", 0))
        except OSError:
            pytest.skip("This machine has no IPv6 loopback.")
        project.configure(f'[providers.six]\napi = "openai"\nbase_url = "http://[::1]:{unused.getsockname()[1]}/v1"\n')
        with project.gateway() as gateway:
            assert gateway.call(question(), "/p/six/chat/completions").status in (502, 504)
    assert proxy.requests == []


def test_a_proxys_scheme_may_be_in_capitals(project, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.upper())
    with project.gateway() as gateway:
        gateway.call(question())
    assert len(proxy.requests) == 1


def test_a_dead_proxy_is_named_without_its_password(project, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://ann:secret@127.0.0.1:{free_port()}")
    with project.gateway() as gateway:
        reply = gateway.call(question())
    assert (reply.status, reply.json["error"]["code"]) == (502, "proxy_error")
    assert b"secret" not in reply.body


def test_interim_replies_are_passed_over(gateway, provider):
    def answer(request):
        request.start(103, {"link": "</a>"})
        request.start(102, {})
        request.reply(chat_reply("Hello"))

    provider.answer = answer
    assert [gateway.call(question()).json["choices"][0]["message"]["content"] for _ in range(2)] == ["Hello"] * 2


def test_replies_with_no_body_leave_the_connection_usable(gateway, provider):
    provider.answer = lambda request: request.start(
        *((200, {"content-length": "5"}) if request.command == "HEAD" else (204, {}))
    )
    assert [gateway.request(method, "/v1/files/a").status for method in ("HEAD", "DELETE", "GET")] == [200, 204, 204]
    assert len({seen.client_address for seen in provider.requests}) == 1


@pytest.mark.parametrize("status", [200, 204])
def test_a_whole_reply_with_no_body_reaches_the_caller_and_leaves_its_connection_usable(gateway, provider, status):
    provider.answer = lambda request: request.start(status, {"content-length": "0"})
    call = ("POST", "/v1/chat/completions", json.dumps(question()))
    with contextlib.closing(gateway.connect()) as connection:
        seen = []
        for request in (call, ("HEAD", "/healthz"), call, ("GET", "/healthz")):
            connection.request(*request)
            reply = connection.getresponse()
            seen.append((reply.status, reply.read()[:1], reply.will_close))
    assert seen == [(status, b"", False), (200, b"", False), (status, b"", False), (200, b"{", False)]


OK = b"HTTP/1.1 200 OK\r\n"


def sends(*parts, hang_up=False):
    """An answer that is exactly these bytes, each part in a packet of its own."""

    def answer(request):
        for part in parts:
            request.wfile.write(part)
            time.sleep(0.001)
        request.close_connection = hang_up

    return answer


@pytest.mark.parametrize(
    ("raw", "hang_up"),
    [
        (OK + b"x-a: \xe9 \r\nx-empty:\r\n\r\nhello", True),
        (b"HTTP/1.0 200\nx-a: \xe9\ncontent-length: 5\n\nhello", True),
        (
            OK + b"x-a: \xe9\r\ntransfer-encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3 \r\nllo\r\n0\r\nx-a: late\r\n\r\n",
            False,
        ),
    ],
    ids=["until the connection closes", "bare line feeds", "chunks with a trailer"],
)
def test_a_reply_is_read_alike_however_it_is_framed_and_split(gateway, provider, raw, hang_up):
    for parts in ([raw], [bytes([byte]) for byte in raw]):
        provider.answer = sends(*parts, hang_up=hang_up)
        reply = gateway.call(question())
        assert (reply.status, reply.headers["x-a"], reply.body) == (200, "é", b"hello")


@pytest.mark.parametrize("extra", [OK + b"content-length: 5\r\n\r\nstale", OK, b"junk"])
def test_bytes_after_a_reply_never_answer_the_next_call(gateway, provider, extra):
    provider.answer = sends(OK + b"content-length: 5\r\n\r\nhello" + extra)
    assert [gateway.call(question()).body for _ in range(2)] == [b"hello"] * 2
    assert len({seen.client_address for seen in provider.requests}) == 2


def test_a_large_header_is_relayed_and_one_past_the_limit_is_named(gateway, provider):
    provider.replies(b"hello", headers={f"x-{number}": "a" * 40_000 for number in range(3)})
    assert gateway.call(question()).body == b"hello"
    provider.replies(b"hello", headers={"x-a": "a" * 3_000_000})
    assert b"1 MB of headers" in gateway.call(question()).body


def test_running_out_of_files_is_not_blamed_on_the_base_url(gateway, monkeypatch):
    async def connect(*args, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("aiohappyeyeballs.start_connection", connect)
    assert b"ulimit" in gateway.call(question()).body


def test_a_control_character_in_a_header_loses_neither_the_reply_nor_its_record(gateway, provider):
    provider.answer = sends(OK + b"x-a: a\x01b\r\n\r\n", b"hello", hang_up=True)
    reply = gateway.call(question())
    assert (reply.headers["x-a"], reply.body, gateway.record(reply.id)["id"]) == ("ab", b"hello", reply.id)


def test_a_query_with_no_path_is_sent_to_the_root(project, provider):
    project.configure(f'[providers.bare]\napi = "openai"\nbase_url = "{provider.url}"\n')
    with project.gateway() as gateway:
        gateway.request("GET", "/p/bare?a=1")
    assert [seen.path for seen in provider.requests] == ["/?a=1"]


@pytest.mark.parametrize(
    "raw",
    [b"SSH-2.0-OpenSSH\r\n", OK + b"x-a: " + b"a" * 2**21, b"HTTP/1.1 999 Denied\r\n\r\n"],
    ids=["not HTTP", "endless", "no such status"],
)
def test_a_reply_with_no_valid_head_fails_the_call_at_once(gateway, provider, raw):
    provider.answer = sends(raw)
    reply = gateway.call(question())
    assert (reply.status, reply.json["error"]["code"]) == (502, "invalid_reply")


def test_a_large_reply_waits_for_a_slow_caller_and_leaves_its_connection_usable(gateway, provider):
    body = bytes(range(256)) * 2**16
    provider.answer = lambda request: request.reply(body)
    with contextlib.closing(gateway.connect()) as connection:
        for _ in range(2):
            connection.request("GET", "/v1/files/a/content")
            reply = connection.getresponse()
            time.sleep(0.1)
            is_exact = reply.read() == body
            assert is_exact
    assert len({seen.client_address for seen in provider.requests}) == 1


def test_a_proxy_that_refuses_a_tunnel_is_named(project, secure, provider, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", provider.url)
    with project.gateway() as gateway:
        reply = gateway.call(question(), "/p/secure/chat/completions")
    assert (reply.status, reply.json["error"]["code"], secure.requests) == (502, "proxy_error", [])


def test_a_provider_may_answer_before_it_has_read_the_request(gateway, provider):
    answered = threading.Event()

    class Hasty(Request):
        def do_POST(self):
            self.reply({"error": {"message": "Too large"}}, 413)
            answered.wait(30)
            self.hang_up()

    provider.RequestHandlerClass = Hasty
    status = gateway.call(question("x" * (12 << 20))).status
    provider.RequestHandlerClass = Request
    assert (status, gateway.call(question()).status) == (413, 200)
    answered.set()


@pytest.mark.slow
def test_the_timeout_counts_a_providers_silence_and_not_a_streams_length(project, provider):
    project.configure(f'[providers.slow]\napi = "openai"\nbase_url = "{provider.url}/v1"\ntimeout_s = 1.5\n')

    def events(pause):
        for event in chat_stream(*"abcdefghij"):
            yield event
            time.sleep(pause)

    with project.gateway() as gateway:
        provider.streams(events(0.2))
        assert gateway.record(gateway.call(question(stream=True), "/p/slow/chat/completions").id)["outcome"] == "ok"
        provider.streams(events(10))
        with pytest.raises(http.client.IncompleteRead):
            gateway.call(question(stream=True), "/p/slow/chat/completions")
        assert gateway.record()["error_code"] == "stream_timeout"
