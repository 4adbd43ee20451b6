"""What a fork is asked to do, and how it ends."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from playhead.experiments.request import Changes
from playhead.experiments.runner import Trial
from playhead.gateway.core import Gateway
from playhead.settings import Settings
from playhead.threads.thread import Step


class ForkSpec(NamedTuple):
    """Steps before `start` are played back, and the rest are live. Steps are named by number."""

    start: int
    answers: Mapping[int, str | Trial] = {}
    """Answers that steps get with no call."""
    results: Mapping[tuple[int, int], str] = {}
    """Other results for tool calls, by the step and the call's index in its answer."""
    changes: Changes | Callable[[Step], Changes] = Changes()
    """For the live steps. An edit applies to those that hold its text."""
    keeps_results: bool = False
    """Whether live steps read the recorded results of the played ones, where a program's tools now give others."""

    def changes_for(self, step: Step) -> Changes:
        return self.changes if isinstance(self.changes, Changes) else self.changes(step)

    def is_played(self, step: Step) -> bool:
        return step.number < self.start and step.number not in self.answers


class Program(Protocol):
    """The user's program, and the means to serve its calls."""

    @property
    def command(self) -> Sequence[str]:
        """As the user gave it."""

    @property
    def arguments(self) -> Sequence[str]:
        """The command with the program's whole path."""

    def adjust(self, settings: Settings) -> Settings:
        """The settings with the providers that the program's environment names."""

    def serve(self, gateway: Gateway) -> AbstractContextManager[Mapping[str, str]]:
        """Serve the gateway, and give the environment in which the program calls it."""


class Unknowable(Exception):
    """A fork cannot tell how the run would have gone on."""

    def __init__(self, reason: str, code: str = "cannot_follow") -> None:
        super().__init__(reason)
        self.code = code
