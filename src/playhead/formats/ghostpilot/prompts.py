"""The system prompts that `--prompts` supplies."""

import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from playhead.errors import PlayheadError, PromptError
from playhead.exchange import PromptUse
from playhead.prompts.archive import Archive
from playhead.prompts.placing import GAP, SYSTEM_ROLES
from playhead.prompts.registry import is_name
from playhead.prompts.template import parse_template
from playhead.settings import Settings

log = logging.getLogger(__name__)


class SystemPrompt(NamedTuple):
    """What is known of a turn's prompt: nothing, its name, or its text too."""

    use: PromptUse | None = None
    text: str | None = None


class SystemPrompts:
    """Reads each file once. A name comes from the recording, so it is only ever compared with the folder's own."""

    def __init__(self, folder: Path | None, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._files = {path.name.lower(): path for path in sorted(folder.iterdir())} if folder else {}
        self._known: dict[str, SystemPrompt] = {}

    def get(self, name: str) -> SystemPrompt:
        if name not in self._known:
            self._known[name] = self._load(name) if is_name(name) else SystemPrompt()
        return self._known[name]

    def _load(self, name: str) -> SystemPrompt:
        named, text = PromptUse(name=name, version="", template_hash=""), self._text(name)
        if not text:
            if self._folder:
                log.warning("%s has no text in %s.md, so those turns lack their system prompt.", self._folder, name)
            return SystemPrompt(named)
        with suppress(PromptError):
            template = parse_template(name, text)
            if all(section.role in SYSTEM_ROLES for section in template.sections):
                rendered = GAP.join(message.text for message in template.render({}))
                Archive(self._settings).add_imported(template, datetime.now(UTC))
                return SystemPrompt(template.use({}), rendered)
        # To the app, braces and lines such as "User:" are plain text.
        return SystemPrompt(named, text)

    def _text(self, name: str) -> str:
        path = self._files.get(f"{name.lower()}.md")
        if path is None or not os.path.isfile(path):  # noqa: PTH113 (never raises)
            return ""
        try:
            return path.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise PlayheadError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
        except UnicodeDecodeError:
            raise PlayheadError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
