"""An application's calls, grouped by recipe."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from playhead.experiments.explain.recipes.inputs import with_inputs_marked
from playhead.experiments.explain.recipes.pieces import HOLE
from playhead.experiments.explain.recipes.recipe import Recipe, recipe_of
from playhead.experiments.explain.recipes.steady import steady
from playhead.experiments.explain.recipes.traffic import moment, traffic
from playhead.ingest.store import Store
from playhead.prompts.registry import Registry
from playhead.record import Record
from playhead.store.thinning import fairness
from playhead.wire import APIS

DIVERTED = ("failover", "cooldown", "budget_downgrade")
"""The reasons for which a call goes elsewhere than it was meant to."""

_SHARED_OUT = ("weighted", "fastest", "probe")
_MOST_SIBLINGS = 200


class RecipeHistory:
    """`own` is the subject's recipe, and `against` that of the record to compare it with."""

    def __init__(self, store: Store, subject: Record, against: Record | None) -> None:
        recipes = _read(store, subject, against)
        self._is_fair = fairness(store.database)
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
            recipes = [replace(each, template=None, pieces=tuple(at)) for each, at in zip(recipes, marked, strict=True)]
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
        """Whether it is only another target of a route that shares out its calls."""
        ours, theirs = self.own.record.execution, group[0].record.execution
        is_shared = ours.routing_reason in _SHARED_OUT and theirs.routing_reason in _SHARED_OUT
        return is_shared and self._key(replace(group[0], place=self.own.place)) == self._key(self.own)

    def _key(self, recipe: Recipe) -> Hashable:
        sections = tuple(section[:2] for section in recipe.template.sections) if recipe.template else ()
        fixed = tuple(key for piece in recipe.pieces if (key := piece.key) != HOLE)
        tools = {name: tool for name, tool in recipe.tools.items() if name not in self.varying_tools}
        params = {name: value for name, value in recipe.params.items() if name not in self.varying_params}
        return sections, fixed, _text(tools), _text(params), recipe.place


def _read(store: Store, subject: Record, against: Record | None) -> list[Recipe]:
    template_of = cache(Registry(store.settings).by_hash)
    known: dict[str, Recipe] = {}

    def read(record: Record) -> Recipe:
        if record.id not in known:
            template = template_of(record.prompt.template_hash or "")
            known[record.id] = recipe_of(record, store.exchange(record.id), APIS[subject.api], template)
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
    """By two standard errors at their widest."""
    high, low = (
        [score for recipe in side if (score := recipe.record.evaluation.known_score) is not None]
        for side in (group, than)
    )
    return bool(high and low) and fmean(high) - fmean(low) > math.sqrt(1 / len(high) + 1 / len(low))
