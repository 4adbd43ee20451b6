"""Replays under another route, API or prompt."""

import json

import pytest

import playhead

from support.provider import Provider
from support.replies import anthropic_reply, question

SUPPORT = "---\nversion: v1\nmodel: m\ntemperature: 0.2\n---\nsystem:\nQuote the policy.\nuser:\n{{ question }}\n"
FROM_REGISTRY = {"playhead": {"prompt": "support", "variables": {"question": "Refund? {{ x }}"}}}
DOWN = {"error": {"message": "Down"}}, 503


@pytest.fixture
def spare():
    with Provider() as server:
        yield server


@pytest.fixture
def route(project, provider, spare):
    def configure(*targets, providers=("main", "spare"), main=""):
        urls = {"main": f'"{provider.url}"\n{main}', "spare": f'"{spare.url}"'}
        tables = "".join(f'[providers.{name}]\napi = "openai"\nbase_url = {urls[name]}\n' for name in providers)
        project.configure(tables + (f"[routes.smart]\ntargets = {list(targets)}\n" if targets else ""))

    return configure


def record(project, body):
    with project.gateway() as gateway:
        return gateway.call(body).id


def replayed(project, *args):
    """The one replay's comparison and record."""
    [replay] = project.json("replay", "last", *args)["replays"]
    return replay["comparison"], project.json("show", replay["id"])


def refusal(project, *args):
    return project.cli("replay", "last", *args, expect=2).stderr


def texts(request):
    return [message["content"] for message in request.json["messages"]]


def test_the_original_target_comes_first_then_the_route_as_it_is_today(project, provider, spare, route):
    route("main/big")
    record(project, question(model="smart"))
    route("spare/small")

    comparison, replay = replayed(project)
    assert not comparison["path_changed"]
    assert replay["execution"].items() >= {"routing_reason": "original", "requested_model": "smart"}.items()
    assert spare.requests == []

    provider.replies(*DOWN)
    result = project.json("replay", "last")
    comparison = result["replays"][0]["comparison"]
    assert (comparison["path_changed"], result["summary"]["calls"]) == (True, 2)
    assert "The call went to spare/small by the route smart, and the original to main/big." in comparison["hints"]


def test_a_provider_that_is_gone_leaves_the_route_and_then_nowhere_to_go(project, spare, route):
    route("main/big")
    record(project, question(model="smart"))

    route("spare/small", providers=["spare"])
    assert replayed(project)[0]["path_changed"]
    assert spare.requests[0].json["model"] == "small"

    route(providers=["spare"])
    assert "nowhere to go: its route 'smart' is gone" in refusal(project)


def test_a_provider_without_its_key_leaves_the_route(project, provider, route, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", "key-of-main-88bb")
    route("main/big", main='api_key_env = "MAIN_KEY"')
    record(project, question(model="smart"))
    monkeypatch.delenv("MAIN_KEY")
    assert "nowhere to go" in refusal(project)

    route("spare/small", main='api_key_env = "MAIN_KEY"')
    assert replayed(project)[1]["execution"]["provider"] == "spare"
    assert len(provider.requests) == 1


def test_a_routed_call_that_a_budget_blocked_is_replayed_by_its_route_alone(project, provider, spare, route):
    route("spare/small")
    settings = (project.path / "playhead.toml").read_text(encoding="utf-8")
    project.write("playhead.toml", settings + '[[budgets]]\nlimit_usd = 0\nperiod = "day"\n')
    record(project, question(model="smart"))

    route()
    assert "nowhere to go" in refusal(project)
    route("spare/small")
    replayed(project)

    assert (provider.requests, spare.requests[0].json["model"]) == ([], "small")


def test_model_may_name_a_route(project, route):
    route("spare/small")
    record(project, question())
    execution = replayed(project, "--model", "smart")[1]["execution"]
    assert (execution["requested_model"], execution["provider"]) == ("smart", "spare")


def test_model_may_speak_another_api_and_hints_list_what_was_dropped(project, provider):
    record(project, question(system="Be brief.", seed=7))
    provider.replies(anthropic_reply("Hello"))

    comparison, replay = replayed(project, "--model", "anthropic/claude")

    assert (provider.requests[-1].path, replay["api"]) == ("/v1/messages", "anthropic-messages")
    assert comparison["content_exact_match"]
    assert any("dropped" in hint and "seed" in hint for hint in comparison["hints"])


def test_what_cannot_be_translated_is_refused(project, provider, gateway):
    gateway.call({"model": "m", "input": "Hi"}, "/v1/embeddings")
    with pytest.raises(playhead.ReplayRefused, match="No target can take"):
        playhead.replay(model="anthropic/claude")
    assert len(provider.requests) == 1


def test_a_prompt_file_is_rendered_with_the_records_variables(project, provider):
    project.write("prompts/support.md", SUPPORT)
    original = record(project, FROM_REGISTRY)
    assert replayed(project)[1]["prompt"] == project.json("show", original)["prompt"]
    draft = "---\nversion: v2\nmodel: big\ntemperature: 0\n---\nsystem:\nBe brief.\nuser:\nQ: {{ question }}\n"

    _, replay = replayed(project, "--prompt-file", project.write("draft.md", draft))

    sent = provider.requests[-1]
    assert texts(sent) == ["Be brief.", "Q: Refund? {{ x }}"]
    assert (sent.json["model"], sent.json["temperature"]) == ("big", 0)
    assert (replay["prompt"]["name"], replay["prompt"]["version"]) == ("support", "v2")
    (project.path / "draft.md").unlink()
    shown = project.cli("diff", original, replay["id"]).stdout
    assert 'prompt.version: [-"v1"-]{+"v2"+}' in shown
    assert "version: [-v1-]{+v2+}" in shown.partition("Template")[2]


def test_a_prompt_file_with_no_front_matter_keeps_the_parameters(project, provider):
    project.write("prompts/support.md", SUPPORT)
    record(project, FROM_REGISTRY)

    playhead.replay(prompt_file=project.write("draft.md", "system:\nBe brief.\nuser:\nHi"))

    assert provider.requests[-1].json == question(system="Be brief.", temperature=0.2)


def test_a_variable_that_the_record_lacks_is_named(project, provider):
    project.write("prompts/support.md", SUPPORT)
    record(project, FROM_REGISTRY)
    with pytest.raises(playhead.ReplayRefused, match="customer"):
        playhead.replay(prompt_file=project.write("draft.md", "Greet {{ customer }}."))
    assert len(provider.requests) == 1


def test_an_override_applies_to_replays_within_its_block(project, provider):
    project.write("prompts/support.md", SUPPORT)
    record(project, FROM_REGISTRY)
    with playhead.override_prompts({"support": "user:\nBriefly: {{ question }}"}):
        playhead.replay()
    playhead.replay()
    first, overridden, plain = provider.requests
    assert texts(overridden) == ["Briefly: Refund? {{ x }}"]
    assert plain.body == first.body


def test_outside_the_registry_a_prompt_file_is_the_system_prompt(project, provider):
    record(project, question(system="Old."))
    playhead.replay(prompt_file=project.write("new.md", "---\ntemperature: 0\n---\nNew."))
    assert provider.requests[-1].json == question(system="New.", temperature=0)


@pytest.mark.parametrize(
    ("text", "advice"), [("system:\nA\nuser:\nB", "Remove the file's user: section"), ("Hi {{ name }}", "no variables")]
)
def test_outside_the_registry_other_roles_and_variables_are_refused(project, text, advice):
    record(project, question(system="Old."))
    assert advice in refusal(project, "--prompt-file", project.write("new.md", text))


def test_edits_change_every_message_and_a_miss_shows_the_nearest_line(project, provider):
    record(project, question("Be kind.", system="Be kind.\n- Quote the policy.\nDocument 7"))

    project.json("replay", "last", "--edit", "kind", "brief", "--edit", "- Quote the policy.\n", "")
    assert texts(provider.requests[-1]) == ["Be brief.\nDocument 7", "Be brief."]

    assert refusal(project, "--edit", "quote a policy", "x").endswith(
        "The nearest line is in the system prompt:\n  - Quote the policy.\n"
    )
    assert "cannot be empty" in refusal(project, "--edit", "", "x")
    assert len(provider.requests) == 2


def test_an_edit_reaches_tool_results_and_descriptions_and_leaves_every_other_byte(project, provider):
    body = question("Can I return it?")
    body["messages"] += [
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "search", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "a", "content": json.dumps({"text": 'The "café" gives 90 days.'})},
    ]
    body["tools"] = [{"type": "function", "function": {"name": "search", "description": "Finds old rules."}}]
    record(project, body)

    playhead.replay(edit=[('"café" gives 90', '"shop" gives 30'), ("old rules", "rules")])
    first, edited = provider.requests
    expected = first.body.replace(rb"caf\\u00e9", b"shop").replace(b"90 days", b"30 days")
    assert edited.body == expected.replace(b"old rules", b"rules")

    hint = refusal(project, "--edit", "cafe gives 90 days", "x")
    assert hint.endswith('in the result of search, call 1:\n  {"text": "The "café" gives 90 days."}\n')
