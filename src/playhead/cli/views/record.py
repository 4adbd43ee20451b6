"""What a record says beside its conversation: the recipe above it, and how the call ended below."""

from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from playhead.cli.output import UNKNOWN, format_duration, format_money, one_line, short_id
from playhead.cli.views.conversation import Indented, as_json_text
from playhead.conversation import Tool
from playhead.record import Attempt, Execution, Outcome, Record, ReplayClass, RetryClass, Score, Timing, Usage

_LABEL_WIDTH = 12
_LONGEST_FACT = 240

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


class Header:
    """A record's id and time, then a line for each fact that is known. Without `full`, a long fact is cut short."""

    def __init__(self, record: Record, tools: Sequence[Tool], *, full: bool) -> None:
        self._record, self._tools, self._full = record, tools, full

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        record = self._record
        time = f"{record.created_at.astimezone():%Y-%m-%d %H:%M:%S %z}"
        outcome = (record.outcome, "green" if record.outcome == "ok" else "bold red")
        yield Text.assemble((record.id, "bold cyan"), "  ", (time, "dim"), "  ", outcome)
        for label, fact in _facts(record, self._tools).items():
            if not fact:
                continue
            text = Text(one_line(fact))
            if not self._full:
                text.truncate(_LONGEST_FACT, overflow="ellipsis")
            for number, line in enumerate(text.wrap(console, max(options.max_width - _LABEL_WIDTH, 1))):
                line.rstrip()
                yield Text.assemble((("" if number else label).ljust(_LABEL_WIDTH), "dim"), line)


def ending_view(record: Record) -> Iterator[RenderableType]:
    """What went wrong and what to do about it, then the record's notes. Nothing for a plain success."""
    if record.outcome != "ok":
        status = str(record.status) if (record.status or 0) >= 300 else None
        yield Text("\n" + one_line(_joined(record.outcome, status, record.error_code, by=" ")), "bold red")
        yield Indented(record.error_message or _ENDINGS[record.outcome])
        if record.retry_class:
            yield Indented(f"{_RETRY_ADVICE[record.retry_class]} ({record.retry_class})", "dim")
        if record.replay_class:
            yield Indented(f"{_REPLAY_ADVICE[record.replay_class]} ({record.replay_class})", "dim")
    masked = ["A credential in this call was masked before it was stored."] if record.masked else []
    if notes := [*record.notes, *masked]:
        yield Text("\nnotes", "bold")
        yield from map(Indented, notes)


def _facts(record: Record, tools: Sequence[Tool]) -> dict[str, str | None]:
    execution = record.execution
    return {
        "replay of": record.replay_of and short_id(record.replay_of),
        "model": _model(execution),
        "provider": _joined(f"{execution.provider} at {execution.base_url}", record.api),
        "prompt": _joined(record.prompt.name, record.prompt.version, by=" "),
        "params": _joined(*(f"{name}={as_json_text(value)}" for name, value in execution.params.items())),
        "tools": _joined(*(tool.name for tool in tools)),
        "attempts": _joined(*map(_attempt, execution.attempts), by="; ") if len(execution.attempts) > 1 else None,
        "took": _timing(record.timing, streamed=execution.stream),
        "tokens": _usage(record.usage),
        "finish": record.response.finish_reason if record.response else None,
        "cost": None if record.cost.usd is None else format_money(record.cost.usd),
        "scores": _joined(*map(_score, record.evaluation.scores), by="; "),
        "scenario": record.scenario,
        "session": record.session,
        "user": record.user,
        "release": record.release,
        "trace": record.trace_id,
        "request id": record.request_id,
        "tags": _joined(*record.tags),
    }


def _model(execution: Execution) -> str:
    model, asked, served = execution.resolved_model, execution.requested_model, execution.served_model
    return _joined(
        model,
        f"asked for as {asked}" if asked not in (None, model) else None,
        f"served as {served}" if served not in (None, model) else None,
    )


def _attempt(attempt: Attempt) -> str:
    target = _joined(attempt.provider, attempt.model, by="/")
    result = _joined(str(attempt.status or "no reply"), attempt.error_code, by=" ")
    return f"{target}: {result} in {format_duration(attempt.latency_ms)}"


def _timing(timing: Timing, *, streamed: bool) -> str | None:
    if timing.latency_ms is None:
        return None
    took = format_duration(timing.latency_ms)
    if streamed and timing.first_chunk_ms is not None:
        return f"{took}, streamed from {format_duration(timing.first_chunk_ms)}"
    return took


def _usage(usage: Usage) -> str | None:
    def side(total: int | None, name: str, shares: dict[str, int | None]) -> str | None:
        within = _joined(*(f"{count:,} {share}" for share, count in shares.items() if count))
        return None if total is None else _joined(f"{total:,} {name}", within and f"({within})", by=" ")

    counts = _joined(
        side(usage.input_tokens, "in", {"from cache": usage.cache_read_tokens, "to cache": usage.cache_write_tokens}),
        side(usage.output_tokens, "out", {"reasoning": usage.reasoning_tokens}),
    )
    return f"{counts}, estimated" if counts and usage.estimated else counts


def _score(score: Score) -> str:
    value = UNKNOWN if score.score is None else f"{score.score:.2f}"
    verdict = "failed" if score.passed is False else None
    return _joined(score.name, value, verdict, score.reason and f"({score.reason})", by=" ")


def _joined(*pieces: str | None, by: str = ", ") -> str:
    return by.join(filter(None, pieces))
