"""Works out threads from the clues in calls, which may come in any order. A link that is in doubt is left unmade.

Each step is filed under keys: what it answered, what it asked, and the answers that it awaits. A new step is placed
by the steps that share a key with it, and those whose place it may change are placed again.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, Protocol

import msgspec

from playhead.links import CONTINUING, NESTED, REPEATING, Link, LinkKind
from playhead.wire.clues import Clues, Reference, read_clues
from playhead.wire.parse import ParsedCall

ANSWERS, AWAITS, ASKS, REQUEST_ID = range(4)
NEIGHBOURS = 64
"""How many of the steps under one key are weighed, the nearest in time first."""
_MAX_CHILDREN = 500
_MAX_ATTEMPTS = 16
"""How many attempts at one request form a chain. Any further ones hang from the last of those."""
_SECOND = 1_000_000
SOON = 120 * _SECOND
"""The longest wait before a retry, a hand-off or a sub-agent begins."""
_TOOL_TIME = 600 * _SECOND
_BACKOFF = 30 * _SECOND
"""The longest wait before a retry that nothing but its words marks as one."""
_BESIDE = 2 * _SECOND
_SLACK = _SECOND // 5
"""A caller may have its answer, and go on, a moment before the call's record ends."""
_GOES_ON = ("continues", "handoff", "retry")
_SAME_AGENT = (*_GOES_ON, "regenerates")
_start = attrgetter("clues.start")


class Node(msgspec.Struct, array_like=True, gc=False, eq=False):
    """A step with its links. Steps are named by number."""

    number: int
    clues: Clues
    root: int | None = None
    """None for the root itself."""
    parent: int | None = None
    kind: LinkKind = "starts"
    via: str | None = None
    consumed_by: int | None = None
    is_adopted: bool = False
    """Its link comes from the step that consumed its work."""
    is_aside: bool = False
    """It is part of a sub-agent, a summariser or a guardrail."""
    children: dict[int, tuple[LinkKind, int]] = {}
    """The kind and the start of each."""
    awaits: tuple[int, ...] = ()
    is_tool_result: bool = False
    """It ends the work of a sub-agent, even if it is not known for which of several callers."""

    @property
    def is_final(self) -> bool:
        if self.is_aside or self.is_tool_result or self.consumed_by is not None:
            return False
        for kind, _ in self.children.values():  # noqa: SIM110
            if kind in _GOES_ON or kind == "summary":
                return False
        return True

    def was_open(self, step: "Node") -> bool:
        """Whether nothing else had gone on from here when a step began."""
        others = (child for number, child in self.children.items() if number != step.number)
        return not any(kind in _GOES_ON and start <= step.clues.start for kind, start in others)


class Stored(Protocol):
    """The steps that were linked before."""

    def find(self, keys: Mapping[int, int]) -> Iterable[tuple[int, int]]:
        """Each key with the number of a step under it. Of many, those near the time that `keys` gives."""

    def load(self, numbers: Collection[int]) -> Iterable[Node]: ...


class _Place(NamedTuple):
    parent: Node
    kind: LinkKind
    via: str | None = None


def make_key(digest: int, role: int, is_replay: bool = False) -> int:
    """Replays have keys of their own, so they never join live traffic."""
    return digest << 3 | is_replay << 2 | role


def list_keys(node: Node) -> set[int]:
    """The keys that a step is filed under."""
    clues = node.clues
    scope = clues.is_replay << 2
    keys = set()
    for each in clues.answers:
        keys.add(each << 3 | scope)
    if clues.response_id:
        keys.add(clues.response_id << 3 | scope)
    if clues.conversation:
        keys.add(clues.conversation << 3 | scope)
    if clues.question:
        keys.add(clues.question << 3 | scope | ASKS)
    if clues.request_id:
        keys.add(clues.request_id << 3 | scope | REQUEST_ID)
    if clues.hands_off or clues.tasks:
        keys.update([each << 3 | scope | ASKS for each in (clues.hands_off, *dict(clues.tasks)) if each])
    elif clues.names_summary and not clues.calls_tools:
        keys.update([each << 3 | scope | ASKS for each in clues.answers])
    if node.awaits:
        keys.update([each << 3 | scope | AWAITS for each in node.awaits])
    return keys


def link_calls(calls: Sequence[ParsedCall]) -> list[Link]:
    """The link of each of these calls, among themselves."""
    linker = Linker()
    linker.add(nodes := [Node(number, read_clues(call)) for number, call in enumerate(calls)])
    ids = {number: call.record.id for number, call in enumerate(calls)}
    return [make_link(node, ids, ids[node.number if node.root is None else node.root]) for node in nodes]


def make_link(node: Node, ids: Mapping[int, str], thread: str) -> Link:
    return Link(
        record=ids[node.number],
        thread=thread,
        parent=None if node.parent is None else ids.get(node.parent),
        kind=node.kind,
        via=node.via,
        consumed_by=None if node.consumed_by is None else ids.get(node.consumed_by),
        is_final=node.is_final,
    )


class Linker:
    """Links one batch of steps. Afterwards `changed` has every step to be saved, and `keys` what to file."""

    def __init__(self, stored: Stored | None = None) -> None:
        self.changed: dict[int, Node] = {}
        self.keys: list[tuple[int, int, int]] = []
        """Each new key, with the start and the number of its step."""
        self._stored = stored
        self._nodes: dict[int, Node | None] = {}
        self._filed: dict[int, list[Node]] = {}
        self._fetched: set[int] = set()
        self._queue: list[tuple[int, int]] = []
        self._queued: set[int] = set()
        self._unrelated: dict[int, bool] = {}

    def add(self, nodes: Iterable[Node]) -> None:
        filed, keys, wanted = self._filed, self.keys, dict[int, int]()
        for node in sorted(nodes, key=_start):
            clues, number = node.clues, node.number
            self._nodes[number] = self.changed[number] = node
            start = clues.start
            for key in list_keys(node):
                keys.append((key, start, number))
                if key in filed:
                    filed[key].append(node)
                else:
                    filed[key] = [node]
                if not key & 1:
                    wanted.setdefault(key if key & ASKS else key | AWAITS, start)
            if not clues.opens or clues.references or clues.conversation or clues.quotes or clues.is_verdict:
                self._queued.add(number)
                for each in _list_likely(clues):
                    wanted.setdefault(each << 3 | clues.is_replay << 2, start)
        self._fetch(wanted)
        # Only a question that several steps share, or an answer that one awaits, can change another step's place.
        shared = {key for key, steps in filed.items() if key & 3 == ASKS and len(steps) > 1}
        shared.update([key ^ AWAITS for key in filed if key & 3 == AWAITS])
        for key, _, number in keys if shared else ():
            if key in shared:
                self._queued.update(self._list_affected(self.changed[number], key if key & ASKS else key | AWAITS))
        self._queue = [(step.clues.start, number) for number in self._queued if (step := self._nodes[number])]
        heapify(self._queue)
        # The limit ends any back and forth between steps whose times contradict each other.
        for _ in range(20 * len(self._queue) + 1000):
            if not self._queue:
                break
            self._queued.discard(number := heappop(self._queue)[1])
            if step := self._nodes[number]:
                self._place(step)

    def _list_affected(self, node: Node, key: int) -> list[int]:
        """The steps under a key whose place a new step may change."""
        clues = node.clues
        if key & 3 == AWAITS:
            steps = self._filed[key]
            at = bisect_left(steps, clues.start - SOON, key=_start) if len(steps) > NEIGHBOURS else 0
            later = bisect_left(steps, clues.start, key=_start)
            return [each.number for each in steps[max(at, later - 8) : later + NEIGHBOURS]]
        if self._are_unrelated(key):
            return []
        near = self._list_near(key, clues.start, NEIGHBOURS // 4)
        if any(_may_relate(clues, each.clues) for each in near if each is not node):
            return [each.number for each in near]
        return []

    def _are_unrelated(self, key: int) -> bool:
        """Whether the steps under a key only happen to ask the same, as those of a popular question do."""
        if (known := self._unrelated.get(key)) is None:
            steps = [each.clues for each in self._filed.get(key, ())]
            is_marked = any(each.hands_off or each.failed or each.session or each.trace for each in steps)
            known = not is_marked and len({(each.question, each.is_verdict) for each in steps}) < 2
            self._unrelated[key] = known
        return known

    def _list_asked(self, step: Node) -> list[Node]:
        """The steps near in time that have this step's question, or that gave it to another agent."""
        clues = step.clues
        key = make_key(clues.question, ASKS, clues.is_replay)
        if key not in self._fetched:
            self._fetch({key: clues.start})
        if (steps := self._filed.get(key, [step])) == [step]:
            return []
        is_crowd = len(steps) > 2 and self._are_unrelated(key)
        if is_crowd and not (clues.is_verdict and self._find(step, clues.question, ANSWERS)):
            return []
        return [each for each in self._find(step, clues.question, ASKS) if _is_near(each, step)]

    def _fetch(self, keys: dict[int, int]) -> None:
        if self._fetched:
            keys = {key: at for key, at in keys.items() if key not in self._fetched}
        if self._stored and keys:
            self._fetched.update(keys)
            found = list(self._stored.find(keys))
            missing = {number for _, number in found if number not in self._nodes}
            self._nodes.update({node.number: node for node in self._stored.load(missing)})
            for key, number in found:
                if (node := self._nodes.get(number)) and node not in self._filed.setdefault(key, []):
                    insort(self._filed[key], node, key=_start)

    def _get(self, number: int | None) -> Node | None:
        if number is None:
            return None
        if number not in self._nodes:
            self._nodes[number] = next(iter(self._stored.load([number])), None) if self._stored else None
        return self._nodes[number]

    def _enqueue(self, node: Node) -> None:
        if node.number not in self._queued:
            self._queued.add(node.number)
            heappush(self._queue, (node.clues.start, node.number))

    def _list_near(self, key: int, at: int, limit: int = NEIGHBOURS) -> list[Node]:
        steps = self._filed.get(key, [])
        if len(steps) <= limit:
            return steps
        middle = bisect_left(steps, at, key=_start)
        return steps[max(0, middle - limit) : middle + limit // 4]

    def _find(self, step: Node, digest: int, role: int) -> list[Node]:
        """The other steps under a key that are not another user's. A step is told of answers that come later."""
        clues = step.clues
        key = digest << 3 | clues.is_replay << 2 | role
        if key not in self._fetched:
            self._fetch({key: clues.start})
        if role == ANSWERS and digest not in step.awaits:
            step.awaits += (digest,)
            self.changed[step.number] = step
            self.keys.append((key | AWAITS, clues.start, step.number))
        if not (near := self._filed.get(key)):
            return []
        if len(near) == 1 and near[0] is not step and near[0].clues.user == clues.user:
            return near
        near = self._list_near(key, clues.start)
        return [each for each in near if each is not step and not _differ(each.clues.user, clues.user)]

    def _place(self, step: Node) -> None:
        clues = step.clues
        asked = self._list_asked(step) if clues.question else []
        earlier = self._find_earlier(step)
        place = self._find_guarded(step, asked) if clues.is_verdict else None
        if not place and asked:
            place = _find_handoff(step, asked) or (None if earlier else _find_first_attempt(step, asked))
            if not place and not earlier and clues.opens:
                place = _find_delegator(step, asked)
        if not place and earlier:
            place = self._follow(step, earlier)
        summary = self._find_summary(step, earlier, asked) if clues.quotes or asked else None
        if summary and not place:
            place = _Place(summary, "continues")
        is_kept = step.is_adopted and (not place or place.kind in ("subagent", "continues"))
        if step.kind == "summary" and step.is_adopted and place and place.kind in CONTINUING:
            self._adopt(step, _Place(place.parent, "summary"))
        elif not is_kept and (place or step.parent is None or self._get(step.parent)):  # A gap does not end a thread.
            self._attach(step, place)
        if summary:
            self._consume(summary, step)
            if (above := self._get(summary.parent) or earlier) and summary.kind in ("starts", "continues", "handoff"):
                self._adopt(summary, _Place(above, "summary"))
        if earlier and clues.results:
            for result in clues.results:
                self._claim_subagent(step, earlier, *result)

    def _find_earlier(self, step: Node) -> Node | None:
        """The step whose answer this one's history ends with."""
        clues = step.clues
        if clues.conversation:
            before = [each for each in self._find(step, clues.conversation, ANSWERS) if _precedes(each, step)]
            if answered := [each for each in before if not each.clues.failed]:
                return answered[-1]
        for reference in clues.references:
            found = self._find(step, reference.digest, ANSWERS)
            if len(found) == 1 and (reference.is_id or _is_next(found[0], clues, reference)):
                return None if clues.user and self._serves_another_user(found[0], clues) else found[0]
            ranked = [(rank, each) for each in found if (rank := _rank(each, step, reference, self._is_open))]
            if ranked:
                best = max(rank for rank, _ in ranked)
                chosen = _only([each for rank, each in ranked if rank == best])
                return None if chosen is None or self._serves_another_user(chosen, clues) else chosen
        return None

    def _is_open(self, parent: Node, step: Node) -> bool:
        """Whether nothing had gone on from a step when another began, but for attempts that had just failed."""
        stack = [parent]
        while stack:
            for number, (kind, start) in stack.pop().children.items():
                if number != step.number and kind in _GOES_ON and start <= step.clues.start:
                    attempt = self._get(number)
                    if not (attempt and attempt.clues.failed and step.clues.start - attempt.clues.end <= _TOOL_TIME):
                        return False
                    stack.append(attempt)
        return True

    def _serves_another_user(self, parent: Node, clues: Clues) -> bool:
        """Whether a step with no user of its own already belongs to the thread of someone else."""
        if parent.clues.user or not clues.user:
            return False
        kin = map(self._get, [parent.root, parent.parent, *list(parent.children)[:8]])
        return any(each and _differ(each.clues.user, clues.user) for each in kin)

    def _follow(self, step: Node, earlier: Node) -> _Place:
        """The place after an earlier step, or after another attempt at the same request."""
        clues, place = step.clues, None
        attempt: Node | None = earlier
        for _ in range(_MAX_ATTEMPTS) if earlier.children else ():
            if not (attempt and attempt.children):
                break
            kinds = CONTINUING if attempt is earlier else REPEATING
            latest = list(islice(reversed(attempt.children.items()), _MAX_ATTEMPTS))[::-1]
            others = [self._get(number) for number, (kind, _) in latest if kind in kinds]
            alike = [each for each in others if each and each is not step and _is_same_request(each.clues, clues)]
            attempt = next((each for each in alike if _precedes(each, step)), None)
            for each in alike:
                if not _precedes(each, step):
                    self._enqueue(each)
            if attempt and (attempt.clues.failed or not clues.is_replay):
                place = _Place(attempt, "retry" if attempt.clues.failed else "regenerates")
        before = earlier.clues
        is_other_agent = before.system != clues.system and before.tools != clues.tools and before.calls_tools
        return place or _Place(earlier, "handoff" if before.hands_off or is_other_agent else "continues")

    def _find_guarded(self, step: Node, asked: Sequence[Node]) -> _Place | None:
        """The step whose question or answer this one checks. Each must be clearly the nearest to the other."""
        clues = step.clues
        if not clues.question or any(kind == "continues" for kind, _ in step.children.values()):
            return None
        same = [each for each in asked if each.clues.question == clues.question and _share_session(each, step)]
        agents = [each for each in same if not each.clues.is_verdict and each.clues.system != clues.system]
        agents = [each for each in agents if each.kind not in ("retry", "handoff")]
        agents += [each for each in self._find(step, clues.question, ANSWERS) if _precedes(each, step)]
        rivals = [each for each in same if each.clues.is_verdict and each.clues.system == clues.system]
        agents.sort(key=lambda each: _gap(each, step))
        if not agents or (gap := _gap(agents[0], step)) > _BESIDE:
            return None
        others = [_gap(each, step) for each in agents[1:2]] + [_gap(each, agents[0]) for each in rivals]
        return _Place(agents[0], "guardrail") if all(each > 2 * gap + 2000 for each in others) else None

    def _find_summary(self, step: Node, earlier: Node | None, asked: Sequence[Node]) -> Node | None:
        """The step whose answer this request is the first to quote."""
        clues = step.clues
        if clues.is_verdict or (earlier and clues.quotes == earlier.clues.quotes):
            return None
        known = (earlier.clues.question, *earlier.clues.answers, *earlier.clues.quotes) if earlier else ()
        found = {each for quote in clues.quotes if quote not in known for each in self._find(step, quote, ANSWERS)}
        if clues.opens and len(clues.trail) == 1 and not clues.names_summary:
            # A lone message that quotes an answer may as well be rating it, after it has gone to the user.
            found.update(each for each in asked if clues.question in each.clues.answers)
            found = {each for each in found if each.clues.names_summary}
        return _only(
            [
                each
                for each in found
                if each is not earlier
                and _ended_within(each, step, _TOOL_TIME)
                and _share_session(each, step)
                and not ((consumer := self._get(each.consumed_by)) and _precedes(consumer, step))
                and each.was_open(step)
            ]
        )

    def _claim_subagent(self, step: Node, caller: Node, result: int, via: str, is_distinctive: bool) -> None:
        """Link the run that began after the caller's tool call, and whose answer is that call's result."""
        if not (result and (is_distinctive or caller.clues.tasks) and (found := self._find(step, result, ANSWERS))):
            return
        runs = []
        for last in found:
            is_between = _precedes(caller, last) and _precedes(last, step)
            if is_between and last.consumed_by in (None, step.number):
                first = last
                while first.kind in _SAME_AGENT and (above := self._get(first.parent)) and _precedes(caller, above):
                    first = above
                has_task = first.clues.question in dict(caller.clues.tasks)
                # The same agent may have told someone else, word for word, what a tool has now returned.
                is_other_agent = (first.clues.wording, first.clues.tools) != (caller.clues.wording, caller.clues.tools)
                is_quoted = is_distinctive and is_other_agent and _share_session(first, caller)
                if (has_task or is_quoted) and first.kind in ("starts", "subagent"):
                    runs.append(((first.parent == caller.number, has_task, first.via == via), first, last))
        best = max((rank for rank, *_ in runs), default=None)
        if len(runs := [run for run in runs if run[0] == best]) == 1:
            _, first, last = runs[0]
            self._consume(last, step)
            if first.clues.opens:
                self._adopt(first, _Place(caller, "subagent", via))
        elif best and best[1]:
            for *_, last in runs:
                last.is_tool_result, self.changed[last.number] = True, last

    def _consume(self, node: Node, consumer: Node) -> None:
        node.consumed_by, self.changed[node.number] = consumer.number, node

    def _adopt(self, node: Node, place: _Place) -> None:
        self._attach(node, place)
        node.is_adopted, self.changed[node.number] = node.parent == place.parent.number, node

    def _attach(self, node: Node, place: _Place | None) -> None:
        if place and node.number not in place.parent.children:
            is_cycle = bool(node.children) and any(each is place.parent for each in self._walk(node))
            if is_cycle or place.parent is node or len(place.parent.children) >= _MAX_CHILDREN:
                place = None
        link: tuple[int | None, LinkKind, str | None]
        link = (place.parent.number, place.kind, place.via) if place else (None, "starts", None)
        if link == (node.parent, node.kind, node.via) and (not place or node.number in place.parent.children):
            return
        if node.parent is not None and (old := self._get(node.parent)):
            old.children.pop(node.number, None)
            self.changed[old.number] = old
        node.parent, node.kind, node.via = link
        node.is_adopted = False
        if place:
            place.parent.children[node.number] = (place.kind, node.clues.start)
            self.changed[place.parent.number] = place.parent
            consumed_by = place.parent.consumed_by
            if consumed_by is not None and place.kind in _GOES_ON and (consumer := self._get(consumed_by)):
                self._release(place.parent, node, consumer)
        for each in self._walk(node) if node.children else (node,):
            if above := self._get(each.parent):
                each.root = above.number if above.root is None else above.root
                # The conversation goes on from a summary, so that alone is not handed down.
                inherits = above.is_aside and (above.kind != "summary" or self._is_within(above))
            else:
                each.root, inherits = None, False
            each.is_aside = inherits or each.kind in NESTED
            self.changed[each.number] = each
            if each.consumed_by is not None and node.kind in _SAME_AGENT and (consumer := self._get(each.consumed_by)):
                self._enqueue(consumer)

    def _release(self, node: Node, follower: Node, consumer: Node) -> None:
        """Undo the taking of an answer as a summary, if the conversation had already gone on from it."""
        if _precedes(follower, consumer):
            node.consumed_by, node.is_adopted = None, node.is_adopted and node.kind != "summary"
            self._enqueue(node)

    def _is_within(self, node: Node) -> bool:
        above = self._get(node.parent)
        return above is not None and above.is_aside

    def _walk(self, node: Node) -> Iterator[Node]:
        """A step and all that hang from it, parents first."""
        stack = [node]
        while stack:
            yield (each := stack.pop())
            stack += [child for child in map(self._get, each.children) if child and child.parent == each.number]


def _list_likely(clues: Clues) -> list[int]:
    """The answers that placing a step is likely to look for, to be fetched for a whole batch at once."""
    likely = [clues.references[0].digest] if clues.references else []
    for result in clues.results:
        likely.append(result[0])
    if clues.conversation:
        likely.append(clues.conversation)
    if clues.is_verdict:
        likely.append(clues.question)
    if clues.opens:
        likely += clues.quotes
    return likely


def _may_relate(new: Clues, other: Clues) -> bool:
    """Whether two steps that are filed under one question could be anything to each other."""
    if _differ(new.user, other.user) or max(new.start - other.end, other.start - new.end) > SOON:
        return False
    if new.question != other.question or new.hands_off or other.hands_off or new.is_verdict != other.is_verdict:
        return True
    return new.request == other.request and (new.failed or other.failed or _share_label(new, other))


def _is_next(parent: Node, clues: Clues, reference: Reference) -> bool:
    """Whether a history is exactly a step's request and answer, and nothing else has gone on from that step."""
    before = parent.clues
    return (
        not parent.children
        and before.start <= clues.start
        and (before.session, before.call_ids) == (clues.session, reference.call_ids)
        and before.trail == clues.trail[: -reference.behind] != ()
    )


def _rank(
    parent: Node, step: Node, reference: Reference, check_open: Callable[[Node, Node], bool]
) -> tuple[int, ...] | None:
    """How well a step fits as the one that gave an answer in this history. None if it cannot be, or may well not."""
    before, clues = parent.clues, step.clues
    if before.start > clues.start or (not reference.is_id and _differ(before.session, clues.session)):
        return None
    history = clues.trail[: -reference.behind] if reference.behind else ()
    pairs = [ours == theirs for ours, theirs in zip(reversed(history), reversed(before.trail), strict=False)]
    agreed = pairs.index(False) if False in pairs else len(pairs)
    is_whole, is_labelled = agreed == len(pairs) > 0, _share_label(before, clues)
    has_ids = reference.call_ids != 0 and reference.call_ids == before.call_ids
    is_open = check_open(parent, step)
    if not reference.is_id:
        if _differ(reference.call_ids, before.call_ids):
            return None
        # A history that differs was summarised or edited, or else is that of another run with the same answer.
        is_trimmed = not history or len(history) < len(before.trail) or bool(clues.quotes)
        is_rewritten = len(history) == len(before.trail) and (agreed > 0 or reference.is_distinctive)
        is_shorter = agreed > 0 or len(history) < len(before.trail)
        is_telling = reference.is_distinctive or agreed > 1 or (before.calls_tools and is_shorter)
        is_likely = is_telling and (is_trimmed or is_rewritten) and _ended_within(parent, step, _TOOL_TIME)
        if not (is_whole or is_labelled or (is_likely and is_open)):
            return None
        # An opening that was already taken up may have been answered again from a cache, which leaves no record.
        is_known = is_labelled or before.user == clues.user != 0
        is_recent = reference.is_distinctive and _ended_within(parent, step, _TOOL_TIME)
        if before.opens and not (is_open or is_known or is_recent):
            return None
    return (
        before.trace == clues.trace != 0,
        is_labelled,
        before.user == clues.user,
        has_ids,
        is_whole,
        agreed,
        is_whole and len(history) == len(before.trail),
        before.end <= clues.start + _SLACK,
        before.wording == clues.wording,
        is_open,
        before.calls_tools and _ended_within(parent, step, _TOOL_TIME),
    )


def _find_handoff(step: Node, asked: Sequence[Node]) -> _Place | None:
    """The step that passed this question on, where the hand-off took its tool call out of the history."""
    found = _only_open(step, asked, lambda each: each.hands_off == step.clues.question)
    return _Place(found, "handoff") if found and found.clues.system != step.clues.system else None


def _find_delegator(step: Node, asked: Sequence[Node]) -> _Place | None:
    """The step with a tool call, still unanswered, whose argument is this one's question."""
    clues = step.clues
    found = _only_open(step, asked, lambda each: clues.question in dict(each.tasks))
    if found is None or (found.clues.system, found.clues.tools) == (clues.system, clues.tools):
        return None
    return _Place(found, "subagent", dict(found.clues.tasks)[clues.question])


def _find_first_attempt(step: Node, asked: Sequence[Node]) -> _Place | None:
    """The earlier attempt at a request with no history. Anyone may send the same, so more must speak for it."""
    clues = step.clues
    same = [each for each in asked if each.clues.request == clues.request and _share_session(each, step)]
    before = [each for each in same if _ended_within(each, step, SOON) and each.was_open(step)]
    if failed := _only([each for each in before if each.clues.failed]):
        since, until = failed.clues.end, clues.start + _BESIDE
        rivals = [each.clues for each in same if since < each.clues.start < until and each is not failed]
        rivals = [each for each in rivals if not (clues.failed and each.start >= clues.end)]
        is_marked = clues.is_resent or _share_label(failed.clues, clues) or failed.clues.user == clues.user != 0
        is_rivalled = any(each.is_resent >= clues.is_resent and each.user == clues.user for each in rivals)
        if not is_rivalled and (is_marked or _ended_within(failed, step, _BACKOFF)):
            return _Place(failed, "retry")
    answered = [each for each in before if each.clues.answers and not each.clues.calls_tools]
    if answered and not clues.is_replay and _share_label(answered[-1].clues, clues):
        return _Place(answered[-1], "regenerates")
    return None


def _only_open(step: Node, steps: Sequence[Node], fits: Callable[[Clues], bool]) -> Node | None:
    found = [each for each in steps if fits(each.clues) and _ended_within(each, step, SOON) and each.was_open(step)]
    labelled = [each for each in found if _share_label(each.clues, step.clues)]
    return _only(labelled or [each for each in found if _share_session(each, step)])


def _only(steps: Sequence[Node]) -> Node | None:
    return steps[0] if len(steps) == 1 else None


def _differ(first: int, second: int) -> bool:
    return first != second and first != 0 and second != 0


def _share_label(first: Clues, second: Clues) -> bool:
    return first.session == second.session != 0 or first.trace == second.trace != 0


def _share_session(first: Node, second: Node) -> bool:
    """Whether nothing says that they are of different sessions."""
    return not _differ(first.clues.session, second.clues.session)


def _is_same_request(first: Clues, second: Clues) -> bool:
    return (first.added, first.tools, first.is_verdict) == (second.added, second.tools, second.is_verdict)


def _precedes(first: Node, second: Node) -> bool:
    return (first.clues.start, first.number) < (second.clues.start, second.number)


def _ended_within(first: Node, second: Node, wait: int) -> bool:
    return _precedes(first, second) and -_SLACK <= second.clues.start - first.clues.end <= wait


def _gap(first: Node, second: Node) -> int:
    return max(0, first.clues.start - second.clues.end, second.clues.start - first.clues.end)


def _is_near(first: Node, second: Node) -> bool:
    return _gap(first, second) <= SOON
