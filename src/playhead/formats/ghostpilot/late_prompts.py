"""Say so when a recording that is already in the store comes again with another system prompt."""

import logging
import shlex

from playhead.errors import RecordNotFound
from playhead.exchange import Exchange
from playhead.ingest.store import Store
from playhead.wire.provenance import SYSTEM_PROMPT, lacks

log = logging.getLogger(__name__)


class LatePrompts:
    """For one recording, of which it warns once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._told = False

    def check(self, again: Exchange) -> None:
        if self._told:
            return
        try:
            kept = self._store.exchange(again.id)
        except RecordNotFound:
            return
        if kept.prompt != again.prompt or lacks(kept.source, SYSTEM_PROMPT):
            self._told = True
            log.warning(
                "%s was imported before without these prompts, and records never change. To replay it with one, run "
                "`playhead impact %s --prompt-file FILE`. To have them in the records, import it in a new project.",
                kept.labels.session,
                shlex.quote(f"session:{kept.labels.session}"),
            )
