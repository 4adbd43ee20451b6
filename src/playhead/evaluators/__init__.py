"""Evaluators: from one call that has been read to its scores. See docs/evaluators.md."""

from playhead.evaluators.checks import parse_check
from playhead.evaluators.definition import Definition, definitions_of, watched_files
from playhead.evaluators.quick import quick_score
from playhead.evaluators.scope import applies
from playhead.evaluators.scores import evaluation_of

__all__ = ["Definition", "applies", "definitions_of", "evaluation_of", "parse_check", "quick_score", "watched_files"]
