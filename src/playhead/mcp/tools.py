"""The tools. Each checks its arguments, calls the function that its command calls, and gives that result."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict

from msgspec.structs import asdict

from playhead.db.pruned import has_pruned_calls
from playhead.errors import PlayheadError, option
from playhead.experiments.diff import diff
from playhead.experiments.findings import finding
from playhead.experiments.forks.replay import fork
from playhead.experiments.impact.run import impact
from playhead.experiments.replay import replay
from playhead.experiments.triage.run import triage
from playhead.explainer import explain
from playhead.fixtures.promote import promote
from playhead.group_explainer import explain_groups
from playhead.mcp import arguments
from playhead.mcp.limits import allow_checks, allow_fixtures_folder, allow_prompt
from playhead.mcp.shortening import count_fitting
from playhead.progress import Progress
from playhead.prompts.template import Template
from playhead.record import Record
from playhead.store.listing import MOST_COUNTED, count_matches, find_listed
from playhead.store.store import Store
from playhead.text import clipped
from playhead.threads.content import thread_json
from playhead.threads.history import read_whole
from playhead.threads.thread import is_group, load_thread
from playhead.threads.totals import list_threads
from playhead.wire.provenance import caveat

_MOST_ROWS = 100
_MOST_ANSWERS = 3
_ANSWER_CHARACTERS = 400
_FINDING = "finding:"


class Job(NamedTuple):
    """What one call of a tool works with. `progress` raises KeyboardInterrupt once the call is cancelled."""

    store: Store
    progress: Progress
    max_cost: Decimal = Decimal(0)


class Output(NamedTuple):
    """A result. One that cannot be made again for free is a stored `finding`, or lasts while its `records` do."""

    value: Any
    finding: str | None = None
    records: Sequence[str] = ()


class Tool(NamedTuple):
    title: str
    arguments: type[arguments.Arguments]
    run: Callable[[Job, Any], Output]
    effect: Literal["read", "write", "spend"] = "read"


def _find(job: Job, asked: arguments.Find) -> Output:
    store, limit = job.store, min(asked.limit, _MOST_ROWS)
    page: dict[str, Any] = {}
    if asked.threads:
        threads = list_threads(store, asked.filter, limit + 1, before=asked.cursor)
        rows = [_make_row(final) | {"thread": totals} for final, totals in threads]
    else:
        records, filter, hints = find_listed(store, asked.filter, limit + 1, asked.cursor)
        rows, total = list(map(_make_row, records)), count_matches(store, filter)
        page = {"total": min(total, MOST_COUNTED), "total_is_exact": total <= MOST_COUNTED, "hints": hints}
    if not rows and not store.count(limit=1):
        page["notes"] = [f"No calls are recorded in {store.settings.store_path}. Check the server's working folder."]

    def make_page(count: int) -> dict[str, Any]:
        return {"records": rows[:count], "next_cursor": rows[count - 1]["id"] if count < len(rows) else None, **page}

    return Output(make_page(count_fitting(min(limit, len(rows)), make_page)))


def _make_row(record: Record) -> dict[str, Any]:
    """The fields that tell calls apart, each where a whole record has it."""
    fields = record.to_dict(summary=True)
    labels = ("error_code", "user", "session", "tags", "replay_of")
    return {
        **{name: fields[name] for name in ("id", "created_at", "outcome", "scenario", "preview")},
        **{name: fields[name] for name in labels if fields[name]},
        **({"feedback": [{"value": each.value} for each in record.feedback[-3:]]} if record.feedback else {}),
        "execution": {"resolved_model": record.execution.resolved_model},
        "cost": {"usd": fields["cost"]["usd"]},
        "evaluation": {"reliability_score": record.evaluation.reliability_score},
    }


def _show(job: Job, asked: arguments.Show) -> Output:
    store = job.store
    if asked.raw and (is_group(asked.id) or asked.id.startswith(_FINDING)):
        raise PlayheadError(f"{option('raw')} gives the body of one call. Give the id of a record, or leave it out.")
    if asked.id.startswith(_FINDING):
        return Output(finding(asked.id.removeprefix(_FINDING), store=store))
    if is_group(asked.id):
        return Output(thread_json(store, load_thread(store, asked.id)))
    if asked.raw:
        return Output(_read_body(store, store.get(asked.id), asked.raw))
    (conversation, _, record), history = read_whole(store, store.reading(asked.id))
    link = store.links([record.id]).get(record.id)
    request = {"messages": conversation.messages, "tools": conversation.tools, "history": history and history.note}
    return Output(
        record.to_dict()
        | {
            "thread": f"thread:{record.id}" if link and (link.parent or not link.is_final) else None,
            "request": request if record.capture == "everything" else None,
        }
    )


def _read_body(store: Store, record: Record, which: str) -> dict[str, Any]:
    if record.capture != "everything":
        raise PlayheadError(f"Only the metadata of this call was kept, so it has no {which}. Leave out `raw`.")
    body = store.request(record.id) if which == "request" else store.response(record.id)
    notes = [caveat(record.source)] if record.rebuilt else []
    return {"id": record.id, "body": body.decode(errors="backslashreplace"), "notes": notes}


def _diff(job: Job, asked: arguments.Diff) -> Output:
    return Output(diff(asked.id, asked.other, store=job.store))


def _stats(job: Job, asked: arguments.Stats) -> Output:
    found = job.store.stats(asked.filter, by=asked.by, limit=asked.limit)
    is_pruned = has_pruned_calls(job.store.database)
    notes = ["These totals leave out the calls that were pruned."] * is_pruned
    notes += ["The latency percentiles are within about 2%."] * found.total.latency_estimated
    return Output(asdict(found) | {"notes": notes})


def _triage(job: Job, asked: arguments.Triage) -> Output:
    checks = allow_checks(asked.check, job.store.settings)
    return Output(triage(asked.filter, checks=checks, store=job.store, progress=job.progress))


class _Changes(TypedDict):
    model: str | None
    prompt_file: Template | None
    edit: list[tuple[str, str]]
    set: dict[str, Any]
    check: list[str]
    max_cost: Decimal
    store: Store
    progress: Progress


def _read_changes(job: Job, asked: arguments.Changing) -> _Changes:
    return _Changes(
        model=asked.model,
        prompt_file=allow_prompt(asked.prompt, asked.prompt_file, job.store.settings),
        edit=[(old, new) for old, new in asked.edit],
        set=asked.set,
        check=allow_checks(asked.check, job.store.settings),
        max_cost=job.max_cost,
        store=job.store,
        progress=job.progress,
    )


def _replay(job: Job, asked: arguments.Replay) -> Output:
    changes = _read_changes(job, asked)
    if is_group(asked.id):
        if asked.until_fail:
            raise PlayheadError(f"{option('until_fail')} is for one record. To fork a run several times, give `n`.")
        forks = fork(
            asked.id,
            start=asked.start,
            answer=asked.answer,
            tool_result=asked.tool_result,
            n=asked.n,
            max_calls=asked.max_calls,
            **changes,
        )
        return Output(forks, records=[forks.original, *(each.final for each in forks.forks if each.final)])
    if asked.start is not None or asked.answer or asked.tool_result or asked.max_calls:
        raise PlayheadError("`from`, `answer`, `tool_result` and `max_calls` are for a run. Name it as thread:ID.")
    result = replay(asked.id, n=asked.n, until_fail=asked.until_fail, **changes)
    # The command prints the answers beside its result. Those that did not pass say the most.
    shown = sorted(result.replays, key=lambda each: each.passed is True)[:_MOST_ANSWERS]
    responses = {each.id: job.store.get(each.id).response for each in shown}
    answers = {id: clipped(each.text, _ANSWER_CHARACTERS) for id, each in responses.items() if each and each.text}
    return Output(asdict(result) | {"answer_previews": answers}, records=[result.original, *answers])


def _explain(job: Job, asked: arguments.Explain) -> Output:
    store, checks = job.store, allow_checks(asked.check, job.store.settings)
    if (asked.id is None) == (asked.filter is None):
        raise PlayheadError("Give `id` to explain one answer, or else `filter` to test the groups that triage finds.")
    if asked.id is not None:
        result = explain(
            asked.id,
            against=asked.against,
            check=checks,
            says=asked.says,
            max_calls=asked.max_calls,
            max_cost=job.max_cost,
            store=store,
            progress=job.progress,
        )
        return Output(result, finding=result.id)
    if asked.says is not None or asked.against is not None:
        raise PlayheadError("`says` and `against` are about one answer. Give its `id`, or give the groups a `check`.")
    found = triage(asked.filter or "", checks=checks, store=store, progress=job.progress)
    tested = explain_groups(found, max_calls=asked.max_calls, max_cost=job.max_cost, store=store, progress=job.progress)
    return Output(tested, records=[id for group in tested.groups for id in group.examples])


def _impact(job: Job, asked: arguments.Impact) -> Output:
    result = impact(
        asked.filter,
        sample=asked.sample,
        threads=asked.threads,
        judge=asked.judge,
        judge_model=asked.judge_model,
        seed=asked.seed,
        fresh=asked.fresh,
        strict=True,  # An agent would take `passed` for proof.
        max_calls=asked.max_calls,
        **_read_changes(job, asked),
    )
    return Output(result, finding=result.id)


def _promote(job: Job, asked: arguments.Promote) -> Output:
    if bool(asked.id) == (asked.filter is not None):
        raise PlayheadError("Choose the records with `id`, or else with `filter`.")
    result = promote(
        asked.id,
        allow_fixtures_folder(asked.to, job.store.settings),
        where=asked.filter,
        limit=asked.limit,
        check=allow_checks(asked.check, job.store.settings),
        min_score=asked.min_score,
        store=job.store,
        progress=job.progress,
    )
    return Output(asdict(result) | {"files": list(map(str, result.files))})


TOOLS = {
    "find": Tool("Find calls", arguments.Find, _find),
    "ls": Tool("List calls", arguments.Ls, _find),
    "show": Tool("Show a call or a thread", arguments.Show, _show),
    "diff": Tool("Compare two calls", arguments.Diff, _diff),
    "stats": Tool("Total calls", arguments.Stats, _stats),
    "triage": Tool("Group failures", arguments.Triage, _triage),
    "replay": Tool("Replay a call (spends money)", arguments.Replay, _replay, "spend"),
    "explain": Tool("Find the cause (spends money)", arguments.Explain, _explain, "spend"),
    "impact": Tool("Try a change on real traffic (spends money)", arguments.Impact, _impact, "spend"),
    "promote": Tool("Write fixtures", arguments.Promote, _promote, "write"),
}
