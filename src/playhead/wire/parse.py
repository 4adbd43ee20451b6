"""Read an exchange, and derive its record."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from playhead.conversation import Answer, ApiError, Conversation, Refusal, ToolCall
from playhead.exchange import Exchange, header
from playhead.record import (
    Attempt,
    Chunk,
    Execution,
    Outcome,
    Preview,
    Prompt,
    Record,
    ReplayClass,
    Response,
    RetryClass,
    Timing,
    ToolUse,
)
from playhead.wire import APIS
from playhead.wire.activity import read_activity
from playhead.wire.failures import NOT_AN_ANSWER, UNFINISHED, UNTRANSLATABLE_REPLY, classify
from playhead.wire.json_values import (
    MAX_DEPTH,
    arguments_text,
    as_name,
    as_object,
    clean,
    parse_object,
    too_deep,
    unescape_json,
)
from playhead.wire.provenance import ANSWER, REPLY_BODY, REQUEST_BODY, lacks
from playhead.wire.question import find_question
from playhead.wire.request_cache import ParsedRequest, read_request
from playhead.wire.scenario import fingerprint

_NO_ANSWER = Answer(understood=False)
_NO_ERROR = ApiError()
_PREVIEW_LENGTH = 100
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_UNREADABLE_REQUEST = (
    f"The request could not be read as a JSON object of at most {MAX_DEPTH} levels. Its bytes are kept."
)
_UNREADABLE_REPLY = "The reply could not be read as one of this API's. Its bytes are kept."
_READ_WHOLE = (
    "The caller asked for a stream, but the provider did not stream, so the caller got all its events at once."
)


class ParsedCall(NamedTuple):
    """All that is read from one exchange. Every string in it can be encoded as UTF-8."""

    conversation: Conversation
    answer: Answer
    record: Record


def read_exchange(exchange: Exchange) -> ParsedCall:
    """The full record of an exchange, without prices or scores. A body that cannot be read gives a note."""
    [(conversation, answer, record)] = read_together([exchange])
    if exchange.chunks and not exchange.metadata:
        chunks = tuple([Chunk(at_us / 1000, size) for at_us, size in exchange.chunks])
        record = replace(record, timing=replace(record.timing, chunks=chunks))
    return ParsedCall(conversation, answer, record)


def read_together(exchanges: Sequence[Exchange]) -> list[ParsedCall]:
    """Read several exchanges, without `timing.chunks`. Doing each step for all of them at once is quicker."""
    # An Azure deployment may be named in the base URL.
    requests = [read_request(APIS[each.api], each.base_url + each.path, each.request) for each in exchanges]
    return list(map(_build_record, exchanges, requests, list(map(read_answer, exchanges))))


def read_answer(exchange: Exchange) -> Answer:
    """What the reply's body says."""
    status = exchange.status
    return _NO_ANSWER if status is None else APIS[exchange.api].read_response(exchange.response, status)


def _build_record(exchange: Exchange, request: ParsedRequest, answer: Answer) -> ParsedCall:
    if exchange.metadata:
        return ParsedCall(Conversation(), _NO_ANSWER, exchange.metadata)
    for name in APIS[exchange.api].tier_headers:
        if (tier := header(exchange.response_headers, name)) not in (None, "standard", "default"):
            answer = replace(answer, service_tier=tier)
    conversation, labels, status = request.conversation, exchange.labels, exchange.status
    response = Response() if lacks(exchange.source, ANSWER) and not answer.parts else answer.as_response()
    outcome = _decide_outcome(exchange, conversation, answer)
    error = _find_error(exchange, answer, outcome)
    retry_class, replay_class = _classify(exchange, answer, outcome)
    latency_ms = last_try_ms = None if exchange.latency_us is None else exchange.latency_us / 1000
    if last_try_ms and exchange.failed_attempts:
        last_try_ms = round(last_try_ms - sum([each.latency_ms or 0 for each in exchange.failed_attempts]), 3)
    attempt = Attempt(
        provider=exchange.provider,
        model=conversation.model,
        status=status,
        error_code=error.code,
        latency_ms=last_try_ms,
    )
    notes = exchange.notes
    asked, callers = exchange.asked, conversation
    if asked and asked.api != exchange.api:
        callers = read_request(APIS[asked.api], asked.path, asked.body).conversation
        if callers.stream and outcome == "ok" and not answer.streamed:
            notes += (_READ_WHOLE,)
    if not request.understood and not lacks(exchange.source, REQUEST_BODY):
        notes += (_UNREADABLE_REQUEST,)
    if not answer.understood and (exchange.response or outcome == "ok") and not lacks(exchange.source, REPLY_BODY):
        notes += (_UNREADABLE_REPLY,)
    record = Record(
        id=exchange.id,
        created_at=exchange.started_at,
        api=exchange.api,
        kind=exchange.origin.kind,
        outcome=outcome,
        status=status,
        error_code=error.code,
        error_message=error.message,
        retry_class=retry_class,
        replay_class=replay_class,
        prompt=_build_prompt(exchange, request.hash),
        execution=_build_execution(exchange, conversation, answer, attempt),
        response=response,
        usage=answer.usage,
        timing=Timing(latency_ms=latency_ms, first_chunk_ms=exchange.chunks[0][0] / 1000 if exchange.chunks else None),
        request_id=_find_request_id(exchange, answer),
        trace_id=labels.trace_id,
        session=labels.session,
        user=labels.user or conversation.user,
        release=labels.release,
        scenario=labels.scenario
        or (exchange.prompt.name if exchange.prompt else fingerprint(exchange.api, conversation)),
        tags=labels.tags,
        replay_of=exchange.origin.replay_of,
        masked=exchange.request_masked or exchange.response_masked,
        source=exchange.source,
        preview=_build_preview(conversation.last_question, _summarize(response, error)),
        activity=read_activity(conversation, answer, response.tool_calls, callers),
        notes=notes,
    )
    return ParsedCall(conversation, answer, record)


def _decide_outcome(exchange: Exchange, conversation: Conversation, answer: Answer) -> Outcome:
    if answer.error is not None or (exchange.failure and exchange.failure[0] == UNTRANSLATABLE_REPLY):
        return "error"
    # Short of a terminal event, a caller waits for the end of the reply, and fails with its connection.
    if answer.understood and answer.whole and (answer.terminated or exchange.ending == "complete"):
        return "interrupted" if _was_unfinished(answer) else "ok"
    if exchange.ending == "abandoned":
        return "cancelled"
    if exchange.status is None:
        return "error"
    never_began = conversation.stream and not exchange.response and not lacks(exchange.source, REPLY_BODY)
    if answer.understood or never_began or exchange.ending != "complete":
        return "interrupted"
    # A reply that was not kept, or is too deep for Playhead, may well have been an answer.
    may_be_answer = lacks(exchange.source, REPLY_BODY) or too_deep(exchange.response)
    return "ok" if may_be_answer and not exchange.failure else "error"


def _was_unfinished(answer: Answer) -> bool:
    return answer.stop == "length" and (answer.finish_reason or "").lower() in UNFINISHED


def _find_error(exchange: Exchange, answer: Answer, outcome: Outcome) -> ApiError:
    """What went wrong, in the provider's words where it gave any."""
    if outcome == "ok":
        return _NO_ERROR
    code, message = exchange.failure or (None, None)
    said = answer.error or _NO_ERROR
    if answer.error and not said.code and (name := APIS[exchange.api].error_code_header):
        # The name may be followed by the address of its namespace.
        said = replace(said, code=(header(exchange.response_headers, name) or "").partition(":")[0] or None)
    if answer.error is None and not exchange.failure:
        if _was_unfinished(answer):
            reason = answer.finish_reason
            return ApiError(code=reason, message=f"The provider stopped before the end of its answer ({reason}).")
        if outcome == "error" and exchange.status is not None:
            return NOT_AN_ANSWER
    # A provider cannot know why Playhead had no credentials to send.
    return ApiError(code=said.code or code, message=message if code == "no_credentials" else said.message or message)


def _classify(exchange: Exchange, answer: Answer, outcome: Outcome) -> tuple[RetryClass | None, ReplayClass | None]:
    if outcome == "ok":
        return None, None
    if exchange.failure and exchange.failure[0] == "no_credentials":
        return "do_not_retry", "inspect_before_replay"
    retry_class, replay_class = classify(exchange.status, answer.error)
    return "do_not_retry" if outcome == "cancelled" or exchange.ending == "refused" else retry_class, replay_class


def _build_prompt(exchange: Exchange, rendered_hash: str) -> Prompt:
    if (use := exchange.prompt) is None:
        return Prompt(hash=rendered_hash)
    return Prompt(
        name=use.name,
        version=use.version or None,
        hash=rendered_hash,
        template_hash=use.template_hash or None,
        variables=clean(parse_object(use.variables)),
    )


def _build_execution(exchange: Exchange, conversation: Conversation, answer: Answer, attempt: Attempt) -> Execution:
    asked = exchange.asked
    return Execution(
        requested_model=exchange.requested_model or conversation.model,
        resolved_model=conversation.model,
        served_model=answer.model,
        provider=exchange.provider,
        routing_reason=exchange.routing_reason,
        stream=conversation.stream or answer.streamed,
        params=conversation.params,
        attempts=exchange.failed_attempts if exchange.ending == "refused" else (*exchange.failed_attempts, attempt),
        route=exchange.route,
        translated_from=asked.api if asked and asked.api != exchange.api else None,
        dropped=exchange.dropped,
        base_url=exchange.base_url,
        path=exchange.path,
    )


def _find_request_id(exchange: Exchange, answer: Answer) -> str | None:
    headers = dict(exchange.response_headers)
    if value := next(filter(None, map(headers.get, _REQUEST_ID_HEADERS)), None):
        return value
    if answer.error and (found := as_name(as_object(parse_object(exchange.response)).get("request_id"))):
        return clean(found)
    return answer.id


def _summarize(response: Response, error: ApiError) -> str:
    if response.text and not response.text.isspace():
        return response.text
    return ", ".join(map(_summarize_call, response.tool_calls)) or response.refusal or error.message or ""


def _summarize_call(call: ToolUse) -> str:
    arguments = "" if call.arguments in (None, {}) else arguments_text(call.arguments)
    return f"{call.name}({arguments[: 2 * _PREVIEW_LENGTH]})"


def _build_preview(message: str, answer: str) -> Preview:
    opening = _shorten(message)
    if len(message) <= _PREVIEW_LENGTH and "\n" not in message:
        return Preview(opening, _shorten(answer))
    question = _shorten(find_question(message))
    return Preview(question, _shorten(answer), UNSET if question == opening else opening)


def _shorten(text: str) -> str:
    line = text.lstrip()[: 2 * _PREVIEW_LENGTH].rstrip()
    if "  " in line or not line.isprintable():
        line = " ".join(line.split())
    return line if len(line) <= _PREVIEW_LENGTH else f"{line[: _PREVIEW_LENGTH - 1]}…"


def read_answer_text(answer: Answer) -> str:
    """Return the text that a check reads. If the answer has none, return its refusal or its tool arguments."""
    if (text := answer.text).strip():
        return unescape_json(text)
    refusals = [part.text for part in answer.parts if isinstance(part, Refusal)]
    return "\n".join([*refusals, *read_arguments(answer)]) or text


def read_arguments(answer: Answer) -> list[str]:
    return [unescape_json(arguments_text(part.arguments)) for part in answer.parts if isinstance(part, ToolCall)]
