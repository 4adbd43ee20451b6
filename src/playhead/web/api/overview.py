"""Figures over time."""

from datetime import UTC, datetime
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from playhead.db.series import Range, Series, SeriesLine, Split
from playhead.errors import PlayheadError
from playhead.evaluators.definition import checks_only_form, definitions_of
from playhead.store.store import Store
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore

router = APIRouter(tags=["Overview"])

Moment = Annotated[AwareDatetime | None, Query()]

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)
_SAMPLED_RECORDS = 50


class Overview(Series, frozen=True, kw_only=True):
    """Figures for each period of `step_s` seconds from `since`."""

    unmeasured: list[bool]
    """For each of the `lines`, whether its scores come only from checks of form, going by its latest calls."""


@router.get("/overview", responses=gives(Overview))
def get_overview(
    store: CurrentStore,
    filter: str = "",
    by: Split = "scenario",
    range: Range | None = None,
    since: Moment = None,
    until: Moment = None,
    exact: bool = False,
) -> Response:
    """Calls, errors, latency, cost and score over time, with marks where the recipe changed.

    Give `range`, or `since` and `until`. With neither, the range is `all`, or `30d` for longer traffic that goes on.
    A filter that has to read very many records reads a sample unless `exact` is set; `sampled_one_in` says so.
    """
    if not (since or until):
        return _reply(store, filter, store.series(filter, by=by, during=range, exact=exact))
    if range or not (since and until):
        raise PlayheadError("Give either `range`, or both `since` and `until`.")
    if since < _EARLIEST or until > _LATEST:
        raise PlayheadError(f"Give times between the years {_EARLIEST.year} and {_LATEST.year}.")
    return _reply(store, filter, store.series(filter, by=by, during=(since, until), exact=exact))


def _reply(store: Store, filter: str, series: Series) -> Response:
    def is_unmeasured(line: SeriesLine) -> bool:
        if not line.total.scored_calls:
            return False
        terms = [filter, line.filter or "", f"since:{series.since.isoformat()} until:{series.until.isoformat()}"]
        latest = store.find(" ".join(terms), limit=_SAMPLED_RECORDS, summary=True)
        scores = [score for record in latest for score in record.evaluation.counted_scores]
        # Once the calls are pruned, only the settings can tell.
        if not scores:
            return not any(each.measures_quality for each in definitions_of(store.settings))
        return all(map(checks_only_form, scores))

    return json_reply(Overview(**msgspec.structs.asdict(series), unmeasured=list(map(is_unmeasured, series.lines))))
