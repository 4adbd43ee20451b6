"""A thread: the calls of one run or conversation, as a tree of numbered steps. No bodies are read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

import msgspec

from playhead.errors import RecordNotFound
from playhead.filters import Filter, Term
from playhead.links import CONTINUING, NESTED, REPEATING, Link, LinkKind
from playhead.record import Record
from playhead.store.store import Store, store_or_default
from playhead.text import counted
from playhead.wire import APIS

_GROUPS = ("thread", "session", "trace")


class Step(msgspec.Struct, frozen=True):
    """One call of a thread. `parent` and `consumed_by` are the numbers of other steps."""

    number: int
    record: Record
    """A summary, without the response."""
    parent: int | None = None
    kind: LinkKind = "starts"
    depth: int = 0
    """0 for the main line, and one more inside each sub-agent, summariser or guardrail."""
    consumed_by: int | None = None
    """The step that was given this one's answer, as a tool's result or as a summary."""
    via: str | None = None
    """The tool call that started a sub-agent."""

    @property
    def ended_at(self) -> datetime:
        return self.record.created_at + timedelta(milliseconds=self.record.timing.latency_ms or 0)


def measure_duration(steps: Sequence[Step]) -> float:
    """Milliseconds from the start of the first step to the latest end."""
    return (max(step.ended_at for step in steps) - steps[0].record.created_at) / timedelta(milliseconds=1)


def sum_costs(steps: Sequence[Step]) -> Decimal | None:
    known = [step.record.cost.usd for step in steps if step.record.cost.usd is not None]
    return sum(known, Decimal()) if known else None


class Thread:
    """The steps of a thread, a session or a trace, in the order in which they began."""

    def __init__(self, ref: str, steps: Sequence[Step], through: str | None = None) -> None:
        self.ref, self.steps = ref, list(steps)
        self._by_id = {step.record.id: step for step in steps}
        self._children: dict[int, list[Step]] = defaultdict(list)
        for step in steps:
            if step.parent:
                self._children[step.parent].append(step)
        self._ends = self._find_ends()
        answers = [step for step in steps if not APIS[step.record.api].is_embedding]
        self.finals = [step for step in answers if self._ends[step.number] is step and not step.depth]
        """The steps whose answers went to the user: nothing continues, retries or consumes them."""
        self.final = self._find_final(self._by_id.get(through or ""))
        """The final answer of the branch through the record that was named, or else the latest."""
        self._on_branch = {step.number for step in self.path_to(self.final)}

    def __repr__(self) -> str:
        return f"<Thread {self.ref}: {counted(len(self.steps), 'step')}>"

    @property
    def started_at(self) -> datetime:
        return self.steps[0].record.created_at

    @property
    def duration_ms(self) -> float:
        return measure_duration(self.steps)

    @property
    def cost_usd(self) -> Decimal | None:
        """The sum of the costs that are known, or None if none is. See `unpriced`."""
        return sum_costs(self.steps)

    @property
    def unpriced(self) -> int:
        """How many steps were answered at an unknown cost."""
        return sum(step.record.cost.usd is None and step.record.outcome == "ok" for step in self.steps)

    @property
    def errors(self) -> int:
        return sum(step.record.outcome in ("error", "interrupted") for step in self.steps)

    def find_step(self, name: int | str) -> Step:
        """The step with this number, or with a record whose id begins so."""
        text = str(name).strip().lower()
        if text.isdecimal() and len(text) < 8 and text[0] != "0" and int(text) <= len(self.steps):
            return self.steps[int(text) - 1]
        if text in self._by_id:
            return self._by_id[text]
        # A short number is a step's number, even where an id happens to begin with it.
        is_prefix = len(text) >= 4 or (text and not text.isdecimal())
        found = [step for id, step in self._by_id.items() if is_prefix and id.startswith(text)]
        if len(found) != 1:
            raise RecordNotFound(
                f"{self.ref} has {'several steps' if found else 'no step'} {text[:60]!r}."
                f" Give a number from 1 to {len(self.steps)}, or the id of one of its records.",
                code="step_not_found",
            )
        return found[0]

    def parent(self, step: Step) -> Step | None:
        return self.steps[step.parent - 1] if step.parent else None

    def children(self, step: Step) -> list[Step]:
        return self._children.get(step.number, [])

    def next_step(self, step: Step) -> Step | None:
        """The step that continues this one: on the final answer's branch if one is, or else the latest."""
        following = [child for child in self.children(step) if child.kind in CONTINUING]
        return max(following, key=lambda child: (child.number in self._on_branch, child.number), default=None)

    def path_to(self, step: Step) -> list[Step]:
        """The step's ancestors, oldest first, and then the step."""
        path = [step]
        while parent := self.parent(path[-1]):
            path.append(parent)
        return path[::-1]

    def branch(self, step: Step | None = None) -> list[Step]:
        """The steps whose work led to `step`, by default the final one, in order and with `step` itself.

        They are its ancestors and what those consumed, without attempts that were retried or regenerated.
        """
        consumed = defaultdict(list)
        for each in self.steps:
            consumed[each.consumed_by].append(each)
        seen, used, waiting = set[int](), set[int](), [(step or self.final, True)]
        while waiting:
            each, is_used = waiting.pop()
            if is_used:
                used.add(each.number)
            if each.number not in seen:
                seen.add(each.number)
                waiting += [(source, True) for source in consumed[each.number]]
                if parent := self.parent(each):
                    waiting.append((parent, each.kind not in REPEATING))
        return [self.steps[number - 1] for number in sorted(used)]

    def in_tree_order(self) -> list[Step]:
        """The steps with each sub-agent's own together, below the step that called it."""
        nested: dict[int | None, list[Step]] = defaultdict(list)
        line: dict[int, int | None] = {}
        for step in self.steps:
            above = self.parent(step)
            if above and _resumes(step.kind, above):
                above = self.parent(above)
            line[step.number] = (step.number if step.kind in NESTED else line[above.number]) if above else None
            nested[line[step.number]].append(step)
        ordered, waiting = [], nested[None][::-1]
        while waiting:
            ordered.append(step := waiting.pop())
            for child in reversed(self.children(step)):
                waiting += nested.get(child.number, [])[::-1]
        return ordered

    def _find_ends(self) -> dict[int, Step]:
        """For each step, the latest step that its answer leads to."""
        ends: dict[int, Step] = {}
        for step in reversed(self.steps):
            later = [child.number for child in self.children(step) if child.kind in (*CONTINUING, "retry")]
            if not later:  # The agent may go on from a summary alone.
                summaries = [child.number for child in self.children(step) if child.kind == "summary"]
                later = [number for number in summaries if ends[number].depth <= step.depth]
            reached = [ends[number] for number in (*later, step.consumed_by) if number in ends]
            ends[step.number] = max(reached, key=lambda end: (not end.depth, end.number), default=step)
        return ends

    def _find_final(self, through: Step | None) -> Step:
        while through:
            if not (end := self._ends[through.number]).depth:
                return end
            through = self.parent(through)
        return (self.finals or self.steps)[-1]


def is_group(text: object) -> bool:
    """Whether an ID names several steps: `thread:ID`, `session:S` or `trace:T`."""
    return isinstance(text, str) and text.strip().lower().startswith(tuple(f"{by}:" for by in _GROUPS))


def thread(id: Record | str = "last", *, store: Store | None = None) -> Thread:
    """The thread of a record, or the steps that `thread:ID`, `session:S` or `trace:T` names."""
    with store_or_default(store) as opened:
        return load_thread(opened, id if isinstance(id, str) else id.id)


def load_thread(store: Store, ref: str) -> Thread:
    """The steps that `ref` names. A record's id alone stands for its thread."""
    by, _, name = ref.strip().partition(":") if is_group(ref) else ("thread", "", ref)
    by, through = by.lower(), None
    if not name:
        raise RecordNotFound(f"Nothing follows {by}:. `playhead ls --threads` lists the threads.")
    if by == "thread":
        record = store.get(name)
        name = through = record.id
        records = _find(store, by, name) or [record]
    else:
        records = _find(store, by, name.lower() if by == "trace" else name)
    if not records:
        raise RecordNotFound(f"No call has the {by} {name[:60]!r}. The filter {by}:* lists those that have one.")
    links = store.links([record.id for record in records])
    return Thread(f"{by}:{name}", number_steps(records, links), through)


def number_steps(records: Iterable[Record], links: Mapping[str, Link]) -> list[Step]:
    """Make steps of records, which are oldest first. A link to a record that is not among them is left out."""
    records = list(records)
    numbers: dict[str | None, int] = {record.id: number for number, record in enumerate(records, 1)}
    steps: list[Step] = []
    for number, record in enumerate(records, 1):
        link = links.get(record.id)
        if link is None:
            steps.append(Step(number, record))
            continue
        parent, kind = numbers.get(link.parent), link.kind
        if parent is None or parent >= number:
            parent, kind = None, kind if kind in NESTED else "starts"
        above = steps[parent - 1] if parent else None
        depth = (above.depth - _resumes(kind, above) if above else 0) + (kind in NESTED)
        steps.append(Step(number, record, parent, kind, depth, numbers.get(link.consumed_by), link.via))
    return steps


def _resumes(kind: LinkKind, parent: Step) -> bool:
    """Whether a step goes on from a summary alone, and so is back on the line that was summarised."""
    return parent.kind == "summary" and kind in CONTINUING


def _find(store: Store, by: str, name: str) -> list[Record]:
    """Oldest first. A filter takes a `*` in a session's name for a pattern, which other sessions may fit."""
    found = store.find(Filter((Term(by, "=", name),)), summary=True)
    return [record for record in found if by != "session" or record.session == name][::-1]
