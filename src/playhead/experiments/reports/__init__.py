"""The result of `impact` for people: what every report says, and its Markdown and HTML forms."""

from playhead.experiments.reports.markdown import impact_markdown
from playhead.experiments.reports.page import impact_html

__all__ = ["impact_html", "impact_markdown"]
