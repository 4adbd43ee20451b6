"""See and stop whatever is spending money, and read what a run in the background has given."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Query, Response

from playhead.experiments.run_logs import Run, RunLogs
from playhead.experiments.running import RunningWork, WorkKind, ask_to_stop, is_running, list_running
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore

router = APIRouter(tags=["Experiments"])

RunId = Annotated[str, Path(pattern="^[0-9a-f]{24}$")]


class RunEvents(msgspec.Struct):
    """While it is `running`, ask again with this `offset` for the later events."""

    events: list[msgspec.Raw]
    offset: int
    running: bool


@router.get("/running", responses=gives(list[RunningWork]))
def list_running_work(store: CurrentStore) -> Response:
    """Whatever is spending money now, whether a page, a terminal, a program or an alert started it."""
    return json_reply(list_running(store.settings))


@router.post("/running/{run_id}/stop", responses=gives(list[RunningWork]))
def stop_running_work(store: CurrentStore, run_id: RunId) -> Response:
    """Stop it, and give what is still running. The calls under way have one second to end."""
    ask_to_stop(store.settings, run_id)
    return json_reply(list_running(store.settings))


@router.get("/runs", responses=gives(list[Run]))
def list_runs(store: CurrentStore, kind: WorkKind, subject: str = "") -> Response:
    """The runs that were started in the background about a subject, such as a thread's forks, newest first."""
    return json_reply(RunLogs(store.settings).find(kind, subject))


@router.get("/runs/{run_id}", responses=gives(RunEvents))
def get_run_events(store: CurrentStore, run_id: RunId, offset: Annotated[int, Query(ge=0, le=2**40)] = 0) -> Response:
    """The events of a run in the background, so far."""
    # Asked before the file is read, or the last events of a run that ended in between would be missed.
    running = is_running(store.settings, run_id)
    return json_reply(RunEvents(*RunLogs(store.settings).read_events(run_id, offset), running))
