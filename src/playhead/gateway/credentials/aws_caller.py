"""Read what a request to AWS says of its caller: the signature and the region."""

import base64
import contextlib
import re
from typing import NamedTuple
from urllib.parse import unquote

from playhead.exchange import Headers, header
from playhead.settings import ProviderSettings
from playhead.settings.aws import default_region
from playhead.settings.schema import REGION

TOKEN_HEADER = "x-amz-security-token"

_SIGNING_HEADERS = ("authorization", "x-amz-date", "date", "x-amz-content-sha256", "x-amz-region-set", TOKEN_HEADER)
_SIGNATURE = re.compile(
    rf"AWS4-HMAC-SHA256 +Credential=([^/\s]*)/\d{{8}}/({REGION})/([\w-]+)/aws4_request, *"
    r"SignedHeaders=([^,\s]+), *Signature=(\w+)",
    re.ASCII,
)
_SHORT_TERM_KEY = "Bearer bedrock-api-key-"
_IN_SCOPE = re.compile(rf"/\d{{8}}/({REGION})/bedrock/")
_IN_ARN = re.compile(rf"/arn:aws[\w-]*:(?:bedrock|sagemaker):({REGION}):")


class Signature(NamedTuple):
    """The parts of a Signature Version 4."""

    access_key: str
    region: str
    service: str
    signed_headers: str
    value: str


def read_signature(headers: Headers) -> Signature | None:
    found = _SIGNATURE.fullmatch(header(headers, "authorization") or "")
    return Signature(*found.groups()) if found else None


def without_signature(headers: Headers) -> Headers:
    return tuple([pair for pair in headers if pair[0] not in _SIGNING_HEADERS])


def in_callers_region(provider: ProviderSettings, headers: Headers, path: str) -> ProviderSettings:
    """An AWS provider with `{region}` filled in from the request, or else from the environment."""
    if provider.cloud != "aws" or "{region}" not in provider.base_url:
        return provider
    return provider.in_region(_read_region(headers, path) or default_region())


def _read_region(headers: Headers, path: str) -> str | None:
    if signature := read_signature(headers):
        return signature.region
    found, key = _IN_ARN.search(unquote(path)), header(headers, "authorization") or ""
    if not found and key.startswith(_SHORT_TERM_KEY):
        # Such a key is a signed URL, in base64.
        with contextlib.suppress(ValueError):
            found = _IN_SCOPE.search(unquote(base64.b64decode(key.removeprefix(_SHORT_TERM_KEY) + "==").decode()))
    return found[1] if found else None
