"""The web application: the JSON API, the pages, and the headers and errors that they share."""

import contextlib
from collections.abc import AsyncIterator, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playhead.errors import PlayheadError, RecordNotFound, StoreError
from playhead.settings import Settings
from playhead.web import pages
from playhead.web.api import ROUTERS
from playhead.web.replies import error_reply, with_schemas
from playhead.web.site import Site

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; media-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# Recorded bytes are untrusted: a browser must never take them for a page.
_DATA_POLICY = "default-src 'none'; frame-ancestors 'none'; sandbox"


def create_app(settings: Settings, adjust: Callable[[Settings], Settings] | None = None) -> FastAPI:
    """`adjust` is applied to the settings after each edit."""
    site = Site(settings, adjust)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with contextlib.closing(site):
            yield

    app = FastAPI(
        title="Playhead",
        version=version("playhead"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.site = site
    for router in ROUTERS:
        app.include_router(router, prefix="/api")
    pages.add_to(app)
    app.add_middleware(_Safeguards)
    app.exception_handler(PlayheadError)(_refused)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_failed)
    return with_schemas(app)


class _Safeguards:
    """Sets the security headers, and takes changes only as JSON, which no other site can send without asking first."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_data = scope["path"].startswith("/api/")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["content-security-policy"] = _DATA_POLICY if is_data else _PAGE_POLICY
                headers["cache-control"] = "no-store" if is_data else "no-cache"
                headers["cross-origin-resource-policy"] = "same-origin"
                headers["referrer-policy"] = "same-origin"
                headers["x-content-type-options"] = "nosniff"
            await send(message)

        app = self._app
        media_type = Headers(scope=scope).get("content-type", "").partition(";")[0].strip().lower()
        if is_data and scope["method"] not in ("GET", "HEAD") and media_type != "application/json":
            app = error_reply(415, "Send this request with the header Content-Type: application/json.")
        return await app(scope, receive, send_guarded)


def _refused(request: Request, error: PlayheadError) -> Response:
    status = 404 if isinstance(error, RecordNotFound) else 503 if isinstance(error, StoreError) else 400
    return error_reply(status, str(error))


def _invalid(request: Request, error: RequestValidationError) -> Response:
    return error_reply(400, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()))


def _failed(request: Request, error: HTTPException) -> Response:
    if error.detail not in ("Not Found", "Method Not Allowed"):
        return error_reply(error.status_code, error.detail)
    root = str(request.base_url).rstrip("/")
    advice = (
        f"Playhead's base URL is {root}/v1 for OpenAI's SDK, {root} for Anthropic's and Gemini's, "
        f"and {root}/p/NAME for another provider. Its own API is described at {root}/reference."
    )
    return error_reply(error.status_code, f"{error.detail}. {advice}")
