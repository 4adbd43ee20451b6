"""A recorded request as a curl command that goes straight to the provider."""

import re
import shlex
import string
from urllib.parse import quote

import msgspec

from playhead.exchange import Exchange
from playhead.experiments.target import is_in_place
from playhead.gateway.headers import for_provider
from playhead.settings import Settings
from playhead.text import short_id
from playhead.wire import APIS
from playhead.wire.masking.credentials import without_keys

_LONGEST_INLINE = 32_000
_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
# Bodies are kept without their content coding, `via` is the gateway's own mark, and the rest go with a signature.
_LEFT_OUT = ("content-encoding", "accept-encoding", "via", "x-amz-date", "x-amz-content-sha256")


class Curl(msgspec.Struct):
    """A command that reads its key from `key_variable`. If `body_file` is set, save the request there first."""

    command: str
    body_file: str | None
    key_variable: str | None
    masked: bool


def build_curl(exchange: Exchange, settings: Settings) -> Curl:
    exchange = _fill_in(exchange, settings)
    headers, path = without_keys(for_provider(exchange.request_headers), exchange.path)
    url = shlex.quote(quote(exchange.base_url + path, safe=string.punctuation))
    options = [
        # "name:" alone would have curl remove the header.
        f"--header {shlex.quote(f'{name}: {value}' if value else f'{name};')}"
        for name, value in headers
        if name not in (*_LEFT_OUT, exchange.key_header) and _HEADER_NAME.fullmatch(name) and value.isprintable()
    ]
    variable = None
    if exchange.key_header:
        # A provider's key is not offered to an address that is no longer that provider's.
        variable = (is_in_place(exchange, settings) and settings.providers[exchange.provider].api_key_env) or "API_KEY"
    if exchange.key_header == "key":
        url += f'''"{"&" if "?" in path else "?"}key=${variable}"'''
    elif exchange.key_header and _HEADER_NAME.fullmatch(exchange.key_header):
        scheme = "Bearer " if exchange.key_header == "authorization" else ""
        options.append(f'--header "{exchange.key_header}: {scheme}${variable}"')

    text = exchange.request.decode(errors="surrogateescape")
    # A terminal would act on control characters as they are pasted, whatever the quotes around them.
    is_inline = len(exchange.request) <= _LONGEST_INLINE and text.replace("\n", "").isprintable()
    file = None if is_inline else f"request-{short_id(exchange.id)}.json"
    options.append(f"--data-binary {shlex.quote(f'@{file}')}" if file else f"--data-raw {shlex.quote(text)}")
    command = " \\\n  ".join([f"curl --no-buffer --globoff --path-as-is --url {url}", *options])
    return Curl(command, file, variable, exchange.request_masked)


def _fill_in(exchange: Exchange, settings: Settings) -> Exchange:
    """Fill in what a rebuilt record lacks: how its key was sent, and perhaps its address."""
    if not (exchange.source and exchange.source.rebuilt):
        return exchange
    provider = settings.providers.get(exchange.provider)
    return msgspec.structs.replace(
        exchange,
        base_url=exchange.base_url or (provider.base_url if provider else "BASE_URL"),
        key_header=exchange.key_header or APIS[exchange.api].key_header,
    )
