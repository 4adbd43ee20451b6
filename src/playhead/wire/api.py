"""What every wire API offers, and the part of it that they all do alike."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8, getincrementaldecoder
from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from playhead.conversation import Answer, ApiError, Conversation, Message, Tool
from playhead.record import Api
from playhead.wire.documents import Object, as_name, as_object, clean, is_cut_short, parse
from playhead.wire.failures import UNFINISHED, error_of_finish, read_error
from playhead.wire.hazards import Hazard, hazards_of
from playhead.wire.params import common_name, with_value
from playhead.wire.streams import array_elements, ended_events, is_event_stream, server_sent_events

NOT_UNDERSTOOD = Answer(understood=False, whole=True)

_NOT_PARAMS = frozenset(
    {"model", "stream", "tools", "functions", "system", "instructions", "prediction"}
    | {"user", "safety_identifier", "metadata"}
)
_ERROR_EXCERPT = 500
_MISENCODED = ApiError(code="unreadable_reply", message="The provider's reply is not valid UTF-8.")


class WireApi(ABC):
    """One API's requests and replies. Nothing here does I/O, changes its arguments, or raises on a bad body."""

    name: Api
    family: Literal["openai", "anthropic", "gemini"]
    endpoint: re.Pattern[str]
    """Finds the end of this API's paths."""
    history_key: str
    """Where a request keeps its messages."""
    terminal: re.Pattern[bytes]
    """Finds what may be a stream's last event, or an error, in raw bytes. A match is at most 64 bytes long.

    A request's own metadata or schema can be echoed with the same marker, so only reading the stream settles it.
    """
    ends_at_terminal = True
    """False if more may follow that event."""
    spellings: dict[str, tuple[str, ...]]
    """This API's names for the parameters that others name differently, the usual one first."""

    def read_request(self, path: str, body: Object) -> Conversation:
        """A request in the neutral form."""
        user = body.get("user") or body.get("safety_identifier") or as_object(body.get("metadata")).get("user_id")
        return Conversation(
            model=self.model_of(path, body),
            messages=tuple(self._messages(body)),
            tools=tuple(self._tools(body)),
            params=self._params(body),
            stream=self._asks_for_stream(path, body),
            user=str(user) if type(user) is int else as_name(user),
        )

    def read_response(self, body: bytes, status: int) -> Answer:
        """A reply in the neutral form, as far as it goes. The bytes tell whether it is a stream."""
        text = body.removeprefix(BOM_UTF8).decode(errors="replace").lstrip()
        if status >= 300:
            return clean(Answer(error=_error_reply(text), whole=True))
        if is_event_stream(text):
            answer = replace(self._read_events(server_sent_events(text, self._must_be_json)), streamed=True)
            if answer.terminated and len(ended := ended_events(text)) < len(text):
                answer = replace(answer, terminated=self._read_events(server_sent_events(ended)).terminated)
        elif text.startswith("[") and self.family == "gemini":
            answer = replace(self._read_events(array_elements(text)), streamed=True)
        elif isinstance(document := parse(text), dict):
            answer = replace(self._read_document(document), whole=True)
        else:
            answer = Answer() if text.startswith("{") and is_cut_short(body) else NOT_UNDERSTOOD
        # Gemini's SDK replaces what it cannot decode, and the others raise.
        is_suspect = answer.whole and answer.understood and self.family != "gemini" and "\ufffd" in text
        if is_suspect and answer.error is None and _is_misencoded(body):
            answer = replace(answer, error=_MISENCODED)
        if answer.stop == "other" and (reason := answer.finish_reason):
            if reason.lower() in UNFINISHED:
                answer = replace(answer, stop="length")
            elif answer.error is None and (error := error_of_finish(reason)):
                answer = replace(answer, error=error)
        return clean(answer)

    def ended_well(self, stream: bytes) -> bool:
        """Whether a stream has its terminal event and no error, so that its caller needs no more of it."""
        answer = self.read_response(stream, 200)
        return answer.terminated and answer.error is None

    def model_of(self, path: str, body: Object) -> str | None:
        """The model that a request asks for."""
        return as_name(body.get("model"))

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        """The path and body of the same request to another model."""
        return path, body | {"model": model}

    def with_param(self, body: Object, name: str, value: Any) -> Object:
        """The body with one parameter set, or removed by None.

        Dotted names nest. Another API's name for a parameter is understood, and the body's own spelling is kept.
        """
        spellings = self.spellings.get(common_name(name), (name,))
        used = (spelling for spelling in (name, *spellings) if spelling in body and spelling in spellings)
        name = next(used, name if name in spellings else spellings[0])
        if name in ("stop_sequences", "stopSequences") and isinstance(value, str):
            value = [value]
        changed: Object = with_value(body, self._place_of(body, name), value)
        return changed

    def hazards(self, body: Object) -> list[Hazard]:
        """What makes this request unsafe to send again, or unlike the first time."""
        return hazards_of(self.read_request("", body))

    @abstractmethod
    def error_body(self, status: int, code: str, message: str) -> bytes:
        """One of Playhead's own errors, in this API's shape."""

    @abstractmethod
    def _messages(self, body: Object) -> Iterable[Message]: ...

    @abstractmethod
    def _tools(self, body: Object) -> Iterable[Tool]: ...

    @abstractmethod
    def _read_document(self, document: Object) -> Answer: ...

    @abstractmethod
    def _read_events(self, events: Iterable[Object]) -> Answer: ...

    def _must_be_json(self, name: str, data: str) -> bool:
        """Whether this API's SDK parses an event, and so raises if it is not JSON."""
        return bool(data)

    def _params(self, body: Object) -> Object:
        return {name: value for name, value in body.items() if name not in _NOT_PARAMS and name != self.history_key}

    def _asks_for_stream(self, path: str, body: Object) -> bool:
        return body.get("stream") is True

    def _place_of(self, body: Object, name: str) -> list[str]:
        """The keys that lead to a parameter."""
        return name.split(".")


def _is_misencoded(body: bytes) -> bool:
    """Whether an SDK would raise on decoding it. A last character may merely have been cut short."""
    try:
        getincrementaldecoder("utf-8")("surrogatepass").decode(body)
    except UnicodeDecodeError:
        return True
    return False


def _error_reply(text: str) -> ApiError:
    """The error in a reply with an error status, which a proxy on the way may have written in any form."""
    if is_event_stream(text):
        document = next(server_sent_events(text), None)
    else:
        document = next(array_elements(text), None) if text.startswith("[") else parse(text)
    error = read_error(as_object(document).get("error") or document)
    return error if error.message else replace(error, message=text[:_ERROR_EXCERPT].strip() or None)
