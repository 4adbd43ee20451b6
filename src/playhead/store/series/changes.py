"""The moments at which the recipe changed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from playhead.store.rollups import Cells, Recipe
from playhead.store.tallies import Tally, gather

Aspect = Literal["prompt version", "model", "served model"]

_FORGOTTEN_AFTER = 30
"""After this many calls without it, a value that takes over again is a change, as when a prompt is rolled back."""


class Change(NamedTuple):
    at_us: int
    what: Aspect
    of: str
    before: str
    after: str


def changes(cells: Cells) -> list[Change]:
    """Oldest first."""
    histories: dict[tuple[Aspect, str], dict[int, dict[str, Tally]]] = defaultdict(lambda: defaultdict(dict))
    for (start, recipe), tally in cells.items():
        for what, of, value in _aspects(recipe):
            gather(histories[what, of][start], value, tally)
    return sorted(change for scope, periods in histories.items() for change in _changes_of(*scope, periods))


def _aspects(recipe: Recipe) -> Iterator[tuple[Aspect, str, str]]:
    if recipe.prompt and recipe.version:
        yield "prompt version", recipe.prompt, recipe.version
    if recipe.model:
        model = f"{recipe.provider}/{recipe.model}"
        yield "model", recipe.scenario, model
        if recipe.served_model:
            yield "served model", model, recipe.served_model


def _changes_of(what: Aspect, of: str, periods: dict[int, dict[str, Tally]]) -> Iterator[Change]:
    calls, seen_at = 0, dict[str, int]()
    usual: tuple[str, Tally] | None = None
    for _, values in sorted(periods.items()):
        for value, tally in sorted(values.items(), key=lambda item: item[1].first_us):
            if usual and value != usual[0]:
                follows = usual[1].last_us < tally.first_us and usual[0] in values
                leads = tally.calls == max(each.calls for each in values.values())
                if value in seen_at:
                    is_change = (follows or leads) and calls - seen_at[value] >= _FORGOTTEN_AFTER
                else:
                    # Values that run side by side from the start are a mixture.
                    is_change = follows or bool(seen_at)
                if is_change:
                    yield Change(tally.first_us, what, of, usual[0], value)
            if not usual or value == usual[0] or usual[1].last_us < tally.first_us:
                usual = value, tally
        calls += sum(tally.calls for tally in values.values())
        seen_at.update(dict.fromkeys(values, calls))
