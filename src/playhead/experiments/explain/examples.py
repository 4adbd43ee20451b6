"""Whether an example answer of an explanation belongs to the question under study."""

from playhead.errors import RecordNotFound
from playhead.experiments.explain.results import Explanation
from playhead.store.store import Store
from playhead.text import clipped
from playhead.threads.history import whole_call
from playhead.wire.parse import ParsedCall


def find_other_question(store: Store, call: ParsedCall, result: Explanation) -> str | None:
    """The question that a call answers, unless the record under study asked the same, apart from the triggers.

    In a thread, that record is the step whose request was tried, which may be a sub-agent's.
    """
    question = whole_call(store, call).conversation.last_question
    try:
        asked = whole_call(store, store.reading(_find_studied(store, result))).conversation.last_question
    except RecordNotFound:
        asked = None
    texts = ["".join((each or "").split()) for each in (question, asked)]
    for trigger in result.triggers:
        texts = [text.replace("".join(trigger.text.split()), "") for text in texts]
    return None if texts[0] == texts[1] else clipped(question or "", 2000) or None


def _find_studied(store: Store, result: Explanation) -> str:
    if not result.thread:
        return result.record
    if result.bad_answer:  # It is that step's own answer, or a replay of it.
        return store.get(result.bad_answer).replay_of or result.bad_answer
    return result.step.record if result.step else result.record
