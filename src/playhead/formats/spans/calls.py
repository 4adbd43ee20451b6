"""Rebuild one call's exchange from the spans that describe it."""

import re
from collections.abc import Iterable

from playhead.conversation import Answer, ApiError, Conversation, Message, Other, Part, ToolCall
from playhead.exchange import Exchange, Labels, PromptUse, stable_id
from playhead.formats.entries import Unreadable
from playhead.formats.rebuild import rebuild_exchange
from playhead.formats.spans import conventions
from playhead.formats.spans.messages import MISSING_MEDIA
from playhead.formats.spans.span import (
    Span,
    SpanFields,
    decode_json,
    get_count,
    get_first,
    get_word,
    merge_fields,
    read_kind,
)
from playhead.record import Usage
from playhead.settings import Settings
from playhead.wire import EMBEDDING_API, provenance
from playhead.wire.json_values import Object, as_list, clean

LABELS = {
    "scenario": ("playhead.scenario",),
    "session": ("session.id", "gen_ai.conversation.id", "langfuse.session.id", "ai.telemetry.metadata.sessionId"),
    "user": ("user.id", "enduser.id", "langfuse.user.id", "gen_ai.user", "llm.user", "ai.telemetry.metadata.userId"),
    "release": ("langfuse.release", "service.version"),
    "tags": ("tag.tags", "langfuse.trace.tags", "ai.telemetry.metadata.tags"),
}
"""The attributes that give each label."""

_STATUS = re.compile(r"(?:Error code|status_code): ([45]\d\d)\b")


def read_span_fields(span: Span) -> SpanFields:
    attributes = span.attributes
    return merge_fields(
        conventions.read_anthropic(attributes),
        conventions.read_genai(attributes),
        conventions.read_events(span),
        conventions.read_openinference(attributes),
        conventions.read_ai_sdk(attributes),
        conventions.read_agent_kit(attributes),
        conventions.read_langfuse(attributes),
        read_failure(span),
        SpanFields(url=_read_url(attributes)),
    )


def find_labels(attributes: Object) -> Object:
    return {label: value for label, names in LABELS.items() if (value := get_first(attributes, *names)) is not None}


def rebuild_from_span(span: Span, fields: SpanFields, labels: Object, format: str, settings: Settings) -> Exchange:
    if span.started_us is None:
        raise Unreadable("it has no start time")
    embeds = read_kind(span.attributes) == "embedding"
    messages = fields.messages or ()
    if fields.system and not any(message.role == "system" for message in messages):
        messages = (Message("system", fields.system), *messages)
    conversation = Conversation(
        model=fields.model or fields.served_model,
        messages=tuple([Message(message.role, _drop_unkept(message.parts)) for message in messages]),
        tools=fields.tools or (),
        params=fields.params or {},
    )
    answer = Answer(
        id=fields.response_id,
        model=fields.served_model,
        parts=() if embeds else _drop_unkept(fields.parts or ()),
        finish_reason=fields.finish_reason,
        usage=fields.usage or Usage(),
        raw_usage=fields.hour_writes and {"cache_creation": {"ephemeral_1h_input_tokens": fields.hour_writes}},
        service_tier=fields.service_tier,
        error=fields.error,
        whole=True,
    )
    return rebuild_exchange(
        id=stable_id("span", span.trace_id, span.id),
        format=format,
        settings=settings,
        started_us=span.started_us,
        conversation=clean(conversation),
        answer=clean(answer),
        provider=fields.provider,
        url=fields.url,
        api=EMBEDDING_API.name if embeds else fields.api,
        latency_us=span.ended_us - span.started_us if span.ended_us and span.ended_us >= span.started_us else None,
        labels=clean(read_labels(span, labels)),
        prompt=clean(_read_prompt(span.attributes)),
        status=fields.status,
        lacks=tuple(_list_lacking(span, fields)),
    )


def _drop_unkept(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple([part for part in parts if not (isinstance(part, Other) and part.kind == MISSING_MEDIA)])


def _list_lacking(span: Span, fields: SpanFields) -> Iterable[str]:
    if fields.system and not fields.messages:
        yield provenance.PROMPT
    if fields.prompt_cut:
        yield "the end of the prompt"
    elif any(not message.parts for message in fields.messages or () if message.role != "assistant"):
        yield "the content of some messages"
    if not fields.tools and any(isinstance(part, ToolCall) for part in fields.parts or ()):
        yield "the tools' definitions"
    asks_for_object = "Object.do" in (get_word(span.attributes, "ai.operationId") or "")
    if asks_for_object and "response_format" not in (fields.params or {}):
        yield "the answer's schema"
    if fields.answer_cut:
        yield "the end of the answer"
    if any(_drop_unkept(message.parts) != message.parts for message in fields.messages or ()):
        yield "an image or a file"
    if span.dropped:
        yield "what was over the tracer's limit on attributes"


def read_labels(span: Span, said: Object) -> Labels:
    names = {label: name for label in LABELS if (name := get_word(said, label))}
    tags = [str(tag) for tag in as_list(decode_json(said.get("tags"))) if tag]
    trace_id = span.trace_id.replace("-", "")
    return Labels(
        scenario=names.get("scenario"),
        session=names.get("session"),
        user=names.get("user"),
        release=names.get("release"),
        tags=tuple(dict.fromkeys(tags)),
        # Langfuse takes any text as an id, but these go on into Playhead's own spans.
        trace_id=trace_id if re.fullmatch("[0-9a-f]{32}", trace_id) else None,
        parent_span_id=span.parent_id if re.fullmatch("[0-9a-f]{16}", span.parent_id or "") else None,
    )


def _read_prompt(attributes: Object) -> PromptUse | None:
    name = get_word(attributes, "gen_ai.prompt.name", "langfuse.observation.prompt.name")
    if name is None:
        return None
    version = get_word(attributes, "gen_ai.prompt.version", "langfuse.observation.prompt.version") or ""
    return PromptUse(name=name, version=version, template_hash="", variables=b"null")


def read_failure(span: Span) -> SpanFields:
    attributes = span.attributes
    is_marked = attributes.get("error.type") or attributes.get("langfuse.observation.level") == "ERROR"
    if span.error is None and not is_marked:
        return SpanFields()
    said = attributes | next((fields for name, fields in reversed(span.events) if name == "exception"), {})
    code = get_word(said, "error.type", "exception.type")
    message = get_word(said, "exception.message", "langfuse.observation.status_message") or span.error or code
    stated = _STATUS.search(message or "")
    status = get_count(said, "http.response.status_code", "http.status_code", "error.type") or (
        stated and int(stated[1])
    )
    return SpanFields(
        error=ApiError(code=code, message=message or "The call failed."),
        status=status if status and 400 <= status < 600 else None,
    )


def _read_url(attributes: Object) -> str | None:
    if url := get_word(attributes, "url.full", "http.url", "gen_ai.openai.api_base", "openai.api_base"):
        return url
    host, port = get_word(attributes, "server.address"), get_count(attributes, "server.port")
    if host is None or "://" in host:
        return host
    host = f"[{host}]" if host.count(":") > 1 and "[" not in host else host
    return f"https://{host}" if port in (None, 443) else f"http://{host}:{port}"
