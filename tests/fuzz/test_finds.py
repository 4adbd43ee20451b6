"""What the fuzzer and the limits have found, kept where a change of samples cannot lose it."""

import json
from pathlib import Path

import jinja2
import pytest

import playhead
from playhead.fixtures.files import read_fixture
from playhead.prompts.template import parse_template

from support.spooling import exchange, spool

VALUES = {"name": "Ann Lee", "n": 3, "rows": [{"a": 2, "b": "x"}, {"a": 1, "b": "y"}], "order": {"id": 1_234_567}}


@pytest.mark.parametrize(
    "text",
    [
        "{{ name ~ n ~ '!' }} {{ name[:3] + name[-1] }} {{ n + 1.5 }} {{ 7 % n }} {{ '-' * n }}",
        "{{ rows | join(', ', attribute='b') }} {{ rows | map(attribute='a') | sort | join(d='+') }}",
        "{{ '/'.join(name) }}",
        "{{ [] | first | default('none') }} {{ [missing, 1] | select('defined') | list | length }}",
        "{{ name | replace('n', 'N', 1) | indent('> ', first=true) }} {{ name | wordwrap(3) }} {{ name.split()[0] }}",
        "{{ '%s has %05d' % (name, order.id) }} {{ '%(id)s%%' % order }}",
        '{{ \'{"a": 100000, "b": %s}\' | format(n) }}',
        "{{ '{{\"a\": 100000}} {0:>{1}} {x:,}'.format(name, 9, x=order.id) }} {{ '{id}'.format_map(order) }}",
        "{% for a, b in [(1, 2)] %}{{ loop.cycle(a, b) }}{{ name.replace('A', 'a') }}{% endfor %}",
        "{% for key, group in rows | groupby('a') %}{{ key }}{{ group[0].b }}{{ loop.length }}{% endfor %}",
        "{% set ns = namespace(all=[]) %}{% for n in range(200) %}{% set ns.all = ns.all + [{'n': n}] %}{% endfor %}"
        "{{ ns.all | sum(attribute='n') }}",
        "{% macro m(x) %}<{{ x }}{{ caller() }}>{% endmacro %}"
        "{% filter upper %}{% call m(n) %}a{% endcall %}{% endfilter %}",
    ],
)
def test_measuring_a_template_s_values_changes_none_of_them(text):
    [message] = parse_template("p", text).render(VALUES)
    assert message.text == jinja2.Template(text).render(VALUES)


def test_a_header_that_http_cannot_send_is_left_out_of_a_fixture(project):
    playhead.promote(spool(exchange(request_headers=(("user-agent", "a\nb"), ("openai-beta", "1")))), "kept")
    [file] = Path("kept").glob("*.json")
    assert read_fixture(file).request.headers == (("openai-beta", "1"),)

    file.write_bytes(json.dumps(json.loads(file.read_bytes()) | {"recorded_at": "0001-01-01T00:00:00+14:00"}).encode())
    with pytest.raises(playhead.FixtureError, match="year 1"):
        read_fixture(file)


def test_a_path_too_long_for_any_disk_is_refused(project):
    project.write("playhead.toml", f'[store]\npath = "{"a" * 256}"')
    with pytest.raises(playhead.SettingsError, match=r"store\.path"):
        playhead.open_store()


@pytest.mark.parametrize(
    "command",
    [
        "ls --config NAME",
        "import a.jsonl --prompts NAME",
        "share --check NAME",
        "replay last --check json_schema:NAME",
        "replay last --check python:NAME:f",
    ],
)
def test_a_name_too_long_for_a_file_is_refused(project, command):
    spool(exchange())
    assert "a" * 60 in project.cli(*command.replace("NAME", "a" * 300).split(), expect=2).stderr


@pytest.mark.parametrize("name", ["a/" * 2000 + "b", "__init__/a", "Asia"], ids=range(3))
def test_what_is_no_time_zone_is_refused(project, name):
    assert "is not a time zone" in project.cli("ls", f"zone:{name}", expect=2).stderr


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_vote_is_given_back_as_it_was_kept(project, is_stored):
    id = spool(exchange())[0] if is_stored else "a" * 24
    with playhead.open_store() as store:
        kept = [store.add_feedback(id, "down", comment=text, wait=True).comment for text in ("Slow", None, " ")]
    assert kept == ["Slow", "Slow", None]
