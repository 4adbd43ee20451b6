"""Choose the recipes to compare a record's with."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from playhead.errors import PlayheadError, PromptError
from playhead.experiments.explain.recipes.contrast import RecipeDiff
from playhead.experiments.explain.recipes.history import DIVERTED, RecipeHistory
from playhead.experiments.explain.recipes.recipe import Recipe, RecipeRoute
from playhead.experiments.explain.recipes.today import as_of_today, route_then
from playhead.experiments.explain.recipes.traffic import moment
from playhead.ingest.store import Store
from playhead.prompts.registry import Registry
from playhead.text import short_id


class RecipeDiffs(NamedTuple):
    """The subject's recipe as the old one, against a later; and as the new one, against an earlier that differs."""

    onward: RecipeDiff
    backward: RecipeDiff | None


def contrasts(store: Store, subject_id: str, *, against: str | None = None, force: bool = False) -> RecipeDiffs:
    """Makes no call. Raises ReplayRefused if the subject cannot be sent again."""
    subject, named = store.get(subject_id), store.get(against) if against else None
    if named and named.id == subject.id:
        raise PlayheadError("A record cannot be compared with itself. Give --against another, or leave it out.")
    history = RecipeHistory(store, subject, named)
    contrast = partial(RecipeDiff, store, history, force=force)
    if theirs := history.against:
        other = f"record {short_id(theirs.record.id)}"
        if moment(theirs.record) > moment(subject):
            return RecipeDiffs(contrast(theirs, subject_is="old", other=other), None)
        unchanged = contrast(history.own, subject_is="old", other=other)
        return RecipeDiffs(unchanged, contrast(theirs, subject_is="new", other=other))
    today, other, notes = _onward(store, history)
    onward = contrast(today, subject_is="old", other=other)
    onward.notes += notes
    if (earlier := _backward(store, history)) is None:
        return RecipeDiffs(onward, None)
    backward = contrast(earlier[0], subject_is="new", other=earlier[1])
    if backward.parts:
        return RecipeDiffs(onward, backward)
    onward.notes += tuple(note for note in backward.notes if note not in onward.notes)
    return RecipeDiffs(onward, None)


def _onward(store: Store, history: RecipeHistory) -> tuple[Recipe, str, tuple[str, ...]]:
    """The later recipe, its name for people, and notes. Only later calls show what an application itself changed."""
    later, name = history.after(), history.own.record.prompt.name
    base, template, notes = later or history.own, None, list[str]()
    if name and history.by_template:
        try:
            template = Registry(store.settings).get(name)
        except PromptError as error:
            notes.append(f"Today's prompt could not be compared. {error}")
    elif name:
        notes.append(f"This record's version of {name!r} cannot be rendered again, so today's file was not compared.")
    elif not later:
        notes.append("No later call shows a change to this application's prompt, tools or parameters.")
    today = as_of_today(base, store.exchange(base.record.id), template, store.settings)
    if template:
        return today, "today's prompt and settings", tuple(notes)
    return (
        today,
        f"the later traffic, such as {short_id(base.record.id)}" if later else "today's settings",
        tuple(notes),
    )


def _backward(store: Store, history: RecipeHistory) -> tuple[Recipe, str] | None:
    own = history.own
    if earlier := history.before():
        return earlier, f"the earlier traffic, such as {short_id(earlier.record.id)}"
    route = route_then(store.exchange(own.record.id), store.settings)
    if route and own.record.execution.routing_reason in DIVERTED:
        return replace(own, place=RecipeRoute(*route.places[0])), "its route's usual target"
    return None
