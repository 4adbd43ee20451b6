import json
import tempfile


def test_the_demo_says_that_it_is_simulated_and_shows_each_command(project):
    shown = project.cli("demo", "--no-serve").stdout
    assert "simulated" in shown.splitlines()[0]
    commands = [line.split()[2] for line in shown.splitlines() if line.startswith("$ playhead ")]
    assert commands == ["ls", "show", "replay", "diff"]
    assert "Refunds are accepted within 30 days" in shown


def test_the_demo_really_records_and_replays(project):
    steps = [json.loads(line) for line in project.cli("demo", "--json").stdout.splitlines()]
    output = {step["command"].split()[1]: step["output"] for step in steps if step["command"]}
    assert [(r["outcome"], r["execution"]["provider"]) for r in output["ls"]] == [("ok", "simulated")] * 4
    (record,), (result,) = output["show"], output["replay"]
    assert "30 days" in record["response"]["text"]
    assert result["original"] == record["id"]
    comparisons = [replay["comparison"] for replay in result["replays"]]
    assert len(comparisons) == 3
    assert not all(comparison["content_exact_match"] for comparison in comparisons)


def test_the_demo_uses_nothing_of_the_users_and_leaves_nothing_behind(project, provider, monkeypatch):
    settings = project.write("playhead.toml", "not even TOML")
    temporary = project.path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("PLAYHEAD_CONFIG", str(settings))
    monkeypatch.setenv("PLAYHEAD_SIMILARITY", "openai/embedder")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    assert "30 days" in project.cli("demo").stdout
    assert provider.requests == []
    assert sorted(project.path.rglob("*")) == [settings, temporary]
