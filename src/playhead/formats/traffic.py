"""What files of recorded HTTP traffic share: other requests among the calls, gaps, and no ids."""

import json
import re
from base64 import b64decode
from typing import Any

from msgspec.structs import replace

from playhead.exchange import Exchange, header, stable_id
from playhead.formats.captured import NOT_A_CALL
from playhead.formats.entries import NoCall, RepeatCounter, Unreadable
from playhead.formats.inputs.files import InputFile
from playhead.formats.times import microseconds
from playhead.formats.vetting import ID
from playhead.gateway.headers import ID_HEADER
from playhead.record import Source
from playhead.settings import Settings
from playhead.wire.credentials import without_keys
from playhead.wire.documents import parse_object
from playhead.wire.masking import mask
from playhead.wire.provenance import REQUEST_BODY
from playhead.wire.reading import REPLY_BODY

_CREATED = re.compile(rb'"created(?:_at)?": ?(1\d{9})\b')


class HttpTraffic:
    """The calls of one file, in the file's order."""

    def __init__(self, file: InputFile, settings: Settings) -> None:
        self._file, self._settings = file, settings
        self._repeats = RepeatCounter()
        self._position = 0

    def placed(self, exchange: Exchange, started_us: int | None) -> Exchange:
        """What `captured` gave, with its id, its time and all that it lacks."""
        if not self._is_for_a_model(exchange):
            raise NoCall(NOT_A_CALL)
        if not exchange.request and not exchange.response:
            raise Unreadable("it has neither the request's body nor the reply's; record it again with content")
        lacks = []
        if not exchange.request:
            lacks.append(REQUEST_BODY)
        if not exchange.response and exchange.status is not None and exchange.ending == "complete":
            lacks.append(REPLY_BODY)
        said_us = _date_header(exchange) if started_us is None else started_us
        at_us = said_us
        if at_us is None:
            created = _CREATED.search(exchange.response)
            at_us = int(created[1]) * 10**6 if created else self._file.modified_us
            lacks.append(f"the time of the call (it is dated by its {'reply' if created else 'file'})")
        if said_us is None or said_us % 10**6 == 0:
            # Calls that share a second keep their order.
            at_us += self._position
        self._position += 1
        source = exchange.source or Source(format="")
        source = replace(source, lacks=(*source.lacks, *lacks))
        return replace(exchange, id=self._id(exchange, said_us), started_us=at_us, source=source)

    def _is_for_a_model(self, exchange: Exchange) -> bool:
        """Many sites have a /messages or a /responses of their own."""
        return (
            exchange.api in ("openai-chat", "gemini")
            or exchange.provider in self._settings.providers
            or "/deployments/" in exchange.path
            or b'"model"' in (exchange.request or exchange.response)
        )

    def _id(self, exchange: Exchange, said_us: int | None) -> str:
        safe = mask(exchange)
        url = safe.base_url + without_keys((), safe.path)[1]
        bodies = [safe.request, safe.response]
        if exchange.source and exchange.source.rebuilt:
            bodies = list(map(_in_key_order, bodies))
        # A call that crossed a gateway may be in the store already.
        given = header(safe.response_headers, ID_HEADER) or ""
        return self._repeats.own_id(given if ID.fullmatch(given) else stable_id(url, *bodies, said_us))


def text_bytes(text: str) -> bytes:
    """Python's escape for a lone surrogate is also JSON's."""
    return text.encode("utf-8", "backslashreplace")


def from_base64(text: str, what: str) -> bytes:
    """`what` names the field. Line breaks are allowed."""
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Unreadable(f"{what} is not standard base64") from None


def header_values(value: Any) -> list[str]:
    """One value or several. YAML reads some as numbers or bytes."""
    if isinstance(value, list):
        return [text for each in value for text in header_values(each)]
    if isinstance(value, bytes):
        return [value.decode("utf-8", "replace")]
    return [] if value is None else [str(value).lower() if isinstance(value, bool) else str(value)]


def status_code(value: Any) -> int:
    """From 200, "200" or "200 OK"."""
    found = re.match(r"\s*(\d{1,3})\b", str(value))
    if found is None:
        raise Unreadable("its response has no status")
    return int(found[1])


def _in_key_order(body: bytes) -> bytes:
    """Saving a file again may reorder the keys of a body that it holds parsed."""
    value = parse_object(body)
    return body if value is None else json.dumps(value, sort_keys=True).encode()


def _date_header(exchange: Exchange) -> int | None:
    try:
        return microseconds(header(exchange.response_headers, "date"))
    except Unreadable:
        # Recorders are often told to overwrite it.
        return None
