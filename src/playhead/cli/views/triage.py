"""What `triage` shows to people."""

import shlex
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.diff import Item
from playhead.experiments.triage.results import FailureGroup, Triage
from playhead.store.store import Store
from playhead.text import clipped, one_line, safe, short_id

_LONGEST_PREVIEW = 100


def triage_view(result: Triage, store: Store) -> Iterator[RenderableType]:
    """One sentence, each group with its calls and commands, and the notes."""
    yield Item(Text(one_line(result.summary), "bold"), "")
    for number, group in enumerate(result.groups, 1):
        yield Text()
        yield from _group_view(number, group, store)
    if result.groups or result.notes:
        yield Text()
    yield from (Item(Text(one_line(note), "yellow"), "! ") for note in result.notes)
    if result.groups:
        yield Item(Text(result.caveat, "dim"), "")


def _group_view(number: int, group: FailureGroup, store: Store) -> Iterator[RenderableType]:
    yield Item(Text(one_line(group.summary), "bold"), f"{number}. ")
    for record in (record for id in group.examples for record in store.find(f"id:{id}", summary=True)):
        reply = record.preview.answer or record.error_message or ""
        preview = " -> ".join(
            clipped(one_line(text), _LONGEST_PREVIEW // 2) for text in (record.preview.question, reply)
        )
        yield Item(Text(preview, "dim"), f"   {short_id(record.id)}  ")
    for label, command in (("List", shlex.join(["playhead", "ls", group.filter])), ("Test", group.command)):
        yield Text.assemble(f"   {label}: ", (safe(command), "cyan"), no_wrap=True, overflow="ignore")
