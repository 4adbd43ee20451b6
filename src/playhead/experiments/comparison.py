"""Measure how one answer differs from another, with hints on what to look at."""

import hashlib
import json
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from playhead.conversation import Media
from playhead.errors import Note, option
from playhead.experiments.results import Comparison
from playhead.experiments.text_diff import json_changes
from playhead.record import Evaluation, Execution, Record, Score, id_of
from playhead.store.store import Store
from playhead.text import short_id
from playhead.wire import APIS
from playhead.wire.apis.base import common_name
from playhead.wire.failures import REPLAY_ADVICE, describe_failure
from playhead.wire.json_values import dump
from playhead.wire.provenance import ANSWER, REPLY_BODY, VECTORS, caveat, lacks

_LOOKS_ALIKE = 0.8
_QUOTED_CHARACTERS = 200
_NEGATION = re.compile(r"\b(?:no|not|never|cannot|none|nothing|neither|nor|without)\b|n['’]t\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d++(?:[.,]\d++)*+")
MAX_LEVENSHTEIN_CHARACTERS = 100_000
"""Past this, in what two texts do not share at their start and end, the distance is unknown."""
DEGRADING_DROP = 0.1
"""A mean fall of more than this in the scores that compare is a degradation."""


class ComparedRecord(NamedTuple):
    """A full record, with the API-neutral reason why its answer stopped."""

    record: Record
    stop: str | None = None
    media_hash: bytes | None = None
    """A hash of the answer's images, sound or vectors, if it has any."""

    @classmethod
    def load(cls, store: Store, record: Record | str) -> Self:
        """Read from the store even when given a record, which may be only a summary."""
        full = store.get(id_of(record))
        if full.status is None:
            return cls(full)
        body = store.response(full.id)
        answer = APIS[full.api].read_response(body, full.status)
        media = APIS[full.api].read_vectors(body) or [
            part.data or part.url or part.file_id for part in answer.parts if isinstance(part, Media)
        ]
        return cls(full, answer.stop, hashlib.sha256(dump(media)).digest() if media else None)

    def scored(self, evaluation: Evaluation) -> Self:
        """A copy that has these scores in place of the stored ones."""
        return self._replace(record=replace(self.record, evaluation=evaluation))

    @property
    def ok(self) -> bool:
        return self.record.outcome == "ok"

    @property
    def has_answer(self) -> bool:
        """False where the tool that recorded the call did not keep its answer."""
        return not lacks(self.record.source, ANSWER, VECTORS, REPLY_BODY)

    @property
    def text(self) -> str | None:
        """The answer's words, or its refusal's. None where there is no answer."""
        response = self.record.response
        if response is None or not self.has_answer:
            return None
        return response.text or response.refusal or (response.text if self.ok or response.tool_calls else None)

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        calls = self.record.response.tool_calls if self.record.response else ()
        return [{"name": call.name, "arguments": call.arguments} for call in calls]

    @property
    def answer_key(self) -> tuple[str | None, bytes | None, str]:
        """Equal for samples that have the same content and tool calls."""
        return self.text, self.media_hash, json.dumps(self.tool_calls, sort_keys=True)

    @property
    def defect(self) -> str | None:
        """What is plainly wrong with an answer that arrived, as the end of a sentence about it."""
        if self.stop == "length":
            return "was cut off at the output limit"
        if self.stop == "filtered" or (self.record.response and self.record.response.refusal):
            return "was refused or filtered"
        if self.text is not None and not (self.text.strip() or self.tool_calls or self.media_hash):
            return "is empty"
        return None


def verdict(record: Record, evaluation: Evaluation) -> bool | None:
    """Whether a call succeeded and passed every evaluator. None where that rests on one that gave no score."""
    passes = {score.passed for score in evaluation.scores}
    if record.outcome != "ok" or False in passes:
        return False
    return None if None in passes else True


def measure(old: ComparedRecord, new: ComparedRecord, *, similarity: float | None = None) -> Comparison:
    """How the second answer differs from the first."""
    before, after = old.record, new.record
    both_answered = old.text is not None and new.text is not None
    same_content = (old.text, old.media_hash) == (new.text, new.media_hash)
    is_comparable = old.has_answer and new.has_answer and not (old.text is None and new.text is None)
    same_provider = before.execution.provider == after.execution.provider
    comparison = Comparison(
        content_exact_match=same_content if is_comparable else None,
        content_length_delta=None if old.text is None or new.text is None else len(new.text) - len(old.text),
        levenshtein_distance=_distance(old.text, new.text),
        semantic_similarity_score=similarity,
        same_tool_calls=not json_changes(old.tool_calls, new.tool_calls) if both_answered else None,
        same_provider=same_provider,
        same_model=_same_model(before.execution, after.execution),
        path_changed=not same_provider or before.execution.resolved_model != after.execution.resolved_model,
        original_reliability_score=before.evaluation.reliability_score,
        replayed_reliability_score=after.evaluation.reliability_score,
        score_deltas=_score_deltas(before, after),
        flagged_as_degraded=_is_degraded(old, new),
        cost_delta_usd=None if before.cost.usd is None or after.cost.usd is None else after.cost.usd - before.cost.usd,
        latency_delta_ms=_delta(before.timing.latency_ms, after.timing.latency_ms),
        hints=(),
    )
    return add_hints(comparison, _find_hints(old, new, comparison))


def _distance(old: str | None, new: str | None) -> int | None:
    if old is None or new is None:
        return None
    start = Prefix.similarity(old, new)
    shared = start + Postfix.similarity(old[start:], new[start:])
    if max(len(old), len(new)) - shared > MAX_LEVENSHTEIN_CHARACTERS:
        return None
    return Levenshtein.distance(old, new)


def _same_model(old: Execution, new: Execution) -> bool | None:
    if old.served_model and new.served_model:
        return old.served_model == new.served_model
    return old.resolved_model == new.resolved_model if old.resolved_model and new.resolved_model else None


def _score_deltas(old: Record, new: Record) -> dict[str, float | None]:
    """Each evaluator's change in score. It is unknown for an evaluator that itself changed between the two."""
    before, after = _scores(old), _scores(new)
    deltas: dict[str, float | None] = dict.fromkeys(name for name, _ in before | after)
    return deltas | {key[0]: _delta(before[key].score, after[key].score) for key in before.keys() & after.keys()}


def _is_degraded(old: ComparedRecord, new: ComparedRecord) -> bool:
    if old.ok and (not new.ok or (new.defect and old.has_answer and not old.defect)):
        return True
    before, after = _scores(old.record), _scores(new.record)
    if any(before[key].passed and after[key].passed is False for key in before.keys() & after.keys()):
        return True
    deltas = [delta for delta in _score_deltas(old.record, new.record).values() if delta is not None]
    return bool(deltas) and round(statistics.fmean(deltas), 6) < -DEGRADING_DROP


def _scores(record: Record) -> dict[tuple[str, str], Score]:
    return {(score.name, score.version): score for score in record.evaluation.scores}


def _delta(old: float | None, new: float | None) -> float | None:
    return None if old is None or new is None else round(new - old, 6)


def add_hints(comparison: Comparison, hints: Sequence[Note]) -> Comparison:
    return replace(
        comparison,
        hints=(*comparison.hints, *(hint.text for hint in hints)),
        hint_codes=(*comparison.hint_codes, *(hint.code for hint in hints)),
    )


def _find_hints(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> tuple[Note, ...]:
    """What stands out in the second call, the most pressing first."""
    found = [
        *_import_hints(old.record, new.record),
        *_outcome_hints(old, new),
        *_score_hints(new.record, comparison),
        *_route_hints(old.record, new.record, comparison),
        *_translation_hints(old.record, new.record),
    ]
    if old.ok and new.ok and old.has_answer and new.has_answer:
        if old.media_hash != new.media_hash:
            found.append(Note("other_media", "The answers hold different images, sound or vectors."))
        found += [
            *_tool_hints(old, new, comparison),
            *_meaning_hints(old, new, comparison),
            *_chance_hints(old, new, comparison),
        ]
    return tuple(found)


def _import_hints(old: Record, new: Record) -> Iterator[Note]:
    for record in (old, new):
        if said := caveat(record.source, one=f"Record {short_id(record.id)}"):
            yield Note("imported", said)
    had_limit = "max_tokens" in map(common_name, old.execution.params)
    if old.rebuilt and new.replay_of == old.id and not had_limit and (limit := new.execution.params.get("max_tokens")):
        yield Note("assumed_limit", f"The replay was sent with max_tokens {limit}, which is not a recorded value.")


def _outcome_hints(old: ComparedRecord, new: ComparedRecord) -> Iterator[Note]:
    if not new.ok:
        again = " too" if not old.ok else ""
        next_step = f" {REPLAY_ADVICE[new.record.replay_class]}" if new.record.replay_class else ""
        cause = f"({describe_failure(new.record)}){_quote(new.record.error_message)}"
        yield Note("new_failed", f"The new call failed{again} {cause}.{next_step}")
        return
    if not old.ok:
        yield Note(
            "original_failed", f"The original failed ({describe_failure(old.record)}), and the new call succeeded."
        )
    if new.defect:
        yield Note(
            "new_defect", f"The new answer {new.defect}{', like the original' if old.defect == new.defect else ''}."
        )
    elif old.ok and old.defect:
        yield Note("original_defect", f"The original answer {old.defect}, unlike the new one.")


def _score_hints(new: Record, comparison: Comparison) -> Iterator[Note]:
    if fallen := [name for name, delta in comparison.score_deltas.items() if delta and delta < 0]:
        yield Note("score_fell", f"The score fell on {', '.join(fallen)}.")
    for score in new.evaluation.scores:
        if new.outcome == "ok" and not score.passed:
            result = "fails" if score.passed is False else "has no score from"
            yield Note("not_passed", f"The new answer {result} {score.name}{_quote(score.reason)}.")


def _quote(reason: str | None) -> str:
    words = " ".join((reason or "")[:_QUOTED_CHARACTERS].split()).rstrip(".")
    return f": {words}" if words else ""


def _route_hints(old: Record, new: Record, comparison: Comparison) -> Iterator[Note]:
    before, after = old.execution, new.execution
    if comparison.path_changed:
        yield Note(
            "other_target",
            f"The call went to {after.provider}/{after.resolved_model}"
            f"{f' by the route {after.route}' if after.route else ''}, "
            f"and the original to {before.provider}/{before.resolved_model}.",
        )
    elif comparison.same_model is False:
        yield Note(
            "other_served_model",
            f"The served model changed from {before.served_model} to {after.served_model}, for the same request name.",
        )
    for attempt in after.attempts[:-1]:
        yield Note(
            "failed_over", f"{attempt.provider}/{attempt.model} failed first ({attempt.status or attempt.error_code})."
        )


def _translation_hints(old: Record, new: Record) -> Iterator[Note]:
    for which, record in (("new call", new), ("original", old)):
        dropped, model = ", ".join(record.execution.dropped), record.execution.resolved_model
        if dropped and (record.execution.translated_from or old.api != new.api):
            yield Note("translation_dropped", f"Translating the {which} to {record.api} dropped: {dropped}.")
        elif dropped:
            yield Note("adapted", f"The {which} was adapted to what {model} accepts: {dropped}.")


def _tool_hints(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> Iterator[Note]:
    if comparison.same_tool_calls is not False:
        return
    before, after = ([call["name"] for call in sample.tool_calls] for sample in (old, new))
    if before == after:
        yield Note("other_arguments", f"The same tools were called ({_list_tools(after)}), with different arguments.")
    elif sorted(before) == sorted(after):
        yield Note("other_tool_order", "The same tools were called in a different order.")
    else:
        yield Note(
            "other_tools",
            f"The new answer calls {_list_tools(after)}, where the original called {_list_tools(before)}.",
        )


def _list_tools(tools: list[str]) -> str:
    names = [name if count == 1 else f"{name} {count} times" for name, count in Counter(tools).items()]
    return ", ".join(names) or "no tool"


def _meaning_hints(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> Iterator[Note]:
    """Warn of a changed negation or number, since embeddings rate "eligible" and "not eligible" as very similar."""
    if not (old.text and new.text and _looks_alike(comparison, max(len(old.text), len(new.text)))):
        return
    if len(_NEGATION.findall(old.text)) != len(_NEGATION.findall(new.text)):
        yield Note(
            "negation_differs", "The answers look alike, but a negation differs: the meaning may be the opposite."
        )
    if set(_NUMBER.findall(old.text)) != set(_NUMBER.findall(new.text)):
        yield Note("number_differs", "The answers look alike, but a number differs.")


def _looks_alike(comparison: Comparison, length: int) -> bool:
    distance = comparison.levenshtein_distance
    in_spelling = 0 if distance is None else 1 - distance / length
    return max(in_spelling, comparison.semantic_similarity_score or 0) >= _LOOKS_ALIKE


def _chance_hints(old: ComparedRecord, new: ComparedRecord, comparison: Comparison) -> Iterator[Note]:
    if old.text == new.text and comparison.same_tool_calls is not False:
        return
    temperatures = [_temperature(sample.record.execution.params) for sample in (new, old)]
    if sampled := [temperature for temperature in temperatures if temperature != 0]:
        setting = "the provider's default" if sampled[0] is None else f"{sampled[0]:g}"
        yield Note(
            "may_be_chance",
            f"Temperature is {setting}, so a difference may be chance: raise {option('n')} and judge by several.",
        )


def _temperature(params: dict[str, Any]) -> float | None:
    """Wherever the API keeps it: among the parameters, or in a group of them."""
    groups = [params, *(value for value in params.values() if isinstance(value, dict))]
    return next((value for group in groups if isinstance(value := group.get("temperature"), int | float)), None)
