import _thread
import asyncio
import gzip
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from google import genai

import playhead

from support import replies
from support.project import CHAT, KEY, eventually
from support.provider import Provider
from support.replies import chat_reply, question

CALLER_KEY = "key-from-caller-9d2e"
WITH_KEY = {"authorization": f"Bearer {CALLER_KEY}"}
HI = [{"role": "user", "content": "Hi"}]
GEMINI_REQUEST = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
RESPONSES = "/v1/responses"


@pytest.fixture
def other():
    with Provider() as server:
        yield server


def provider_table(name, url, api="openai", key=None):
    return f'[providers.{name}]\napi = "{api}"\nbase_url = "{url}"\n' + (f'api_key_env = "{key}"\n' if key else "")


def comparison(project, *args):
    return project.json("replay", "last", *args)["replays"][0]["comparison"]


def refusal(project, *args):
    done = project.cli("replay", "last", *args, "--json", expect=2)
    assert done.stdout == ""
    return done.stderr


def openai_chat(url, stream):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=CALLER_KEY).chat.completions.create(
        model="m", messages=HI, stream=stream
    )


def openai_responses(url, stream):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=CALLER_KEY).responses.create(
        model="m", input="Hi", stream=stream
    )


def anthropic_messages(url, stream):
    return anthropic.Anthropic(base_url=url, api_key=CALLER_KEY).messages.create(
        model="m", messages=HI, max_tokens=9, stream=stream
    )


def gemini(url, stream):
    with genai.Client(api_key=CALLER_KEY, http_options={"base_url": url}) as client:
        if stream:
            return list(client.models.generate_content_stream(model="m", contents="Hi"))
        return client.models.generate_content(model="m", contents="Hi")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("ask", "reply", "events"),
    [
        (openai_chat, chat_reply, replies.chat_stream),
        (openai_responses, replies.responses_reply, replies.responses_stream),
        (anthropic_messages, replies.anthropic_reply, replies.anthropic_stream),
        (gemini, replies.gemini_reply, replies.gemini_stream),
    ],
    ids=["chat", "responses", "anthropic", "gemini"],
)
def test_an_sdks_call_is_sent_again_exactly_with_the_providers_own_key(project, provider, ask, reply, events, stream):
    provider.streams(events("Hel", "lo")) if stream else provider.replies(reply("Hello"))
    with project.gateway() as gateway:
        list(ask(gateway.url, stream))

    result = playhead.replay()

    first, again = provider.requests
    assert (again.path, again.body) == (first.path, first.body)
    assert again.headers["anthropic-version"] == first.headers["anthropic-version"]
    [key_header] = [name for name, value in first.headers.items() if CALLER_KEY in value]
    assert again.headers[key_header] == first.headers[key_header].replace(CALLER_KEY, KEY)
    assert result.replays[0].comparison.same_answer
    assert result.replays[0].comparison.hints == ()


def test_the_result_holds_the_whole_comparison(project, provider, gateway):
    provider.says("Refunds take five days.")
    original = gateway.call(question(temperature=0)).id
    provider.says("Refunds take five weeks.")

    result = project.json("replay", original[:6])

    [replay] = result["replays"]
    latency = gateway.record(replay["id"])["timing"]["latency_ms"]
    assert result["original"] == original
    assert replay["comparison"] == {
        "content_exact_match": False,
        "content_length_delta": 1,
        "levenshtein_distance": 4,
        "semantic_similarity_score": None,
        "same_tool_calls": True,
        "same_provider": True,
        "same_model": True,
        "path_changed": False,
        "original_reliability_score": 1,
        "replayed_reliability_score": 1,
        "score_deltas": {"non_empty": 0, "not_truncated": 0, "not_refused": 0},
        "flagged_as_degraded": False,
        "cost_delta_usd": None,
        "latency_delta_ms": pytest.approx(latency - gateway.record(original)["timing"]["latency_ms"]),
        "hints": [],
        "hint_codes": [],
    }


def test_each_repeat_is_live_and_is_a_record_with_the_originals_labels(project, provider, gateway):
    labels = {"scenario": "billing", "session": "s1", "user": "u1", "release": "r1"}
    headers = {f"x-playhead-{name}": value for name, value in (labels | {"tags": "golden"}).items()}
    original = gateway.call(question(), headers=headers).id
    answers = itertools.cycle(["Hello", "Hello", "Hi", "Hey", ""])
    provider.answer = lambda request: request.reply(chat_reply(next(answers)))

    result = project.json("replay", "last", "-n", 5)

    assert len(provider.requests) == 6
    counts = {"replays": 5, "calls": 5, "exact_matches": 2, "distinct_answers": 4, "errors": 0, "degraded": 1}
    assert result["summary"].items() >= counts.items()
    assert [record["id"] for record in project.ls()] == [original]
    records = project.ls("is:replay")
    assert {record["id"] for record in records} == {replay["id"] for replay in result["replays"]}
    assert all(record.items() >= (labels | {"replay_of": original, "tags": []}).items() for record in records)


def test_headers_of_one_attempt_are_left_out_and_the_rest_are_kept(project, provider, gateway):
    kept = {"openai-beta": "x=v2", "openai-organization": "org-1", "x-variant": "b"}
    dropped = {
        "idempotency-key": "once",
        "x-stainless-retry-count": "1",
        "traceparent": f"00-{'1' * 32}-{'2' * 16}-01",
        "content-encoding": "gzip",
        "cookie": "a=1",
        "x-echo": f"copy of {CALLER_KEY}",
    }
    body = b'{ "model": "m",\n  "messages": [] }'
    gateway.call(gzip.compress(body), headers=kept | dropped | WITH_KEY)

    playhead.replay()

    again = provider.requests[-1]
    assert again.body == body
    assert {name: again.headers[name] for name in kept | dropped if name in again.headers} == kept


def test_a_key_in_the_query_is_replaced_by_the_providers_own(project, provider, gateway):
    provider.replies(replies.gemini_reply("Hello"))
    gateway.call(GEMINI_REQUEST, f"/v1beta/models/m:generateContent?key={CALLER_KEY}")
    playhead.replay(model="bigger")
    assert provider.requests[-1].path == f"/v1beta/models/bigger:generateContent?key={KEY}"


def test_set_takes_json_or_text_and_nests_and_removes(project, provider, gateway):
    gateway.call(question(temperature=0.7, seed=1))
    values = ["temperature=0", "seed=null", "reasoning.effort=low", 'stop=["a=b"]', "service_tier=NaN"]
    project.json("replay", "last", *(f"--set={value}" for value in values))
    expected = question(temperature=0, reasoning={"effort": "low"}, stop=["a=b"], service_tier="NaN")
    assert provider.requests[-1].json == expected


def test_a_change_that_changes_nothing_keeps_the_bytes(provider, gateway):
    gateway.call(question(seed=1))
    playhead.replay(model="openai/m", set={"seed": 1})
    assert provider.requests[1].body == provider.requests[0].body


def test_another_provider_gets_its_own_key_and_no_account_headers(project, gateway, other, monkeypatch):
    gateway.call(question(), headers=WITH_KEY | {"openai-organization": "org-1"})
    project.configure(provider_table("local", f"{other.url}/v1", key="LOCAL_KEY"))
    assert "LOCAL_KEY is not set" in refusal(project, "--model", "local/meta/llama")

    monkeypatch.setenv("LOCAL_KEY", "key-of-local-77aa")
    found = comparison(project, "--model", "local/meta/llama")

    [sent] = other.requests
    assert (sent.json["model"], sent.headers["authorization"]) == ("meta/llama", "Bearer key-of-local-77aa")
    assert "openai-organization" not in sent.headers
    assert (found["same_provider"], found["path_changed"]) == (False, True)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("api", "called", "base", "expected"),
    [
        ("openai", "/p/bare/v1/chat/completions", "/api/v1", "/api/v1/chat/completions"),
        ("openai", "/p/bare/v1/chat/completions", "", "/v1/chat/completions"),
        ("openai", "/p/bare/openai/deployments/d/chat/completions?api-version=1", "/v1", "/v1/chat/completions"),
        ("anthropic", "/v1/messages?beta=true", "/anthropic", "/anthropic/v1/messages"),
        ("anthropic", "/v1/messages", "/v1", "/v1/messages"),
        (
            "gemini",
            "/v1beta/models/m:streamGenerateContent?alt=sse",
            "",
            "/v1beta/models/x:streamGenerateContent?alt=sse",
        ),
        ("gemini", "/v1/models/m:generateContent", "/v1beta", "/v1beta/models/x:generateContent"),
    ],
)
def test_the_path_suits_the_new_provider(project, provider, other, api, called, base, expected):
    project.configure(provider_table("bare", provider.url) + provider_table("new", other.url + base, api))
    with project.gateway() as gateway:
        gateway.call(question(), called)
    playhead.replay(model="new/x")
    assert [request.path for request in other.requests] == [expected]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["-n", "0"], "from 1 to 1000"),
        (["-n", "1001"], "from 1 to 1000"),
        (["--set", "temperature"], "KEY=VALUE"),
        (["--set", "a..b=1"], "names no parameter"),
        (["--set", "seed=1e999"], "cannot be sent as JSON"),
        (["--model", "openai/"], "names no model"),
        (["--model", "m\udcff"], "names no model"),
        (["--model", "opnai/m"], "Did you mean 'openai'?"),
        (["--prompt-file", "missing.md"], "Cannot read missing.md"),
        (["--edit", "absent", "b"], "does not hold"),
        (["--check", "contans:a"], "Did you mean 'contains'?"),
        (["--key", " "], "A key must be"),
    ],
)
def test_wrong_use_is_explained_and_sends_nothing(project, provider, gateway, args, advice):
    gateway.call(question())
    assert advice in refusal(project, *args)
    assert len(provider.requests) == 1


def test_a_value_that_is_not_json_is_a_clear_error(gateway):
    gateway.call(question())
    with pytest.raises(playhead.PlayheadError, match="cannot be sent as JSON"):
        playhead.replay(set={"seed": object()})


def test_a_body_that_is_not_json_is_replayed_but_not_changed(project, provider, gateway):
    gateway.call(b"not json")
    assert "cannot be changed" in refusal(project, "--set", "seed=1")
    playhead.replay()
    assert provider.requests[-1].body == b"not json"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("status", "body", "path", "reason"),
    [
        (401, question(), CHAT, "do_not_replay_fix_key_source"),
        (402, question(), CHAT, "do_not_replay_account_state"),
        (200, {"model": "m", "input": "Hi", "conversation": "conv_1"}, RESPONSES, "side effects"),
        (200, {"model": "m", "input": "Hi", "tools": [{"type": "mcp"}]}, RESPONSES, "MCP"),
        (200, question(f"My key is {CALLER_KEY}"), CHAT, "masked"),
    ],
)
def test_what_is_unsafe_is_sent_only_by_force(project, provider, gateway, status, body, path, reason):
    provider.replies(replies.responses_reply("Hello") if status == 200 else {"error": {"message": "No"}}, status)
    gateway.call(body, path, WITH_KEY)

    message = refusal(project)
    assert reason in message
    assert "--force" in message
    assert len(provider.requests) == 1

    project.json("replay", "last", "--force")
    assert len(provider.requests) == 2


def test_hazards_are_those_of_what_is_sent_and_mild_ones_are_hints(project, provider, gateway):
    provider.replies(replies.responses_reply("Hello"))
    gateway.call({"model": "m", "input": "Hi", "conversation": "c", "tools": [{"type": "web_search"}]}, RESPONSES)
    [hint] = comparison(project, "--set", "conversation=null")["hints"]
    assert "live data" in hint


def test_a_prompt_never_goes_to_another_base_url_unless_a_provider_is_named(project, provider, gateway, other):
    gateway.call(question())
    project.write("playhead.toml", provider_table("openai", f"{other.url}/v1"))

    for args in ([], ["--force"], ["--model", "bigger"]):
        assert f'base_url = "{provider.url}/v1" under [providers.openai]' in refusal(project, *args)
    assert other.requests == []

    playhead.replay(model="openai/m")
    assert len(other.requests) == 1


def test_a_local_model_named_by_a_variable_needs_that_variable_but_no_key(project, provider, other, monkeypatch):
    project.write("playhead.toml", "")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    with project.gateway() as gateway:
        gateway.call(question(), headers=WITH_KEY)
    assert comparison(project)["content_exact_match"]

    monkeypatch.setenv("OPENAI_BASE_URL", f"{other.url}/v1")
    assert f"set OPENAI_BASE_URL={provider.url}/v1" in refusal(project)


def test_a_provider_that_is_gone_is_named(project, provider):
    project.configure(provider_table("local", provider.url))
    with project.gateway() as gateway:
        gateway.call(question(), "/p/local/chat/completions")
    project.configure()
    assert "[providers.local]" in refusal(project)


def test_a_key_that_is_needed_must_be_set(project, provider, gateway, monkeypatch):
    gateway.call(question(), headers=WITH_KEY)
    monkeypatch.delenv("TEST_KEY")
    with pytest.raises(playhead.ReplayRefused, match="TEST_KEY is not set"):
        playhead.replay(force=True)
    assert len(provider.requests) == 1


def test_the_same_key_gives_the_stored_result_and_tops_it_up(project, provider, gateway, monkeypatch):
    gateway.call(question())
    first = project.json("replay", "last", "-n", 2, "--key", "k")
    more = project.json("replay", "last", "-n", 3, "--key", "k")
    assert more["replays"][:2] == first["replays"]
    assert more["summary"]["calls"] == 1

    monkeypatch.delenv("TEST_KEY")
    assert project.json("replay", "last", "-n", 3, "--key", "k")["replays"] == more["replays"]
    assert "choose a new key" in refusal(project, "--key", "k", "--set", "seed=1")
    assert len(provider.requests) == 4


def test_a_key_belongs_to_one_record_and_a_refusal_does_not_spend_it(project, provider, gateway):
    ids = [gateway.call(question()).id for _ in range(2)]
    refusal(project, "--key", "../k", "--model", "nowhere/m")
    assert [playhead.replay(record, key="../k").summary.calls for record in ids] == [1, 1]


def test_runs_that_share_a_key_pay_once(provider, gateway):
    gateway.call(question())
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: playhead.replay(n=2, key="k"), range(3)))
    assert len(provider.requests) == 3
    assert results[0].replays == results[1].replays == results[2].replays


def test_ctrl_c_keeps_the_calls_under_way_and_the_key_resumes(project, provider, gateway, caplog):
    gateway.call(question())
    all_under_way = threading.Barrier(4, action=_thread.interrupt_main)

    def answer_after_the_interrupt(request):
        all_under_way.wait(20)
        eventually(lambda: "Stopping" in caplog.text)
        request.reply(chat_reply("Hello"))

    provider.answer = answer_after_the_interrupt
    with pytest.raises(KeyboardInterrupt):
        playhead.replay(n=10, key="k")
    assert [record["outcome"] for record in project.ls("is:replay")] == ["ok"] * 4

    provider.says("Hello")
    summary = playhead.replay(n=10, key="k").summary
    assert (summary.replays, summary.calls, len(provider.requests)) == (10, 6, 11)


@pytest.mark.slow
def test_a_second_ctrl_c_abandons_the_call_and_the_key_sends_it_again(project, provider, gateway, caplog):
    gateway.call(question())

    def never_answer(request):
        _thread.interrupt_main()
        eventually(lambda: "Stopping" in caplog.text)
        _thread.interrupt_main()
        request.caller_left()

    provider.answer = never_answer
    with pytest.raises(KeyboardInterrupt):
        playhead.replay(key="k")
    assert [record["outcome"] for record in project.ls("is:replay")] == ["cancelled"]

    provider.says("Hello")
    assert playhead.replay(key="k").summary.exact_matches == 1


def test_replay_works_inside_an_event_loop_on_a_summary_and_reports_progress(gateway):
    gateway.call(question())
    reports = []

    async def notebook_cell():
        with playhead.open_store() as store:
            [record] = store.find(summary=True)
            return playhead.replay(record, n=3, store=store, progress=lambda *report: reports.append(report))

    assert asyncio.run(notebook_cell()).summary.exact_matches == 3
    assert reports[-1] == (3, 3)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("reply", "status", "degraded", "hint"),
    [
        ({"error": {"message": "Slow down", "code": "slow_down"}}, 429, True, "failed (429 slow_down): Slow down"),
        (chat_reply(""), 200, True, "is empty"),
        (chat_reply("You are", finish="length"), 200, True, "cut off"),
        (chat_reply("You are not eligible for a refund within 30 days."), 200, False, "a negation differs"),
        (chat_reply("You are eligible for a refund within 60 days."), 200, False, "a number differs"),
        (chat_reply("Yes.", model="m-2"), 200, False, "served model changed from m to m-2"),
        (chat_reply(None, tools=[("lookup", {})]), 200, False, "calls lookup, where the original called no tool"),
        (chat_reply("Yes."), 200, False, "Temperature is 0.7"),
    ],
)
def test_hints_say_what_to_look_at(project, provider, gateway, reply, status, degraded, hint):
    provider.says("You are eligible for a refund within 30 days.")
    gateway.call(question(temperature=0.7))
    provider.replies(reply, status)
    found = comparison(project)
    assert found["flagged_as_degraded"] is degraded
    assert hint in " ".join(found["hints"])


def test_a_provider_that_hangs_up_is_a_failed_replay_with_unknown_measures(project, provider, gateway):
    gateway.call(question())
    provider.answer = lambda request: request.hang_up()
    result = project.json("replay", "last")
    found = result["replays"][0]["comparison"]
    assert (found["content_length_delta"], found["levenshtein_distance"], found["same_tool_calls"]) == (None,) * 3
    assert (result["summary"]["errors"], result["summary"]["mean_latency_ms"]) == (1, None)
    assert "failed" in project.cli("replay", "last").stdout


def image_reply(data):
    content = {"role": "model", "parts": [{"inlineData": {"mimeType": "image/png", "data": data}}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("/v1/embeddings", replies.embeddings_reply([1, 0]), replies.embeddings_reply([0, 1])),
        ("/v1/models/m:generateContent", image_reply("AAAA"), image_reply("BBBB")),
    ],
)
def test_answers_without_words_are_compared_too(project, provider, gateway, path, old, new):
    provider.replies(old)
    gateway.call({"model": "m"}, path)
    assert comparison(project).items() >= {"content_exact_match": True, "hints": []}.items()
    provider.replies(new)
    hints = ["The answers hold different images, sound or vectors."]
    assert comparison(project).items() >= {"content_exact_match": False, "hints": hints}.items()


def test_people_get_a_headline_rows_and_a_word_diff_in_safe_text(project, provider, gateway):
    provider.says("Refunds take five days.")
    original = gateway.call(question()).id
    provider.says("Refunds take ten days. [bold]\x1b[2J")

    shown = project.cli("replay", "last", "-n", 2).stdout

    assert shown.startswith(f"2 replays of {original[:8]}: 0 the same as the original")
    assert all(record["id"][:8] in shown for record in project.ls("is:replay"))
    assert r"Refunds take [-five-]{+ten+} days.{+ [bold]\x1b[2J+}" in shown
    assert "\x1b" not in shown
    assert shown.count("Temperature is") == 1
    assert "turned off" in shown.partition("No similarity score.")[2]
