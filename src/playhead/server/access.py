"""Who may make which request, and signing in to the pages."""

from playhead.exchange import header
from playhead.gateway import CallRefused
from playhead.server.asgi import HttpCaller
from playhead.server.paths import brings_calls, leads_to_provider
from playhead.server.tokens import PREFIX, TOKEN, Role, Token, Tokens
from playhead.settings import Settings

SESSION_PATH = "/api/session"

_COOKIE = "playhead_token"
_COOKIE_LIFE_S = 30 * 86_400
_SIGN_IN_BYTES = 1 << 20
_NO_TOKEN = "This Playhead needs a token, in the x-playhead-token header. `playhead tokens create` makes one."
_BAD_TOKEN = "Playhead does not know this token, or it was revoked. Ask for a new one."


def role_for(method: str, target: str) -> Role | None:
    """The role that a request needs, which `admin` always has. None for one that holds no data, such as a script."""
    path = target.partition("?")[0]
    if leads_to_provider(target) or brings_calls(method, target):
        return "gateway"
    if path in ("/healthz", SESSION_PATH):
        return None
    if method not in ("GET", "HEAD"):
        return "admin"
    return None if _is_page(path) else "read"


def _is_page(path: str) -> bool:
    """What is not plainly a page needs a token, so that no other spelling of a path gets past."""
    folder = path[1:].partition("/")[0]
    return (
        folder in ("", "static", "records", "sessions", "traces", "experiments", "reference") and "//" not in path[:2]
    )


class Access:
    """With `always`, tokens are required even while there are none."""

    def __init__(self, settings: Settings, *, always: bool) -> None:
        self._tokens, self.always = Tokens(settings), always

    def admit(self, caller: HttpCaller, secret: str | None) -> bool:
        """Raises CallRefused unless the request may go on. False if it goes on only because it needs no role."""
        if not self._tokens.are_required() and not self.always:
            return True
        token = self._tokens.find(secret) if secret else None
        if (needed := role_for(caller.method, caller.target)) is None:
            return token is not None
        if token is None:
            raise CallRefused(401, "invalid_playhead_token", _BAD_TOKEN if secret else _NO_TOKEN)
        if token.role not in (needed, "admin"):
            message = f"The token {token.name!r} has the role {token.role}, and this needs {needed}. Use another token."
            raise CallRefused(403, "playhead_role_too_low", message)
        return True

    async def session(self, caller: HttpCaller, secret: str | None) -> None:
        """GET says who is signed in, POST `{"token": ...}` signs in, and DELETE signs out."""
        cookie = None
        if caller.method == "POST":
            secret = await self._signing_in(caller)
            cookie = f"{secret}; Max-Age={_COOKIE_LIFE_S}"
        elif caller.method == "DELETE":
            secret, cookie = None, "; Max-Age=0"
        token: Token | None = self._tokens.find(secret) if secret else None
        secure = "; Secure" if (header(caller.headers, "origin") or "").startswith("https:") else ""
        set_cookie = ("set-cookie", f"{_COOKIE}={cookie}; Path=/; HttpOnly; SameSite=Strict{secure}")
        required = self._tokens.are_required() or self.always
        said = {"required": required, "name": token and token.name, "role": token and token.role}
        await caller.answer(said, (("cache-control", "no-store"), *([set_cookie] if cookie else [])))

    async def _signing_in(self, caller: HttpCaller) -> str:
        found = TOKEN.search((await caller.read_body(_SIGN_IN_BYTES) or b"").decode("latin-1"))
        token = self._tokens.find(found[0]) if found else None
        if found is None or token is None:
            raise CallRefused(401, "invalid_playhead_token", _BAD_TOKEN)
        if token.role == "gateway":
            raise CallRefused(
                403, "playhead_role_too_low", "This token may only call the gateway. Use one that may read."
            )
        return found[0]


def take_token(caller: HttpCaller) -> str | None:
    """Remove every Playhead token from a request's headers and query, valid or not, and give the one that counts.

    One in the place of the provider's key leaves that place empty, so the provider's own key is used.
    """
    if PREFIX not in caller.target and not any(PREFIX in value for _, value in caller.headers):
        return None
    found: list[str] = []
    kept = []
    for name, value in caller.headers:
        if (token := TOKEN.search(value)) is None:
            kept.append((name, value))
        elif name != "cookie":
            found.insert(0 if name == "x-playhead-token" else len(found), token[0])
        else:
            if others := ";".join([pair for pair in value.split(";") if not TOKEN.search(pair)]).strip():
                kept.append((name, others))
            # A browser sends its cookie unasked, so that opens the pages only.
            if not leads_to_provider(caller.target):
                found.append(token[0])
    path, _, query = caller.target.partition("?")
    if token := TOKEN.search(query):
        found.append(token[0])
        query = "&".join([pair for pair in query.split("&") if not TOKEN.search(pair)])
        caller.target = f"{path}?{query}" if query else path
    caller.headers = tuple(kept)
    return next(iter(found), None)
