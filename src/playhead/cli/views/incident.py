"""The live replays of a shared fixture."""

from collections.abc import Iterator

from rich.console import RenderableType

from playhead.cli.views.figures import FigureTable
from playhead.fixtures.synthetic.replay import SharedReplayResult
from playhead.text import UNKNOWN, clipped, counted, format_duration, safe, short_id

_LONGEST_CODE = 32


def incident_view(result: SharedReplayResult) -> Iterator[RenderableType]:
    table = FigureTable(["REPLAY", "OUTCOME", "STATUS", "ERROR", "LATENCY"])
    for each in result.replays:
        code = clipped(each.error_code or UNKNOWN, _LONGEST_CODE)
        cells = [short_id(each.id), each.outcome, str(each.status or UNKNOWN), code, format_duration(each.latency_ms)]
        table.add(cells, style="red" if each.reproduced else "")
    yield table
    yield ""
    yield _verdict(result)
    if result.small:
        yield "As this fixture is a rate limit, the request was a small one."
    if result.stopped:
        yield f"Stopped early. {safe(result.stopped)}"


def _verdict(result: SharedReplayResult) -> str:
    tries = counted(len(result.replays), "replay")
    if result.reproduced is None:
        return "This fixture shows no failure to reproduce."
    if result.reproduced:
        return f"The failure reproduced in {sum(each.reproduced for each in result.replays)} of {tries}."
    return f"The failure did not reproduce in {tries}. `playhead run --playback` reproduces it offline."
