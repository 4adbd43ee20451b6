"""An application's calls, grouped by recipe."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from statistics import fmean
from typing import Any

from msgspec.structs import replace
from rapidfuzz import fuzz

from playhead.db.pruned import load_unbiased_test
from playhead.experiments.explain.recipes.message_edits import MessageTemplates
from playhead.experiments.explain.recipes.prompt_diff import HOLE
from playhead.experiments.explain.recipes.recipe import Recipe, recipe_of
from playhead.experiments.explain.recipes.variable_text import steady, with_inputs_marked, wording
from playhead.filters import Filter, Term
from playhead.prompts.registry import Registry
from playhead.record import Record
from playhead.store.store import Store
from playhead.threads.history import HistoryReader
from playhead.wire import APIS

_SUMMARIES = 2000
_PROBES = [timedelta(minutes=3**power) for power in range(12)]
_AT_A_PROBE = 10
_NEAREST = 40
_MOST_PER_SIDE = 130
_MOST_SCENARIOS = 30
_CALLS_PER_SCENARIO = 3
_ALIKE = 70
_LONGEST_COMPARED = 20_000
_FIRST_AND_LAST = 5
DIVERTED = ("failover", "cooldown", "budget_downgrade")
"""The reasons for which a call goes elsewhere than it was meant to."""
_LOAD_BALANCED = ("weighted", "fastest", "probe")
_MOST_SIBLINGS = 200


def moment(record: Record) -> tuple[datetime, str]:
    return record.created_at, record.id


def traffic(store: Store, subject: Record, read: Callable[[Record], Recipe]) -> list[Record]:
    """The calls of the subject's prompt or, outside the registry, of its scenario and any related to it."""
    is_fair = load_unbiased_test(store.database)
    if subject.prompt.name:
        return _sample_traffic(_around(store, subject, Term("prompt", "=", subject.prompt.name)), subject, is_fair)
    own = _around(store, subject, Term("scenario", "=", subject.scenario))
    own = [record for record in own if not record.prompt.name]
    if not store.exchange(subject.id).labels.scenario:
        own += _related_calls(store, subject, own, read)
    return _sample_traffic(own, subject, is_fair)


def _around(store: Store, subject: Record, *terms: Term) -> list[Record]:
    """Summaries, oldest first: all that are near, and some from ever further off. The subject is among them."""

    def newest(limit: int, *times: Term) -> list[Record]:
        return list(store.find(Filter((*terms, *times)), limit=limit, summary=True))

    found = [subject]
    for direction, side in ((-1, Term("time", "<", subject.created_at)), (1, Term("time", ">=", subject.created_at))):
        found += (page := newest(_SUMMARIES, side))
        for distance in _PROBES if len(page) == _SUMMARIES else ():
            found += newest(_AT_A_PROBE, Term("time", "<", subject.created_at + direction * distance))
    embeds = APIS[subject.api].is_embedding
    usable = [each for each in found if APIS[each.api].is_embedding == embeds and each.capture == "everything"]
    return sorted({each.id: each for each in [*usable, subject]}.values(), key=moment)


def _sample_traffic(records: Iterable[Record], subject: Record, is_fair: Callable[[Record], bool]) -> list[Record]:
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
    if len(outwards) <= _MOST_PER_SIDE:
        return outwards
    between = _evenly(outwards[_NEAREST:-_AT_A_PROBE], _MOST_PER_SIDE - _NEAREST - _AT_A_PROBE)
    return [*outwards[:_NEAREST], *between, *outwards[-_AT_A_PROBE:]]


def _evenly(records: Sequence[Record], count: int) -> list[Record]:
    return [records[at] for at in sorted({step * (len(records) - 1) // (count - 1) for step in range(count)})]


def _related_calls(store: Store, subject: Record, own: list[Record], read: Callable[[Record], Recipe]) -> list[Record]:
    """Find the application's calls in other scenarios. A new first instruction or tool name changes the scenario."""
    scenarios: dict[str, list[Record]] = defaultdict(list)
    for record in sorted(_around(store, subject), key=lambda record: abs(record.created_at - subject.created_at)):
        if record.scenario != subject.scenario and not record.prompt.name:
            scenarios[record.scenario].append(record)
    ours = [*map(read, [subject, *_evenly(own, _CALLS_PER_SCENARIO)])]
    return [
        record
        for theirs in list(scenarios.values())[:_MOST_SCENARIOS]
        if not _always_coexisted(own, theirs) and _are_related(ours, [*map(read, _evenly(theirs, _CALLS_PER_SCENARIO))])
        for record in theirs
    ]


def _are_related(ours: Sequence[Recipe], theirs: Sequence[Recipe]) -> bool:
    """Whether two scenarios have much the same instructions or, if one has none, the same template for the user."""
    if any(recipe.system for recipe in ours) and any(recipe.system for recipe in theirs):
        return _are_alike(_common(ours), _common(theirs))
    one, two = (
        set(side[0].fragments["user"]).intersection(*[each.fragments["user"] for each in side])
        for side in (ours, theirs)
    )
    shared = len(one & two)
    return (shared >= _CALLS_PER_SCENARIO and 100 * shared >= _ALIKE * min(len(one), len(two))) or _are_alike(
        _common(ours), _common(theirs)
    )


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
    if len(shared) >= _CALLS_PER_SCENARIO and 100 * len(shared) >= _ALIKE * min(len(set(ours)), len(set(theirs))):
        return True
    return fuzz.ratio(*["\n".join(side)[:_LONGEST_COMPARED] for side in (ours, theirs)]) >= _ALIKE


def _always_coexisted(own: list[Record], theirs: list[Record]) -> bool:
    """Whether both ran from start to end. They are then two applications, since versions follow one another."""
    merged = [record.scenario for record in sorted(own + theirs, key=moment)]
    return (
        len(merged) > 2 * _FIRST_AND_LAST
        and len(set(merged[:_FIRST_AND_LAST])) == len(set(merged[-_FIRST_AND_LAST:])) == 2
    )


class RecipeHistory:
    """The calls around the subject, grouped by recipe. `own` is its recipe, and `against` that of a named record."""

    def __init__(self, store: Store, subject: Record, against: Record | None) -> None:
        self.reader = HistoryReader(store)
        recipes = _read(store, self.reader, subject, against)
        self._is_fair = load_unbiased_test(store.database)
        own = next(recipe for recipe in recipes if recipe.record.id == subject.id)
        self.by_template = (
            own.template is not None
            and subject.prompt.variables is not None
            and all(recipe.template for recipe in recipes if against and recipe.record.id == against.id)
        )
        if self.by_template:
            recipes = [recipe for recipe in recipes if recipe.template]
        else:
            marked = with_inputs_marked([recipe.system for recipe in recipes], two_recipes=against is not None)
            recipes = [
                replace(each, template=None, sentences=tuple(at)) for each, at in zip(recipes, marked, strict=True)
            ]
        # A prompt file accounts for the edits to the messages that it makes.
        sources = [source for source in own.fragments if source.startswith("tool") or not self.by_template]
        self.templates = MessageTemplates([recipe.fragments for recipe in recipes], sources)
        recipes = [replace(recipe, held=self.templates.held_by(recipe.fragments)) for recipe in recipes]
        self.tasks = {recipe.record.id: recipe.task for recipe in recipes}
        by_id = {recipe.record.id: recipe for recipe in recipes}
        self.size, self.own = len(recipes), by_id[subject.id]
        self.against = by_id[against.id] if against else None
        readable = [recipe for recipe in recipes if recipe.options is not None]
        self.varying_tools = _varying([recipe.tools for recipe in readable], two_recipes=against is not None)
        self.varying_params = _varying([recipe.params for recipe in readable], two_recipes=against is not None)
        if self.by_template:
            self.varying_params -= _set_by_version(readable)
        self._groups: dict[Hashable, list[Recipe]] = defaultdict(list)
        for recipe in recipes:
            if recipe.held is not None:
                self._groups[self._key(recipe)].append(recipe)

    def ids_under(self, recipe: Recipe) -> tuple[str, ...]:
        """The other good calls that were made in this way, oldest first. After pruning, a fair sample of them."""
        records = [each.record for each in self._fair(self._groups.get(self._key(recipe), ()))]
        ids = [
            each.id for each in records if each.outcome == "ok" and each.kind == "call" and each is not self.own.record
        ]
        return tuple(ids[-_MOST_SIBLINGS:])

    def before(self) -> Recipe | None:
        """The last call of an earlier recipe: one that scored better if there is one, else the one just before."""
        own, now = self._own_group, moment(self.own.record)
        ranked = []
        for group in self._others():
            earlier = [recipe for recipe in group if moment(recipe.record) < now]
            is_older, is_peer = moment(group[0].record) < moment(own[0].record), self._is_peer(group)
            if earlier and (is_older or is_peer or len(earlier) == len(group) or _was_diverted(own)):
                was_better = _scored_better(self._fair(group), self._fair(own))
                ranked.append(((was_better, not is_peer, moment(earlier[-1].record)), earlier[-1]))
        return max(ranked, key=lambda pair: pair[0])[1] if ranked else None

    def after(self) -> Recipe | None:
        """The last call of a later recipe: one that scored worse if there is one, else the latest."""
        own, now = self._own_group, moment(self.own.record)
        ranked = []
        for group in self._others():
            later = [recipe for recipe in group if moment(recipe.record) > now]
            if not later or self._is_peer(group):
                continue
            if moment(group[0].record) > moment(own[0].record) or moment(later[0].record) > moment(own[-1].record):
                is_worse = _scored_better(self._fair(own), self._fair(group))
                ranked.append(((is_worse, moment(later[-1].record)), later[-1]))
        return max(ranked, key=lambda pair: pair[0])[1] if ranked else None

    @property
    def _own_group(self) -> list[Recipe]:
        return self._groups[self._key(self.own)]

    def _fair(self, group: Sequence[Recipe]) -> list[Recipe]:
        return [recipe for recipe in group if self._is_fair(recipe.record)]

    def _others(self) -> list[list[Recipe]]:
        own = self._own_group
        return [group for group in self._groups.values() if group is not own and not _was_diverted(group)]

    def _is_peer(self, group: Sequence[Recipe]) -> bool:
        """Whether the group differs from the subject's only by being another target of a load-balanced route."""
        ours, theirs = self.own.record.execution, group[0].record.execution
        is_shared = ours.routing_reason in _LOAD_BALANCED and theirs.routing_reason in _LOAD_BALANCED
        return is_shared and self._key(replace(group[0], place=self.own.place)) == self._key(self.own)

    def _key(self, recipe: Recipe) -> Hashable:
        sections = tuple(section[:2] for section in recipe.template.sections) if recipe.template else ()
        fixed = tuple(key for sentence in recipe.sentences if (key := sentence.key) != HOLE)
        tools = {name: tool for name, tool in recipe.tools.items() if name not in self.varying_tools}
        params = {name: value for name, value in recipe.params.items() if name not in self.varying_params}
        return sections, fixed, recipe.held, _text(tools), _text(params), recipe.place


def _read(store: Store, histories: HistoryReader, subject: Record, against: Record | None) -> list[Recipe]:
    template_of = cache(Registry(store.settings).by_hash)
    known: dict[str, Recipe] = {}

    def read(record: Record) -> Recipe:
        if record.id not in known:
            template = template_of(record.prompt.template_hash or "")
            known[record.id] = recipe_of(record, histories.exchange(record.id), APIS[subject.api], template)
        return known[record.id]

    read(subject)
    records = {record.id: record for each in (against, subject) if each for record in traffic(store, each, read)}
    return [read(record) for record in sorted(records.values(), key=moment)]


def _varying(calls: Sequence[Mapping[str, Any]], *, two_recipes: bool) -> set[str]:
    """The names whose value belongs to each call, as a random seed does."""
    varying = set()
    for name in {name for call in calls for name in call}:
        values = [_text(call.get(name)) for call in calls]
        fixed = steady([[value] for value in values], two_recipes=two_recipes)
        if 2 * sum(value not in fixed for value in values) > len(values):
            varying.add(name)
    return varying


def _set_by_version(recipes: Sequence[Recipe]) -> set[str]:
    """The parameters that never vary within a version of the prompt, however the versions alternate."""
    versions = {(recipe.record.prompt.template_hash): recipe.params for recipe in recipes}
    return {
        name
        for name in {name for params in versions.values() for name in params}
        if all(each.params.get(name) == versions[each.record.prompt.template_hash].get(name) for each in recipes)
    }


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _was_diverted(group: Sequence[Recipe]) -> bool:
    return all(recipe.record.execution.routing_reason in DIVERTED for recipe in group)


def _scored_better(group: Sequence[Recipe], than: Sequence[Recipe]) -> bool:
    """Whether the first group's mean score is higher by two standard errors, at their largest possible size."""
    high, low = (
        [score for recipe in side if (score := recipe.record.evaluation.known_score) is not None]
        for side in (group, than)
    )
    return bool(high and low) and fmean(high) - fmean(low) > math.sqrt(1 / len(high) + 1 / len(low))
