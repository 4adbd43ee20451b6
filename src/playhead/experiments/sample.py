"""A record as a comparison sees it."""

import json
from typing import Any, NamedTuple, Self

from playhead.ingest.store import Store
from playhead.record import Record
from playhead.wire import APIS


class Sample(NamedTuple):
    """A full record, and what its finish reason means."""

    record: Record
    stop: str | None

    @classmethod
    def load(cls, store: Store, record: Record | str) -> Self:
        """Read from the store even when given a record, which may be only a summary."""
        full = store.get(record if isinstance(record, str) else record.id)
        if full.status is None:
            return cls(full, None)
        return cls(full, APIS[full.api].read_response(store.response(full.id), full.status).stop)

    @property
    def ok(self) -> bool:
        return self.record.outcome == "ok"

    @property
    def text(self) -> str | None:
        """The answer's words, or its refusal's. None where there is no answer, or one that is not made of words."""
        response = self.record.response
        if response is None or self.record.api == "openai-embeddings":
            return None
        return response.text or response.refusal or (response.text if self.ok or response.tool_calls else None)

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        calls = self.record.response.tool_calls if self.record.response else ()
        return [{"name": call.name, "arguments": call.arguments} for call in calls]

    @property
    def answer_key(self) -> tuple[str | None, str]:
        """Equal for samples that have the same text and tool calls."""
        return self.text, json.dumps(self.tool_calls, sort_keys=True)

    @property
    def defect(self) -> str | None:
        """What is plainly wrong with an answer that arrived, as the end of a sentence about it."""
        if self.stop == "length":
            return "was cut off at the output limit"
        if self.stop == "filtered" or (self.record.response and self.record.response.refusal):
            return "was refused or filtered"
        if self.text is not None and not self.text.strip() and not self.tool_calls:
            return "is empty"
        return None
