"""The result of `score`, in words."""

import shlex
from collections.abc import Iterator, Sequence

from playhead.experiments.score.results import Agreement, EvaluatorResult, ScoreResult
from playhead.text import counted, for_money, one_line

_OTHERS = {"up": "those with a thumb up", "unvoted": "those with no vote"}


def describe_scores(result: ScoreResult, terms: Sequence[str], *, dry_run: bool) -> str:
    lines: list[str] = []
    for each in result.evaluators:
        lines += _describe_evaluator(each)
        if each.failed and not dry_run:
            lines.append(f"  List them:  {shlex.join(['playhead', 'ls', *terms, each.filter])}")
            lines.append(f"  Group them: {shlex.join(['playhead', 'triage', *terms, '--check', each.name])}")
        lines.append("")
    if dry_run:
        return "\n".join([*lines, "No judge was called, and nothing was saved."])
    paid = f", with {counted(result.judge_calls, 'judge call')} {for_money(result.cost_usd)}"
    lines.append(f"Saved {counted(result.done, 'new score')}{paid if result.judge_calls else ''}.")
    if result.stopped:
        reason = "The cap was reached." if result.stopped in ("call_cap", "cost_cap") else result.stopped_reason
        advice = "Run it again to score more." if result.judge_calls else "It leaves room for no call, so raise it."
        lines.append(f"{reason} {advice}")
    return "\n".join(lines)


def _describe_evaluator(result: EvaluatorResult) -> Iterator[str]:
    scored = result.passed + result.failed
    if scored:
        share = _format_share(result.failed / scored)
        yield f"{one_line(result.name)}: {result.failed:,} of {counted(scored, 'call')} failed ({share})."
    else:
        yield f"{one_line(result.name)}: no call has a score."
    if result.left:
        yield f"  Not judged yet: {counted(result.left, 'call')}."
    if result.unknown:
        yield f"  It could not decide on {counted(result.unknown, 'call')}. {one_line(result.unknown_reason or '')}"
    if result.skipped:
        yield f"  It does not apply to {counted(result.skipped, 'call')}, such as errors and embeddings."
    if result.agreement:
        yield from (f"  {line}" for line in _describe_agreement(result.agreement))


def _describe_agreement(agreement: Agreement) -> Iterator[str]:
    yield "The answers that it fails, by feedback, with 95% intervals:"
    groups = {"Thumb down": agreement.down, "Thumb up": agreement.up, "No vote": agreement.unvoted}
    counts = {name: f"{each.failed:,} of {each.answers:,}" for name, each in groups.items() if each}
    for name, each in groups.items():
        if each:
            count = counts[name].rjust(max(map(len, counts.values())))
            yield f"  {name:<10}  {count}  {_format_interval(each.share, each.low, each.high)}"
    if balanced := agreement.balanced:
        figure = _format_interval(balanced.value, balanced.low, balanced.high)
        yield f"With both kinds of vote weighted equally, it agrees on {figure}. Chance gives 50%."
    if not agreement.down:
        yield "No scored answer has a thumb down, so nothing shows whether it finds bad ones."
    elif not agreement.against:
        yield "Every scored answer has a thumb down, so failing all would look perfect. Score other calls too."
    elif agreement.verdict == "unclear":
        yield "These votes do not show that it does better than chance."
    else:
        more = "more" if agreement.verdict == "above_chance" else "less"
        yield f"It fails answers with a thumb down {more} often than {_OTHERS[agreement.against]}, beyond chance."
    if agreement.down and agreement.unvoted and not agreement.up:
        yield "An answer with no vote may be bad too. It takes thumbs up to tell how often it fails a good one."


def _format_interval(value: float, low: float, high: float) -> str:
    return f"{_format_share(value)} ({_format_share(low)} to {_format_share(high)})"


def _format_share(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"
