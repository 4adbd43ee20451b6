"""Find the step that put a passage into a later step's request."""

from playhead.conversation import Answer
from playhead.experiments.explain.passages import Passage
from playhead.experiments.explain.results import BlamedStep
from playhead.experiments.explain.triggers import holds
from playhead.store.store import Store
from playhead.threads.content import StepContent, read_steps
from playhead.threads.history import load_history
from playhead.threads.thread import Step, Thread
from playhead.wire import APIS
from playhead.wire.editing import LocatedRequest
from playhead.wire.json_values import unescape_json


def find_source(store: Store, thread: Thread, step: Step, passage: Passage) -> BlamedStep | None:
    """The step that wrote the passage, or whose tool call got it. None if it came from the user or the application."""
    if passage.is_missing:
        return None
    earlier = list(read_steps(store, thread, thread.branch(step)[:-1]))
    text, body = unescape_json(passage.text), load_history(store, step.record.id).exchange.request
    request = LocatedRequest(APIS[step.record.api], body)
    # The same words may be in several results, and only the one that was tested is at fault.
    owner = next((each for each in request.parts if each.call_id and each.where in passage.group), None)
    is_result = passage.role == "tool" or bool(owner and owner.kind == "tool_result")
    for content in earlier if is_result else ():
        for tool in content.tools:
            is_same = not (owner and tool.call.id) or tool.call.id == (owner and owner.call_id)
            if tool.result and is_same and (passage.kind == "media" or holds(tool.result.parts, text)):
                consumed = [each for each in earlier if each.step.consumed_by == tool.result_step]
                return _find_writer(consumed, text) or _name(content.step, is_result=True)
    if owner:
        earlier = [each for each in earlier if owner.call_id in [tool.call.id for tool in each.tools]] or earlier
    elif passage.role != "assistant":
        # A user's or a system message may quote a summary, or a sub-agent's task. Any other step only echoed it.
        callers = {each.parent for each in thread.path_to(step) if each.kind in ("subagent", "handoff")}
        earlier = [each for each in earlier if each.step.consumed_by or each.step.number in callers]
    return _find_writer(earlier, text)


def _find_writer(steps: list[StepContent], text: str) -> BlamedStep | None:
    return next((_name(each.step) for each in steps if _says(each.answer, text)), None)


def _says(answer: Answer, text: str) -> bool:
    return holds(answer.parts, text) or holds(answer.parts, text.replace('": ', '":'))


def _name(step: Step, *, is_result: bool = False) -> BlamedStep:
    return BlamedStep(number=step.number, record=step.record.id, part="tool_result" if is_result else "answer")
