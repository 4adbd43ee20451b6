"""What each tool takes. A class's docstring is the description that the agent reads."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

Id = Annotated[
    str,
    Meta(
        description="A record's id, a unique prefix, `last`, or the provider's response id. "
        "`thread:ID`, `session:S` or `trace:T` names a whole conversation or agent's run."
    ),
]
Filter = Annotated[
    str,
    Meta(
        description="Terms that must all hold, such as `user:U session:S trace:T scenario:NAME prompt:NAME "
        "model:gpt-5* outcome:error status:429 feedback:down failed:EVALUATOR tool:NAME is:tool_error is:final "
        'thread:ID since:2h until:2026-11-02 score<0.5 cost>0.01 request:"my invoice" answer:"90 days"`. '
        "A bare word or quoted phrase searches all text, and `not:` negates a term. Times are in UTC. "
        "Replays are left out without `is:replay` or `replay_of:ID`."
    ),
]
Checks = Annotated[
    list[str] | str,
    Meta(
        description="What a good answer does, in place of the configured evaluators: `contains:30 days`, "
        "`not:regex:(?i)sorry`, `tool_call:NAME`, `not:any:tool_call:NAME`, `json:days=30`, `judge:RUBRIC`, "
        "or a configured evaluator's name."
    ),
]
Part = Annotated[str, Meta(description="The JSON Pointer of one part of the result, as a `left_out` mark gives it.")]
Offset = Annotated[int, Meta(ge=0, description="The character or item of `part` at which to start.")]
MaxCalls = Annotated[int, Meta(ge=1, description="The most model calls, with judges and retries.")]
Texts = dict[str, str]


class Arguments(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Reading(Arguments, frozen=True, kw_only=True):
    """A result that costs nothing to make again, so any part of it can be asked for."""

    part: Part = ""
    offset: Offset = 0


class Spending(Arguments, frozen=True, kw_only=True):
    check: Checks = []
    max_cost: Annotated[float, Meta(ge=0, description="A cap in US dollars, within the server's own.")] | None = None


class Changing(Spending, frozen=True, kw_only=True):
    edit: Annotated[
        list[Annotated[list[str], Meta(min_length=2, max_length=2)]],
        Meta(description="Pairs of [old, new] text, replaced wherever the request holds it. An empty new deletes."),
    ] = []
    model: Annotated[str, Meta(description="A route, PROVIDER/MODEL, or a model at the same provider.")] | None = None
    prompt: Annotated[str, Meta(description="The text of a new prompt file, or a new system prompt.")] | None = None
    prompt_file: Annotated[str, Meta(description="A .md file in the prompts folder, as `prompt`.")] | None = None
    set: Annotated[dict[str, Any], Meta(description='Parameters, such as {"temperature": 0}. Null removes.')] = {}


class Find(Arguments, frozen=True, kw_only=True):
    """List recorded model calls, newest first, each with the start of its question and answer. Start here to find
    the call behind a complaint: by user, session, feedback, or words of the question or answer. Free."""

    filter: Filter = ""
    threads: Annotated[bool, Meta(description="List only final answers, each with its thread's totals.")] = False
    limit: Annotated[int, Meta(ge=1, description="The most rows. A page may hold fewer, to stay small.")] = 20
    cursor: Annotated[str, Meta(description="The `next_cursor` of the page before.")] | None = None


class Ls(Find, frozen=True, kw_only=True):
    """List recorded model calls. This is `find`, under the name that the command has. Free."""


class Show(Reading, frozen=True, kw_only=True):
    """Read one call in full: its messages, tools, parameters, answer, scores, votes and cost. With `thread:ID`, read
    what each step of a run added. Use it after `find`, to see what the model was really sent. It also opens
    `finding:ID` or `finding:last`, a stored result of `explain` or `impact`, and the rest of a shortened result.
    Free."""

    id: Id = "last"
    raw: Annotated[Literal["request", "response"], Meta(description="Read the body as it was sent.")] | None = None


class Diff(Reading, frozen=True, kw_only=True):
    """Show what changed from the call `id` to the call `other`: prompt, model, parameters, messages and answer. Given
    threads, show where two runs parted. Use it when you have a good answer and a bad one. Free."""

    id: Id
    other: Id


class Stats(Reading, frozen=True, kw_only=True):
    """Total the calls, errors, cost, latency, score and votes of each group of records. Use it to see how common a
    problem is, when it began, or where the money goes. Free."""

    filter: Filter = ""
    by: Annotated[
        str,
        Meta(
            description="model, scenario, prompt, version, provider, session, user, release, day, feedback, failed, "
            "finish, tool, tool_error, request, answer, metadata.KEY, or a term such as is:tool_error."
        ),
    ] = "model"
    limit: Annotated[int, Meta(ge=1, description="The most groups.")] | None = None


class Triage(Reading, frozen=True, kw_only=True):
    """Group failed calls by what they share, the largest group first. Use it when there are many complaints, or no
    single call to start from. A call has failed if it fails `check`, or without one if it got a thumb down, fails an
    evaluator or ended in an error. A group is only a correlation: give the same `filter` to `explain` to test it.
    Free."""

    filter: Filter = ""
    check: Checks = []


class Replay(Changing, frozen=True, kw_only=True):
    """Send a recorded request again, live, with or without a change, and compare the answers. Use it to reproduce a
    bad answer, and to confirm a fix with `edit` or `prompt`, a `check`, and `n` of 5 or more. With `thread:ID` it forks
    the run from a step: tools get their recorded results, and none runs. Spends money."""

    id: Id = "last"
    n: Annotated[int, Meta(description="How many times: once by default, at most 1000.")] | None = None
    until_fail: Annotated[bool, Meta(description="For one record: stop at the first answer that fails.")] = False
    start: Annotated[int | str, Meta(description="For a thread: the first live step.")] | None = msgspec.field(
        default=None, name="from"
    )
    answer: Annotated[Texts, Meta(description='For a thread: other answers by step, as {"3": "TEXT"}.')] = {}
    tool_result: Annotated[Texts, Meta(description="For a thread: other tool results, by STEP or STEP.TOOL.")] = {}
    max_calls: MaxCalls | None = None


class Explain(Spending, frozen=True, kw_only=True):
    """Find by experiment why an answer went bad: a passage of the request, a prompt line, a parameter, the model, an
    agent's step, or chance. Use it before guessing at a fix. Give `id`, and say what is wrong with `says` or `check`.
    `triggers` and `causes` name what is at fault, and `next_step.edits` is a tested `edit` for `replay` and `impact`.
    The verdict `inconclusive` names no cause. Given `filter` in place of `id`, it tests the five largest groups that
    `triage` finds. Spends money: by default up to 100 calls, 300 for a thread and 500 for groups."""

    id: Id | None = None
    filter: Filter | None = None
    says: Annotated[str, Meta(description="Words of the answer that should not be there.")] | None = None
    against: Annotated[str, Meta(description="The id of a record with the other recipe.")] | None = None
    max_calls: MaxCalls | None = None


class Impact(Changing, frozen=True, kw_only=True):
    """Replay a sample of real traffic with and without a change, and say for each scenario whether it gets better or
    worse. Use it to prove that a fix helps, and breaks nothing else. With no change given, it tries the prompt files
    and routes as they are now. `inconclusive` proves nothing. The same arguments resume a run that was cut short.
    Spends money: two calls or more for each sampled record."""

    filter: Filter = ""
    sample: Annotated[int, Meta(description="How many records of each scenario: 40 by default.")] | None = None
    threads: Annotated[bool, Meta(description="Fork whole threads, and judge their final answers.")] = False
    judge: Annotated[bool | str, Meta(description="True or a rubric: a model compares each two answers.")] = False
    judge_model: str | None = None
    seed: Annotated[int, Meta(description="Another number draws another sample.")] = 0
    fresh: Annotated[bool, Meta(description="Start over, and resume nothing.")] = False
    max_calls: MaxCalls | None = None


class Promote(Arguments, frozen=True, kw_only=True):
    """Write calls, or a whole thread, as fixtures: regression tests that `playhead test` runs. Use it last, with the
    `check` that the fix passes. Give `id` or `filter`. It writes only in the project's fixtures folder. Tell the user
    of any warning, since a fixture holds the whole request. Free."""

    id: Id | list[str] = []
    filter: Filter | None = None
    check: Checks = []
    to: Annotated[str, Meta(description="A folder inside the fixtures folder, from the project's root.")] | None = None
    min_score: Annotated[float, Meta(description="The lowest score, from 0 to 1, that passes.")] | None = None
    limit: Annotated[int, Meta(ge=1, description="The most records to take for `filter`.")] = 20
