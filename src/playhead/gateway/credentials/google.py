"""Tokens for Vertex AI, from Google's Application Default Credentials."""

import time
from datetime import UTC
from typing import Any
from urllib.parse import quote

from playhead.exchange import header
from playhead.gateway.credentials.request import Authorized, Unauthorized, lacks_credentials
from playhead.gateway.credentials.tokens import Token, TokenCache, with_token
from playhead.settings import ProviderSettings
from playhead.settings.clouds import UNKNOWN_PROJECT

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_QUOTA_HEADER = "x-goog-user-project"
_USUAL_LIFE_S = 600


def _fetch(scope: str) -> Token:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any
    credentials, project = google.auth.default(scopes=[scope])
    credentials.refresh(Request())
    expiry, quota_project = credentials.expiry, credentials.quota_project_id
    expires_at = expiry.replace(tzinfo=UTC).timestamp() if expiry else time.time() + _USUAL_LIFE_S
    return Token(credentials.token, expires_at, project or quota_project, quota_project)


_TOKENS = TokenCache(
    _fetch,
    ("GOOGLE_", "CLOUDSDK_"),
    "vertex",
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
)


async def authorize(request: Unauthorized, provider: ProviderSettings) -> Authorized:
    token = await _TOKENS.get(_SCOPE)
    if UNKNOWN_PROJECT in request.path:
        if not token.project:
            raise lacks_credentials(
                "Vertex AI needs a project, and the credentials name none. "
                "Set GOOGLE_CLOUD_PROJECT, or `project` in the provider's settings."
            )
        named = f"/projects/{quote(token.project, safe=':')}/"
        request = request._replace(path=request.path.replace(UNKNOWN_PROJECT, named, 1))
    if token.quota_project and not header(request.headers, _QUOTA_HEADER):
        request = request._replace(headers=(*request.headers, (_QUOTA_HEADER, token.quota_project)))
    return with_token(request, token)
