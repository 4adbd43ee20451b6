"""What the gateway turns away, and how it says so."""

import contextlib
import gzip
import json

import brotli
import pytest
import zstandard

from support.project import CHAT
from support.provider import free_port
from support.replies import chat_reply, question

GEMINI = "/v1beta/models/m:generateContent"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example"},
        {"host": "127.0.0.1.evil.example:80"},
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"origin": "http://localhost:3000"},
    ],
)
def test_other_sites_are_refused(gateway, provider, headers):
    assert gateway.call(question(), headers=headers).status == 403
    assert gateway.get("/api/records", headers).status == 403
    assert provider.requests == []


def test_a_page_elsewhere_cannot_use_a_key_through_an_image(gateway, provider):
    assert (gateway.get("/v1/models", {"sec-fetch-site": "cross-site"}).status, provider.requests) == (403, [])


def test_its_own_origin_and_allowed_hosts_are_served(project):
    project.configure('[server]\nallowed_hosts = ["LLM.example"]\n')
    with project.gateway() as gateway:
        assert gateway.call(question(), headers={"origin": gateway.url.replace("127.0.0.1", "localhost")}).status == 200
        assert gateway.call(question(), headers={"host": "llm.example", "origin": "https://llm.example"}).status == 200


def test_it_will_not_listen_beyond_loopback(project):
    assert "loopback" in project.cli("serve", "--host", "0.0.0.0", expect=2).stderr


def test_a_port_in_use_is_named(project, provider):
    assert "--port" in project.cli("serve", "--port", provider.server_port, expect=2).stderr


@pytest.mark.slow
def test_a_provider_that_points_back_is_noticed(project):
    port = free_port()
    project.write("playhead.toml", f'[providers.openai]\nbase_url = "http://localhost:{port}/v1"\n')
    with project.serve(port=port) as gateway:
        reply = gateway.call(question())
    assert (reply.status, reply.headers["x-should-retry"]) == (508, "false")
    assert "points back" in reply.json["error"]["message"]
    assert "points back" in project.log
    assert len(project.ls()) == 1


def test_upgrades_get_a_clear_refusal(gateway, provider):
    reply = gateway.get("/v1/realtime", {"connection": "Upgrade", "upgrade": "websocket"})
    assert (reply.status, reply.json["error"]["code"]) == (400, "websocket_not_supported")
    reply = gateway.call(question(), headers={"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"})
    assert (reply.status, reply.json["error"]["code"], provider.requests) == (400, "upgrade_not_supported", [])


def test_telemetry_is_not_relayed_to_a_provider(gateway, provider):
    assert (gateway.call({"resourceMetrics": []}, "/v1/metrics").status, provider.requests) == (404, [])


def test_an_unknown_provider_gets_the_nearest_name(gateway):
    reply = gateway.call(question(), "/p/opnai/chat/completions")
    assert reply.status == 404
    assert "Did you mean 'openai'?" in reply.json["error"]["message"]


def test_a_base_url_without_its_version_gets_advice(gateway):
    reply = gateway.call(question(), "/chat/completions")
    assert reply.status == 404
    assert f"{gateway.url}/v1" in reply.json["error"]["message"]


@pytest.mark.parametrize(
    "path", ["/p/openai/../admin", "/p/openai/%2e%2E/admin", "/v1/models/..", "/p/openai/a%2F..%2Fadmin"]
)
def test_a_path_cannot_leave_the_base_url(gateway, provider, path):
    assert (gateway.get(path).status, provider.requests) == (400, [])


@pytest.mark.parametrize(("path", "key"), [(CHAT, "param"), ("/v1/messages", "type"), (GEMINI, "status")])
def test_a_body_past_the_limit_is_refused_before_it_is_sent(gateway, provider, path, key):
    reply = gateway.request("POST", path, headers={"content-length": str(129 * 2**20)})
    assert (reply.status, provider.requests) == (413, [])
    assert key in reply.json["error"]
    assert "128 MB" in reply.json["error"]["message"]


def test_the_limit_holds_without_a_stated_length(project, provider):
    project.configure("[server]\nmax_body_mb = 1\n")
    with project.gateway() as gateway, contextlib.closing(gateway.connect()) as connection:
        connection.request("POST", CHAT, (bytes(2**16) for _ in range(20)))
        assert (connection.getresponse().status, provider.requests) == (413, [])


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("br", lambda data: brotli.compress(data, quality=3)), ("zstd", zstandard.compress)],
)
def test_nothing_expands_past_the_limit(project, provider, coding, compress):
    project.configure("[server]\nmax_body_mb = 1\n")
    bomb = compress(bytes(20 * 2**20))
    provider.replies(bomb, headers={"content-encoding": coding})
    with project.gateway() as gateway:
        assert (gateway.call(bomb, headers={"content-encoding": coding}).status, provider.requests) == (413, [])
        assert gateway.call(question()).body == bomb
        assert len(gateway.get("/api/records/last/response").body) == 2**20
        assert "first 1 MB" in " ".join(gateway.record()["notes"])


def test_nesting_past_the_limit_is_refused_but_brackets_in_text_are_not(gateway, provider):
    reply = gateway.call(b'{"model": "m", "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}")
    assert (reply.status, reply.json["error"]["code"], provider.requests) == (400, "request_too_deep", [])
    assert gateway.call(question('\\"' + "[{" * 100_000)).status == 200
    assert gateway.get("/healthz").json["refused"] == 1


@pytest.mark.slow
def test_a_hundred_megabytes_go_through(gateway, provider):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 25 * 2**20}}
    body = json.dumps(question([image])).encode()
    reply = gateway.call(body)
    assert reply.json == chat_reply("Hello")
    # Compared apart from the assertion, which would otherwise print both on a failure.
    exact = provider.requests[0].body == body == gateway.get(f"/api/records/{reply.id}/request").body
    assert exact


def test_a_key_with_a_line_break_fails_the_call_with_a_record_and_stays_secret(project, provider, monkeypatch):
    monkeypatch.setenv("PASTED_KEY", "sk-first-half\nsecond-half")
    project.configure(f'[providers.x]\napi = "openai"\nbase_url = "{provider.url}"\napi_key_env = "PASTED_KEY"\n')
    with project.gateway() as gateway:
        reply = gateway.call(question(), "/p/x/chat/completions")
        record = gateway.record(reply.id)

    assert (reply.status, record["error_code"]) == (502, "invalid_header")
    assert "-half" not in f"{reply.body} {record}"
