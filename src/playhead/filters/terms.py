"""A parsed filter, and what it means for one record."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec

from playhead.exchange import masked_label, provider_names
from playhead.filters.folding import words_of
from playhead.record import Record, Usage
from playhead.text import normalize

Op = Literal["=", "<", "<=", ">", ">="]
Value = str | int | float | datetime

LABELS = ("user", "session", "tag", "scenario", "release", "prompt", "version")
"""The fields whose values people spell as they like."""

TEXTS = ("text", "request", "answer")
"""The fields that search for words: in the whole call, or in one side of it."""

METADATA = "metadata."
"""What precedes the key in a field of the request's own metadata."""

_LISTS = ("tool", "tool_error", "failed")

STORE_ONLY = ("finding", "thread", "final", "feedback", "thread_feedback")
"""The fields that only the store can answer."""

OPERATORS: dict[Op, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NAMES: dict[str, Callable[[Record], str | None]] = {
    "api": lambda record: record.api,
    "prompt": lambda record: record.prompt.name,
    "version": lambda record: record.prompt.version,
    "scenario": lambda record: record.scenario,
    "session": lambda record: record.session,
    "trace": lambda record: record.trace_id,
    "user": lambda record: record.user,
    "release": lambda record: record.release,
    "error": lambda record: record.error_code,
    "replay_of": lambda record: record.replay_of,
    "outcome": lambda record: record.outcome,
    "kind": lambda record: record.kind,
    "source": lambda record: record.source.format if record.source else None,
}
_SEVERAL_NAMES: dict[str, Callable[[Record], Sequence[str | None]]] = {
    "tag": lambda record: record.tags,
    "feedback": lambda record: [each.value for each in record.feedback],
    "finish": lambda record: (record.activity.finish, record.activity.finish_reason),
    "tool": lambda record: record.activity.tools,
    "tool_error": lambda record: record.activity.tool_errors,
    "failed": lambda record: [score.name for score in record.evaluation.scores if score.passed is False],
}
_QUANTITIES: dict[str, Callable[[Record], Any]] = {
    "status": lambda record: record.status,
    "score": lambda record: record.evaluation.reliability_score,
    "cost": lambda record: None if record.cost.usd is None else float(record.cost.usd),
    "latency": lambda record: record.timing.latency_ms,
    "tokens": lambda record: _count_tokens(record.usage),
    "time": lambda record: record.created_at,
    "stream": lambda record: record.execution.stream,
    "masked": lambda record: record.masked,
    "imported": lambda record: record.imported,
    "rebuilt": lambda record: record.rebuilt,
    "estimated": lambda record: is_estimated(record),
}


class Term(msgspec.Struct, frozen=True):
    """One condition. A negated term holds wherever the plain one does not, so also where the value is unknown."""

    field: str
    op: Op
    value: Value
    negated: bool = False
    below: Value | None = None
    """Makes a `>=` term the range `value <= x < below`, negated as a whole: `day:D`, `status:5xx`."""
    caseless: bool = False
    """Whether a label matches in any letter case and any Unicode normal form."""

    def names_any(self, values: Iterable[str | None]) -> bool:
        """Whether the term's value matches any of these. Negation is ignored."""
        if not self.caseless:
            return any(value is not None and fits(str(self.value), value) for value in values)
        patterns = spellings(str(self.value))
        return any(value is not None and fits(pattern, caseless(value)) for value in values for pattern in patterns)


class Filter(msgspec.Struct, frozen=True):
    """Terms, all of which must hold."""

    terms: tuple[Term, ...] = ()
    zone: str | None = None
    """The time zone that it named, which totals by day follow too."""

    @property
    def includes_hidden(self) -> bool:
        """Whether it asks for records that lists leave out: replays, and Playhead's own calls."""
        return any(map(_asks_for_hidden, self.terms))

    def without_imports(self) -> "Filter":
        """The filter without imported records, which are not this project's traffic whatever their dates."""
        return Filter((*self.terms, Term("imported", "=", 1, negated=True)))

    def caseless(self) -> "Filter":
        """The filter with labels matched in any spelling, as capture rules, retention and `forget` need."""
        return Filter(tuple(msgspec.structs.replace(term, caseless=is_label(term.field)) for term in self.terms))

    def matches(self, record: Record, text: str = "", *, request: str = "", answer: str = "") -> bool:
        """Whether every term holds, for a record of any kind. A search that names no side looks in `text`."""
        # Folding the text costs more than all else, so it waits until the other terms hold.
        phrases = [term for term in self.terms if term.field in TEXTS]
        if not all(_holds(term, record) != term.negated for term in self.terms if term.field not in TEXTS):
            return False
        texts = {"text": text, "request": request, "answer": answer}
        spaced = {field: _join_words(texts[field]) for field in {term.field for term in phrases}}
        return all(_has_phrase(spaced[term.field], str(term.value)) != term.negated for term in phrases)


def is_provider_id(id: str) -> bool:
    """Whether what stands for a record's id can only be one that a provider gave."""
    return "*" not in id and not re.fullmatch("[0-9a-f]{0,24}|last", id, re.IGNORECASE)


def is_label(field: str) -> bool:
    """Whether people spell the field's values as they like."""
    return field in LABELS or field.startswith(METADATA)


def is_attribute(field: str) -> bool:
    """Whether it is one of the derived fields in which a record may have several values."""
    return field in _LISTS or field.startswith(METADATA)


def caseless(label: str) -> str:
    """Fold a label's letter case and Unicode normal form. Accents are kept."""
    return label.lower() if label.isascii() else normalize("NFC", label.casefold())


@lru_cache(maxsize=256)
def spellings(label: str) -> frozenset[str]:
    """The `caseless` form of each way in which a store may hold a label.

    Release 0.1.0 cut a label at 256 characters, and lost the letters of a Latin-1 header that are not ASCII.
    """
    found = {label, label[:256], masked_label(label)}
    if max(composed := normalize("NFC", label), default="") <= "\xff":
        found.add(composed.encode("latin-1").decode(errors="replace"))
    return frozenset(map(caseless, found))


def fits(pattern: str, name: str) -> bool:
    """Whether `name` matches `pattern`, in which only `*` is special."""
    if "*" not in pattern:
        return name == pattern
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    at = len(first)
    for piece in middle:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.endswith(last, at)


def has_phrase(text: str, phrase: str) -> bool:
    return _has_phrase(_join_words(text), phrase)


def names_in(record: Record, field: str) -> Sequence[str | None]:
    """A record's values for a field that holds names."""
    if field == "provider":
        return provider_names(provider) if (provider := record.execution.provider) else []
    if field in _NAMES:
        return [_NAMES[field](record)]
    if field.startswith(METADATA):
        return [value for key, value in record.activity.metadata if METADATA + key == field]
    return _SEVERAL_NAMES[field](record)


def _asks_for_hidden(term: Term) -> bool:
    if term.field == "kind":
        return (term.value == "call") == term.negated
    return term.field in ("id", "thread", "replay_of", "finding") and not term.negated


def _join_words(text: str) -> str:
    return f" {' '.join(words_of(text))} "


def _has_phrase(spaced: str, phrase: str) -> bool:
    """Whether the words in `spaced` hold a phrase. A final `*` stands for the rest of the last word."""
    wanted = _join_words(phrase)
    return (wanted.rstrip() if phrase.endswith("*") else wanted) in spaced


def _holds(term: Term, record: Record) -> bool:
    if term.field in STORE_ONLY:
        return False
    if not isinstance(term.value, str):
        found = _QUANTITIES[term.field](record)
        if term.field == "score" and found is None and term.op in ("<", "<="):
            # An unknown score must not hide a known failure beside it.
            known = record.evaluation.known_score
            found = known if known is not None and known < 1 else None
        return (
            found is not None and OPERATORS[term.op](found, term.value) and (term.below is None or found < term.below)
        )
    match term.field:
        case "id":
            return term.value == record.request_id or fits(term.value + "*", record.id)
        case "model":
            route = record.execution
            models = (route.requested_model, route.resolved_model, route.served_model)
            return any(model is not None and fits(term.value.lower(), model.lower()) for model in models)
    return term.names_any(names_in(record, term.field))


def is_estimated(record: Record) -> bool:
    """Whether a call makes totals inexact. An error with no tokens used none."""
    return record.usage.estimated and (record.usage.input_tokens is not None or record.outcome != "error")


def _count_tokens(usage: Usage) -> int | None:
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    return sum(known) if known else None
