"""`playhead run`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.options import Config, Json
from playhead.cli.output import progress, tell, write_json
from playhead.cli.playback import IgnoreFields, IgnorePatterns, PlayFrom, Timing, playback_of
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.server.run import RunResult

_MOST_UNUSED = 10
_NOTHING_ARRIVED = """\
Playhead sets OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL.
If the program did call a model, it chose its own address: look for a
hard-coded base_url, or a .env file that overrides those variables. Remove
that, and set the variable to the same address before `playhead run`."""


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")],
    session: Annotated[
        str | None, typer.Option(metavar="NAME", help="The session of the calls. By default, a new one.")
    ] = None,
    play_from: PlayFrom = None,
    ignore_fields: IgnoreFields = None,
    ignore_patterns: IgnorePatterns = None,
    timing: Timing = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run a program and record its model calls.

    For example: playhead run -- python app.py

    The SDKs' base-URL variables point at a gateway for as long as the program runs, and values that were already set
    become the upstreams. Exits as the program did. With --json, the program's output goes to standard error.
    With --playback, calls are answered from fixtures, with no key and no network. A miss, or a run that plays
    nothing, exits with 1 even if the program succeeds.
    """
    from playhead.server.run import run_program

    playback = playback_of(play_from, ignore_fields, ignore_patterns, timing=timing)
    with progress("Scoring") as report:
        result = run_program(
            command, config=config, session=session, playback=playback, stdout_to_stderr=as_json, progress=report
        )
    tell("\n".join(_what_was_played(result) if playback else [*_what_happened(result), *_what_next(result, config)]))
    if as_json:
        write_json(result)
    raise typer.Exit(result.exit_code)


def _what_happened(result: "RunResult") -> list[str]:
    lines = [f"Playhead recorded {counted(result.recorded, 'call')}."]
    if result.relayed:
        lines.append(f"It relayed {counted(result.relayed, 'request')} to other endpoints, which it does not record.")
    if result.unrecorded:
        lines.append(f"It could not record {counted(result.unrecorded, 'call')}. The messages above say why.")
    if result.excluded:
        lines.append(f"It kept nothing of {counted(result.excluded, 'call')}, as a capture rule or the caller asked.")
    if result.refused:
        lines.append(f"It refused {counted(result.refused, 'request')}. Each reply to the program said why.")
    if result.pending_scores:
        lines.append(f"It left {counted(result.pending_scores, 'score')} pending.")
    return lines


def _what_was_played(result: "RunResult") -> list[str]:
    from playhead.fixtures.playback.misses import shown

    lines = [f"Playhead played back {counted(result.played, 'call')}."]
    if result.misses:
        lines.append(f"It had no fixture for {counted(len(result.misses), 'request')}. The messages above say why.")
    if result.unused:
        lines.append(f"It left {counted(len(result.unused), 'fixture')} unused:")
        lines += [f"  {shown(Path(path))}" for path in result.unused[:_MOST_UNUSED]]
    if len(result.unused) > _MOST_UNUSED:
        lines.append("  and more, which --json lists.")
    return lines if result.played or result.refused else [*lines, _NOTHING_ARRIVED]


def _what_next(result: "RunResult", config: Path | None) -> list[str]:
    if not result.recorded:
        return [] if result.unrecorded or result.excluded or result.refused else [_NOTHING_ARRIVED]
    playhead = shlex.join(["playhead", "--config", str(config)]) if config else "playhead"
    variables = "".join(f"{name}={shlex.quote(url)} " for name, url in result.base_urls.items())
    session = f'session:"{result.session}"' if " " in result.session else f"session:{result.session}"
    lines = [f"  List:    {playhead} ls {shlex.quote(session)}", f"  Replay:  {variables}{playhead} replay last"]
    return [*lines, f"  Score:   {variables}{playhead} score"] if result.pending_scores else lines
