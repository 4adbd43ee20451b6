"""A provider's failure, with the status that makes the caller's SDK treat it as the provider's own would."""

from typing import NamedTuple

from playhead.conversation import Answer, ApiError
from playhead.wire.api import WireApi
from playhead.wire.failures import classify, implied_status

_BAD_GATEWAY = 502
_OVERLOADED = 529


class NeutralError(NamedTuple):
    """An error for the caller."""

    status: int
    code: str
    message: str


def error_of(answer: Answer, status: int, target: WireApi) -> NeutralError | None:
    """What went wrong, if anything did. The caller has been sent nothing yet, so part of an answer is an error too."""
    if answer.error is not None:
        return _stated(answer.error, status, target)
    if not answer.understood:
        return NeutralError(
            _BAD_GATEWAY, "unreadable_reply", "The provider's reply could not be read, so not translated."
        )
    if not answer.whole:
        return NeutralError(_BAD_GATEWAY, "incomplete_reply", "The provider's reply broke off before its end.")
    return None


def _stated(error: ApiError, status: int, target: WireApi) -> NeutralError:
    message = error.message or f"The provider failed with status {status}, and gave no reason."
    if status < 300:
        status = implied_status(error)
    match classify(status, error)[1]:
        case "do_not_replay_fix_key_source":  # Gemini says this with a 400.
            return NeutralError(401, "invalid_api_key", message)
        case "do_not_replay_account_state":  # OpenAI and Gemini say this with a 429, which SDKs retry.
            return NeutralError(402, "insufficient_quota", message)
    if status < 400:
        status = _BAD_GATEWAY
    elif status == _OVERLOADED and target.family == "gemini":  # Its SDK retries only the standard statuses.
        status = 503
    return NeutralError(status, error.code or "provider_error", message)
