"""The `playhead alerts` commands, which list incidents, check alerts and try webhooks."""

import threading
import time
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.common import Config, Json, current_store
from playhead.cli.output import tell, write_json
from playhead.errors import PlayheadError
from playhead.text import counted, format_time, one_line, short_id

if TYPE_CHECKING:
    from playhead.alerts.incidents import Incident

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and try the alerts that watch your traffic.")


@app.command()
def ls(as_json: Json = False, config: Config = None) -> None:
    """List incidents, newest first, with what happened and why."""
    from playhead.alerts.incidents import incidents

    with current_store(config) as store:
        found = incidents(store.database)
    alerts = counted(len(store.settings.alerts), "alert")
    _show(found, f"There are no incidents, with {alerts} in the settings.", as_json=as_json)


@app.command()
def check(as_json: Json = False, config: Config = None) -> None:
    """Evaluate every alert once, now: diagnose and send what fires, then list the open incidents."""
    from playhead.alerts.check import check as check_alerts
    from playhead.alerts.incidents import incidents
    from playhead.alerts.notify import respond

    with current_store(config) as store:
        if not store.settings.alerts:
            raise PlayheadError("There are no alerts. Add one under [[alerts]] in playhead.toml.")
        now = int(time.time())
        check_alerts(store, store.settings.alerts, now)
        for each in incidents(store.database):
            if not each.why:
                tell(
                    f"Diagnosing {short_id(each.id)}, within {counted(each.max_calls, 'call')} and ${each.max_cost:g}."
                )
        respond(store, now, threading.Event())
        ongoing = [each for each in incidents(store.database) if each.state == "open"]
    _show(ongoing, "No alert is firing.", as_json=as_json)


@app.command()
def test(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The alert whose webhook to try.")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Send a test message to an alert's webhook."""
    from playhead.alerts.check import get_alert
    from playhead.alerts.notify import heading, post
    from playhead.exchange import new_id
    from playhead.settings import load_settings

    alert = get_alert(load_settings(config), name)
    if not alert.has_webhook:
        raise PlayheadError(f"The alert {name!r} has no webhook. Give it `webhook_env` or `webhook`.")
    message = heading(alert, new_id(), "test", "This is a test. Nothing is wrong.")
    if fault := post(alert, message):
        raise PlayheadError(fault)
    if as_json:
        write_json(message)
    else:
        tell("The webhook took the message.")


def _show(found: list["Incident"], if_none: str, *, as_json: bool) -> None:
    if not found and not as_json:
        tell(if_none)
    for each in found:
        if as_json:
            write_json(each)
            continue
        print(
            f"{short_id(each.id)}  {format_time(each.opened_at)}  {each.state}  {one_line(each.alert or each.filter)}"
        )
        lines = [each.what, *([each.why.summary, *each.why.notes] if each.why else ["It is being diagnosed."])]
        lines += [f"The finding is {short_id(each.finding)}."] if each.finding else []
        lines += [f"Not delivered: {notice.fault}" for notice in each.notices if notice.fault]
        for line in lines:
            print(f"  {one_line(line)}")
