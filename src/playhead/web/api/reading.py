"""A record as a page shows it."""

from fastapi import APIRouter

router = APIRouter(tags=["Reading"])
