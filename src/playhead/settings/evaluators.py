"""`[[evaluators]]`: what makes an answer a good one."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from playhead.errors import SettingsError
from playhead.settings.validation import SettingsTable, has_moving_time, read_filter

EvaluatorType = Literal[
    "non_empty",
    "not_truncated",
    "not_refused",
    "contains",
    "regex",
    "max_length",
    "json",
    "json_schema",
    "tool_call",
    "no_repeated_tool_call",
    "no_pii",
    "python",
    "judge",
]
PiiKind = Literal["email", "phone", "card", "iban", "ssn", "secret"]
_Count = Annotated[int, Meta(ge=0, le=10**12)]
_Share = Annotated[float, Meta(ge=0, le=1)]

_COMMON_KEYS = ("type", "name", "where", "sample", "negate")
_OWN_KEYS: dict[EvaluatorType, tuple[str, ...]] = {
    "contains": ("terms", "any", "case_sensitive"),
    "regex": ("pattern", "timeout_s"),
    "max_length": ("max_chars", "max_words", "max_tokens"),
    "json": ("fields",),
    "json_schema": ("schema", "timeout_s"),
    "tool_call": ("tool", "arguments", "timeout_s"),
    "no_repeated_tool_call": ("max_repeats",),
    "no_pii": ("kinds", "timeout_s"),
    "python": ("function", "threshold", "timeout_s"),
    "judge": ("rubric", "model", "threshold", "timeout_s", "max_calls_per_day"),
}
_ONE_NEEDED: dict[EvaluatorType, tuple[str, ...]] = {
    "contains": ("terms",),
    "regex": ("pattern",),
    "max_length": _OWN_KEYS["max_length"],
    "json": ("fields",),
    "python": ("function",),
    "judge": ("rubric",),
}
_FUNCTION = re.compile(r"(?:.+\.py|\w+(?:\.\w+)*):\w+")


class EvaluatorSettings(SettingsTable, frozen=True, kw_only=True, omit_defaults=True):
    """One evaluator. Most keys belong to one type: see docs/evaluators.md."""

    type: EvaluatorType
    name: str | None = None
    where: str = ""
    sample: _Share = 1.0
    negate: bool = False
    terms: tuple[str, ...] = ()
    any: bool = False
    case_sensitive: bool = False
    pattern: str = ""
    max_chars: _Count | None = None
    max_words: _Count | None = None
    max_tokens: _Count | None = None
    fields: Annotated[dict[str, Any], Meta(min_length=1)] | None = None
    schema: dict[str, Any] | str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    max_repeats: _Count = 0
    kinds: Annotated[tuple[PiiKind, ...], Meta(min_length=1)] | None = None
    function: str = ""
    rubric: str = ""
    model: str | None = None
    threshold: _Share = 0.5
    timeout_s: Annotated[float, Meta(gt=0, le=3600)] | None = None
    max_calls_per_day: _Count = 1000

    @property
    def given(self) -> dict[str, Any]:
        """The keys whose value is not the default."""
        values = ((field, getattr(self, field.name)) for field in msgspec.structs.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def check(self, where: str) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
        given = self.given
        allowed = (*_OWN_KEYS.get(self.type, ()), *_COMMON_KEYS)
        for key in given:
            if key not in allowed:
                raise SettingsError(
                    f"{where}.{key} does not belong to the type {self.type}. Its keys are: {', '.join(allowed)}."
                )
        if (needed := _ONE_NEEDED.get(self.type)) and set(needed).isdisjoint(given):
            raise SettingsError(f"{where} is of the type {self.type}, so give it {' or '.join(needed)}.")
        if self.where:
            _check_filter(self.where, f"{where}.where")
        if self.pattern:
            check_pattern(self.pattern, f"{where}.pattern")
        if "" in self.terms:
            raise SettingsError(f"{where}.terms holds an empty term, which every answer contains. Remove it.")
        if self.function and not _FUNCTION.fullmatch(self.function):
            raise SettingsError(
                f'{where}.function cannot be {self.function!r}. Write "module:function" or "file.py:function".'
            )


def check_pattern(pattern: str, where: str) -> None:
    """Raise SettingsError unless `pattern` is a regular expression."""
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise SettingsError(f"{where} is not a regular expression: {error}. Fix it and try again.") from None


def _check_filter(text: str, where: str) -> None:
    for term in read_filter(text, where).terms:
        if term.field in ("score", "failed"):
            raise SettingsError(
                f"{where} cannot use {term.field}, which is not known until the evaluators have run. Remove it."
            )
        if term.field in ("feedback", "thread_feedback"):
            raise SettingsError(
                f"{where} cannot use {term.field}, which comes after the evaluators have run. Remove it."
            )
    if has_moving_time(text):
        raise SettingsError(f"{where} has a time that moves, such as 2h or today. Write a date, such as 2026-08-27.")
