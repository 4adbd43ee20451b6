"""Find the credentials in headers, URLs and bodies.

Bodies are scanned, not parsed: that gives byte offsets, and works on streams and on JSON that is cut short.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple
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

_Zone = Literal["request", "tools", "variables", "data"]
"""What a value is part of: the API's own fields, a hosted tool's settings or variables, or application data."""
# Names are compared in lower case and without underscores, because Gemini takes both spellings.
_TOOL_LISTS = {"tools", "mcpservers", "datasources", "addedtools"}
_DATA = {"args", "arguments", "inputexamples", "metadata", "properties", "schema", "function", "functiondeclarations"}
_NESTED_DATA = {
    ("tools", "parameters"),
    ("tools", "inputschema"),
    ("content", "input"),
    ("functionresponse", "response"),
}
_TOOL_SECRETS = {"authorization", "authorizationtoken", "apikey", "apikeystring", "accesstoken", "idtoken"}
_NESTED_TOOL_SECRETS = {("domainsecrets", "value"), ("authentication", "key"), ("authentication", "connectionstring")}
_MEDIA_URLS = {"imageurl", "fileurl", "videourl", "audiourl", "documenturl", "fileuri", "filedata"}
_HINT = re.compile(
    rb'"(?:a(?:uthorization(?:_token|Token)?|pi(?:Key(?:String)?|_key(?:_string)?)|ccess(?:Token|_token))"\s*+:\s*+"'
    rb'|id(?:Token|_token)"\s*+:\s*+"|d(?:omain_secrets|ata_sources)"|environment"\s*+:\s*+\{'
    rb'|h(?:eaders"\s*+:\s*+\{|ttp([^"\s]*+)))'
)
_TOKEN = re.compile(rb'"([^"\\]*+(?:\\.[^"\\]*+)*+)"?(\s*+:)?|[\[\]{}]', re.DOTALL)
_ORDINARY_HEADER = re.compile(r"accept|content-|user-agent|origin|referer|host|.*version$")


class StringField(NamedTuple):
    """Where a string's content lies in a body, under which name, and the name of the value that holds it."""

    start: int
    end: int
    name: str
    parent: str
    zone: _Zone


class SecretLocation(NamedTuple):
    """Where a credential lies. `secret` is false for what is probably an ordinary value kept beside credentials."""

    start: int
    end: int
    secret: bool = True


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


def find_url_credentials(text: str) -> Iterator[tuple[str, int, int]]:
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
        if name in KEY_HEADERS and _is_real_key(value):
            return name
    return "key" if any(name == "key" for name, _, _ in find_url_credentials(path)) else None


@lru_cache(maxsize=256)
def _is_real_key(value: str) -> bool:
    return not is_placeholder(value)


def keys_in(headers: Headers, path: str) -> tuple[str, ...]:
    """Every key that a request carries, in its headers or its query."""
    in_query = [unquote(path[start:end]) for _, start, end in find_url_credentials(path)]
    return *[value for name, value in headers if name in KEY_HEADERS], *in_query


def without_keys(headers: Headers, path: str) -> tuple[Headers, str]:
    """The headers and path with no credential header or query parameter, masked or not."""
    route, _, query = path.partition("?")
    query = "&".join(pair for pair in query.split("&") if not _CREDENTIAL_PARAMETER.fullmatch(pair.partition("=")[0]))
    kept = tuple([pair for pair in headers if not is_credential_header(pair[0])])
    return kept, f"{route}?{query}" if query else route


def find_users(request: bytes) -> Iterator[str]:
    """The end users that a request's body names, found without parsing it."""
    for field in find_string_fields(request):
        if field.name in ("user", "userid", "safetyidentifier") and field.parent in ("", "metadata"):
            with suppress(ValueError):
                yield json.loads(b'"%b"' % request[field.start : field.end])


def find_string_fields(body: bytes) -> Iterator[StringField]:
    """Every string value in a body of JSON or of events. A list's items have the list's name."""
    outer: list[tuple[str, str, _Zone]] = []
    name = parent = ""
    zone: _Zone = "request"
    for token in _TOKEN.finditer(body):
        if token.lastindex == 2:
            name = token[1].decode("latin-1").lower().replace("_", "")
        elif token.lastindex == 1:
            yield StringField(*token.span(1), name, parent, zone)
        elif token[0] == b"{":
            outer.append((name, parent, zone))
            name, parent, zone = "", name, _enter_zone(name, parent, zone)
        elif token[0] == b"}" and outer:
            name, parent, zone = outer.pop()


def find_credentials(body: bytes, *, media: bool) -> list[SecretLocation]:
    """The credentials in a body's hosted tools and, with `media`, in the URLs of its images and files."""
    # One pass in C spares nearly every body the walk over its fields.
    for hint in _HINT.finditer(body):
        if hint[1] is None or any(find_url_credentials(hint[1].decode("latin-1"))):
            return list(_walk(body, media))
    return []


def _walk(body: bytes, media: bool) -> Iterator[SecretLocation]:
    for field in find_string_fields(body):
        start, end, name, parent, zone = field
        if zone == "tools" and parent in ("headers", "transform"):
            value = body[start:end].decode("latin-1")
            if not is_placeholder(value):
                yield SecretLocation(start, end, _is_secret_header(name, value))
        elif _is_credential(field):
            if not is_placeholder(body[start:end].decode("latin-1")):
                yield SecretLocation(start, end)
        elif (_is_tool_url(field) or (media and _is_media_url(field))) and body.startswith(b"http", start):
            yield from locate_url_credentials(body[start:end].decode("latin-1"), start)


def locate_url_credentials(text: str, offset: int = 0) -> Iterator[SecretLocation]:
    """The credentials in the URLs of a text that begins at `offset`."""
    for name, start, end in find_url_credentials(text):
        # A signed URL's date and algorithm are masked with its signature, but may well appear elsewhere.
        secret = not name.startswith("x-amz-") or is_credential_header(name)
        yield SecretLocation(offset + start, offset + end, secret)


def _enter_zone(name: str, parent: str, zone: _Zone) -> _Zone:
    if zone == "data" or name in _DATA or (parent, name) in _NESTED_DATA:
        return "data"
    if zone == "tools" and name == "env":
        return "variables"
    return "tools" if name in _TOOL_LISTS or (parent, name) == ("", "environment") else zone


def _is_credential(field: StringField) -> bool:
    if field.zone == "variables":
        return is_credential_header(field.parent if field.name == "value" else field.name)
    if field.zone == "tools":
        return field.name in _TOOL_SECRETS or (field.parent, field.name) in _NESTED_TOOL_SECRETS
    # Proxies such as LiteLLM take the provider's key at the top of the body.
    return field.name == "apikey" and not field.parent


def _is_tool_url(field: StringField) -> bool:
    return field.zone == "tools" and field.name.endswith(("url", "uri", "endpoint"))


def _is_media_url(field: StringField) -> bool:
    nested = field.name == "url" and (field.parent == "source" or field.parent in _MEDIA_URLS)
    return field.zone == "request" and (nested or field.name in _MEDIA_URLS)


def _is_secret_header(name: str, value: str) -> bool:
    """Whether a header is a secret. Under a neutral name, a short value is more likely a region than a key."""
    return is_credential_header(name) or (len(value) >= 12 and not _ORDINARY_HEADER.match(name))
