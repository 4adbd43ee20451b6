"""Amazon Bedrock's InvokeModel and InvokeModelWithResponseStream, with Anthropic's body."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from playhead.conversation import Answer, Other
from playhead.wire.apis.anthropic import MessageStreamWriter
from playhead.wire.apis.anthropic_hosted import HostedAnthropic
from playhead.wire.apis.bedrock_common import BedrockApi, write_stream_error
from playhead.wire.frames import CONTENT_TYPE, FAILURE, UNREADABLE, write_chunk_frame
from playhead.wire.json_values import Object, as_count, as_object, as_text, decode_media, parse_object
from playhead.wire.translate.neutral import NeutralReply
from playhead.wire.translate.stream_writer import StreamWriter

_OTHER_MAKER = r"(?![^/]*anthropic\.)(?:[a-z-]+\.)?[a-z]+\d*\.[a-z]\w*[-.][^/]*"
"""A model's id begins with its maker's name. An application profile's, or a provisioned model's, tells nothing."""
_OTHER_REPLIES = frozenset(
    {"completion", "generation", "generations", "output", "outputs", "results", "choices", "text", "images"}
    | {"embedding", "embeddings"}
)
"""The fields of a reply in another maker's format, which such an id may lead to. It is kept whole."""
_METRICS = "amazon-bedrock-invocationMetrics"


class BedrockInvoke(BedrockApi, HostedAnthropic):
    name = "bedrock-invoke"
    endpoint = re.compile(rf"/model/(?:arn:[^/]{{1,200}}/)?(?!{_OTHER_MAKER}/)[^/]+/invoke(?:-with-response-stream)?$")
    public_path = "/model/{model}/invoke"
    verbs = ("/invoke", "/invoke-with-response-stream")
    body_version = "bedrock-2023-05-31"
    # The base64 of `{"type":"message_stop`, without and with a space.
    terminal = re.compile(rb"eyJ0eXBlIjoibWVzc2FnZV9zdG9w|eyJ0eXBlIjogIm1lc3NhZ2Vfc3Rv|" + FAILURE)

    def takes_model(self, model: str) -> bool:
        return not re.fullmatch(_OTHER_MAKER, model.rpartition("/")[2])

    def make_stream_writer(self, reply: NeutralReply) -> StreamWriter:
        return _ChunkWriter(reply)

    def open_event(self, event: Object) -> Object:
        if "chunk" not in event:
            return event
        opened = parse_object(decode_media(as_text(as_object(event["chunk"]).get("bytes"))) or b"")
        return UNREADABLE if opened is None else opened

    def _read_document(self, document: Object) -> Answer:
        if "content" not in document and document.keys() & _OTHER_REPLIES:
            return Answer(parts=(Other("reply", document),))
        return super()._read_document(document)

    def _read_events(self, events: Iterable[Object]) -> Answer:
        opened = list(map(self.open_event, events))
        if UNREADABLE in opened:
            del opened[opened.index(UNREADABLE) + 1 :]
        answer = super()._read_events(opened)
        metrics = as_object(opened[-1].get(_METRICS)) if opened else {}
        sent, written = as_count(metrics.get("inputTokenCount")), as_count(metrics.get("outputTokenCount"))
        if metrics and not answer.whole:  # They end a stream in any maker's format.
            answer = replace(answer, parts=answer.parts or (Other("reply", opened),), whole=True, terminated=True)
        if answer.raw_usage is None and sent is not None and written is not None:
            return replace(
                answer, usage=replace(answer.usage, input_tokens=sent, output_tokens=written, estimated=False)
            )
        return answer


class _ChunkWriter(MessageStreamWriter):
    content_type = CONTENT_TYPE

    def fail(self, error: Object) -> Iterable[bytes]:
        return [write_stream_error(error)]

    def _encode(self, event: Object) -> bytes:
        return write_chunk_frame(event)
