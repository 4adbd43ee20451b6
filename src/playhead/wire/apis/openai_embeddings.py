"""OpenAI's embeddings. Each input is a user's message, and the answer has no text."""

from collections.abc import Iterable
from typing import Any

from playhead.conversation import Answer, Message, Other
from playhead.record import Usage
from playhead.wire.apis.base import NOT_UNDERSTOOD, read_bare_part
from playhead.wire.apis.openai_common import OpenAIApi
from playhead.wire.failures import find_error
from playhead.wire.json_source import JsonNode
from playhead.wire.json_values import Object, as_count, as_list, as_name, as_object, given, objects, parse_object
from playhead.wire.request_parts import RequestPart, locate_message, locate_text


class OpenAIEmbeddings(OpenAIApi):
    name = "openai-embeddings"
    is_embedding = True
    operation = "embeddings"
    public_path = "/v1/embeddings"
    history_key = "input"
    spellings = {}

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return path, body

    def read_vectors(self, reply: bytes) -> list[Any]:
        return [item.get("embedding") for item in objects((parse_object(reply) or {}).get("data"))]

    def write_vectors(self, answer: Answer, vectors: list[list[float]]) -> Object:
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        usage = given(
            prompt_tokens=answer.usage.input_tokens, total_tokens=answer.usage.input_tokens if vectors else None
        )
        return {"object": "list", "data": data} | given(id=answer.id, model=answer.model, usage=usage)

    def locate_messages(self, body: JsonNode) -> Iterable[RequestPart]:
        return [locate_message(node, "user", [locate_text(node)]) for node in body["input"].items]

    def _read_messages(self, body: Object) -> Iterable[Message]:
        inputs = as_list(body.get("input"))
        if inputs and isinstance(inputs[0], int):  # One input, given as tokens.
            inputs = [inputs]
        return [
            Message("user", (Other("tokens", each) if isinstance(each, list) else read_bare_part(each),))
            for each in inputs
        ]

    def _read_document(self, document: Object) -> Answer:
        if not document.keys() & {"data", "error"}:
            return NOT_UNDERSTOOD
        usage = as_object(document.get("usage"))
        tokens = as_count(usage.get("prompt_tokens", usage.get("total_tokens")))
        return Answer(
            id=as_name(document.get("id")),
            model=as_name(document.get("model")),
            usage=Usage(input_tokens=tokens, estimated=tokens is None),
            raw_usage=document.get("usage"),
            error=find_error(document),
        )

    def _read_events(self, events: Iterable[Object]) -> Answer:
        return NOT_UNDERSTOOD
