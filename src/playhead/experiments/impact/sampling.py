"""Choose the records of each scenario that stand for it."""

import random

import msgspec

from playhead.db.pruned import depends_on_outcome, load_unbiased_test
from playhead.experiments.stats import SAMPLE
from playhead.filters import Filter, Term
from playhead.store.store import Store
from playhead.wire import APIS

MAX_SCENARIOS = 20
NEWEST = 5000
"""A sample is drawn from this many of a scenario's newest records."""
_SPARE = 5
"""Candidates for each record wanted, since a change may concern only some."""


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


def default_sample(filter: Filter) -> int:
    """One session is replayed whole."""
    is_session = any(
        (term.field, term.op, term.negated) == ("session", "=", False) and "*" not in str(term.value)
        for term in filter.terms
    )
    return NEWEST if is_session else SAMPLE


def draw(store: Store, filter: Filter, *, sample: int, seed: int) -> StratifiedSample:
    """The same records and seed give the same draw. Embeddings, which have no answer to judge, are passed over."""
    terms = (*filter.terms, *[Term("api", "=", api.name, negated=True) for api in APIS.values() if api.is_embedding])
    groups = sorted(store.stats(Filter(terms), by="scenario").groups, key=lambda group: (-group.calls, group.key))
    # A filter that asks for failures or for a tag wants the very records that retention singles out.
    is_fair = (lambda _: True) if depends_on_outcome(filter.terms) else load_unbiased_test(store.database)
    strata = []
    for group in groups[:MAX_SCENARIOS]:
        name = group.key or ""
        found = store.find(Filter((*terms, Term("scenario", "=", name))), limit=NEWEST, summary=True)
        # A filter takes a star in the name for a wildcard.
        records = [record for record in found if record.scenario == name]
        fair = [record.id for record in records if is_fair(record)]
        ids = fair or [record.id for record in records]
        random.Random(f"{seed}:{name}").shuffle(ids)
        strata.append(Stratum(name, group.calls, tuple(ids[: sample * _SPARE]), is_skewed=bool(records) and not fair))
    return StratifiedSample(tuple(strata), len(groups) - len(strata))
