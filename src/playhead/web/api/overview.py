"""Figures over time."""

from fastapi import APIRouter

router = APIRouter(tags=["Overview"])
