"""Who may make which request."""

from typing import Literal, NamedTuple
from urllib.parse import unquote

from playhead.exchange import Headers, header
from playhead.gateway import CallRefused
from playhead.server.caller import HttpCaller
from playhead.server.routing import leads_to_provider, reports_calls, split_authority
from playhead.server.tokens import PREFIX, TOKEN, OwnerToken, Role, Tokens
from playhead.settings import Settings
from playhead.settings.validation import is_loopback

SESSION_PATH = "/api/session"

Audience = Literal["program", "machine", "network"]
"""Whom a gateway serves: the one program that it was started for, anything on loopback, or other machines too."""

_PAGE_FOLDERS = ("", "static", "records", "threads", "sessions", "traces", "diff", "triage", "experiments", "reference")
_REDIRECTS = ("/api", "/api/docs", "/docs")
_PROXY_HEADERS = frozenset({"forwarded", "x-forwarded-for", "x-real-ip"})
_NO_TOKEN = (
    "This needs a token, in the x-playhead-token header. The owner's is in the file owner-token in the store's "
    "folder, and `playhead tokens create` makes others."
)
_BAD_TOKEN = "Playhead does not know this token, or it was revoked. Ask for a new one."


class Holder(NamedTuple):
    """Whose token a request carries."""

    name: str
    role: Role


def role_for(method: str, target: str) -> Role | None:
    """The role that a request needs, which `admin` always has. None for one that holds no data, such as a script."""
    path = target.partition("?")[0]
    if leads_to_provider(target) or reports_calls(method, target):
        return "gateway"
    if path in ("/healthz", SESSION_PATH):
        return None
    if method not in ("GET", "HEAD"):
        return "admin"
    # What is not plainly a page needs a token, so that no other spelling of a path gets past.
    is_page = path in _REDIRECTS or (path[1:].partition("/")[0] in _PAGE_FOLDERS and "//" not in path[:2])
    return None if is_page else "read"


class Access:
    """Checks tokens. Reading records, experiments and changes always need one.

    Calls and `/metrics` need one beyond loopback, and once tokens have been made. The exception is the calls of a
    gateway's own program, which is not changed and so has no token to send.
    """

    def __init__(self, settings: Settings, audience: Audience, owner: OwnerToken | None = None) -> None:
        self.audience = audience
        self._tokens, self._owner = Tokens(settings), owner or OwnerToken(settings)

    def admit(self, caller: HttpCaller, secret: str | None) -> None:
        """Raises CallRefused unless the request may go on."""
        needed = role_for(caller.method, caller.target)
        if needed is None or (needed == "gateway" and self.audience == "program"):
            return
        is_open, path = self._is_open(caller), caller.target.partition("?")[0]
        # Whatever shows or changes records is under /api. Elsewhere are /metrics, and advice for a wrong base URL.
        if is_open and (needed == "gateway" or "api" not in unquote(path).split("/")):
            return
        if (holder := self._find_holder(secret)) is None:
            raise CallRefused(401, "invalid_playhead_token", _BAD_TOKEN if secret else _NO_TOKEN)
        if holder.role not in (needed, "admin"):
            message = f"The token {holder.name!r} has the role {holder.role}, and this needs {needed}."
            raise CallRefused(403, "playhead_role_too_low", f"{message} Use another token.")

    def may_see_health(self, caller: HttpCaller, secret: str | None) -> bool:
        """Whether `/healthz` may give more than its status."""
        return self._is_open(caller) or self._find_holder(secret) is not None

    async def answer_session(self, caller: HttpCaller, secret: str | None) -> None:
        """Say whose token this is. It sets no cookie, which a browser would send to every port of the host."""
        name, role = self._find_holder(secret) or (None, None)
        await caller.answer({"required": True, "name": name, "role": role}, (("cache-control", "no-store"),))

    def _is_open(self, caller: HttpCaller) -> bool:
        if self.audience == "network" or self._tokens.are_required():
            return False
        return not _came_through_proxy(caller.headers)

    def _find_holder(self, secret: str | None) -> Holder | None:
        if secret is None:
            return None
        if self._tokens.are_required() and (token := self._tokens.find(secret)):
            return Holder(token.name, token.role)
        return Holder("owner", "admin") if self._owner.matches(secret) else None


def _came_through_proxy(headers: Headers) -> bool:
    """A reverse proxy connects from loopback, but its callers are elsewhere."""
    if _PROXY_HEADERS.isdisjoint(dict(headers)):
        return False
    return not is_loopback(split_authority(header(headers, "host") or "localhost")[0])


def remove_token(caller: HttpCaller) -> str | None:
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
        elif name not in ("cookie", "referer"):
            found.insert(0 if name == "x-playhead-token" else len(found), token[0])
        # A browser sends those two unasked, so a token in them does not count.
        elif others := ";".join([pair for pair in value.split(";") if not TOKEN.search(pair)]).strip():
            kept.append((name, others))
    path, _, query = caller.target.partition("?")
    if token := TOKEN.search(query):
        found.append(token[0])
        query = "&".join([pair for pair in query.split("&") if not TOKEN.search(pair)])
        caller.target = f"{path}?{query}" if query else path
    caller.headers = tuple(kept)
    return next(iter(found), None)
