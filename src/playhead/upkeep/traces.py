"""What records leave in the store's folder, outside the database."""

import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from playhead.experiments.findings import Findings
from playhead.experiments.impact.journal import journals
from playhead.experiments.receipt import ReceiptFile
from playhead.filters import Filter
from playhead.filters.folding import words_of
from playhead.gateway.budgets.ledger import blank_holders
from playhead.ingest.folder import spool_folder
from playhead.ingest.store import Store
from playhead.settings import Settings
from playhead.spool import damaged_copies, segments
from playhead.store.text import request_text
from playhead.text import counted, short_id
from playhead.upkeep.reach import Target

_SEAL_PATIENCE_S = 15
_POLL_S = 0.05
_TOKEN = re.compile(r"[\w-]+")


class Traces:
    """The files that tell of some records, or that hold all the words of a filter that has nothing but words."""

    def __init__(self, settings: Settings, filter: Filter, targets: Collection[Target]) -> None:
        self._settings, self._targets = settings, targets
        is_words = all(term.field == "text" and not term.negated for term in filter.terms)
        self._phrases = [" ".join(words_of(str(term.value))) for term in filter.terms] if is_words else []
        self._ids = {target.id for target in targets}
        # A trial's key names its finding, which may not list every trial.
        keys = (target.replay_key.split(":") for target in targets if target.replay_key)
        self._ids.update(key[1] for key in keys if key[0] in ("explain", "impact") and key[1:])
        self._findings = Findings(settings)
        self.findings = [path for path in self._findings.files() if self._tells(path)]

    def remove(self, names: Collection[str]) -> Iterator[str]:
        """Delete them, and take `names` out of the budgets' ledgers. Gives a warning for each that has to stay."""
        for path in self.findings:
            if not self._findings.remove(path.stem):
                name = short_id(path.stem)
                yield f"The finding {name} is running, and was asked to stop. Once it has, delete {path}."
        for path in filter(self._tells, journals(self._settings.store_path)):
            path.unlink(missing_ok=True)
        for record_id, key in {(target.replay_of, target.replay_key) for target in self._targets}:
            if record_id and key:
                ReceiptFile(self._settings, record_id, key).remove()
        blank_holders(self._settings.store_path / "budgets", names)

    def remove_damaged(self, names: Collection[str]) -> list[Path]:
        """Delete the damaged parts of the spool in which an id, a name or the words appear, and give the others."""
        kept = []
        for path in damaged_copies(spool_folder(self._settings)):
            # No field can be told from the next, so a match may begin or end inside a word.
            text = path.read_bytes().decode(errors="replace")
            if any(each in text for each in (*self._ids, *names)) or self._has_phrases(_spaced(text), edge=""):
                path.unlink(missing_ok=True)
            else:
                kept.append(path)
        return kept

    def _tells(self, path: Path) -> bool:
        data = path.read_bytes()
        has_id = not self._ids.isdisjoint(_TOKEN.findall(data.decode(errors="replace")))
        return has_id or self._has_phrases(_spaced(request_text(data)), edge=" ")

    def _has_phrases(self, text: str, edge: str) -> bool:
        return bool(self._phrases) and all(f"{edge}{phrase}{edge}" in text for phrase in self._phrases)


def empty_spool(store: Store) -> Iterator[str]:
    """Have every segment that exists now sealed, stored and deleted. Gives a warning if one outlasts the wait."""
    folder = spool_folder(store.settings)
    asked = segments(folder)
    deadline = time.monotonic() + _SEAL_PATIENCE_S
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


def _spaced(text: str) -> str:
    return f" {' '.join(words_of(text))} "
