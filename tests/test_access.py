"""Tokens and roles."""

import json
import re

import openai
import pytest

from support.browser import browser, page  # noqa: F401
from support.project import CHAT, KEY, Client
from support.replies import question

ROLES = ("gateway", "read", "admin")
EVERYONE = {None, *ROLES}


@pytest.fixture
def tokens(project):
    return {role: project.json("tokens", "create", f"{role}-1", "--role", role)["token"] for role in ROLES}


def roles_let_in(server, tokens, method, path):
    """The body is one that no route accepts, so nothing is spent or changed."""
    let_in = set()
    for role in EVERYONE:
        headers = {"content-type": "application/json"} | ({"x-playhead-token": tokens[role]} if role else {})
        status = server.request(method, path, None if method == "GET" else b"[", headers).status
        assert status != (401 if role else 403)
        let_in |= set() if status in (401, 403) else {role}
    return let_in


@pytest.mark.slow
def test_every_route_is_open_to_its_roles_and_no_others(project, tokens):
    calling, reading = {"gateway", "admin"}, {"read", "admin"}
    expected = {
        **{
            ("POST", path): calling for path in (CHAT, "/v1/messages", "/v1beta/models/m:generateContent", "/v1/traces")
        },
        **{("GET", path): calling for path in ("/v1/models", "/p/openai/models")},
        **{
            ("GET", path): EVERYONE for path in ("/healthz", "/", "/records/last", "/static/js/main.js", "/api/session")
        },
        **{("GET", path): reading for path in ("/metrics", "/api/openapi.json", "/%61pi/records", "//api/records")},
    }
    with project.serve() as server:
        described = server.get("/api/openapi.json", {"x-playhead-token": tokens["read"]}).json["paths"]
        for path, operations in described.items():
            for method in map(str.upper, operations):
                usual = reading if method == "GET" else calling if path == "/api/records" else {"admin"}
                expected.setdefault((method, re.sub(r"{.*?}", "0", path)), usual)
        assert len(expected) > 30
        assert {route: roles_let_in(server, tokens, *route) for route in expected} == expected
        for path in ("/static/../api/records", "/records/../api/records", "/static/%2e%2e/api/records"):
            assert b"next" not in server.get(path).body
        assert server.get("/healthz").json == {"status": "ok"}


def test_a_token_never_goes_upstream_or_to_disk_and_is_revoked_at_once(project, provider, tokens):
    token = tokens["gateway"]
    with project.serve() as server:
        beside = openai.OpenAI(
            base_url=f"{server.url}/v1", api_key="caller-key", default_headers={"x-playhead-token": token}
        )
        beside.chat.completions.create(**question(), extra_headers={"cookie": f"a=1; playhead_token={tokens['admin']}"})
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=token).chat.completions.create(**question())
        assert server.call({}, f"/v1beta/models/m:generateContent?alt=sse&key={token}").status == 200
        project.cli("tokens", "revoke", "gateway-1")
        with pytest.raises(openai.AuthenticationError, match="revoked"):
            beside.chat.completions.create(**question())
    assert [seen.headers["authorization"] for seen in provider.requests] == ["Bearer caller-key", f"Bearer {KEY}", None]
    assert [seen for seen in provider.requests if "playhead_" in f"{seen.headers}{seen.path}"] == []
    stored = b"".join(file.read_bytes() for file in project.path.rglob("*") if file.is_file())
    assert [secret for secret in tokens.values() if secret.encode() in stored] == []
    assert [json.loads(line)["name"] for line in project.cli("tokens", "ls", "--json").stdout.splitlines()] == [
        "read-1",
        "admin-1",
    ]


@pytest.mark.slow
def test_beyond_loopback_any_name_leads_here_but_always_needs_a_token(project, tokens):
    with project.serve("--host", "0.0.0.0") as server:
        own = {"host": "llm.internal:8642", "x-playhead-token": tokens["admin"]}
        assert server.call(question(), headers=own).status == 200
        for origin in ("http://evil.example", "http://llm.internal:3000"):
            assert server.call(question(), headers=own | {"origin": origin}).status == 403
        (project.path / ".playhead/tokens.json").unlink()
        assert Client(server.url).call(question()).status == 401


@pytest.mark.slow
def test_the_pages_have_a_sign_in(project, tokens, page):  # noqa: F811
    with project.serve() as server:
        server.call(question("Where is order 41?"), headers={"x-playhead-token": tokens["gateway"]})
        page.goto(f"{server.url}/records")
        page.get_by_label("Token").fill(tokens["gateway"])
        page.keyboard.press("Enter")
        page.get_by_text("may only call the gateway").wait_for()
        assert "403" in page.errors.pop()
        page.get_by_label("Token").fill(tokens["read"])
        page.keyboard.press("Enter")
        page.get_by_text("Where is order 41?").wait_for()
        assert page.evaluate("document.cookie") == ""
        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Token").wait_for()
