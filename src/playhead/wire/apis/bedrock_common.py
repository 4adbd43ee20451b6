"""What Amazon Bedrock's APIs share: their paths, headers and errors."""

import re

from playhead.settings import Family
from playhead.wire.apis.model_in_path import ModelInPath
from playhead.wire.frames import CONTENT_TYPE, write_exception_frame
from playhead.wire.json_values import Object, as_text, dump

_EXCEPTIONS = {
    401: "UnrecognizedClientException",
    402: "ServiceQuotaExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}
_STREAM_EXCEPTIONS = ("throttlingException", "validationException", "serviceUnavailableException")
"""With `internalServerException`, those that both kinds of stream may hold."""


class BedrockApi(ModelInPath):
    family: Family = "bedrock"
    # An ARN has slashes, which not every client escapes.
    model_in_path = re.compile(r"/model/(.{1,6200})/[a-z-]+/?$")
    sdk_path = r"/model/.{1,6200}/(?:converse|invoke)[a-z-]*/?$"
    has_distinct_path = True
    key_header = "authorization"
    header_prefix = "x-amzn-bedrock-"
    sdk_header: str | None = "amz-sdk-invocation-id"
    portable_headers: tuple[str, ...] = ()
    request_id_header = "x-amzn-requestid"
    error_code_header = "x-amzn-errortype"
    tier_headers = ("x-amzn-bedrock-performanceconfig-latency", "x-amzn-bedrock-service-tier")
    overloaded_status = 503
    stream_type = CONTENT_TYPE
    streams_frames = True

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        found = self.model_in_path.search(like.partition("?")[0])
        return f"/model/{found[1] if found else '-'}{self.verbs[self._asks_for_stream(like, {})]}"

    def write_error_event(self, error: Object) -> bytes:
        return write_stream_error(error)

    def error_body(self, status: int, code: str, message: str) -> bytes:
        # AWS's SDKs choose the exception by `__type`, but would prefer a `code` beside it.
        kind = _EXCEPTIONS.get(status, "InternalServerException" if status >= 500 else "ValidationException")
        kind = code if code.endswith("Exception") else kind
        return dump({"__type": kind, "message": message, "error": {"type": kind, "code": code, "message": message}})


def write_stream_error(error: Object) -> bytes:
    """The frame for an error that `error_body` wrote."""
    kind = as_text(error.get("__type")).lower()
    name = next((name for name in _STREAM_EXCEPTIONS if name.lower() == kind), "internalServerException")
    return write_exception_frame(name, as_text(error.get("message")))
