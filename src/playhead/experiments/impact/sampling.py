"""Choose the records of each scenario that stand for it."""

import random
from collections import defaultdict
from itertools import islice

import msgspec

from playhead.db.pruned import depends_on_outcome, load_unbiased_test
from playhead.experiments.stats import SAMPLE
from playhead.filters import Filter, Term
from playhead.record import Record
from playhead.store.store import Store
from playhead.wire import APIS

MAX_SCENARIOS = 20
NEWEST = 5000
"""A sample is drawn from this many of a scenario's newest records."""
NEWEST_THREADS = 2000
"""A sample of threads is drawn from this many of the newest, and from those that `_STEPS` matching records reach."""
_STEPS = 20_000
_SPARE = 5
"""Candidates for each record wanted, since a change may concern only some."""
_NO_EMBEDDINGS = [Term("api", "=", api.name, negated=True) for api in APIS.values() if api.is_embedding]


class Stratum(msgspec.Struct, frozen=True):
    """A scenario, how many of its records match, and the ids of some, in random order."""

    name: str
    matched: int
    candidates: tuple[str, ...]
    is_skewed: bool = False
    """Whether pruning has left only records that its rules singled out."""


class StratifiedSample(msgspec.Struct, frozen=True):
    """The busiest scenarios, and how many others there are."""

    strata: tuple[Stratum, ...]
    left_out: int
    is_newest_threads: bool = False
    """Whether older threads match than those that it was drawn from."""


def default_sample(filter: Filter) -> int:
    """One session is replayed whole."""
    is_session = any(
        (term.field, term.op, term.negated) == ("session", "=", False) and "*" not in str(term.value)
        for term in filter.terms
    )
    return NEWEST if is_session else SAMPLE


def draw(store: Store, filter: Filter, *, sample: int, seed: int) -> StratifiedSample:
    """The same records and seed give the same draw. Embeddings, which have no answer to judge, are passed over."""
    terms = (*filter.terms, *_NO_EMBEDDINGS)
    groups = sorted(store.stats(Filter(terms), by="scenario").groups, key=lambda group: (-group.calls, group.key))
    shuffle, strata = _Shuffler(store, filter, sample, seed), []
    for group in groups[:MAX_SCENARIOS]:
        name = group.key or ""
        found = store.find(Filter((*terms, Term("scenario", "=", name))), limit=NEWEST, summary=True)
        # A filter takes a star in the name for a wildcard.
        strata.append(shuffle.make_stratum(name, [each for each in found if each.scenario == name], group.calls))
    return StratifiedSample(tuple(strata), len(groups) - len(strata))


def draw_threads(store: Store, filter: Filter, *, sample: int, seed: int) -> StratifiedSample:
    """Draw from the threads that have a matching step. Each stands in the scenario of its latest final answer."""
    finals, has_more = find_finals(store, filter)
    by_scenario = defaultdict(list)
    for final in finals:
        by_scenario[final.scenario or ""].append(final)
    busiest = sorted(by_scenario.items(), key=lambda item: (-len(item[1]), item[0]))[:MAX_SCENARIOS]
    shuffle = _Shuffler(store, filter, sample, seed)
    strata = tuple(shuffle.make_stratum(name, records, len(records)) for name, records in busiest)
    return StratifiedSample(strata, len(by_scenario) - len(strata), has_more)


def find_finals(store: Store, filter: Filter) -> tuple[list[Record], bool]:
    """The latest final answer of each of the newest threads with a matching step, and whether there are older ones."""
    steps = list(store.find(Filter((*filter.terms, *_NO_EMBEDDINGS), filter.zone), limit=_STEPS, summary=True))
    links = store.links([step.id for step in steps])
    threads: dict[str, Record | None] = {}
    for step in steps:
        if (link := links.get(step.id)) and not threads.get(link.thread):
            threads[link.thread] = step if link.is_final else None
    finals: list[Record] = []
    for thread, final in islice(threads.items(), NEWEST_THREADS):
        wanted = Filter((Term("thread", "=", thread), Term("final", "=", 1)))
        finals += [final] if final else store.find(wanted, limit=1, summary=True)
    return finals, len(steps) == _STEPS or len(threads) > NEWEST_THREADS


class _Shuffler:
    def __init__(self, store: Store, filter: Filter, sample: int, seed: int) -> None:
        self._sample, self._seed = sample, seed
        # A filter that asks for failures or for a tag wants the very records that retention singles out.
        self._is_fair = (lambda _: True) if depends_on_outcome(filter.terms) else load_unbiased_test(store.database)

    def make_stratum(self, name: str, records: list[Record], matched: int) -> Stratum:
        fair = [record.id for record in records if self._is_fair(record)]
        ids = fair or [record.id for record in records]
        random.Random(f"{self._seed}:{name}").shuffle(ids)
        return Stratum(name, matched, tuple(ids[: self._sample * _SPARE]), is_skewed=bool(records) and not fair)
