"""A call as its page shows it: with its values as they were sent, and with all that its neutral form leaves out."""

from collections.abc import Iterator
from functools import cached_property

import msgspec

from playhead.conversation import Message, Other
from playhead.errors import RecordNotFound
from playhead.store.store import Store
from playhead.text import clipped, counted
from playhead.threads.history import read_whole
from playhead.web.views.messages import MessageView, Place, Quotes, json_text, message_view
from playhead.wire.remainder import Citation, Remainder, read_remainder
from playhead.wire.spelling import as_sent

_MOST_SOURCES = 50
_MOST_REASONS = 10
_LONGEST_LINE = 300
_LONGEST_URL = 2000
_LONGEST_REASON = 1000
_EARLY_ENDS = {
    "length": "The answer was cut off before its end",
    "filtered": "The provider filtered or refused this answer",
    "other": "The answer ended for an unusual reason",
}


class Sources(msgspec.Struct, omit_defaults=True):
    """What the provider searched for, and what the answer cites. `more` counts those that are not listed."""

    queries: list[str] = []
    citations: list[Citation] = []
    more: int = 0


class ShownCall:
    """A stored call. With `whole`, its messages include those that the provider holds, if they can be rebuilt."""

    def __init__(self, store: Store, record_id: str, *, whole: bool) -> None:
        call = store.reading(record_id)
        call, self.history = read_whole(store, call) if whole else (call, None)
        self.exchange = self.history.exchange if self.history else store.exchange(call.record.id)
        self.call = as_sent(call, self.exchange)
        self.home = f"{call.record.id}/history" if self.history and self.history.earlier else call.record.id
        """What stands for the record in the addresses of its messages."""

    @cached_property
    def remainder(self) -> Remainder:
        return read_remainder(self.call, self.exchange)

    def get_message(self, place: Place) -> Message:
        messages = self.call.conversation.messages
        if isinstance(place, int):
            if not 0 <= place < len(messages):
                raise RecordNotFound(f"This record has no message {place}. It has {len(messages)}, numbered from 0.")
            return messages[place]
        if place == "answer":
            return Message("assistant", self.call.answer.parts)
        if place in ("rest-of-request", "rest-of-reply"):
            fields = self.remainder.request if place == "rest-of-request" else self.remainder.reply
            parts = tuple(Other(each.name, each.value) for each in fields)
            return Message("user" if place == "rest-of-request" else "assistant", parts)
        choices = {f"choice-{number}": each for number, each in enumerate(self.remainder.choices, 2)}
        if place not in choices:
            raise RecordNotFound(f"This record has no {place}. Its reply has {counted(len(choices) + 1, 'choice')}.")
        return Message("assistant", choices[place].parts)

    def view_message(self, place: Place, start: int = 0, quotes: Quotes = ()) -> MessageView:
        view = message_view(self.get_message(place), self.home, place, start, quotes)
        if isinstance(place, int):
            view.name = _clip(self.remainder.speakers.get(place))
        return view

    def view_sources(self) -> Sources:
        queries, citations = self.remainder.queries, self.remainder.citations
        return Sources(
            [clipped(query, _LONGEST_LINE) for query in queries[:_MOST_SOURCES]],
            [
                Citation(_clip(it.title), it.url if len(it.url or "") <= _LONGEST_URL else None, _clip(it.quote))
                for it in citations[:_MOST_SOURCES]
            ],
            more=len(queries[_MOST_SOURCES:]) + len(citations[_MOST_SOURCES:]),
        )

    def describe_early_end(self) -> str | None:
        """Says so if a call succeeded, but its answer did not come to its natural end."""
        answer = self.call.answer
        said = _EARLY_ENDS.get(answer.stop or "") if self.call.record.outcome == "ok" else None
        return said and f"{said} ({_clip(answer.finish_reason)})."

    def list_reasons(self) -> Iterator[tuple[str, str]]:
        """The provider's further words about a failure or an early end, each with the name of its field."""
        if self.call.record.outcome != "ok" or self.describe_early_end():
            for each in self.remainder.reasons[:_MOST_REASONS]:
                text = each.value if isinstance(each.value, str) else json_text(each.value)
                name = each.name.rpartition("error.")[2] if "error" in each.path else each.key
                yield clipped(name, _LONGEST_LINE), text[:_LONGEST_REASON] + "…" * (len(text) > _LONGEST_REASON)


def _clip(text: str | None) -> str | None:
    return text and clipped(text, _LONGEST_LINE)
