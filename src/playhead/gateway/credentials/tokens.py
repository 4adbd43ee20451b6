"""Short-lived bearer tokens from a cloud's library. They are kept in memory only."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from playhead.gateway.credentials.request import Authorized, Unauthorized, lacks_credentials
from playhead.wire.masking.credentials import KEY_HEADERS, without_keys

_RENEW_BEFORE_S = 120
_REMEMBER_FAILURE_S = 2
_QUOTED_CHARACTERS = 400


class Token(NamedTuple):
    """`expires_at` is in seconds since the epoch. `project` and `quota_project` are Google's."""

    value: str
    expires_at: float
    project: str | None = None
    quota_project: str | None = None


class TokenCache:
    """Fetches a token for a scope when the last one is about to expire, once for all the calls that wait for it.

    `variables` are the beginnings of the names of the variables that choose who signs in.
    """

    def __init__(self, fetch: Callable[[str], Token], variables: tuple[str, ...], extra: str, advice: str) -> None:
        self._fetch, self._variables, self._extra, self._advice = fetch, variables, extra, advice
        self._lock = threading.Lock()
        self._tokens: dict[object, Token] = {}
        self._failure: tuple[object, float, str] | None = None

    async def get(self, scope: str) -> Token:
        """A token that is still good. Raises `UpstreamFailure`."""
        key = scope, tuple([(name, os.environ[name]) for name in os.environ if name.startswith(self._variables)])
        return self._find(key) or await asyncio.to_thread(self._renew, key, scope)

    def _find(self, key: object) -> Token | None:
        token = self._tokens.get(key)
        return token if token and token.expires_at > time.time() + _RENEW_BEFORE_S else None

    def _renew(self, key: object, scope: str) -> Token:
        with self._lock:
            if token := self._find(key):
                return token
            # A search for credentials can take many seconds, which each waiting call must not spend again.
            if self._failure and self._failure[0] == key and time.monotonic() < self._failure[1]:
                raise lacks_credentials(self._failure[2])
            try:
                self._tokens[key] = token = self._fetch(scope)
            except ImportError:
                message = f"This call needs a key or a token. For tokens, run: pip install 'playhead[{self._extra}]'"
            except Exception as error:  # The libraries raise many kinds for a damaged file of credentials.
                reason = " ".join(str(error.args[0] if error.args else error).split())[:_QUOTED_CHARACTERS]
                message = f"No token. {self._advice} {reason}"
            else:
                return token
            self._failure = key, time.monotonic() + _REMEMBER_FAILURE_S, message
            raise lacks_credentials(message)


def with_token(request: Unauthorized, token: Token) -> Authorized:
    """The request with this token in place of any placeholder for a key."""
    headers = tuple([pair for pair in request.headers if pair[0] not in KEY_HEADERS])
    _, path = without_keys((), request.path)
    return Authorized((*headers, ("authorization", f"Bearer {token.value}")), path, "authorization", (token.value,))
