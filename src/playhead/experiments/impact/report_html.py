"""An impact as one HTML page that needs no other file, no network and no script."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from playhead.experiments.impact.report import Figure, report_of, worst_cases
from playhead.experiments.impact.results import Impact
from playhead.store.store import Store

_PADDING = 15
"""Room for the labels of the outer ticks."""
_ROUND_NUMBERS = (1, 2, 3, 4, 5, 6, 8, 10)


class Axis(NamedTuple):
    """From `-reach` to `reach`, so that no change is the middle of every plot."""

    reach: float

    @classmethod
    def covering(cls, values: Iterable[float]) -> Self:
        furthest = max(map(abs, values)) or 1
        unit = 10 ** math.floor(math.log10(furthest))
        return cls(unit * min(number for number in _ROUND_NUMBERS if number >= round(furthest / unit, 6)))

    def place(self, value: float) -> float:
        return round(50 + (50 - _PADDING) * value / self.reach, 2)


def impact_html(result: Impact, store: Store) -> str:
    """A self-contained page with plots. Recorded text in it stays text."""
    # Jinja is slow to import, and the terminal's report has no need of it.
    from playhead.experiments.html import templates

    report = report_of(result)
    titles = report.rows[0].measures if report.rows else ()
    return (
        templates()
        .get_template("impact.html")
        .render(
            result=result,
            report=report,
            cases=worst_cases(result, store, most=30, longest=4000),
            score_axis=_axis((row.score for row in report.rows), least=2 * result.margin),
            axes={title: _axis((row.measures[title] for row in report.rows), least=0.1) for title in titles},
        )
    )


def _axis(figures: Iterable[Figure], *, least: float) -> Axis:
    return Axis.covering([least, *(bound for figure in figures for bound in figure.bounds or ())])
