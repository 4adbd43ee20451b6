"""Why a provider gave no whole reply, in Playhead's own words: aiohttp's may quote the URL, and so a key."""

import aiohttp
from aiohttp.http import HttpProcessingError

from playhead.gateway.call import CallRefused

FAULTS = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, OSError)


class UpstreamFailure(CallRefused):
    """The provider could not be reached, or stopped answering. The message never holds a URL's query."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(504 if code.endswith("timeout") else 502, code, message, retry=True)


def failure_of(error: Exception, base_url: str, timeout_s: float) -> UpstreamFailure:
    match error:
        case aiohttp.ConnectionTimeoutError():
            code, fault = "connect_timeout", "did not accept a connection in time. Check its base_url and the network"
        case TimeoutError():
            code, fault = "upstream_timeout", f"gave no answer in {timeout_s:g} s. Try again, or raise its timeout_s"
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientHttpProxyError() | aiohttp.InvalidURL():
            code, fault = "proxy_error", "could not be reached through the proxy. Check HTTPS_PROXY and NO_PROXY"
        case aiohttp.ClientConnectorCertificateError():
            code, fault = "tls_error", "has a certificate that is not trusted. Name its authority in SSL_CERT_FILE"
        case aiohttp.ClientSSLError():
            code, fault = "tls_error", "failed the TLS handshake. Check whether its base_url should start with http:"
        case aiohttp.ClientConnectorError():
            code, fault = "connection_failed", "could not be reached. Check that it is running, and its base_url"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            code, fault = "invalid_reply", "did not answer in HTTP. Check its base_url"
        case ValueError():
            code, fault = "invalid_header", "was not called: a header holds a control character. Check its key"
        case _:
            code, fault = "connection_lost", "closed the connection without an answer. Try again"
    return UpstreamFailure(code, f"The provider at {base_url} {fault}.")
