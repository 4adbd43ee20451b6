"""Short sentences that say what to look at in a comparison."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from playhead.experiments.results import Comparison
from playhead.experiments.sample import ComparedRecord
from playhead.record import Record
from playhead.text import short_id
from playhead.wire.params import common_name
from playhead.wire.provenance import caveat

_LOOKS_ALIKE = 0.8
_QUOTED_CHARACTERS = 200

_NEGATION = re.compile(r"\b(?:no|not|never|cannot|none|nothing|neither|nor|without)\b|n['’]t\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d++(?:[.,]\d++)*+")

_NEXT_STEP = {
    "do_not_replay_fix_key_source": " Check the provider's key.",
    "do_not_replay_account_state": " Check the account's quota and billing.",
    "replay_with_small_fixture_and_backoff": " That is a rate limit: wait, then try again.",
    "replay_if_idempotent": " That may pass: try again.",
}


def hints(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> tuple[str, ...]:
    """What stands out in the second call, the most pressing first."""
    found = [
        *_sources(old.record, new.record),
        *_outcome(old, new),
        *_score_hints(new.record, comparison),
        *_route(old.record, new.record, comparison),
    ]
    found += _translation(old.record, new.record)
    if old.ok and new.ok and old.has_answer and new.has_answer:
        if old.wordless != new.wordless:
            found.append("The answers hold different images, sound or vectors.")
        found += [*_tools(old, new, comparison), *_meaning(old, new, comparison), *_chance(old, new, comparison)]
    return tuple(found)


def failure(record: Record) -> str:
    """How a call that did not succeed ended, in a few words."""
    status = str(record.status) if record.status and record.status >= 300 else None
    return " ".join(filter(None, [status, record.error_code])) or record.outcome


def _sources(old: Record, new: Record) -> Iterator[str]:
    for record in (old, new):
        if said := caveat(record.source, one=f"Record {short_id(record.id)}"):
            yield said
    had_limit = "max_tokens" in map(common_name, old.execution.params)
    if old.rebuilt and new.replay_of == old.id and not had_limit and (limit := new.execution.params.get("max_tokens")):
        yield f"The replay was sent with max_tokens {limit}, which is not a recorded value."


def _outcome(old: ComparedRecord, new: ComparedRecord) -> Iterator[str]:
    if not new.ok:
        again = " too" if not old.ok else ""
        next_step = _NEXT_STEP.get(new.record.replay_class or "", "")
        yield f"The new call failed{again} ({failure(new.record)}){_quoted(new.record.error_message)}.{next_step}"
        return
    if not old.ok:
        yield f"The original failed ({failure(old.record)}), and the new call succeeded."
    if new.defect:
        yield f"The new answer {new.defect}{', like the original' if old.defect == new.defect else ''}."
    elif old.ok and old.defect:
        yield f"The original answer {old.defect}, unlike the new one."


def _score_hints(new: Record, comparison: Comparison) -> Iterator[str]:
    if fallen := [name for name, delta in comparison.score_deltas.items() if delta and delta < 0]:
        yield f"The score fell on {', '.join(fallen)}."
    for score in new.evaluation.scores:
        if new.outcome == "ok" and not score.passed:
            result = "fails" if score.passed is False else "has no score from"
            yield f"The new answer {result} {score.name}{_quoted(score.reason)}."


def _quoted(reason: str | None) -> str:
    words = " ".join((reason or "")[:_QUOTED_CHARACTERS].split()).rstrip(".")
    return f": {words}" if words else ""


def _route(old: Record, new: Record, comparison: Comparison) -> Iterator[str]:
    before, after = old.execution, new.execution
    if comparison.path_changed:
        yield (
            f"The call went to {after.provider}/{after.resolved_model}"
            f"{f' by the route {after.route}' if after.route else ''}, "
            f"and the original to {before.provider}/{before.resolved_model}."
        )
    elif comparison.same_model is False:
        yield f"The served model changed from {before.served_model} to {after.served_model}, for the same request name."
    for attempt in after.attempts[:-1]:
        yield f"{attempt.provider}/{attempt.model} failed first ({attempt.status or attempt.error_code})."


def _translation(old: Record, new: Record) -> Iterator[str]:
    for which, record in (("new call", new), ("original", old)):
        if dropped := record.execution.dropped:
            yield f"Translating the {which} to {record.api} dropped: {', '.join(dropped)}."


def _tools(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> Iterator[str]:
    if comparison.same_tool_calls is not False:
        return
    before, after = ([call["name"] for call in sample.tool_calls] for sample in (old, new))
    if before == after:
        yield f"The same tools were called ({_listed(after)}), with different arguments."
    elif sorted(before) == sorted(after):
        yield "The same tools were called in a different order."
    else:
        yield f"The new answer calls {_listed(after)}, where the original called {_listed(before)}."


def _listed(tools: list[str]) -> str:
    names = [name if count == 1 else f"{name} {count} times" for name, count in Counter(tools).items()]
    return ", ".join(names) or "no tool"


def _meaning(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> Iterator[str]:
    """Embeddings score "eligible" and "not eligible" as near twins, so a high score must not reassure."""
    if not (old.text and new.text and _looks_alike(comparison, max(len(old.text), len(new.text)))):
        return
    if len(_NEGATION.findall(old.text)) != len(_NEGATION.findall(new.text)):
        yield "The answers look alike, but a negation differs: the meaning may be the opposite."
    if set(_NUMBER.findall(old.text)) != set(_NUMBER.findall(new.text)):
        yield "The answers look alike, but a number differs."


def _looks_alike(comparison: Comparison, length: int) -> bool:
    distance = comparison.levenshtein_distance
    in_spelling = 0 if distance is None else 1 - distance / length
    return max(in_spelling, comparison.semantic_similarity_score or 0) >= _LOOKS_ALIKE


def _chance(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> Iterator[str]:
    if old.text == new.text and comparison.same_tool_calls is not False:
        return
    temperatures = [_temperature(sample.record.execution.params) for sample in (new, old)]
    if sampled := [temperature for temperature in temperatures if temperature != 0]:
        setting = "the provider's default" if sampled[0] is None else f"{sampled[0]:g}"
        yield f"Temperature is {setting}, so a difference may be chance: judge by several replays (-n)."


def _temperature(params: dict[str, Any]) -> float | None:
    """Wherever the API keeps it: among the parameters, or in a group of them."""
    groups = [params, *(value for value in params.values() if isinstance(value, dict))]
    return next((value for group in groups if isinstance(value := group.get("temperature"), int | float)), None)
