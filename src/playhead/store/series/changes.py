"""The moments at which the recipe changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from playhead.store.rollups import Cells, RollupKey
from playhead.store.tallies import RollupTotals, gather

Aspect = Literal["prompt version", "model", "served model"]

_FORGOTTEN_AFTER = 30
"""After this many calls without it, a value that takes over again is a change, as when a prompt is rolled back."""


class SeriesChange(NamedTuple):
    at_us: int
    what: Aspect
    of: str
    before: str
    after: str


def changes(cells: Cells) -> list[SeriesChange]:
    """Oldest first."""
    histories: dict[tuple[Aspect, str], dict[int, dict[str, RollupTotals]]] = defaultdict(lambda: defaultdict(dict))
    for (start, recipe), tally in cells.items():
        bare = RollupTotals(
            tally.first_us, tally.last_us, tally.calls
        )  # Its latencies are slow to add, and not needed.
        for what, of, value in _aspects(recipe):
            gather(histories[what, of][start], value, bare)
    return sorted(change for scope, periods in histories.items() for change in _changes_of(*scope, periods))


def _aspects(recipe: RollupKey) -> Iterator[tuple[Aspect, str, str]]:
    if recipe.prompt and recipe.version:
        yield "prompt version", recipe.prompt, recipe.version
    if recipe.model:
        model = f"{recipe.provider}/{recipe.model}"
        yield "model", recipe.scenario, model
        if recipe.served_model:
            yield "served model", model, recipe.served_model


def _changes_of(what: Aspect, of: str, periods: dict[int, dict[str, RollupTotals]]) -> Iterator[SeriesChange]:
    calls, seen_at = 0, dict[str, int]()
    usual: tuple[str, RollupTotals] | None = None
    ended_us: dict[str, int] = {}
    latest: SeriesChange | None = None
    ordered = [values for _, values in sorted(periods.items())]
    for place, values in enumerate(ordered, 1):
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
                    latest = SeriesChange(tally.first_us, what, of, usual[0], value)
                    yield latest
            if not usual or value == usual[0] or usual[1].last_us < tally.first_us:
                usual = value, tally
        calls += sum(tally.calls for tally in values.values())
        seen_at.update(dict.fromkeys(values, calls))
        ended_us.update({value: tally.last_us for value, tally in values.items()})
        # A marked change is marked again where it is undone, however soon, as after a failover.
        if (
            latest
            and (back := values.get(latest.before))
            and back.first_us > ended_us[latest.after]
            and _stays_away(latest.after, ordered[place : place + _FORGOTTEN_AFTER], back.calls)
        ):
            yield SeriesChange(back.first_us, what, of, latest.after, latest.before)
            latest = None


def _stays_away(value: str, later: Iterable[dict[str, RollupTotals]], calls: int) -> bool:
    """Whether a value that has been absent for `calls` is forgotten before it comes again."""
    for values in later:
        if calls >= _FORGOTTEN_AFTER or value in values:
            break
        calls += sum(tally.calls for tally in values.values())
    return calls >= _FORGOTTEN_AFTER
