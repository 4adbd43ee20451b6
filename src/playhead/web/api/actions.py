"""Tag a record, promote it, open a case, share it."""

from fastapi import APIRouter

router = APIRouter(tags=["Keeping"])
