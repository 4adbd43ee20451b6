"""Finds a prompt by name and version: in memory, in its file, or in the archive."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from textwrap import dedent
from types import MappingProxyType
from typing import Literal

from playhead.errors import PromptError, did_you_mean
from playhead.prompts.archive import Archive, PromptVersion
from playhead.prompts.template import (
    HASH_PREFIX,
    Template,
    inherit_front_matter,
    parse_template,
    read_template,
    short_hash,
)
from playhead.settings import Settings

log = logging.getLogger(__name__)

_SUFFIX = ".md"
_LONGEST_NAME = 200
_SHORTEST_HASH = 4

Evidence = Literal["certain", "likely"]
"""How surely the records show that a text was in the prompts folder."""

_overrides: ContextVar[Mapping[str, Template]] = ContextVar("overrides", default=MappingProxyType({}))


class PromptNotFound(PromptError):
    """No prompt has this name, or it has no such version."""


class PromptNotSaved(PromptNotFound):
    """The archive has this version, but it may be a draft, so it serves no live call."""


@contextmanager
def override_prompts(prompts: Mapping[str, str]) -> Iterator[None]:
    """Use these texts in place of the prompts that they name, in `render` and in replays, until the block ends.

    It holds in this task or thread alone, and blocks nest. A text without front matter keeps its file's model and
    parameters. No prompt file is touched.
    """
    parsed = {name: parse_template(name, dedent(text), is_typed=True) for name, text in prompts.items()}
    token = _overrides.set({**_overrides.get(), **parsed})
    try:
        yield
    finally:
        _overrides.reset(token)


class Registry:
    """A project's prompts. Files are read at each use, so an edit holds at once.

    While a file is broken, its last good text stays in force, unless the registry is `strict`.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        strict: bool = False,
        evidence: Callable[[PromptVersion], Evidence | None] = lambda _: None,
    ) -> None:
        self._evidence = evidence
        self.folder = settings.resolve(settings.prompts.path).resolve()
        self._archive = Archive(settings)
        self._strict = strict
        self._good: dict[str, Template] = {}
        self._noted_good: dict[str, str] = {}
        self._reported: dict[str, str] = {}

    def get(self, name: str, version: str | None = None, *, drafts: bool = False) -> Template:
        """Today's text, or the saved one with this label or hash prefix. An override stands in for every version.

        `drafts` also finds the texts of experiments and imports, which must never serve a live call.
        """
        if template := self.overridden(name):
            return template
        if version:
            return self._find(name, version, drafts=drafts)
        if template := self.current(name):
            return template
        raise self._not_found(name)

    def resolve(self, name: str, *versions: str | None) -> Template:
        """The text, saved or not, that `NAME` or `NAME@VERSION` and any of `versions` name. They must agree."""
        if "@" in name and name not in self.names():
            name, _, suffix = name.partition("@")
            versions += (suffix,)
        named = set(filter(None, versions))
        if len(named) > 1:
            raise PromptError(f"{' and '.join(sorted(named))} both name the version. Give one.")
        return self.get(name, *named, drafts=True)

    def previous(self, template: Template) -> Template:
        """The latest other version of a prompt, with saved ones before drafts."""
        if others := [each for each, _ in reversed(self.history(template.name)) if each.hash != template.hash]:
            return max(others, key=self.is_saved)
        raise PromptError(f"The prompt {template.name!r} has had no other version. One is kept once a call uses it.")

    def overridden(self, name: str) -> Template | None:
        """The template that `override_prompts` has put in this prompt's place, if any."""
        template = _overrides.get().get(name)
        if template and (base := self._current_or_none(name)):
            return inherit_front_matter(template, base)
        return template

    def current(self, name: str) -> Template | None:
        """The template in a prompt's file, or None if there is no file."""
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
        """The archived template with this hash."""
        return self._archive.by_hash(template_hash)

    def with_hash(self, template_hash: str) -> Template | None:
        """The template with this hash, from the archive or from a prompt's file."""
        files = (self.on_file(name, template_hash) for name in self.names())
        return self.by_hash(template_hash) or next(filter(None, files), None)

    def on_file(self, name: str, template_hash: str) -> Template | None:
        """Today's text of a prompt, if it has this hash."""
        today = self._current_or_none(name)
        return today if today and today.hash == template_hash else None

    def keep(self, template: Template) -> None:
        """Archive a template for the records that name it. This alone never lets it serve a live call."""
        self._archive.add(template)

    def keep_live(self, template: Template) -> None:
        """Archive the template of a live call, as saved if its file has just been read. A failure is only logged."""
        name = template.name
        self.keep(template)
        on_file = self._good.get(name)
        if not on_file or on_file.hash != template.hash or self._noted_good.get(name) == template.hash:
            return
        previous = self._archive.last_good(name)
        if previous and not self._archive.saved_at(previous):
            self._archive.mark_saved(previous)
        if not previous or previous.hash != template.hash:
            self._archive.mark_saved(template)
            self._archive.set_last_good(template)
            if warning := self.reused_labels(name).get(template.label):
                log.warning("%s", warning)
        self._noted_good[name] = template.hash

    def approve(self, template: Template) -> None:
        """Mark a text as saved, because a person says that it was in the prompts folder."""
        self.keep(template)
        self._archive.mark_saved(template)

    def is_saved(self, template: Template) -> bool:
        """Whether the text is known to be, or to have been, in this machine's prompts folder."""
        texts = self._current_or_none(template.name), self._archive.last_good(template.name)
        return bool(self._archive.saved_at(template)) or any(each and each.hash == template.hash for each in texts)

    def reused_labels(self, name: str) -> dict[str | None, str]:
        """A warning for each label under which several texts were saved."""
        texts = Counter(template.label for template, _ in self.history(name) if self.is_saved(template))
        return {
            label: f"Version {label!r} of the prompt {name!r} has had {number} different texts. It means today's file "
            "if that has the label, else the last to serve a call. Change the label with the text, or ask for a "
            "version by its hash."
            for label, number in texts.items()
            if label and number > 1
        }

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

    def history(self, name: str) -> list[PromptVersion]:
        """A prompt's versions by first use, ending with today's file."""
        today = self._current_or_none(name)
        versions = {version.template.hash: version for version in self._archive.versions(name)}
        if today:
            used = versions.pop(today.hash, None)
            versions[today.hash] = PromptVersion(today, used.first_used if used else None)
        return list(versions.values())

    def _find(self, name: str, version: str, *, drafts: bool) -> Template:
        self.path_of(name)
        today = self._current_or_none(name)
        if today and version == today.version:
            return today
        known = self.history(name)
        matches = [each for each in known if each.template.label == version]
        prefix = version.lower().removeprefix(HASH_PREFIX)
        if not matches and len(prefix) >= _SHORTEST_HASH:
            matches = [each for each in known if each.template.hash.startswith(HASH_PREFIX + prefix)]
            if len(matches) > 1:
                raise PromptError(f"Several versions of {name!r} have a hash that starts {prefix}. Give more of it.")
        if today and [each.template for each in matches] == [today]:
            return today
        if saved := self._choose_saved(matches):
            return saved
        if matches and drafts:
            return matches[-1].template
        if matches:
            hashes = ", ".join(short_hash(each.template.hash) for each in matches[-5:])
            raise PromptNotSaved(
                f"Version {version[:100]!r} of the prompt {name!r} is not served, because it may be a draft or an "
                f"import: nothing shows which text was saved in {self.folder}. Read each candidate ({hashes}) with "
                f"`playhead prompts show {name} HASH`, and pass the right one to `playhead prompts approve`."
            )
        # If the file is broken, that is the likelier cause.
        if not (self.current(name) or known):
            raise self._not_found(name)
        advice = did_you_mean(version, {template.version for template, _ in known if self.is_saved(template)})
        raise PromptNotFound(f"The prompt {name!r} has no version {version[:100]!r}. {advice}")

    def _choose_saved(self, versions: Sequence[PromptVersion]) -> Template | None:
        """The last of these that was in force here, else the only one that is likely to have been saved anywhere."""
        if not versions:
            return None
        archive = self._archive
        last_good = archive.last_good(versions[0].template.name)
        times = {template.hash: at for template, _ in versions if (at := archive.saved_at(template))}
        latest = max(times, key=times.__getitem__, default=last_good.hash if last_good else None)
        for template, _ in versions:
            if template.hash == latest:
                return template
        found = [(each, self._evidence(each)) for each in versions if not archive.is_imported(each.template)]
        certain = [each for each, evidence in found if evidence == "certain"]
        likely = [each for each, evidence in found if evidence or archive.is_saved_in_fleet(each.template)]
        if not certain and len(likely) != 1:
            return None
        template, first_used = (certain or likely)[-1]
        archive.mark_saved(template, first_used)
        return template

    def _current_or_none(self, name: str) -> Template | None:
        with suppress(PromptError):
            return self.current(name)
        return None

    def _not_found(self, name: str) -> PromptNotFound:
        advice = did_you_mean(name, self.names())
        if self.is_imported(name):
            advice = "It came with imported calls. Save it as a file there to use it."
        elif saved := [template for template, _ in self._archive.versions(name) if self.is_saved(template)]:
            advice = f"Its file is gone, but you can ask for an old version, such as {saved[-1].version!r}."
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
