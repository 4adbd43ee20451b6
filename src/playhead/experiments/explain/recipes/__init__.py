"""Find the recipe to compare a record's with, list what differs, and build its request under any mix of the two."""

from playhead.experiments.explain.recipes.choosing import Contrasts, contrasts
from playhead.experiments.explain.recipes.contrast import Contrast
from playhead.experiments.explain.recipes.parts import Part

__all__ = ["Contrast", "Contrasts", "Part", "contrasts"]
