"""What a record says beside its conversation: the recipe above it, and how the call ended below."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from playhead.cli.views.conversation import Indented
from playhead.cli.views.facts import facts_of, joined
from playhead.conversation import Tool
from playhead.record import Outcome, Record, ReplayClass, RetryClass
from playhead.text import one_line

_LABEL_WIDTH = 12
_LONGEST_FACT = 240

_ENDINGS: dict[Outcome, str] = {
    "error": "The call failed.",
    "interrupted": "The provider's stream broke off before its end.",
    "cancelled": "The caller left before the end.",
}
_RETRY_ADVICE: dict[RetryClass, str] = {
    "do_not_retry": "The application should not retry.",
    "retry_with_backoff": "The application may retry after a pause, and wait longer each time.",
    "retry_if_idempotent": "The application may retry, if making the call twice does no harm.",
}
_REPLAY_ADVICE: dict[ReplayClass, str] = {
    "do_not_replay_fix_key_source": "Do not replay it until the key is mended.",
    "do_not_replay_account_state": "Do not replay it until the account has credit or quota again.",
    "replay_with_small_fixture_and_backoff": "Replay it sparingly, after a pause: it met a rate limit.",
    "replay_if_idempotent": "You can replay it, if making the call twice does no harm.",
    "inspect_client_side_failure": "No reply came. Check the network, the address and the timeout before a replay.",
    "inspect_before_replay": "Look for the cause before a replay, which may well end the same way.",
}


class Header:
    """A record's id and time, then a line for each fact that is known. Without `full`, a long fact is cut short."""

    def __init__(self, record: Record, tools: Sequence[Tool], *, full: bool) -> None:
        self._record, self._tools, self._full = record, tools, full

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        record = self._record
        time = f"{record.created_at.astimezone():%Y-%m-%d %H:%M:%S %z}"
        outcome = (record.outcome, "green" if record.outcome == "ok" else "bold red")
        yield Text.assemble((record.id, "bold cyan"), "  ", (time, "dim"), "  ", outcome)
        room = max(options.max_width - _LABEL_WIDTH, 1)
        for label, facts in facts_of(record, self._tools).items():
            lines = [line for fact in facts if fact for line in self._wrapped(fact, console, room)]
            for number, line in enumerate(lines):
                line.rstrip()
                yield Text.assemble((("" if number else label).ljust(_LABEL_WIDTH), "dim"), line)

    def _wrapped(self, fact: str, console: Console, room: int) -> Iterable[Text]:
        text = Text(one_line(fact))
        if not self._full:
            text.truncate(_LONGEST_FACT, overflow="ellipsis")
        return text.wrap(console, room)


def ending_view(record: Record) -> Iterator[RenderableType]:
    """What went wrong and what to do about it, then the record's notes. Nothing for a plain success."""
    if record.outcome != "ok":
        status = str(record.status) if (record.status or 0) >= 300 else None
        yield Text("\n" + one_line(joined(record.outcome, status, record.error_code, by=" ")), "bold red")
        yield Indented(record.error_message or _ENDINGS[record.outcome])
        if record.retry_class:
            yield Indented(f"{_RETRY_ADVICE[record.retry_class]} ({record.retry_class})", "dim")
        if record.replay_class:
            yield Indented(f"{_REPLAY_ADVICE[record.replay_class]} ({record.replay_class})", "dim")
    masked = ["A credential in this call was masked before it was stored."] if record.masked else []
    if notes := [*record.notes, *masked]:
        yield Text("\nnotes", "bold")
        yield from map(Indented, notes)
