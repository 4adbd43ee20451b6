"""Where two runs parted: their steps side by side, and the first thing that went differently."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import zip_longest
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from playhead.conversation import Reasoning
from playhead.errors import PlayheadError, RecordNotFound
from playhead.experiments.comparison_text import describe_parts, describe_recipe
from playhead.experiments.results import Change, DiffSpan
from playhead.experiments.text_diff import align, json_changes, word_diff
from playhead.store.store import Store
from playhead.text import short_id
from playhead.threads.content import StepContent, read_steps
from playhead.threads.history import whole_call
from playhead.threads.thread import Step, Thread, load_thread, measure_duration, number_steps, sum_costs
from playhead.wire.provenance import HISTORY_PARAMS

StepPart = Literal["input", "answer", "tool_result"]
_PARTS: tuple[StepPart, ...] = ("input", "answer", "tool_result")
_OF_ONE_RUN = (*HISTORY_PARAMS, "prompt_cache_key", "stream_options")


class StepPair(msgspec.Struct, frozen=True):
    """The numbers of a step in each thread. One is None where only the other thread took the step."""

    a: int | None
    b: int | None
    differs: tuple[StepPart, ...] = ()


class Parting(msgspec.Struct, frozen=True):
    """The first thing that went differently. `part` is `step` where only one thread took the step."""

    a: int | None
    b: int | None
    records: tuple[str | None, str | None]
    part: StepPart | Literal["step"]
    words: tuple[DiffSpan, ...]


class RecipeChange(msgspec.Struct, frozen=True):
    """A difference in how steps were made, at the first pair of steps that has it."""

    a: int
    b: int
    changes: tuple[Change, ...]


class ThreadDifference(msgspec.Struct, frozen=True, kw_only=True):
    """What differs between two threads. `parted` is None if both were told the same and did the same."""

    a: str
    b: str
    parted: Parting | None
    steps: tuple[StepPair, ...]
    recipes: tuple[RecipeChange, ...]
    answer: tuple[DiffSpan, ...]
    """From the first thread's final answer to the second's."""
    costs_usd: tuple[Decimal | None, Decimal | None]
    durations_ms: tuple[float, float]
    """Beside a fork, these and the costs count only the steps from the fork's first."""


class _Said(NamedTuple):
    """A step in words, without the ids that differ from run to run."""

    step: Step
    texts: tuple[str, str, str]
    """One for each of `_PARTS`."""
    role: tuple[object, ...]
    """What is equal for steps that do the same job."""
    results_at: int


def diff_threads(store: Store, a: str, b: str) -> ThreadDifference:
    """Compare the steps that led to each final answer. Failed attempts and the order of parallel work do not count."""
    return compare_runs(store, *load_runs(store, a, b))


def load_runs(store: Store, a: str, b: str) -> tuple[Thread, Thread]:
    """Two threads. One that is a fork of the other comes with the rest of that fork."""
    first, second = load_thread(store, a), load_thread(store, b)
    return _join_fork(store, first, second), _join_fork(store, second, first)


def _join_fork(store: Store, thread: Thread, original: Thread) -> Thread:
    """A fork from inside a sub-agent is several threads, since the step that joins them was only played back.

    Each of a fork's calls has the earlier ones among its sources.
    """
    if not _find_forked(original, thread):
        return thread
    depths: dict[str | None, int] = {step.record.id: step.depth for step in original.steps}
    records = {step.record.id: step.record for step in thread.steps}
    for id in store.exchange(thread.steps[-1].record.id).origin.sources:
        with suppress(RecordNotFound):
            if id not in records and id not in depths and (source := store.get(id)).replay_of in depths:
                records[id] = source
    if len(records) == len(thread.steps) and not depths[thread.steps[0].record.replay_of]:
        return thread
    steps = number_steps(sorted(records.values(), key=lambda record: record.created_at), store.links(list(records)))
    shifts: dict[int, int] = {}
    for step in steps:
        own = depths.get(step.record.replay_of, step.depth) - step.depth
        shifts[step.number] = shifts[step.parent] if step.parent else own
    joined = [replace(step, depth=step.depth + shifts[step.number]) for step in steps]
    return Thread(thread.ref, joined, thread.final.record.id)


def compare_runs(store: Store, first: Thread, second: Thread) -> ThreadDifference:
    pairs = _pair(_read(store, first, second), _read(store, second, first))
    finals = [_describe_answer(next(read_steps(store, each, [each.final]))) for each in (first, second)]
    old_steps, new_steps = _list_since_fork(first, second), _list_since_fork(second, first)
    return ThreadDifference(
        a=first.ref,
        b=second.ref,
        parted=_find_parting(pairs),
        steps=tuple(StepPair(_number(old), _number(new), _list_differing(old, new)) for old, new in pairs),
        recipes=tuple(_compare_recipes(store, pairs)),
        answer=word_diff(*finals),
        costs_usd=(sum_costs(old_steps), sum_costs(new_steps)),
        durations_ms=(measure_duration(old_steps), measure_duration(new_steps)),
    )


_Pair = tuple[_Said | None, _Said | None]


def _find_forked(thread: Thread, other: Thread) -> Step | None:
    """The step from which the other thread is a fork of this one."""
    return next((step for step in thread.steps if step.record.id == other.steps[0].record.replay_of), None)


def _list_since_fork(thread: Thread, other: Thread) -> list[Step]:
    forked = _find_forked(thread, other)
    return [step for step in thread.steps if not forked or step.number >= forked.number]


def _read(store: Store, thread: Thread, other: Thread) -> list[_Said]:
    """The steps to compare. Where one thread is a fork of the other, those before the fork are common to both."""
    used = {step.number for step in thread.branch()}
    for step in thread.steps:
        if step.depth and step.record.outcome == "ok" and (step.parent is None or step.parent in used):
            used.add(step.number)
    forked, is_fork = _find_forked(thread, other), _find_forked(other, thread) is not None
    start = forked or thread.steps[0]
    steps = [step for step in thread.in_tree_order() if step.number in used and step.number >= start.number]
    for step in steps:
        if step.record.capture != "everything":
            raise PlayheadError(
                f"Only the metadata of {short_id(step.record.id)}, step {step.number} of {thread.ref}, was kept, so"
                " the threads cannot be compared. `playhead show` gives their figures."
            )
    # A step of a fork that continues no other shows its whole request, and so must the step that it replays.
    fork = other if forked else thread if is_fork else None
    firsts = [step.record for step in fork.steps if not step.parent] if fork else []
    whole = {record.replay_of if forked else record.id for record in firsts}
    said = []
    for content in read_steps(store, thread, steps):
        step, messages = content.step, content.messages
        if step.record.id in whole:
            messages = whole_call(store, store.reading(step.record.id)).conversation.messages
        asked = "\n".join(describe_parts(each.parts) for each in messages if each.role != "system")
        results = sorted(f"{each.call.name}: {describe_parts((each.result,))}" for each in content.tools if each.result)
        names = sorted(each.call.name for each in content.tools)
        results_at = max((each.result_step or 0 for each in content.tools), default=0)
        said.append(
            _Said(step, (asked, _describe_answer(content), "\n".join(results)), (step.depth, *names), results_at)
        )
    return said


def _describe_answer(content: StepContent) -> str:
    record = content.step.record
    said = describe_parts(tuple(part for part in content.answer.parts if not isinstance(part, Reasoning))).strip()
    return said if record.outcome == "ok" else f"({record.error_code or record.outcome}) {said}".strip()


def _pair(old: list[_Said], new: list[_Said]) -> list[_Pair]:
    """Pair the steps in order, by their jobs. Work on the side is paired by its content first, wherever it stands."""
    aside: dict[object, deque[_Said]] = defaultdict(deque)
    for each in new:
        if each.step.depth:
            aside[each.texts].append(each)
    pairs: list[_Pair] = [(each, aside[each.texts].popleft()) for each in old if each.step.depth and aside[each.texts]]
    taken = {id(each) for pair in pairs for each in pair}
    old, new = ([each for each in side if id(each) not in taken] for side in (old, new))
    for depth in {each.step.depth for each in (*old, *new)}:
        pairs += _pair_in_order(*([each for each in side if each.step.depth == depth] for side in (old, new)))
    # A step that only the second thread took goes after the pair that came before it there.
    place, places = 0, {}
    for ours, theirs in sorted((pair for pair in pairs if pair[1]), key=lambda pair: _number(pair[1]) or 0):
        places[id(theirs)] = place = _number(ours) or place
    return sorted(pairs, key=lambda pair: (_number(pair[0]) or places[id(pair[1])], not pair[0], _number(pair[1]) or 0))


def _pair_in_order(old: list[_Said], new: list[_Said]) -> Iterator[_Pair]:
    """Up to the first step that differs the threads go side by side. After it, steps with the same job are paired."""
    differing = (at for at, (ours, theirs) in enumerate(zip(old, new, strict=False)) if ours.texts != theirs.texts)
    head = next(differing, len(old)) + 1
    yield from zip_longest(old[:head], new[:head])
    old, new = old[head:], new[head:]
    for block in align([each.role for each in old], [each.role for each in new]):
        yield from zip_longest([old[at] for at in block.old], [new[at] for at in block.new])


def _number(said: _Said | None) -> int | None:
    return said.step.number if said else None


def _list_differing(old: _Said | None, new: _Said | None) -> tuple[StepPart, ...]:
    if not (old and new):
        return ()
    return tuple(part for part, ours, theirs in zip(_PARTS, old.texts, new.texts, strict=True) if ours != theirs)


def _find_parting(pairs: Sequence[_Pair]) -> Parting | None:
    """A tool's result counts from when it was sent back, so a difference inside a sub-agent comes before it."""
    places = {_number(old): place for place, (old, _) in enumerate(pairs)}
    found: list[tuple[float, int, StepPart | Literal["step"]]] = []
    for place, (old, new) in enumerate(pairs):
        if not (old and new):
            found.append((place, place, "step"))
        elif parts := _list_differing(old, new):
            is_late = parts[0] == "tool_result" and old.results_at in places
            found.append((places[old.results_at] - 0.5 if is_late else place, place, parts[0]))
    if not found:
        return None
    _, place, part = min(found)
    old, new = pairs[place]
    at = _PARTS.index("answer" if part == "step" else part)
    words = word_diff(old.texts[at] if old else "", new.texts[at] if new else "")
    ids = (old.step.record.id if old else None, new.step.record.id if new else None)
    return Parting(_number(old), _number(new), ids, part, words)


def _compare_recipes(store: Store, pairs: Iterable[_Pair]) -> Iterator[RecipeChange]:
    """Only up to the first step whose job differs, after which the threads may be with different agents."""
    seen = set[bytes]()
    for old, new in pairs:
        if not (old and new):
            return
        changes = json_changes(*(_read_recipe(store, each.step) for each in (old, new)))
        if fresh := tuple(change for change in changes if msgspec.json.encode(change) not in seen):
            seen.update(map(msgspec.json.encode, fresh))
            yield RecipeChange(old.step.number, new.step.number, fresh)
        if old.role != new.role:
            return


def _read_recipe(store: Store, step: Step) -> dict[str, object]:
    conversation, _, record = store.reading(step.record.id)
    params = {name: value for name, value in conversation.params.items() if name not in _OF_ONE_RUN}
    return describe_recipe(record, conversation) | {"params": params, "system": conversation.system}
