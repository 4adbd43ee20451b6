"""Regressions, differences and findings in words that quote no prompt, answer, user or scenario."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from playhead.alerts.detect import Regression
from playhead.alerts.incidents import TriggerPlace
from playhead.db.rollups import Cells, RollupKey
from playhead.experiments.explain.results import Cause, Explanation, Trigger
from playhead.text import clipped, counted, format_duration, format_money
from playhead.wire.editing import LocatedRequest

_LONGEST_NAME = 80
_NOTABLE_SHARE = 0.15
_NOTABLE_GROWTH = 1.25
_FORMATS: dict[str, Callable[[float], str]] = {
    "score": "{:.2f}".format,
    "errors": "{:.1%}".format,
    "feedback": "{:.1%}".format,
    "latency": format_duration,
    "cost": lambda usd: format_money(Decimal(usd)),
}
_ASPECTS: dict[str, Callable[[RollupKey], str | None]] = {
    "Prompt": lambda recipe: recipe.prompt and f"{recipe.prompt} version {recipe.version}",
    "Provider": lambda recipe: recipe.provider,
    "Model": lambda recipe: recipe.model,
    "Served model": lambda recipe: recipe.served_model if recipe.served_model != recipe.model else None,
}
_PASSAGES = {"sentence": "one sentence", "description": "one sentence", "field": "one field", "media": "an attachment"}
_VERDICTS = {
    "noise": "Replays show no change of recipe behind it: the request fails by chance.",
    "input": "Replays point to the requests themselves, not to a change of recipe.",
    "inconclusive": "The experiment could not name a cause.",
}


def describe_regressions(shifts: Sequence[Regression]) -> str:
    return " ".join(map(_describe_regression, shifts)) or "No measure is clearly worse than its baseline."


def differences(baseline: Cells, window: Cells) -> Iterator[str]:
    """What the window has more of than the baseline."""
    for aspect, name_of in _ASPECTS.items():
        before, after = _count_calls(baseline, name_of), _count_calls(window, name_of)
        for name, calls in after.most_common(3) if before else ():
            usual, share = before[name] / before.total(), calls / after.total()
            if name and (not usual or share - usual >= _NOTABLE_SHARE):
                yield f"{aspect} {_clip(name)} has {share:.0%} of the calls, up from {usual:.0%}."
    for kind in ("input", "output"):
        was, now = _mean_tokens(baseline, kind), _mean_tokens(window, kind)
        if was and now / was >= _NOTABLE_GROWTH:
            yield f"A call has {now:,.0f} {kind} tokens, up from {was:,.0f}."


def verdict(finding: Explanation, triggers: Sequence[TriggerPlace]) -> str:
    causes = [*map(_describe_cause, finding.causes), *dict.fromkeys(trigger.where for trigger in triggers)]
    if not causes:
        return _VERDICTS[finding.verdict]
    sure = "" if finding.confidence is None else f" ({min(finding.confidence, 0.99):.0%} sure)"
    others = triggers[0].other_calls if len(triggers) == 1 else None
    spread = f" It is in {counted(others, 'other call')} this week." if others else ""
    return f"The cause is {' and '.join(causes)}{sure}.{spread}"


def describe_place(trigger: Trigger, request: LocatedRequest) -> str:
    """Where a trigger stands, by roles and numbers alone. Its own `where` can name a tool or a recorded key."""
    passage = _PASSAGES.get(trigger.kind, "one passage")
    if trigger.is_missing:
        return f"{passage} that passing calls have and this one lacks"
    places = set[str]()
    for part, *_ in request.find_replacements(trigger.text, ""):
        is_call = part.kind == "tool_call"
        while part.parent:
            part = part.parent
        if part.kind == "tool":
            places.add("a tool's description")
        else:
            places.add(f"a tool call in {part.where}" if is_call else part.where)
    return f"{passage} in {places.pop() if len(places) == 1 else 'the request'}"


def _describe_cause(cause: Cause) -> str:
    """Name a cause without the details of a tool, a parameter or an evaluator, which can quote its text."""
    match cause.kind:
        case "prompt":
            return cause.detail
        case "route":
            return f"the route {cause.detail}"
        case "model":
            return f"that {cause.detail}"
        case "params":
            return f"the parameter {_clip(cause.detail.partition(' ')[0])}"
    return "a change to a tool" if cause.kind == "tools" else "a change to the evaluators"


def _describe_regression(shift: Regression) -> str:
    before, after = (
        _clip(value) if isinstance(value, str) else _FORMATS[shift.measure](value)
        for value in (shift.before, shift.after)
    )
    verb = {"score": "fell", "model": "changed"}.get(shift.measure, "rose")
    scope = " of one scenario" if shift.scenario else ""
    return f"The {shift.figure} {verb} from {before} to {after}, over {counted(shift.calls, 'call')}{scope}."


def _clip(name: str) -> str:
    return clipped(name, _LONGEST_NAME)


def _count_calls(cells: Cells, name_of: Callable[[RollupKey], str | None]) -> Counter[str | None]:
    calls = Counter[str | None]()
    for (_, recipe), tally in cells.items():
        calls[name_of(recipe)] += tally.calls
    return calls


def _mean_tokens(cells: Cells, kind: str) -> float:
    answered = sum(tally.calls - tally.errors for tally in cells.values())
    tokens: int = sum(getattr(tally, f"{kind}_tokens") for tally in cells.values())
    return tokens / max(answered, 1)
