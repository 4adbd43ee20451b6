"""Figures over time, read from the rollups."""

from playhead.store.series.figures import Series, series
from playhead.store.series.splits import Split
from playhead.store.series.window import Range

__all__ = ["Range", "Series", "Split", "series"]
