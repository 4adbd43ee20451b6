"""Where a replay goes, and the key that it needs there."""

import shlex
from typing import NamedTuple
from urllib.parse import urlsplit

from playhead.errors import ReplayRefused, option
from playhead.exchange import Exchange, stays_below_base
from playhead.gateway import Target
from playhead.settings import ProviderSettings, Settings
from playhead.settings.hosts import CLIENT_VARIABLES, HOSTS, variable_of
from playhead.settings.providers import BUILT_IN, OPENAI_API_BASE
from playhead.settings.schema import parse_model
from playhead.settings.validation import is_loopback
from playhead.wire import APIS, api_for
from playhead.wire.provenance import UNKNOWN_PROVIDER


class ReplayTarget(NamedTuple):
    """The target to try first, and the route to try after it. There is one at least."""

    target: Target | None = None
    route: str | None = None


def original_destination(exchange: Exchange, settings: Settings) -> ReplayTarget:
    """The record's own provider and model, then its route as that is today."""
    route = exchange.route if exchange.route in settings.routes else None
    # A routed call that Playhead refused is filed under its path's provider, for which it was never meant.
    obstacle = (
        f"This call never reached a provider. To choose one, give {option('model', 'PROVIDER/MODEL')}."
        if exchange.route and exchange.ending == "refused"
        else _find_obstacle(exchange, settings)
    )
    if obstacle is None:
        return ReplayTarget(Target(exchange.provider, reason="original"), route)
    if route and _find_route_obstacle(route, settings) is None:
        return ReplayTarget(route=route)
    if exchange.route:
        fault = "has no other target with a key" if route else "is gone from the settings"
        obstacle = f"This replay has nowhere to go: its route {exchange.route!r} {fault}. {obstacle}"
    raise ReplayRefused(obstacle)


def chosen_destination(choice: str, exchange: Exchange, settings: Settings) -> ReplayTarget:
    """`choice` is a route, `provider/model`, or a model at the record's provider."""
    if choice in settings.routes:
        destination, obstacle = ReplayTarget(route=choice), _find_route_obstacle(choice, settings)
    elif "/" not in choice:
        destination, obstacle = ReplayTarget(Target(exchange.provider, choice)), _find_obstacle(exchange, settings)
    else:
        advice = f"If the slash is part of the model's name, give {option('model', exchange.provider + '/' + choice)}."
        name, model = parse_model(choice, settings.providers, lambda why: ReplayRefused(f"{why} {advice}"))
        is_same_provider = name == exchange.provider and is_in_place(exchange, settings)
        destination = ReplayTarget(Target(name, model))
        obstacle = (
            _find_obstacle(exchange, settings) if is_same_provider else missing_key(name, settings.providers[name])
        )
    if obstacle:
        raise ReplayRefused(obstacle)
    return destination


def is_in_place(exchange: Exchange, settings: Settings) -> bool:
    """Whether the record's provider still has its name and its base URL, and the path stays below that."""
    provider = settings.providers.get(exchange.provider)
    return provider is not None and provider.serves(exchange.base_url) and _is_endpoint(exchange)


def _is_endpoint(exchange: Exchange) -> bool:
    """A path that came in a file could lead a key to another host, or to an endpoint that does more than answer."""
    return stays_below_base(exchange.path) and api_for(exchange.base_url + exchange.path) is APIS[exchange.api]


def _find_obstacle(exchange: Exchange, settings: Settings) -> str | None:
    """Why the record's provider cannot be tried. Raises where its name now stands for another place."""
    name = exchange.provider
    provider = settings.providers.get(name)
    if exchange.source:
        # A file chooses a provider by name only: its address and its key come from the settings.
        return (
            missing_key(name, provider, key_header=provider.hosted_by and exchange.key_header)
            if provider
            else _not_configured(exchange)
        )
    if provider and provider.serves(exchange.base_url):
        return missing_key(name, provider, key_header=exchange.key_header) if exchange.key_header else None
    now = f"{name!r} now points at {provider.base_url}" if provider else f"no provider is named {name!r} now"
    advice = (
        f"This call went to {exchange.base_url}, but {now}. To replay it there, {_how_to_point(exchange, provider)}. "
        f"To send it somewhere else, give {option('model', 'PROVIDER/MODEL')}."
    )
    if provider:
        raise ReplayRefused(advice)
    return advice


def _not_configured(exchange: Exchange) -> str:
    name, choose = exchange.provider, option("model", "PROVIDER/MODEL")
    if name == UNKNOWN_PROVIDER and not exchange.base_url:
        return f"This record does not say which provider was called. To choose one, add {choose}."
    where = f" at {exchange.base_url}" if exchange.base_url else ""
    return (
        f"This record is of a call to {name!r}{where}, and no provider has that name. "
        f"Add [providers.{name}] to playhead.toml, or choose another with {choose}."
    )


def _find_route_obstacle(route: str, settings: Settings) -> str | None:
    obstacles = [missing_key(name, settings.providers[name]) for name, _ in settings.routes[route].places]
    return obstacles[0] if all(obstacles) else None


def missing_key(name: str, provider: ProviderSettings, *, key_header: str | None = None) -> str | None:
    """What to do about a key that the provider wants and lacks. None if the call is worth trying."""
    if provider.key or provider.finds_credentials(key_header):
        return None
    variable = provider.api_key_env
    # A model on this machine is mostly given a made-up key, only because the SDK insists on one.
    built_in = BUILT_IN.get("openai" if name == OPENAI_API_BASE else name) or CLIENT_VARIABLES.get(variable_of(name))
    is_default = variable is None or (built_in and variable in built_in.key_variables)
    host = urlsplit(provider.base_url).hostname or ""
    if is_default and (is_loopback(host) or host in ("0.0.0.0", "::")):
        return None
    if variable:
        entra = ' To use an Entra token, set credentials = "azure" for the provider.' * (provider.cloud == "azure")
        return f"The provider {name!r} needs a key, and {variable} is not set. Set it and try again.{entra}"
    if key_header:
        return (
            f"This call carried a key, and keys are never recorded. Put it in an environment variable, "
            f"and name that in api_key_env under [providers.{name}] in playhead.toml."
        )
    return None


def _how_to_point(exchange: Exchange, provider: ProviderSettings | None) -> str:
    if (variable := variable_of(exchange.provider)) in CLIENT_VARIABLES:
        return f"set {variable}={shlex.quote(exchange.base_url)}"
    if provider is None and (host := HOSTS.get(exchange.provider)) and host.base_url == exchange.base_url:
        return f"set {host.key_variables[0]}"
    built_in = BUILT_IN.get(exchange.provider)
    url_without_settings = (built_in and (built_in.url_from_environment() or built_in.base_url)) or ""
    if built_in and (provider is None or provider.base_url == url_without_settings.rstrip("/")):
        return f"set {built_in.url_variables[0]}={shlex.quote(exchange.base_url)}"
    api = "" if provider else f'api = "{APIS[exchange.api].family}" and '
    return f'set {api}base_url = "{exchange.base_url}" under [providers.{exchange.provider}] in playhead.toml'
