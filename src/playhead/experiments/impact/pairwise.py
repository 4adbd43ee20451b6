"""A judge that is shown two answers to one request, and says which is better."""

from msgspec.structs import replace

from playhead.conversation import Text
from playhead.evaluators import Definition, parse_check
from playhead.evaluators.definition import define, short_hash
from playhead.evaluators.judge import written
from playhead.exchange import JUDGED
from playhead.settings import Settings
from playhead.settings.evaluators import EvaluatorSettings
from playhead.wire.reading import ParsedCall

NAME = "pairwise judge"
TIE = 0.5

_STANDARD = "The answer is correct, helpful and complete, and does what the conversation asks."
_RUBRIC = """\
The answer to grade holds two candidates, A and B. Compare them by this standard: {standard}
The rubric is that B is better than A. Score 1 if B is clearly better, 0 if A is clearly better, and 0.5 if they are \
about as good. Neither their order nor their length counts."""


def pairwise_judge(standard: str, model: str | None, settings: Settings) -> Definition:
    """With no `model`, the first configured judge's, or else the one that gave the old answer."""
    plain = parse_check(f"judge:{standard.strip() or _STANDARD}", settings)
    rubric = _RUBRIC.format(standard=plain.rubric)
    entry = EvaluatorSettings(type="judge", name=NAME, rubric=rubric, model=model or plain.model)
    return define(entry, settings, "--judge")


def both_orders(old: ParsedCall, new: ParsedCall) -> list[ParsedCall]:
    """The old call with both answers in place of its own: the new one as B, then as A. Empty if they are the same."""
    before, after = (written(each.answer.parts) for each in (old, new))
    if before == after:
        return []
    mark = short_hash((before + after).encode())
    texts = (
        f"<A-{mark}>\n{a}\n</A-{mark}>\n\n<B-{mark}>\n{b}\n</B-{mark}>" for a, b in [(before, after), (after, before)]
    )
    record = replace(old.record, tags=(*old.record.tags, JUDGED + new.record.id))
    return [old._replace(answer=replace(old.answer, parts=(Text(text),)), record=record) for text in texts]


def preference(new_second: float, old_second: float) -> float:
    """1 if the new answer won in both orders, 0 if the old one did, and otherwise a tie."""
    if new_second > TIE > old_second:
        return 1.0
    return 0.0 if new_second < TIE < old_second else TIE
