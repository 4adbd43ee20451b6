"""Anthropic's Messages API as the clouds serve it: the model is in the path, and the API's version in the body."""

from playhead.conversation import Media
from playhead.exchange import Headers
from playhead.wire.apis.anthropic import AnthropicMessages
from playhead.wire.apis.model_in_path import ModelInPath
from playhead.wire.json_values import Object
from playhead.wire.translate.neutral import NeutralRequest
from playhead.wire.translate.params import Losses
from playhead.wire.translate.requests import refuse_media


class HostedAnthropic(ModelInPath, AnthropicMessages):
    body_version: str
    """The host's value of `anthropic_version`."""
    streams_in_body = False
    """True if the body must ask for a stream, as well as the path."""
    has_distinct_path = True
    required_headers: Headers = ()

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return super().with_stream(path, body | {"stream": True} if self.streams_in_body else body)

    def without_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return super().without_stream(path, {name: value for name, value in body.items() if name != "stream"})

    def write_request(self, request: NeutralRequest, losses: Losses) -> Object:
        parts = [part for turn in request.turns for part in turn.content]
        parts += [part for turn in request.turns for call in turn.calls for part in call.result_media]
        if linked := next((part for part in parts if isinstance(part, Media) and not part.data), None):
            raise refuse_media(linked, losses)  # The clouds fetch no URL.
        return super().write_request(request, losses)

    def address_body(self, body: Object, model: str) -> Object:
        rest = {name: value for name, value in body.items() if name not in ("model", "anthropic_version")}
        return {"anthropic_version": self.body_version} | rest

    def _asks_for_stream(self, path: str, body: Object) -> bool:
        return body.get("stream") is True if self.streams_in_body else super()._asks_for_stream(path, body)

    def _read_params(self, body: Object) -> Object:
        return {name: value for name, value in super()._read_params(body).items() if name != "anthropic_version"}
