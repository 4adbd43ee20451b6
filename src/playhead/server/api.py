"""The JSON API."""

from importlib.metadata import version
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from playhead.encoding import to_json
from playhead.errors import PlayheadError, RecordNotFound, StoreError
from playhead.ingest.store import Store

# Recorded bytes are untrusted: a browser must never take them for a page.
_INERT = {"x-content-type-options": "nosniff", "content-security-policy": "default-src 'none'; sandbox"}


def create_api(store: Store) -> FastAPI:
    api = FastAPI(
        title="Playhead", version=version("playhead"), openapi_url="/api/openapi.json", docs_url=None, redoc_url=None
    )

    @api.get("/api/records")
    def list_records(
        filter: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 50, before: str | None = None
    ) -> Response:
        """Summaries, newest first. For the next page, pass `next` as `before`."""
        found = list(store.find(filter, limit=limit + 1, summary=True, before=before))
        records = [record.to_dict(summary=True) for record in found[:limit]]
        return _json({"records": records, "next": records[-1]["id"] if len(found) > limit else None})

    @api.get("/api/records/{record_id}")
    def get_record(record_id: str) -> Response:
        """One record, by id, unique prefix or `last`."""
        return _json(store.get(record_id))

    @api.get("/api/records/{record_id}/request")
    def get_request(record_id: str) -> Response:
        """The exact bytes sent to the provider."""
        return Response(store.request(record_id), media_type="application/octet-stream", headers=_INERT)

    @api.get("/api/records/{record_id}/response")
    def get_response(record_id: str) -> Response:
        """The exact bytes that the provider sent, without their content coding."""
        return Response(store.response(record_id), media_type="application/octet-stream", headers=_INERT)

    @api.exception_handler(PlayheadError)
    def refused(request: Request, error: PlayheadError) -> Response:
        status = 404 if isinstance(error, RecordNotFound) else 503 if isinstance(error, StoreError) else 400
        return _error(status, str(error))

    @api.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        return _error(400, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()))

    @api.exception_handler(HTTPException)
    def no_such_path(request: Request, error: HTTPException) -> Response:
        root = str(request.base_url).rstrip("/")
        advice = (
            f"Playhead's base URL is {root}/v1 for OpenAI's SDK, {root} for Anthropic's and Gemini's, "
            f"and {root}/p/NAME for another provider. Records are under /api/records."
        )
        return _error(error.status_code, f"{error.detail}. {advice}")

    return api


def _json(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, _INERT, "application/json")


def _error(status: int, message: str) -> Response:
    return _json({"error": {"message": message}}, status)
