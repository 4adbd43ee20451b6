import json

import pytest

import playhead


def response(content="Two days.", model="gpt-4.1-mini"):
    metrics = [
        {"name": "non_empty", "score": 1.0, "passed": True, "reason": None},
        {"name": "max_length", "score": "0.0", "passed": False, "reason": "Too long"},
    ]
    return {
        "content": content,
        "trace_id": "trace-7",
        "cost": {"model": model, "input_tokens": 30, "output_tokens": 5, "total_cost_usd": "0.000020"},
        "evaluation": {"status": "fail", "reliability_score": 0.5, "metrics": metrics},
    }


def record(id="a", **changed):
    request = {
        "request_id": id,
        "prompt_name": "delivery",
        "prompt_version": "v3",
        "prompt_hash": "ab" * 32,
        "rendered_prompt": "How long to Oslo?",
        "variables": {"city": "Oslo"},
        "requested_model": "gpt-4.1",
        "resolved_model": "gpt-4.1-mini",
        "provider": "openai",
        "max_tokens": 90,
    }
    return {"request": request | changed, "response": response(), "created_at": "2026-05-02T08:00:00.250000+02:00"}


def completion(id="a"):
    names = {"prompt_name": "delivery", "prompt_version": "v3"}
    return {"request_id": id, "provider": "openai", "model": "gpt-4.1-mini", **names, **response()}


def load(project, *values):
    return playhead.import_records(project.write("saved.json", "\n".join(map(json.dumps, values))))


def test_a_record_keeps_its_recipe_usage_and_evaluation(project):
    load(project, record())
    with playhead.open_store() as store:
        conversation, _, found = store.reading(store.get().id)
    assert (conversation.last_question, found.response.text) == ("How long to Oslo?", "Two days.")
    prompt, execution = found.prompt, found.execution
    assert (prompt.name, prompt.version, prompt.variables) == ("delivery", "v3", {"city": "Oslo"})
    assert prompt.template_hash is None
    assert (execution.requested_model, execution.resolved_model) == ("gpt-4.1", "gpt-4.1-mini")
    assert (execution.provider, list(execution.params.values())) == ("openai", [90])
    assert (found.request_id, found.trace_id, found.scenario) == ("a", "trace-7", "delivery")
    assert found.created_at.isoformat() == "2026-05-02T06:00:00.250000+00:00"
    assert (found.usage.input_tokens, found.usage.output_tokens) == (30, 5)
    assert "Maester's reliability score was 0.5." in found.notes
    assert {(score.name, score.score, score.passed) for score in found.evaluation.scores} > {
        ("maester.non_empty", 1, True),
        ("maester.max_length", 0, False),
    }
    assert found.cost.usd > 0
    assert any(note.startswith("Maester put the cost at $0.00002") for note in found.notes)


def test_a_record_is_the_same_bare_wrapped_or_listed(project):
    assert load(project, record(), {"record": record("b")}).imported == 2
    again = load(project, [{"record": record()}, record("b")])
    assert (again.imported, again.already_there) == (0, 2)


def test_a_run_gives_the_original_and_a_replay_of_it(project):
    run = {
        "original": record(),
        "replayed_response": response("Three days.", "claude-3-5-haiku"),
        "comparison": {"replayed_provider": "anthropic", "replayed_model": "claude-3-5-haiku"},
        "replayed_at": "2026-05-03T08:00:00+00:00",
    }
    assert load(project, record(), {"result": run}, run).imported == 2
    with playhead.open_store() as store:
        (original,) = store.find()
        (replay,) = store.replays(original.id)
    assert (replay.kind, replay.execution.provider, replay.response.text) == ("replay", "anthropic", "Three days.")


@pytest.mark.slow
def test_a_completion_lacks_its_prompt_and_yields_to_its_full_record(project, provider):
    assert load(project, completion("a"), completion("b"), record("a")).imported == 2
    found = {each["request_id"]: each for each in project.ls()}
    assert ["the prompt" in found[id]["source"]["lacks"] for id in "ab"] == [False, True]
    assert "prompt" in project.cli("replay", found["b"]["id"], expect=2).stderr
    assert not provider.requests


def test_a_bad_entry_costs_no_other(project):
    bad = [record("b") | {"response": None}, record("c") | {"created_at": "03/04/2026"}, record(rendered_prompt=[1]), 5]
    result = load(project, {"detail": "Not found"}, *bad, record())
    assert (result.imported, result.faults) == (1, 4)
    assert sorted(skip.line for skip in result.skips) == [1, 2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model"), [("openai", "gpt-4.1"), ("anthropic", "claude-3-5-haiku")])
def test_a_prompt_file_is_filled_with_the_records_variables(project, provider, name, model):
    load(project, record(provider=name, resolved_model=model))
    playhead.replay("last", prompt_file=project.write("new.md", "Days to {{ city }}?"))
    sent = provider.requests[0].json
    assert (sent["model"], sent["messages"]) == (model, [{"role": "user", "content": "Days to Oslo?"}])
