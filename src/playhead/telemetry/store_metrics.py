"""The metrics of recorded calls. They come from the rollups, so they outlast restarts and pruning."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import msgspec
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric, SummaryMetricFamily

from playhead.db import rollups, state
from playhead.db.database import Connection, Database
from playhead.db.rollups import RollupKey
from playhead.db.stats import RollupTotals, add_totals
from playhead.store.store import Store
from playhead.telemetry.gateway_metrics import store_health
from playhead.text import clipped

NAMES = ("provider", "model", "scenario")

Labels = tuple[str, ...]

_MOST = (20, 40, 100)
"""How many providers, pairs of provider and model, and triples with a scenario get their own names."""
_LONGEST = 100
_STATE_KEY = "metric-labels"
_BUCKETS_S = ("0.05", "0.1", "0.25", "0.5", "1.0", "2.5", "5.0", "10.0", "20.0", "40.0", "80.0", "160.0", "+Inf")
_COUNTERS = {
    "calls": ("playhead_calls", "Recorded calls, without replays and judges."),
    "errors": ("playhead_errors", "Calls that failed or were interrupted."),
    "cost": ("playhead_cost_usd", "What the calls with a known price cost, in US dollars."),
    "priced": ("playhead_priced_calls", "Calls with a known price."),
}


def store_metrics(store: Store) -> list[Metric]:
    store.catch_up()
    totals = store.database.read_or(dict[RollupKey, RollupTotals](), rollups.read_all_time)
    # A counter that leapt at an import would fire a monitor's alerts.
    recipes = sorted([each for each in totals if not each.imported], key=lambda recipe: totals[recipe].first_us)
    series: dict[Labels, RollupTotals] = {}
    for recipe, labels in zip(recipes, assign_labels(store.database, recipes), strict=True):
        add_totals(series, labels, totals[recipe])
    stored = store.database.read_or(dict[str, int](), state.read_offsets)
    return [*_families(series), *store_health(store.settings, stored)]


def assign_labels(database: Database, recipes: Sequence[RollupKey]) -> list[Labels]:
    """Give each recipe its labels. The first names seen are kept for good, so no call ever changes series."""
    wanted = [
        tuple(clipped(name or "unknown", _LONGEST) for name in (recipe.provider, recipe.model, recipe.scenario))
        for recipe in recipes
    ]
    with database.reading() as connection:
        named = _load_labels(connection)
    if _admit(named, wanted) != named:
        with database.writing() as connection:
            named = _admit(_load_labels(connection), wanted)
            state.put(connection, _STATE_KEY, msgspec.json.encode(named))
    return [
        tuple(name if labels[:depth] in named else "other" for depth, name in enumerate(labels, 1)) for labels in wanted
    ]


def forget_scenarios(connection: Connection, scenarios: Collection[str]) -> None:
    """Give up the series of these scenarios."""
    gone = {(clipped(name, _LONGEST),) for name in scenarios}
    kept = [labels for labels in _load_labels(connection) if labels[NAMES.index("scenario") :] not in gone]
    state.put(connection, _STATE_KEY, msgspec.json.encode(kept))


def _load_labels(connection: Connection) -> set[Labels]:
    return msgspec.json.decode(state.get(connection, _STATE_KEY) or b"[]", type=set[Labels])


def _admit(named: set[Labels], wanted: list[Labels]) -> set[Labels]:
    named, taken = set(named), Counter(map(len, named))
    for labels in wanted:
        for depth, most in enumerate(_MOST, 1):
            if labels[:depth] not in named:
                if taken[depth] >= most:
                    break
                named.add(labels[:depth])
                taken[depth] += 1
    return named


def _families(series: dict[Labels, RollupTotals]) -> Iterator[Metric]:
    for field, (name, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(name, meaning, labels=NAMES)
        for labels, sums in series.items():
            counter.add_metric(labels, float(getattr(sums, field)))
        yield counter
    tokens = CounterMetricFamily("playhead_tokens", "Tokens used.", labels=(*NAMES, "type"))
    scores = SummaryMetricFamily("playhead_score", "Reliability scores, from 0 to 1.", labels=NAMES)
    for labels, sums in series.items():
        tokens.add_metric((*labels, "input"), sums.input_tokens)
        tokens.add_metric((*labels, "output"), sums.output_tokens)
        scores.add_metric(labels, sums.scored, (sums.totals().score or 0) * sums.scored)
    yield from (tokens, scores, _latency(series))


def _latency(series: dict[Labels, RollupTotals]) -> Metric:
    """Build the latency histogram. It has no scenario label, since each bucket is a series."""
    by_model: dict[Labels, RollupTotals] = {}
    for labels, sums in series.items():
        add_totals(by_model, labels[:-1], sums)
    histogram = HistogramMetricFamily("playhead_latency_seconds", "Time to the end of the reply.", labels=NAMES[:-1])
    for labels, sums in by_model.items():
        bins = [(ms / 1000, calls) for ms, calls in sums.latency_bins()]
        buckets = [(edge, sum(calls for took, calls in bins if took <= float(edge))) for edge in _BUCKETS_S]
        histogram.add_metric(labels, buckets, sum(took * calls for took, calls in bins))
    return histogram
