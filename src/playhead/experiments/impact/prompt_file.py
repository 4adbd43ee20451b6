"""Which records a prompt file is meant for."""

from collections.abc import Sequence

from playhead.errors import ReplayRefused
from playhead.experiments.varying import varies_by_record
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template
from playhead.record import Record
from playhead.wire.documents import dump
from playhead.wire.provenance import SYSTEM_PROMPT, lacks
from playhead.wire.reading import ParsedCall

_USE_EDIT = "To change only some words, use --edit OLD NEW."


def replaced_prompts(template: Template, readings: Sequence[ParsedCall], registry: Registry) -> set[str | None]:
    """The names of the prompts that the file replaces. None stands for the system prompt of records that name none.

    Refuses where that cannot be told, or where the file would wipe out text that differs by record.
    """
    names = _meant(template.name, [reading.record for reading in readings], registry)
    for name in names:
        concerned = [reading for reading in readings if reading.record.prompt.name == name]
        _require_one_system_prompt([each for each in concerned if _lacks_template(each)])
        _require_variables(template, [each.record for each in concerned], registry)
    return names


def _meant(stem: str, records: Sequence[Record], registry: Registry) -> set[str | None]:
    sampled = {record.prompt.name for record in records if record.prompt.name}
    if not sampled:
        return {None}
    namesakes = {name for name in sampled | registry.archived_names() if name.rpartition("/")[2] == stem}
    if not namesakes and _is_one_recording(records):
        return {record.prompt.name for record in records}
    meant = namesakes & sampled if namesakes else sampled
    if len(meant) != 1:
        raise ReplayRefused(
            f"The file is named for {stem!r}, and these records use the prompts {', '.join(sorted(sampled))}. "
            "Name it after the one that it replaces, or narrow the filter with prompt:NAME."
        )
    return {*meant}


def _is_one_recording(records: Sequence[Record]) -> bool:
    """Whether these are the turns of one rebuilt session, whose prompts are plain system prompts."""
    is_plain = all(
        each.session and each.source and each.source.rebuilt and not each.prompt.variables for each in records
    )
    return is_plain and len({record.session for record in records}) == 1


def _lacks_template(reading: ParsedCall) -> bool:
    """Then the file takes the place of the whole system prompt, if the record has kept one."""
    record = reading.record
    return not (record.prompt.template_hash or lacks(record.source, SYSTEM_PROMPT))


def _require_one_system_prompt(readings: Sequence[ParsedCall]) -> None:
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
