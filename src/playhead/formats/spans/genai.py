"""OpenTelemetry's GenAI attributes, with content as JSON or in the older flat form."""

from playhead.formats.spans.account import SpanFields, merged
from playhead.formats.spans.messages import read_messages, read_parts
from playhead.formats.spans.params import read_params, read_tools
from playhead.formats.spans.payloads import read_choices, read_input, read_output
from playhead.formats.spans.span import decoded, first, numbered, under, word
from playhead.formats.spans.usage import read_usage
from playhead.wire.documents import Object, as_list, as_name, as_object, objects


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
