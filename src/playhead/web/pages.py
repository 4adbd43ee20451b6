"""The pages are one document, whose script draws the view that the URL names."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

_STATIC = Path(__file__).with_name("static")
_PATHS = ("/", "/records", "/experiments", "/reference")
_FOLDERS = ("records", "sessions", "traces", "experiments")


def add_to(app: FastAPI) -> None:
    # The Windows registry often says text/plain, which a browser refuses for a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=_STATIC))
    for path in (*_PATHS, *(f"/{folder}/{{rest:path}}" for folder in _FOLDERS)):
        app.router.add_route(path, lambda _: FileResponse(_STATIC / "index.html"), include_in_schema=False)
    for path in ("/api", "/api/docs", "/docs"):
        app.router.add_route(path, lambda _: RedirectResponse("/reference"), include_in_schema=False)
