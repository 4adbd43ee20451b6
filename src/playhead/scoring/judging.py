"""Address a judge's question. It holds recorded text, so it goes only where the settings say."""

from playhead.errors import PlayheadError
from playhead.exchange import JSON_HEADERS, JUDGED, Labels, Origin
from playhead.gateway import Call, Target
from playhead.record import Record
from playhead.settings import Settings
from playhead.wire import APIS
from playhead.wire.documents import Object, dump


def judge_call(name: str, model: str | None, body: Object, judged: Record, settings: Settings) -> Call:
    """`model` is a route or `provider/model`; None stands for the judged record's own. `body` is OpenAI's chat.

    If the judge is shown other records' text too, `judged` has a `JUDGED` tag for each.
    """
    tags = (JUDGED + judged.id, *[tag for tag in judged.tags if tag.startswith(JUDGED)])
    route = model if model in settings.routes else None
    if route:
        target = Target(*settings.routes[route].places[0])
    else:
        target = _named(model, settings) if model else _own(judged, settings)
    return Call(
        api=APIS["openai-chat"],
        provider=target.provider,
        path="/chat/completions",
        headers=JSON_HEADERS,
        body=dump(body | {"model": target.model}),
        labels=Labels(scenario=f"judge:{name}", tags=tags),
        origin=Origin(kind="internal", sources=tuple(tag.removeprefix(JUDGED) for tag in tags)),
        routable=True,
        target=None if route else target,
        route=route,
    )


def _named(model: str, settings: Settings) -> Target:
    provider, _, name = model.partition("/")
    if not name or provider not in settings.providers:
        raise PlayheadError(f"The judge's model {model!r} is no route or provider/model of today's settings.")
    return Target(provider, name)


def _own(judged: Record, settings: Settings) -> Target:
    execution = judged.execution
    provider = settings.providers.get(execution.provider)
    if provider is None or (provider.base_url != execution.base_url and not judged.source):
        raise PlayheadError(
            f"The provider {execution.provider!r} is no longer at {execution.base_url}, so this call's text was not"
            " sent to it. Give the judge a model."
        )
    if not execution.resolved_model:
        raise PlayheadError("This call names no model that could judge it. Give the judge a model.")
    return Target(execution.provider, execution.resolved_model)
