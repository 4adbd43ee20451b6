"""Vertex AI and Azure on loopback. They issue tokens, let them expire, and refuse any other."""

import base64
import datetime
import functools
import ipaddress
import json
import re
import secrets
import ssl
import time
from urllib.parse import parse_qs

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from support import replies
from support.provider import Provider

CLOUD_KEY = "cloud-key-7d1f0c9e44b2"
TENANT, CLIENT_SECRET = "11111111-2222-3333-4444-555555555555", "made-up-secret-0b7e"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_VERTEX = re.compile(r"/v1(?:beta1)?(?:/projects/\w+/locations/[\w-]+)?/publishers/(\w+)/models/([^/]+):(\w+)(\?.*)?")


@functools.cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


def private_pem():
    form = serialization.PrivateFormat.PKCS8
    return private_key().private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def _decode(text):
    return base64.urlsafe_b64decode(text + "==")


class Cloud(Provider):
    """`tokens` holds each issued token's scope and end. `calls` are the model calls that were answered."""

    def __init__(self):
        super().__init__()
        self.tokens, self.calls, self.life_s, self.usage = {}, [], 3600, {}
        self.answer = self._answer

    def issue(self, scope):
        token = f"token-{secrets.token_hex(16)}"
        self.tokens[token] = scope, time.time() + self.life_s
        return {"access_token": token, "expires_in": self.life_s, "token_type": "Bearer"}

    def expire_all(self):
        self.tokens = {token: (scope, 0) for token, (scope, _) in self.tokens.items()}

    def service_account(self):
        return {
            "type": "service_account",
            "project_id": "owner",
            "client_email": "app@owner.invalid",
            "private_key": private_pem().decode(),
            "token_uri": f"{self.url}/token",
        }

    def _admits(self, request, scope):
        if bearer := request.headers["authorization"]:
            given, end = self.tokens.get(bearer.removeprefix("Bearer "), (None, 0))
            return given == scope and end > time.time()
        return CLOUD_KEY in [request.headers[name] for name in ("api-key", "x-api-key", "x-goog-api-key")]

    def _answer(self, request):
        if request.path == "/token":
            signed, _, signature = parse_qs(request.body.decode())["assertion"][0].rpartition(".")
            private_key().public_key().verify(_decode(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
            return request.reply(self.issue(json.loads(_decode(signed.partition(".")[2]))["scope"]))
        vertex, is_foundry = _VERTEX.fullmatch(request.path), request.path.startswith("/anthropic/v1/messages")
        if not (vertex or is_foundry or request.path.startswith(("/openai/deployments/", "/openai/v1/"))):
            return request.reply({"error": {"code": 404, "message": f"No such path: {request.path}"}}, 404)
        audience = "ai" if is_foundry else "cognitiveservices"
        if not self._admits(request, GOOGLE_SCOPE if vertex else f"https://{audience}.azure.com/.default"):
            return request.reply({"error": {"code": 401, "message": "Bad token", "status": "UNAUTHENTICATED"}}, 401)
        body = request.json
        model, streams = vertex[2] if vertex else body.get("model"), body.get("stream")
        if vertex and vertex[1] == "google":
            streams = vertex[3] == "streamGenerateContent"
            whole, chunks = replies.gemini_reply("Hello", model=model), replies.gemini_stream("Hel", "lo")
            whole["usageMetadata"] |= self.usage
        elif vertex or is_foundry:
            is_valid = "model" not in body and body.get("anthropic_version") in ("vertex-2023-10-16", "2026-10-21")
            if vertex and not (is_valid and bool(streams) == (vertex[3] == "streamRawPredict")):
                return request.reply({"type": "error", "error": {"message": "Not Vertex AI's body"}}, 400)
            whole = replies.anthropic_reply("Hello", model=model.replace("@", "-"))
            chunks = replies.anthropic_stream("Hel", "lo")
        else:
            # Azure opens a stream with its filters' verdict on the prompt, in a chunk with no id, model or choice.
            verdict = {"choices": [], "created": 0, "id": "", "model": "", "object": "", "prompt_filter_results": []}
            whole = replies.chat_reply("Hello", model="gpt-4o-mini-2024-07-18")
            chunks = [replies.event(verdict), *replies.chat_stream("Hel", "lo")]
        self.calls.append(request)
        return request.stream(chunks) if streams else request.reply(whole)


def start_entra(cloud, folder):
    """Microsoft's sign-in service for `cloud`, and the variables that lead azure-identity to it and nowhere else."""
    name, now = x509.Name.from_rfc4514_string("CN=entra"), datetime.datetime.now(datetime.UTC)
    day, address = datetime.timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, private_key().public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([address]), False)
    pem, assertion = folder / "entra.pem", folder / "assertion"
    pem.write_bytes(
        certificate.sign(private_key(), hashes.SHA256()).public_bytes(serialization.Encoding.PEM) + private_pem()
    )
    assertion.write_text(CLIENT_SECRET)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    entra = Provider(context)

    def answer(request):
        form = parse_qs(request.body.decode())
        if request.path.startswith(f"/{TENANT}/oauth2/") and form.get("client_assertion") == [CLIENT_SECRET]:
            return request.reply(cloud.issue(form["scope"][0]))
        return request.reply({"error": "invalid_client", "error_description": "AADSTS700211: No such identity."}, 401)

    entra.answer = answer
    # Unlike a client secret, a workload identity asks no other host whether this authority is Microsoft's.
    return entra, {
        "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
        "AZURE_AUTHORITY_HOST": entra.url,
        "AZURE_TENANT_ID": TENANT,
        "AZURE_CLIENT_ID": "app",
        "AZURE_FEDERATED_TOKEN_FILE": str(assertion),
        "REQUESTS_CA_BUNDLE": str(pem),
    }
