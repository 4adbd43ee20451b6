"""Costs that a provider states, and charges beside a call's own tokens."""

import pytest

from support.project import CHAT
from support.replies import anthropic_reply, chat_reply, gemini_reply, question, responses_reply

MESSAGES, RESPONSES, GEMINI = "/v1/messages", "/v1/responses", "/v1beta/models/m:generateContent"
MINI = "gpt-4o-mini"
IMAGE = {"type": "image_generation_call", "status": "completed", "result": "AAAA"}
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}


def price(model, input, output, **rates):
    rows = {"input": input, "output": output} | rates
    return f'[[prices]]\nmodel = "{model}"\n' + "".join(f"{key} = {value}\n" for key, value in rows.items())


def chat(model=MINI, **usage):
    reply = chat_reply("Hi", model=model, usage=(1000, 100))
    return reply | {"usage": reply["usage"] | usage}


def step(kind, model, sent, written):
    return {"type": kind, "model": model, "input_tokens": sent, "output_tokens": written}


def claude(*steps, model="small", **more):
    usage = {"input_tokens": 1000, "output_tokens": 200, "iterations": list(steps)}
    return anthropic_reply("Hi", model=model) | {"usage": usage | more}


def responses(*items, model="small", **fields):
    reply = responses_reply("Hi", model=model)
    return (
        reply | {"output": [*items, *reply["output"]], "usage": {"input_tokens": 1000, "output_tokens": 200}} | fields
    )


PRICES = price("small", 1, 5, web_search=10) + price("big", 10, 50) + price("painter", 5, 10, output_image=40)
ADVISED = claude(step("message", None, 1000, 200), step("advisor_message", "big", 10_000, 1000))


@pytest.fixture
def costs(project, provider):
    """The cost of each reply, which is a body or a body with its path."""

    def call(settings, *replies, **request):
        project.configure(settings)
        found = []
        with project.gateway() as gateway:
            for each in replies:
                reply, path = each if isinstance(each, tuple) else (each, CHAT)
                provider.replies(reply)
                found.append(gateway.call(question(model="unlisted", **request), path).id)
            return [gateway.record(id)["cost"] | {"id": id} for id in found]

    return call


def amounts(costs):
    return [each["usd"] for each in costs]


def test_a_stated_cost_wins_over_the_bundled_table(costs):
    upstream = {"upstream_inference_cost": 0.04}
    cases = [
        (chat(cost=0.0123), "0.0123"),
        (chat("unlisted", cost=4e-05), "0.00004"),
        (chat(cost=0, is_byok=False), "0"),
        (chat(cost=0.04, cost_details=upstream), "0.04"),
        (chat(cost=0.002, is_byok=True, cost_details=upstream), "0.042"),
        (chat(cost=0, cost_details=upstream), "0.04"),
        (chat("unlisted", cost=0, is_byok=True), None),
        (chat(cost_in_usd_ticks=1_234_500), "0.00012345"),
        (chat(cost={"request_cost": 0.005, "total_cost": 0.006}), "0.006"),
        (chat(estimated_cost=0.5), "0.5"),
        ((claude(cost=0.25), MESSAGES), "0.25"),
        *[(chat(cost=bad), "0.00021") for bad in (-1, True, "NaN", "free", 1e300, [1], None)],
    ]
    found = costs("", *[reply for reply, _ in cases])
    assert amounts(found) == [usd for _, usd in cases]
    assert (found[0]["stated"], found[0]["price_row"], "stated" in found[-1]) == (True, None, False)


def test_ones_own_price_wins_over_a_stated_cost_unless_it_is_incomplete(costs, project):
    searched = chat("big", cost=0.5, server_tool_use_details={"web_search_requests": 1})
    found = costs(PRICES, chat("big", cost=0.5), searched)
    assert amounts(found) == ["0.015", "0.5"]
    assert "as the provider stated" in project.cli("show", found[1]["id"]).stdout


def test_an_advisor_is_charged_at_its_own_price_which_reindexing_keeps(costs, project):
    [cost] = costs(PRICES, (ADVISED, MESSAGES))
    [extra] = cost["extras"]
    assert (cost["usd"], extra["model"], extra["usd"]) == ("0.152", "big", "0.15")
    project.configure(price("big", 99, 99))
    project.cli("reindex")
    project.cli("verify")
    assert project.json("show", cost["id"])["cost"]["usd"] == "0.152"
    assert "plus advisor by big: $0.15" in project.cli("show", cost["id"]).stdout


def test_an_advisor_with_no_price_leaves_the_cost_unknown(costs, project):
    [cost] = costs(price("small", 1, 5), (ADVISED, MESSAGES))
    assert cost["usd"] is None
    assert "no price or no count: advisor" in project.cli("show", cost["id"]).stdout


def test_a_declined_attempt_is_charged_unless_it_was_free(costs):
    def fallen(written, category):
        reply = claude(step("message", "big", 1000, written), step("fallback_message", "small", 1000, 200), model="big")
        block = {"type": "fallback", "from": {"model": "big"}, "trigger": {"category": category}}
        return reply | {"content": [block, *reply["content"]]}, MESSAGES

    assert amounts(costs(PRICES, fallen(0, "cyber"), fallen(0, "bio"), fallen(100, "cyber"))) == [
        "0.002",
        "0.012",
        "0.017",
    ]


def test_hosted_tools_are_priced_or_leave_the_cost_unknown(costs):
    tools = [{"type": "image_generation", "model": "painter"}]
    painted = {"image_gen": {"input_tokens": 200, "output_tokens": 1000}}
    found = costs(
        PRICES,
        (responses(IMAGE, tools=tools, tool_usage=painted), RESPONSES),
        (responses(IMAGE, tools=tools), RESPONSES),
        (responses(tools=tools, tool_usage={"image_gen": {"input_tokens": 0, "output_tokens": 0}}), RESPONSES),
        (responses(SEARCH, tool_usage={"web_search": {"num_requests": 3}}), RESPONSES),
        (responses({"type": "x_search_call"}), RESPONSES),
        (responses({"type": "code_interpreter_call"}), RESPONSES),
    )
    assert amounts(found) == ["0.043", None, "0.002", "0.032", "0.012", "0.002"]
    assert [(each["name"], each["usd"]) for each in found[-1]["extras"]] == [("container time", None)]


def test_searches_in_a_chat_call_are_charged(costs):
    groq = chat("small")
    groq["choices"][0]["message"]["executed_tools"] = [{"index": 0, "type": "browser_search"}]
    found = costs(
        PRICES + price("gpt-5-search-api", 1, 5, web_search=25),
        chat("gpt-5-search-api-2025-10-14"),
        chat("gpt-4o-search-preview"),
        chat("small", plugins={"search": {"count": 2}}),
        groq,
    )
    assert amounts(found) == ["0.0265", None, "0.0215", "0.0115"]


def test_an_image_is_never_priced_as_text(costs):
    def painted(model, **usage):
        reply = gemini_reply("Hi", model=model)
        reply["candidates"][0]["content"]["parts"] = [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]
        return reply | {"usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 1000} | usage}, GEMINI

    counted = {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1000}]}
    unrated = chat("gpt-5-image", completion_tokens_details={"image_tokens": 90})
    found = costs(PRICES, painted("painter", **counted), painted("painter"), painted("small"), unrated)
    assert amounts(found) == ["0.04", None, "0.005", None]


def test_surcharges_that_the_bundled_table_lacks(costs):
    found = costs(
        "",
        *[(claude(model="claude-haiku-4-5", inference_geo=geo), MESSAGES) for geo in ("global", "us")],
        chat("gpt-3.5-turbo") | {"service_tier": "priority"},
        (responses(SEARCH, model="gpt-4o"), RESPONSES),
        tools=[{"type": "web_search_preview"}],
    )
    assert amounts(found) == ["0.002", "0.0022", None, "0.0295"]
