"""How a provider is reached: its address, its proxy, and the authorities that are trusted."""

import functools
import os
import ssl
import urllib.request
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from playhead.gateway.upstream.failures import UpstreamFailure

CONNECT_TIMEOUT_S = 10


class ConnectionConfig:
    """All that the calls to one base URL share."""

    def __init__(self, base_url: str, timeout_s: float) -> None:
        url, proxy = URL(base_url), _proxy_for(base_url)
        is_secure = url.scheme == "https"
        self.address = aiohttp.ClientRequest(
            "GET",
            url,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            proxy=proxy,
            ssl=_tls(os.environ.get("SSL_CERT_FILE")) if is_secure else True,
        )
        """Never sent. A connector takes its destination in this form, and puts a proxy's password in its headers."""
        self.prefix = (str(url) if proxy and not is_secure else url.raw_path).rstrip("/")
        self.timeouts = aiohttp.ClientTimeout(connect=min(timeout_s, CONNECT_TIMEOUT_S))
        self.reuses_connections = True


@functools.cache
def _tls(trusted_file: str | None) -> ssl.SSLContext:
    """The system's trusted authorities, or those in SSL_CERT_FILE, which OpenSSL reads by itself."""
    return ssl.create_default_context()


def _proxy_for(base_url: str) -> URL | None:
    """aiohttp's own reading of the variables costs a thread hop on every call, and sends .netrc passwords."""
    parts, proxies = urlsplit(base_url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        advice = f"Set {parts.scheme.upper()}_PROXY to an HTTP proxy, or add {parts.hostname} to NO_PROXY."
        raise UpstreamFailure("proxy_error", f"Playhead cannot use a {proxy.partition(':')[0]} proxy. {advice}")
    try:
        return URL(proxy)
    except ValueError:
        raise aiohttp.InvalidURL("") from None
