"""Totals outlive their records, and must not keep a forgotten name."""

import json
import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

import playhead
from playhead.alerts.check import read_traffic, request_diagnosis
from playhead.alerts.detect import Regression
from playhead.alerts.incidents import edit_incidents, incidents
from playhead.db import delete, schema, spending
from playhead.settings.alerts import AlertSettings
from playhead.telemetry.store_metrics import assign_labels

from support.replies import chat_reply, question

NAME = "quokkafruit"


def labelled(**labels):
    return {f"x-playhead-{name}": value for name, value in labels.items()}


@pytest.mark.parametrize("live", [0, 1])
def test_sums_for_budgets_lose_the_tags_and_releases_that_nobody_else_has(project, provider, live):
    project.configure('[[prices]]\nmodel = "m"\ninput = 1\noutput = 1\n')
    hers = labelled(user="ada", session=f"{NAME}-s", release=f"{NAME}-r", tags=f"{NAME}-t,batch")
    with project.gateway() as gateway:
        for headers in [hers] * (1 + live) + [labelled(user="bob", tags="batch")]:
            gateway.call(question(), headers=headers)
    with playhead.open_store() as store:
        store.catch_up()
        with store.database.writing() as connection:
            spending.count_pruned(connection, [1], datetime.now(UTC))
            delete.erase(connection, [1], "pruned")

        playhead.forget("user:ada", store=store)

        with store.database.reading() as connection:
            [left] = spending.read_pruned_sums(connection)
    assert (left.user, left.session, left.release, left.tags) == ("", "", None, ("batch",))
    assert left.cost.usd > 0


def test_alerts_and_metrics_lose_the_name(project, gateway):
    gateway.call(question(), headers=labelled(user=NAME, scenario=NAME, tags="kept"))
    gateway.call(question(), headers=labelled(tags="kept"))
    later, tagged = int(time.time()) + 3 * 3600, AlertSettings(name="tagged", where="tag:kept")
    with playhead.open_store() as store:

        def noted():
            with store.database.reading() as connection:
                return [name for name, data in connection.execute(select(schema.notes)) if NAME.encode() in data]

        request_diagnosis(store, AlertSettings(name="asked", where=f"user:{NAME}"), later, is_configured=False)
        with edit_incidents(store.database) as [incident]:
            incident.shifts = [
                Regression(measure="score", figure="", before=1, after=0, calls=1, since=0, scenario=NAME)
            ]
        traffic = read_traffic(store.database, tagged, later + 86_400, keep=True)
        assign_labels(store.database, [recipe for _, recipe in traffic.cells])
        assert len(noted()) == 3

        for _ in range(2):
            playhead.forget(f"user:{NAME}", store=store)

        assert (noted(), len(incidents(store.database))) == ([], 1)
        kept = read_traffic(store.database, tagged, later + 86_400, keep=True)
        assert sum(tally.calls for tally in kept.cells.values()) == 2


@pytest.mark.slow
def test_a_judge_of_two_answers_is_forgotten_with_either(project, provider, gateway):
    def answer(asked):
        is_judge = "response_format" in asked.json
        return asked.reply(chat_reply(json.dumps({"score": 1}) if is_judge else asked.json["model"]))

    provider.answer = answer
    gateway.call(question())
    project.cli("impact", "--model", "small", "--judge")
    new = project.ls("is:replay", "model:small")[0]["id"]
    about_it = project.ls("is:internal", f"tag:judged:{new}")

    assert len(about_it) == playhead.forget(f"id:{new}").related == 2
