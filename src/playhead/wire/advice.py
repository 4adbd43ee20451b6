"""How a call ended and what to do about it, in words."""

from playhead.record import Outcome, Record, ReplayClass, RetryClass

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
_REPLAY_ADVICE: dict[ReplayClass, str] = {
    "do_not_replay_fix_key_source": "Do not replay it until the key is mended.",
    "do_not_replay_account_state": "Do not replay it until the account has credit or quota again.",
    "replay_with_small_fixture_and_backoff": "Replay it sparingly, after a pause: it met a rate limit.",
    "replay_if_idempotent": "You can replay it, if making the call twice does no harm.",
    "inspect_client_side_failure": "No reply came. Check the network, the address and the timeout before a replay.",
    "inspect_before_replay": "Look for the cause before a replay, which may well end the same way.",
}


def cause_of(record: Record) -> str | None:
    """None for a success."""
    return None if record.outcome == "ok" else record.error_message or _ENDINGS[record.outcome]


def advice_for(record: Record) -> dict[str, str]:
    """What each of the record's retry and replay classes means."""
    advice: dict[str, str] = {}
    if record.retry_class:
        advice[record.retry_class] = _RETRY_ADVICE[record.retry_class]
    if record.replay_class:
        advice[record.replay_class] = _REPLAY_ADVICE[record.replay_class]
    return advice
