"""A change of model adapts a request's parameters, and says so. A caller's own choice of model changes nothing."""

import pytest

import playhead

from support.replies import anthropic_reply, question

SAMPLED = {"max_tokens": 200, "temperature": 0.2}
BOTH = SAMPLED | {"top_p": 0.9}
LIMIT = {"max_completion_tokens": 200}


def sent(provider):
    return {name: value for name, value in provider.requests[-1].json.items() if name not in ("model", "messages")}


def record(project, params, path="/v1/chat/completions", model="m"):
    with project.gateway() as gateway:
        gateway.call(question(model=model, **params), path)


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        ("gpt-5-mini", BOTH | {"stop": ["x"], "seed": 1}, LIMIT | {"seed": 1}),
        ("o3-mini", SAMPLED | {"reasoning_effort": "none"}, LIMIT | {"reasoning_effort": "low"}),
        ("gpt-5.2", SAMPLED, LIMIT | {"temperature": 0.2}),
        ("gpt-5.2", SAMPLED | {"reasoning_effort": "high"}, LIMIT | {"reasoning_effort": "high"}),
        ("gpt-6-sol", SAMPLED, LIMIT),
        ("gpt-4o", LIMIT | {"reasoning_effort": "low"}, LIMIT),
        ("gpt-35-turbo", BOTH, BOTH),
        ("gpt-oss-20b", BOTH, BOTH),
        ("marco-o1", BOTH, BOTH),
    ],
)
def test_a_route_sends_what_its_openai_model_accepts(project, provider, model, params, expected):
    project.configure(f'[routes.x]\ntargets = ["openai/{model}"]\n')
    record(project, params, model="x")

    assert sent(provider) == expected
    listed = {change.split()[0] for change in project.json("show", "last")["execution"]["dropped"]}
    assert listed == {name for name in params if params[name] != expected.get(name)}


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        ("claude-opus-4-7", BOTH | {"top_k": 5}, {}),
        (
            "claude-sonnet-5",
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
        ),
        ("claude-haiku-4-5", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, {}),
        ("claude-sonnet-4-5-20250929", BOTH, SAMPLED),
        ("claude-sonnet-4-20250514", BOTH, BOTH),
        ("claude-3-5-haiku", BOTH, BOTH),
    ],
)
def test_a_replay_sends_what_its_claude_model_accepts(project, provider, model, params, expected):
    provider.replies(anthropic_reply("Hello"))
    record(project, {"max_tokens": 200} | params, "/v1/messages")

    [replay] = playhead.replay(model=model).replays

    assert sent(provider) == {"max_tokens": 200} | expected
    assert ("adapted" in replay.comparison.hint_codes) == (params != expected)


def test_a_translated_request_is_adapted_too(project, provider):
    record(project, BOTH)
    provider.replies(anthropic_reply("Hello"))

    [replay] = playhead.replay(model="anthropic/claude-opus-5").replays

    assert sent(provider) == {"max_tokens": 200}
    assert "temperature" in " ".join(replay.comparison.hints)


def test_a_callers_own_request_and_its_plain_replay_are_untouched(project, provider):
    record(project, SAMPLED, model="gpt-5-mini")
    playhead.replay()
    playhead.replay(model="openai/gpt-5-mini")

    assert sent(provider) == SAMPLED
    assert len({request.body for request in provider.requests}) == 1


@pytest.mark.parametrize(
    ("recorded", "params", "model", "given", "expected"),
    [
        ("gpt-5-mini", {}, None, {"max_tokens": 200}, LIMIT),
        ("m", BOTH, "gpt-5-mini", {"temperature": 0}, LIMIT | {"temperature": 0}),
        ("m", SAMPLED, None, {"model": "gpt-5-mini"}, LIMIT),
        ("m", SAMPLED, "claude-haiku-4-5", {"top_p": 0.5}, {"max_tokens": 200, "top_p": 0.5}),
    ],
)
def test_a_parameter_that_is_set_is_renamed_but_kept(project, provider, recorded, params, model, given, expected):
    record(project, params, model=recorded)

    playhead.replay(model=model, set=given)

    assert sent(provider) == expected
