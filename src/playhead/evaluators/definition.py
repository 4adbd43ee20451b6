"""From an evaluator's settings to a definition that stands alone and has a version."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec

from playhead.errors import SettingsError, did_you_mean
from playhead.evaluators.rubrics import READY_RUBRICS
from playhead.settings import Settings
from playhead.settings.evaluators import EvaluatorSettings, EvaluatorType

_DEFAULT_TYPES: tuple[EvaluatorType, ...] = ("non_empty", "not_truncated", "not_refused")
_SLOW_TIMEOUTS_S = {"judge": 60.0, "python": 10.0}
_QUICK_TIMEOUT_S = 1.0
_NOT_IN_VERSION = ("name", "where", "sample", "timeout_s", "max_calls_per_day")


class Definition(EvaluatorSettings, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """An evaluator with its schema and its rubric written out."""

    name: str
    version: str
    timeout_s: float
    schema: dict[str, Any] | None = None

    @property
    def slow(self) -> bool:
        """Whether it runs in the background, after the record is stored."""
        return self.type in _SLOW_TIMEOUTS_S

    @property
    def measures_quality(self) -> bool:
        """False for those that only tell whether there is an answer at all."""
        return self.type not in _DEFAULT_TYPES


def definitions_of(settings: Settings) -> tuple[Definition, ...]:
    """The evaluators in force: those listed, else the default set. Raises SettingsError for a bad one."""
    entries = settings.evaluators
    if entries is None:
        entries = tuple(EvaluatorSettings(type=kind) for kind in _DEFAULT_TYPES)
    named: dict[str, Definition] = {}
    for number, entry in enumerate(entries):
        where = f"{settings.file}: evaluators[{number}]"
        definition = define(entry, settings, where)
        if definition.name in named:
            raise SettingsError(f"{where} is the second evaluator named {definition.name!r}. Give it its own name.")
        named[definition.name] = definition
    return tuple(named.values())


def watched_files(settings: Settings) -> tuple[Path, ...]:
    """The files, besides the settings, whose edit changes a definition."""
    return tuple(settings.resolve(each.schema) for each in settings.evaluators or () if isinstance(each.schema, str))


def define(entry: EvaluatorSettings, settings: Settings, where: str) -> Definition:
    """The definition of an entry that has passed its own `check`. `where` names it in errors."""
    fields = msgspec.to_builtins(entry.given)
    if entry.schema is not None:
        fields["schema"] = _schema(fields["schema"], settings, f"{where}.schema")
    if entry.rubric:
        fields["rubric"] = READY_RUBRICS.get(entry.rubric.strip().lower(), entry.rubric)
    if entry.model is not None:
        _check_model(entry.model, settings, f"{where}.model")
    decisive = {key: value for key, value in fields.items() if key not in _NOT_IN_VERSION}
    completed = {
        "name": entry.name or entry.type,
        "version": short_hash(json.dumps(decisive, sort_keys=True).encode()),
        "timeout_s": entry.timeout_s or _SLOW_TIMEOUTS_S.get(entry.type, _QUICK_TIMEOUT_S),
    }
    return msgspec.convert(fields | completed, Definition)


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _schema(given: dict[str, Any] | str, settings: Settings, where: str) -> dict[str, Any]:
    from playhead.evaluators.schemas import check_schema

    schema = _read_schema(settings.resolve(given), where) if isinstance(given, str) else given
    check_schema(schema, where)
    return schema


def _read_schema(file: Path, where: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except OSError as error:
        raise SettingsError(f"{where}: cannot read {file}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{where}: {file} is not a JSON object in UTF-8: {error}. Mend the file.") from None


def _check_model(model: str, settings: Settings, where: str) -> None:
    provider, _, name = model.partition("/")
    if model in settings.routes or (name and provider in settings.providers):
        return
    if name:
        raise SettingsError(f"{where}: no provider is named {provider!r}. {did_you_mean(provider, settings.providers)}")
    raise SettingsError(f'{where}: {model!r} is not a route. Name one, or write provider/model, as "openai/{model}".')
