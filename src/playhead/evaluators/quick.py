"""The evaluators that run as a record is stored."""

from collections.abc import Callable

from playhead.evaluators import structure, text
from playhead.evaluators.definition import Definition
from playhead.evaluators.refusals import not_refused
from playhead.evaluators.scores import Finding, graded, unknown
from playhead.evaluators.timeouts import Timeouts
from playhead.record import Score
from playhead.wire.reading import ParsedCall

_RULES: dict[str, Callable[[Definition, ParsedCall], Finding]] = {
    "non_empty": text.non_empty,
    "not_truncated": text.not_truncated,
    "not_refused": not_refused,
    "contains": text.contains,
    "regex": text.matches,
    "max_length": text.max_length,
    "no_pii": text.no_pii,
    "json_schema": structure.json_schema,
    "tool_call": structure.tool_call,
    "no_repeated_tool_call": structure.no_repeated_tool_call,
}
_timeouts = Timeouts()


def quick_score(definition: Definition, reading: ParsedCall) -> Score:
    """The score of an evaluator that is not `slow`. Only a failure or an unknown has a reason. Never raises."""
    if resting := _timeouts.resting(definition):
        return resting
    try:
        met, found = _RULES[definition.type](definition, reading)
    except TimeoutError:
        return _timeouts.timed_out(definition)
    except Exception as error:
        return unknown(definition, f"Could not be checked: {error}")
    if met is None:
        return unknown(definition, found)
    if met != definition.negate:
        return Score(name=definition.name, version=definition.version, score=1.0, passed=True)
    return graded(definition, float(met), found)
