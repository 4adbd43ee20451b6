"""The slice finder, and the filters that it writes."""

from random import Random

import pytest

from playhead.experiments.slices import find_slices, list_text_terms
from playhead.filters import parse_filter
from playhead.filters.parse import format_filter
from playhead.filters.terms import has_phrase

TOPICS = ["refund", "invoice", "delivery", "password", "warranty", "voucher", "address", "subscription"]
WORDS = [f"word{n}" for n in range(40)]


def find(seed, is_bad, calls=1500):
    """The slices of traffic in which 30% of the bad calls get a thumb down, and 1.5% of the others."""
    dice, terms, outcomes = Random(seed), [], []
    for _ in range(calls):
        source = dice.choices(["handbook", "wiki", "archive"], [60, 33, 7])[0]
        text = f"<doc source={source}>{' '.join(dice.choices(WORDS, k=6))}</doc>\nMy {dice.choice(TOPICS)}?"
        terms.append([dice.choice(["model:big", "model:small"]), *list_text_terms(text)])
        outcomes.append(dice.random() < (0.3 if is_bad(set(terms[-1])) else 0.015))
    return list(find_slices(outcomes, terms.__getitem__)), terms


def test_each_cause_gives_one_slice_even_if_it_takes_two_terms():
    found, terms = find(1, lambda held: '"archive"' in held or {'"invoice"', "model:small"} <= held)

    assert sorted(sorted(each.terms) for each in found) == [['"archive"'], ['"invoice"', "model:small"]]
    for each in found:
        assert list(each.members) == [at for at, held in enumerate(terms) if set(each.terms) <= set(held)]


def test_common_words_that_happen_to_fit_two_causes_do_not_merge_them():
    kinds = [("do free iceland", 1, 24), ("do free wrapping", 1, 17), ("do", 0, 400), ("free", 0, 400), ("mug", 0, 400)]
    calls = [(list_text_terms(text.replace(" ", "\n")), bad) for text, bad, count in kinds for _ in range(count)]

    found = find_slices([bad for _, bad in calls], lambda at: calls[at][0])

    assert [each.terms for each in found] == [('"iceland"',), ('"wrapping"',)]


@pytest.mark.slow
def test_random_failures_give_a_slice_in_at_most_one_run_in_twenty():
    assert sum(bool(find(seed, lambda held: False, calls=600)[0]) for seed in range(60)) <= 3


@pytest.mark.parametrize("outcomes", [[], [0] * 9, [1] * 9, [0.4] * 9])
def test_outcomes_that_are_all_alike_have_no_slice(outcomes):
    assert not list(find_slices(outcomes, lambda at: ["all", f"half{at % 2}"], level=1, least=1))


@pytest.mark.parametrize(
    "text",
    ['Say "hi"; not:x $(y) *', "旧套餐有几个座位？", "ขอคืนเงิน", "환불을 원해요", "Où ça, İzmir? в и", "أريد 🙂🙂"],
)
def test_every_term_of_a_text_finds_that_text(text):
    terms = list_text_terms(text)

    assert len(terms) > 2
    for term in terms:
        [parsed] = parse_filter(term).terms
        assert (parsed.field, parsed.negated, has_phrase(text, parsed.value)) == ("text", False, True)


@pytest.mark.parametrize(
    "words",
    [["scenario:my shop", "two words"], ["not:tag:a", "cost>$0.1", 'say "x"'], ["since:2026-11-02", "14:10", "it's"]],
)
def test_a_command_line_is_written_as_one_filter_that_means_the_same(words):
    assert parse_filter(format_filter(words)) == parse_filter([format_filter(words)]) == parse_filter(words)
