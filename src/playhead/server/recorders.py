"""The recorder of an application that plays back."""

from collections.abc import Callable
from contextvars import ContextVar

from playhead.exchange import Exchange
from playhead.gateway.recorder import Recorder

on_recorded: ContextVar[Callable[[Exchange], None] | None] = ContextVar("on_recorded", default=None)
"""Who is to hear of the exchange of the call that this task serves."""


class ReportingRecorder(Recorder):
    """Tells of each exchange as it is written, which a cancelled or refused call's is too."""

    def keep(self, exchange: Exchange) -> bool:
        kept = super().keep(exchange)
        if report := on_recorded.get():
            report(exchange)
        return kept
