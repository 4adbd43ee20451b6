"""Start, watch and cancel experiments."""

from fastapi import APIRouter

router = APIRouter(tags=["Experiments"])
