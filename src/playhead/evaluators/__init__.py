"""Evaluators: the rules, functions and judges that score a call. See docs/evaluators.md."""

from playhead.evaluators.builtin import quick_score
from playhead.evaluators.checks import parse_check
from playhead.evaluators.definition import Definition, applies, definitions_of, evaluation_of, watched_files

__all__ = ["Definition", "applies", "definitions_of", "evaluation_of", "parse_check", "quick_score", "watched_files"]
