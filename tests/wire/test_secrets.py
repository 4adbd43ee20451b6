import json
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playhead
from playhead.exchange import Exchange, Labels, masked_label
from playhead.wire.masking.credentials import caller_key, is_placeholder, without_keys
from playhead.wire.masking.mask import mask

from support.project import CHAT, KEY
from support.provider import free_port
from support.replies import chat_reply, chat_stream, question, responses_reply, typed_event
from support.shared import real_traffic

SECRET = "s3cr3t-Zq81LmPw7Tx04"
STARS = "*" * len(SECRET)
RESPONSES, MESSAGES, GEMINI = "/v1/responses", "/v1/messages", "/v1beta/models/m:generateContent"
SIGNED = f"https://files.example/a.png?size=2&sig={SECRET}&page_token=kept"


def exchange(**fields):
    return Exchange(
        **{"id": "1", "started_us": 1, "api": "openai-responses", "provider": "p", "base_url": "", "path": ""} | fields
    )


def encode(value):
    return json.dumps(value).encode()


def stored(gateway, reply):
    return [gateway.get(f"/api/records/{reply.id}/{side}").body for side in ("request", "response")]


def assert_nowhere(secret, project, gateway, reply):
    """Not in the files as the call left them, nor once it is indexed, nor in what the API gives back."""

    def files():
        return [file.read_bytes() for file in (project.path / ".playhead").rglob("*") if file.is_file()]

    seen = [*files(), encode(gateway.record(reply.id)), *stored(gateway, reply), *files()]
    with playhead.open_store() as store:
        seen.append(repr(store.exchange(reply.id)).encode())
    assert not any(secret.encode() in data for data in seen)


def parts(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


def test_credential_headers_reach_the_other_side_but_not_the_disk(project, gateway, provider):
    names = ["Authorization", "X-Api-Key", "api-key", "Helicone-Auth", "CF-Access-Client-Id", "X-Amz-Security-Token"]
    provider.replies(chat_reply("Hi"), headers={"SET-COOKIE": f"b={SECRET}-b; Path=/", "Location": SIGNED})
    reply = gateway.call(question(), headers={name: f"{SECRET}-{name}" for name in names} | {"CooKie": f"a={SECRET}-a"})
    assert provider.requests[0].headers["authorization"] == f"{SECRET}-Authorization"
    assert reply.headers["set-cookie"] == f"b={SECRET}-b; Path=/"
    assert_nowhere(SECRET, project, gateway, reply)
    assert stored(gateway, reply) == [encode(question()), reply.body]


def test_short_cookies_are_masked_and_harmless_headers_kept():
    kept = (("x-ratelimit-limit-tokens", "40000000"), ("idempotency-key", "order-41-try-1"), ("x-api-key", "none"))
    masked = mask(exchange(request_headers=(("cookie", "a=1"), *kept), response_headers=(("set-cookie", "b=2"), *kept)))
    assert masked.request_headers == (("cookie", "********"), *kept)
    assert masked.response_headers == (("set-cookie", "********"), *kept)
    assert not masked.request_masked and not masked.response_masked


@pytest.mark.slow
def test_a_key_in_the_url_is_in_no_record_or_log_when_the_port_is_closed(project):
    project.configure(f'[providers.closed]\napi = "gemini"\nbase_url = "http://127.0.0.1:{free_port()}"\n')
    with project.serve() as gateway:
        reply = gateway.call({"contents": []}, f"/p/closed{GEMINI}?alt=sse&key=test-123")
        assert gateway.record(reply.id)["outcome"] == "error"
        assert "alt=sse" in gateway.record(reply.id)["execution"]["path"]
        assert_nowhere("test-123", project, gateway, reply)
    assert "test-123" not in project.log


def test_failures_notes_labels_and_other_headers_do_not_repeat_a_key():
    masked = mask(
        exchange(
            base_url="https://me:p@ss@host.example/v1",
            path=f"/m?key={SECRET}&alt=sse",
            failure=("connect", f"No answer for {SECRET}"),
            notes=(SECRET,),
            labels=Labels(user=SECRET, session="kept", tags=(SECRET,)),
            response_headers=(("x-echo", SECRET),),
        )
    )
    assert SECRET not in repr(masked)
    assert (masked.base_url, masked.path) == ("https://*******@host.example/v1", f"/m?key={STARS}&alt=sse")
    assert masked.labels == Labels(user=masked_label(SECRET), session="kept", tags=(masked_label(SECRET),))


def test_an_error_that_repeats_the_providers_own_key_is_masked(project, gateway, provider):
    provider.replies({"error": {"message": f"Incorrect API key provided: {KEY}."}}, 401)
    reply = gateway.call(question())
    assert KEY.encode() in reply.body
    assert_nowhere(KEY, project, gateway, reply)
    assert gateway.record(reply.id)["masked"] is True


IN_BODIES = [
    (RESPONSES, {"tools": [{"type": "mcp", "authorization": SECRET}]}),
    (RESPONSES, {"tools": [{"type": "mcp", "headers": {"X-Tenant": SECRET}}]}),
    (RESPONSES, {"tools": [{"type": "mcp", "server_url": SIGNED}]}),
    (RESPONSES, {"tools": [{"container": {"network_policy": {"domain_secrets": [{"name": "A", "value": SECRET}]}}}]}),
    (RESPONSES, {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": SIGNED}]}]}),
    (MESSAGES, {"mcp_servers": [{"name": "a", "authorization_token": SECRET}]}),
    (MESSAGES, {"mcp_servers": [{"name": "a", "url": f"https://{SECRET}@mcp.example/sse"}]}),
    (MESSAGES, parts({"type": "image", "source": {"type": "url", "url": SIGNED}})),
    (CHAT, parts({"type": "image_url", "image_url": {"url": SIGNED}})),
    (CHAT, {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": SECRET}}}]}),
    (CHAT, {"api_key": SECRET}),
    (GEMINI, {"tools": [{"mcpServers": [{"streamableHttpTransport": {"headers": {"Authorization": SECRET}}}]}]}),
    (GEMINI, {"tools": [{"google_maps": {"auth_config": {"api_key_config": {"api_key_string": SECRET}}}}]}),
    (GEMINI, {"tools": {"retrieval": {"oauthConfig": {"accessToken": SECRET}, "oidcConfig": {"idToken": SECRET}}}}),
    (GEMINI, {"contents": [{"parts": [{"fileData": {"fileUri": SIGNED}}]}]}),
]


def test_credentials_in_bodies_are_sent_whole_and_stored_as_asterisks(project, gateway, provider):
    provider.says(f"I was given {SECRET}")
    for path, fields in IN_BODIES:
        body = encode({"model": "m"} | fields)
        reply = gateway.call(body, path)
        assert provider.requests[-1].body == body
        assert stored(gateway, reply) == [data.replace(SECRET.encode(), STARS.encode()) for data in (body, reply.body)]
    assert_nowhere(SECRET, project, gateway, reply)


def test_tools_that_a_stream_repeats_are_masked(project, gateway, provider):
    whole = responses_reply("Hi") | {"tools": [{"type": "mcp", "headers": {"X-Key": SECRET}}]}
    provider.streams(
        [typed_event({"type": f"response.{step}", "response": whole}) for step in ("created", "completed")]
    )
    reply = gateway.call({"model": "m", "prompt": {"id": "stored"}, "stream": True}, RESPONSES)
    assert_nowhere(SECRET, project, gateway, reply)
    assert gateway.record(reply.id)["response"]["text"] == "Hi"


def test_a_key_that_the_model_repeats_over_several_deltas_is_masked(project, gateway, provider):
    provider.streams(chat_stream(f"It is {SECRET[:3]}", SECRET[3:9], "", f"{SECRET[9:]}, yes"))
    reply = gateway.call(question(f"Repeat {SECRET}", stream=True), headers={"authorization": f"Bearer {SECRET}"})
    assert gateway.record(reply.id)["response"]["text"] == f"It is {STARS}, yes"
    assert_nowhere(SECRET, project, gateway, reply)


@pytest.mark.parametrize(
    "body",
    [
        question(f'Is {{"authorization": "Bearer {SECRET}"}} right for {SIGNED}, or sk-proj-abcdef0123456789?'),
        question(SIGNED),
        {"tools": [{"type": "function", "parameters": {"default": {"apiKey": SECRET, "headers": {"a": SECRET}}}}]},
        {"tools": [{"name": "get", "input_schema": {"properties": {"headers": {"type": "object"}}}}]},
        {"tools": [{"functionDeclarations": [{"parameters": {"example": {"accessToken": SECRET}}}]}]},
        parts({"type": "tool_use", "input": {"image_url": SIGNED, "tools": [{"authorization": SECRET}]}}),
        {"contents": [{"parts": [{"functionResponse": {"response": {"apiKey": SECRET, "fileUri": SIGNED}}}]}]},
        {"tools": [{"type": "mcp", "authorization": "REDACTED", "server_url": "https://a.example/?keyword=b@c"}]},
    ],
)
def test_what_only_looks_like_a_credential_stays_exact(body):
    original = exchange(request=encode(body), response=encode(body))
    assert mask(original) == original


def test_short_and_ordinary_values_are_masked_only_where_they_stand():
    text = "Send application/json to eu-west-1 as abc, dated 20261102T000000Z"
    headers = {"Accept": "application/json", "X-Region": "eu-west-1", "X-Key": "abc"}
    tool = {"headers": headers, "server_url": "https://a.example/?X-Amz-Date=20261102T000000Z"}
    masked = json.loads(mask(exchange(request=encode({"input": text, "tools": [tool]}))).request)
    assert masked["input"] == text
    assert masked["tools"][0]["headers"] == {name: "*" * len(value) for name, value in headers.items()}
    assert masked["tools"][0]["server_url"] == "https://a.example/?X-Amz-Date=" + "*" * 16


@pytest.mark.parametrize(("header", "field"), [("user", "user"), ("tags", "tag"), ("release", "release")])
def test_a_label_that_is_a_key_can_be_forgotten_alone(project, header, field):
    with project.gateway() as gateway:
        for key in (SECRET, SECRET[::-1]):
            gateway.call(question(), headers={"authorization": f"Bearer {key}", f"x-playhead-{header}": key})
    assert project.json("forget", f"{field}:{SECRET}", "--yes")["records"] == len(project.ls()) == 1


@pytest.mark.parametrize("path", [CHAT, "/v1/completions"])
@pytest.mark.parametrize(("label", "body"), [({"x-playhead-user": SECRET}, {}), ({}, {"user": SECRET})])
def test_a_user_who_is_named_by_a_key_keeps_to_a_budget(project, caplog, path, label, body):
    project.configure(
        '[[prices]]\nmodel = "big"\ninput = 1e6\noutput = 1e6\n'
        '[[budgets]]\nwhere = "user:*"\nper = "user"\nlimit_usd = 1\nperiod = "day"\n'
    )
    headers = {"authorization": f"Bearer {SECRET}"} | label
    with project.gateway() as gateway:
        replies = [gateway.call(question(model="big") | body, path, headers) for _ in range(2)]
    assert [reply.status for reply in replies] == [200, 402]
    assert SECRET not in caplog.text + project.cli("budgets", "--json").stdout


def test_a_url_is_masked_however_the_encoder_escaped_it():
    body = rb'{"image_url": "https:\/\/a.example\/b?c\u003d1\u0026token\u003dab\/c\u0026d\u003d2"}'
    assert mask(exchange(request=body)).request == body.replace(rb"ab\/c", b"*****")


def test_a_body_that_is_cut_short_is_still_masked():
    body = b'\xff{"tools": [{"authorization": "' + SECRET.encode()
    assert mask(exchange(request=body)).request == body.replace(SECRET.encode(), STARS.encode())


def test_masking_breaks_neither_numbers_nor_escapes():
    body = encode({"created": 1234567890, "text": "12345678 and \nothing-else"})
    masked = mask(exchange(response=body), ("12345678", "nothing-else"))
    assert json.loads(masked.response) == {"created": 1234567890, "text": "******** and \n***********"}


@pytest.mark.slow
@given(st.text('ab/+="\\é😀%&', max_size=12), st.text(max_size=20))
def test_a_key_is_masked_in_every_spelling_and_json_stays_valid(middle, around):
    key = f"Zq81{middle}LmPw"
    value = [around, key, quote(key, safe=""), json.dumps({"key": key}), around]
    for text in (json.dumps(value), json.dumps(value, ensure_ascii=False), json.dumps(value).replace("/", "\\/")):
        masked = mask(exchange(response=text.encode()), (key,))
        assert len(masked.response) == len(text.encode()) and b"Zq81" not in masked.response
        assert json.loads(masked.response)[::4] == [around, around]


PIECES = [b'"tools"', b'"headers"', b'"apiKey"', b'"url"', b'"http://a:b@c?key=', b"12345678", b"\xff", b"\\u"]


@given(st.lists(st.sampled_from([*PIECES, *(bytes([byte]) for byte in b'{}[]:,"\\')]), max_size=40).map(b"".join))
def test_any_bytes_keep_their_size(body):
    masked = mask(exchange(request=body, response=body))
    assert len(masked.request) == len(masked.response) == len(body)
    assert masked.request_masked == (masked.request != body)


@pytest.mark.slow
def test_real_traffic_changes_only_in_its_credentials():
    credential = re.compile(rb'"headers":\{[^{}]*\}')
    for case in real_traffic():
        bodies = {side: case[f"{side}_body"].encode() for side in ("request", "response")}
        headers = tuple(case["response_headers"].items())
        masked = mask(exchange(api=case["api"], path=case["path"], response_headers=headers, **bodies), ("caller-key",))
        assert (masked.path, masked.response_headers) == (case["path"], headers)
        for side, body in bodies.items():
            assert credential.sub(b"", getattr(masked, side)) == credential.sub(b"", body), case["id"]
        assert b"custom-header-value" not in masked.request


def test_placeholders_are_no_credentials():
    placeholders = ["", "Bearer", "Bearer none", "OLLAMA", "EMPTY", "not-needed", "sk-no-key-required", "x", "********"]
    assert [key for key in placeholders if not is_placeholder(key)] == []
    assert [key for key in ["test", "test-123", "caller-key", "nonesuch", SECRET] if is_placeholder(key)] == []
    original = exchange(request_headers=(("authorization", "Bearer lm-studio"),), request=b'{"input": "lm-studio"}')
    assert mask(original, ("lm-studio",)) == original


def test_a_callers_key_is_found_and_can_be_taken_out():
    headers = (("authorization", "Bearer none"), ("x-api-key", SECRET), ("cookie", "a=1"), ("accept", "*/*"))
    assert caller_key(headers, "/m") == "x-api-key"
    assert caller_key(headers[:1], "/m?alt=sse&key=abc") == "key"
    assert caller_key(headers[:1], "/m?key=none") is None
    assert without_keys(headers, "/m?key=***&alt=sse") == ((("accept", "*/*"),), "/m?alt=sse")
    assert without_keys((), "/m?key=abc") == ((), "/m")
