"""What a provider's error says, and what can be done about it."""

import re
from typing import Any

from playhead.conversation import ApiError
from playhead.record import ReplayClass, RetryClass
from playhead.wire.documents import Object, as_count, as_name, as_object, dump

_TRANSIENT_STATUSES = frozenset({408, 500, 502, 503, 504, 529})
_BAD_KEY = re.compile(
    r"api_key_(?:invalid|expired)|invalid_api_key|authentication_error|unauthenticated"
    r"|api key (?:not valid|expired|was reported as leaked)|(?:incorrect|invalid) api key"
)
# "quota", "billing" and RESOURCE_EXHAUSTED are no evidence: plain rate limits use those words too.
_SPENT_QUOTA = re.compile(
    r"insufficient_(?:user_)?quota|credit_balance_exhausted|spend_limit_(?:exceeded|reached)|usage_limit_exceeded"
    r"|billing_(?:not_active|hard_limit_reached|error)|api usage limits|credit balance is too low"
    r'|insufficient (?:balance|credits)|credits are depleted|"quota_?id":"[^"]{0,200}perday'
)
_RATE_LIMITED = re.compile(r'rate_limit|slow_down|resource_exhausted|"code":"?429')
_PROVIDER_FAULT = re.compile(r'overloaded|server_error|api_error|timeout|unavailable|"internal"|"code":"?5\d\d')


def error_in(document: Object) -> ApiError | None:
    """The error that a reply or an event carries, if any."""
    error = document.get("error")
    return read_error(error) if error else None


def read_error(value: Any) -> ApiError:
    """An error object of any API, or an error that is only a message."""
    fields = as_object(value)
    code = fields.get("code")
    word = as_name(code) or as_name(fields.get("type")) or as_name(fields.get("status"))
    message = as_name(fields.get("message")) or as_name(fields.get("detail")) or as_name(value)
    return ApiError(code=word or (str(code) if as_count(code) else None), message=message, value=value)


def classify(status: int | None, error: ApiError | None) -> tuple[RetryClass, ReplayClass]:
    """What the application should do about a call that did not succeed, and what an engineer may do afterwards."""
    if status is None:
        return "retry_if_idempotent", "inspect_client_side_failure"
    said = dump([error.code, error.message, error.value]).decode().lower() if error else ""
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(said)):
        return "do_not_retry", "do_not_replay_fix_key_source"
    if status == 402 or (status in (400, 403, 429) and _SPENT_QUOTA.search(said)):
        return "do_not_retry", "do_not_replay_account_state"
    if status == 429:
        return "retry_with_backoff", "replay_with_small_fixture_and_backoff"
    if status in _TRANSIENT_STATUSES:
        return "retry_if_idempotent", "replay_if_idempotent"
    return _retry_after_success_status(said) if status < 300 else "do_not_retry", "inspect_before_replay"


def _retry_after_success_status(said: str) -> RetryClass:
    """A reply that began well either broke off, saying nothing, or ended in an error that gives its own kind."""
    if _RATE_LIMITED.search(said) and not _SPENT_QUOTA.search(said):
        return "retry_with_backoff"
    return "retry_if_idempotent" if not said or _PROVIDER_FAULT.search(said) else "do_not_retry"
