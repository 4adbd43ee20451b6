"""Turn away requests that come from other web sites, that loop, or that cannot be recorded."""

import functools
from urllib.parse import urlsplit

from playhead.exchange import Headers
from playhead.gateway import CallRefused
from playhead.settings.hosts import is_loopback


def check_request(headers: Headers, *, allowed_hosts: tuple[str, ...] | None, via: str, spends: bool) -> None:
    """Raise CallRefused unless the request may go on. `spends` is for paths that reach a provider.

    With None for `allowed_hosts`, any Host will do.
    """
    fields = dict(headers)
    host = split_authority(fields.get("host", "localhost"))
    allowed_hosts = (fields.get("host", ""),) if allowed_hosts is None else allowed_hosts
    if not _is_ours(host[0], allowed_hosts):
        message = "Playhead does not answer to this Host. Use 127.0.0.1, or add the name to server.allowed_hosts."
        raise CallRefused(403, "foreign_host", message)
    if (origin := fields.get("origin")) is not None:
        name, port = split_authority(origin.partition("://")[2])
        # Another port of the same host is another site. A reverse proxy's port is in neither header, or in both.
        foreign = not _is_ours(name, allowed_hosts) or ((is_loopback(name) or name == host[0]) and port != host[1])
    else:
        # A page elsewhere can have a browser send a GET with no Origin, as for an image.
        foreign = spends and fields.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign:
        message = "Playhead refuses requests made by other web sites. Call it from your application's server."
        raise CallRefused(403, "foreign_origin", message)
    if "via" in fields and any(name == "via" and via in value for name, value in headers):
        raise CallRefused(
            508,
            "provider_loop",
            "The provider's base URL points back at this Playhead gateway. Set its base_url in playhead.toml to the "
            "real provider, or unset OPENAI_BASE_URL and its like where Playhead runs.",
        )
    if upgrade := fields.get("upgrade"):
        _check_upgrade(upgrade, has_body=fields.get("content-length", "0") != "0" or "transfer-encoding" in fields)


def _check_upgrade(protocol: str, *, has_body: bool) -> None:
    if "websocket" in protocol.lower():
        message = "Playhead cannot record WebSocket connections. Use the HTTP API, or connect straight to the provider."
        raise CallRefused(400, "websocket_not_supported", message)
    # The HTTP parser drops the body of any request to upgrade, so relaying it would send the provider an empty one.
    if has_body:
        message = "Playhead speaks HTTP/1.1 and cannot upgrade. In Java, build the HttpClient with Version.HTTP_1_1."
        raise CallRefused(400, "upgrade_not_supported", message)


@functools.lru_cache(maxsize=256)
def split_authority(text: str) -> tuple[str, int | None]:
    """The host and port of `host:port`. The host is empty if the text is not one."""
    try:
        parts = urlsplit(f"//{text}")
        return ("" if "@" in text else parts.hostname or ""), parts.port
    except ValueError:
        return "", None


@functools.lru_cache(maxsize=256)
def _is_ours(name: str, allowed_hosts: tuple[str, ...]) -> bool:
    return is_loopback(name) or (bool(name) and any(name == split_authority(host)[0] for host in allowed_hosts))
