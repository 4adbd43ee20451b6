"""Finds the places in a body where an API takes credentials.

Bodies are scanned, not parsed: that gives byte offsets, and works on streams and on JSON that is cut short.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from playhead.wire.credentials import is_credential_header, is_placeholder, url_credentials

_Zone = Literal["request", "tools", "data"]
"""What a value is part of: the API's own fields, a hosted tool's settings, or the application's schemas and data."""

# Names are compared in lower case and without underscores, because Gemini takes both spellings.
_TOOL_LISTS = {"tools", "mcpservers", "datasources"}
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
    rb'|id(?:Token|_token)"\s*+:\s*+"|d(?:omain_secrets|ata_sources)"|h(?:eaders"\s*+:\s*+\{|ttp([^"\s]*+)))'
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
    """Where a credential lies. It is not `secret` if it is likely to be an ordinary value kept beside credentials."""

    start: int
    end: int
    secret: bool = True


def users_in(request: bytes) -> Iterator[str]:
    """The end users that a request's body names, found without parsing it."""
    for field in string_fields(request):
        if field.name in ("user", "userid", "safetyidentifier") and field.parent in ("", "metadata"):
            with suppress(ValueError):
                yield json.loads(b'"%b"' % request[field.start : field.end])


def string_fields(body: bytes) -> Iterator[StringField]:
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
            name, parent, zone = "", name, _zone_within(name, parent, zone)
        elif token[0] == b"}" and outer:
            name, parent, zone = outer.pop()


def credential_places(body: bytes, *, media: bool) -> list[SecretLocation]:
    """The credentials in a body's hosted tools and, with `media`, in the URLs of its images and files."""
    # One pass in C spares nearly every body the walk over its fields.
    for hint in _HINT.finditer(body):
        if hint[1] is None or any(url_credentials(hint[1].decode("latin-1"))):
            return list(_walk(body, media))
    return []


def _walk(body: bytes, media: bool) -> Iterator[SecretLocation]:
    for field in string_fields(body):
        start, end, name, parent, zone = field
        if zone == "tools" and parent == "headers":
            value = body[start:end].decode("latin-1")
            if not is_placeholder(value):
                yield SecretLocation(start, end, _is_secret_header(name, value))
        elif _is_credential(field):
            if not is_placeholder(body[start:end].decode("latin-1")):
                yield SecretLocation(start, end)
        elif (_is_tool_url(field) or (media and _is_media_url(field))) and body.startswith(b"http", start):
            yield from url_places(body[start:end].decode("latin-1"), start)


def url_places(text: str, offset: int = 0) -> Iterator[SecretLocation]:
    """The credentials in the URLs of a text that begins at `offset`."""
    for name, start, end in url_credentials(text):
        # A signed URL's date and algorithm are masked with its signature, but may well appear elsewhere.
        secret = not name.startswith("x-amz-") or is_credential_header(name)
        yield SecretLocation(offset + start, offset + end, secret)


def _zone_within(name: str, parent: str, zone: _Zone) -> _Zone:
    if zone == "data" or name in _DATA or (parent, name) in _NESTED_DATA:
        return "data"
    return "tools" if name in _TOOL_LISTS else zone


def _is_credential(field: StringField) -> bool:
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
    """Under a name that says nothing, a short value is more likely a region or an environment than a key."""
    return is_credential_header(name) or (len(value) >= 12 and not _ORDINARY_HEADER.match(name))
