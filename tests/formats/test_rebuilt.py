"""Records that were written from another tool's account of a call."""

import json
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

import playhead
from playhead.conversation import (
    Answer,
    ApiError,
    Conversation,
    Media,
    Message,
    Other,
    Reasoning,
    Refusal,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from playhead.exchange import new_id
from playhead.formats.entries import Entry, FoundCall
from playhead.formats.importer import Importer
from playhead.formats.rebuild import rebuild_exchange
from playhead.record import Usage
from playhead.settings import load_settings
from playhead.wire.parse import read_exchange

from support.browser import browser, page  # noqa: F401
from support.project import KEY
from support.provider import Provider
from support.replies import anthropic_reply, gemini_reply, question

SAYS = "was rebuilt from otlp data, not captured. It lacks the system prompt and the exact bytes and headers."
ASKED = Conversation(model="m", messages=(Message("user", (Text("Where is my parcel?"),)),))
ANSWERED = Answer(parts=(Text("Hello"),), finish_reason="stop", usage=Usage(input_tokens=1000, output_tokens=500))
PRICE = '[[prices]]\nmodel = "m"\ninput = 1000\noutput = 2000\n'
PICTURE = Media(kind="image", media_type="image/png", data="AAAA")
AGENT = Conversation(
    model="m",
    messages=(
        Message("system", (Text("You track parcels."),)),
        Message("user", (Text("Où est-il ?"), PICTURE)),
        Message("assistant", (ToolCall(name="track", arguments={"id": 7}, id="c1"),)),
        Message("tool", (ToolResult(parts=(Text('{"in":"Lyon"}'),), call_id="c1"),)),
    ),
    tools=(Tool(name="track", parameters={"type": "object", "properties": {"id": {"type": "integer"}}}),),
    params={"temperature": 0.2},
)


def call(conversation=ASKED, answer=ANSWERED, **more):
    usual = {"id": new_id(), "format": "otlp", "provider": "openai", "started_us": time.time_ns() // 1000 - 10**6}
    usual["lacks"] = ["the system prompt"]
    return rebuild_exchange(settings=load_settings(), conversation=conversation, answer=answer, **usual | more)


def keep(*exchanges, live=False):
    with playhead.open_store() as store:
        intake = Importer(store, live=live)
        intake.take([FoundCall(exchange, Entry(None, "spans", lambda _: 1)) for exchange in exchanges])
        assert intake.result().imported == len(exchanges)
    return exchanges[0].id


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("provider_name", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize(
    ("reason", "outcome"),
    [("error", "error"), ("malformed_function_call", "error"), ("CONTINUATION", "interrupted"), ("other", "ok")],
)
def test_a_finish_reason_that_reports_a_failure_survives_rebuilding(project, provider_name, reason, outcome):
    record = read_exchange(call(answer=replace(ANSWERED, finish_reason=reason), provider=provider_name)).record
    assert (record.outcome, record.response.text, record.response.finish_reason) == (outcome, "Hello", reason)


@pytest.mark.parametrize(
    ("place", "provider_name", "api"),
    [
        ({"provider": "OpenAI"}, "openai", "openai-chat"),
        ({"api": "openai-responses"}, "openai", "openai-responses"),
        ({"provider": "ChatAnthropic"}, "anthropic", "anthropic-messages"),
        ({"provider": "gcp.gemini"}, "gemini", "gemini"),
        ({"provider": "aws.bedrock"}, "aws", "openai-chat"),
        ({"url": "https://openrouter.example/api/v1"}, "openrouter", "openai-chat"),
    ],
)
def test_a_rebuilt_call_reads_back_as_it_was_told(project, place, provider_name, api):
    usage = Usage(input_tokens=90, output_tokens=30, cache_read_tokens=50, reasoning_tokens=10, estimated=False)
    parts = (Reasoning("Hm."), Text("Near."), ToolCall(name="track", arguments={"id": 8}, id="c2"))
    told = Answer(id="r1", model="m-1", parts=parts, finish_reason="tool_calls", usage=usage)

    conversation, answer, record = read_exchange(call(AGENT, told, **place))

    assert (record.execution.provider, record.api, record.outcome) == (provider_name, api, "ok")
    assert conversation.messages[:2] == AGENT.messages[:2]
    assert conversation.messages[2].parts[0].arguments == {"id": 7}
    assert conversation.messages[3].parts[0].parts == AGENT.messages[3].parts[0].parts
    assert (conversation.tools, conversation.params) == (AGENT.tools, AGENT.params)
    assert (answer.id, answer.model, answer.stop, answer.usage) == ("r1", "m-1", "tool_calls", usage)
    assert replace(record.response, finish_reason="tool_calls") == told.as_response()


@pytest.mark.parametrize("name", ["anthropic", "gemini"])
@pytest.mark.parametrize(
    "change",
    [
        {"messages": (Message("tool", (ToolResult(parts=(Text("answers no call"),), call_id="x"),)),)},
        {"messages": (Message("user", (Other("hologram", {"type": "hologram"}),)),)},
        {"messages": (*ASKED.messages, Message("system", (Text("Late."),)))},
        {"messages": (*ASKED.messages, Message("assistant", (Reasoning("Hm."), Text("Yes"))))},
        {"params": {"temperature": 7, "n": 3}},
        {"tools": (Tool(name="no spaces allowed"),)},
    ],
)
def test_what_a_providers_api_cannot_hold_is_kept_in_openais_shape(project, name, change):
    told = replace(ASKED, **change)
    conversation, _, record = read_exchange(call(told, provider=name))
    assert (conversation, record.api, record.execution.provider) == (told, "openai-chat", name)


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini"])
def test_nothing_unknown_is_filled_in(project, name):
    record = read_exchange(call(answer=Answer(parts=(Text("Hi"),)), provider=name)).record
    assert (record.usage, record.execution.params, record.execution.served_model) == (Usage(), {}, None)
    assert (record.request_id, record.response.finish_reason) == (None, None)
    assert "the provider's token counts" in record.source.lacks

    half = Answer(parts=(Refusal("No."),), usage=Usage(input_tokens=5))
    record = read_exchange(call(answer=half, provider=name)).record
    assert (record.usage, record.response.refusal) == (Usage(input_tokens=5), "No.")


@pytest.mark.parametrize("url", ["api.example", "http://host:port/v1", "http://[", "grpc://host"])
def test_an_address_that_is_not_whole_costs_no_call(project, url):
    exchange = call(url=url)
    assert (exchange.provider, exchange.base_url) == ("openai", "")


def test_embeddings_and_errors_are_rebuilt(project):
    asked = replace(ASKED, model="text-embedding-3-small")
    conversation, _, record = read_exchange(call(asked, Answer(usage=Usage(input_tokens=4)), provider=None))
    assert (conversation, record.api, record.execution.provider) == (asked, "openai-embeddings", "openai")
    assert record.usage == Usage(input_tokens=4, estimated=False)

    for message, status in [("Error code: 429 - slow down", 429), ("It timed out", None)]:
        failed = Answer(error=ApiError(code="Boom", message=message))
        record = read_exchange(call(answer=failed, provider="anthropic")).record
        assert (record.outcome, record.status) == ("error", status)
        assert (record.error_code, record.error_message) == ("Boom", message)


@pytest.mark.slow
def test_text_that_was_not_kept_is_neither_counted_nor_scored_nor_compared(project, provider):
    project.configure(PRICE)
    silent, mute = call(Conversation(model="m"), Answer()), call(answer=Answer())
    keep(silent, mute)

    record = project.json("show", silent.id)
    assert (record["usage"]["input_tokens"], record["usage"]["output_tokens"]) == (None, None)
    assert (record["cost"]["usd"], record["response"]["text"], record["evaluation"]["scores"]) == (None, None, [])
    with pytest.raises(playhead.PlayheadError, match="lacks the prompt"):
        playhead.replay(silent.id, force=True)
    assert provider.requests == []
    assert playhead.replay(mute.id).replays[0].comparison.content_exact_match is None
    assert "lacks the answer, so nothing says" in " ".join(playhead.explain(mute.id).notes)
    assert playhead.explain(mute.id, check="contains:Hello").arms[0].rate == 1


@pytest.mark.slow
def test_every_command_says_that_a_record_was_rebuilt(project):
    id = keep(call())
    assert project.json("show", id)["source"]["rebuilt"] is True
    assert SAYS in words(project.cli("show", id).stdout)
    raw = project.cli("show", id, "--raw", "request")
    assert (json.loads(raw.stdout)["model"], SAYS in raw.stderr) == ("m", True)
    assert SAYS in project.cli("audit", id, "--to", "-").stdout
    assert SAYS in project.json("audit", id)["caveat"]
    assert SAYS in words(project.cli("replay", id).stdout)
    assert SAYS in words(project.cli("diff", id, project.ls("is:replay")[0]["id"]).stdout)
    assert SAYS in project.cli("share", id).stderr
    assert SAYS in project.json("promote", id, "--to", "kept")["warnings"][0]
    assert SAYS in words(project.cli("test", "kept").stdout)


@pytest.mark.slow
def test_experiments_repeat_that_a_record_was_rebuilt(project):
    id = keep(call())
    for command in (("explain", id, "--check", "contains:Hello"), ("impact", "is:rebuilt", "--set", "seed=1")):
        assert SAYS in words(project.cli(*command).stdout)
        assert SAYS in " ".join(project.json(*command)["notes"])


@pytest.mark.slow
def test_the_page_says_that_a_record_was_rebuilt(gateway, page):  # noqa: F811
    page.goto(f"{gateway.url}/records/{keep(call())}")
    assert page.get_by_text(SAYS).inner_text() == f"This record {SAYS}"
    assert gateway.get("/api/records/last/curl").json["key_variable"] == "TEST_KEY"


@pytest.mark.slow
def test_a_fixture_keeps_its_source_through_another_import(project):
    exchange = call()
    (file,) = playhead.promote(keep(exchange)).files
    project.configure('[store]\npath = "second"\n')
    playhead.import_records(file)
    with playhead.open_store() as store:
        assert store.get(exchange.id).source == exchange.source


def test_a_shared_fixture_repeats_no_words_of_the_file(project):
    shared = playhead.share(keep(call(format="acme-secret", lacks=["the notes on Jane Doe"])))
    assert (shared.source.format, shared.source.lacks[0], shared.request_bytes) == ("other", "other details", None)
    assert playhead.check_shared(shared) == []


def test_filters_find_records_by_their_source(project):
    exact = call(format="har")
    exact = replace(exact, source=replace(exact.source, rebuilt=False))
    filed, posted = keep(call(), exact), keep(call(), live=True)
    own = keep(replace(call(), source=None))
    for term, ids in {
        "is:imported": {filed, exact.id},
        "is:rebuilt": {filed, posted},
        "source:HAR": {exact.id},
        "not:source:otlp": {exact.id, own},
    }.items():
        with playhead.open_store() as store:
            assert {record.id for record in store.find(term)} == ids, term


@pytest.mark.parametrize(
    ("name", "params", "reply", "path"),
    [
        ("anthropic", {}, anthropic_reply, "/v1/messages"),
        ("anthropic", {"seed": 1}, anthropic_reply, "/v1/messages"),
        ("gemini", {}, gemini_reply, "/v1beta/models/m:generateContent"),
    ],
)
@pytest.mark.slow
def test_a_replay_goes_to_the_configured_provider_of_its_name(project, provider, name, params, reply, path):
    provider.replies(reply("Hello"))
    result = playhead.replay(keep(call(replace(ASKED, params=params), provider=name)))
    (sent,) = provider.requests
    assert (sent.path, KEY in sent.headers.values(), result.summary.exact_matches) == (path, True, 1)
    if name == "anthropic":
        assert (sent.json["max_tokens"], sent.headers["anthropic-version"]) == (4096, "2023-06-01")
        assert "4096, which is not a recorded value" in " ".join(result.replays[0].comparison.hints)


@pytest.mark.slow
def test_no_key_goes_to_an_address_or_a_path_that_a_file_names(project, provider):
    with Provider() as other:
        elsewhere = keep(call(url=f"{other.url}/v1/chat/completions"))
        with pytest.raises(playhead.PlayheadError, match="model='PROVIDER/MODEL'"):
            playhead.replay(elsewhere)
        playhead.replay(elsewhere, model="openai/m")
        playhead.replay(keep(replace(call(), base_url=other.url)))
        for path in ("/../files/chat/completions", "/files", "x/chat/completions"):
            playhead.replay(keep(replace(call(), base_url=f"{provider.url}/v1", path=path, source=None)))
        assert other.requests == []
    assert [sent.path for sent in provider.requests] == ["/v1/chat/completions"] * 5


@pytest.mark.parametrize(
    ("told", "name", "cause"), [(ASKED, None, "provider"), (replace(ASKED, model=None), "openai", "model")]
)
@pytest.mark.slow
def test_a_replay_asks_for_what_the_record_does_not_say(project, provider, told, name, cause):
    id = keep(call(told, provider=name))
    with pytest.raises(playhead.PlayheadError, match=f"does not say which {cause}.*model='PROVIDER/MODEL'"):
        playhead.replay(id)
    playhead.replay(id, model="openai/other")
    assert [sent.json["model"] for sent in provider.requests] == ["other"]


@pytest.mark.slow
def test_a_budget_counts_calls_reported_live_and_no_import(project):
    project.configure(f'{PRICE}[[budgets]]\nlimit_usd = 1.5\nperiod = "day"\naction = "block"\n')
    assert project.json("show", keep(call()))["cost"]["usd"] == "2"
    with project.gateway() as gateway:
        assert gateway.call(question()).status == 200
        keep(call(started_us=time.time_ns() // 1000), live=True)
        assert gateway.call(question()).status == 402


@pytest.mark.slow
@pytest.mark.parametrize("live", [False, True])
def test_an_alert_watches_calls_reported_live_and_no_import(project, live):
    project.configure('[[alerts]]\nname = "all"\nwatch = ["errors"]\n')
    earlier = round(datetime.now(UTC).timestamp() - 3 * 3600) * 10**6
    keep(*[call(started_us=earlier) for _ in range(40)], live=True)
    keep(*[call(answer=Answer(), status=500) for _ in range(40)], live=live)
    assert ("error rate" in project.cli("alerts", "check", "--json").stdout) is live
