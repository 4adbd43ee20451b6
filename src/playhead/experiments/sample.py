"""A record as a comparison sees it."""

import hashlib
import json
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from playhead.conversation import Answer, Media
from playhead.ingest.store import Store
from playhead.record import Evaluation, Record, id_of
from playhead.wire import APIS
from playhead.wire.documents import dump, objects, parse_object
from playhead.wire.provenance import ANSWER, VECTORS, lacks
from playhead.wire.reading import REPLY_BODY


class ComparedRecord(NamedTuple):
    """A full record, and what its finish reason means."""

    record: Record
    stop: str | None = None
    wordless: bytes | None = None
    """A hash of the answer's images, sound or vectors, if it has any."""

    @classmethod
    def load(cls, store: Store, record: Record | str) -> Self:
        """Read from the store even when given a record, which may be only a summary."""
        full = store.get(id_of(record))
        if full.status is None:
            return cls(full)
        body = store.response(full.id)
        answer = APIS[full.api].read_response(body, full.status)
        wordless = _vectors(body) if full.api == "openai-embeddings" else _media(answer)
        return cls(full, answer.stop, hashlib.sha256(dump(wordless)).digest() if wordless else None)

    def scored(self, evaluation: Evaluation) -> Self:
        """The same sample with other scores than its stored ones."""
        return self._replace(record=replace(self.record, evaluation=evaluation))

    @property
    def ok(self) -> bool:
        return self.record.outcome == "ok"

    @property
    def has_answer(self) -> bool:
        """False where the tool that recorded the call did not keep its answer."""
        return not lacks(self.record.source, ANSWER, VECTORS, REPLY_BODY)

    @property
    def text(self) -> str | None:
        """The answer's words, or its refusal's. None where there is no answer."""
        response = self.record.response
        if response is None or not self.has_answer:
            return None
        return response.text or response.refusal or (response.text if self.ok or response.tool_calls else None)

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        calls = self.record.response.tool_calls if self.record.response else ()
        return [{"name": call.name, "arguments": call.arguments} for call in calls]

    @property
    def answer_key(self) -> tuple[str | None, bytes | None, str]:
        """Equal for samples that have the same content and tool calls."""
        return self.text, self.wordless, json.dumps(self.tool_calls, sort_keys=True)

    @property
    def defect(self) -> str | None:
        """What is plainly wrong with an answer that arrived, as the end of a sentence about it."""
        if self.stop == "length":
            return "was cut off at the output limit"
        if self.stop == "filtered" or (self.record.response and self.record.response.refusal):
            return "was refused or filtered"
        if self.text is not None and not (self.text.strip() or self.tool_calls or self.wordless):
            return "is empty"
        return None


def verdict(record: Record, evaluation: Evaluation) -> bool | None:
    """Whether a call succeeded and passed every evaluator. None where that rests on one that gave no score."""
    passes = {score.passed for score in evaluation.scores}
    if record.outcome != "ok" or False in passes:
        return False
    return None if None in passes else True


def _vectors(body: bytes) -> list[Any]:
    return [item.get("embedding") for item in objects((parse_object(body) or {}).get("data"))]


def _media(answer: Answer) -> list[Any]:
    return [part.data or part.url or part.file_id for part in answer.parts if isinstance(part, Media)]
