"""The files that `playhead promote` writes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from playhead.exchange import stable_id
from playhead.fixtures.file_format import USUAL_ADVICE, VERSION_KEY, InvalidFixture, from_text
from playhead.fixtures.fixture import Fixture
from playhead.fixtures.sharing.format import is_shared
from playhead.formats.entries import Entry, FoundCall, NoCall, Skipped, Unreadable, convert_entry
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers import jsonl
from playhead.formats.readers.reader import Context
from playhead.formats.templates import Templates
from playhead.formats.validation import ID, validate_exchange
from playhead.record import Source
from playhead.text import clipped
from playhead.wire.json_values import dump

NAME = "fixture"

_SOURCE = Source(format=NAME, lacks=("the user and the trace", "most headers"))


def recognises(data: Any) -> bool:
    return isinstance(data, dict) and (VERSION_KEY in data or is_shared(data))


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    convert = partial(_read_call, Templates(context.settings))
    return (convert_entry(entry, convert) for entry in entries)


def _read_call(templates: Templates, entry: Entry) -> FoundCall:
    fixture = _read_fixture(entry.data)
    is_captured = fixture.source is None or fixture.source.format == jsonl.NAME
    exchange = replace(fixture.exchange(), source=_SOURCE if is_captured else fixture.source)
    if not ID.fullmatch(exchange.id):  # It was written by hand.
        id = stable_id(NAME, exchange.id, exchange.started_us, exchange.request, exchange.response)
        exchange = replace(exchange, id=id)
    exchange = validate_exchange(exchange)
    faults = templates.offer(exchange, fixture.template, fixture.recorded_at) if fixture.template else ()
    templates.keep_for(exchange)
    return FoundCall(exchange, entry, faults=faults, spans=fixture.tools)


def _read_fixture(data: Any) -> Fixture:
    if recognises(data) and VERSION_KEY not in data:
        raise NoCall("it is a shared fixture, which holds no request or reply")
    try:
        fixture = from_text(dump(data).decode())
    except ValueError as error:
        advice = error.advice if isinstance(error, InvalidFixture) and error.advice != USUAL_ADVICE else ""
        raise Unreadable(clipped(f"{error}. {advice}" if advice else str(error), 300).rstrip(".")) from None
    if fixture is None:
        raise Unreadable(f"it has no `{VERSION_KEY}`")
    return fixture
