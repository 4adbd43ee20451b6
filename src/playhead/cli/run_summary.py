"""What `playhead run` says when its program has ended: what it saw, and what to try."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from playhead.text import counted, one_line

if TYPE_CHECKING:
    from playhead.server.run import DirectHost, ErrorReply, RunResult

_MOST_LISTED = 10
_NOTHING_ARRIVED = """\
No request reached Playhead. It sets OPENAI_BASE_URL, ANTHROPIC_BASE_URL,
GOOGLE_GEMINI_BASE_URL and their like. If the program did call a model, it chose
its own address: look for a hard-coded base_url, or a .env file that overrides
those variables. Remove that, and set the variable to the same address before
`playhead run`. A container, or a server that was already running, does not get
these variables: give it the address of `playhead serve`."""
_ABOUT_THE_KEY = "Check the key, and that it belongs to this provider."
_ADVICE = {
    401: _ABOUT_THE_KEY,
    402: "Check the provider's credit, and your budgets.",
    403: _ABOUT_THE_KEY,
    404: "Check the model's name, and whether the base URL should end with /v1.",
    429: "The provider's rate limit or quota was reached.",
    502: "Check the provider's base URL, and that it is running.",
    504: "The provider did not answer in time.",
}


def describe_recording(result: "RunResult", config: Path | None) -> list[str]:
    lines = [f"Playhead recorded {counted(result.recorded, 'call')}."]
    if result.relayed:
        lines.append(f"It relayed {counted(result.relayed, 'request')} to other endpoints, which it does not record:")
        lines += _list([f"{endpoint} ({count:,})" for endpoint, count in result.relayed_endpoints.items()])
    if result.unrecorded:
        lines.append(f"It could not record {counted(result.unrecorded, 'call')}. The messages above say why.")
    if result.excluded:
        lines.append(f"It kept nothing of {counted(result.excluded, 'call')}, as a capture rule or the caller asked.")
    if result.refused:
        lines.append(f"It refused {counted(result.refused, 'request')}. Each reply to the program said why.")
    if result.errors:
        lines.append(f"The program got {counted(sum(each.count for each in result.errors), 'error')}:")
        lines += _list([*map(_describe_error, result.errors)])
    if result.direct:
        total = counted(sum(each.count for each in result.direct), "request")
        lines.append(f"It did NOT record {total} that the program sent straight to a model host:")
        lines += _list([*map(_describe_host, result.direct)])
        lines.append(
            "To record a host, add it to playhead.toml as a provider with that base_url. For a server on this\n"
            "machine or a cloud, set the client's base-URL variable in place of the address in the code."
        )
    if result.pending_scores:
        lines.append(f"It left {counted(result.pending_scores, 'score')} pending.")
    if result.recorded:
        return [*lines, *_suggest_commands(result, config)]
    return lines if len(lines) > 1 else [*lines, _NOTHING_ARRIVED]


def describe_playback(result: "RunResult") -> list[str]:
    from playhead.fixtures.playback.index import display_path

    lines = [f"Playhead played back {counted(result.played, 'call')}."]
    if result.misses:
        lines.append(f"It had no fixture for {counted(len(result.misses), 'request')}. The messages above say why.")
    if result.direct:
        lines.append("It kept the program from reaching these model hosts:")
        lines += _list([*map(_describe_host, result.direct)])
        lines.append("If one of them should be reached, add it to allow_hosts under [fixtures] in playhead.toml.")
    if result.unused:
        lines.append(f"It left {counted(len(result.unused), 'fixture')} unused:")
        lines += _list([display_path(Path(path)) for path in result.unused])
    return lines if result.played or result.refused or result.direct else [*lines, _NOTHING_ARRIVED]


def _list(items: list[str]) -> list[str]:
    more = ["and more, which --json lists."] if len(items) > _MOST_LISTED else []
    return [f"  {item}" for item in items[:_MOST_LISTED] + more]


def _describe_error(error: "ErrorReply") -> str:
    otherwise = "The provider failed; try again." if error.status >= 500 else "Its reply says why."
    advice = one_line(error.reason) if error.reason else _ADVICE.get(error.status, otherwise)
    return f"{error.status} for {error.method} {error.path} ({error.count:,}). {advice}"


def _describe_host(host: "DirectHost") -> str:
    return f"{host.base_url} ({host.count:,})"


def _suggest_commands(result: "RunResult", config: Path | None) -> list[str]:
    playhead = shlex.join(["playhead", "--config", str(config)]) if config else "playhead"
    variables = "".join(f"{name}={shlex.quote(url)} " for name, url in result.base_urls.items())
    session = f'session:"{result.session}"' if " " in result.session else f"session:{result.session}"
    lines = [f"  List:    {playhead} ls {shlex.quote(session)}", f"  Replay:  {variables}{playhead} replay last"]
    if result.errors:
        lines.append(f"  Errors:  {playhead} ls {shlex.quote(session)} outcome:error")
    return [*lines, f"  Score:   {variables}{playhead} score"] if result.pending_scores else lines
