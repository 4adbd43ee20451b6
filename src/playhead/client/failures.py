"""The gateway's codes for the HTTP library's errors, whose own words may quote a header, and so a key."""

import ssl

from playhead.gateway.call import CallRefused

_BEFORE_THE_REPLY = {
    "ConnectTimeout": ("connect_timeout", "did not accept a connection in time"),
    "PoolTimeout": ("connect_timeout", "was not called: none of the client's connections came free in time"),
    "TimeoutException": ("upstream_timeout", "gave no answer within the client's timeout"),
    "ProxyError": ("proxy_error", "could not be reached through the proxy"),
    "ConnectError": ("connection_failed", "could not be reached"),
    "LocalProtocolError": ("invalid_header", "was not called: the request is not valid HTTP"),
}
_LOST = "connection_lost", "closed the connection without an answer"
_DURING_THE_REPLY = {"TimeoutException": ("stream_timeout", "sent nothing more within the client's timeout")}
_BROKEN = "connection_lost", "lost its connection during its reply"
_TLS = "tls_error", "failed the TLS handshake, or has a certificate that is not trusted"


def failure_of(error: Exception, base_url: str, *, answered: bool) -> CallRefused:
    """Classes are known by name, which httpx and httpx2 have in common."""
    known, otherwise = (_DURING_THE_REPLY, _BROKEN) if answered else (_BEFORE_THE_REPLY, _LOST)
    code, fault = next((known[kind.__name__] for kind in type(error).__mro__ if kind.__name__ in known), otherwise)
    if code == "connection_failed" and _is_about_tls(error):
        code, fault = _TLS
    return CallRefused(502, code, f"The provider at {base_url} {fault}.")


def _is_about_tls(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, ssl.SSLError) or _is_about_tls(error.__context__))
