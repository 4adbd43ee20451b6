"""Cut a request and hash its prefixes, going over only what it adds to a recent one."""

import collections
import contextlib
import hashlib
from typing import NamedTuple

from playhead.store.cutting import cut

_WORTH_REMEMBERING = range(16 << 10, 1 << 20)
"""Sizes of a prefix."""
_STRIDE = 8


class _Prefix(NamedTuple):
    """The settled pieces of a request."""

    data: bytes
    history_key: str
    ends: list[int]
    hashes: dict[int, bytes]
    running: "hashlib._Hash"


_NOTHING = _Prefix(b"", "", [], {}, hashlib.sha256())
_recent: collections.deque[_Prefix] = collections.deque(maxlen=32)


def cut_and_hash(body: bytes, history_key: str) -> tuple[list[int], dict[int, bytes]]:
    """Where each piece ends, and the hash of the first N pieces: for each N near the end, and some before that."""
    known = _continued_by(body, history_key) if len(body) > _WORTH_REMEMBERING.start else _NOTHING
    ends, settled = cut(body, history_key, known.ends)
    if settled < len(known.ends):
        known = _NOTHING
    running, hashes, view, start = known.running.copy(), dict(known.hashes), memoryview(body), len(known.data)
    for count in range(len(known.ends) + 1, len(ends) + 1):
        if count % _STRIDE and count < len(ends) - _STRIDE and count != settled:
            continue
        running.update(view[start : ends[count - 1]])
        hashes[count], start = running.digest(), ends[count - 1]
        if count == settled and start in _WORTH_REMEMBERING:
            with contextlib.suppress(ValueError):  # One entry for each conversation keeps the memory small.
                _recent.remove(known)
            _recent.appendleft(_Prefix(body[:start], history_key, ends[:count], dict(hashes), running.copy()))
    return ends, hashes


def _continued_by(body: bytes, history_key: str) -> _Prefix:
    for prefix in tuple(_recent):
        if prefix.history_key == history_key and body.startswith(prefix.data):
            return prefix
    return _NOTHING
