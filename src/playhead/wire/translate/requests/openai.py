"""What the writers of chat and Responses requests share."""

from collections.abc import Callable
from hashlib import sha256

from playhead.conversation import Text, Tool
from playhead.wire.documents import Object, dump
from playhead.wire.translate.requests.history import Content
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.request import NeutralRequest, ask_for_json, given, mention_json
from playhead.wire.translate.requests.schemas import strict_at_openai

_MAX_USER_LENGTH = 64


def shared_fields(request: NeutralRequest, losses: Losses) -> Object:
    """The fields that both APIs spell alike."""
    options, user = request.options, request.user
    losses.drop_given(top_k=options.top_k)
    if request.is_prefilled and losses.source.family != "openai":
        losses.drop("assistant prefill (sent as a finished turn, which the model may not continue)")
    if any(call.is_error for turn in request.turns for call in turn.calls):
        losses.drop("the error flag of a tool result (its text is sent)")
    if user and len(user) > _MAX_USER_LENGTH:
        losses.drop("a long user id (sent as its hash)")
        user = sha256(dump(user)).hexdigest()
    return given(
        model=request.model,
        temperature=losses.clamp("temperature", options.temperature, 0, 2),
        top_p=losses.clamp("top_p", options.top_p, 0, 1),
        parallel_tool_calls=options.parallel_tool_calls,
        user=user,
        metadata=request.metadata,
        **options.openai_only,
    )


def content(parts: list[Content], write: Callable[[Content, Losses], Object], losses: Losses) -> str | list[Object]:
    """A lone text as a bare string, and anything else as parts, each in the form that `write` gives it."""
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [write(part, losses) for part in parts]


def effort(request: NeutralRequest, losses: Losses) -> str | None:
    """The reasoning effort to send."""
    if request.options.effort == "none" and losses.source.family != "openai":
        # Models that do not reason refuse the parameter, even as "none".
        losses.drop("thinking turned off")
        return None
    return request.options.effort


def function(tool: Tool, losses: Losses) -> Object:
    """A function's definition."""
    strict = tool.strict and strict_at_openai(tool.parameters)
    if tool.strict and not strict:
        losses.drop(f"strict on the tool {tool.name}")
    return given(name=tool.name, description=tool.description, parameters=tool.parameters, strict=strict)


def answer_format(request: NeutralRequest, losses: Losses) -> Object | None:
    """The answer's format, flat as Responses has it. It may add a system prompt, so it comes before the messages."""
    options = request.options
    if not options.wants_json:
        return None
    if options.schema is None:
        # OpenAI refuses JSON mode unless a message has the word.
        texts = (part.text for turn in request.turns for part in turn.parts if isinstance(part, Text))
        if not any("json" in text.lower() for text in texts):
            mention_json(request)
        return {"type": "json_object"}
    if options.schema.get("type", "object") != "object":
        ask_for_json(request, losses)
        return None
    strict = options.strict and strict_at_openai(options.schema)
    if options.strict and not strict:
        losses.drop("strict enforcement of the JSON schema")
    return given(
        type="json_schema",
        name=options.schema_name or "answer",
        description=options.schema_description,
        schema=options.schema,
        strict=strict,
    )
