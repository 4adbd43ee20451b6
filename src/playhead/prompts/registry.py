"""Finds a prompt by name and version: in memory, in its file, or in the archive."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from playhead.errors import PromptError, did_you_mean
from playhead.prompts.archive import Archive, Version
from playhead.prompts.overrides import override_of
from playhead.prompts.template import HASH_PREFIX, Template, inheriting, read_template
from playhead.settings import Settings

log = logging.getLogger(__name__)

_SUFFIX = ".md"
_LONGEST_NAME = 200
_SHORTEST_HASH = 4


class PromptNotFound(PromptError):
    """No prompt has this name, or it has no such version."""


class Registry:
    """A project's prompts. Files are read at each use, so an edit holds at once.

    While a file is broken, its last good text stays in force, unless the registry is `strict`.
    """

    def __init__(self, settings: Settings, *, strict: bool = False) -> None:
        self.folder = settings.resolve(settings.prompts.path).resolve()
        self._archive = Archive(settings)
        self._strict = strict
        self._good: dict[str, Template] = {}
        self._noted_good: dict[str, str] = {}
        self._reported: dict[str, str] = {}

    def get(self, name: str, version: str | None = None) -> Template:
        """Today's text, or the one with this label or hash prefix. An override stands in for every version."""
        if template := self.overridden(name):
            return template
        if version:
            return self._find(name, version)
        if template := self.current(name):
            return template
        raise self._not_found(name)

    def overridden(self, name: str) -> Template | None:
        """What `override_prompts` has put in a prompt's place."""
        template = override_of(name)
        if template and (base := self._usable(name)):
            return inheriting(template, base)
        return template

    def current(self, name: str) -> Template | None:
        """What a prompt's file holds, if there is one."""
        path = self.path_of(name)
        if not os.path.isfile(path):  # noqa: PTH113 (never raises)
            return None
        try:
            template = self._good[name] = read_template(path, name)
        except PromptError as error:
            if self._strict or not (last_good := self._archive.last_good(name) or self._good.get(name)):
                raise
            if self._reported.get(name) != str(error):
                log.warning("%s Version %s stays in force.", error, last_good.version)
                self._reported[name] = str(error)
            return last_good
        self._reported.pop(name, None)
        return template

    def by_hash(self, template_hash: str) -> Template | None:
        """A template that was used."""
        return self._archive.by_hash(template_hash)

    def on_file(self, name: str, template_hash: str) -> Template | None:
        """Today's text of a prompt, if it has this hash."""
        today = self._usable(name)
        return today if today and today.hash == template_hash else None

    def keep(self, template: Template) -> None:
        """Archive a template that is being used. A failure is logged, never raised."""
        name = template.name
        if self._archive.add(template) and template.label in (reused := reused_labels(self._archive.versions(name))):
            log.warning("%s", reused[template.label])
        if not self._strict and self._good.get(name) is template and self._noted_good.get(name) != template.hash:
            self._archive.set_last_good(template)
            self._noted_good[name] = template.hash

    def names(self) -> list[str]:
        """The prompts that have a file."""
        paths = [path.relative_to(self.folder) for path in self.folder.rglob(f"*{_SUFFIX}") if path.is_file()]
        return sorted(filter(is_name, [path.as_posix().removesuffix(_SUFFIX) for path in paths]))

    def archived_names(self) -> set[str]:
        """The prompts that were ever used."""
        return {version.template.name for version in self._archive.versions()}

    def is_imported(self, name: str) -> bool:
        """Whether a prompt is known only from imported calls, and so never had a file here."""
        imported = [self._archive.is_imported(version.template) for version in self._archive.versions(name)]
        return bool(imported) and all(imported) and name not in self.names()

    def history(self, name: str) -> list[Version]:
        """A prompt's versions by first use, ending with today's file."""
        today = self._usable(name)
        versions = {version.template.hash: version for version in self._archive.versions(name)}
        if today:
            used = versions.pop(today.hash, None)
            versions[today.hash] = Version(today, used.first_used if used else None)
        return list(versions.values())

    def _find(self, name: str, version: str) -> Template:
        self.path_of(name)
        today = self._usable(name)
        if today and version == today.version:
            return today
        known = [template for template, _ in reversed(self.history(name))]
        if labelled := [template for template in known if template.label == version]:
            # An import must not change what a label already means here.
            return min(labelled, key=self._archive.is_imported)
        prefix = version.lower().removeprefix(HASH_PREFIX)
        matches = [template for template in known if template.hash.startswith(HASH_PREFIX + prefix)]
        if matches and len(prefix) >= _SHORTEST_HASH:
            if len(matches) > 1:
                raise PromptError(f"Several versions of {name!r} have a hash that starts {prefix}. Give more of it.")
            return matches[0]
        # If the file is broken, that is the likelier cause.
        if not (self.current(name) or known):
            raise self._not_found(name)
        advice = did_you_mean(version, {template.version for template in known})
        raise PromptNotFound(f"The prompt {name!r} has no version {version[:100]!r}. {advice}")

    def _usable(self, name: str) -> Template | None:
        with suppress(PromptError):
            return self.current(name)
        return None

    def _not_found(self, name: str) -> PromptNotFound:
        advice = did_you_mean(name, self.names())
        if versions := self._archive.versions(name):
            why = "It came with imported calls" if self.is_imported(name) else "Its file is gone"
            advice = f"{why}, but you can ask for an old version, such as {versions[-1].template.version!r}."
        return PromptNotFound(f"There is no prompt {name!r} in {self.folder}. {advice}")

    def path_of(self, name: str) -> Path:
        """Where a prompt's file is or would be, with links followed. Refuses a place outside the folder."""
        if is_name(name):
            path = Path(os.path.realpath(self.folder / f"{name}{_SUFFIX}"))
            if path.is_relative_to(self.folder):
                return path
        raise PromptError(
            f"{name[:_LONGEST_NAME]!r} names no file inside the prompts folder. "
            "Give a name such as support or billing/refund."
        )


def is_name(name: str) -> bool:
    """Whether a text could name a file below a folder, on any system."""
    plain = name.isprintable() and len(name) <= _LONGEST_NAME and "\\" not in name and ":" not in name
    return plain and all(part and not part.startswith(".") for part in name.split("/"))


def reused_labels(versions: Sequence[Version]) -> dict[str | None, str]:
    """A warning for each label that has had several texts among one prompt's versions."""
    texts = Counter((template.name, template.label) for template, _ in versions if template.label)
    return {
        label: f"Version {label!r} of the prompt {name!r} has had {number} different texts. It means today's file if "
        "that has the label, else the newest. Change the label with the text, or ask for a version by its hash."
        for (name, label), number in texts.items()
        if number > 1
    }
