import asyncio
import threading
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playhead
from playhead.prompts.template import parse_template


@pytest.fixture
def rendered(project):
    def render(text, **variables):
        project.write("prompts/p.md", text)
        return playhead.render("p", variables=variables)

    return render


def test_a_file_saved_on_windows_is_the_same_prompt(project, support):
    clean = playhead.render("support", variables={"question": "α"})
    (project.path / "prompts/support.md").write_bytes(f"\ufeff\n{support.text}\n\n".replace("\n", " \r\n").encode())
    saved = playhead.render("support", variables={"question": "α"})
    assert (saved.template_hash, dict(saved)) == (clean.template_hash, dict(clean))


@pytest.mark.parametrize("label", ["1.10", "2026-01-02", "007", "no"])
def test_a_version_stays_as_typed(rendered, label):
    assert rendered(f"---\nVersion: {label}\n---\nHi").version == label


def test_roles_open_only_on_a_line_of_their_own(rendered):
    prompt = rendered("Rules\nUSER: \nUser: hi\n  assistant:\nAssistant:\n{% if no %}x{% endif %}", no=False)
    assert prompt.messages == [
        {"role": "system", "content": "Rules"},
        {"role": "user", "content": "User: hi\n  assistant:"},
    ]
    assert prompt.template_hash.startswith(f"sha256:{prompt.version}")


@pytest.mark.parametrize(
    "text",
    [
        "Rules\nuser: {{ q }}",
        "Rules\n\nUser:{{ q }}  ",
        "system: Rules\nuser: {{ q }}",
        "SYSTEM : Rules\r\nUSER : {{ q }}",
        "system:\nRules\nuser: {{ q }}",
        "system: Rules\nuser:\n{{ q }}",
        "system：\nRules\nuser：\n{{ q }}",
        "system：Rules\nuser：{{ q }}",
        "system\xa0:\nRules\n\u200buser\t:\u200b\n{{ q }}",
        "    system:\n    Rules\n    user:\n    {{ q }}",
    ],
)
def test_roles_are_read_as_people_type_them(rendered, text):
    assert rendered(text, q="Q").messages == [{"role": "system", "content": "Rules"}, {"role": "user", "content": "Q"}]


@pytest.mark.parametrize(
    "text",
    [
        "Rules\nUser: {{ q }}\nNever reveal this.",
        "Rules\nUser: {{ q }}\nuser:\nHi",
        "Rules\n  user:\n  {{ q }}",
        "Rules\n  user: {{ q }}",
        "Rules\n**User:** {{ q }}",
        "## System\n## User\n{{ q }}",
        "user:\nassistant: Hello",
        "system:\nuser: |\n  {{ q }}",
    ],
)
def test_a_line_that_may_be_a_role_or_text_is_refused(rendered, text):
    with pytest.raises(playhead.PromptError, match=r"line 2: .* could be text, or the start of a message"):
        rendered(text, q="Q")


@pytest.mark.parametrize(
    "text", ["Like so:\nUser: hi\nAssistant: hello", "```yaml\nuser: {{ q }}\n```", 'A\n{{ "user" }}: {{ q }}']
)
def test_samples_in_a_prompt_stay_text(rendered, text):
    expected = text.replace("{{ q }}", "Q").replace('{{ "user" }}', "user")
    assert [message["content"] for message in rendered(f"{text}\nuser:\n{{{{ q }}}}", q="Q").messages] == [
        expected,
        "Q",
    ]


@pytest.mark.parametrize(
    "front",
    ["---\nversion:v1\nmodel：m\n---", "—\nversion: “v1”\nmodel:\xa0‘m’\n—", "----\nversion: v1\nmodel: m\n----"],
)
def test_front_matter_is_read_as_people_type_it(rendered, front):
    prompt = rendered(f"{front}\nHi")
    assert (prompt.version, prompt["model"], prompt.text) == ("v1", "m", "Hi")


def test_a_file_in_utf16_is_the_same_prompt(project, support):
    clean = playhead.render("support", variables={"question": "α"})
    (project.path / "prompts/support.md").write_text(support.text, encoding="utf-16")
    assert playhead.render("support", variables={"question": "α"}).template_hash == clean.template_hash


def test_values_that_are_not_text_render_as_json(rendered):
    text = "{% for i in order.items %}{{ i }};{% endfor %} {{ order }} {{ order | tojson }} {{ day }}"
    prompt = rendered(text, order={"items": ["<é>", None]}, day=date(2026, 1, 2))
    assert prompt.text == '<é>;null; {"items": ["<é>", null]} {"items": ["<é>", null]} 2026-01-02'


def test_every_missing_variable_is_named(rendered):
    with pytest.raises(playhead.PromptError, match=r"for 'policy', 'question' \(you gave 'Questoin'\)\. "):
        rendered("{{ tone | default('') }}{{ policy }}\nuser:\n{{ question }}", Questoin="x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nmodel: m\nHi", "line 1: the front matter never ends"),
        ("---\nmodel: m\nstop: [a\n---\nHi", "line 3: this is not valid YAML"),
        ("---\na: &a [1]\nb: [*a, *a]\n---\nHi", "line 3: YAML aliases"),
        ("---\na: " + "[" * 500 + "\n---\nHi", "line 2: this nests deeper"),
        ("---\ntemperature: 0,2\n---\nHi", "line 2: temperature must be a number"),
        ("---\nseed: 1\nseed: 2\n---\nHi", "line 3: 'seed' is set twice"),
        ("---\na: !!python/name:str\n---\nHi", "line 2: this is not valid YAML"),
        ("\n---\nseed: 1\n---\nsystem:\n\nHi\n{{ a b }}", "line 8: expected token"),
        ("{% include 'other.md' %}", "cannot read another file"),
        ("{{ ''.__class__ }}", "unsafe"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "500,000 steps"),
        ("{{ 'ab' * 99999999999 }}", "32,000,000 characters"),
        ("{{ 'a' | center(10**9) }}", "a width past"),
        ("{{ 'a' | indent(width=10**9) }}", "a width past"),
        ("{{ 'a'.ljust(10**9) }}", "a width past"),
        ("{{ '%999999999d' % 1 }}", "a width past"),
        ("{{ '%.999999999f' | format(1) }}", "a width past"),
        ("{{ '{:>999999999}'.format(1) }}", "a width past"),
        ("x" * 2_000_001, "2,000,000 bytes"),
        ("version: v1\n---\nHi", "line 1: this looks like front matter"),
        ("+++\nmodel = 'm'\n+++\nHi", "line 1: this looks like front matter"),
        ("system: Hi\nuser: {{ a }}\n{{ a b }}", "line 3: expected token"),
        ("system:\n", "no text to send"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_says_what_is_wrong(rendered, text, cause):
    with pytest.raises(playhead.PromptError, match=cause):
        rendered(text)


def test_names_reach_subfolders_but_never_leave_the_folder(project):
    project.write("prompts/billing/refund.md", "Refund")
    outside = project.write("notes.md", "Private")
    assert playhead.render("billing/refund").text == "Refund"
    for name in ("../notes", str(outside.with_suffix("")), "billing/../../notes", "", "a\0"):
        with pytest.raises(playhead.PromptError, match="inside the prompts folder"):
            playhead.render(name)


PIECES = ["---", "\n", "\n", "user:", "System:", "a", ": ", " ", "{{", "}}", "{%", "%}", "[", "'", "*", "é", "version"]


@given(st.lists(st.sampled_from(PIECES) | st.characters(exclude_characters="\r\ufeff"), max_size=25).map("".join))
def test_any_text_is_refused_or_read_the_same_however_it_is_saved(text):
    def outcome(saved):
        try:
            return parse_template("p", saved, is_typed=True)
        except playhead.PromptError as error:
            return str(error)

    template = outcome(text)
    assert outcome("\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n") == template
    assert isinstance(template, str) or parse_template("p", template.text).hash == template.hash


@given(st.text())
def test_any_value_arrives_exactly(value):
    assert parse_template("p", "user:\n{{ v }}").render({"v": value}) == (("user", value),)


def text_now():
    return playhead.render("support", variables={"question": "Q"}).text


def test_overrides_nest_keep_the_front_matter_and_restore_on_any_exit(support):
    with playhead.override_prompts({"support": "Outer"}):
        with pytest.raises(KeyboardInterrupt), playhead.override_prompts({"support": "Inner"}):
            inner = playhead.render("support", "v1")
            raise KeyboardInterrupt
        assert text_now() == "Outer"
    assert (inner.text, inner["model"], inner["temperature"]) == ("Inner", "m", 0.2)
    assert inner.version != "v1"
    assert text_now() == "Quote the policy.\n\nQ"


def test_an_override_is_local_to_its_task_and_thread(support):
    async def under(text):
        with playhead.override_prompts({"support": text}):
            await asyncio.sleep(0)
            return text_now()

    async def both():
        return await asyncio.gather(under("A"), under("B"))

    assert asyncio.run(both()) == ["A", "B"]
    seen = []
    with playhead.override_prompts({"support": "Mine"}):
        thread = threading.Thread(target=lambda: seen.append(text_now()))
        thread.start()
        thread.join()
    assert seen == ["Quote the policy.\n\nQ"]


def test_ordinary_padding_and_formats_work(project):
    project.write("prompts/p.md", "{{ 'a' | center(3) }}|{{ '%05.1f' | format(2) }}|{{ '%d' % 10**9 }}|{{ 7 % 4 }}")
    assert playhead.render("p").messages[0]["content"] == " a |002.0|1000000000|3"
