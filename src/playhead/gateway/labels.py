"""What a caller says about a call in its headers."""

import re

from playhead.exchange import Headers, Labels

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")


def labels_of(headers: Headers, session: str | None) -> Labels:
    """Labels are kept whole, or a rule could miss its call. A malformed `traceparent` is not worth a failed call."""
    said: dict[str, str] = {}
    tags: list[str] = []
    for name, value in headers:
        if name == "x-playhead-tags":
            tags += [tag.strip() for tag in value.split(",")]
        elif name.startswith("x-playhead-") or name == "traceparent":
            said[name] = value.strip()
    if not said and not tags:
        return Labels(session=session)
    trace = _TRACEPARENT.fullmatch(said.get("traceparent", "").lower())
    return Labels(
        scenario=said.get("x-playhead-scenario") or None,
        session=said.get("x-playhead-session") or session,
        user=said.get("x-playhead-user") or None,
        release=said.get("x-playhead-release") or None,
        tags=tuple(dict.fromkeys(filter(None, tags))),
        trace_id=trace[1] if trace else None,
        parent_span_id=trace[2] if trace else None,
    )
