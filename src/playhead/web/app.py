"""The web application: the JSON API, the pages, and the headers and errors that they share."""

import asyncio
import mimetypes
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import HTTPException as RouteError
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playhead.errors import PlayheadError, RecordNotFound, StoreError, option_style
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.web.api import alerts, overview, record_views, records, runs, threads
from playhead.web.responses import add_struct_schemas, api_style, describe_fault, error_reply, page_style
from playhead.web.state import CurrentStore, Site

_STATIC = Path(__file__).with_name("static")
_PAGES = ("/", "/records", "/diff", "/triage", "/experiments", "/reference")
_PAGE_FOLDERS = ("records", "threads", "sessions", "traces", "experiments")
_DATA_PATHS = ("/api/", "/v1/")
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; media-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# Recorded bytes are untrusted: a browser must never take them for a page.
_DATA_POLICY = "default-src 'none'; frame-ancestors 'none'; sandbox"
_ABOUT = (
    "All that the pages do. Every request needs a token in the `x-playhead-token` header: the owner's, from "
    "`.playhead/owner-token`, or one from `playhead tokens create`. A GET needs the role `read`, and a POST needs "
    "`admin`, except that calls, spans and feedback are sent with `gateway`. "
    "A record's id may be a unique prefix, or `last`. Whatever changes something or spends "
    "money is a POST with `Content-Type: application/json`. Unknown is `null`, money is a decimal string, and times "
    "are in UTC. A failure has a 4xx or 5xx status, an `error.code` to test, and an `error.message` that "
    "says what to do next."
)
_SCRAPE_WAIT_S = 5
_scraping = threading.Lock()
"""Scrapes of a stuck store would otherwise take up every thread that serves pages."""


def create_app(
    settings: Settings, adjust: Callable[[Settings], Settings] | None = None, store: Store | None = None
) -> FastAPI:
    """Build the application. `adjust` is applied to the settings after each edit. Close `app.state.site` at the end."""
    app = FastAPI(
        title="Playhead",
        description=_ABOUT,
        version=version("playhead"),
        generate_unique_id_function=lambda route: route.name,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.site = Site(settings, adjust, store)
    for module in (overview, records, record_views, threads, alerts, runs):
        _include_under_api(app, module.router)
    app.get("/metrics", include_in_schema=False)(_get_metrics)
    _add_pages(app)
    app.add_middleware(_LateRoutes)
    app.add_middleware(_Safeguards)
    app.exception_handler(PlayheadError)(_handle_refusal)
    app.exception_handler(RequestValidationError)(_handle_invalid)
    app.exception_handler(HTTPException)(_handle_http_error)
    add_struct_schemas(app)
    return app


def _add_pages(app: FastAPI) -> None:
    """Serve one document for every page. Its script draws the view that the URL names."""
    # The Windows registry often says text/plain, which a browser refuses for a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=_STATIC))
    for path in (*_PAGES, *(f"/{folder}/{{rest:path}}" for folder in _PAGE_FOLDERS)):
        app.router.add_route(path, lambda _: FileResponse(_STATIC / "index.html"), include_in_schema=False)
    for path in ("/api", "/api/docs", "/docs"):
        app.router.add_route(path, lambda _: RedirectResponse("/reference"), include_in_schema=False)


def _get_metrics(store: CurrentStore) -> Response:
    """Give the store's part of `/metrics`. The gateway puts its own part before it."""
    from playhead.telemetry.gateway_metrics import exposition
    from playhead.telemetry.store_metrics import store_metrics

    if not _scraping.acquire(timeout=_SCRAPE_WAIT_S):
        raise StoreError("An earlier scrape is still waiting for the store. Try again.")
    try:
        return Response(exposition(store_metrics(store)))
    finally:
        _scraping.release()


def _include_under_api(app: FastAPI, router: APIRouter) -> None:
    app.include_router(router, prefix="/api", dependencies=[Depends(_require_strict_json)])


class _LateRoutes:
    """Adds the routes that write or spend only once a request may need them, since their imports are heavy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._adding: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _may_need_more(scope):
            self._adding = self._adding or asyncio.ensure_future(self._add(scope["app"]))
            await asyncio.shield(self._adding)
        await self._app(scope, receive, send)

    async def _add(self, app: FastAPI) -> None:
        under_api, with_whole_paths = await asyncio.to_thread(_import_late_routers)
        for router in under_api:
            _include_under_api(app, router)
        for router in with_whole_paths:
            app.include_router(router)


def _import_late_routers() -> tuple[list[APIRouter], list[APIRouter]]:
    from playhead.web.api import actions, experiments, feedback, forks, ingest, scores, triage, workbench

    under_api = (actions, workbench, experiments, forks, scores, triage)
    return [module.router for module in under_api], [ingest.router, feedback.router]


def _may_need_more(scope: Scope) -> bool:
    app = scope["app"]
    if scope["path"] == app.openapi_url:
        return True
    return scope["path"].startswith(_DATA_PATHS) and all(
        route.matches(scope)[0] is not Match.FULL for route in app.routes
    )


class _Safeguards:
    """Sets the security headers, and accepts changes only as JSON, which another site cannot send unasked."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_data = scope["path"].startswith(_DATA_PATHS)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["content-security-policy"] = _DATA_POLICY if is_data else _PAGE_POLICY
                headers["cache-control"] = "no-store" if is_data else "no-cache"
                headers["cross-origin-resource-policy"] = "same-origin"
                headers["referrer-policy"] = "same-origin"
                headers["x-content-type-options"] = "nosniff"
            await send(message)

        refusal = _check_request(scope["method"], scope["path"], Headers(scope=scope)) if is_data else None
        # Messages name an option as a page's control for pages, and as a request's field for programs.
        with option_style(page_style if (b"x-playhead-client", b"page") in scope["headers"] else api_style):
            return await (refusal or self._app)(scope, receive, send_guarded)


def _check_request(method: str, path: str, headers: Headers) -> Response | None:
    reads = method in ("GET", "HEAD")
    follows_link = reads and headers.get("sec-fetch-dest") == "document"
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link:
        return error_reply(403, "Playhead refuses requests made by other web sites. Use its own pages, or a program.")
    types = ("application/x-protobuf", "application/json") if path == "/v1/traces" else ("application/json",)
    if not reads and headers.get("content-type", "").partition(";")[0].strip().lower() not in types:
        return error_reply(415, f"Send this request with the header Content-Type: {' or '.join(types)}.")
    return None


async def _require_strict_json(request: Request) -> None:
    """FastAPI's parser lets through NaN and lone surrogates, which can be neither stored nor sent on."""
    try:
        msgspec.json.decode(await request.body() or b"{}")
    except (ValueError, RecursionError) as error:
        raise PlayheadError(f"The request's body cannot be read: {error}. Send plain JSON in UTF-8.") from None


def _handle_refusal(request: Request, error: PlayheadError) -> Response:
    status = 404 if isinstance(error, RecordNotFound) else 503 if isinstance(error, StoreError) else 400
    return error_reply(status, str(error), error.code)


def _handle_invalid(request: Request, error: RequestValidationError) -> Response:
    # A value that fits no member of a union has a fault for each.
    faults = {tuple(fault["loc"][:2]): fault for fault in reversed(error.errors())}
    return error_reply(400, " ".join(map(describe_fault, list(reversed(faults.values()))[:5])))


def _handle_http_error(request: Request, error: HTTPException) -> Response:
    if isinstance(error, RouteError):  # As opposed to the router's own, when no route fits.
        return error_reply(error.status_code, error.detail)
    root = str(request.base_url).rstrip("/")
    advice = (
        f"Playhead's base URL is {root}/v1 for OpenAI's SDK, {root} for Anthropic's and Gemini's, "
        f"and {root}/p/NAME for another provider. Its own API is described at {root}/reference."
    )
    return error_reply(error.status_code, f"{error.detail}. {advice}")
