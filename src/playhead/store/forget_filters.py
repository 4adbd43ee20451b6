"""What `forget` was asked to erase, kept so that it also holds for pruned records that come back from a copy.

A filter cannot always be tried on what is left of a pruned record. Its words and labels stay only as salted digests.
"""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, partial
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import astuple

from playhead.db import chain, state
from playhead.db.database import Connection
from playhead.exchange import Exchange
from playhead.filters import Filter, Term
from playhead.filters.folding import long_runs, words_of
from playhead.filters.terms import STORE_ONLY, TEXTS, caseless, is_label, names_in, spellings
from playhead.record import Record
from playhead.store.phrase_scan import Phrase, extract_text

_PREFIX = "forgotten:"
_WORD_START = re.compile(r"(?<![^ ])(?=[^ ])")
_KEY_START = re.compile(r"(?<![0-9A-Za-z])(?=\S)")

Threads = list[tuple[set[str], bool]]
"""For each `thread:` term, the ids of its steps, and whether it is negated."""


class _HashedText(msgspec.Struct, frozen=True, array_like=True):
    """Some characters, known by their number and their digest. With `is_exact`, text is searched without folding."""

    size: int
    digest: bytes
    is_exact: bool = False


class _PrivateTerm(msgspec.Struct, frozen=True, array_like=True):
    """A term whose text is kept only as hashes. It holds where any of them is found."""

    field: str
    hashes: list[_HashedText]
    negated: bool


class SavedFilter(msgspec.Struct, frozen=True, array_like=True):
    """The filter of one run of `forget`. A stored format: fields may be added at the end, with defaults."""

    last_seq: int
    salt: bytes
    plain: list[list[Any]]
    private: list[_PrivateTerm]
    threads: Threads = []
    saved_at: datetime | None = None

    def follows(self, time: datetime) -> bool:
        """Whether the run may have come after this time."""
        return self.saved_at is None or time <= self.saved_at

    def covers(self, seq: int, record: Record, exchange: Exchange) -> bool:
        """Whether the run would have erased this record, had it not been pruned."""
        if seq > self.last_seq or not fits_threads(record.id, self.threads):
            return False
        if not Filter(tuple(Term(*term) for term in self.plain)).matches(record):
            return False
        text = cache(partial(extract_text, exchange))

        def is_found(field: str, hashed: _HashedText) -> bool:
            if field not in TEXTS:
                parts = (_terminate(caseless(name))[: hashed.size] for name in names_in(record, field) if name)
                return any(_hash_text(self.salt, part).digest == hashed.digest for part in parts)
            whole = text(field) if hashed.is_exact else f"{' '.join(words_of(text(field)))} "
            starts = (found.start() for found in (_KEY_START if hashed.is_exact else _WORD_START).finditer(whole))
            return any(_hash_text(self.salt, whole[at : at + hashed.size]).digest == hashed.digest for at in starts)

        return all(any(is_found(term.field, each) for each in term.hashes) != term.negated for term in self.private)


def fits_threads(id: str, threads: Threads) -> bool:
    return all((id in steps) != negated for steps, negated in threads)


def save(connection: Connection, filter: Filter, threads: Threads) -> None:
    """Save a filter that is being forgotten. Nothing is kept unless the store has pruned records."""
    filter = Filter(tuple(term for term in filter.terms if term.field != "thread"))
    # What an experiment made is found by its lineage, and a pruned record does not say whether it was final.
    if not chain.has_tombstones(connection, "pruned") or any(term.field in STORE_ONLY for term in filter.terms):
        return
    salt = os.urandom(16)
    plain = [list(astuple(term)) for term in filter.terms if not _is_private(term)]
    private = [
        _PrivateTerm(term.field, list(_hash_term(salt, term)), term.negated)
        for term in sorted(filter.terms, key=lambda term: term.field in TEXTS)
        # Only what precedes a label's `*` is kept. That fits more labels, so it cannot be used to spare any.
        if _is_private(term) and not (term.negated and "*" in str(term.value)[:-1])
    ]
    kept = SavedFilter(chain.read_head(connection).seq, salt, plain, private, threads, datetime.now(UTC))
    state.put(connection, _PREFIX + salt.hex(), msgspec.msgpack.encode(kept))


def read_saved(connection: Connection) -> list[SavedFilter]:
    return [
        msgspec.msgpack.decode(data, type=SavedFilter) for data in state.get_by_prefix(connection, _PREFIX).values()
    ]


def _is_private(term: Term) -> bool:
    return is_label(term.field) or term.field in ("trace", *TEXTS)


def _hash_term(salt: bytes, term: Term) -> Iterator[_HashedText]:
    value = str(term.value)
    if term.field not in TEXTS:
        for spelling in spellings(value):
            yield _hash_text(salt, _terminate(spelling).partition("*")[0])
        return
    phrase, bare = Phrase(value), value.rstrip("*.…")
    if phrase.is_indexed:
        yield _hash_text(salt, " ".join(phrase.words) + ("" if value.endswith("*") else " "))
    if phrase.may_be_in_a_key:
        yield _hash_text(salt, max(long_runs(bare), key=len, default=bare), is_exact=True)


def _hash_text(salt: bytes, text: str, *, is_exact: bool = False) -> _HashedText:
    return _HashedText(len(text), blake2b(text.encode(errors="replace"), digest_size=8, salt=salt).digest(), is_exact)


def _terminate(label: str) -> str:
    """Mark a label's end, so that a whole label never matches the start of another."""
    return label + "\0"
