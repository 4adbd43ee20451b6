"""Which records a prompt file is meant for."""

from collections.abc import Sequence

from playhead.errors import ReplayRefused
from playhead.experiments.varying import varies_by_record
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template
from playhead.record import Record
from playhead.wire.documents import dump
from playhead.wire.reading import Reading

_USE_EDIT = "To change only some words, use --edit OLD NEW."


def replaced_prompt(template: Template, readings: Sequence[Reading], registry: Registry) -> str | None:
    """The name of the registry prompt that the file replaces. None where it is the system prompt of every record.

    Refuses where that cannot be told, or where the file would wipe out text that differs by record.
    """
    names = {reading.record.prompt.name for reading in readings if reading.record.prompt.name}
    if not names:
        _require_one_system_prompt(readings)
        return None
    name = _meant(template.name, names, registry)
    _require_variables(template, [each.record for each in readings if each.record.prompt.name == name], registry)
    return name


def _meant(stem: str, sampled: set[str], registry: Registry) -> str:
    namesakes = {name for name in sampled | registry.archived_names() if name.rpartition("/")[2] == stem}
    meant = namesakes & sampled if namesakes else sampled
    if len(meant) != 1:
        raise ReplayRefused(
            f"The file is named for {stem!r}, and these records use the prompts {', '.join(sorted(sampled))}. "
            "Name it after the one that it replaces, or narrow the filter with prompt:NAME."
        )
    return meant.pop()


def _require_one_system_prompt(readings: Sequence[Reading]) -> None:
    if example := varies_by_record([reading.conversation.system for reading in readings]):
        several = len({reading.record.scenario for reading in readings}) > 1
        raise ReplayRefused(
            f"--prompt-file would replace the whole system prompt, and wipe out text that differs by record, such as "
            f"{example[:200]!r}. {_USE_EDIT}{' Or narrow the filter with scenario:NAME.' if several else ''}"
        )


def _require_variables(template: Template, records: Sequence[Record], registry: Registry) -> None:
    olds = filter(None, map(registry.by_hash, {record.prompt.template_hash or "" for record in records}))
    for variable in sorted({variable for old in olds for variable in old.variables} - set(template.variables)):
        given = [record.prompt.variables or {} for record in records]
        if len({dump(values[variable]) for values in given if variable in values}) > 1:
            raise ReplayRefused(
                f"--prompt-file has no {{{{ {variable} }}}}, so it would wipe out text that differs by record. "
                f"Put it back. {_USE_EDIT}"
            )
