"""What `triage` shows to people."""

import shlex
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.diff import Item
from playhead.experiments.triage.results import FailureGroup, Triage
from playhead.store.store import Store
from playhead.text import clipped, counted, for_money, one_line, safe, short_id

_LONGEST_PREVIEW = 100
_STYLES = {"confirmed": "bold green", "probable": "bold yellow"}


def triage_view(result: Triage, store: Store) -> Iterator[RenderableType]:
    """One sentence, each group with its calls and commands, and the notes."""
    yield Item(Text(one_line(result.summary), "bold"), "")
    for number, group in enumerate(result.groups, 1):
        yield Text()
        yield from _group_view(number, group, store)
    if result.groups or result.notes:
        yield Text()
    yield from (Item(Text(one_line(note), "yellow"), "! ") for note in result.notes)
    if any(group.cause for group in result.groups):
        yield Item(Text(f"The tests took {counted(result.calls, 'call')}, {for_money(result.cost_usd)}.", "dim"), "")
    if any(not group.cause or group.cause.verdict != "confirmed" for group in result.groups):
        yield Item(Text(result.caveat, "dim"), "")


def _group_view(number: int, group: FailureGroup, store: Store) -> Iterator[RenderableType]:
    yield Item(Text(one_line(group.summary), "bold"), f"{number}. ")
    for record in (record for id in group.examples for record in store.find(f"id:{id}", summary=True)):
        reply = record.preview.answer or record.error_message or ""
        preview = " -> ".join(
            clipped(one_line(text), _LONGEST_PREVIEW // 2) for text in (record.preview.question, reply)
        )
        yield Item(Text(preview, "dim"), f"   {short_id(record.id)}  ")
    commands = [("Test", group.command)]
    if cause := group.cause:
        verdict = (f"{cause.verdict.capitalize()}. ", _STYLES.get(cause.verdict, "bold"))
        yield Item(Text.assemble(verdict, one_line(cause.summary)), "   ")
        commands = [("Next", command) for command in cause.next_commands] or commands
    for label, command in (("List", shlex.join(["playhead", "ls", group.filter])), *commands):
        yield Text.assemble(f"   {label}: ", (safe(command), "cyan"), no_wrap=True, overflow="ignore")
