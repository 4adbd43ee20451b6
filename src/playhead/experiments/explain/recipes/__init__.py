"""Find the recipe to compare a record's with, list what differs, and build its request under any mix of the two."""

from playhead.experiments.explain.recipes.mix import RecipeDiff
from playhead.experiments.explain.recipes.prompt_diff import RecipeChange
from playhead.experiments.explain.recipes.select import RecipeDiffs, compare_recipes

__all__ = ["RecipeChange", "RecipeDiff", "RecipeDiffs", "compare_recipes"]
