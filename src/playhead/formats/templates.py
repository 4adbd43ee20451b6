"""The prompt templates that come with imported calls."""

from datetime import datetime

from msgspec.structs import replace

from playhead.errors import PromptError
from playhead.exchange import Exchange
from playhead.prompts.archive import Archive
from playhead.prompts.registry import is_name
from playhead.prompts.template import Template, parse_template
from playhead.settings import Settings
from playhead.store.capture_rules import CaptureRules
from playhead.store.folder import prepare
from playhead.wire.parse import read_exchange


class Templates:
    """Archives imported templates. One holds text of its calls, so it waits for a call that may be kept whole."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._archive, self._rules = settings, Archive(settings), CaptureRules(settings)
        self._seen: set[tuple[str, str]] = set()
        self._waiting: dict[tuple[str, str], tuple[Template, datetime]] = {}

    def offer(self, exchange: Exchange, text: str, first_used: datetime) -> tuple[str, ...]:
        """Note a call's template. If the text is not the one that the call names, return that fault, once."""
        if (prompt := exchange.prompt) is None or (key := (prompt.name, prompt.template_hash)) in self._seen:
            return ()
        self._seen.add(key)
        try:
            template = parse_template(prompt.name, text) if is_name(prompt.name) else None
        except PromptError:
            template = None
        if template is None or template.hash != prompt.template_hash:
            fault = "it does not match its hash" if template else "it is not a valid prompt"
            return (f"its prompt template was left out, since {fault}",)
        self._waiting[key] = template, first_used
        return ()

    def keep_for(self, exchange: Exchange, tags: tuple[str, ...] = ()) -> None:
        """Archive the call's template, if it was offered with this call or an earlier one."""
        if (prompt := exchange.prompt) is None or (key := (prompt.name, prompt.template_hash)) not in self._waiting:
            return
        if self._rules:
            record = read_exchange(exchange).record
            if self._rules.level_of(replace(record, tags=(*record.tags, *tags))) != "everything":
                return
        prepare(self._settings)
        self._archive.add_imported(*self._waiting.pop(key))
