"""The sentences of triage."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from playhead.filters import parse_filter
from playhead.text import counted, format_duration

_CLAUSES = {
    "request": "that quote `{}`",
    "answer": "whose answer says `{}`",
    "model": "to the model `{}`",
    "provider": "to the provider `{}`",
    "api": "over the API `{}`",
    "prompt": "with the prompt `{}`",
    "version": "with the prompt version `{}`",
    "release": "from the release `{}`",
    "scenario": "in the scenario `{}`",
    "session": "in the session `{}`",
    "user": "from the user `{}`",
    "tag": "tagged `{}`",
    "tool": "that call the tool `{}`",
    "tool_error": "that follow an error of the tool `{}`",
    "finish": "that finish with `{}`",
}
_WHOLE_CLAUSES = {"is:tool_error": "that follow a tool's error", "is:stream": "that are streamed"}
_FAILURES = {"feedback": "got a thumb down", "evaluator": "failed an evaluator", "error": "ended in an error"}
_WEEK = 7


def describe_group(
    terms: Sequence[str],
    *,
    failed: int,
    checked: int,
    kind: str,
    failure: str,
    threads: int | None,
    rest_rate: float,
    began: datetime | None,
    ended: datetime | None,
) -> str:
    """`kind` is the word for the calls that were counted, such as `sampled calls`.

    `threads` is given where some calls count as failed only through another step of their thread.
    """
    clauses = sorted(filter(None, map(_describe_term, terms)), key=lambda each: each.startswith(("that", "whose")))
    if len(clauses) == 2 and clauses[0].startswith(("that", "whose")):
        clauses.insert(1, "and")
    period = {term.partition(":")[0] for term in terms} & {"since", "until"}
    if not clauses:
        clauses = ["in one period" if "until" in period else "since a point in time"]
        if began and not ended:
            clauses, began = [f"since {describe_moment(began).removeprefix('on ')}"], None
    if threads is not None:
        failure = f"are in {counted(threads, 'thread')} that {failure}"
    sentence = (
        f"{failed:,} of {checked:,} {kind} {' '.join(clauses)} {failure},"
        f" against {format_share(rest_rate)} of the rest."
    )
    events = [f"{verb} {describe_moment(moment)}" for verb, moment in (("began", began), ("ended", ended)) if moment]
    return f"{sentence} It {' and '.join(events)}." if events else sentence


def describe_failure(counts: Mapping[str, int], checks: Sequence[str]) -> str:
    """What happened to the failed calls, such as `got a thumb down`."""
    if checks:
        return f"failed the check `{checks[0]}`" if len(checks) == 1 else "failed a check"
    return " or ".join(_FAILURES[way] for way in sorted(counts, key=lambda way: -counts[way]))


def describe_moment(moment: datetime) -> str:
    """In local time: `today at 14:10`, `on Tuesday at 09:00`, or a date."""
    local = moment.astimezone()
    age = (datetime.now().astimezone().date() - local.date()).days
    if age in (0, 1):
        return f"{('today', 'yesterday')[age]} at {local:%H:%M}"
    return f"on {local:%A} at {local:%H:%M}" if 0 < age < _WEEK else f"on {local.day} {local:%B %Y}"


def format_share(share: float) -> str:
    if not share:
        return "none"
    return f"{share:.0%}" if share >= 0.0095 else f"{share:.1%}" if share >= 0.00095 else "under 0.1%"


def _describe_term(text: str) -> str:
    """A clause about calls. A time has none, since it gets a sentence of its own."""
    term = parse_filter(text).terms[0]
    if text in _WHOLE_CLAUSES:
        return _WHOLE_CLAUSES[text]
    if isinstance(term.value, datetime):
        return ""
    if term.field == "tokens":
        return f"of {term.value:,.0f} tokens or more"
    if term.field == "latency":
        return f"that took {format_duration(float(term.value))} or more"
    return _CLAUSES[term.field].format(term.value) if term.field in _CLAUSES else f"with `{text}`"
