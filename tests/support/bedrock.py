"""A stand-in for Bedrock that checks signatures without botocore, and AWS's own clients for it."""

import hashlib
import hmac
import re
from urllib.parse import quote

import boto3
from botocore.config import Config

from playhead.wire.frames import CONTENT_TYPE, write_chunk_frame, write_event_frame

ACCESS_KEY, SECRET, TOKEN = "AKIAMADEUPMADEUP0001", "made/up+secret-7f3a9c01", "made+up/session=token-52be"
BEARER = "ABSKmade-up-bearer-key-90d1"
VARIABLES = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": TOKEN}
NOVA, CLAUDE = "us.amazon.nova-micro-v1:0", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ASK = {"modelId": NOVA, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}

_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")
_USAGE = {"inputTokens": 9, "outputTokens": 3, "totalTokens": 12}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5-20250929"}


class Bedrock:
    """Answers for a `Provider`. `signers` lists the key and region of each request that it accepted."""

    def __init__(self):
        self.keys = {ACCESS_KEY: (SECRET, TOKEN)}
        self.signers = []
        self.answer = say_hello

    def __call__(self, request):
        if signer := self._find_signer(request):
            self.signers.append(signer)
            return self.answer(request)
        # AWS quotes the request that it expected, with the session token.
        message = f"The signature does not match.\nx-amz-security-token:{request.headers['x-amz-security-token']}"
        return request.reply({"message": message}, 403, {"x-amzn-errortype": "InvalidSignatureException"})

    def _find_signer(self, request):
        given = request.headers.get_all("authorization", [])
        if given == [f"Bearer {BEARER}"]:
            return "bearer", None
        if len(given) != 1 or not (found := _AUTHORIZATION.fullmatch(given[0])) or found[1] not in self.keys:
            return None
        (secret, token), (access_key, scope, names, signature) = self.keys[found[1]], found.groups()
        path, _, query = request.path.partition("?")
        headers = "".join(f"{name}:{','.join(request.headers.get_all(name, []))}\n" for name in names.split(";"))
        canonical = [request.command, quote(path), query, headers, names, hashlib.sha256(request.body).hexdigest()]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{secret}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"]:
            key = hmac.digest(key, part.encode(), "sha256")
        _, region, service, _ = scope.split("/")
        is_valid = key.hex() == signature and "host" in names.split(";") and service == "bedrock"
        return (access_key, region) if is_valid and request.headers["x-amz-security-token"] == token else None


def say_hello(request, text="Hi there"):
    verb = request.path.rpartition("/")[2]
    if verb == "converse-stream":
        events = [
            ("messageStart", {"role": "assistant"}),
            ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}),
            ("contentBlockStop", {"contentBlockIndex": 0}),
            ("messageStop", {"stopReason": "end_turn"}),
            ("metadata", {"usage": _USAGE, "metrics": {"latencyMs": 5}}),
        ]
        return request.stream([write_event_frame(*event) for event in events], {"content-type": CONTENT_TYPE})
    usage = {"input_tokens": 9, "output_tokens": 3}
    if verb == "invoke-with-response-stream":
        events = [
            {"type": "message_start", "message": _MESSAGE | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        return request.stream(map(write_chunk_frame, events), {"content-type": CONTENT_TYPE})
    if verb == "invoke":
        content = [{"type": "text", "text": text}]
        return request.reply(_MESSAGE | {"content": content, "stop_reason": "end_turn", "usage": usage})
    message = {"role": "assistant", "content": [{"text": text}]}
    return request.reply({"output": {"message": message}, "stopReason": "end_turn", "usage": _USAGE})


def boto(url=None, region="eu-west-1", **session):
    """A client that does not retry. With no `url`, it follows the environment."""
    config = Config(retries={"total_max_attempts": 1})
    client = boto3.Session(**session).client("bedrock-runtime", region, endpoint_url=url, config=config)
    assert client.meta.endpoint_url.startswith("http://127.0.0.1:")
    return client
