"""Which calls an evaluator scores."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from playhead.evaluators.definition import Definition
from playhead.evaluators.text import read_answer_text
from playhead.filters import parse_filter
from playhead.wire.documents import unescape_json
from playhead.wire.provenance import ANSWER, lacks
from playhead.wire.reading import ParsedCall

_filter = lru_cache(maxsize=256)(parse_filter)


def applies(definition: Definition, reading: ParsedCall, *, sampled: bool = True) -> bool:
    """Whether the call is one to score. A failed call never is: an outage is not a bad answer."""
    return bool(applying([definition], reading, sampled=sampled))


def applying(definitions: Iterable[Definition], reading: ParsedCall, *, sampled: bool = True) -> list[Definition]:
    """Those for which the call is one to score."""
    record = reading.record
    if record.outcome != "ok" or record.kind == "internal" or record.api == "openai-embeddings":
        return []
    if not reading.answer.understood or lacks(record.source, ANSWER):
        return []
    return [
        each
        for each in definitions
        if not (sampled and each.sample < 1 and _draw(record.id) >= each.sample)
        and (not each.where or _matches(each.where, reading))
    ]


def _draw(record_id: str) -> float:
    """A number below 1 that is the same whoever indexes the record, and whenever."""
    return int.from_bytes(hashlib.sha256(record_id.encode()).digest()[:6]) / 2**48


def _matches(where: str, reading: ParsedCall) -> bool:
    wanted, text = _filter(where), ""
    if any(term.field == "text" for term in wanted.terms):
        asked = [unescape_json(message.text) for message in reading.conversation.messages]
        text = "\n".join([*asked, read_answer_text(reading.answer)])
    return wanted.matches(reading.record, text)
