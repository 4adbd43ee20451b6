from random import Random
from statistics import median

import pytest

from playhead.conversation import Answer, Text, ToolCall
from playhead.experiments.explain.answer_test import AnswerClassifier, SequentialTest, p_value
from playhead.experiments.explain.posterior import PartPrior, PassCount
from playhead.experiments.explain.search import LIKELY, SIBLING, Search

WORDS = ["order", "parcel", "refund", "today", "shortly", "account", "please", "team", "check", "status"]
CHINESE = "订单包裹退款今天很快账户请团队检查状态"
HEALTHY = PassCount(54, 6)


def search(seed, parts, rate_of, *, stored=HEALTHY, sibling_rate=0.9):
    random, search = Random(seed), Search([PartPrior()] * parts, stored, seed=seed)
    calls = 0
    while calls < 100 and not search.conclusion().settled:
        for choice in search.choose(4):
            search.record(choice, random.random() < (sibling_rate if choice == SIBLING else rate_of(choice)))
            calls += 1
    return search.conclusion(), calls


def search_passages(seed, size, rate_of, sets=()):
    random, calls = Random(seed), 0
    search = Search([PartPrior(1, 1 / size, (part // 3,), True) for part in range(size)], HEALTHY, sets=sets, seed=seed)
    while calls < 100 and not search.conclusion().settled:
        for choice in search.choose(4):
            search.record(choice, random.random() < (0.9 if choice == SIBLING else rate_of(choice)))
            calls += 1
    found = search.conclusion()
    return found.parts if found.confirmed else (), calls


def said(text):
    return Answer(parts=(Text(text=text),))


def called(name, **arguments):
    return Answer(parts=(ToolCall(name=name, arguments=arguments),))


def chatter(random, *extra, count=20, words=WORDS, gap=" "):
    chosen = [*random.choices(words, k=count), *extra]
    return said(gap.join(random.sample(chosen, len(chosen))))


def compare(random, draw_old, draw_new):
    test, old, new = SequentialTest(), [], []
    while size := test.next_size():
        old += [draw_old(random) for _ in range(size - len(old))]
        new += [draw_new(random) for _ in range(size - len(new))]
        decision = test.look(old, new)
    return decision, old, new


@pytest.mark.parametrize(
    ("parts", "is_harmed", "guilty", "together"),
    [
        (1, lambda arm: 0 in arm, (0,), False),
        (20, lambda arm: 13 in arm, (13,), False),
        (250, lambda arm: 201 in arm, (201,), False),
        (8, lambda arm: 2 in arm or 5 in arm, (2, 5), False),
        (8, lambda arm: 2 in arm and 5 in arm, (2, 5), True),
    ],
)
def test_the_search_names_exactly_the_parts_at_fault(parts, is_harmed, guilty, together):
    found, _ = search(1, parts, lambda arm: 0.1 if is_harmed(arm) else 0.95)
    assert (found.parts, found.together, found.drifted, found.settled) == (guilty, together, False, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "guilty", "harms", "needed"),
    [
        (25, (7,), any, {8}),
        (25, (7,), any, set()),
        (400, (333,), any, {20}),
        (25, (3, 17), any, {8}),
        (25, (3, 17), all, {8}),
        (36, (14,), any, set(range(0, 36, 3))),
        (36, tuple(range(2, 36, 3)), any, set(range(0, 36, 3))),
    ],
)
def test_triggers_are_found_beside_needed_passages_and_nothing_else_is_blamed(size, guilty, harms, needed):
    def rate_of(arm):
        return (needed <= arm) * (0.1 if harms(part in arm for part in guilty) else 0.92)

    keys = [range(key, size, 3) for key in range(3)] if size == 36 else ()
    blamed = [search_passages(seed, size, rate_of, keys)[0] for seed in range(5)]
    assert blamed.count(guilty) >= 3
    assert set(blamed) <= {guilty, ()}


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "most_calls"), [(0, 60), (0.1, 80), (0.9, 24)])
def test_a_request_without_a_trigger_blames_no_passage_and_ends_early(rate, most_calls):
    runs = [search_passages(seed, 25, lambda arm: rate * (8 in arm)) for seed in range(7)]
    assert {blamed for blamed, _ in runs} == {()}
    assert median(calls for _, calls in runs) <= most_calls


def test_a_trigger_is_confirmed_only_by_trials_made_after_it_was_picked():
    search, whole = Search([PartPrior(is_passage=True)] * 5, HEALTHY, seed=1), frozenset(range(5))
    for is_fresh in (False, True):
        for _ in range(8):
            search.record(whole, False)
            search.record(whole - {2}, True)
        assert (search.conclusion().parts, search.conclusion().confirmed) == ((2,), is_fresh)


def test_a_worse_model_is_found_beside_harmless_edits_with_calls_to_spare():
    runs = [search(seed, 4, lambda _: 0.3, sibling_rate=0.3) for seed in range(7)]
    assert {(found.parts, found.drifted) for found, _ in runs} == {((), True)}
    assert median(calls for _, calls in runs) < 80


@pytest.mark.parametrize(("rate", "is_hard"), [(0, True), (0.9, False)])
def test_an_input_that_always_fails_is_told_from_bad_luck(rate, is_hard):
    found, _ = search(1, 0, lambda _: rate)
    assert (found.hard_input, found.drifted, found.settled) == (is_hard, False, True)


@pytest.mark.slow
def test_harmless_edits_are_rarely_blamed_at_a_middling_rate_with_no_siblings():
    runs = [search(seed, 2, lambda _: 0.6, stored=PassCount())[0] for seed in range(20)]
    assert sum(bool(found.parts) and found.confidence >= LIKELY for found in runs) <= 1


def test_thousands_of_trials_do_not_round_the_evidence_away():
    search = Search([PartPrior()], HEALTHY, seed=1)
    for trial in range(4000):
        search.record(frozenset(range(trial % 2)), trial % 4 < 2)
    assert search.conclusion().change_chance < 0.01


@pytest.mark.slow
def test_answers_from_one_source_rarely_differ():
    assert sum(compare(Random(seed), chatter, chatter)[0] == "differ" for seed in range(60)) <= 3


@pytest.mark.parametrize(
    ("draw_old", "draw_new", "words"),
    [
        (lambda random: chatter(random, "30"), lambda random: chatter(random, "14"), "recurring word"),
        (
            lambda random: chatter(random, "三十", words=CHINESE, gap=""),
            lambda random: chatter(random, "十四", words=CHINESE, gap=""),
            "recurring word",
        ),
        (chatter, lambda random: chatter(random, count=60), "times longer"),
        (chatter, lambda random: chatter(random, words=CHINESE), "CJK letters"),
        (chatter, lambda random: said(f'{{"reply": "{chatter(random).text}"}}'), "JSON"),
        (lambda _: called("lookup"), chatter, "calls lookup in 0 of 6, not 6 of 6"),
        (lambda _: called("lookup", unit="kg"), lambda _: called("lookup", unit="lb"), "argument"),
    ],
)
def test_a_difference_is_found_described_and_recognised_in_fresh_answers(draw_old, draw_new, words):
    random = Random(1)
    decision, old, new = compare(random, draw_old, draw_new)
    likeness = AnswerClassifier(old, new)
    assert decision == "differ"
    assert words in likeness.difference
    assert sum(likeness.is_like_old(draw_old(random)) - likeness.is_like_old(draw_new(random)) for _ in range(20)) >= 16


@pytest.mark.parametrize(("ending", "expected"), [("yes", "same"), ("no", "differ")])
def test_fixed_answers_are_decided_at_the_first_look_however_long(ending, expected):
    start = "word " * 200_000
    decision, old, _ = compare(Random(1), lambda _: said(start + "yes"), lambda _: said(start + ending))
    assert (decision, len(old)) == (expected, 6)


def test_pairing_finds_a_shift_that_different_inputs_would_hide():
    stored = [said("word " * 20 * number) for number in range(1, 13)]
    replayed = [said(answer.text + "word " * 5) for answer in stored]
    assert p_value(stored, replayed, paired=True) < 0.005 < p_value(stored, replayed)
    assert p_value(stored, stored, paired=True) == 1


@pytest.mark.slow
def test_one_word_that_most_answers_lose_is_found_amid_varied_wording():
    def citing(share):
        return lambda random: chatter(random, "policy" if random.random() < share else "")

    assert sum(compare(Random(seed), citing(0.9), citing(0.3))[0] == "differ" for seed in range(30)) >= 27
