import json
import tempfile


def test_the_demo_really_finds_the_harmful_line_and_confirms_the_fix(project):
    steps = [json.loads(line) for line in project.cli("demo", "--json").stdout.splitlines()]
    output = {step["command"].split()[1]: step["output"] for step in steps if step["command"]}
    assert sorted(record["evaluation"]["reliability_score"] for record in output["ls"]) == [0, 0, 1, 1]
    (record,), (explanation,), (impact,) = output["show"], output["explain"], output["impact"]
    assert (explanation["record"], explanation["verdict"]) == (record["id"], "changed")
    assert [cause["lines"] for cause in explanation["causes"]] == [["+ Never promise a refund."]]
    verdicts = {scenario["name"]: scenario["verdict"] for scenario in impact["scenarios"]}
    assert verdicts == {"refunds": "better", "shipping": "unchanged"}


def test_the_demo_shows_its_commands_and_touches_nothing_of_the_users(project, provider, monkeypatch):
    settings = project.write("playhead.toml", "not even TOML")
    temporary = project.path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("PLAYHEAD_CONFIG", str(settings))
    monkeypatch.setenv("PLAYHEAD_SIMILARITY", "openai/embedder")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    shown = project.cli("demo", "--no-serve").stdout.splitlines()
    assert "simulated" in shown[0]
    commands = [line.split()[2] for line in shown if line.startswith("$ playhead ")]
    assert commands == ["stats", "prompts", "ls", "show", "explain", "impact"]
    assert provider.requests == []
    assert sorted(project.path.rglob("*")) == [settings, temporary]
