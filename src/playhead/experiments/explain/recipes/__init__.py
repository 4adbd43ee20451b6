"""Find the recipe to compare a record's with, list what differs, and build its request under any mix of the two."""

from playhead.experiments.explain.recipes.choosing import RecipeDiffs, contrasts
from playhead.experiments.explain.recipes.contrast import RecipeDiff
from playhead.experiments.explain.recipes.parts import RecipeChange

__all__ = ["RecipeChange", "RecipeDiff", "RecipeDiffs", "contrasts"]
