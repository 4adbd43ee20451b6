"""OpenInference's attributes, which Arize Phoenix's instrumentations write."""

from playhead.formats.spans.account import SpanFields, merged
from playhead.formats.spans.messages import read_messages
from playhead.formats.spans.params import read_params, read_tools
from playhead.formats.spans.payloads import HIDDEN, read_choices, read_input, read_output
from playhead.formats.spans.span import decoded, first, numbered, under, word
from playhead.formats.spans.usage import read_usage
from playhead.wire.documents import Object, as_list, as_object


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
