"""Find the tool arguments and JSON fields that the new recipe fills in differently from the old one.

Each replay is compared with the recorded answer, field by field. A field that varies anyway, such as an id, differs
as often under the old recipe as under the new one, and so raises no alarm.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from playhead.conversation import Answer, ToolCall
from playhead.evaluators.judge import written
from playhead.experiments.stats import binomial_cdf
from playhead.wire.json_values import parse
from playhead.wire.parse import ParsedCall

_ANSWER = "answer"
_FREE_TEXT_WORDS = 6
_FREE_TEXT_CHARACTERS = 20
"""For scripts that are written without spaces."""
_EXPLAINS_GAIN = 0.9
"""A field is the fix itself if it changes in this share of the pairs whose score rose."""

FieldMatches = dict[str, tuple[bool, bool]]
"""For each field, whether the old and the new answer have the recorded value."""
_Fields = dict[str, list[tuple[Any, ...]]]
"""For each field, its values in each call of its tool. A field inside a list has several."""


class FieldCount(NamedTuple):
    """How one field fared. `losses` are the places of the pairs in which only the new answer differs."""

    name: str
    pairs: int
    old_differs: int
    new_differs: int
    losses: list[int]
    gains: int
    is_fix: bool
    """Whether it changes just where the score rises, so that an evaluator vouches for its new values."""


def match_fields(recorded: ParsedCall, old: ParsedCall, new: ParsedCall) -> FieldMatches:
    """Compare the fields of the tools that all three answers call, and of the recorded answer if it is JSON."""
    if any(each.record.outcome != "ok" for each in (recorded, old, new)):
        return {}
    own, before, after = (_read_documents(each.answer) for each in (recorded, old, new))
    matches = {}
    for name in own:
        if name != _ANSWER and not (name in before and name in after):
            continue
        sides = [_collect_fields(name, documents.get(name, [])) for documents in (own, before, after)]
        for field in sorted({field for side in sides for field in side}):
            values = [side.get(field, []) for side in sides]
            if not _is_free_text(values, recorded):
                wanted, *given = map(Counter, values)
                matches[field] = given[0] == wanted, given[1] == wanted
            elif values[0]:
                matches[field] = bool(values[1]), bool(values[2])
    return matches


def find_changed_fields(
    pairs: Sequence[FieldMatches], rose: Sequence[bool], level: float
) -> tuple[list[FieldCount], list[FieldCount]]:
    """Return the fields that clearly changed, and those that may have, each with the most changed first.

    `rose` says for each pair whether its score did. `level` is the chance of a false alarm.
    """
    counts = sorted(_count_fields(pairs, rose), key=lambda each: (each.gains - len(each.losses), each.name))
    # A field with too few differences for any alarm cannot raise a false one.
    tests = 1 + sum(0.5 ** (len(each.losses) + each.gains) < level for each in counts)

    def is_clear(losses: int, gains: int) -> bool:
        return losses > gains and _compute_sign_test(losses, gains) < level / tests

    changed = [each for each in counts if is_clear(len(each.losses), each.gains)]
    if all(each.is_fix for each in changed):
        # Changes that are spread over many fields show only in the pairs as wholes.
        others = {each.name for each in counts if not each.is_fix}
        net = [sum(old - new for name, (old, new) in pair.items() if name in others) for pair in pairs]
        if is_clear(sum(each > 0 for each in net), sum(each < 0 for each in net)):
            changed += [each for each in counts if not each.is_fix and len(each.losses) > each.gains]
    suspected = [each for each in counts if not each.is_fix and len(each.losses) > max(3 * each.gains, 1)]
    return changed, suspected


def _compute_sign_test(losses: int, gains: int) -> float:
    # Beyond this many trials, the binomial coefficients pass what a float holds. Fewer only make the test cautious.
    scale = min(1, 1000 / (losses + gains))
    return binomial_cdf(round(gains * scale), round((losses + gains) * scale), 0.5)


def _count_fields(pairs: Sequence[FieldMatches], rose: Sequence[bool]) -> Iterator[FieldCount]:
    by_field: dict[str, dict[int, tuple[bool, bool]]] = defaultdict(dict)
    for place, pair in enumerate(pairs):
        for name, both in pair.items():
            by_field[name][place] = both
    for name, seen in by_field.items():
        losses = [place for place, (old, new) in seen.items() if old and not new]
        rises, vouched = sum(rose[place] for place in seen), sum(rose[place] for place in losses)
        yield FieldCount(
            name,
            pairs=len(seen),
            old_differs=sum(not old for old, _ in seen.values()),
            new_differs=sum(not new for _, new in seen.values()),
            losses=losses,
            gains=sum(new and not old for old, new in seen.values()),
            is_fix=vouched >= _EXPLAINS_GAIN * max(rises, len(losses), 1),
        )


def _read_documents(answer: Answer) -> dict[str, list[Any]]:
    """The arguments of each call, by the tool's name, and the answer itself if it is a JSON object or list."""
    documents = defaultdict(list)
    for part in answer.parts:
        if isinstance(part, ToolCall):
            documents[part.name].append(part.arguments)
    if isinstance(value := parse(answer.text.strip().strip("`").removeprefix("json")), dict | list):
        documents[_ANSWER].append(value)
    return documents


def _collect_fields(name: str, documents: list[Any]) -> _Fields:
    fields: _Fields = defaultdict(list)
    for document in documents:
        values = defaultdict(list)
        for field, value in _list_leaves(name, document):
            # Python holds True equal to 1, and JSON does not.
            values[field].append((value,) if isinstance(value, bool) else value)
        for field, found in values.items():
            fields[field].append(tuple(found))
    return fields


def _list_leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each value with its path. Null is the same as absent, since a strict schema writes one for the other."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _list_leaves(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _list_leaves(f"{path}[]", inner)
    elif value is not None and value != "":
        yield path, value


def _is_free_text(sides: list[list[tuple[Any, ...]]], recorded: ParsedCall) -> bool:
    """Whether a field holds a sentence in the model's own words, which another recipe may put differently."""
    values = sides[0] or [call for side in sides for call in side]
    texts = [value for call in values for value in call if isinstance(value, str) and _is_sentence(value)]
    if not texts:
        return False
    request = "\n".join(written(message.parts) for message in recorded.conversation.messages)
    return any(text not in request for text in texts)


def _is_sentence(text: str) -> bool:
    return len(text.split()) >= _FREE_TEXT_WORDS or sum(not each.isascii() for each in text) >= _FREE_TEXT_CHARACTERS
