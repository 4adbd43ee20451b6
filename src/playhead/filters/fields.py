"""The fields that a filter may name, and how the value of each is read."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal, NamedTuple, get_args

from playhead.errors import FilterError, did_you_mean
from playhead.filters.terms import Op, Term, fits
from playhead.filters.times import parse_duration, parse_period
from playhead.record import Api, Kind, Outcome


class FilterField(NamedTuple):
    """What may stand before a colon. A `label` is chosen by people and may hold spaces; a `name` never does."""

    holds: Literal["name", "label", "number", "time"]
    description: str
    choices: tuple[str, ...] = ()


FLAGS = ("stream", "masked", "imported", "rebuilt")

FIELDS = {
    "model": FilterField("name", "The model requested, resolved or served, in any letter case"),
    "provider": FilterField("name", "The provider that was called"),
    "api": FilterField("name", "The wire API", get_args(Api)),
    "outcome": FilterField("name", "How the call ended", get_args(Outcome)),
    "error": FilterField("name", "The error code"),
    "is": FilterField("name", "The kind of record, or a mark on it", (*get_args(Kind), *FLAGS)),
    "source": FilterField("name", "The format that the record came from, such as vcrpy or otlp"),
    "id": FilterField("name", "The start of the record's id"),
    "replay_of": FilterField("name", "The start of the id of the record that was replayed"),
    "finding": FilterField("name", "The start of the id of the explain or impact run that made the replay"),
    "trace": FilterField("name", "The trace id"),
    "prompt": FilterField("label", "The name of the registry prompt"),
    "version": FilterField("label", "The version of the registry prompt"),
    "scenario": FilterField("label", "The kind of traffic"),
    "tag": FilterField("label", "One of the record's tags"),
    "session": FilterField("label", "The conversation or run"),
    "user": FilterField("label", "The end user"),
    "release": FilterField("label", "The application's release"),
    "status": FilterField("number", "The provider's HTTP status, such as 429 or 5xx"),
    "score": FilterField("number", "The reliability score, such as 0.5"),
    "cost": FilterField("number", "The cost in US dollars, such as $0.01"),
    "latency": FilterField("number", "The time taken, such as 2s or 800ms"),
    "tokens": FilterField("number", "Input and output tokens together, such as 1500 or 10k"),
    "since": FilterField("time", "From this time or the start of this day"),
    "until": FilterField("time", "Before this time or the end of this day"),
    "day": FilterField("time", "During this day"),
    "zone": FilterField("name", "The time zone of this filter's days and times, such as Asia/Tokyo"),
}

_NUMBER = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+|[1-9]\d{0,2}(?:,\d{3}){1,4})(e-\d\d?)?")
_THOUSANDS = {"k": 1000, "m": 1_000_000}


def read_term(name: str, op: Op, value: str, now: datetime, zone: tzinfo | None = UTC) -> Term:
    """The term that a field of `FIELDS` and its value stand for."""
    if not value:
        raise FilterError(f"{name}: needs a value, with no space after the colon.")
    holds = FIELDS[name].holds
    if holds == "number":
        return _number_term(name, op, value.lower())
    if op != "=":
        raise FilterError(f"{name} cannot be compared with {op}. Write {name}:{value}.")
    return _time_term(name, value, now, zone) if holds == "time" else _name_term(name, value)


def _name_term(name: str, value: str) -> Term:
    choices = FIELDS[name].choices
    if choices or name in ("id", "replay_of", "finding", "trace", "source"):
        value = value.lower()
    if choices and value not in choices and not (name == "api" and any(fits(value, api) for api in choices)):
        raise FilterError(f"{name}: cannot be {value!r}. {did_you_mean(value, choices)}")
    if name == "finding" and value == "last":
        raise FilterError("finding: takes the start of an id, which `playhead findings ls` shows.")
    if name == "is":
        return Term(value, "=", 1) if value in FLAGS else Term("kind", "=", value)
    return Term(name, "=", value + "*" if name in ("replay_of", "finding") else value)


def _time_term(name: str, value: str, now: datetime, zone: tzinfo | None) -> Term:
    start, end = parse_period(value, now, zone)
    if name == "since":
        return Term("time", ">=", start)
    if name == "until":
        return Term("time", "<", end)
    if start == end:
        raise FilterError(f"day: takes a date, and {value!r} is a moment. Use since: and until: for those.")
    return Term("time", ">=", start, below=end)


def _number_term(name: str, op: Op, value: str) -> Term:
    if name == "status" and op == "=" and re.fullmatch(r"[1-5](xx|\*\*?)", value):
        first = int(value[0]) * 100
        return Term(name, ">=", first, below=first + 100)
    if name == "latency" and value[-1].isalpha():
        return Term(name, op, parse_duration(value) / timedelta(milliseconds=1))
    digits, scale = value.removeprefix("$") if name == "cost" else value, 1
    if name == "tokens" and value[-1] in _THOUSANDS:
        digits, scale = value[:-1], _THOUSANDS[value[-1]]
    if not _NUMBER.fullmatch(digits):
        raise FilterError(f"{name} takes a number, not {value!r}. {FIELDS[name].description}.")
    number = float(digits.replace(",", ""))
    return Term(name, op, round(number * scale, 6) if scale > 1 else number)
