"""Take forgotten names out of what alerts remember."""

from collections.abc import Collection

from msgspec.structs import replace

from playhead.alerts.check import edit_saved_totals
from playhead.alerts.incidents import edit_incidents
from playhead.db.database import Database
from playhead.db.rollups import Cells
from playhead.db.stats import add_totals
from playhead.filters import parse_filter
from playhead.filters.terms import caseless


def forget_in_alerts(database: Database, scenarios: Collection[str], values: Collection[str], stand_in: str) -> None:
    """`stand_in` takes the place of these scenarios, and of any filter that names one of `values`."""
    gone = set(map(caseless, values))

    def redact(filter: str) -> str:
        return stand_in if any(caseless(str(term.value)) in gone for term in parse_filter(filter).terms) else filter

    with edit_incidents(database) as incidents:
        for incident in incidents:
            incident.filter = redact(incident.filter)
            incident.shifts = [
                replace(shift, scenario=stand_in) if shift.scenario in scenarios else shift for shift in incident.shifts
            ]
    with edit_saved_totals(database) as baselines:
        for kept in baselines:
            hours: Cells = {}
            for (hour, recipe), tally in kept.cells:
                renamed = recipe._replace(scenario=stand_in) if recipe.scenario in scenarios else recipe
                add_totals(hours, (hour, renamed), tally)
            kept.where, kept.cells = redact(kept.where), list(hours.items())
