"""The attribute conventions of tracers: OpenTelemetry GenAI, OpenInference and those of single frameworks."""

from playhead.formats.spans.messages import read_messages, read_parts
from playhead.formats.spans.payloads import (
    HIDDEN,
    read_choices,
    read_input,
    read_output,
    read_params,
    read_tools,
    read_usage,
)
from playhead.formats.spans.span import Span, SpanFields, decoded, first, flattened, merged, numbered, under, word
from playhead.wire.json_values import Object, as_list, as_name, as_object, as_text, objects


def read_genai(attributes: Object) -> SpanFields:
    said = under(attributes, "gen_ai")
    finish_reasons = as_list(decoded(first(said, "response.finish_reasons", "response.finish_reason")))
    instructions = decoded(said.get("system_instructions"))
    pydantic = as_object(decoded(attributes.get("model_request_parameters")))
    facts = SpanFields(
        provider=word(said, "provider.name", "system"),
        model=word(said, "request.model"),
        system=read_parts(instructions if isinstance(instructions, list) else said.get("system_instructions")) or None,
        tools=read_tools(said.get("tool.definitions") or numbered(attributes, "llm.request.functions"))
        or read_tools(objects(pydantic.get("function_tools")) + objects(pydantic.get("output_tools"))),
        params=read_params(_response_format(said, pydantic) | under(attributes, "llm") | under(said, "request")),
        served_model=word(said, "response.model"),
        response_id=word(said, "response.id"),
        finish_reason=as_name(finish_reasons[0]) if finish_reasons else None,
        service_tier=word(attributes, "openai.response.service_tier", "gen_ai.openai.response.service_tier"),
        usage=read_usage(under(attributes, "llm.usage") | under(said, "usage")),
    )
    return merged(
        facts,
        read_input(first(said, "input.messages", "prompt")),
        read_output(first(said, "output.messages", "completion")),
        SpanFields(messages=read_messages(_flat(said, "prompt")) or None),
        read_choices(_flat(said, "completion")),
    )


def _flat(said: Object, prefix: str) -> list[Object]:
    messages = numbered(said, prefix)
    for message in messages:
        message["tool_calls"] = [
            call | under(call, "function") for call in numbered(message, "tool_calls")
        ] or message.get("tool_calls")
        message["function_call"] = under(message, "function_call")
        # Content with several parts is JSON text, and so may be an answer, which stays as it is.
        parts = decoded(message.get("content"))
        if prefix == "prompt" and isinstance(parts, list) and parts and all(map(_is_part, parts)):
            message["content"] = parts
    return messages


def _is_part(value: object) -> bool:
    kinds = ("text", "input_text", "image", "image_url", "input_image", "document", "file", "tool_use", "tool_result")
    return as_object(value).get("type") in kinds


def _response_format(said: Object, pydantic: Object) -> Object:
    """The conventions have no attribute for an answer's schema, so OpenLLMetry and pydantic-ai each have their own."""
    form = as_object(decoded(said.get("request.structured_output_schema")))
    schema = form if "properties" in form else None
    if pydantic.get("output_mode") == "native":
        schema = as_object(pydantic.get("output_object")).get("json_schema")
    if schema:
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return {"response_format": form} if form.get("type") in ("json_schema", "json_object") else {}


def read_openinference(attributes: Object) -> SpanFields:
    said = under(attributes, "embedding") | under(attributes, "llm")
    invocation = as_object(decoded(said.get("invocation_parameters")))
    texts = [item.get("embedding.text") for item in numbered(said, "embeddings")] or as_list(said.get("prompts"))
    listed = SpanFields(
        provider=word(said, "provider", "system"),
        # Some instrumentations note the reply's fields as the invocation's.
        model=word(invocation, "model", "model_name"),
        messages=read_messages(_messages(said, "input_messages") or [it for it in texts if it not in HIDDEN]) or None,
        tools=read_tools([tool.get("tool.json_schema") for tool in numbered(said, "tools")] or invocation.get("tools")),
        params=read_params(invocation),
        served_model=word(said, "model_name"),
        finish_reason=word(said, "finish_reason"),
        usage=read_usage(under(said, "token_count")),
    )
    choices = read_choices(_messages(said, "output_messages"))
    asked, answered = read_input(attributes.get("input.value")), read_output(attributes.get("output.value"))
    # A provider's whole body is exact, where the listed messages may be past the limit on a span's attributes.
    return merged(
        asked if asked.model else SpanFields(),
        answered if answered.response_id else SpanFields(),
        listed,
        choices,
        asked,
        answered,
    )


def _messages(said: Object, prefix: str) -> list[Object]:
    messages = [_message(under(item, "message")) for item in numbered(said, prefix)]
    return messages if any(message["content"] is not None or message["tool_calls"] for message in messages) else []


def _message(fields: Object) -> Object:
    parts = [_part(under(item, "message_content")) for item in numbered(fields, "contents")]
    calls = [under(item, "tool_call") for item in numbered(fields, "tool_calls")]
    if name := fields.get("function_call_name"):
        calls.append({"name": name, "arguments": fields.get("function_call_arguments_json")})
    content = fields.get("content")
    return fields | {
        "content": parts or (None if content in HIDDEN else content),
        "tool_calls": [call | under(call, "function") for call in calls],
    }


def _part(fields: Object) -> Object:
    if fields.get("type") == "image":
        return {"type": "image_url", "image_url": first(fields, "image.image.url", "image.url")}
    return {"type": "text"} | fields


def langfuse(attributes: Object) -> SpanFields:
    said = under(attributes, "langfuse.observation")
    params = as_object(decoded(said.get("model.parameters")))
    facts = SpanFields(
        served_model=word(said, "model.name"),
        tools=read_tools(params.get("tools")),
        params=read_params(params),
        usage=read_usage(flattened(decoded(said.get("usage_details"))), apart=True),
    )
    return merged(read_input(said.get("input")), read_output(said.get("output")), facts)


def ai_sdk(attributes: Object) -> SpanFields:
    said = under(attributes, "ai")
    answer = {"content": first(said, "response.text", "response.object"), "tool_calls": said.get("response.toolCalls")}
    texts = [decoded(text) for text in said.get("values") or []]
    facts = SpanFields(
        provider=word(said, "model.provider"),
        model=word(said, "model.id"),
        tools=read_tools(said.get("prompt.tools")),
        usage=read_usage(under(said, "usage")),
    )
    asked = read_input(said.get("prompt.messages") or texts)
    return merged(facts, asked, read_choices([answer] if any(answer.values()) else []))


def agent_kit(attributes: Object) -> SpanFields:
    said = under(attributes, "gcp.vertex.agent")
    answer = as_object(decoded(said.get("llm_response"))).get("content")
    return merged(read_input(said.get("llm_request")), read_choices([answer] if answer else []))


_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read_events(span: Span) -> SpanFields:
    # Older releases of pydantic-ai keep the events in an attribute.
    listed = [(as_text(event.get("event.name")), event) for event in objects(decoded(span.attributes.get("events")))]
    messages: list[Object] = []
    choices: list[Object] = []
    details: Object = {}
    for name, attributes in (*span.events, *listed):
        body = attributes | as_object(decoded(first(attributes, "gen_ai.event.content", "body")))
        if name in _ROLES and body.keys() & {"content", "tool_calls"}:
            messages.append({"role": _ROLES[name]} | _with_parts(body))
        elif name == "gen_ai.choice":
            said = decoded(body.get("message"))
            message = said if isinstance(said, dict) else {"content": body.get("message")}
            choices.append(body | under(body, "message") | _with_parts(message))
        elif name.startswith("gen_ai."):
            details |= attributes
    choices = [choice for choice in choices if first(choice, "content", "tool_calls") is not None]
    return merged(SpanFields(messages=read_messages(messages) or None), read_choices(choices), read_genai(details))


def _with_parts(message: Object) -> Object:
    """An event's attributes hold no objects, so a list of parts comes as JSON text."""
    parts = decoded(message.get("content"))
    if isinstance(parts, list) and any("text" in as_object(part) for part in parts):
        return message | {"content": parts}
    return {name: value for name, value in message.items() if value is not None}
