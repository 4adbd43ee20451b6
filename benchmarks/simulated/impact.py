"""`impact` on a change that harms one scenario, one topic in it, or nothing."""

from collections import Counter
from functools import cache
from itertools import accumulate
from random import Random
from statistics import fmean

from playhead.experiments import stats
from playhead.experiments.impact.losses import FEWEST_RECORDS, LossSearch
from playhead.experiments.impact.results import Verdict
from playhead.experiments.slices import list_text_terms
from simulated.traffic import Input, Outcome, Traffic

_RECORDS = 1000
_TOPICS = ("refund", "invoice", "delivery", "password", "warranty", "voucher")


def impact(drop: float, random: Random) -> Outcome:
    """The first scenario is the one that drops. Calls are counted for it alone."""
    scenarios = random.choice([1, 3, 8])
    confidence = stats.confidence_for(scenarios)
    size = stats.SAMPLE if drop else random.choice([5, 15, stats.SAMPLE])
    # A filter that picks failures makes any change look good, to a method that trusts the stored answers.
    only_failures = not drop and random.random() < 0.3

    verdicts, calls, flips = [], [], []
    for scenario in range(scenarios):
        traffic = Traffic(random, 0 if scenario else drop)
        records = [traffic.pick(passed=False) if only_failures else traffic.draw() for _ in range(size)]
        verdict, repeats = _verdict(traffic, records, confidence)
        verdicts.append(verdict)
        calls.append(2 * size * repeats)
        flips.append(traffic.passes(records[0].rate, harmed=True) != records[0].passed)
    alarm = not {"worse", "better"}.isdisjoint(verdicts)
    right = verdicts[0] == ("worse" if drop else "unchanged")
    return Outcome(alarm, right, calls[0], flips[0], verdicts[0] == "unchanged")


def _verdict(traffic: Traffic, records: list[Input], confidence: float) -> tuple[Verdict, int]:
    """A scenario's verdict, and how often each record was replayed under each recipe."""
    sums = [0] * len(records)
    for repeats in range(1, stats.LOOKS[-1] + 1):
        for place, record in enumerate(records):
            sums[place] += traffic.passes(record.rate, harmed=True) - traffic.passes(record.rate)
        deltas = [total / repeats for total in sums]
        if repeats in stats.LOOKS and not stats.is_worth_repeating(deltas, confidence):
            break
    return stats.verdict_of(stats.share_interval(deltas, confidence)), repeats


def search_slices(
    share: float, drop: float, random: Random, *, sample: int = stats.SAMPLE, churn: float = 0
) -> Outcome:
    """One scenario of 1,000 records. A topic with this `share` of them loses `drop`, and a third of them gain.

    With `churn`, that share of the records always lose, as many always gain, and nothing in their text tells which.
    """
    traffic, rates, terms = Traffic(random, 0), {}, {}
    documents = random.sample(_make_documents(), _RECORDS)
    planted = {str(number) for number in random.sample(range(_RECORDS), round(share * _RECORDS))}
    for id in map(str, range(_RECORDS)):
        topic, rate = "legacy" if id in planted else random.choice(_TOPICS), traffic.draw().rate
        if topic == "legacy":
            rates[id] = 0.95, 0.95 - drop
        elif random.random() < 2 * churn:
            rates[id] = random.choice([(1, 0), (0, 1)])
        else:
            rates[id] = rate, max(rate, 0.95) if share and topic in _TOPICS[:2] else rate
        terms[id] = documents[int(id)] | {f'"{topic}"': None}
    counts = Counter(term for id in list(terms)[: max(5 * sample, 200)] for term in terms[id])

    def replay(id: str) -> int:
        old, new = (random.random() < rate for rate in rates[id])
        return new - old

    def select(wanted: tuple[str, ...]) -> list[str]:
        return [id for id, held in terms.items() if wanted[0] in held and wanted[-1] in held]

    confidence, deltas = stats.confidence_for(1), {id: list[float]() for id in list(terms)[:sample]}
    for repeats in stats.LOOKS:
        for id, each in deltas.items():
            each += [replay(id) for _ in range(repeats - len(each))]
        means = [fmean(each) for each in deltas.values()]
        if not stats.is_worth_repeating(means, confidence):
            break
    verdict = stats.verdict_of(stats.share_interval(means, confidence))
    search = LossSearch(
        deltas,
        lambda id: [term for term in terms[id] if counts[term] >= FEWEST_RECORDS],
        select,
        margin=stats.MARGIN,
        scenarios=1,
        is_worse=verdict == "worse",
    )
    calls = 0
    for batch in search.run():
        calls += 2 * len(batch)
        for id in batch:
            search.deltas.setdefault(id, []).append(replay(id))
    found = [set(each.members) for each in search.slices if each.is_confirmed]
    right = any(len(each & planted) >= 0.8 * len(each | planted) for each in found)
    cleared = verdict in ("better", "unchanged") and not (search.slices or search.unexplained)
    return Outcome(bool(found), right, calls, False, cleared)


@cache
def _make_documents() -> list[dict[str, None]]:
    """The terms of texts of 30 words that say nothing about the outcome. Words are as common as Zipf's law has them."""
    random, ranks = Random(0), range(1, 2001)
    words, weights = [f"word{rank}" for rank in ranks], list(accumulate(1 / rank for rank in ranks))
    texts = (" ".join(random.choices(words, cum_weights=weights, k=30)) for _ in range(3 * _RECORDS))
    return [dict.fromkeys(list_text_terms(text)) for text in texts]
