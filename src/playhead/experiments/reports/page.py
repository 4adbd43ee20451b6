"""An impact as one HTML page that needs no other file, no network and no script."""

from playhead.experiments.impact.results import Impact
from playhead.experiments.reports.cases import worst_cases
from playhead.experiments.reports.plots import Axis
from playhead.experiments.reports.wording import report_of
from playhead.ingest.store import Store


def impact_html(result: Impact, store: Store) -> str:
    """A self-contained page with plots. Recorded text in it stays text."""
    # Jinja is slow to import, and the terminal's report has no need of it.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("playhead.experiments.reports", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    report = report_of(result)
    scores = [bound for row in report.rows for bound in row.score.bounds or ()]
    shares = {
        title: [bound for row in report.rows for bound in row.measures[title].bounds or ()]
        for title in ("Cost", "Latency")
    }
    return environment.get_template("impact.html").render(
        result=result,
        report=report,
        cases=worst_cases(result, store, most=30, longest=4000),
        score_axis=Axis.covering([2 * result.margin, *scores]),
        share_axes={title: Axis.covering([0.1, *bounds]) for title, bounds in shares.items() if bounds},
    )
