"""An impact as a comment for a pull request.

GitHub finds mentions and links in escaped text too, but not in code. So whatever was recorded is set as code.
"""

import html
import itertools
import re
from collections.abc import Iterable, Sequence

from playhead.experiments.impact.report import Figure, Report, ReportSlice, WorstCase, report_of, worst_cases
from playhead.experiments.impact.results import Impact
from playhead.experiments.results import DiffSpan
from playhead.store.store import Store
from playhead.text import code_span

# A comment may have 65,536 characters. Four lists, the table and the cases share them.
_LIST_ROOM = 5_000
_TABLE_ROOM = 16_000
_CASES_ROOM = 24_000

_PLAIN_WORD = re.compile(
    r"""[("“]?(?!GH-)(?:[-+±]?\$?(?=\d))?[^\W_]++(?:['’,-](?!GH-)[^\W_]++|\.\d++)*+%?[)"”]?[.,;:]?|→""", re.IGNORECASE
)
_TAGS = {"same": "{}", "removed": "<del>{}</del>", "added": "<ins>{}</ins>"}


def impact_markdown(result: Impact, store: Store) -> str:
    """GitHub's Markdown, short enough for one comment. Recorded text in it cannot form markup, links or mentions."""
    report = report_of(result)
    blocks = [
        f"### {_prose(report.headline)}",
        _list(f"**{label}:** {code_span(text)}" for label, text in report.facts.items()),
        _fitting((f"> **Warning:** {_prose(warning)}" for warning in report.warnings), "\n>\n"),
    ]
    if report.slices:
        blocks += ["**Slices that lose**", _list(map(_slice, report.slices))]
    if report.rows:
        blocks += [
            _table(report),
            _list(f"{code_span(row.name)}: {_prose(row.remarks)}" for row in report.remarked),
            " ".join(report.key),
        ]
    if cases := worst_cases(result, store, most=10, longest=800):
        shown = _fitting(map(_case, cases), "\n\n", _CASES_ROOM)
        blocks.append(f"<details>\n<summary>The records that got worst</summary>\n\n{shown}\n\n</details>")
    blocks.append(f"<sub>Playhead: {report.spent}</sub>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(report: Report) -> str:
    titles = ["Scenario", "Verdict", "Records", "Score", *report.rows[0].measures, *["Same tool"] * report.has_tools]
    lines = [titles, [":--", ":--", *["--:"] * (len(titles) - 2)]]
    for row in report.rows:
        name = code_span(row.name).replace("|", r"\|")
        verdict = f"**{row.verdict}**" if row.verdict == "worse" else row.verdict
        figures = map(_figure, [row.score, *row.measures.values()])
        lines.append([name, verdict, row.records, *figures, *[row.same_tool] * report.has_tools])
    return _fitting((f"| {' | '.join(cells)} |" for cells in lines), "\n", _TABLE_ROOM)


def _slice(found: ReportSlice) -> str:
    return f"{code_span(found.name)}: **{found.verdict}**. {found.remarks} {code_span(found.command)}"


def _figure(figure: Figure) -> str:
    return f"{figure.change}<br><sub>{figure.interval}</sub>" if figure.interval else figure.change


def _case(case: WorstCase) -> str:
    """HTML on one line, in which no Markdown is read."""
    about = " ".join(_literal(text) for text in (case.scenario, case.record, case.reason) if text)
    titles = "".join(f"<td><b>{answer.title}</b> {_literal(answer.caption)}</td>" for answer in case.answers)
    answers = "".join(f'<td width="50%" valign="top">{_diff(answer.spans)}</td>' for answer in case.answers)
    rows = [
        f'<th colspan="2" align="left">{about}</th>',
        f'<td colspan="2"><b>Question</b> {_literal(case.question)}</td>',
        titles,
        answers,
    ]
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _diff(spans: Sequence[DiffSpan]) -> str:
    words = "".join(_TAGS[span.kind].format(html.escape(span.text)) for span in spans)
    return words and f"<code>{words}</code>".replace("\n", "<br>")


def _literal(text: str) -> str:
    return _diff([DiffSpan("same", text)])


def _prose(line: str) -> str:
    """A sentence that may quote recorded text, with all but its plain words set as code."""
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else code_span(word) for word in line.split())


def _list(items: Iterable[str]) -> str:
    return _fitting((f"- {item}" for item in items), "\n")


def _fitting(pieces: Iterable[str], separator: str, room: int = _LIST_ROOM) -> str:
    """As many whole pieces as there is room for, and then a line that counts the rest."""
    wanted = list(pieces)
    ends = itertools.accumulate(len(piece) + len(separator) for piece in wanted)
    kept = [piece for piece, end in zip(wanted, ends, strict=True) if end <= room]
    rest = len(wanted) - len(kept)
    return separator.join(kept) + (f"\n\n… and {rest:,} more, which `playhead impact --html` has." if rest else "")
