"""The user's program, as a fork runs it."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence

from playhead.errors import PlayheadError
from playhead.gateway.core import Gateway
from playhead.server.app import Application
from playhead.server.guard import Guard
from playhead.server.listen import serve_in_thread
from playhead.settings import Settings
from playhead.settings.environment import environment_with, guarding_tools, pointed_at, with_upstreams_from_environment
from playhead.spans import ToolResults


class Program:
    """The command that made a run, such as `["python", "agent.py"]`, for `fork` and `explain` to run again."""

    def __init__(self, command: Sequence[str | os.PathLike[str]] | str) -> None:
        self.command = shlex.split(command) if isinstance(command, str) else [os.fspath(each) for each in command]
        if not self.command:
            raise PlayheadError("The command is empty. Give the program and its arguments, such as: python agent.py")
        self.arguments = [find_program(self.command[0], "-- python agent.py"), *self.command[1:]]

    def __repr__(self) -> str:
        return f"Program({self.command!r})"

    def adjust(self, settings: Settings) -> Settings:
        return with_upstreams_from_environment(settings)

    @contextlib.contextmanager
    def serve(self, gateway: Gateway) -> Iterator[dict[str, str]]:
        with serve_trials(gateway) as (variables, _):
            yield environment_with(variables)


def find_program(name: str, example: str) -> str:
    # Windows finds `npm.cmd` for `npm` only this way.
    if (program := shutil.which(name)) is None:
        raise PlayheadError(f"There is no program {name!r} to run. Try: {example}")
    return program


@contextlib.contextmanager
def serve_trials(gateway: Gateway) -> Iterator[tuple[dict[str, str], Guard]]:
    """Serve an experiment's gateway. Gives the variables that point the SDKs at it, and keep marked tools still."""
    gateway.tools = gateway.tools or ToolResults()
    with (
        serve_in_thread(Application(gateway.settings, gateway=gateway)) as url,
        Guard(gateway.settings, url, offline=False) as guard,
    ):
        yield pointed_at(url) | guarding_tools(url) | guard.variables(), guard
