"""The attribute conventions of tracers: OpenTelemetry GenAI, OpenInference and those of single frameworks."""

from playhead.formats.spans.messages import read_messages, read_parts
from playhead.formats.spans.payloads import (
    HIDDEN,
    count_hour_writes,
    read_choices,
    read_input,
    read_output,
    read_params,
    read_tools,
    read_usage,
)
from playhead.formats.spans.span import (
    Span,
    SpanFields,
    decode_json,
    flatten,
    get_count,
    get_first,
    get_word,
    list_numbered,
    merge_fields,
    select_prefixed,
)
from playhead.wire.json_values import Object, as_list, as_name, as_object, as_text, given, objects

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read_genai(attributes: Object) -> SpanFields:
    fields = select_prefixed(attributes, "gen_ai")
    finish_reasons = as_list(decode_json(get_first(fields, "response.finish_reasons", "response.finish_reason")))
    instructions = decode_json(fields.get("system_instructions"))
    pydantic = as_object(decode_json(attributes.get("model_request_parameters")))
    facts = SpanFields(
        provider=get_word(fields, "provider.name", "system"),
        model=get_word(fields, "request.model"),
        system=read_parts(instructions if isinstance(instructions, list) else fields.get("system_instructions"))
        or None,
        tools=read_tools(fields.get("tool.definitions") or list_numbered(attributes, "llm.request.functions"))
        or read_tools(objects(pydantic.get("function_tools")) + objects(pydantic.get("output_tools"))),
        params=read_params(
            _read_response_format(fields, pydantic)
            | select_prefixed(attributes, "llm")
            | select_prefixed(fields, "request")
        ),
        served_model=get_word(fields, "response.model"),
        response_id=get_word(fields, "response.id"),
        finish_reason=as_name(finish_reasons[0]) if finish_reasons else None,
        service_tier=get_word(attributes, "openai.response.service_tier", "gen_ai.openai.response.service_tier"),
        usage=read_usage(select_prefixed(attributes, "llm.usage") | select_prefixed(fields, "usage")),
    )
    return merge_fields(
        facts,
        read_input(get_first(fields, "input.messages", "prompt")),
        read_output(get_first(fields, "output.messages", "completion")),
        SpanFields(messages=read_messages(_read_flat_messages(fields, "prompt")) or None),
        read_choices(_read_flat_messages(fields, "completion")),
    )


def _read_flat_messages(fields: Object, prefix: str) -> list[Object]:
    messages = list_numbered(fields, prefix)
    for message in messages:
        message["tool_calls"] = [
            call | select_prefixed(call, "function") for call in list_numbered(message, "tool_calls")
        ] or message.get("tool_calls")
        message["function_call"] = select_prefixed(message, "function_call")
        # Content with several parts is JSON text, and so may be an answer, which stays as it is.
        parts = decode_json(message.get("content"))
        if prefix == "prompt" and isinstance(parts, list) and parts and all(map(_is_part, parts)):
            message["content"] = parts
    return messages


def _is_part(value: object) -> bool:
    kinds = ("text", "input_text", "image", "image_url", "input_image", "document", "file", "tool_use", "tool_result")
    return as_object(value).get("type") in kinds


def _read_response_format(fields: Object, pydantic: Object) -> Object:
    """Read the answer's schema, for which OpenLLMetry and pydantic-ai each have their own attribute."""
    form = as_object(decode_json(fields.get("request.structured_output_schema")))
    schema = form if "properties" in form else None
    if pydantic.get("output_mode") == "native":
        schema = as_object(pydantic.get("output_object")).get("json_schema")
    if schema:
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return {"response_format": form} if form.get("type") in ("json_schema", "json_object") else {}


def read_openinference(attributes: Object) -> SpanFields:
    fields = select_prefixed(attributes, "embedding") | select_prefixed(attributes, "llm")
    invocation = as_object(decode_json(fields.get("invocation_parameters")))
    texts = [item.get("embedding.text") for item in list_numbered(fields, "embeddings")] or as_list(
        fields.get("prompts")
    )
    listed = SpanFields(
        provider=get_word(fields, "provider", "system"),
        # Some instrumentations note the reply's fields as the invocation's.
        model=get_word(invocation, "model", "model_name"),
        messages=read_messages(_read_messages(fields, "input_messages") or [it for it in texts if it not in HIDDEN])
        or None,
        tools=read_tools(
            [tool.get("tool.json_schema") for tool in list_numbered(fields, "tools")] or invocation.get("tools")
        ),
        params=read_params(invocation),
        served_model=get_word(fields, "model_name"),
        finish_reason=get_word(fields, "finish_reason"),
        usage=read_usage(select_prefixed(fields, "token_count")),
    )
    choices = read_choices(_read_messages(fields, "output_messages"))
    asked, answered = read_input(attributes.get("input.value")), read_output(attributes.get("output.value"))
    # A provider's whole body is exact, where the listed messages may be past the limit on a span's attributes.
    return merge_fields(
        asked if asked.model else SpanFields(),
        answered if answered.response_id else SpanFields(),
        listed,
        choices,
        asked,
        answered,
    )


def _read_messages(fields: Object, prefix: str) -> list[Object]:
    messages = [_read_message(select_prefixed(item, "message")) for item in list_numbered(fields, prefix)]
    return messages if any(message["content"] is not None or message["tool_calls"] for message in messages) else []


def _read_message(fields: Object) -> Object:
    parts = [_read_part(select_prefixed(item, "message_content")) for item in list_numbered(fields, "contents")]
    calls = [select_prefixed(item, "tool_call") for item in list_numbered(fields, "tool_calls")]
    if name := fields.get("function_call_name"):
        calls.append({"name": name, "arguments": fields.get("function_call_arguments_json")})
    content = fields.get("content")
    return fields | {
        "content": parts or (None if content in HIDDEN else content),
        "tool_calls": [call | select_prefixed(call, "function") for call in calls],
    }


def _read_part(fields: Object) -> Object:
    if fields.get("type") == "image":
        return {"type": "image_url", "image_url": get_first(fields, "image.image.url", "image.url")}
    return {"type": "text"} | fields


def read_langfuse(attributes: Object) -> SpanFields:
    fields = select_prefixed(attributes, "langfuse.observation")
    params = as_object(decode_json(fields.get("model.parameters")))
    facts = SpanFields(
        served_model=get_word(fields, "model.name"),
        tools=read_tools(params.get("tools")),
        params=read_params(params),
        usage=read_usage(flatten(decode_json(fields.get("usage_details"))), apart=True),
        hour_writes=count_hour_writes(flatten(decode_json(fields.get("usage_details")))),
    )
    return merge_fields(read_input(fields.get("input")), read_output(fields.get("output")), facts)


def read_ai_sdk(attributes: Object) -> SpanFields:
    fields = select_prefixed(attributes, "ai")
    answer = {
        "content": get_first(fields, "response.text", "response.object"),
        "tool_calls": fields.get("response.toolCalls"),
        "reasoning": fields.get("response.reasoning"),
    }
    choice = fields.get("prompt.toolChoice") if fields.get("prompt.tools") else None
    texts = [decode_json(text) for text in fields.get("values") or []]
    facts = SpanFields(
        provider=get_word(fields, "model.provider"),
        model=get_word(fields, "model.id"),
        tools=read_tools(fields.get("prompt.tools")),
        params=read_params(select_prefixed(fields, "settings") | given(tool_choice=choice)),
        served_model=get_word(fields, "response.model"),
        response_id=get_word(fields, "response.id"),
        finish_reason=get_word(fields, "response.finishReason"),
        usage=read_usage(select_prefixed(fields, "usage")),
    )
    asked = read_input(fields.get("prompt.messages") or texts)
    return merge_fields(facts, asked, read_choices([answer] if any(answer.values()) else []))


def read_ai_sdk_schema(attributes: Object) -> SpanFields:
    """The answer's schema, which the AI SDK notes only on the span around a call."""
    fields = select_prefixed(attributes, "ai")
    if schema := as_object(decode_json(fields.get("schema"))):
        name, description = get_word(fields, "schema.name") or "response", get_word(fields, "schema.description")
        form = {"type": "json_schema", "json_schema": given(name=name, description=description, schema=schema)}
        return SpanFields(params={"response_format": form})
    is_free = fields.get("settings.output") == "no-schema"
    return SpanFields(params={"response_format": {"type": "json_object"}} if is_free else None)


def read_anthropic(attributes: Object) -> SpanFields:
    """What Anthropic's SDK notes beside the GenAI attributes, whose counts leave out compaction."""
    fields, counts = select_prefixed(attributes, "anthropic"), select_prefixed(attributes, "gen_ai.usage")
    compacted = {name: get_count(fields, f"usage.compaction.{name}") or 0 for name in ("input_tokens", "output_tokens")}
    counts |= {name: (get_count(counts, name) or 0) + count for name, count in compacted.items()}
    return SpanFields(
        finish_reason=get_word(fields, "message.stop_reason"),
        service_tier=get_word(fields, "response.service_tier"),
        usage=read_usage(counts) if any(compacted.values()) else None,
        hour_writes=count_hour_writes(select_prefixed(fields, "usage") | counts),
    )


def read_agent_kit(attributes: Object) -> SpanFields:
    fields = select_prefixed(attributes, "gcp.vertex.agent")
    answer = as_object(decode_json(fields.get("llm_response"))).get("content")
    return merge_fields(read_input(fields.get("llm_request")), read_choices([answer] if answer else []))


def read_events(span: Span) -> SpanFields:
    # Older releases of pydantic-ai keep the events in an attribute.
    listed = [
        (as_text(event.get("event.name")), event) for event in objects(decode_json(span.attributes.get("events")))
    ]
    messages: list[Object] = []
    choices: list[Object] = []
    details: Object = {}
    for name, attributes in (*span.events, *listed):
        body = attributes | as_object(decode_json(get_first(attributes, "gen_ai.event.content", "body")))
        if name in _ROLES and body.keys() & {"content", "tool_calls"}:
            messages.append({"role": _ROLES[name]} | _decode_parts(body))
        elif name == "gen_ai.choice":
            fields = decode_json(body.get("message"))
            message = fields if isinstance(fields, dict) else {"content": body.get("message")}
            choices.append(body | select_prefixed(body, "message") | _decode_parts(message))
        elif name.startswith("gen_ai."):
            details |= attributes
    choices = [choice for choice in choices if get_first(choice, "content", "tool_calls") is not None]
    return merge_fields(
        SpanFields(messages=read_messages(messages) or None), read_choices(choices), read_genai(details)
    )


def _decode_parts(message: Object) -> Object:
    """Decode a message's list of parts, which is JSON text because an event's attributes hold no objects."""
    parts = decode_json(message.get("content"))
    if isinstance(parts, list) and any("text" in as_object(part) for part in parts):
        return message | {"content": parts}
    return {name: value for name, value in message.items() if value is not None}
