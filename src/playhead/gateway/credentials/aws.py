"""Sign requests for AWS, with botocore.

A caller's signature covers the gateway's host, so AWS would refuse it. It is made again only with credentials that the
caller has shown itself to hold, unless the settings lend the gateway's own.
"""

import asyncio
import base64
import functools
import hmac
import os
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playhead.exchange import Headers, header
from playhead.gateway.call import Received
from playhead.gateway.credentials.aws_caller import TOKEN_HEADER, Signature, read_signature, without_signature
from playhead.gateway.credentials.request import Authorized, Unauthorized, lacks_credentials
from playhead.gateway.headers import with_key
from playhead.gateway.upstream import host_header, path_prefix
from playhead.settings import ProviderSettings
from playhead.settings.aws import KEY_VARIABLE, PROGRAM_MARK, default_region, list_files
from playhead.settings.environment import read_dotenv
from playhead.settings.schema import REGION
from playhead.settings.watch import stamp_of
from playhead.wire.masking.credentials import is_placeholder

try:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import ReadOnlyCredentials
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session
except ImportError:
    _HAS_BOTOCORE = False
else:
    _HAS_BOTOCORE = True

_SERVICES = ("bedrock", "bedrock-mantle")
_LONGEST_SKEW = timedelta(minutes=5)
_HOST_REGION = re.compile(rf"\.({REGION})\.(?:vpce\.)?(?:amazonaws\.|api\.aws)")
# The host's other endpoints start jobs that read and write the account's buckets.
_LENT_PATHS = ("/model/", "/guardrail/")
_KEY_NAMES = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_LOOK_UP = threading.Lock()

_NO_EXTRA = "Signing for AWS needs an extra. Install it with: pip install 'playhead[bedrock]'"
_NO_CREDENTIALS = f"Playhead found no AWS credentials. Set AWS_PROFILE, AWS_ACCESS_KEY_ID or {KEY_VARIABLE} for it."
_NO_REGION = "Playhead cannot tell this call's AWS region. Set AWS_REGION, or region for the provider in playhead.toml."
_NOT_SIGNED = (
    "Playhead must sign each call again for AWS, and does not hold the credentials that signed this one. Start it "
    "with the same AWS_PROFILE or keys as the program, or lend its own to every caller with "
    'credentials = "aws" for the provider in playhead.toml.'
)


async def authorize(request: Unauthorized, provider: ProviderSettings) -> Authorized:
    """Give a request to AWS its credentials. One that is owed none goes as it came, for the provider to judge."""
    if "{region}" in provider.base_url:
        raise lacks_credentials(_NO_REGION)
    signature = read_signature(request.headers)
    headers = without_signature(request.headers) if signature else request.headers
    token = header(request.headers, TOKEN_HEADER)
    secrets = (token,) if token else ()
    keyed = Authorized(*with_key(headers, request.path, provider, request.key_header), secrets)
    is_lent = provider.credentials == "aws" and (provider.api != "bedrock" or request.path.startswith(_LENT_PATHS))
    may_borrow = keyed.key_header is None and (request.is_own or is_lent)
    if not (signature or may_borrow):
        return keyed
    # Finding or refreshing credentials may wait on the network, or on another program.
    if _HAS_BOTOCORE and (
        signed := await asyncio.to_thread(_sign_if_allowed, request, provider, signature, may_borrow)
    ):
        return signed._replace(secrets=signed.secrets + secrets)
    if keyed.key_header:
        return keyed
    advice = _NO_EXTRA if not _HAS_BOTOCORE else _NO_CREDENTIALS if may_borrow else _NOT_SIGNED
    return Authorized(request.headers, request.path, "authorization" if signature else None, secrets, advice)


def _sign_if_allowed(
    request: Unauthorized, provider: ProviderSettings, signature: Signature | None, may_borrow: bool
) -> Authorized | None:
    try:
        with _LOOK_UP:
            credentials = _find_callers(signature, request.received) if signature and request.received else None
            credentials = credentials or (_find_default() if may_borrow else None)
    except (BotoCoreError, ClientError, RuntimeError, ValueError) as error:
        # The error's text may quote what a credential process or endpoint wrote.
        raise lacks_credentials(
            f"Playhead could not get AWS credentials ({type(error).__name__}). "
            "Sign in again, and check with: aws sts get-caller-identity"
        ) from None
    return _sign(request, provider, credentials, signature) if credentials else None


def _sign(request: Unauthorized, provider: ProviderSettings, credentials: Any, callers: Signature | None) -> Authorized:
    url, kept = urlsplit(provider.base_url), without_signature(request.headers)
    in_host = _HOST_REGION.search(url.netloc)
    region = provider.region or (in_host and in_host[1]) or (callers and callers.region) or default_region()
    service = "bedrock" if provider.api == "bedrock" or "bedrock-runtime" in url.netloc else "bedrock-mantle"
    # A proxy on the way may change any other header.
    covered = tuple([pair for pair in kept if pair[0] == "content-type" or pair[0].startswith("x-amz")])
    target = path_prefix(url) + request.path
    signed = _make_request(request.method, target, (("host", host_header(url)), *covered), request.body)
    SigV4Auth(credentials, service, region or "us-east-1").add_auth(signed)
    added = [(name, signed.headers[name]) for name in ("x-amz-date", TOKEN_HEADER, "authorization")]
    headers = (*kept, *[pair for pair in added if pair[1]])
    return Authorized(headers, request.path, "authorization", (credentials.secret_key, credentials.token or ""))


def _make_request(method: str, target: str, headers: Headers, body: bytes) -> Any:
    # The host is taken from the headers.
    request = AWSRequest(method=method, url=f"http://host{target}", data=body)
    for name, value in headers:
        request.headers[name] = value
    return request


def _find_callers(signature: Signature, received: Received) -> Any:
    """The credentials on this machine that are the caller's own, if there are any."""
    if is_placeholder(signature.access_key) or signature.service not in _SERVICES:
        return None
    for credentials in _list_stored():
        if credentials.access_key == signature.access_key and _verifies(signature, received, credentials):
            return credentials
    if (own := _find_default()) is None:
        return None
    if own.access_key == signature.access_key:
        return own if _verifies(signature, received, own) else None
    # Each process that signs in by SSO or a role gets keys of its own, so a program's cannot be checked.
    are_temporary = own.token and header(received.headers, TOKEN_HEADER)
    is_program = f"{PROGRAM_MARK}/" in received.target
    return own if is_program and are_temporary and _account(own.access_key) == _account(signature.access_key) else None


def _verifies(signature: Signature, received: Received, credentials: Any) -> bool:
    """Whether these credentials signed just this request, in the last few minutes."""
    names, stamp = signature.signed_headers.split(";"), header(received.headers, "x-amz-date") or ""
    try:
        age = datetime.now(UTC) - datetime.strptime(stamp, "%Y%m%dT%H%M%S%z")
    except ValueError:
        return False
    covered = tuple([pair for pair in received.headers if pair[0] in names])
    request = _make_request(received.method, received.target, covered, received.body)
    request.context["timestamp"] = stamp
    signer = SigV4Auth(credentials, signature.service, signature.region)
    # Other SDKs sign some headers that botocore leaves out.
    signer.headers_to_sign = lambda request: request.headers
    if header(covered, "x-amz-content-sha256") not in (None, signer.payload(request)):
        return False
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    is_current = abs(age) <= _LONGEST_SKEW
    return (
        bool(credentials.secret_key)
        and "host" in names
        and is_current
        and hmac.compare_digest(expected, signature.value)
    )


def _list_stored() -> Iterator[Any]:
    """The keys that are written down: in the environment, in `.env`, which a program may load, and in any profile."""
    for values in (os.environ, read_dotenv(Path.cwd())):
        yield ReadOnlyCredentials(*[values.get(name.upper(), "") for name in _KEY_NAMES])
    for profile in _current_session().full_config["profiles"].values():
        yield ReadOnlyCredentials(*[profile.get(name, "") for name in _KEY_NAMES])


def _find_default() -> Any:
    """The credentials of a client that is given none, refreshed if they are about to expire."""
    credentials = _current_session().get_credentials()
    frozen = credentials and credentials.get_frozen_credentials()
    return frozen if frozen and not is_placeholder(frozen.access_key) else None


def _current_session() -> Any:
    """A session keeps what it has read, so a change to the variables or to AWS's files needs a new one."""
    variables = frozenset([(name, value) for name, value in os.environ.items() if name.startswith("AWS_")])
    return _open_session(variables, tuple([stamp_of(str(file)) for file in list_files().values()]))


@functools.lru_cache(maxsize=4)
def _open_session(variables: object, stamps: object) -> Any:
    return Session()


def _account(access_key: str) -> int | None:
    """The number of the account that issued a key, which the key's own characters hold."""
    if not re.fullmatch(r"ASIA[Q-Z2-7][A-Z2-7]{15}", access_key):
        return None
    return int.from_bytes(base64.b32decode(access_key[4:])[:6]) >> 7 & (1 << 40) - 1
