"""The HTTP client that records in the application's own process."""

import asyncio
import contextlib
import gc
import gzip
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import msgspec
import openai
import pytest
import trustme
from google import genai

import playhead

from support import replies
from support.project import KEY, eventually
from support.provider import Provider, free_port
from support.replies import chat_reply, chat_stream, question

CALLER_KEY = "caller-key-9f31c2"
HI = [{"role": "user", "content": f"Grüße. Is {KEY} a key?"}]
LABELS = {"x-playhead-scenario": "greet", "x-playhead-session": "s1", "x-playhead-tags": "a, b"}
LABELS["traceparent"] = f"00-{'a' * 32}-{'b' * 16}-01"
ANSWERS = {
    "/chat/completions": (chat_reply("Hello"), chat_stream("Hel", "lo")),
    "/responses": (replies.responses_reply("Hello"), replies.responses_stream("Hel", "lo")),
    "/messages": (replies.anthropic_reply("Hello"), replies.anthropic_stream("Hel", "lo")),
    "/embeddings": (replies.embeddings_reply([0.5]), None),
    "/models/": (replies.gemini_reply("Hello"), replies.gemini_stream("Hel", "lo")),
}


def any_api(request):
    whole, chunks = next(answer for part, answer in ANSWERS.items() if part in request.path)
    if request.json.get("stream") or "stream" in request.path:
        request.stream(chunks)
    else:
        request.reply(gzip.compress(json.dumps(whole).encode(), mtime=0), 200, {"content-encoding": "gzip"})


def calls_of_every_kind(url, http, *, awaited):
    """Each is a function that makes one call."""
    options = {"api_key": CALLER_KEY, "http_client": http, "default_headers": LABELS}
    gpt = (openai.AsyncOpenAI if awaited else openai.OpenAI)(base_url=f"{url}/v1", **options)
    claude = (anthropic.AsyncAnthropic if awaited else anthropic.Anthropic)(base_url=url, **options)
    own = {"httpx_async_client" if awaited else "httpx_client": http}
    # Gemini's SDK would otherwise load certificates for the clients that are not used here.
    unused = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    own |= {"client_args": unused, "async_client_args": unused | {"ssl": unused["verify"]}}
    gemini = genai.Client(api_key=CALLER_KEY, http_options={"base_url": url, "headers": LABELS, **own})

    def models():
        return (gemini.aio if awaited else gemini).models

    return [
        lambda: gpt.chat.completions.create(model="gpt-4o", messages=HI),
        lambda: gpt.responses.create(model="gpt-4o", input=HI),
        lambda: gpt.embeddings.create(model="m", input="Hi"),
        lambda: claude.messages.create(model="m", messages=HI, max_tokens=9),
        lambda: models().generate_content(model="m", contents="Hi"),
        lambda: gpt.chat.completions.create(model="gpt-4o", messages=HI, stream=True),
        lambda: gpt.responses.create(model="gpt-4o", input=HI, stream=True),
        lambda: claude.messages.create(model="m", messages=HI, max_tokens=9, stream=True),
        lambda: models().generate_content_stream(model="m", contents="Hi"),
    ]


def call_all(url, http):
    with http:
        return [list(call()) for call in calls_of_every_kind(url, http, awaited=False)]


async def await_all(url, http):
    heard = []
    async with http:
        for call in calls_of_every_kind(url, http, awaited=True):
            reply = await call()
            heard.append([event async for event in reply] if hasattr(reply, "__aiter__") else list(reply))
    return heard


def kept():
    """Each record with its exchange, oldest first."""
    with playhead.open_store() as store:
        return [(record, store.exchange(record.id)) for record in list(store.find())[::-1]]


def timeless(exchange):
    return msgspec.structs.replace(exchange, id="", started_us=0, latency_us=0, chunks=())


@pytest.fixture
def chat(project):
    return f"{project.upstream}/v1/chat/completions"


@pytest.fixture
def http(project):
    with playhead.http_client() as client:
        yield client


def sdk(url, http, **options):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=CALLER_KEY, http_client=http, **options)


@pytest.mark.slow
@pytest.mark.parametrize("awaited", [False, True])
def test_every_sdk_leaves_the_same_record_as_through_the_gateway(project, provider, gateway, awaited):
    provider.answer = any_api
    if awaited:
        asyncio.run(await_all(gateway.url, httpx2.AsyncClient(timeout=30)))
        asyncio.run(await_all(provider.url, playhead.async_http_client(timeout=30)))
    else:
        call_all(gateway.url, httpx2.Client(timeout=30))
        call_all(provider.url, playhead.http_client(timeout=30))

    both = kept()
    assert len(both) == 18
    assert len({record.api for record, _ in both}) == 5
    for (theirs, relayed), (ours, spooled) in zip(both[:9], both[9:], strict=True):
        assert timeless(spooled) == timeless(relayed)
        assert (ours.outcome, ours.usage, ours.cost) == ("ok", theirs.usage, theirs.cost)
        assert sum(size for _, size in spooled.chunks) == len(spooled.response)
        assert KEY not in repr(spooled) and CALLER_KEY not in repr(spooled)
    assert both[9][0].cost.usd > 0
    for relayed, direct in zip(provider.requests[:9], provider.requests[9:], strict=True):
        assert (direct.path, direct.body) == (relayed.path, relayed.body)
        assert not [name for name in direct.headers if name.lower().startswith("x-playhead")]


def test_a_call_is_named_in_its_reply_and_can_be_replayed(provider, http):
    reply = sdk(provider.url, http).chat.completions.with_raw_response.create(**question())
    result = playhead.replay(reply.headers["x-playhead-id"])
    assert result.summary.exact_matches == 1
    assert provider.requests[1].body == provider.requests[0].body


def test_each_retry_is_a_record(provider, http):
    def answer(request):
        if len(provider.requests) == 1:
            return request.reply({"error": {"message": "Busy"}}, 429, {"retry-after-ms": "1"})
        return request.reply(chat_reply("Hello"))

    provider.answer = answer
    sdk(provider.url, http).chat.completions.create(**question())
    assert [(exchange.status, record.outcome) for record, exchange in kept()] == [(429, "error"), (200, "ok")]


def test_failures_of_the_connection_are_raised_as_ever_and_recorded(provider, http, chat):
    with pytest.raises(httpx2.ConnectError):
        http.post(f"http://ann:secret-word@127.0.0.1:{free_port()}/v1/chat/completions?key=secret-word", json={})
    provider.answer = lambda request: request.caller_left()
    with pytest.raises(httpx2.ReadTimeout):
        http.post(chat, json=question(), timeout=0.05)
    provider.streams(chat_stream("Hel", "lo")[:1], end=False)
    with pytest.raises(httpx2.RemoteProtocolError):
        http.post(chat, json=question(stream=True))

    found = [exchange for _, exchange in kept()]
    assert [(exchange.ending, exchange.failure[0]) for exchange in found] == [
        ("unanswered", "connection_failed"),
        ("unanswered", "upstream_timeout"),
        ("broken", "connection_lost"),
    ]
    assert found[2].response == chat_stream("Hel")[0]
    assert "secret-word" not in repr(found)


@pytest.mark.slow
def test_a_stream_that_is_closed_or_dropped_early_is_kept_as_far_as_it_was_read(provider, http):
    provider.streams(chat_stream("Hel", "lo"))
    create = sdk(provider.url, http).chat.completions.create
    with create(**question(stream=True)) as stream:
        next(stream)
    create(**question(stream=True))
    gc.collect()
    assert [(record.outcome, exchange.response) for record, exchange in kept()] == [
        ("cancelled", chat_stream("Hel")[0]),
        ("cancelled", b""),
    ]


def test_chunks_are_timed_and_those_after_the_terminal_event_are_kept(provider, http, chat):
    def slowly():
        yield from chat_stream("Hi")
        time.sleep(0.05)
        yield b": the end\n\n"

    provider.streams(slowly())
    reply = http.post(chat, json=question(stream=True))
    [(_, exchange)] = kept()
    assert exchange.response == reply.content
    assert exchange.chunks[-1][0] >= 50_000


@pytest.mark.slow
def test_a_stream_left_open_at_its_terminal_event_is_recorded_as_complete(provider, http):
    provider.streams(replies.anthropic_stream("Hi"))
    claude = anthropic.Anthropic(base_url=provider.url, api_key=CALLER_KEY, http_client=http)
    with claude.messages.create(model="m", messages=HI, max_tokens=9, stream=True) as stream:
        while next(stream).type != "message_stop":
            pass
        [(record, exchange)] = eventually(kept)
    assert (record.outcome, exchange.ending, len(kept())) == ("ok", "complete", 1)


@pytest.mark.slow
def test_a_cancelled_task_is_recorded_and_the_client_outlives_its_event_loop(provider, chat):
    http = playhead.async_http_client()
    assert [asyncio.run(http.post(chat, json=question())).status_code for _ in range(2)] == [200, 200]

    async def cancel():
        async with contextlib.aclosing(http):
            call = asyncio.create_task(http.post(chat, json=question()))
            await asyncio.to_thread(arrived.wait, 10)
            call.cancel()
            await asyncio.wait([call])

    arrived = threading.Event()
    provider.answer = lambda request: (arrived.set(), request.caller_left())
    asyncio.run(cancel())
    assert [record.outcome for record, _ in kept()] == ["ok", "ok", "cancelled"]


@pytest.mark.slow
def test_threads_share_a_client(http, chat):
    with ThreadPoolExecutor(8) as threads:
        ids = list(threads.map(lambda n: http.post(chat, json=question(str(n))).headers["x-playhead-id"], range(24)))
    said = {record.id: json.loads(exchange.request)["messages"][0]["content"] for record, exchange in kept()}
    assert said == {id: str(n) for n, id in enumerate(ids)}


def test_prompts_are_named_or_rendered_as_by_the_gateway(project, provider, http):
    project.write("prompts/greet.md", "Greet {{ name }}.")
    create = sdk(provider.url, http).chat.completions.create
    create(**playhead.render("greet", variables={"name": "Ann"}).for_chat(model="m"))
    create(model="m", messages=[], extra_body={"playhead": {"prompt": "greet", "variables": {"name": "Ann"}}})
    with pytest.raises(openai.NotFoundError, match="no prompt 'gret'"):
        create(model="m", messages=[], extra_body={"playhead": {"prompt": "gret"}})

    named, rendered = provider.requests
    assert rendered.json == named.json
    assert [(record.prompt.name, record.prompt.variables) for record, _ in kept()] == [("greet", {"name": "Ann"})] * 2
    assert kept()[1][1].request == rendered.body


def test_capture_rules_and_headers_hold_from_the_moment_of_an_edit(project, http, chat):
    ann = {"x-playhead-user": "Änn".encode()}
    http.post(chat, json=question(), headers=ann)
    project.configure('[[capture]]\nwhere = "user:Änn"\nkeep = "metadata"\n')
    http.post(chat, json=question(), headers=ann)
    assert "x-playhead-id" not in http.post(chat, json=question(), headers={"x-playhead-capture": "nothing"}).headers
    assert [(record.capture, bool(exchange.request)) for record, exchange in kept()] == [
        ("everything", True),
        ("metadata", False),
    ]


def test_other_endpoints_and_oversized_calls_pass_with_no_record(project, provider, http, chat, caplog):
    project.configure("[server]\nmax_body_mb = 1\n")
    assert http.get(f"{provider.url}/v1/models", headers=LABELS).status_code == 200
    assert http.post(chat, json=question("a" * (1 << 20))).status_code == 200
    assert "x-playhead-session" not in provider.requests[0].headers
    assert "NOT recorded" in caplog.text
    assert kept() == []


@pytest.mark.embedded
def test_a_store_that_cannot_be_written_fails_no_call(project, chat, caplog):
    project.write(".playhead", "a file, where a folder should be")
    with playhead.http_client() as http:
        assert http.post(chat, json=question()).json() == chat_reply("Hello")
    assert "NOT being recorded" in caplog.text


@pytest.mark.slow
def test_a_call_to_a_gateway_is_recorded_once(project, http):
    with playhead.recording() as recording:
        sdk(recording.url, http, default_headers=LABELS).chat.completions.create(**question())
    with project.gateway() as unannounced:
        for _ in range(2):
            sdk(unannounced.url, http, default_headers=LABELS).chat.completions.create(**question())
    first, _, third = [record for record, _ in kept()]
    assert first.scenario == third.scenario == "greet"


def test_a_gateway_that_is_not_yet_known_hears_the_wish_to_keep_less(project, http):
    with project.gateway() as unannounced:
        for keep in ("nothing", "metadata"):
            sdk(unannounced.url, http, default_headers={"x-playhead-capture": keep}).chat.completions.create(
                **question()
            )
    assert [(record.capture, exchange.request) for record, exchange in kept()] == [("metadata", b"")]


def test_a_gateway_named_by_a_base_url_variable_hears_the_wish_to_keep_nothing(project, monkeypatch):
    config = project.write("app/playhead.toml", "")
    with project.gateway() as gateway:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{gateway.url}/v1")
        with playhead.http_client(config=config) as http:
            reply = http.post(
                f"{gateway.url}/v1/chat/completions", json=question(), headers={"x-playhead-capture": "nothing"}
            )
    assert (reply.status_code, kept()) == (200, [])


def test_no_header_or_field_of_playheads_reaches_any_provider(project, provider, http):
    project.configure("[server]\nmax_body_mb = 1\n")
    project.write("prompts/greet.md", "Greet {{ name }}.")
    headers = LABELS | {"X-Playhead-Capture": "metadata", "x-playhead-user": "ann"}
    field = {"playhead": {"prompt": "greet", "variables": {"name": "Ann", "email": "unprinted"}}}
    with Provider() as unknown:
        for host in (provider, unknown):
            for path in ("/v1/chat/completions", "/v1/messages/count_tokens", "/v1/images/generations"):
                http.post(host.url + path, json=question(**field), headers=headers)
            http.post(f"{host.url}/v1/chat/completions", json=question("x" * 2**20, **field), headers=headers)
            http.get(f"{host.url}/v1/models", headers=headers)

    assert (len(provider.requests), unknown.requests[0].path, len(unknown.requests)) == (5, "/healthz", 6)
    for request in provider.requests + unknown.requests:
        assert "playhead" not in f"{request.headers}{request.body}".lower()
    assert [b"Greet Ann." in request.body for request in provider.requests] == [True, True, False, True, False]


def test_the_defaults_are_the_sdks_own(provider, chat, monkeypatch):
    with Provider() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        with playhead.http_client() as http:
            assert (http.timeout, http.follow_redirects) == (openai.DEFAULT_TIMEOUT, True)
            http.post(chat, json=question())
    assert ([request.path for request in proxy.requests], provider.requests, len(kept())) == ([chat], [], 1)


@pytest.mark.slow
def test_a_client_or_transport_of_ones_own_keeps_its_settings(provider, chat):
    with Provider() as proxy, httpx2.Client(proxy=proxy.url, timeout=7, headers=LABELS) as own:
        assert playhead.http_client(playhead.http_client(own)) is own
        assert sdk(provider.url, own).timeout == httpx2.Timeout(7)
        own.post(chat, json=question())
    mock = httpx2.MockTransport(lambda _: httpx2.Response(200, json=chat_reply("Mocked")))
    mocked = playhead.http_client(transport=mock).post(chat, json=question())

    (proxied, _), (_, exchange) = kept()
    assert (len(proxy.requests), provider.requests, proxied.scenario) == (1, [], "greet")
    assert exchange.response == mocked.content


def test_a_client_of_ones_own_runs_its_hooks_auth_and_log_once_and_keeps_its_cookies(provider, caplog):
    seen = []
    hooks = {"request": [lambda request: request.headers.update(LABELS)], "response": [seen.append]}
    options = {"auth": ("ann", "secret"), "params": {"v": "1"}, "event_hooks": hooks, "default_encoding": "latin-1"}
    provider.answer = lambda request: request.reply(b'"\xe9"', 200, {"set-cookie": "route=a; Path=/"})
    with caplog.at_level("INFO", "httpx2"), httpx2.Client(base_url=provider.url, **options) as own:
        del own.headers["accept"]
        playhead.http_client(own)
        texts = [own.post("/v1/chat/completions", json=question()).text for _ in range(2)]

    last = provider.requests[1]
    assert (texts, len(seen), caplog.text.count("HTTP Request"), own.is_closed) == (['"é"'] * 2, 2, 2, True)
    assert (last.path, last.headers["cookie"], last.headers["accept"]) == ("/v1/chat/completions?v=1", "route=a", None)
    assert last.headers["authorization"] == "Basic YW5uOnNlY3JldA=="
    assert [record.scenario for record, _ in kept()] == ["greet"] * 2


@pytest.mark.slow
def test_tls_is_checked_as_the_options_say(project):
    authority, serving = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting := ssl.create_default_context())
    with Provider(tls=serving) as secure, playhead.http_client() as wary, playhead.http_client(verify=trusting) as http:
        with pytest.raises(httpx2.ConnectError):
            wary.post(f"{secure.url}/v1/chat/completions", json=question())
        http.post(f"{secure.url}/v1/chat/completions", json=question())
    assert [record.error_code for record, _ in kept()] == ["tls_error", None]


def test_the_wrong_kind_of_client_is_refused_with_advice(http):
    with pytest.raises(playhead.PlayheadError, match="AsyncClient"):
        playhead.async_http_client(http)
    with pytest.raises(playhead.PlayheadError, match="transport="):
        playhead.http_client(httpx2.MockTransport(print))
    with pytest.raises(playhead.PlayheadError, match="Set timeout on the client"):
        playhead.http_client(http, timeout=1)


FORKING = """
import os, sys, playhead
http, body = playhead.http_client(), {"model": "m", "messages": []}
http.post(sys.argv[1], json=body)
never_closed = http.send(http.build_request("POST", sys.argv[1], json=body), stream=True)
http.post(sys.argv[1], json=body)
child = os.fork()
for _ in range(20):
    http.post(sys.argv[1], json=body)
if child:
    assert os.waitpid(child, 0)[1] == 0
    http.post(sys.argv[1], json=body)
    print([name for name in ("httptools", "sqlalchemy", "playhead.server") if name in sys.modules])
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_may_fork_and_exit_with_a_stream_open_and_loads_no_server(chat):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, chat]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[]\n", "")
    assert sorted(record.outcome for record, _ in kept()) == ["cancelled"] + ["ok"] * 43


@pytest.mark.slow
def test_a_missing_http_library_is_named(project):
    code = "import sys, playhead; sys.modules.update(httpx=None, httpx2=None); playhead.http_client()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=False)
    assert "Neither httpx2 nor httpx is installed" in done.stderr
