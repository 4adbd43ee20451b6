"""What an experiment is asked to send differently."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from playhead.errors import PlayheadError
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template, read_template
from playhead.record import Record
from playhead.settings import Settings

Edit = tuple[str, str]


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    """The template is applied first, then the edits in order, then the parameters, where None removes one."""

    model: str | None = None
    """A route, `provider/model`, or a model alone."""
    template: Template | None = None
    inherits: bool = False
    """Whether a template with no front matter keeps the model and parameters of the one that it replaces."""
    tentative: bool = False
    """Whether the call is only being sized, so that the template is not archived as a version that was used."""
    edits: tuple[Edit, ...] = ()
    params: Mapping[str, Any] = {}

    @property
    def identity(self) -> object:
        """JSON that is equal for equal changes."""
        return self.model, self.template and self.template.hash, self.edits, self.params

    def overriding(self, record: Record, settings: Settings) -> "Changes":
        """With the text that `override_prompts` gives this record's prompt, unless there is a template already."""
        if self.template or not record.prompt.name:
            return self
        return msgspec.structs.replace(self, template=Registry(settings).overridden(record.prompt.name))


def changes_of(
    *,
    model: str | None,
    prompt_file: str | os.PathLike[str] | None,
    edit: Sequence[Edit] | Edit,
    set: Mapping[str, Any] | None,
) -> Changes:
    """A caller's arguments, checked."""
    if model is not None and not (model.strip() and model.strip().isprintable()):
        raise PlayheadError(f"{model!r} names no model. Write a route, PROVIDER/MODEL, or MODEL for the same provider.")
    for name, value in (set or {}).items():
        if not all(name.split(".")):
            raise PlayheadError(f"{name!r} names no parameter. Write a name such as seed or reasoning.effort.")
        try:
            json.dumps(value, allow_nan=False, sort_keys=True)
        except (TypeError, ValueError, RecursionError) as error:
            raise PlayheadError(f"The value of {name!r} cannot be sent as JSON ({error}). Give another.") from None
    return Changes(
        model=model and model.strip(),
        template=None if prompt_file is None else read_template(Path(prompt_file)),
        inherits=prompt_file is not None,
        edits=tuple(map(_checked, [edit] if edit and isinstance(edit[0], str) else edit)),
        params=dict(set or {}),
    )


def _checked(edit: object) -> Edit:
    match edit:
        case [str(old), str(new)] if old:
            return old, new
    raise PlayheadError("An edit is two texts, OLD and NEW, and OLD cannot be empty. Give the words to replace.")
