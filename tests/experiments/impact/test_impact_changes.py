"""Which records a change concerns, and what each recipe sends."""

import pytest

from support.scenarios import CITES, GOOD, by_name, traffic


def sent(provider):
    return {(request.json["model"], request.json["messages"][0]["content"]) for request in provider.requests}


@pytest.fixture
def prompts(project, provider):
    """Three calls each of the prompts `support` and `sales`, through the route `smart`."""
    project.configure(f'[routes.smart]\ntargets = ["openai/big"]\n{CITES}')
    with project.gateway() as gateway:
        for name in ("support", "sales"):
            project.write(f"prompts/{name}.md", f"system:\nDo {name}.\nuser:\n{{{{ question }}}}")
            for n in range(3):
                asked = {"prompt": name, "variables": {"question": f"{n}?"}}
                gateway.call({"model": "smart", "messages": [], "playhead": asked})
    provider.requests.clear()
    provider.says(GOOD)


def test_with_nothing_changed_it_is_an_a_a_run(project, provider, prompts):
    result = project.json("impact")

    assert "A/A" in result["notes"][0]
    assert (result["calls"], sent(provider)) == (12, {("big", "Do support."), ("big", "Do sales.")})


def test_with_no_flags_todays_prompt_and_route_are_the_new_recipe(project, provider, prompts):
    project.write("prompts/support.md", "system:\nHelp.\nuser:\n{{ question }}")
    assert project.json("impact")["unaffected"] == ["sales"]
    assert sent(provider) == {("big", "Do support."), ("big", "Help.")}

    provider.requests.clear()
    project.configure('[routes.smart]\ntargets = ["openai/small"]\n')
    project.json("impact")
    assert sent(provider) == {("big", "Do support."), ("small", "Help."), ("big", "Do sales."), ("small", "Do sales.")}


def test_a_prompt_file_replaces_only_the_prompt_that_it_is_meant_for(project, provider, prompts):
    text = "system:\nHelp.\nuser:\n{{ question }}"
    assert project.json("impact", "--prompt-file", project.write("new/support.md", text))["unaffected"] == ["sales"]
    assert sent(provider) == {("big", "Do support."), ("big", "Help.")}

    draft = project.write("draft.md", text)
    assert "prompt:NAME" in project.cli("impact", "--prompt-file", draft, expect=2).stderr
    assert list(by_name(project.json("impact", "prompt:sales", "--prompt-file", draft))) == ["sales"]


def test_a_prompt_file_may_not_wipe_out_text_that_differs_by_record(project, provider, prompts):
    traffic(project, "search", 3, system="Be polite.\nDocument {n}")
    draft = project.write("draft.md", "Be kind.")

    for terms in ("scenario:search", "prompt:sales"):
        assert "--edit" in project.cli("impact", terms, "--prompt-file", draft, expect=2).stderr
    assert provider.requests == []


def test_an_edit_leaves_alone_the_scenarios_that_lack_its_text(project, provider):
    traffic(project, "search", 1, system="Be polite.\nDocument {n}")
    traffic(project, "billing", 1, system="Be exact.")

    assert project.json("impact", "--edit", "polite", "kind")["unaffected"] == ["billing"]
    assert sent(provider) == {("big", "Be polite.\nDocument 0"), ("big", "Be kind.\nDocument 0")}
    assert "No sampled record has" in project.cli("impact", "--edit", "rude", "kind", expect=2).stderr


def test_records_with_side_effects_are_counted_and_not_sent(project, provider):
    traffic(project, "billing", 2)
    traffic(project, "agent", 2, tools=[{"type": "mcp", "server_label": "shop"}])

    agent = by_name(project.json("impact", "--set", "temperature=0"))["agent"]

    assert (agent["verdict"], agent["records"], list(agent["not_replayed"].values())) == ("inconclusive", 0, [2])
    assert not any("tools" in request.json for request in provider.requests)
    assert "side effects" in project.cli("impact", "scenario:agent", expect=2).stderr


@pytest.mark.slow
def test_the_seed_decides_the_sample(project, provider):
    traffic(project, "billing", 50)

    def drawn(seed):
        provider.requests.clear()
        project.json("impact", "--sample", 3, "--seed", seed)
        return {request.body for request in provider.requests}

    assert drawn(1) == drawn(1) != drawn(2)
    assert len(provider.requests) == 6


@pytest.mark.slow
def test_scenarios_past_the_limit_are_said_to_be_left_out(project):
    for number in range(22):
        traffic(project, f"kind-{number}", 1)

    result = project.json("impact", "--model", "small")

    assert len(result["scenarios"]) == 20
    assert "2 more were left out" in result["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scenario:none"], "No record matches"),
        (["--sample", "0"], "Cannot sample"),
        (["--margin", "nan"], "margin"),
        (["--model", "nowhere/m"], "No provider is named"),
        (["--html", "missing/report.html"], "Cannot write"),
        (["--markdown", "--json"], "standard output"),
        (["--max-cost", "1"], "No price is known"),
    ],
)
def test_wrong_use_is_refused_before_any_call(project, provider, arguments, message):
    traffic(project, "billing", 1)

    assert message in project.cli("impact", *arguments, expect=2).stderr
    assert provider.requests == []
