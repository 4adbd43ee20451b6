"""A fork in which the user's program runs again. Its requests are matched to the recorded steps by their content."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz import fuzz

from playhead.conversation import Conversation, Text, ToolCall, ToolResult, text_of
from playhead.errors import PlayheadError, ReplayRefused
from playhead.exchange import Exchange, Origin
from playhead.experiments.capped_gateway import CappedGateway
from playhead.experiments.forks.live import fit_changes
from playhead.experiments.forks.quotes import DISTINCT, find_quotes, list_texts, replace_quotes
from playhead.experiments.forks.recorded import RecordedRun, Request, Result, calls_of, key_of
from playhead.experiments.forks.rewriting import Turn, turn_of
from playhead.experiments.forks.spec import ForkSpec, Program, Unknowable
from playhead.experiments.forks.walk import most_live_steps
from playhead.experiments.request import apply_changes
from playhead.experiments.runner import TrialRunner
from playhead.experiments.target import chosen_destination
from playhead.gateway import Call, CallRefused
from playhead.gateway.call import NOBODY, Caller
from playhead.gateway.content_encoding import plain_body
from playhead.settings import Settings
from playhead.threads.thread import Step
from playhead.wire import APIS
from playhead.wire.json_values import Object, dump, find_leaves, parse_object
from playhead.wire.parse import ParsedCall, read_exchange
from playhead.wire.provenance import names_history, read_conversation_id, read_previous_id
from playhead.wire.turns import as_reply, split_results, write_results

_POLL_S = 0.01
_GRACE_S = 2.0
_COMPARED = 4000
"""The characters at each end of a long text by which it is compared."""
_SAME_QUESTION, _SAME_AGENT = 80, 60
"""How alike, out of 100, two texts must be. They may hold other dates and ids."""
_SHORTEST_VALUE = 3
_MOST_STRAYS = 3
"""So many calls that the thread lacks may go live before the fork's own step is reached."""
_STANDARD_ERROR = 2
_STAMP = re.compile(r"[0-9a-fA-F][0-9a-fA-F:.T+-]{9,}")


class _Outline(NamedTuple):
    """What a request is matched by."""

    tools: frozenset[str]
    system: str
    actions: int
    """A hash of the answers in its history."""
    asked: str
    results: str


class Matcher:
    """Finds the recorded step that a request stands for, in whatever order requests come."""

    def __init__(self, run: RecordedRun) -> None:
        self._steps = [step for step in run.thread.steps if not _was_retried(run, step)]
        self._outlines = {step.number: _outline(run.call(step).conversation) for step in self._steps}
        self._run = run

    def find_same(self, conversation: Conversation, done: set[int]) -> Step | None:
        """The step, of those not yet `done`, with the same agent, question and earlier answers."""
        new = _outline(conversation)
        scored = []
        for step in self._steps:
            old = self._outlines[step.number]
            if step.number not in done and (old.actions, old.tools) == (new.actions, new.tools):
                agent, question = fuzz.ratio(old.system, new.system), fuzz.ratio(old.asked, new.asked)
                if agent >= _SAME_AGENT and question >= _SAME_QUESTION and self._fits(step, new):
                    scored.append((agent + question + fuzz.ratio(old.results, new.results), -step.number, step))
        return max(scored, key=lambda each: each[:2])[2] if scored else None

    def find_like(self, conversation: Conversation, done: set[int]) -> Step | None:
        """The next step of the same agent, or its last."""
        new = _outline(conversation)
        agents = {(each.tools, each.system) for each in self._outlines.values() if each.tools == new.tools}
        scores = {agent: fuzz.ratio(agent[1], new.system) for agent in agents}
        least = max([_SAME_AGENT, *(score - 10 for score in scores.values())])
        alike = [step for step in self._steps if scores.get(self._outlines[step.number][:2], 0) >= least]
        return next((step for step in alike if step.number not in done), alike[-1] if alike else None)

    def _fits(self, step: Step, new: _Outline) -> bool:
        """Whether a request has each value that the step's calls took from the question, such as an order's number."""
        old = self._outlines[step.number].asked
        values = (str(leaf) for call in self._run.calls(step) for leaf in find_leaves(call.arguments))
        words = (re.compile(rf"\b{re.escape(each)}\b") for each in values if len(each) >= _SHORTEST_VALUE)
        return old == new.asked or all(word.search(new.asked) or not word.search(old) for word in words)


class ForkGateway(CappedGateway):
    """Plays steps back to a program until the fork, and sends the rest with the fork's changes."""

    def __init__(
        self,
        settings: Settings,
        runner: TrialRunner,
        run: RecordedRun,
        matcher: Matcher,
        spec: ForkSpec,
        *,
        key: str | None,
        may_go_live: bool,
    ) -> None:
        super().__init__(settings, runner)
        self._run, self._matcher, self._spec = run, matcher, spec
        self._key, self._may_go_live = key, may_go_live
        self.failure: Exception | None = None
        """Why the program may not go on."""
        self.live: list[str] = []
        self.answers: list[ParsedCall] = []
        self.final: Turn | None = None
        self.results = defaultdict[Hashable, list[Result]](list)
        """What the real tools gave."""
        self._done: set[int] = set()
        self._applied: set[object] = set()
        self._held: dict[str, tuple[Object, list[Object]]] = {}
        """For a response's id or a conversation's, the whole request and its output."""
        self._awaited: dict[Hashable, None] = {}
        self._strays_left = _MOST_STRAYS if spec.start > 1 else most_live_steps(len(run.thread.steps))
        self._steps_left = most_live_steps(sum(step.number >= spec.start for step in run.thread.steps))
        self._has_forked = False
        self._turns_ended = 0

    @property
    def is_short(self) -> bool:
        """Whether the program got fewer whole answers than the recorded run, so that its last may not be final."""
        run = self._run
        main = [step for step in run.steps if self._is_main(step) and step.record.outcome == "ok"]
        return self._turns_ended < sum(run.is_answer(step, run.answer(step)) for step in main)

    def _is_main(self, step: Step) -> bool:
        return not step.depth and not step.consumed_by and step.number <= self._run.thread.final.number

    def require_faithful(self) -> None:
        """Raise `Unknowable` unless the program went the recorded way up to the fork, and took what was replaced."""
        steps = [step for step in self._run.steps if step.number < self._spec.start]
        if missed := [step for step in steps if step.number not in self._done]:
            raise Unknowable(
                f"The program never asked for step {missed[0].number}. Give the command that made this run.", "diverged"
            )
        if {*self._spec.answers, *self._spec.results} - self._applied:
            raise Unknowable("The program never came to the answer or the result that was to be replaced.", "diverged")

    async def send(self, call: Call, caller: Caller = NOBODY) -> Exchange:
        if call.api.is_embedding and self._may_go_live and not self.failure:
            return await self.send_as(call, caller, None, self._make_origin(None))
        try:
            if not self.failure:
                return await self._answer(call, caller)
        except CallRefused:
            raise
        except (Unknowable, PlayheadError) as failure:
            self.failure = failure
        raise CallRefused(400, "fork_ended", f"The fork has ended. {self.failure}")

    async def _answer(self, call: Call, caller: Caller) -> Exchange:
        plain = plain_body(call, self.settings.server.max_body_bytes)
        prompted = self.config.prompting.apply(call, plain)
        plain = plain if prompted.body is call.body else prompted.body
        api, sent = call.api, parse_object(plain) or {}
        whole = self._write_history(call, sent)
        conversation, spec = api.read_request(call.path, whole), self._spec
        self._learn(Request(api, whole))
        same = self._matcher.find_same(conversation, self._done)
        step = same or self._matcher.find_like(conversation, self._done)
        if step and (same or self._has_forked):
            self._done.add(step.number)
        if same and spec.is_played(same):
            return await self._play(same, turn_of(self._run, same), call, sent, whole, caller)
        if step and step.number in spec.answers.keys() - self._applied and (same or self._has_forked):
            self._applied.add(step.number)
            self._has_forked, turn = True, turn_of(self._run, step, spec.answers[step.number])
            self.answers.append(turn.parsed)
            return await self._play(step, turn, call, sent, whole, caller)
        self._admit_live(same, step)
        changed = self._replace_results(Request(api, whole))
        call = self._change(prompted, step, plain if changed == sent else dump(changed), plain)
        like = self._run.call(step) if step else None
        recorded: list[Exchange] = []
        origin = self._make_origin(step)

        def note(exchange: Exchange) -> None:
            # A program goes on, or hangs up, as soon as it has a stream's last event.
            if exchange.origin is origin and not recorded:
                recorded.append(exchange)
                self.live.append(exchange.id)
                turn = Turn(read_exchange(exchange), exchange.response)
                self.answers.append(turn.parsed)
                self._remember_turn(step, turn, call, sent, whole)

        self.recorder.listeners.append(note)
        try:
            return await self.send_as(call, caller, like, origin)
        finally:
            self.recorder.listeners.remove(note)

    def _admit_live(self, same: Step | None, like: Step | None) -> None:
        is_past = all(step.number in self._done for step in self._run.steps if step.number < self._spec.start)
        self._has_forked = self._has_forked or (is_past and like is not None) or bool(same and same in self._run.steps)
        if not self._may_go_live and (self._has_forked or not same):
            raise Unknowable("It has given the results that were needed.", "unfinished")
        if not (same or self._has_forked):
            if like or not self._strays_left:
                raise Unknowable(
                    "The program sent another request than the recorded run did before the fork. "
                    "Give the command that made this run, with the same input.",
                    "diverged",
                )
            self._strays_left -= 1
        if not self._steps_left:
            raise Unknowable(f"The fork was given up after {len(self.live):,} calls.", "too_long")
        self._steps_left -= 1
        if like and self._has_forked:
            self._done.add(like.number)

    async def _play(self, step: Step, turn: Turn, call: Call, sent: Object, whole: Object, caller: Caller) -> Exchange:
        exchange, api, own = self._run.exchange(step), call.api, APIS[turn.parsed.record.api]
        content_type, reply = own.stream_type if turn.answer.streamed else "application/json", turn.reply
        is_streamed = api.read_request(call.path, sent).stream
        if turn.parsed.record.outcome != "ok":
            await caller.reply(exchange.status or 502, content_type, reply, (("x-should-retry", "false"),))
            return exchange
        if own is not api or is_streamed != turn.answer.streamed:
            content_type, reply = as_reply(turn.answer, own, api, call.path, sent)
        elif turn.is_stored and turn.parsed.record.id == exchange.id:
            content_type = dict(exchange.response_headers).get("content-type", content_type)
        self._remember_turn(step, turn, call, sent, whole, reply)
        await caller.reply(200, content_type, reply)
        return exchange

    def _remember_turn(
        self, step: Step | None, turn: Turn, call: Call, sent: Object, whole: Object, reply: bytes | None = None
    ) -> None:
        api, own = call.api, APIS[turn.parsed.record.api]
        if step and self._is_main(step):
            self.final = turn
        elif not step and not (self.final and self._run.is_answer(self._run.thread.final, self.final.answer)):
            self.final = turn  # An agent that the recorded run never came to.
        if turn.parsed.record.outcome != "ok":
            return
        self._turns_ended += self.final is turn and self._run.is_answer(step or self._run.thread.final, turn.answer)
        self._awaited |= dict.fromkeys(map(key_of, calls_of(turn.answer)))
        if api.holds_history:
            reply = reply or (turn.reply if own is api else as_reply(turn.answer, own, api, call.path, sent)[1])
            for id in filter(None, (api.read_response(reply, 200).id, read_conversation_id(sent))):
                self._held[id] = whole, api.read_output(reply)

    def _write_history(self, call: Call, body: Object) -> Object:
        """The provider never saw the steps that were played back, so a request cannot just name them."""
        api, id = call.api, read_previous_id(body) or read_conversation_id(body) or ""
        if not (api.holds_history and names_history(api.read_request(call.path, body))):
            return body
        if id in self._held:
            body = api.with_history(body, [self._held[id]])
        elif read_conversation_id(body):
            # A fork must not add to a real conversation, and can only take its place from the beginning.
            if missing := self._run.history(self._run.steps[0]).missing:
                raise Unknowable(missing, "history_missing")
            body = api.with_history(body, [])
        items = {item["id"]: item for _, output in self._held.values() for item in output if "id" in item}
        return api.with_items(body, items)

    def _learn(self, request: Request) -> None:
        """Keep the results of the calls that were just made."""
        for places in request.places.values():
            calls = calls_of(request.answer_at(places[-1]))
            if any(key_of(call) in self._awaited for call in calls):
                for call, result in zip(calls, request.read_results(places[-1], calls, None), strict=True):
                    if result and self._awaited.pop(key_of(call), False) is None:
                        self.results[key_of(call)].append(result)

    def _list_replacements(self) -> dict[tuple[int, int], str]:
        run, spec, kept = self._run, self._spec, {}
        for step in filter(spec.is_played, run.steps) if spec.keeps_results else ():
            for at, (call, recorded) in enumerate(zip(run.calls(step), run.results(step), strict=True)):
                is_live = any(not spec.is_played(line[-1]) for line in run.subagents(step, at))
                has_changed = any(recorded and each.text != recorded.text for each in self.results[key_of(call)])
                if recorded and has_changed and not is_live:
                    kept[step.number, at] = recorded.text
        return kept | dict(spec.results)

    def _replace_results(self, request: Request) -> Object:
        api, run, body = request.api, self._run, request.body
        for (number, at), text in self._list_replacements().items():
            step = run.thread.steps[number - 1]
            call, recorded = run.calls(step)[at], run.results(step)[at]
            if place := run.find(step, request):
                old = request.read_results(place, run.calls(step), None)[at]
                items = list(request.items)
                for index in range(place.middle, place.end) if old else ():
                    held, rest = split_results(api, items[index])
                    natives = [
                        Result(text).write(api, call) if old and each is old.native else each for _, each in held
                    ]
                    [items[index]] = write_results(api, natives)
                    if rest and api.blocks_key:
                        items[index][api.blocks_key] += rest[api.blocks_key]
                    self._applied.add((number, at))
                body = body | {api.history_key: items}
            elif (
                (old := [recorded, *self.results[key_of(call)]][-1])
                and len(old.text) >= DISTINCT
                and (found := find_quotes(list(list_texts(request.items)), old.text, text))
            ):
                body = body | {api.history_key: replace_quotes(request.items, found)}
                self._applied.add((number, at))
            request = Request(api, body)
        return body

    def _change(self, call: Call, step: Step | None, body: bytes, plain: bytes) -> Call:
        """The program's own call, with this body and the changes for its step."""
        template = step or self._run.thread.final
        changes = self._spec.changes_for(template)
        if not step:
            changes = replace(changes, template=None)
        exchange = replace(
            self._run.exchange(template), api=call.api.name, path=call.path, request=body, prompt=call.prompt
        )
        edited = apply_changes(exchange, fit_changes(exchange, changes), self.settings)
        if edited.body != plain:
            headers = tuple(each for each in call.headers if each[0] not in ("content-encoding", "content-length"))
            call = replace(call, body=edited.body, headers=headers, prompt=edited.prompt)
        if choice := changes.model or edited.model:
            target, route = chosen_destination(choice, replace(exchange, provider=call.provider), self.settings)
            call = replace(call, target=target, route=route, routable=False)
        return call

    def _make_origin(self, step: Step | None) -> Origin:
        thread = self._run.thread
        played = [thread.steps[number - 1].record.id for number in sorted(self._done) if number < self._spec.start]
        sources = dict.fromkeys([*played, *(each.record.id for each in self.answers)])
        replayed = (step or thread.final).record.id
        return Origin(kind="replay", replay_of=replayed, replay_key=self._key, sources=tuple(sources))


async def run_program(
    program: Program, gateway: ForkGateway, must_end: Callable[[], bool], *, is_quiet: bool = False
) -> int | None:
    """The program's exit status, or None if it had to be ended. Its output goes to standard error."""
    output = subprocess.DEVNULL if is_quiet else _STANDARD_ERROR
    with program.serve(gateway) as environment:
        try:
            child = subprocess.Popen(
                program.arguments,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise ReplayRefused(
                f"Cannot run {program.command[0]!r}: {error.strerror}. Check that it is a program."
            ) from None
        try:
            while child.poll() is None and not (must_end() or gateway.failure or gateway.stopped):
                await asyncio.sleep(_POLL_S)
        finally:
            status = child.poll()
            try:
                if status is None:
                    _end_processes(child, by_force=False)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        await asyncio.to_thread(child.wait, _GRACE_S)
            finally:
                _end_processes(child, by_force=True)
                child.wait()
        await gateway.wait_until_idle()
    return status


def _end_processes(child: "subprocess.Popen[bytes]", *, by_force: bool) -> None:
    """End the program and the processes that it started, since those could go on to run real tools."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL if by_force else signal.SIGTERM)
    elif child.poll() is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True, check=False)


def _was_retried(run: RecordedRun, step: Step) -> bool:
    return any(child.kind == "retry" for child in run.thread.children(step))


def _outline(conversation: Conversation) -> _Outline:
    actions: list[Hashable] = []
    asked, results = [], []
    for message in conversation.messages:
        for part in message.parts if message.role != "system" else ():
            if isinstance(part, ToolCall):
                actions.append(key_of(part))
            elif isinstance(part, ToolResult):
                results.append(text_of(part.parts))
            elif isinstance(part, Text):
                asked.append(part.text)
    tools = frozenset(tool.name for tool in conversation.tools)
    texts = (_shorten(conversation.system), _shorten("\n".join(asked)), _shorten("\n".join(results)))
    return _Outline(tools, texts[0], hash((*actions, len(asked))), *texts[1:])


def _shorten(text: str) -> str:
    """Its two ends, without the ids and times that differ from run to run."""
    return _STAMP.sub("#", text if len(text) <= 2 * _COMPARED else text[:_COMPARED] + text[-_COMPARED:])
