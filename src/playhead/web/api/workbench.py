"""Replay with edits, and save a prompt."""

from fastapi import APIRouter

router = APIRouter(tags=["Workbench"])
