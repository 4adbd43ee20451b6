"""What a record says beside its conversation: the recipe above it, and how the call ended below."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.conversation import Indented, as_json_text
from playhead.conversation import Tool
from playhead.evaluators.definition import checks_only_form, is_unmeasured
from playhead.pricing.price import PER_THOUSAND
from playhead.prompts.template import short_hash
from playhead.record import Attempt, Cost, Evaluation, Execution, PriceOrigin, Prompt, Record, Score, Timing, Usage
from playhead.text import format_duration, format_money, one_line, short_id
from playhead.votes import Feedback
from playhead.wire.failures import advice_for, cause_of
from playhead.wire.provenance import caveat

_ORIGINS: dict[PriceOrigin, str] = {
    "settings": "your settings",
    "imported": "an imported list",
    "bundled": "the bundled table",
}
_LABEL_WIDTH = 12
_LONGEST_FACT = 240


def header_view(
    record: Record, tools: Sequence[Tool], *, full: bool, history: str | None = None, in_thread: bool = False
) -> Iterator[RenderableType]:
    """A record's id and time, then a line for each fact that is known. Without `full`, a long fact is cut short."""
    time = f"{record.created_at.astimezone():%Y-%m-%d %H:%M:%S %z}"
    outcome = (record.outcome, "green" if record.outcome == "ok" else "bold red")
    yield Text.assemble((record.id, "bold cyan"), "  ", (time, "dim"), "  ", outcome)
    if said := caveat(record.source):
        yield Text(one_line(said), "yellow")
    thread = f"`playhead show thread:{short_id(record.id)}` shows the whole run" if in_thread else None
    for label, facts in (_list_facts(record, tools) | {"thread": [thread], "history": [history]}).items():
        for number, fact in enumerate(filter(None, facts)):
            text, bullet = Text(one_line(fact)), None if number else Text(label.ljust(_LABEL_WIDTH), "dim")
            if not full:
                text.truncate(_LONGEST_FACT, overflow="ellipsis")
            yield Indented(text, depth=0, margin=" " * _LABEL_WIDTH, bullet=bullet)


def ending_view(record: Record) -> Iterator[RenderableType]:
    """What went wrong and what to do about it, then the record's notes. Nothing for a plain success."""
    if cause := cause_of(record):
        status = str(record.status) if (record.status or 0) >= 300 else None
        yield Text("\n" + one_line(join_known(record.outcome, status, record.error_code, by=" ")), "bold red")
        yield Indented(cause)
        yield from (Indented(f"{advice} ({name})", "dim") for name, advice in advice_for(record).items())
    masked = ["A credential in this call was masked before it was stored."] if record.masked else []
    if notes := [*record.notes, *masked]:
        yield Text("\nnotes", "bold")
        yield from map(Indented, notes)


def _list_facts(record: Record, tools: Sequence[Tool]) -> dict[str, Sequence[str | None]]:
    """List the facts under each label. Each begins a line, and one that is not known is empty."""
    execution, variables = record.execution, record.prompt.variables or {}
    return {
        "replay of": [record.replay_of and short_id(record.replay_of)],
        "source": [record.source.format if record.source else None],
        "prompt": [_prompt(record.prompt)],
        "variables": [f"{name}={as_json_text(value)}" for name, value in variables.items()],
        "model": [_model(execution)],
        "provider": [join_known(join_known(execution.provider, execution.base_url, by=" at "), record.api)],
        "route": [_route(execution)],
        "attempts": [*map(_attempt, execution.attempts)] if len(execution.attempts) > 1 else [],
        "translated": [execution.translated_from and f"from {execution.translated_from} to {record.api}"],
        "dropped": [join_known(*execution.dropped, by="; ")],
        "params": [join_known(*(f"{name}={as_json_text(value)}" for name, value in execution.params.items()))],
        "tools": [join_known(*(tool.name for tool in tools))],
        "took": [_timing(record.timing, streamed=execution.stream)],
        "tokens": [_usage(record.usage)],
        "finish": [record.response.finish_reason if record.response else None],
        "cost": [_cost(record)],
        "price": [*_price(record.cost)],
        "scores": [*_scores(record.evaluation)],
        "scenario": [None if record.scenario == record.prompt.name else record.scenario],
        "session": [record.session],
        "user": [record.user],
        "release": [record.release],
        "trace": [record.trace_id],
        "request id": [record.request_id],
        "tags": [join_known(*record.tags)],
        "feedback": [*map(describe_vote, record.feedback)],
    }


def describe_vote(vote: Feedback) -> str:
    return join_known(join_known(f"thumb {vote.value}", vote.by, by=" by "), vote.comment, by=": ")


def join_known(*pieces: str | None, by: str = ", ") -> str:
    """Join the pieces that are not empty."""
    return by.join(filter(None, pieces))


def _prompt(prompt: Prompt) -> str:
    template = prompt.template_hash and f"template {short_hash(prompt.template_hash)}"
    return join_known(join_known(prompt.name, prompt.version, by="@"), template)


def _model(execution: Execution) -> str:
    model, asked, served = execution.resolved_model, execution.requested_model, execution.served_model
    return join_known(
        model,
        f"asked for as {asked}" if asked not in (None, model) else None,
        f"served as {served}" if served not in (None, model) else None,
    )


def _route(execution: Execution) -> str:
    reason = execution.routing_reason
    return join_known(execution.route, None if reason == "direct" else reason, by=": ")


def _attempt(attempt: Attempt) -> str:
    target = join_known(attempt.provider, attempt.model, by="/")
    result = join_known(str(attempt.status or "no reply"), attempt.error_code, by=" ")
    said = attempt.error_message and one_line(attempt.error_message)
    return join_known(f"{target}: {result} in {format_duration(attempt.latency_ms)}", said, by=": ")


def _timing(timing: Timing, *, streamed: bool) -> str | None:
    if timing.latency_ms is None:
        return None
    took = format_duration(timing.latency_ms)
    if streamed and timing.first_chunk_ms is not None:
        return f"{took}, streamed from {format_duration(timing.first_chunk_ms)}"
    return took


def _usage(usage: Usage) -> str | None:
    def side(total: int | None, name: str, shares: dict[str, int | None]) -> str | None:
        within = join_known(*(f"{count:,} {share}" for share, count in shares.items() if count))
        return None if total is None else join_known(f"{total:,} {name}", within and f"({within})", by=" ")

    counts = join_known(
        side(usage.input_tokens, "in", {"from cache": usage.cache_read_tokens, "to cache": usage.cache_write_tokens}),
        side(usage.output_tokens, "out", {"reasoning": usage.reasoning_tokens}),
    )
    return f"{counts}, estimated" if counts and usage.estimated else counts


def _cost(record: Record) -> str | None:
    cost = record.cost
    if cost.usd is not None:
        basis = "estimated" if cost.usd and record.usage.estimated else None
        return join_known(format_money(cost.usd), "as the provider stated" if cost.stated else basis)
    if unpriced := [each.name for each in cost.extras or () if each.usd is None]:
        return f"unknown, as these had no price or no count: {join_known(*dict.fromkeys(unpriced))}"
    lacks_price = record.outcome == "ok" and cost.price_row is None
    return "unknown, as this model had no price (see `playhead prices`)" if lacks_price else None


def _price(cost: Cost) -> Iterator[str]:
    if (row := cost.price_row) is None:
        return
    rates = [
        f"${rate} {name.replace('_', ' ')}{' per thousand' if name in PER_THOUSAND else ''}"
        for name, rate in row.rates.items()
    ]
    yield f"per million tokens: {join_known(*rates)}"
    yield join_known(
        None if Decimal(row.multiplier) == 1 else f"times {row.multiplier}",
        row.account_group and f"account group {row.account_group}",
        row.service_tier and f"{row.service_tier} tier",
        f"above {row.above_tokens:,} tokens" if row.above_tokens else None,
    )
    publisher = join_known(row.source, row.version, by=" ")
    origin = join_known(_ORIGINS[row.origin], publisher and f"({publisher})", by=" ")
    yield f"{join_known(row.provider, row.model, by='/')} in {origin}"
    for extra in cost.extras or ():
        missing = "unknown" if cost.usd is None else "billed apart, and not included"
        amount = missing if extra.usd is None else format_money(extra.usd)
        yield f"plus {join_known(extra.name, extra.model, by=' by ')}: {amount}"
    yield join_known(
        cost.model_price_effective_date and f"effective {cost.model_price_effective_date}",
        cost.pricing_checked_date and f"checked {cost.pricing_checked_date}",
        cost.pricing_snapshot_id and f"snapshot {cost.pricing_snapshot_id}",
    )


def _scores(evaluation: Evaluation) -> Iterator[str]:
    """List the mean, then each score that is below 1 or has a reason, then the other scores on one line."""
    if is_unmeasured(evaluation.scores):
        if not any(score.retroactive is True for score in evaluation.scores):
            yield "none: no evaluator measures the quality of this answer"
    elif evaluation.reliability_score is not None and len(evaluation.counted_scores) > 1:
        yield f"{evaluation.reliability_score:.2f} on average"
    passes = [score for score in evaluation.scores if score.score == 1 and not score.reason]
    for score in evaluation.scores:
        if score not in passes:
            value = "no score" if score.score is None else f"{score.score:.2f}"
            summary = join_known(value, _evaluator(score), "failed" if score.passed is False else None, by=" ")
            yield join_known(summary, score.reason, by=": ")
    if measured := [_evaluator(score) for score in passes if not checks_only_form(score)]:
        yield f"1.00 {join_known(*measured)}"
    if formal := [_evaluator(score) for score in passes if checks_only_form(score)]:
        yield f"passed {join_known(*formal)}"


def _evaluator(score: Score) -> str:
    return f"{score.name}@{short_hash(score.version)}"
