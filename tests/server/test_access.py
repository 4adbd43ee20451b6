"""Tokens and roles."""

import json
import os
import re
import stat
import subprocess
import sys

import openai
import pytest

from support.browser import browser, page  # noqa: F401
from support.project import CHAT, KEY, PLAYHEAD, Client, eventually, kill_all
from support.provider import Provider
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
        status = Client(server.url).request(method, path, None if method == "GET" else b"[", headers).status
        assert status != (401 if role else 403)
        let_in |= set() if status in (401, 403) else {role}
    return let_in


@pytest.mark.slow
def test_every_route_is_open_to_its_roles_and_no_others(project, tokens):
    calling, reading = {"gateway", "admin"}, {"read", "admin"}
    posted = ("/api/records", "/api/feedback")
    expected = {
        **{
            ("POST", path): calling for path in (CHAT, "/v1/messages", "/v1beta/models/m:generateContent", "/v1/traces")
        },
        **{("GET", path): calling for path in ("/v1/models", "/p/openai/models")},
        **{
            ("GET", path): EVERYONE
            for path in (
                "/healthz",
                "/",
                "/records/last",
                "/threads/last",
                "/diff",
                "/triage",
                "/static/js/main.js",
                "/api/session",
            )
        },
        **{("GET", path): reading for path in ("/metrics", "/api/openapi.json", "/%61pi/records", "//api/records")},
    }
    with project.serve() as server:
        described = server.get("/api/openapi.json", {"x-playhead-token": tokens["read"]}).json["paths"]
        for path, operations in described.items():
            for method in map(str.upper, operations):
                usual = reading if method == "GET" else calling if path in posted else {"admin"}
                expected.setdefault((method, re.sub(r"{.*?}", "0", path)), usual)
        assert len(expected) > 30
        assert {route: roles_let_in(server, tokens, *route) for route in expected} == expected
        for path in ("/static/../api/records", "/records/../api/records", "/static/%2e%2e/api/records"):
            assert b"next" not in Client(server.url).get(path).body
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
        page.visit(f"{server.url}/records")
        page.get_by_label("Token").fill(tokens["gateway"])
        page.keyboard.press("Enter")
        page.get_by_text("may only call the gateway").wait_for()
        page.get_by_label("Token").fill(tokens["read"])
        page.keyboard.press("Enter")
        page.get_by_text("Where is order 41?").wait_for()
        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Token").wait_for()


def assert_only_the_owner_reads(url, token):
    anyone, owner = Client(url), Client(url, token=token)
    id = anyone.call(question("Where is order 41?")).id
    for path in (
        "/api/records",
        f"/api/records/{id}",
        f"/api/records/{id}/request",
        "/%61pi/records",
        "/x/../api/records",
    ):
        assert anyone.get(path).status == 401
        assert anyone.get(path, {"x-playhead-token": "playhead_" + "0" * 40}).status == 401
        assert anyone.get(path, {"cookie": f"playhead_token={token}"}).status == 401
    assert anyone.call({}, f"/api/records/{id}/replay").status == 401
    assert anyone.call({}, "/api/prompts/save").status == 401
    assert b"order 41" in owner.get(f"/api/records/{id}/request").body
    assert anyone.get(f"/api/records/{id}", {"authorization": f"Bearer {token}"}).status == 200


def test_reading_needs_the_owners_token_while_calls_and_metrics_need_none(project, gateway):
    file = project.path / ".playhead/owner-token"
    assert_only_the_owner_reads(gateway.url, file.read_text().strip())
    assert sys.platform == "win32" or stat.S_IMODE(file.stat().st_mode) == 0o600
    anyone = Client(gateway.url)
    assert [anyone.get("/metrics").status, anyone.call([], "/api/records").status] == [200, 200]
    assert anyone.call(question(), "/chat/completions").status == 404
    file.unlink()
    assert gateway.get("/api/records").status == 401


def test_a_programs_gateway_takes_its_calls_once_tokens_exist_and_shows_it_nothing(project, tokens):
    with project.gateway() as gateway:
        assert_only_the_owner_reads(gateway.url, tokens["read"])
        assert Client(gateway.url).get("/metrics").status == 401


@pytest.mark.slow
def test_several_workers_share_an_owners_token_that_lasts_and_stays_out_of_the_log(project):
    with project.serve("--workers", 2) as server:
        for _ in range(3):
            assert_only_the_owner_reads(server.url, server.token)
        proxied = {"host": "llm.example", "x-forwarded-for": "192.0.2.1"}
        project.configure('[server]\nallowed_hosts = ["llm.example"]\n')
        eventually(lambda: server.call(question(), headers=proxied).status == 401)
    with project.gateway() as gateway:
        assert gateway.token == server.token
    assert server.token not in project.log
    assert "owner-token" in project.log


@pytest.mark.slow
def test_a_program_under_run_cannot_read_earlier_records(project, gateway):
    gateway.call(question())
    program = "import os, urllib.request as web; web.urlopen(os.environ['PLAYHEAD_GATEWAY'] + '/api/records/last')"
    assert "HTTP Error 401" in project.spawn("run", "--", sys.executable, "-c", program).stderr


def test_a_store_that_cannot_be_written_still_needs_a_token(project):
    project.write("taken", "")
    project.configure('[store]\npath = "taken"\n')
    with project.gateway() as gateway:
        assert Client(gateway.url).get("/api/records").status == 401
        assert gateway.get("/api/session").json["role"] == "admin"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Needs a pseudo-terminal")
def test_the_printed_link_signs_in_and_another_port_gets_nothing(project, page):  # noqa: F811
    ours, theirs = os.openpty()
    with (
        subprocess.Popen([*PLAYHEAD, "serve", "--port", "0"], stderr=theirs, start_new_session=True) as process,
        os.fdopen(ours) as terminal,
        Provider() as other,
    ):
        os.close(theirs)
        try:
            link = next(found for line in terminal if (found := re.search(r"(http://\S+)/\?token=\S+", line)))
            id = Client(link[1]).call(question("Where is order 41?")).id
            page.visit(link[0])
            page.get_by_role("button", name="Sign out").wait_for()
            assert page.url == f"{link[1]}/"

            other.answer = lambda request: request.reply(b"{}")
            page.visit(other.url)
            assert page.evaluate("localStorage.length") == 0
            assert [seen for seen in other.requests if "playhead_" in str(seen.headers)] == []
            assert page.context.cookies() == []

            # Neither another Playhead nor a stale link signs this one out.
            project.configure('[store]\npath = "second"\n')
            with project.gateway() as second:
                page.goto(f"{second.url}/reference")
                page.get_by_role("button", name="Sign out").wait_for()
                page.visit(f"{link[1]}/records/{id}?token={second.token}")
            page.get_by_text("Where is order 41?").first.wait_for()
            page.get_by_role("link", name="API").click()
            with page.expect_download() as download:
                page.get_by_role("link", name="openapi.json").click()
            assert "paths" in json.loads(download.value.path().read_bytes())
        finally:
            kill_all(process)
