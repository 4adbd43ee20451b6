"""What a provider's error says, and what can be done about it."""

import re
from typing import Any

from playhead.conversation import ApiError
from playhead.record import Outcome, Record, ReplayClass, RetryClass
from playhead.wire.json_values import Object, as_count, as_index, as_list, as_name, as_object, as_text, dump, objects

_TRANSIENT_STATUSES = frozenset({408, 498, 500, 502, 503, 504, 520, 522, 524, 529})
_BAD_KEY = re.compile(
    r"api_key_(?:invalid|expired)|invalid_api_key|authentication_error|unauthenticated"
    r"|api key (?:not valid|expired|was reported as leaked)|(?:incorrect|invalid) api key"
    r"|security token included in the request is (?:invalid|expired)|signature we calculated|signature expired"
    r"|missing authentication token|api key is valid|bearer token has expired|unrecognizedclient"
)
# "quota", "billing" and RESOURCE_EXHAUSTED are no evidence: plain rate limits use those words too.
_SPENT_QUOTA = re.compile(
    r"insufficient_(?:user_)?quota|credit_balance_exhausted|spend_limit_(?:exceeded|reached)|usage_limit_exceeded"
    r"|billing_(?:not_active|hard_limit_reached|error)|api usage limits|credit balance is too low"
    r"|too many tokens per day|invalid_payment_instrument"
    r"|arrearage|allocationquota\.freetieronly|blocked_api_access|key limit exceeded|(?:weekly|session) usage limit"
    r"|used all available credits|doesn't have any credits"
    r'|insufficient (?:balance|credits)|credits are depleted|"quota_?id":"[^"]{0,200}perday'
)
_TOKEN_RATE = re.compile(r"#token-limit|allocated quota exceeded, please increase")
"""Qwen gives a limit on tokens a minute the code that OpenAI gives a spent quota."""
_RATE_LIMITED = re.compile(
    r'rate_limit|slow_down|resource_exhausted|too_many_requests|exceeded your current quota|"code":"?429'
)
_PROVIDER_FAULT = re.compile(
    r'overloaded|over_capacity|server_error|api_error|timeout|unavailable|"internal"|internal_error|deadline_exceeded|unreadable_reply'
    r'|high demand|"code":"?5\d\d'
)
_REFUSAL = re.compile(
    r"unsupported|not support|deprecated|unknown|unrecognized|unexpected|not (?:permitted|allowed)|cannot|invalid"
    r"|must be|may only|should be|too large|range"
)
_BAD_PARAMETER = re.compile(r"(?:unsupported|unknown|unrecognized)[ _](?:parameter|value|request argument)")
_TOO_LONG = re.compile(
    r"context[ _](?:length|window|limit|size)|prompt is too long|maximum prompt length|range of input length"
)
_FAILED_FINISHES = {
    **dict.fromkeys(("error", "network_error", "insufficient_system_resource", "abort"), 502),
    "pup_limited_disabled": 403,
    **dict.fromkeys(
        (
            *("schema_enforcement_failed", "malformed_function_call", "malformed_response", "malformed_tool_use"),
            *("malformed_model_output", "unexpected_tool_call", "too_many_tool_calls", "missing_thought_signature"),
            *("no_image", "image_other", "OTHER"),
        ),
        422,
    ),
}
"""The finish reasons that say that the answer failed, each with the status that would have said the same.

One table serves every API, since hosts and traces pass on each other's words. Only Gemini's `OTHER` is a failure:
tracing libraries write `other` for any reason that they do not know.
"""
UNFINISHED = frozenset({"continuation", "server_timeout", "cancelled"})
"""The finish reasons, in lower case, with which a provider stops in the middle of an answer of its own accord."""
UNTRANSLATABLE_REPLY = "untranslatable_reply"
"""The code of a call whose provider answered, but whose caller had to be given an error."""
NOT_AN_ANSWER = ApiError(
    code="unreadable_reply", message="The provider's reply has a good status, but holds no answer of this API's."
)

_ENDINGS: dict[Outcome, str] = {
    "error": "The call failed.",
    "interrupted": "The provider's stream broke off before its end.",
    "cancelled": "The caller left before the end.",
}
_RETRY_ADVICE: dict[RetryClass, str] = {
    "do_not_retry": "The application should not retry.",
    "retry_with_backoff": "The application may retry after a pause, and wait longer each time.",
    "retry_if_idempotent": "The application may retry, if making the call twice does no harm.",
}
REPLAY_ADVICE: dict[ReplayClass, str] = {
    "do_not_replay_fix_key_source": "The provider rejected the key. Fix the key before a replay.",
    "do_not_replay_account_state": "The account is out of quota or credit. Settle its billing before a replay.",
    "replay_with_small_fixture_and_backoff": "Replay it sparingly, after a pause: it met a rate limit.",
    "replay_if_idempotent": "You can replay it, if making the call twice does no harm.",
    "inspect_client_side_failure": "No reply came. Check the network, the address and the timeout before a replay.",
    "inspect_before_replay": "Look for the cause before a replay, which may well end the same way.",
}


def find_finish_error(reason: str | None, message: str | None = None) -> ApiError | None:
    """The error that a finish reason stands for, if it is a failure. `message` is the provider's own."""
    if _find_finish_status(reason) is None:
        return None
    return ApiError(code=reason, message=message or f"The provider ended its answer with the finish reason {reason}.")


def _find_finish_status(reason: str | None) -> int | None:
    # Gemini's copy of the chat API writes "function_call_filter: MALFORMED_FUNCTION_CALL".
    word = (reason or "").rpartition(" ")[2]
    return _FAILED_FINISHES.get(word) or _FAILED_FINISHES.get(word.lower())


def find_error(document: Object) -> ApiError | None:
    """The error that a reply or an event carries, if any."""
    error = document.get("error")
    return read_error(error) if error else None


def read_error(value: Any) -> ApiError:
    """An error object of any API, or an error that is only a message."""
    fields = as_object(value)
    code = fields.get("code")
    word = as_name(code) or as_name(fields.get("type")) or as_name(fields.get("status"))
    word = word or as_name(as_text(fields.get("__type")).rpartition("#")[2])
    message = as_name(fields.get("message")) or as_name(fields.get("Message") or fields.get("detail")) or as_name(value)
    message = message or _read_invalid_fields(as_object(fields.get("message")) or fields)
    return ApiError(code=word or (str(code) if as_count(code) else None), message=message, value=value)


def _read_invalid_fields(holder: Object) -> str | None:
    """The complaints of a host that validates with pydantic, such as Mistral, each with the field that it is about."""
    complaints = [
        f"{'.'.join(map(str, as_list(each.get('loc'))))}: {text}".removeprefix("body.")
        for each in objects(holder.get("detail"))
        if (text := as_name(each.get("msg")))
    ]
    return "; ".join(complaints[:5]) or None


def classify(status: int | None, error: ApiError | None) -> tuple[RetryClass, ReplayClass]:
    """Decide whether the application may retry a failed call, and whether an engineer may replay it."""
    if status is None:
        return "retry_if_idempotent", "inspect_client_side_failure"
    if status < 300:
        if error is None:
            return "retry_if_idempotent", "inspect_before_replay"
        status = implied_status(error)
    said = _join_words(error) if error else ""
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(said)):
        return "do_not_retry", "do_not_replay_fix_key_source"
    if status == 402 or (status in (400, 403, 429) and _SPENT_QUOTA.search(said) and not _TOKEN_RATE.search(said)):
        return "do_not_retry", "do_not_replay_account_state"
    if status == 429:
        return "retry_with_backoff", "replay_with_small_fixture_and_backoff"
    # Bedrock says 424 both for a fault of its own and for a model that wrote a malformed tool call.
    if status in _TRANSIENT_STATUSES or (status == 424 and "try your request again" in said):
        return "retry_if_idempotent", "replay_if_idempotent"
    return "do_not_retry", "inspect_before_replay"


def implied_status(error: ApiError) -> int:
    """Work out the HTTP status of an error that came inside a reply whose own status was good."""
    fields = as_object(error.value)
    number = as_index(fields.get("status_code")) or as_index(fields.get("code", error.code))
    if number and 400 <= number < 600:
        return number
    if error.value is None and (status := _find_finish_status(error.code)):
        return status
    said = _join_words(error)
    meanings = ((_BAD_KEY, 401), (_SPENT_QUOTA, 402), (_RATE_LIMITED, 429), (_PROVIDER_FAULT, 502))
    return next((status for words, status in meanings if words.search(said)), 400)


def _join_words(error: ApiError) -> str:
    return dump([error.code, error.message, error.value]).decode().lower()


def find_refused_params(status: int | None, error: ApiError | None, params: Object) -> list[str]:
    """The names in `params` that an error refuses. If it blames a parameter and names none, that is all of them."""
    if status not in (400, 422) or error is None or _TOO_LONG.search(said := _join_words(error)):
        return []
    blamed = as_name(as_object(error.value).get("param"))
    text = blamed or error.message or ""
    # A name that is also an everyday word, such as `text` or `stop`, counts only where it is set apart.
    named = [
        name
        for name in params
        if re.search(
            (r"\b{}\b" if "_" in name or len(name) > 7 else r"(?:^|['\"`]|: ){}\b").format(re.escape(name)), text
        )
    ]
    if named and (blamed or _REFUSAL.search(text.lower())):
        return named
    return list(params) if not blamed and _BAD_PARAMETER.search(said) else []


def forbids_replay(replay_class: ReplayClass | None) -> bool:
    """Whether the key or the account is at fault, so that another call would fail in the same way."""
    return replay_class in ("do_not_replay_fix_key_source", "do_not_replay_account_state")


def describe_failure(record: Record) -> str:
    """How a failed call ended, such as `429 rate_limit_exceeded`. A good status is left out, as it explains nothing."""
    status = str(record.status) if record.status and record.status >= 300 else None
    return " ".join(filter(None, [status, record.error_code])) or record.outcome


def cause_of(record: Record) -> str | None:
    """Why a call failed, or None for a success."""
    return None if record.outcome == "ok" else record.error_message or _ENDINGS[record.outcome]


def advice_for(record: Record) -> dict[str, str]:
    """What each of the record's retry and replay classes means."""
    advice: dict[str, str] = {}
    if record.retry_class:
        advice[record.retry_class] = _RETRY_ADVICE[record.retry_class]
    if record.replay_class:
        advice[record.replay_class] = REPLAY_ADVICE[record.replay_class]
    return advice
