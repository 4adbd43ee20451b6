"""Filters as people write them who know another query language, or who copy from a list."""

import shlex
from datetime import UTC, datetime

import pytest

from playhead.errors import FilterError
from playhead.filters import parse_filter
from playhead.filters.parse import format_filter

NOW = datetime(2027, 3, 10, 16, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(each, "score<0.5") for each in ("score < 0.5", "score <0.5", "score< 0.5", "Score: < .5")],
        *[(each, "not:user:a") for each in ("-user:a", "!user:a", "user!=a", "user<>a", "NOT user:a", "not user:a")],
        ("tag:a latency => 2s cost ≤ $1", "tag:a latency>=2s cost<=1"),
        ("status != 200 status = 429", "not:status:200 status:429"),
        ("user==a", "user:a"),
        ("-user!=a", "user:a"),
        ("user:a AND NOT tag:b and model:m", "user:a not:tag:b model:m"),
        ("tag:a -metadata.Plan:free metadata.k!=v", "tag:a not:metadata.Plan:free not:metadata.k:v"),
        ("since:14:10:05", "since:2027-03-10T14:10:05"),
        ("since:2:10 pm", "since:2027-03-10T14:10"),
        ("since:Mar 02 14:10 until:Mar 3, 09:00", "since:2027-03-02T14:10 until:2027-03-03T09:00"),
        ("since:Nov 2, 2025, 14:10 tag:a", "since:2025-11-02T14:10 tag:a"),
        ("day:Dec 30", "day:2026-12-30"),
        ("day:29 Feb", "day:2024-02-29"),
    ],
)
def test_other_spellings_mean_what_was_meant(typed, meant):
    for source in (typed, [typed], typed.split(), format_filter(typed)):
        assert parse_filter(source, now=NOW) == parse_filter(meant, now=NOW), source


@pytest.mark.parametrize("typed", ["a OR b", "user:a or user:b", "user:a || user:b", "(tag:a OR tag:b)"])
def test_or_is_refused_with_advice(typed):
    for source in (typed, shlex.split(typed)):
        with pytest.raises(FilterError, match="one filter for each choice"):
            parse_filter(source)


@pytest.mark.parametrize(
    "text",
    ["error != nil", "Status: 500", "cost > benefit", "tea or coffee", "404 NOT FOUND", "rm -rf", 'a "OR" b', "OR"],
)
def test_text_that_looks_like_an_operator_stays_text(text):
    for source in (text, [text], text.split()):
        assert {(term.field, term.negated) for term in parse_filter(source).terms} == {("text", False)}


def test_a_minus_negates_a_quoted_phrase():
    assert parse_filter('-"rate limit"') == parse_filter('not:"rate limit"')
