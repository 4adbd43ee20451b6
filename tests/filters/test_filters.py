import contextlib
import re
import shlex
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playhead
from playhead.errors import FilterError
from playhead.filters import FIELDS, MAX_LENGTH, MAX_TERMS, Term, parse_duration, parse_filter
from playhead.record import Cost, Execution, Prompt, Record, Timing, Usage

from support.replies import chat_reply, question

NOW = datetime(2026, 11, 3, 9, 30, tzinfo=UTC)
RECORD = Record(
    id="ab12cd",
    created_at=datetime(2026, 11, 2, 14, 10, tzinfo=UTC),
    api="openai-chat",
    outcome="error",
    status=503,
    error_code="overloaded",
    prompt=Prompt(name="support", version="v3", hash="sha256:0"),
    execution=Execution(provider="local", requested_model="smart", served_model="GPT-5-mini", stream=True),
    usage=Usage(input_tokens=1000, output_tokens=100),
    cost=Cost(usd=Decimal("0.0125")),
    timing=Timing(latency_ms=2500.0),
    user="Ann Lee",
    scenario="billing",
    tags=("golden", "a?[b]"),
)
TEXT = "Where's my refund? Error: rate limit at 14:10, see https://example.com/help 返金"


def terms(source):
    return parse_filter(source, now=NOW).terms


def holds(source):
    return parse_filter(source, now=NOW).matches(RECORD, TEXT)


TRUE = shlex.split(
    """model:gpt-5* MODEL:Smart model:*5*mini model=smart provider:local api:openai-* outcome:ERROR error:overloaded
    id:AB1 prompt:support version:v3 scenario:bill* tag:golden tag:a?[b] is:call is:stream
    status:503 status:5xx status>=500 status:>=500 latency>2s latency<=2500 cost>$0.01 cost:0.0125 tokens:1.1k
    tokens>1,000 since:1d since:yesterday until:today until:2h day:yesterday
    since:2026-11-02 until:2026-11-02 day:2026-11-02 since:2026-11-02T15:10+01:00
    REFUND réfund refu* where’s 14:10 https://example.com/help Error: 返金 金
    'user:"Ann Lee"' "user:'Ann Lee'" 'user:“Ann Lee”' '"error rate limit"' "‘where's my refund’" """
)
FALSE = shlex.split(
    """model:gpt-5 model:smart*t provider:Local id:b1 tag:gold tag:a?b user:ann session:* replay_of:ab
    is:replay is:masked status:4xx status<503 score<0.5 score>=0.5 latency>1m cost>1 invoice refun '"limit rate"'
    since:2h since:today until:2026-11-01 until:2026-11-02T14:10 day:2026-11-01 day:2026-11-03"""
)


@pytest.mark.parametrize(("term", "expected"), [(term, term in TRUE) for term in TRUE + FALSE])
def test_a_term_and_its_negation_give_opposite_answers(term, expected):
    assert (holds(term), holds(f"not:{term}")) == (expected, not expected)


def test_every_term_must_hold():
    assert holds("") and holds(" ".join(TRUE))
    assert not holds("status:503\n\ttag:missing")


@pytest.mark.parametrize(
    "word", ["don't", "'tis", '5"', "14:10", "std::map", "C:\\temp", "a<b", "x=1", "Note:", "<title>", "注意:返金"]
)
def test_words_that_only_look_like_syntax_are_text(word):
    assert terms(word) == terms([word]) == (Term("text", "=", word),)


@pytest.mark.parametrize(
    ("words", "same_as"),
    [
        (["user:Ann Lee", "rate limit"], 'user:"Ann Lee" "rate limit"'),
        (["not:rate limit"], 'not:"rate limit"'),
        (["error: it's over the limit:5"], '"error: it\'s over the limit:5"'),
        (['He said "no" twice'], '"He said ""no"" twice"'),
        (["since:2 Nov 2026", "latency>2 s"], "since:2026-11-02 latency>2000"),
        (["since:2026-11-02", "14:10"], "since:2026-11-02T14:10"),
        (["", "  "], ""),
        (["refund", "-", "policy"], "refund policy"),
        *[
            ([whole], whole)
            for whole in [
                "user:ann status:429",
                "refund user:ann",
                "model:big refund",
                "since:2h refund",
                "user:ann not:refund",
                'user:ann "rate limit"',
                '"rate limit" refund',
            ]
        ],
    ],
)
def test_command_line_words_mean_what_was_typed_before_the_shell_took_the_quotes(words, same_as):
    assert terms(words) == terms(same_as)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *[
            (day, "2026-11-02T00:00")
            for day in [
                "2026/11/02",
                "2026.11.2",
                "20261102",
                "2 Nov 2026",
                "2nd November 2026",
                "Nov 2, 2026",
                "02-NOV-2026",
            ]
        ],
        ("13/11/2026", "2026-11-13T00:00"),
        ("11/13/2026", "2026-11-13T00:00"),
        ("11/11/2026", "2026-11-11T00:00"),
        ("1 August 2026", "2026-08-01T00:00"),
        ("2026-11-02 14:10:05.250 UTC", "2026-11-02T14:10:05.250"),
        ("2026-11-02T14:10:05Z", "2026-11-02T14:10:05"),
        ("2026-11-02T23:10-0500", "2026-11-03T04:10"),
        ("Nov 2, 2026, 2:10 PM", "2026-11-02T14:10"),
        ("yesterday 12:05am", "2026-11-02T00:05"),
        ("2 hours ago", "2026-11-03T07:30"),
    ],
)
def test_times_are_read_in_any_unambiguous_spelling(written, meant):
    assert terms(f'since:"{written}"') == (Term("time", ">=", datetime.fromisoformat(meant + "Z")),)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("30m", 1800), ("1.5H", 5400), ("1h30m", 5400), ("7d", 604_800), ("2w", 1209600)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("modle:big", "Did you mean 'model'?"),
        ("scor<0.5", "Did you mean 'score'?"),
        ("localhost:8080", 'as text, write "localhost:8080"'),
        ("outcome:eror", "Did you mean 'error'?"),
        ("is:replays", "Did you mean 'replay'?"),
        ("api:anthropic", "Did you mean 'anthropic-messages'?"),
        ("since:01/02/2026", "could mean 2026-01-02 or 2026-02-01"),
        ("since:2026-02-30", "is not a time"),
        ('since:"today 14:10pm"', "is not a time"),
        ("since:999999999w", "is not a time"),
        ("until:9999-12-31", "is not a time"),
        ("day:2h", "takes a date"),
        ("latency>2x", "is not a duration"),
        ("cost>nan", "takes a number"),
        ("score<0,5", "takes a number"),
        ("model>big", "cannot be compared"),
        ("model: big", "needs a value"),
        ('user:"Ann', "never closed"),
        ("not:", "empty term"),
        ("user:ann ???", "nothing to search for"),
        ("caf\udce9", "not text"),
        pytest.param("a" * (MAX_LENGTH + 1), "10,000 characters", id="long"),
        pytest.param("a " * (MAX_TERMS + 1), "100 terms", id="many"),
    ],
)
def test_a_refusal_names_the_cause(source, says):
    with pytest.raises(FilterError, match=re.escape(says)):
        terms(source)


@pytest.mark.parametrize(
    ("source", "hidden"),
    [
        *[(source, True) for source in ["is:replay", "is:internal", "not:is:call", "replay_of:ab", "id:ab"]],
        *[(source, False) for source in ["", "is:stream", "not:is:replay", "not:id:ab"]],
    ],
)
def test_replays_are_listed_only_when_asked_for(source, hidden):
    assert parse_filter(source).includes_hidden == hidden


def test_the_manual_describes_every_field_and_its_examples_parse():
    page = (Path(__file__).parents[2] / "docs" / "records.md").read_text(encoding="utf-8")
    assert [name for name in FIELDS if f"| `{name}" not in page] == []
    examples = re.findall(r"^playhead ls (.*)", page, re.MULTILINE)
    assert examples and all(terms(shlex.split(example)) for example in examples)


pieces = st.sampled_from([*FIELDS, *":<>=\"'“”‘’*$-/. ", "not:", "2026", "11", "5xx", "14:10", "2h", "today", "1e-9"])


@given(st.lists(st.lists(pieces | st.text(max_size=3), max_size=8).map("".join), max_size=4))
@pytest.mark.slow
def test_any_input_is_a_usable_filter_or_a_clear_refusal(words):
    for source in (words, " ".join(words)):
        with contextlib.suppress(FilterError):
            assert holds(source) in (True, False)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")).map("a{}".format))
def test_any_value_can_be_quoted(value):
    quoted = '"' + value.replace('"', '""') + '"'
    assert terms(f"{quoted} not:user:{quoted}") == (Term("text", "=", value), Term("user", "=", value, True))


@pytest.mark.slow
def test_the_store_finds_exactly_the_records_that_a_filter_matches(gateway, provider):
    texts, failure = {}, {"error": {"code": "overloaded", "message": "Busy"}}
    for text, model, user, status in [
        (TEXT, "GPT-5-mini", "Ann Lee", 200),
        ("Café refunds", "smart", "ann lee", 503),
        ("limit rate", "gpt-5", "a_b%", 429),
    ]:
        provider.replies(chat_reply("", model=model) if status == 200 else failure, status)
        texts[gateway.call(question(text, model=model, user=user), headers={"x-playhead-tags": user}).id] = text
    with playhead.open_store() as store:
        records = list(store.find())
        assert len(records) == len(texts)
        for term in [*TRUE, *FALSE, "user:A*", "user:*Lee", "tag:*_*", "user:*%", "cafe", "tokens:30", "day:today"]:
            for source in (term, f"not:{term}"):
                expected = [record.id for record in records if parse_filter(source).matches(record, texts[record.id])]
                assert [record.id for record in store.find(source)] == expected, source
        for longest in ("not:model:a*b ", "not:absent "):
            assert store.count(longest * MAX_TERMS) == len(texts)
