import json


def listed(project, *args):
    return [json.loads(line) for line in project.cli("prompts", *args, "--json").stdout.splitlines()]


def test_an_old_version_can_be_shown_and_compared(ask, support, project):
    ask()
    old_hash = project.json("prompts", "show", "support")["template_hash"]
    support(("v1", "v2"), ("Quote", "Cite"))
    for spelling in (["support", "v1"], ["support@v1"], ["support", "--version", old_hash[7:13]]):
        assert project.cli("prompts", "show", *spelling).stdout == support.text
    assert "-Quote the policy.\n+Cite the policy.\n" in project.cli("prompts", "diff", "support").stdout
    assert "+Quote the policy." in project.json("prompts", "diff", "support", "v2", "v1")["diff"]
    versions = listed(project, "log", "support")
    assert [(v["version"], v["current"], v["calls"], bool(v["first_used"])) for v in versions] == [
        ("v2", True, 0, False),
        ("v1", False, 1, True),
    ]


def test_a_label_with_two_texts_is_warned_of_and_means_the_newest(ask, support, project, caplog):
    ask()
    support(("Quote", "Cite"))
    ask(), ask()
    assert caplog.text.count("has had 2 different texts") == 1
    for command in (["ls"], ["log", "support"], ["show", "support"]):
        assert "has had 2 different texts" in project.cli("prompts", *command).stderr
    assert [version["calls"] for version in listed(project, "log", "support")] == [2, 1]
    support(("v1", "v2"))
    assert "Cite" in project.cli("prompts", "show", "support@v1").stdout


def test_ls_lists_a_broken_prompt_beside_the_others(project, support):
    project.write("prompts/bad.md", "{{")
    bad, good = listed(project, "ls")
    assert "line 1" in bad["error"]
    assert (good["name"], good["version"], good["variables"]) == ("support", "v1", ["question"])


def test_render_takes_variables_from_a_file_and_from_options(project):
    project.write("prompts/p.md", "{{ a }} {{ b }}")
    file = project.write("vars.json", '\ufeff{"a": [1], "b": "file"}')
    assert project.cli("prompts", "render", "p", "--vars", file, "--var", "b=x=y").stdout == "system:\n[1] x=y\n"
    assert "no value for 'a', 'b'" in project.cli("prompts", "render", "p", expect=2).stderr
    assert "Did you mean 'p'?" in project.cli("prompts", "log", "pp", expect=2).stderr
