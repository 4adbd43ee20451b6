"""Give a request its credentials, as the last step before it is sent."""

import importlib

from playhead.gateway.credentials.request import Authorized, Unauthorized
from playhead.gateway.headers import with_key
from playhead.settings import ProviderSettings

_MODULES: dict[str, str] = {
    "google": "google",
    "azure": "azure",
}
"""The module for each cloud. It is imported at its first call, since its vendor's library is an extra."""


async def authorize(request: Unauthorized, provider: ProviderSettings) -> Authorized:
    """Keep the caller's key, or add the provider's, or ask its cloud's library. Raises `UpstreamFailure`.

    A cloud's credentials are often on a machine for another purpose, so callers borrow them only where the provider's
    `credentials` setting says so.
    """
    if provider.cloud == "aws":
        from playhead.gateway.credentials import aws

        return await aws.authorize(request, provider)
    keyed = Authorized(*with_key(request.headers, request.path, provider, request.key_header))
    if keyed.key_header or provider.cloud not in _MODULES or not (request.is_own or provider.credentials):
        return keyed
    if not provider.finds_credentials(request.key_header):
        return keyed
    module = importlib.import_module(f"{__name__}.{_MODULES[provider.cloud]}")
    authorized: Authorized = await module.authorize(request, provider)
    return authorized
