"""Finding the words to be forgotten. It looks further than the search index, and reads the store to do so."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import msgspec
from zstandard import ZstdError

from playhead.db import exchanges, search
from playhead.db.bodies import find_exchanges_using, read_pieces_after
from playhead.db.compression import decompress
from playhead.db.database import Connection
from playhead.db.search import extract_request_text, parse_reply_text
from playhead.db.sql import groups
from playhead.exchange import Exchange
from playhead.filters.folding import long_runs, without_long_runs, words_of
from playhead.filters.terms import has_phrase
from playhead.wire.masking.credentials import find_string_fields

_PART_OF_A_KEY = re.compile(r"[\w+/=.:-]{8,}", re.ASCII)
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{16,}")
_IDENTIFIER = re.compile(r"(?=.*[A-Za-z])(?=.*[\d@])\S{8,}")
_STREAM = re.compile(rb"\s*(?:data:|event:|:|\[)|\0")
_STANDARD_HEADERS = (
    *("accept", "content-", "user-agent", "x-stainless-", "x-goog-api-client", "sec-", "via", "cache-control"),
    *("anthropic-version", "anthropic-beta", "openai-beta", "traceparent", "x-forwarded-proto", "x-forwarded-port"),
)
"""Prefixes of the headers that every call has. A word such as "python" must not erase them all."""
_TEXT_IN_A_REPLY = frozenset(
    {"content", "text", "refusal", "reasoning", "reasoningcontent", "thinking", "arguments", "transcript", "message"}
    | {"url", "uri", "title", "query", "queries", "citedtext", "snippet", "code", "output", "instructions", "stdout"}
)


class Phrase:
    """A search term. It also matches, letter for letter, in keys and other words that are too long for the index."""

    def __init__(self, value: str) -> None:
        self.value, self.words = value, words_of(value)
        bare = value.rstrip("*.…")
        self._keys = long_runs(bare)
        self._part = bare if not self._keys and _PART_OF_A_KEY.fullmatch(bare) else None
        self.is_indexed = not self._keys
        self.may_be_in_a_key = bool(self._keys or self._part)
        self._anchor = max(re.findall(rb"[0-9a-z]+", value.lower().encode()), key=len, default=b"")

    def may_be_in(self, lowered: bytes) -> bool:
        """A quick test on JSON in lower case. False means that the phrase is not in it."""
        return self._anchor in lowered or not self.value.isascii()

    def is_in(self, text: str) -> bool:
        if self._keys:
            return all(key in text for key in self._keys) and (not self.words or has_phrase(text, self.value))
        return self._is_in_a_key(text) or has_phrase(text, self.value)

    def _is_in_a_key(self, text: str) -> bool:
        if not self._part or self._part not in text:
            return False
        # An ordinary word must begin a part of a long one, or "information" would be found in "misinformation".
        starts = re.compile(f"(?<![0-9A-Za-z]){re.escape(self._part)}").findall
        return bool(_RANDOM.match(self._part)) or len(starts(text)) > len(starts(without_long_runs(text)))


def find_exchanges_with(connection: Connection, phrases: Sequence[Phrase]) -> set[int]:
    """The exchanges that hold every phrase: in a body, the caller's own request, variables, headers or labels."""
    pieces, found = _find_pieces(connection, phrases), defaultdict[Phrase, set[int]](set)
    for seqs in groups(exchanges.list_numbers(connection)):
        for seq, envelope in exchanges.load_envelopes(connection, seqs).items():
            text, replied = _extract_envelope_text(envelope), "\n".join(value for _, value in envelope.response_headers)
            lowered = text.lower().encode(errors="replace")
            for phrase in phrases:
                # A reply's headers are the provider's, and are full of common words and round numbers.
                if ((phrase.may_be_in(lowered) or not text.isascii()) and phrase.is_in(text)) or (
                    phrase.value in replied and _IDENTIFIER.match(phrase.value)
                ):
                    found[phrase].add(seq)
    return set.intersection(*[found[phrase] | find_exchanges_using(connection, pieces[phrase]) for phrase in phrases])


def extract_text(exchange: Exchange, side: str = "text") -> str:
    """All that is searched in an exchange that is not in the store, or only its `request` or its `answer`."""
    if side != "text":
        return extract_request_text(exchange.request) if side == "request" else parse_reply_text(exchange)
    bodies = (exchange.request, exchange.response, exchange.asked.body if exchange.asked else b"")
    return "\n".join([_extract_envelope_text(exchange), parse_reply_text(exchange), *map(extract_request_text, bodies)])


def _find_pieces(connection: Connection, phrases: Sequence[Phrase]) -> dict[Phrase, set[int]]:
    found = {
        phrase: search.find_pieces(connection, phrase.value) if phrase.is_indexed else set[int]() for phrase in phrases
    }
    last = 0
    while batch := list(read_pieces_after(connection, last)):
        last = batch[-1][0]
        for piece, data, answered in batch:
            pending = [each for each in phrases if piece not in found[each] and (answered or each.may_be_in_a_key)]
            # Damage is for `verify` to report.
            with contextlib.suppress(ZstdError, msgspec.DecodeError):
                for phrase in _find_phrases_in(connection, decompress(data), answered, pending) if pending else ():
                    found[phrase].add(piece)
    return found


def _find_phrases_in(connection: Connection, body: bytes, answered: int | None, phrases: list[Phrase]) -> list[Phrase]:
    """The phrases that a piece holds. If the piece is a response, `answered` is the number of its exchange."""
    if answered and _STREAM.match(body):
        # A key comes in many events, and the part of a word in one of them is no word.
        phrases = [phrase for phrase in phrases if phrase.may_be_in_a_key]
        text = exchanges.read_reply_text(connection, answered, body) if phrases else ""
        return [phrase for phrase in phrases if phrase.is_in(text)]
    lowered = body.lower()
    if not (phrases := [phrase for phrase in phrases if phrase.may_be_in(lowered)]):
        return []
    text = "\n".join(_read_strings(body, _TEXT_IN_A_REPLY)) if answered else extract_request_text(body)
    if answered:
        text += f"\n{exchanges.read_reply_text(connection, answered, body)}"
    return [phrase for phrase in phrases if phrase.is_in(text)]


def _extract_envelope_text(exchange: Exchange) -> str:
    texts = [value for name, value in exchange.request_headers if not name.startswith(_STANDARD_HEADERS)]
    texts += [pair.partition("=")[2] for pair in exchange.path.partition("?")[2].split("&")]
    if exchange.prompt:
        texts += extract_request_text(exchange.prompt.variables), *_read_strings(exchange.prompt.variables)
    if exchange.origin.kind != "internal":
        labels = exchange.labels
        texts += filter(None, (labels.user, labels.session, labels.scenario, labels.release, *labels.tags))
    if exchange.metadata and exchange.metadata.user:
        texts.append(exchange.metadata.user)
    return "\n".join(texts)


def _read_strings(body: bytes, names: Collection[str] | None = None) -> Iterator[str]:
    for field in find_string_fields(body):
        if names is None or field.name in names or field.parent == "metadata":
            with contextlib.suppress(ValueError):
                yield json.loads(b'"%b"' % body[field.start : field.end], strict=False)
