"""An exchange written from another tool's account of a call, which kept the meaning but not the bytes."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from playhead.conversation import Answer, ApiError, Conversation
from playhead.exchange import Exchange, Labels, PromptUse
from playhead.formats.rebuilding.place import place
from playhead.formats.rebuilding.reply import reply_in
from playhead.formats.rebuilding.request import request_in
from playhead.record import Api, Source
from playhead.settings import Settings
from playhead.wire import provenance
from playhead.wire.documents import dump
from playhead.wire.translate.requests import anthropic

_JSON = (("content-type", "application/json"),)
_STATUS = re.compile(r"(?:Error code: )?([45]\d\d)(?:$| - | [A-Z])")
"""How the official SDKs begin an error's message."""


def rebuilt(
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
    """The call in its provider's API, or in OpenAI chat's where that API could not hold it unchanged.

    `provider` is the other tool's word for it, and `url` an endpoint, a base URL or a host. `api` is needed only for
    embeddings whose model does not say so. Parameters have OpenAI chat's names. Counts in `answer.usage` must be the
    provider's own. No messages means that the prompt was not kept, and no parts that the answer was not.
    """
    model = conversation.model or answer.model
    where = place(settings, provider, url, model, api)
    conversation = replace(conversation, model=model)
    if status and status >= 300 and not answer.error:
        answer = replace(answer, error=ApiError())
    api, request, reply = where.api, request_in(where.api, conversation), reply_in(where.api, answer)
    if request is None or reply is None or (api == "openai-embeddings" and answer.parts):
        api, request, reply = "openai-chat", request_in("openai-chat", conversation), reply_in("openai-chat", answer)
    failure = None
    if answer.error and reply and len(reply) == 1:
        status = status or _status_in(answer.error)
        failure = None if status else (answer.error.code or "error", reply["error"]["message"])
    usage, succeeded, is_chat = answer.usage, answer.error is None, api != "openai-embeddings"
    missing = {
        provenance.PROMPT: not conversation.messages,
        provenance.ANSWER: succeeded and is_chat and not answer.parts,
        provenance.VECTORS: succeeded and not is_chat,
        provenance.MODEL: not model,
        provenance.PROVIDER: not (provider or where.base_url),
        provenance.OUTPUT_LIMIT: api == "anthropic-messages" and "max_tokens" not in (request or {}),
        provenance.COUNTS: succeeded and (usage.input_tokens is None or (is_chat and usage.output_tokens is None)),
        provenance.STATUS: failure is not None,
        provenance.CHUNKS: conversation.stream or answer.streamed,
        provenance.BYTES: True,
    }
    lacking = (*lacks, *[what for what, is_missing in missing.items() if is_missing])
    return Exchange(
        id=id,
        started_us=started_us,
        api=api,
        provider=where.provider,
        base_url=where.base_url,
        path=where.path_for(api, model),
        request_headers=_JSON + (anthropic.HEADERS if api == "anthropic-messages" else ()),
        request=dump(request),
        status=None if failure else status or 200,
        response_headers=() if failure else _JSON,
        response=b"" if failure else dump(reply),
        ending="unanswered" if failure else "complete",
        failure=failure,
        latency_us=latency_us,
        labels=labels,
        requested_model=requested_model,
        prompt=prompt,
        source=Source(format=format, rebuilt=True, lacks=tuple(dict.fromkeys(lacking))),
    )


def _status_in(error: ApiError) -> int | None:
    found = _STATUS.match(error.code or "") or _STATUS.match(error.message or "")
    return int(found[1]) if found else None
