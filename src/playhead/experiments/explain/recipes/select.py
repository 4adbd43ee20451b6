"""Choose the recipes to compare with a record's: an earlier one, a later one, or today's."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from playhead.errors import Note, PlayheadError, PromptError, option
from playhead.exchange import CallerRequest, Exchange
from playhead.experiments.explain.recipes.history import DIVERTED, RecipeHistory, moment
from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.explain.recipes.recipe import Recipe, RecipeRoute
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template
from playhead.settings import Settings
from playhead.settings.schema import RouteSettings
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store
from playhead.text import short_id
from playhead.wire import APIS
from playhead.wire.json_values import Object, parse_object


def as_of_today(recipe: Recipe, exchange: Exchange, template: Template | None, settings: Settings) -> Recipe:
    """Update a recipe to today's prompt file, `template`, and routes. Values that the caller chose are kept."""
    model = recipe.record.execution.requested_model
    if template and (then := recipe.template):
        changed = [
            name for name in {**then.params, **template.params} if then.params.get(name) != template.params.get(name)
        ]
        params = {name: template.params.get(name) for name in changed if not _is_callers(name, then, recipe, exchange)}
        recipe = replace(recipe.with_params(params), template=template)
        if template.model and template.model != then.model and not _is_callers_model(then, model, exchange):
            model = template.model
            recipe = (
                recipe if model in settings.routes else replace(recipe, place=RecipeRoute(exchange.provider, model))
            )
    if route := settings.routes.get(model or ""):
        before = route_then(exchange, settings) if model == exchange.route else None
        return replace(recipe, place=_place_now(route, before, recipe.place))
    return recipe


def route_then(exchange: Exchange, settings: Settings) -> RouteSettings | None:
    """The call's route as it was at the time."""
    snapshot = Snapshots(settings.store_path).get(exchange.snapshot or "")
    return snapshot.routes.get(exchange.route or "") if snapshot else None


def _place_now(route: RouteSettings, before: RouteSettings | None, used: RecipeRoute) -> RecipeRoute:
    """The target that has gained the largest share of the route's calls, or else the one that the call used."""
    now, then = _shares(route), _shares(before) if before else {used: 1.0}
    gains = {place: share - then.get(place, 0) for place, share in now.items()}
    gainer = max(now, key=lambda place: gains[place])
    is_unchanged = gains[gainer] <= 0 or (before is None and used in now)
    is_still_a_target = used in route.places
    return used if is_unchanged and is_still_a_target else gainer


def _shares(route: RouteSettings) -> dict[RecipeRoute, float]:
    places = route.places[:1] if route.strategy == "failover" else route.places
    weights = route.weights or [1] * len(places)
    return {RecipeRoute(*place): weight / sum(weights) for place, weight in zip(places, weights, strict=True) if weight}


def _is_callers(name: str, then: Template, recipe: Recipe, exchange: Exchange) -> bool:
    if (asked := exchange.asked) and (given := _unfilled(asked)):
        return APIS[asked.api].with_param(given, name, None) != given
    return recipe.with_params({name: then.params.get(name)}).options != recipe.options


def _is_callers_model(then: Template, model: str | None, exchange: Exchange) -> bool:
    if (asked := exchange.asked) and (given := _unfilled(asked)):
        return APIS[asked.api].model_of(asked.path, given) is not None
    return model != then.model


def _unfilled(asked: CallerRequest) -> Object:
    """The caller's request, if the gateway filled in the file's values. `render` does so before the request is made."""
    body = parse_object(asked.body) or {}
    return {name: value for name, value in body.items() if value is not None} if "playhead" in body else {}


class RecipeDiffs(NamedTuple):
    """The subject's recipe compared with a later one, and with an earlier one if that differs."""

    forward: RecipeDiff
    backward: RecipeDiff | None


def compare_recipes(store: Store, subject_id: str, *, against: str | None = None, force: bool = False) -> RecipeDiffs:
    """Find the recipes to compare, without making a call. Raises `ReplayRefused` if the subject cannot be sent."""
    subject, named = store.get(subject_id), store.get(against) if against else None
    if named and named.id == subject.id:
        raise PlayheadError(f"A record cannot be compared with itself. Change {option('against')}, or leave it out.")
    history = RecipeHistory(store, subject, named)
    diff = partial(RecipeDiff, store, history, force=force)
    if theirs := history.against:
        other = f"record {short_id(theirs.record.id)}"
        if moment(theirs.record) > moment(subject):
            return RecipeDiffs(diff(theirs, subject_is="old", other=other), None)
        unchanged = diff(history.own, subject_is="old", other=other)
        return RecipeDiffs(unchanged, diff(theirs, subject_is="new", other=other))
    today, other, notes = _find_later(store, history)
    forward = diff(today, subject_is="old", other=other)
    forward.notes += notes
    if (earlier := _find_earlier(store, history)) is None:
        return RecipeDiffs(forward, None)
    backward = diff(earlier[0], subject_is="new", other=earlier[1])
    if backward.parts:
        return RecipeDiffs(forward, backward)
    forward.notes += [note for note in backward.notes if note not in forward.notes]
    return RecipeDiffs(forward, None)


def _find_later(store: Store, history: RecipeHistory) -> tuple[Recipe, str, list[Note]]:
    """The later recipe, its name for people, and notes. Only later calls show what an application itself changed."""
    later, name = history.after(), history.own.record.prompt.name
    base, template, notes = later or history.own, None, list[Note]()
    if name and history.by_template:
        try:
            template = Registry(store.settings).get(name)
        except PromptError as error:
            notes.append(Note("prompt_not_compared", f"Today's prompt could not be compared. {error}"))
    elif name:
        text = f"This record's version of {name!r} cannot be rendered again, so today's file was not compared."
        notes.append(Note("prompt_not_compared", text))
    elif not later:
        text = "No later call shows a change to this application's prompt, tools or parameters."
        notes.append(Note("no_later_change", text))
    today = as_of_today(base, history.reader.exchange(base.record.id), template, store.settings)
    name = f"the later traffic, such as {short_id(base.record.id)}" if later else "today's settings"
    return today, "today's prompt and settings" if template else name, notes


def _find_earlier(store: Store, history: RecipeHistory) -> tuple[Recipe, str] | None:
    own = history.own
    if earlier := history.before():
        return earlier, f"the earlier traffic, such as {short_id(earlier.record.id)}"
    route = route_then(store.exchange(own.record.id), store.settings)
    if route and own.record.execution.routing_reason in DIVERTED:
        return replace(own, place=RecipeRoute(*route.places[0])), "its route's usual target"
    return None
