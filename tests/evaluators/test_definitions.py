"""Evaluators as settings and as `--check` give them."""

import re

import msgspec
import pytest

from playhead.errors import PlayheadError, SettingsError
from playhead.evaluators import Definition, parse_check, watched_files
from playhead.settings import load_settings


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('type = "contain"', "Did you mean 'contains'?"),
        ('type = "contains"', "give it terms"),
        ('type = "contains", terms = [""]', "empty term"),
        ('type = "contains", terms = ["a"], pattern = "a"', "evaluators[0].pattern does not belong"),
        ('type = "regex", pattern = "("', "evaluators[0].pattern is not a regular expression"),
        ('type = "max_length"', "max_chars or max_words or max_tokens"),
        ('type = "json_schema", schema = { type = "objct" }', "not valid at $.type"),
        ('type = "json_schema", schema = { pattern = "(" }', "not a regular expression"),
        ('type = "json_schema", schema = "gone.json"', "Cannot read"),
        ('type = "no_pii", kinds = ["emails"]', "Did you mean 'email'?"),
        ('type = "python", function = "checks.polite"', "module:function"),
        ('type = "judge", rubric = "safety", model = "opnai/m"', "Did you mean 'openai'?"),
        ('type = "non_empty", where = "outcome:fine"', "evaluators[0].where"),
        ('type = "non_empty", where = "score<1"', "cannot use score"),
        ('type = "non_empty", where = "since:2h"', "a time that moves"),
        ('type = "non_empty" }, { type = "non_empty"', "second evaluator named 'non_empty'"),
    ],
)
def test_a_bad_evaluator_is_named(define, table, said):
    with pytest.raises(SettingsError, match=re.escape(said)):
        define(table)


def test_a_version_follows_only_what_decides_the_score(define):
    plain, dressed, stricter = define(
        'type = "judge", rubric = "safety"',
        'name = "b", type = "judge", rubric = "Safety", where = "model:m", sample = 0.1, threshold = 0.5',
        'name = "c", type = "judge", rubric = "safety", threshold = 0.9',
    )
    assert plain.version == dressed.version != stricter.version


def test_a_schema_file_is_part_of_the_definition(define, project):
    table = 'type = "json_schema", schema = "reply.json"'
    file = project.write("reply.json", '{"type": "object"}')
    [before] = define(table)
    project.write("reply.json", '{"type": "array"}')
    [after] = define(table)
    assert before.version != after.version
    assert msgspec.json.decode(msgspec.json.encode(before), type=Definition).schema == {"type": "object"}
    assert watched_files(load_settings()) == (file,)


@pytest.mark.parametrize(
    ("check", "table"),
    [
        ("contains:a: b, c", 'type = "contains", terms = ["a: b, c"]'),
        ("not:regex:(?i)sorry", 'type = "regex", pattern = "(?i)sorry", negate = true'),
        ("Tool_Call:lookup", 'type = "tool_call", tool = "lookup"'),
        ("max_length:1,200", 'type = "max_length", max_chars = 1200'),
        ("max_length:50 words", 'type = "max_length", max_words = 50'),
        ("json_schema:s.json", 'type = "json_schema", schema = { type = "object" }'),
        ("no_pii:email, card", 'type = "no_pii", kinds = ["email", "card"]'),
        ("python:mod:fn", 'type = "python", function = "mod:fn"'),
        ("judge:groundedness", 'type = "judge", rubric = "groundedness", model = "openai/small"'),
        ("not:same", 'type = "non_empty"'),
    ],
)
def test_a_check_is_the_evaluator_it_abbreviates(define, project, check, table):
    project.write("s.json", '{"type": "object"}')
    project.write("mod.py", "")
    *_, configured = define(
        'name = "first", type = "judge", rubric = "safety", model = "openai/small"',
        'name = "same", type = "non_empty", negate = true',
        f'name = "long", {table}',
    )
    parsed = parse_check(check, load_settings())
    assert (parsed.name, parsed.version) == (check, configured.version)


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("contians:x", "Did you mean 'contains'?"),
        ("contains:", "contains:policy"),
        ("max_length:long", "max_length:200"),
        ("non_empty:x", "takes no value"),
        ("regex:(", "not a regular expression"),
        ("python:gone:fn", "gone was not found"),
        ("", "Choose from"),
    ],
)
def test_a_bad_check_says_what_to_write(project, check, said):
    with pytest.raises(PlayheadError, match=re.escape(said)):
        parse_check(check, load_settings())
