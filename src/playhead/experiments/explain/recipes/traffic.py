"""A bounded sample of the calls that one application made, before and after the subject."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta

from rapidfuzz import fuzz

from playhead.experiments.explain.recipes.inputs import wording
from playhead.experiments.explain.recipes.recipe import Recipe
from playhead.filters import Filter, Term
from playhead.ingest.store import Store
from playhead.record import Record
from playhead.store.thinning import fairness

_SUMMARIES = 2000
_PROBES = [timedelta(minutes=3**power) for power in range(12)]
_AT_A_PROBE = 10
_NEAREST = 40
_A_SIDE = 130
_MOST_SCENARIOS = 30
_GLIMPSE = 3
_ALIKE = 70
_LONGEST_COMPARED = 20_000
_ENDS = 5


def moment(record: Record) -> tuple[datetime, str]:
    return record.created_at, record.id


def traffic(store: Store, subject: Record, read: Callable[[Record], Recipe]) -> list[Record]:
    """The calls of the subject's prompt or, outside the registry, of its scenario and any related to it."""
    is_fair = fairness(store.database)
    if subject.prompt.name:
        return _thinned(_around(store, subject, Term("prompt", "=", subject.prompt.name)), subject, is_fair)
    own = _around(store, subject, Term("scenario", "=", subject.scenario))
    own = [record for record in own if not record.prompt.name]
    if not store.exchange(subject.id).labels.scenario:
        own += _relatives(store, subject, own, read)
    return _thinned(own, subject, is_fair)


def _around(store: Store, subject: Record, *terms: Term) -> list[Record]:
    """Summaries, oldest first: all that are near, and some from ever further off. The subject is among them."""

    def newest(limit: int, *times: Term) -> list[Record]:
        return list(store.find(Filter((*terms, *times)), limit=limit, summary=True))

    found = [subject]
    for direction, side in ((-1, Term("time", "<", subject.created_at)), (1, Term("time", ">=", subject.created_at))):
        found += (page := newest(_SUMMARIES, side))
        for distance in _PROBES if len(page) == _SUMMARIES else ():
            found += newest(_AT_A_PROBE, Term("time", "<", subject.created_at + direction * distance))
    is_chat = subject.api != "openai-embeddings"
    usable = [each for each in found if (each.api != "openai-embeddings") == is_chat and each.capture == "everything"]
    return sorted({each.id: each for each in [*usable, subject]}.values(), key=moment)


def _thinned(records: Iterable[Record], subject: Record, is_fair: Callable[[Record], bool]) -> list[Record]:
    # What pruning singled out would crowd out the fair sample, but a few may be all that is left of a recipe.
    ordered, singled_out = list[Record](), list[Record]()
    for record in sorted(records, key=moment):
        (ordered if record.id == subject.id or is_fair(record) else singled_out).append(record)
    if singled_out:
        ordered = sorted(ordered + _evenly(singled_out, _NEAREST), key=moment)
    at = [record.id for record in ordered].index(subject.id)
    return [*_spread(ordered[:at][::-1])[::-1], subject, *_spread(ordered[at + 1 :])]


def _spread(outwards: list[Record]) -> list[Record]:
    """The nearest, the furthest, and an even choice of those between."""
    if len(outwards) <= _A_SIDE:
        return outwards
    between = _evenly(outwards[_NEAREST:-_AT_A_PROBE], _A_SIDE - _NEAREST - _AT_A_PROBE)
    return [*outwards[:_NEAREST], *between, *outwards[-_AT_A_PROBE:]]


def _evenly(records: Sequence[Record], count: int) -> list[Record]:
    return [records[at] for at in sorted({step * (len(records) - 1) // (count - 1) for step in range(count)})]


def _relatives(store: Store, subject: Record, own: list[Record], read: Callable[[Record], Recipe]) -> list[Record]:
    """A change to the first instruction or to the tools' names gives an application's calls another scenario."""
    scenarios: dict[str, list[Record]] = defaultdict(list)
    for record in sorted(_around(store, subject), key=lambda record: abs(record.created_at - subject.created_at)):
        if record.scenario != subject.scenario and not record.prompt.name:
            scenarios[record.scenario].append(record)
    ours = _common(map(read, [subject, *_evenly(own, _GLIMPSE)]))
    return [
        record
        for theirs in list(scenarios.values())[:_MOST_SCENARIOS]
        if not _always_coexisted(own, theirs) and _are_alike(ours, _common(map(read, _evenly(theirs, _GLIMPSE))))
        for record in theirs
    ]


def _common(recipes: Iterable[Recipe]) -> list[str]:
    """The sentences and tool names that all of these have."""
    first, *rest = [[*wording(recipe.system), *sorted(recipe.tools)] for recipe in recipes]
    shared = set(first).intersection(*rest)
    return [key for key in first if key in shared]


def _are_alike(ours: list[str], theirs: list[str]) -> bool:
    if not (ours and theirs):
        return False
    # One call alone still has its documents, so it is enough that it holds most of what the other side has.
    shared = set(ours) & set(theirs)
    if len(shared) >= _GLIMPSE and 100 * len(shared) >= _ALIKE * min(len(set(ours)), len(set(theirs))):
        return True
    return fuzz.ratio(*["\n".join(side)[:_LONGEST_COMPARED] for side in (ours, theirs)]) >= _ALIKE


def _always_coexisted(own: list[Record], theirs: list[Record]) -> bool:
    """Such are two applications, however alike. One version of an application begins after another."""
    merged = [record.scenario for record in sorted(own + theirs, key=moment)]
    return len(merged) > 2 * _ENDS and len(set(merged[:_ENDS])) == len(set(merged[-_ENDS:])) == 2
