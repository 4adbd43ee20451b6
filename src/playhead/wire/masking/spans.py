"""Takes the credentials out of a tool's span."""

import re

from msgspec.structs import replace

from playhead.exchange import Exchange, Labels, blank_exchange
from playhead.spans import ToolSpan, key_of
from playhead.wire import DEFAULT_API
from playhead.wire.json_values import clean, parse
from playhead.wire.masking.mask import mask

_TEXTS = ("name", "input", "output", "error", "typed")
_SECRET_NAME = re.compile(
    r"(.*[-_])?(api[-_]?key|(secret|private|access)[-_]?key|(access|auth|api|refresh|bearer)[-_]?token|secret|password"
    r"|authorization)|token",
    re.IGNORECASE,
)


def mask_span(span: ToolSpan, labels: Labels, known: tuple[str, ...] = ()) -> Exchange:
    """Mask a span as a request would be, and give the exchange that carries it to the store.

    A value under a name such as `api_key` is a credential too, since a tool's arguments follow no API.
    """
    texts = {name: text for name in _TEXTS if (text := clean(getattr(span, name))) is not None}
    named = tuple([secret for text in texts.values() for secret in _list_named_secrets(parse(text, default=None))])
    carrier = replace(blank_exchange(DEFAULT_API.name, span.id), started_us=span.started_us, labels=clean(labels))
    masked = {
        name: mask(replace(carrier, request=text.encode()), known + named).request.decode(errors="replace")
        for name, text in texts.items()
    }
    key = span.key
    if key is None and span.marked and span.input is not None and masked["input"] != span.input:
        key = key_of(span.name, span.input)
    return replace(mask(carrier, known), span=replace(span, **masked, key=key, call_id=clean(span.call_id)))


def _list_named_secrets(value: object) -> list[str]:
    found, waiting = [], [value]
    for each in waiting:
        if isinstance(each, list):
            waiting += each
        elif isinstance(each, dict):
            waiting += each.values()
            found += [text for name, text in each.items() if isinstance(text, str) and _SECRET_NAME.fullmatch(name)]
    return found
