"""Rebuild an exchange from another tool's description of a call, which kept the meaning but not the bytes."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from playhead.conversation import Answer, ApiError, Conversation
from playhead.exchange import JSON_HEADERS, Exchange, Labels, PromptUse
from playhead.gateway.urls import place_of
from playhead.record import Api, Source
from playhead.settings import Family, Settings
from playhead.wire import APIS, DEFAULT_API, EMBEDDING_API, USUAL_API, api_for, provenance
from playhead.wire.apis.base import common_name
from playhead.wire.json_values import as_object, dump
from playhead.wire.provenance import UNKNOWN_PROVIDER
from playhead.wire.rebuild import rebuild_reply, rebuild_request

_SPELLINGS = {
    "azure": "azure|^azai",
    "aws": "bedrock|^aws",
    "google": "vertex",
    "gemini": "gemini|^google|^gcp",
    "anthropic": "^(chat)?anthropic|^claude",
    "openai": "^(chat)?openai(chat|responses|embeddings?)?$",
    "mistral": "^mistral",
    "x-ai": "^xai",
}
_MAKERS = {
    "openai": r"gpt-(?!oss)|chatgpt|o\d\b|text-embedding-(3|ada)|ft:gpt",
    "anthropic": r"claude",
    "gemini": r"(models/)?gemini",
}
_FAMILIES: dict[str, Family] = {"anthropic": "anthropic", "gemini": "gemini", "google": "gemini"}
_STATUS = re.compile(r"(?:Error code: )?([45]\d\d)(?:$| - | [A-Z])")
"""How the official SDKs begin an error's message."""


class CallAddress(NamedTuple):
    """Where a call went. `base_url` is empty if the address is not known, and `path` if the endpoint is not."""

    provider: str
    api: Api
    base_url: str = ""
    path: str = ""

    def build_path(self, api: Api, model: str | None) -> str:
        if self.path and api == self.api:
            return self.path
        path = APIS[api].path_at(self.base_url)
        return APIS[api].with_model(path, {}, model)[0] if model else path


def locate_call(
    settings: Settings, word: str | None, url: str | None, model: str | None, api: Api | None
) -> CallAddress:
    """Find where a call went. An address outweighs a name, since hosts that copy OpenAI are called "openai" too."""
    name = _name_provider(word, settings) if word else _guess_maker(model or "")
    api = api or _guess_api(name, model or "", settings)
    try:
        return _locate_url(url or "", name, api, model, settings)
    except ValueError:  # No address, or not a whole one.
        return CallAddress(name, api)


def _locate_url(url: str, name: str, api: Api, model: str | None, settings: Settings) -> CallAddress:
    address = urlsplit(url)
    if endpoint := api_for(address.path):
        provider, base_url, path = place_of(url, settings)
        return CallAddress(provider, endpoint.name, base_url, endpoint.without_stream(path.partition("?")[0], {})[0])
    base = f"{address.scheme}://{address.netloc}{address.path}".rstrip("/")
    if not address.path.strip("/"):  # Spans often give only the host.
        known = (each.base_url for each in settings.providers.values() if each.base_url.startswith(f"{base}/"))
        base = next(known, base)
    provider, base_url, _ = place_of(base + CallAddress(name, api, base).build_path(api, model), settings)
    if provider in settings.providers and settings.providers[provider].api != APIS[api].family:
        api = _guess_api(provider, model or "", settings)
    return CallAddress(provider, api, base_url)


def _name_provider(word: str, settings: Settings) -> str:
    if word in settings.providers:
        return word
    letters = re.sub(r"[^a-z0-9]", "", word.lower())
    known = (name for name, pattern in _SPELLINGS.items() if re.search(pattern, letters))
    return next(known, re.sub(r"[^a-z0-9.-]+", "-", word.lower())[:64].strip("-") or UNKNOWN_PROVIDER)


def _guess_maker(model: str) -> str:
    return next((name for name, pattern in _MAKERS.items() if re.match(pattern, model, re.I)), UNKNOWN_PROVIDER)


def _guess_api(name: str, model: str, settings: Settings) -> Api:
    if "embed" in model.lower():
        return EMBEDDING_API.name
    configured = settings.providers.get(name)
    return USUAL_API[configured.api if configured else _FAMILIES.get(name, "openai")].name


def rebuild_exchange(
    *,
    id: str,
    format: str,
    settings: Settings,
    started_us: int,
    conversation: Conversation,
    answer: Answer,
    provider: str | None = None,
    url: str | None = None,
    api: Api | None = None,
    latency_us: int | None = None,
    labels: Labels = Labels(),  # noqa: B008 (frozen)
    prompt: PromptUse | None = None,
    requested_model: str | None = None,
    status: int | None = None,
    lacks: Iterable[str] = (),
) -> Exchange:
    """Rebuild a call in its provider's API, or in OpenAI's chat API if the first cannot hold it unchanged.

    `provider` is the other tool's word for it, and `url` an endpoint, a base URL or a host. `api` is needed only for
    embeddings whose model does not say so. Parameters have OpenAI chat's names. Counts in `answer.usage` must be the
    provider's own. No messages means that the prompt was not kept, and no parts that the answer was not.
    """
    model = conversation.model or answer.model
    where = locate_call(settings, provider, url, model, api)
    conversation = replace(conversation, model=model)
    if status and status >= 300 and not answer.error:
        answer = replace(answer, error=ApiError())
    for wire in (APIS[where.api], DEFAULT_API):
        request, reply = rebuild_request(wire, conversation), rebuild_reply(wire, answer)
        if request is not None and reply is not None:
            break
    if reply and reply.get("usage") and (lifetimes := as_object(answer.raw_usage).get("cache_creation")):
        reply["usage"]["cache_creation"] = lifetimes  # The price of a write to the cache depends on them.
    failure = None
    if answer.error and reply and len(reply) == 1:
        status = status or _find_status(answer.error)
        failure = None if status else (answer.error.code or "error", reply["error"]["message"])
    usage, succeeded, is_chat = answer.usage, answer.error is None, not wire.is_embedding
    needs_limit = wire.default_output_limit is not None
    params = wire.read_request("", request or {}).params if needs_limit else {}
    missing = {
        provenance.PROMPT: not conversation.messages,
        provenance.ANSWER: succeeded and is_chat and not answer.parts,
        provenance.VECTORS: succeeded and not is_chat,
        provenance.MODEL: not model,
        provenance.PROVIDER: not (provider or where.base_url),
        provenance.OUTPUT_LIMIT: needs_limit and "max_tokens" not in map(common_name, params),
        provenance.COUNTS: succeeded and (usage.input_tokens is None or (is_chat and usage.output_tokens is None)),
        provenance.STATUS: failure is not None,
        provenance.CHUNKS: conversation.stream or answer.streamed,
        provenance.BYTES: True,
    }
    lacking = (*lacks, *[what for what, is_missing in missing.items() if is_missing])
    return Exchange(
        id=id,
        started_us=started_us,
        api=wire.name,
        provider=where.provider,
        base_url=where.base_url,
        path=where.build_path(wire.name, model),
        request_headers=JSON_HEADERS + wire.required_headers,
        request=dump(request),
        status=None if failure else status or 200,
        response_headers=() if failure else JSON_HEADERS,
        response=b"" if failure else dump(reply),
        ending="unanswered" if failure else "complete",
        failure=failure,
        latency_us=latency_us,
        labels=labels,
        requested_model=requested_model,
        prompt=prompt,
        source=Source(format=format, rebuilt=True, lacks=tuple(dict.fromkeys(lacking))),
    )


def _find_status(error: ApiError) -> int | None:
    found = _STATUS.match(error.code or "") or _STATUS.match(error.message or "")
    return int(found[1]) if found else None
