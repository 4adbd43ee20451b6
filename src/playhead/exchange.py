"""The exchange: what crossed the wire in one call, and what only the gateway could know about it.

This is the stored truth, in the spool and in the store. Fields may be added, with defaults, but never changed.
"""

import os
import re
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Literal

import msgspec

from playhead.record import Api, Attempt, Kind, Record, Source
from playhead.spans import ToolSpan

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
"""Stored times are microseconds since this moment."""

Headers = tuple[tuple[str, str], ...]
"""Names in lower case, in the order sent."""

JSON_HEADERS: Headers = (("content-type", "application/json"),)

Ending = Literal["complete", "broken", "abandoned", "unanswered", "refused"]
"""How the transport ended: normally, cut by the provider, left by the caller, with no reply at all, or with
Playhead declining to send the request."""

JUDGED = "judged:"
"""A judge's call is tagged with this prefix and the id of the record that it judged."""
_SOURCE_TAGS = (JUDGED, "embedded:")
"""Calls that were stored without `Origin.sources` name their sources in these tags."""
_DOT_SEGMENT = re.compile(r"([/\\]|%2f|%5c)(\.|%2e){1,2}([/\\;]|%2f|%5c|$)", re.IGNORECASE)
FURTHER_PROVIDERS = {
    "openai-api-base": "openai",
    "openai-default": "openai",
    "anthropic-profile-": "anthropic",
    "vertex-anthropic": "vertex",
    "anthropic-api-url": "anthropic",
    "anthropic-api-base": "anthropic",
    "gemini-api-base": "gemini",
    "azure-api-base": "azure",
}
"""The name prefixes of a built-in provider's extra addresses, each with the provider that it belongs to."""


class Labels(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the caller said about the call."""

    scenario: str | None = None
    session: str | None = None
    user: str | None = None
    release: str | None = None
    tags: tuple[str, ...] = ()
    trace_id: str | None = None
    parent_span_id: str | None = None


class Origin(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Why a call was made."""

    kind: Kind = "call"
    replay_of: str | None = None
    replay_key: str | None = None
    sources: tuple[str, ...] = ()
    """The ids of the other records whose text the request holds. Forgetting any of them erases this call too."""


class CallerRequest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The caller's own request, where the gateway sent the provider another."""

    api: Api
    path: str
    body: bytes = b""


class PromptUse(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The registry prompt that a request was rendered from."""

    name: str
    version: str
    template_hash: str
    """Empty, as `version` may be, where another tool named the prompt but did not keep its template."""
    variables: bytes = b"{}"
    """A JSON object, or null where they are not known."""


class Traits(msgspec.Struct, frozen=True, array_like=True):
    """A call's fingerprint, which identifies it without its text or labels. Bytes are digests, or empty if unknown."""

    id: str
    start: int
    end: int
    under: str | None = None
    """The id that a record of its parent span would have."""
    trace: bytes = b""
    response_ids: frozenset[bytes] = frozenset()
    issuers: frozenset[bytes] = frozenset()
    user: bytes = b""
    question: bytes = b""
    answer: bytes = b""
    """This and `question` are digests of how the text begins."""
    whole: bytes = b""
    input_tokens: int | None = None
    output_tokens: int | None = None
    embeds: bool = False
    is_span: bool = False
    has_record: bool = False
    """Whether the call's metadata is kept."""


class Exchange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One request to a provider and its reply. Bodies have no content coding, and credentials are masked."""

    id: str
    started_us: int
    """Microseconds since 1970, in UTC."""
    api: Api
    provider: str
    base_url: str
    path: str
    """What followed the base URL, with its query."""
    request_headers: Headers = ()
    request: bytes = b""
    status: int | None = None
    response_headers: Headers = ()
    response: bytes = b""
    ending: Ending = "complete"
    failure: tuple[str, str] | None = None
    """The code and message of a failure of the transport."""
    latency_us: int | None = None
    chunks: tuple[tuple[int, int], ...] = ()
    """For each part of `response` as it arrived: microseconds since the start, and its size."""
    key_header: str | None = None
    """The header that carried a real key upstream (`key` for the query parameter). None if none did."""
    request_masked: bool = False
    response_masked: bool = False
    labels: Labels = Labels()
    origin: Origin = Origin()
    requested_model: str | None = None
    """What the caller asked for, where that is not what `request` or `path` says."""
    routing_reason: str = "direct"
    failed_attempts: tuple[Attempt, ...] = ()
    """The tries before this one."""
    route: str | None = None
    asked: CallerRequest | None = None
    dropped: tuple[str, ...] = ()
    """What could not be carried over to the provider's API, and the parameters that were adapted to the model."""
    prompt: PromptUse | None = None
    snapshot: str | None = None
    """Names the routes, prices and evaluators that were in force."""
    metadata: Record | None = None
    """Stands in for the bodies, where a capture rule withheld them."""
    notes: tuple[str, ...] = ()
    source: Source | None = None
    withheld: Traits | None = None
    """If set, this holds only the traits of a call whose text was withheld, and it never becomes a record."""
    span: ToolSpan | None = None
    """If set, this only carries a tool's span and its labels to the store, and it never becomes a record."""

    @property
    def started_at(self) -> datetime:
        return EPOCH + timedelta(microseconds=self.started_us)


def blank_exchange(api: Api, id: str = "") -> Exchange:
    """An exchange with no time, place or content, to fill in where only a part of one is known."""
    return Exchange(id=id, started_us=0, api=api, provider="", base_url="", path="")


def new_id() -> str:
    """A new record id. It is random from the first character, so that a short prefix is unique."""
    return os.urandom(12).hex()


def stable_id(*identity: str | bytes | int | float | None) -> str:
    """An id derived from what identifies a call, so that importing it twice adds nothing."""
    digest = sha256()
    for part in identity:
        data = part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogatepass")
        digest.update(b"%d:%b" % (len(data), data))
    return digest.hexdigest()[:24]


def sources_of(exchange: Exchange) -> set[str]:
    """A call's lineage: the ids of all the records that it was made from."""
    origin = exchange.origin
    tags = exchange.labels.tags if origin.kind != "call" else ()
    tagged = [tag.partition(":")[2] for tag in tags if tag.startswith(_SOURCE_TAGS)]
    return set(filter(None, (origin.replay_of, *origin.sources, *tagged)))


def provider_names(provider: str) -> tuple[str, ...]:
    """The names that match a provider in filters and prices: its own, then any built-in one that it stands for."""
    return provider, *(built_in for start, built_in in FURTHER_PROVIDERS.items() if provider.startswith(start))


def masked_label(label: str) -> str:
    """The replacement for a label that is also a credential. Different labels get different replacements."""
    return f"masked-{sha256(label.encode(errors='replace')).hexdigest()[:16]}"


def header_text(value: bytes) -> str:
    """A request header's value. Some clients write UTF-8, and others, such as `requests` and `fetch`, Latin-1."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


def header(headers: Headers, name: str) -> str | None:
    """The first value of a header."""
    for key, value in headers:
        if key == name:
            return value
    return None


def has_dot_segment(path: str) -> bool:
    """Whether a path without a query holds a `.` or `..` segment, in any spelling that a server might resolve."""
    return ("." in path or "%" in path) and _DOT_SEGMENT.search(path) is not None


def stays_below_base(path: str) -> bool:
    """Whether a base URL with this path and query after it still names the same host, and a place below the base."""
    return path[:1] in "/?" and "#" not in path and not has_dot_segment(path.partition("?")[0])
