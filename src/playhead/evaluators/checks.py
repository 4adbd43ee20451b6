"""A check is an evaluator written in a few words, such as `not:contains:sorry`."""

import os
import re
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from playhead.errors import PlayheadError, did_you_mean
from playhead.evaluators.definition import Definition, define, definitions_of, source_file
from playhead.settings import Settings
from playhead.settings.evaluators import EvaluatorSettings, EvaluatorType, check_pattern
from playhead.settings.validation import convert
from playhead.wire.json_values import clean

_TYPES = get_args(EvaluatorType)
_READ_FILES = ("python", "json_schema")
_PREFIXES = re.compile(r"(?:\s*(?:not|any):)*\s*", re.IGNORECASE)
_FIELD = re.compile(r"([^=]*[^=!<>~\s])\s*==?\s*(.*)", re.DOTALL)
_LENGTH = re.compile(r"(\d[\d,_]{0,14})[ :]*(?:(char|word|token)(?:acter)?s?)?", re.IGNORECASE)
_EXAMPLES = {
    "contains": "policy",
    "regex": "(?i)sorry",
    "max_length": "200",
    "json": "days=30",
    "no_repeated_tool_call": "2",
    "python": "module:function",
    "judge": "answers in French",
}


def parse_check(text: str, settings: Settings, *, may_read_files: bool = True) -> Definition:
    """The evaluator that `[not:][any:]TYPE[:VALUE]`, or a configured one's name, stands for. It is named `text`.

    Without `may_read_files`, a check is refused if it would run code or read a file that the settings do not name.
    """
    text = clean(text)
    rest = _PREFIXES.sub("", text, count=1)
    prefixes = text.removesuffix(rest).lower()
    negate = prefixes.count("not:") % 2 == 1
    configured = {entry.name or entry.type: entry for entry in settings.evaluators or ()}
    where = f"The check {text!r}"
    if (entry := configured.get(rest.strip())) is None:
        kind, colon, value = rest.partition(":")
        kind = kind.strip().lower().replace("-", "_")
        if colon and kind in _READ_FILES and not may_read_files:
            raise PlayheadError(
                f"A {kind} check reads a file, so it cannot be given here. "
                "Add it under [[evaluators]] in playhead.toml and give its name, or use the command line.",
                code="check_not_allowed",
            )
        if kind not in _TYPES:
            raise PlayheadError(f"There is no such check as {text!r}. {did_you_mean(kind, {*_TYPES, *configured})}")
        keys = _parse_value(kind, value, settings, where) if value.strip() else {}
        if not keys and kind in _EXAMPLES and kind != "no_repeated_tool_call":
            raise _needs_value(kind, where)
        if not keys and colon:
            raise PlayheadError(f"{where} has nothing after its colon. Add a value, or write {kind} alone.")
        entry = convert({"type": kind, **keys}, EvaluatorSettings, where)
        if entry.pattern:
            check_pattern(entry.pattern, where)
        entry.check(where)
    definition = define(replace(entry, name=text, sample=1.0, negate=entry.negate != negate), settings, where)
    outer, has_any, _ = prefixes.partition("any:")
    # That no step passes a check is that all pass its negation.
    return replace(definition, steps="all" if outer.count("not:") % 2 else "any") if has_any else definition


def _parse_value(kind: str, typed: str, settings: Settings, where: str) -> dict[str, Any]:
    """The evaluator settings that the text after a check's colon stands for."""
    value = typed.strip()
    match kind:
        case "contains":
            return {"terms": [value]}
        case "regex":
            return {"pattern": typed}
        case "max_length" if found := _LENGTH.fullmatch(value):
            return {f"max_{(found[2] or 'char').lower()}s": int(re.sub("[,_]", "", found[1]))}
        case "json" if found := _FIELD.fullmatch(value):
            return {"fields": {found[1]: found[2]}}
        case "json_schema":
            return {"schema": _resolve_path(value)}
        case "tool_call":
            return {"tool": value}
        case "no_repeated_tool_call" if re.fullmatch(r"\d{1,9}", value):
            return {"max_repeats": int(value)}
        case "no_pii":
            return {"kinds": value.split(",")}
        case "python" if ":" in value:
            return {"function": _resolve_function(value, settings, where)}
        case "judge":
            judges = [each.model for each in definitions_of(settings) if each.type == "judge"]
            return {"rubric": value, "model": judges[0] if judges else None}
    raise _needs_value(kind, where) if kind in _EXAMPLES else PlayheadError(f"{where} takes no value. Write {kind}.")


def _needs_value(kind: str, where: str) -> PlayheadError:
    return PlayheadError(f"{where} needs a value like the one in '{kind}:{_EXAMPLES[kind]}'.")


def _resolve_path(path: str) -> str:
    """Look for a typed path in the working folder. If it is not there, it stays relative to the settings' folder."""
    return str(Path(path).absolute()) if os.path.isfile(path) else path  # noqa: PTH113 (never raises)


def _resolve_function(value: str, settings: Settings, where: str) -> str:
    module, _, name = value.rpartition(":")
    function = f"{_resolve_path(module) if module.endswith('.py') else module}:{name}"
    if source_file(function, settings.root) is None:
        raise PlayheadError(f"{where}: {module} was not found in {settings.root} or on Python's path. Check the name.")
    return function
