"""What calls through the gateway cost."""

import pytest

from support.project import CHAT, eventually
from support.replies import (
    anthropic_reply,
    anthropic_stream,
    chat_reply,
    embeddings_reply,
    gemini_reply,
    question,
    responses_reply,
)

MESSAGES = "/v1/messages"
GEMINI = "/v1beta/models/m:generateContent"


def price(model="m", **keys):
    lines = [f"{key} = {value}" for key, value in ({"input": 2, "output": 10} | keys).items()]
    return "\n".join(["[[prices]]", f'model = "{model}"', *lines, ""])


def chat(model="m", sent=1000, written=100, **details):
    reply = chat_reply("Hi", model=model, usage=(sent, written))
    return reply | {"usage": reply["usage"] | details}


def anthropic(model="m", **usage):
    return anthropic_reply("Hi", model=model) | {"usage": usage}


def gemini(model="m", **usage):
    return gemini_reply("Hi", model=model) | {"usageMetadata": usage}


@pytest.fixture
def recorded(project, provider):
    def call(settings, reply=None, path=CHAT, **request):
        project.configure(settings)
        if reply:
            provider.replies(reply)
        with project.gateway() as gateway:
            return project.json("show", gateway.call(question(**request), path).id)

    return call


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        (CHAT, chat(prompt_tokens_details={"cached_tokens": 800})),
        (MESSAGES, anthropic(input_tokens=200, cache_read_input_tokens=800, output_tokens=100)),
        (GEMINI, gemini(promptTokenCount=1000, cachedContentTokenCount=800, candidatesTokenCount=100)),
    ],
)
def test_cached_tokens_are_charged_once(recorded, path, reply):
    record = recorded(price(cache_read=0.2), reply, path)
    assert (record["usage"]["input_tokens"], record["usage"]["cache_read_tokens"]) == (1000, 800)
    assert record["cost"]["usd"] == "0.00156"


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        (CHAT, chat(sent=0, written=500, completion_tokens_details={"reasoning_tokens": 400})),
        (GEMINI, gemini(promptTokenCount=0, candidatesTokenCount=100, thoughtsTokenCount=400)),
    ],
)
def test_reasoning_is_charged_once(recorded, path, reply):
    assert recorded(price(), reply, path)["cost"]["usd"] == "0.005"


@pytest.mark.parametrize(("written", "usd", "above"), [(240_000, "1.86", 200_000), (190_000, "0.7425", None)])
def test_a_long_context_raises_the_rate_of_every_token(recorded, written, usd, above):
    settings = price(input=3, cache_write=3.75, tiers="[{above_tokens = 200_000, input = 6, cache_write = 7.50}]")
    reply = anthropic(input_tokens=10_000, cache_creation_input_tokens=written, output_tokens=0)
    cost = recorded(settings, reply, MESSAGES)["cost"]
    assert (cost["usd"], cost["price_row"]["above_tokens"]) == (usd, above)


@pytest.mark.parametrize(("served", "usd"), [("default", "0.003"), ("priority", "0.005")])
def test_the_service_tier_is_the_one_in_the_reply(recorded, served, usd):
    settings = price(service_tier='"priority"', input=4) + price()
    assert recorded(settings, chat() | {"service_tier": served}, service_tier="priority")["cost"]["usd"] == usd


def test_hour_long_cache_writes_and_searches_have_their_own_rates(recorded):
    reply = anthropic(
        input_tokens=0,
        output_tokens=0,
        cache_creation_input_tokens=3000,
        cache_creation={"ephemeral_1h_input_tokens": 1000},
        server_tool_use={"web_search_requests": 2},
    )
    assert recorded(price(cache_write=3, cache_write_1h=5, web_search=10), reply, MESSAGES)["cost"]["usd"] == "0.031"


@pytest.mark.parametrize(("model", "usd"), [("gemini-2.5-flash", "0.01"), ("gemini-3-flash", "0.02")])
def test_search_grounding_is_charged_by_the_call_or_by_the_query(recorded, model, usd):
    reply = gemini(model, promptTokenCount=0)
    reply["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["rain", "", "snow", "rain"]}
    assert recorded(price(model, web_search=10), reply, GEMINI)["cost"]["usd"] == usd


@pytest.mark.parametrize(("rate", "usd"), [({}, None), ({"web_search": 0}, "0.002")])
def test_searches_with_no_rate_leave_the_cost_unknown(recorded, rate, usd):
    reply = anthropic(input_tokens=1000, output_tokens=0, server_tool_use={"web_search_requests": 2})
    assert recorded(price(**rate), reply, MESSAGES)["cost"]["usd"] == usd


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("settings", "reply", "usd"),
    [
        (price(), chat(prompt_tokens_details={"cached_tokens": 800}), "0.003"),
        (price(cache_read=1), chat(prompt_tokens_details={"cached_tokens": 5000}), "0.002"),
        (price(input_audio=40), chat(prompt_tokens_details={"audio_tokens": 500}), "0.022"),
        (price(input=0, output=0), chat(), "0"),
        (price(input=0.15), chat(sent=1, written=0), "0.00000015"),
        (price(input=100), chat(sent=1_000_000, written=0), "100"),
        (price(input='"$1.50"', output='"0,1"'), chat(), "0.00151"),
        (price("M"), chat("m-2026-11-02"), "0.003"),
        (price(effective="2020-01-01") + price(input=9, effective="2999-01-01"), chat(), "0.003"),
        (price(effective='"3 Feb 2021"') + price(input=9, effective="2020-01-01"), chat(), "0.003"),
        (price(provider='"openai"') + price(input=9, effective="2020-01-01"), chat(), "0.003"),
        (price(provider='"anthropic"'), chat(), None),
        (price(account_group='"vip"'), chat(), None),
        (price(), chat("gpt-4o-mini"), "0.003"),
        (price() + price("served", input=4), chat("served"), "0.005"),
        ('[[prices]]\nmodel = "m"\ninput = 1\n', chat(), None),
    ],
)
def test_the_right_row_gives_an_exact_amount(recorded, settings, reply, usd):
    assert recorded(settings, reply)["cost"]["usd"] == usd


def test_a_neighbours_price_is_not_borrowed(recorded):
    cost = recorded(price("big"), chat("big-mini"), model="big-mini")["cost"]
    assert (cost["usd"], cost["price_row"]) == (None, None)
    assert cost["pricing_snapshot_id"]


def test_a_record_pins_its_row_account_and_dates(recorded, provider):
    settings = (
        f'[providers.reseller]\napi = "openai"\nbase_url = "{provider.url}"\n'
        'account_group = "vip"\nprice_multiplier = 1.1\n'
        + price(account_group='"vip"', effective="2020-08-27", checked="2020-09-10", source='"https://x.example"')
        + price(input=9)
    )
    cost = recorded(settings, chat(), "/p/reseller/chat/completions")["cost"]
    assert cost.pop("pricing_snapshot_id")
    assert cost == {
        "usd": "0.0033",
        "pricing_checked_date": "2020-09-10",
        "model_price_effective_date": "2020-08-27",
        "price_row": {
            "model": "m",
            "provider": None,
            "rates": {"input": "2", "output": "10"},
            "multiplier": "1.1",
            "account_group": "vip",
            "service_tier": None,
            "above_tokens": None,
            "origin": "settings",
            "source": "https://x.example",
            "version": None,
        },
    }


def test_a_built_in_provider_behind_a_proxy_keeps_its_bundled_prices(recorded):
    cost = recorded("", chat("gpt-4o-mini-2024-07-18"), model="gpt-4o-mini")["cost"]
    assert (cost["usd"], cost["price_row"]["model"], cost["price_row"]["origin"]) == (
        "0.00021",
        "gpt-4o-mini",
        "bundled",
    )


def test_embeddings_need_no_output_price(recorded):
    record = recorded('[[prices]]\nmodel = "m"\ninput = 1\n', embeddings_reply([1.0]), "/v1/embeddings", input="Hi")
    assert record["cost"]["usd"] == "0.000004"


def test_fetching_a_response_again_costs_nothing(project, provider):
    project.configure(price())
    provider.replies(responses_reply("Hi"))
    with project.gateway() as gateway:
        gateway.call({"model": "m", "input": "Hi"}, "/v1/responses")
        assert [gateway.get("/p/openai/responses/resp_1").status for _ in range(2)] == [200, 200]
    assert [record["cost"]["usd"] for record in project.ls()] == ["0.00014"]


def test_missing_usage_is_estimated_and_marked(recorded):
    record = recorded(price(), chat_reply("word" * 100, usage=None), text="語" * 100)
    usage = record["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["estimated"]) == (89, 100, True)
    assert record["cost"]["usd"] == "0.001178"


def test_a_broken_stream_keeps_reported_input_and_estimates_output(recorded, provider):
    provider.streams(anthropic_stream("word" * 50)[:3])
    record = recorded(price(), path=MESSAGES, stream=True)
    usage = record["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["estimated"]) == (20, 50, True)
    assert (record["outcome"], record["cost"]["usd"]) == ("interrupted", "0.00054")


def test_a_failed_call_has_no_cost_and_no_usage(recorded, provider):
    provider.replies({"error": {"message": "No"}}, 500)
    record = recorded(price())
    assert (record["cost"]["usd"], record["usage"]["input_tokens"]) == (None, None)


def test_a_price_edit_never_changes_an_earlier_record(recorded, project):
    before = recorded(price(), chat())
    after = recorded(price(input=4), chat())
    assert (before["cost"]["usd"], after["cost"]["usd"]) == ("0.003", "0.005")
    assert before["cost"]["pricing_snapshot_id"] != after["cost"]["pricing_snapshot_id"]
    project.cli("reindex")
    assert [project.json("show", each["id"])["cost"] for each in (before, after)] == [before["cost"], after["cost"]]


def test_a_running_gateway_picks_up_an_imported_list(project, provider, gateway):
    provider.replies(chat())
    first = gateway.call(question()).id
    project.cli("prices", "import", project.write("list.csv", "model,provider,input,output\nm,Maker,2,10\n"))
    assert eventually(lambda: gateway.record(gateway.call(question()).id)["cost"]["usd"]) == "0.003"
    assert gateway.record(first)["cost"]["usd"] is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (price(input=-1), "prices[0].input: '-1' is not a price"),
        (price(input="nan"), "is not a price"),
        (price(input="true"), "is not a price"),
        (price(output='"€2"'), "is not in US dollars"),
        (price(input='"1,234"'), "could mean 1.234 or 1234"),
        (price(effective='"01/02/2026"'), "more than one date"),
        (price(effective='"today"'), "is not a date"),
        (price(cache_reed=1), "Did you mean 'cache_read'?"),
        (price("gpt-*"), "whole name of one model"),
    ],
)
def test_a_bad_price_is_refused_by_name(project, settings, message):
    project.configure(settings)
    assert message in project.cli("prices", "ls", expect=2).stderr
