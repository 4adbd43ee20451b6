"""The findings that travel in a zip with the calls that they explain.

A finding may quote the calls that it compared with, which can be other users'. Those words stay behind.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress

from msgspec.structs import asdict, replace

from playhead.errors import RecordNotFound
from playhead.exchange import sources_of
from playhead.experiments.explain.results import Cause, Explanation
from playhead.experiments.findings import Findings, decode_finding
from playhead.formats.entries import Skipped, Unreadable
from playhead.formats.inputs.files import InputFile
from playhead.formats.validation import ID
from playhead.record import Record
from playhead.store.folder import prepare
from playhead.store.phrase_scan import extract_text
from playhead.store.store import Store
from playhead.text import short_id

_MEMBER = re.compile(r"(?:^|[/\\])finding-[0-9a-f]{24}\.json$")
_SHORT_ID = re.compile(r"\b[0-9a-f]{8}\b")
_LEFT_OUT = "What it quoted from calls outside this export was left out. Run `explain` again to see more."
# A field that is added to a finding stays behind until it is known to quote nothing from elsewhere.
_WITHOUT_QUOTES = (
    *("id", "created_at", "status", "record", "thread", "verdict", "step", "steps", "together", "improved"),
    *("confidence", "measures_quality", "failure_rate", "good_answer", "bad_answer", "calls", "cost_usd"),
    *("max_calls", "stop_code", "program_runs"),
)


def name_member(finding: Explanation) -> str:
    return f"finding-{finding.id}.json"


def is_finding(file: InputFile) -> bool:
    return bool(_MEMBER.search(file.name))


def pack_findings(store: Store, ids: Set[str]) -> tuple[list[Explanation], list[Record]]:
    """The finished explanations of these records, and those of their trials that hold no other record's text."""
    packed, trials = [], []
    for finding in Findings(store.settings).list():
        if isinstance(finding, Explanation) and finding.record in ids and finding.status != "running":
            carried, borrows = set(ids), False
            for trial in store.oldest_first(f"finding:{finding.id}"):
                if trial.id in carried:
                    continue
                if sources_of(store.exchange(trial.id)) - {finding.id} <= carried:
                    carried.add(trial.id)
                    trials.append(trial)
                else:
                    borrows = True
            packed.append(_limit_to(finding, carried, store, borrows=borrows))
    return packed, trials


def restore_findings(files: Iterable[tuple[str, bytes]], store: Store) -> Iterator[Explanation | Skipped]:
    """Keep each finding that is new, unless a call that it quotes was kept out, erased or cut to its metadata."""
    findings = Findings(store.settings)
    known = {path.stem for path in findings.files()}
    for name, data in files:
        try:
            finding = _decode(data)
        except Unreadable as error:
            yield Skipped(name, None, str(error))
            continue
        if finding.id in known:
            continue
        if not all(_is_whole(id, store) for id in _list_quoted(finding)):
            yield Skipped(name, None, "it quotes a call that this store does not keep whole", fault=False)
            continue
        known.add(finding.id)
        prepare(store.settings)
        findings.save("explain", finding.id, finding)
        yield finding


def _limit_to(finding: Explanation, ids: Set[str], store: Store, *, borrows: bool) -> Explanation:
    """The finding without the ids or the words of any record but these."""
    named = set(_SHORT_ID.findall(" ".join([finding.compared_with or "", *finding.notes, *finding.next_commands])))
    borrows = borrows or not named <= set(map(short_id, [*ids, finding.id])) or not _list_quoted(finding) <= ids
    finding = replace(
        finding,
        arms=tuple(replace(arm, records=tuple(id for id in arm.records if id in ids)) for arm in finding.arms),
        good_answer=finding.good_answer if finding.good_answer in ids else None,
        bad_answer=finding.bad_answer if finding.bad_answer in ids else None,
        shrunk=None,
    )
    # A passage that the request lacks comes from the calls that passed, and so may one that is only suspected.
    borrows |= any(each.is_missing for each in finding.triggers)
    if not borrows and all(each.kind != "passage" for each in finding.suspects):
        return finding
    own = extract_text(store.exchange(finding.record))
    triggers = tuple(
        each for each in finding.triggers if not each.is_missing and (each.record or finding.record) in ids
    )
    causes = tuple(_limit_cause(cause, own) for cause in finding.causes)
    at_fault = [*(cause.detail for cause in causes), *(f'"{each.text}"' for each in triggers)]
    blame = f" {'What helped' if finding.improved else 'At fault'}: {'; '.join(at_fault)}" if at_fault else ""
    where = f" It names step {finding.step.number}." if finding.step else ""
    return Explanation(
        **{name: value for name, value in asdict(finding).items() if name in _WITHOUT_QUOTES},
        summary=f"The verdict was `{finding.verdict}`.{where}{blame}",
        causes=causes,
        triggers=triggers,
        paraphrases=tuple(each for each in finding.paraphrases if each.record in ids),
        notes=(_LEFT_OUT,),
        note_codes=("exported_in_part",),
    )


def _limit_cause(cause: Cause, own: str) -> Cause:
    detail = cause.detail if cause.kind in ("model", "route") else f"a change in the {cause.kind}"
    return Cause(kind=cause.kind, detail=detail, lines=tuple(line for line in cause.lines if line[2:] in own))


def _list_quoted(finding: Explanation) -> set[str]:
    passages = [*finding.triggers, *finding.paraphrases]
    return {finding.record, *(each.record for each in (*passages, finding.step) if each and each.record)}


def _is_whole(id: str, store: Store) -> bool:
    with suppress(RecordNotFound):
        return bool(ID.fullmatch(id)) and store.get(id).capture == "everything"
    return False


def _decode(data: bytes) -> Explanation:
    try:
        finding = decode_finding(data)
    except (ValueError, RecursionError):
        finding = None
    if not isinstance(finding, Explanation) or not ID.fullmatch(finding.id) or finding.created_at.tzinfo is None:
        raise Unreadable("it is no finding that this release can read")
    step = finding.next_step
    return replace(
        finding,
        status="interrupted" if finding.status == "running" else finding.status,
        next_commands=tuple(filter(_is_own_command, finding.next_commands)),
        next_step=step if step and _is_own_command(step.command) else None,
    )


def _is_own_command(command: str) -> bool:
    """Whether a command is safe to offer: it is Playhead's, runs no program, and holds nothing for a shell to read."""
    with suppress(ValueError):
        words = shlex.split(command)
        return words[:1] == ["playhead"] and not {"--", "run", "--via"} & set(words) and shlex.join(words) == command
    return False
