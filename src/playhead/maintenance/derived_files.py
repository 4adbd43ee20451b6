"""Finds and deletes the files in the store's folder that hold the text of forgotten records."""

import contextlib
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from playhead.db.search import extract_request_text
from playhead.exchange import Exchange, sources_of
from playhead.experiments.findings import Findings
from playhead.experiments.impact.checkpoint import journals
from playhead.experiments.replay_keys import ReplayKeyFile
from playhead.experiments.run_logs import RunLogs
from playhead.experiments.running import remove_ended
from playhead.filters import Filter
from playhead.filters.folding import words_of
from playhead.filters.terms import METADATA, TEXTS, caseless, fits
from playhead.gateway.budgets.ledger import blank_holders
from playhead.maintenance.erasure_scope import ErasureScope
from playhead.prompts.archive import Archive
from playhead.settings import Settings
from playhead.spool.reader import Damage, damaged_copies, segments, set_aside
from playhead.store import file_sync
from playhead.store.folder import spool_folder
from playhead.store.phrase_scan import extract_text
from playhead.store.store import Store
from playhead.text import counted, short_id
from playhead.wire.masking.credentials import find_users
from playhead.wire.parse import read_exchange

_SEAL_TIMEOUT_S = 15
_POLL_S = 0.05
_ID = re.compile(r"(?<![\w-])[0-9a-f]{24}(?![\w-])")
_SHORT_ID = re.compile(r"\b[0-9a-f]{8}\b")


class _ExplanationSources(msgspec.Struct):
    """Where an explanation names, by their short ids, the records that it took text from."""

    compared_with: str | None = None
    notes: tuple[str, ...] = ()


class _Finding(msgspec.Struct):
    kind: str
    result: _ExplanationSources


class DerivedFiles:
    """The files that name a record in the scope, or that hold all the words of a filter that has nothing but words.

    A finding can show that more records must be erased, and these are added to the scope.
    """

    def __init__(self, settings: Settings, filter: Filter | None, scope: ErasureScope) -> None:
        self._settings, self._filter, self._scope = settings, filter, scope
        self._phrases = scope.phrases if filter and len(scope.phrases) == len(filter.terms) else []
        self._findings = Findings(settings)
        short_ids = set(map(short_id, scope.ids))
        quoting = [path for path in self._findings.files() if not short_ids.isdisjoint(_read_source_ids(path))]
        for path in quoting:
            scope.add_trials(path.stem)
        self._replay_keys = scope.list_replay_keys()
        # A trial's key names its finding, which may not list every trial.
        keys = (f"{key}:".split(":") for _, key in self._replay_keys)
        self._ids = scope.ids | {id for kind, id, *_ in keys if kind in ("explain", "impact") and id}
        self.findings = [path for path in self._findings.files() if path in quoting or self._is_affected(path)]
        self._ids |= {path.stem for path in self.findings}
        logs = [*journals(settings.store_path), *RunLogs(settings).files()]
        self._journals = [path for path in logs if self._is_affected(path)]
        self._drafts = self._find_unneeded_drafts()

    def remove(self, names: Collection[str]) -> Iterator[str]:
        """Delete the files, and take `names` out of the budgets' ledgers. Yields a warning for each that stays."""
        for path in self.findings:
            if not self._findings.remove(path.stem):
                name = short_id(path.stem)
                yield f"The finding {name} is running, and was asked to stop. Once it has, delete {path}."
        for path in self._journals:
            path.unlink(missing_ok=True)
        remove_ended(self._settings)
        for record_id, key in self._replay_keys:
            ReplayKeyFile(self._settings, record_id, key).remove()
        for path in self._drafts:
            file_sync.remove(self._settings, path.relative_to(self._settings.store_path))
        blank_holders(self._settings.store_path / "budgets", names)

    def remove_damaged(self, names: Collection[str]) -> list[Path]:
        """Erase the calls that were set aside and match, and the damaged bytes that may be of one that matches.

        Returns the files of damaged bytes that stay.
        """
        spool = spool_folder(self._settings)
        aside = [each for folder in {path.parent for path in damaged_copies(spool)} for each in segments(folder)]
        for segment in aside:
            calls = [item for item, _ in segment.read(0, segment.size) if not isinstance(item, Damage)]
            if len(others := [call for call in calls if not self._matches(call)]) < len(calls):
                if others:
                    set_aside(spool, others)
                segment.remove()
        # No field can be told from the next, so a match may begin or end inside a word.
        stems = [caseless(max(name.split("*"), key=len)) for name in (*self._ids, *names)]
        kept = []
        for path in [path for path in damaged_copies(spool) if path.suffix == ".bin"]:
            text = path.read_bytes().decode(errors="replace")
            folded, spaced = caseless(text), " ".join(words_of(text))
            has_phrases = [
                each.is_in(text) or (each.is_indexed and " ".join(each.words) in spaced) for each in self._phrases
            ]
            if any(stem and stem in folded for stem in stems) or (has_phrases and all(has_phrases)):
                path.unlink(missing_ok=True)
            else:
                kept.append(path)
        return kept

    def _matches(self, call: Exchange) -> bool:
        """Whether a call that was set aside must be erased. Its request is not parsed, in case that crashes."""
        sources = {call.id, *sources_of(call)}
        if not self._ids.isdisjoint(sources) or self._scope.find_forgotten(sources):
            return True
        if self._filter is None:
            return False
        started_us = min(max(call.started_us, 0), time.time_ns() // 1000)  # Its time may be out of range.
        record = read_exchange(replace(call, started_us=started_us, request=b"", response=b"", asked=None)).record
        record = replace(record, user=record.user or next(find_users(call.request), None))
        rest = self._scope.without_phrases
        fields = {term.field for term in self._filter.terms}
        text, request, answer = (extract_text(call, side) if side in fields else "" for side in TEXTS)
        # Its metadata is unread, so a value that is anywhere in the request counts.
        keyed = [term for term in rest.terms if term.field.startswith(METADATA)]
        body = caseless(extract_text(call, "request")) if keyed else ""
        if any(fits(f"*{caseless(str(term.value))}*", body) == term.negated for term in keyed):
            return False
        rest = Filter(tuple(term for term in rest.terms if term not in keyed)).caseless()
        has_phrases = all(phrase.is_in(text) for phrase in self._scope.phrases)
        return has_phrases and rest.matches(record, text, request=request, answer=answer)

    def _find_unneeded_drafts(self) -> list[Path]:
        """The archived texts that were never in the prompts folder, and that only erased records need."""
        used = self._scope.list_templates()
        drafts = [
            (template.hash, path)
            for template, path in (Archive(self._settings).drafts() if used or self._phrases else ())
            if template.hash in used or self._has_phrases(template.text)
        ]
        needed = self._scope.find_needed_templates({hash for hash, _ in drafts})
        return [path for hash, path in drafts if hash not in needed]

    def _is_affected(self, path: Path) -> bool:
        ids = read_ids(path)
        if not self._ids.isdisjoint(ids) or self._scope.find_forgotten(ids):
            return True
        return bool(self._phrases) and self._has_phrases(extract_request_text(path.read_bytes()))

    def _has_phrases(self, text: str) -> bool:
        return bool(self._phrases) and all(phrase.is_in(text) for phrase in self._phrases)


def read_ids(path: Path) -> set[str]:
    """The records and findings that a finding or a journal names."""
    with contextlib.suppress(FileNotFoundError):
        return set(_ID.findall(path.read_text(encoding="utf-8", errors="replace")))
    return set()


def _read_source_ids(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        if (finding := msgspec.json.decode(path.read_bytes(), type=_Finding)).kind == "explain":
            return _SHORT_ID.findall(" ".join([finding.result.compared_with or "", *finding.result.notes]))
    return []


def empty_spool(store: Store) -> Iterator[str]:
    """Have every segment that exists now sealed, stored and deleted. Yields a warning if one outlasts the wait."""
    folder = spool_folder(store.settings)
    asked = segments(folder)
    deadline = time.monotonic() + _SEAL_TIMEOUT_S
    for segment in asked:
        segment.ask_to_seal()
    while (left := [segment for segment in asked if segment.path.exists()]) and time.monotonic() < deadline:
        store.catch_up()
        store.indexer.sweep()
        time.sleep(_POLL_S)
    for segment in asked:
        segment.stop_asking()
    if left:
        yield (
            f"A gateway is holding {counted(len(left), 'file')} in {folder}, where the text may remain."
            " Resume or restart it, and run this again."
        )
