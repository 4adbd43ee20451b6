"""What today's files and settings would make of a call."""

from msgspec.structs import replace

from playhead.exchange import CallerRequest, Exchange
from playhead.experiments.explain.recipes.recipe import Recipe, RecipeRoute
from playhead.ingest.snapshots import Snapshots
from playhead.prompts.template import Template
from playhead.settings import Settings
from playhead.settings.routes import RouteSettings
from playhead.wire import APIS
from playhead.wire.documents import Object, parse_object


def as_of_today(recipe: Recipe, exchange: Exchange, template: Template | None, settings: Settings) -> Recipe:
    """`template` is the prompt's file. What the caller chose for itself stays."""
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
    """Where the route's calls go that did not before. If there is no such place, where the call went."""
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
