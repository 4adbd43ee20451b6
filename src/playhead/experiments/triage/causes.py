"""The experiments on one group: what counts as a bad answer, what to take out, and what the trials show."""

import itertools
import shlex
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from playhead.db.search import extract_request_text
from playhead.errors import ReplayRefused, option
from playhead.evaluators import definitions_of, parse_check
from playhead.experiments.cost import TrialSpec
from playhead.experiments.explain.grading import PassCriteria, select_criteria
from playhead.experiments.explain.results import Explanation
from playhead.experiments.score.stored import check_stored
from playhead.experiments.triage.pairs import FEWEST_CALLS, LOOKS, Pair, PairedTest, Result
from playhead.experiments.triage.remedies import Remedies, Remedy, find_counterpart, quote
from playhead.experiments.triage.results import FailureGroup, GroupCause, Triage
from playhead.experiments.triage.symptoms import Symptom, find_symptom
from playhead.filters.terms import has_phrase
from playhead.record import Record
from playhead.scoring.runs import has_passed
from playhead.store.store import Store
from playhead.text import short_id
from playhead.threads.thread import load_thread
from playhead.wire.parse import read_answer_text

RunTest = Callable[[PairedTest], Result]

_MOST_LISTED, _MOST_READ = 400, 40
_USUAL_SEARCH = 30
"""The calls that explaining one call tends to take."""
_LEAST_SHARED = 0.5
_VARIED = ("model:", "provider:", "release:", "version:", "finish:", "request:")
"""What a remedy can change, in the order of trying."""
_FAILURES: dict[Result, str] = {
    "no_help": "The calls fail without {suspect} too: {counts}.",
    "not_reproduced": "The failure did not come back: {with_it} calls pass now, sent as they were.",
    "unclear": "The trials of {suspect} are not clear: {counts}.",
}


class GroupTest:
    """Holds the best `cause` so far, so that a cap or Ctrl-C loses nothing. Making one calls no model."""

    def __init__(self, store: Store, triage: Triage, group: FailureGroup) -> None:
        self._store, self._scope, self._group, self._remedies = store, triage.filter, group, Remedies(store)
        self.checks = triage.checks
        self._checks = [parse_check(each, store.settings) for each in self.checks]
        ways = (way for way in ("check", "evaluator", "error") if 2 * group.failures.get(way, 0) >= group.failed)
        self._way = next(ways, "feedback" if "feedback" in group.failures else "evaluator")
        self._symptom: Symptom | None = None
        self._refusal, self._is_run = "", group.subject.startswith("thread:")
        self._failed, passed = self._sort(group.filter)
        self._failed = self._failed or [store.get(group.subject.removeprefix("thread:"))]
        varied = [term for field in _VARIED for term in group.terms if term.startswith(field)]
        self._others = {term: self._list_others(term) for term in varied or group.terms[:1]}
        self._good = next(filter(None, self._others.values()), [])
        self.cause = GroupCause(verdict="untested", summary="")
        self.is_testable = self._way != "feedback" or self._infer_check(passed)
        self._cure: tuple[Remedy, PairedTest] | None = None
        remedies = [self._remedies.for_term(*each) for each in self._others.items()] if self.is_testable else []
        self._tests = [(each, test) for each in remedies if each and (test := self._prepare(each, self._failed))]

    def plan(self) -> list[list[TrialSpec]]:
        """The trials that are likely."""
        if not self.is_testable:
            return []
        if not self._tests:
            try:
                first = self._store.reading(self._failed[0].id)
                return [[TrialSpec(self._remedies.replay(first.record), self._checks, first)]] * _USUAL_SEARCH
            except ReplayRefused:
                return []
        remedy, test = self._tests[0]
        pairs = [pair.specs for pair in itertools.islice(itertools.cycle(test.pairs), LOOKS[0])]
        return pairs + [pairs[0][:1]] * (_USUAL_SEARCH if remedy.kind in ("passage", "recipe") else 0)

    def test_shared(self, run: RunTest) -> None:
        """Take out, in turn, each thing that the group's filter names."""
        for remedy, test in self._tests:
            if self._conclude(remedy, test, run(test)) in ("cures", "not_reproduced"):
                return

    def look_closer(self, run: RunTest, explain: Callable[[str, Record | None], Explanation]) -> None:
        """Explain one call, to narrow a cause down or to find one that the filter does not name."""
        if self._cure:
            remedy, test = self._cure
            if remedy.kind in ("passage", "recipe"):
                record = test.pairs[0].original.record
                against = find_counterpart(record, self._good) if remedy.kind == "recipe" else None
                self._narrow(remedy, test, explain(record.id, against))
        elif self.is_testable and not 0 < self.cause.pairs == self.cause.passed_with:
            self._widen(explain("thread:" * self._is_run + self._failed[0].id, None), run)

    def give_up(self, reason: str) -> None:
        """Say why the experiments ended early."""
        lead = "It was not narrowed down. " * bool(self._cure)
        self.cause = replace(self.cause, summary=f"{self.cause.summary} {lead}{reason}".strip())

    def _sort(self, filter: str) -> tuple[list[Record], list[Record]]:
        """Some of a filter's failed calls, and some of its good answers."""

        def find(terms: str) -> list[Record]:
            return list(self._store.find(f"{filter} {terms}", limit=_MOST_LISTED, summary=True))

        if self._way == "check":
            checked = check_stored(self._store, find(""), self._checks)
            results = [(record, has_passed(evaluation)) for record, evaluation in checked if evaluation.scores]
            failed, good = ([record for record, passed in results if passed is wanted] for wanted in (False, True))
        else:
            ways = {"feedback": ["feedback:down"], "evaluator": ["failed:*"]}
            terms = ways.get(self._way, ["outcome:error", "outcome:interrupted"])
            failed = [record for term in terms for record in find(term)]
            good = find("outcome:ok not:failed:* not:thread_feedback:down")
            if self._way == "feedback" and self._is_run:
                # The group may be of early steps, while people vote on what a run answered in the end.
                failed = failed or self._list_finals(find("thread_feedback:down"))
                good = self._list_finals(good)
        # One person's calls say less about a group than those of several do.
        by_source = {record.session or record.id: record for record in failed}
        failed = list(by_source.values()) if len(by_source) >= FEWEST_CALLS else failed
        return _thin(failed), _thin(good)

    def _list_finals(self, steps: Sequence[Record]) -> list[Record]:
        finals = (load_thread(self._store, f"thread:{step.id}").final.record for step in _thin(steps))
        return list({final.id: final for final in finals}.values())

    def _list_others(self, term: str) -> list[Record]:
        """Good calls that are like the group's in all but this term, or else any that lack it."""
        rest = " ".join(each for each in self._group.terms if each != term and not each.startswith("answer:"))
        good = self._sort(f"{self._scope} {rest} not:{term}")[1]
        if len(good) < FEWEST_CALLS and rest:
            good = self._sort(f"{self._scope} not:{term}")[1]
        return good

    def _read_answers(self, records: Sequence[Record]) -> list[str]:
        return [text for each in records if (text := read_answer_text(self._store.reading(each.id).answer))]

    def _infer_check(self, unvoted: Sequence[Record]) -> bool:
        votes = (vote for record in self._failed for vote in record.feedback if vote.value == "down")
        bad, others, good = map(self._read_answers, (self._failed, unvoted, self._good))
        self._symptom = find_symptom(bad, others, good, [vote.comment for vote in votes if vote.comment])
        if not self._symptom:
            self.cause = GroupCause(
                verdict="untested",
                summary="No words set the answers with a thumb down apart, so nothing could tell a good replay from a "
                f"bad one. Read a few, and say what is wrong with {option('check')}.",
                next_commands=(shlex.join(["playhead", "ls", f"{self._group.filter} thread_feedback:down"]),),
            )
            return False
        phrase = self._symptom.phrase
        self.checks = (f"not:contains:{phrase}",)
        self._checks = [parse_check(self.checks[0], self._store.settings)]
        self._failed = [each for each in self._failed if phrase.lower() in "".join(self._read_answers([each])).lower()]
        return True

    def _prepare(self, remedy: Remedy, records: Sequence[Record]) -> PairedTest | None:
        """A test of the remedy, if it applies to most of these calls."""
        pairs, tried = list[Pair](), 0
        # Comparing two recipes reads much of the traffic.
        for record in _thin(records, LOOKS[0] if remedy.kind == "recipe" else LOOKS[1]):
            try:
                original, call = self._store.reading(record.id), self._remedies.replay(record)
                remedied = remedy.apply(original.record)
            except ReplayRefused as refusal:
                self._refusal = str(refusal)
                continue
            tried += 1
            criteria = select_criteria(self._checks or definitions_of(self._store.settings), original)
            if remedied:
                pairs.append(Pair(original, PassCriteria(()) if self._way == "error" else criteria, call, remedied))
        return PairedTest(pairs) if len(pairs) >= max(FEWEST_CALLS, _LEAST_SHARED * tried) else None

    def _conclude(self, remedy: Remedy, test: PairedTest, result: Result) -> Result:
        cause = GroupCause(
            verdict="unconfirmed",
            summary="",
            checks=self.checks,
            inferred=bool(self._symptom),
            pairs=test.scored,
            passed_with=test.passed_with,
            passed_without=test.passed_without,
        )
        if result != "cures":
            words = _FAILURES[result].format(
                suspect=remedy.suspect, counts=_count(remedy, test), with_it=f"{test.passed_with} of {test.scored}"
            )
            self.cause = replace(cause, summary=f"{self.cause.summary} {words}".strip())
            return result
        self._cure = remedy, test
        options = [*remedy.options, *self._list_check_options()]
        self.cause = replace(
            cause,
            verdict="probable" if self._symptom and not self._symptom.is_singled_out else "confirmed",
            kind=remedy.kind,
            summary=self._describe_cure(remedy.suspect),
            next_commands=(shlex.join(["playhead", "impact", self._group.filter, *options]),) if remedy.options else (),
        )
        return result

    def _describe_cure(self, suspect: str, detail: str = "") -> str:
        assert self._cure
        return f"The cause is {suspect}: {_count(*self._cure)}.{detail}{self._describe_check()}"

    def _describe_check(self) -> str:
        if not self._symptom:
            return ""
        doubt = "" if self._symptom.is_singled_out else " Nothing shows that those words are why people voted so."
        return f" Here a pass is an answer without `{self._symptom.phrase}`: {self._symptom.evidence}.{doubt}"

    def _list_check_options(self) -> list[str]:
        return [word for check in self.checks for word in ("--check", check)]

    def _narrow(self, remedy: Remedy, test: PairedTest, finding: Explanation) -> None:
        """Name the very sentence or change, if it is part of what the remedy took out."""
        if remedy.kind == "recipe":
            quotes = _list_lines(finding)
            named = " and ".join(cause.detail for cause in finding.causes if cause.kind != "evaluator")
            named += f", {quote(quotes)}" * bool(quotes)
        else:
            quotes = _list_faults(finding)
            named = quote(quotes) if set(quotes) <= set(test.pairs[0].remedied.removed) else ""
        if named:
            self.cause = replace(
                self.cause,
                summary=self._describe_cure(
                    remedy.suspect, f" In {short_id(finding.record)} it is {named}" + "." * (not named.endswith('."'))
                ),
                quotes=tuple(quotes),
                finding=finding.id,
                next_commands=finding.next_commands[:1],
            )

    def _widen(self, finding: Explanation, run: RunTest) -> None:
        """Try one call's cause on the others, if it is something that sets the group apart."""
        texts, before = _list_faults(finding), self.cause
        subject = finding.step.record if finding.step else finding.record
        said = f"{before.summary} The test of one call, {short_id(finding.record)}, says: {finding.summary}".strip()
        if self._refusal and not self._tests:
            said += f" Some calls could not be replayed. {self._refusal}"
        alone = replace(
            before,
            verdict="unconfirmed" if finding.calls or before.pairs else "untested",
            summary=f"{said} That is not shown to be what sets the group apart." if finding.calls else said,
            checks=self.checks,
            inferred=bool(self._symptom),
            finding=finding.id,
        )
        self.cause = alone
        if not (texts and self._sets_apart(texts)):
            return
        remedy = self._remedies.remove_passages(texts)
        found = {"quotes": tuple(texts), "finding": finding.id, "next_commands": finding.next_commands[:1]}
        if not (test := self._prepare(remedy, [each for each in self._failed if each.id != subject])):
            summary = f"{said} Most of the group holds that text too, but was not replayed.{self._describe_check()}"
            self.cause = replace(alone, verdict="probable", kind="passage", summary=summary, **found)
        elif self._conclude(remedy, test, run(test)) == "cures":
            self.cause = replace(self.cause, **found)

    def _sets_apart(self, texts: Sequence[str]) -> bool:
        """Whether most of the group's failed calls hold one of these passages, and far fewer of the good calls do."""

        def share(records: Sequence[Record]) -> float:
            requests = (extract_request_text(self._store.request(each.id)) for each in records)
            return sum(any(has_phrase(request, text) for text in texts) for request in requests) / len(records)

        return bool(self._good) and (held := share(self._failed)) >= _LEAST_SHARED and share(self._good) <= held / 2


def _thin(records: Sequence[Record], most: int = _MOST_READ) -> list[Record]:
    return [records[at * len(records) // most] for at in range(most)] if len(records) > most else list(records)


def _count(remedy: Remedy, test: PairedTest) -> str:
    return (
        f"in {len(test.pairs[: test.scored])} of the group's calls, {test.passed_without} of {test.scored} replays pass"
        f" {remedy.without}, and {test.passed_with} as they were"
    )


def _list_lines(finding: Explanation) -> list[str]:
    """The prompt lines at fault, with `+` if the bad calls have them. A finding counts from the older recipe."""
    signs = {"+": "-", "-": "+"} if finding.improved else {}
    return [signs.get(line[0], line[0]) + line[1:] for cause in finding.causes for line in cause.lines]


def _list_faults(finding: Explanation) -> list[str]:
    """The text that an explanation blames: passages, and lines that an edit added to the prompt."""
    added = [line[2:] for line in _list_lines(finding) if line.startswith("+")]
    return [each.text for each in finding.triggers if not each.is_missing and each.media_index is None] + added
