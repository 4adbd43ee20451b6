"""Which headers and which parts of a URL hold credentials, and which keys are only placeholders."""

import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

from playhead.exchange import Headers

KEY_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})
"""The headers that carry a provider's key."""

_PLACEHOLDER = re.compile(
    r"[*x.-]*+|<?redacted>?|n/a|(?:sk-)?(?:"
    r"none|null|empty|dummy|unused|placeholder|anything|x++|ollama|lm[-_ ]?studio|playhead"
    r"|no[-_ ]?(?:api[-_ ]?)?key(?:[-_ ](?:needed|required))?|not[-_ ]?(?:needed|required|used|set)"
    r")(?:[-_ ](?:api[-_ ]?)?key)?",
    re.IGNORECASE,
)
_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key|key)\s++|bearer$", re.IGNORECASE)
_CREDENTIAL_HEADER = re.compile(
    r"(?:(?<!port)key|token|auth|jwt)s?(?![a-z])|secret|authoriz|authenticat|passw|passphrase|signature|credential"
    r"|cookie|^cf-access-|^x-portkey-config$"
)
_HARMLESS_HEADER = re.compile(
    r"rate-?limit|idempoten|^access-control-|^(?:www|proxy)-authenticate$|(?:cache|surrogate|partition|routing)-key"
    r"|-tokens(?:-|$)|token-(?:count|limit|usage)|-key-(?:spend|max-budget|[rt]pm|remaining)"
)
_IDENTITY_HEADER = re.compile(
    r"[-_](?:e-?mail|user|(?:user)?name|(?:user-?|u)id|login|groups?|roles?|sub|subject|tenant|org|organization"
    r"|method|type|provider|scopes?)$"
)
_SECRET_NAME = re.compile(r"key|token|jwt|secret|passw|passphrase|signature|credential|cookie|sess")
_CREDENTIAL_PARAMETER = re.compile(
    r"key|token|sig|signature|secret|password|auth|authorization|jwt|x-amz-.*|x-goog-(?:signature|credential)"
    r"|.*api[-_]?key|(?:access|subscription)[-_]?key|(?:access|api|auth|id|refresh)[-_]?token|client[-_]?secret",
    re.IGNORECASE,
)
# Some JSON encoders write "&", "=" and "/" as escapes, and URLs are read here as they stand in a body.
_PARAMETER = re.compile(
    r"(?:[?&]|\\u0026)(?:amp;)?([\w.-]{1,64}+)(?:=|\\u003[dD])((?:[^&#\s\"'<>\\]++|\\(?!u0026).)*+)"
)
_USER_INFO = re.compile(r":\\?/\\?/([^/?#\s\"]+)@")


def bare_key(value: str) -> str:
    """A header's value without a scheme such as `Bearer`."""
    value = value.strip()
    scheme = _SCHEME.match(value)
    return value[scheme.end() :] if scheme else value


def is_placeholder(key: str) -> bool:
    """Whether a key only stands in for one, because an SDK will not start without it or because it is masked."""
    return _PLACEHOLDER.fullmatch(bare_key(key)) is not None


@lru_cache(maxsize=1024)
def is_credential_header(name: str) -> bool:
    """Whether a header's name, in lower case, says that its value is a credential."""
    return bool(_CREDENTIAL_HEADER.search(name)) and not _HARMLESS_HEADER.search(name)


@lru_cache(maxsize=1024)
def is_identity_header(name: str) -> bool:
    """Whether a credential header only says who signed in, as a proxy's `x-auth-request-email` does."""
    return bool(_IDENTITY_HEADER.search(name)) and not _SECRET_NAME.search(name)


def url_credentials(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each credential in the URLs of a text. What precedes a host's `@` is a password."""
    if "@" in text:
        for found in _USER_INFO.finditer(text):
            yield "password", *found.span(1)
    if "?" in text:
        for found in _PARAMETER.finditer(text):
            if _CREDENTIAL_PARAMETER.fullmatch(found[1]) and not is_placeholder(found[2]):
                yield found[1].lower(), *found.span(2)


def caller_key(headers: Headers, path: str) -> str | None:
    """The name of the header that holds a real key, or `key` if the query does."""
    for name, value in headers:
        if name in KEY_HEADERS and not is_placeholder(value):
            return name
    return "key" if any(name == "key" for name, _, _ in url_credentials(path)) else None


def keys_in(headers: Headers, path: str) -> tuple[str, ...]:
    """Every key that a request carries, in its headers or its query."""
    in_query = [unquote(path[start:end]) for _, start, end in url_credentials(path)]
    return *[value for name, value in headers if name in KEY_HEADERS], *in_query


def without_keys(headers: Headers, path: str) -> tuple[Headers, str]:
    """The headers and path with no credential header or query parameter, masked or not."""
    route, _, query = path.partition("?")
    query = "&".join(pair for pair in query.split("&") if not _CREDENTIAL_PARAMETER.fullmatch(pair.partition("=")[0]))
    kept = tuple([pair for pair in headers if not is_credential_header(pair[0])])
    return kept, f"{route}?{query}" if query else route
