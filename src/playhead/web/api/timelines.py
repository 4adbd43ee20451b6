"""A session or a trace, turn by turn."""

from fastapi import APIRouter

router = APIRouter(tags=["Timelines"])
