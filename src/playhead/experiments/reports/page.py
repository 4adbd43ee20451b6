"""An impact as one HTML page that needs no other file, no network and no script."""

from collections.abc import Iterable

from playhead.experiments.impact.results import Impact
from playhead.experiments.reports.cases import worst_cases
from playhead.experiments.reports.plots import Axis
from playhead.experiments.reports.wording import Figure, report_of
from playhead.ingest.store import Store


def impact_html(result: Impact, store: Store) -> str:
    """A self-contained page with plots. Recorded text in it stays text."""
    # Jinja is slow to import, and the terminal's report has no need of it.
    from playhead.experiments.reports.templating import templates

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
