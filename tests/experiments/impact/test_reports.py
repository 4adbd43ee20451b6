"""The three reports of an impact, from results made by hand and records in a real store."""

import io
import re
from datetime import UTC, datetime
from decimal import Decimal
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.console import Console

import playhead
from playhead.cli.views.impact import impact_view
from playhead.experiments.impact.report_html import impact_html
from playhead.experiments.impact.report_markdown import impact_markdown
from playhead.experiments.impact.results import Delta, Impact, Pair, ScenarioImpact

from support.replies import chat_reply
from support.spooling import exchange, spool

MARKUP = (
    "<title>Rules</title> @octocat #12 a|b\\|c ``` `x` ![i](x.png) **b** www.example.test\n\n"
    "# h </code></table><script>1</script> \x1b[2J"
)


class Page(HTMLParser):
    """The tags of some HTML, its text, and its text outside code."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.prose, self._in_code = [], "", "", False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self._in_code |= tag == "code"

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"

    def handle_data(self, data):
        self.text += data
        self.prose += " " if self._in_code else data

    def all(self, name):
        return [attrs for tag, attrs in self.tags if tag == name]


def terminal(result, store):
    console = Console(file=io.StringIO(), width=80)
    for view in impact_view(result, store):
        console.print(view)
    return console.file.getvalue()


def comment(result, store):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(impact_markdown(result, store)))


def page(result, store):
    return Page(impact_html(result, store))


@pytest.fixture
def store(project):
    with playhead.open_store() as opened:
        yield opened


@pytest.fixture(params=["terminal", "markdown", "html"])
def read(request, store):
    """The words of a result's report, in each form."""

    def words(result):
        if request.param == "terminal":
            return " ".join(terminal(result, store).split())
        return " ".join((comment if request.param == "markdown" else page)(result, store).text.split())

    return words


def pair(question="Refund?", old="It takes five days.", new="It takes nine days.", system="Be brief."):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    record, old, new = spool(*(exchange({"model": "m", "messages": messages}, reply) for reply in (old, old, new)))
    return Pair(record=record, old=old, new=new, old_score=1, new_score=0, reason="contains:five")


def delta(old, mean, spread):
    return Delta(mean=mean, low=mean - spread, high=mean + spread, old=old, new=old + mean, records=40)


def scenario(**fields):
    usual = {
        "name": "billing",
        "records": 40,
        "verdict": "worse",
        "reason": "The score fell.",
        "score_delta": delta(0.9, -0.3, 0.15),
        "error_delta": delta(0, 0.5, 0.16),
        "cost_delta_usd": delta(Decimal("0.002"), Decimal("-0.0012"), Decimal("0.0001")),
        "latency_delta_ms": delta(800, 200, 80),
        "length_delta": delta(400, -80, 8),
        "matched": 900,
        "sampled": 43,
        "pairs": 40,
    }
    return ScenarioImpact(**usual | fields)


def impact(*scenarios, **fields):
    usual = {
        "id": "ab12cd34ef",
        "created_at": datetime(2026, 11, 2, tzinfo=UTC),
        "status": "done",
        "verdict": "worse",
        "summary": "The change makes billing worse.",
        "filter": "since:7d",
        "change": "model big → small",
        "measured_by": ("policy",),
        "margin": 0.1,
        "confidence": 0.95,
        "strict": False,
        "passed": False,
        "calls": 240,
        "cost_usd": Decimal("0.31"),
    }
    return Impact(scenarios=scenarios, **usual | fields)


def test_every_report_gives_each_change_with_its_interval(read):
    text = read(impact(scenario(new_errors=20, same_tool=0.7, same_tool_old=0.95, not_replayed={"masked": 3})))
    expected = ["-0.45 to -0.15", "+34% to +66%", "-65% to -55%", "+15% to +35%", "-22% to -18%", "95% → 70%", "±0.1"]
    expected += ["0 old and 20 new, of 40", "3 of 43 records were not replayed: masked (3)", "240 calls, for $0.310"]
    assert [figure for figure in expected if figure not in text] == []
    assert text.index("The change makes billing worse.") < text.index("-0.30")


def test_what_is_unknown_is_not_shown_as_zero(read):
    unknown = dict.fromkeys(["score_delta", "error_delta", "cost_delta_usd", "latency_delta_ms"], Delta())
    text = read(impact(scenario(**unknown), cost_usd=None))
    assert "unknown cost" in text
    assert "$0" not in text
    assert "0.00" not in text


def test_every_report_warns_of_what_was_cut_short_or_not_measured(read):
    text = read(impact(status="interrupted", measured_by=(), notes=("The cap was reached.",)))
    assert all(words in text for words in ["cut short", "No evaluator measured quality", "judge", "cap was reached"])


def test_a_tool_call_is_shown_as_json_with_every_digit(read):
    text = read(impact(scenario(worst=(pair(new=chat_reply(None, tools=[("find", {"n": 9007199254740993})])),))))
    assert '"name": "find"' in text
    assert "9007199254740993" in text


def test_a_report_outlives_its_records(read):
    gone = Pair(record="a" * 32, old="b" * 32, new="c" * 32, old_score=1, new_score=0)
    assert "This record is no longer in the store" in read(impact(scenario(worst=(gone,))))


def test_long_answers_are_shown_from_near_their_first_difference(read):
    assert "zebra" in read(impact(scenario(worst=(pair(old="word " * 2000 + "horse", new="word " * 2000 + "zebra"),))))


def test_the_terminal_cuts_a_long_name_and_no_figure(store):
    wide = scenario(name="billing " * 20, verdict="inconclusive", same_tool=1, same_tool_old=1, worst=(pair(),))
    text = terminal(impact(wide), store)
    assert re.search(r"^billing.*… +inconclusive +40 +-0.30 +-0.45 to -0.15 +100% → 100%$", text, re.MULTILINE)
    assert re.search(r"It takes \[-five-\] days\. .* It takes \{\+nine\+\} days\.", text)


@pytest.fixture
def marked_up(store):
    worst = replace(pair(MARKUP, MARKUP, f"{MARKUP} <b>", MARKUP), reason=MARKUP)
    named = scenario(name=MARKUP, reason=f"See {MARKUP}", not_replayed={MARKUP: 1}, worst=(worst,))
    return impact(named, summary=MARKUP, change=MARKUP, filter=MARKUP, notes=(MARKUP,), unaffected=(MARKUP,))


def test_recorded_text_stays_text_in_every_report(read, marked_up):
    text = read(marked_up)
    assert "<title>Rules</title>" in text
    assert "\x1b" not in text


def test_recorded_text_forms_no_link_mention_or_cell_in_markdown(store, marked_up):
    shown = comment(marked_up, store)
    assert not {tag for tag, _ in shown.tags} & {"a", "img", "script", "title", "h1"}
    assert not re.search(r"@|#|www\.|\|", shown.prose)
    assert len(shown.all("table")) == 2
    assert "-22% to -18%" in shown.prose


def test_markdown_fits_a_comment_and_counts_what_it_leaves_out(store):
    worst = (pair("<" * 5000, "& a " * 5000, "& b " * 5000),)
    many = [scenario(name=f"{n} {'`' * 200}", reason="@ " * 900, worst=worst) for n in range(300)]
    text = impact_markdown(impact(*many, summary="` " * 5000, notes=("* " * 900,) * 50), store)
    assert len(text) < 65_536
    assert "more, which `playhead impact --html` has" in text
    assert text.count("<details>") == text.count("</details>") == 1


def test_the_page_runs_nothing_and_loads_nothing(store, marked_up):
    shown = page(marked_up, store)
    assert len(shown.all("title")) == 1
    assert not shown.all("script")
    assert not [attrs for _, attrs in shown.tags if attrs.keys() & {"src", "href"}]
    assert not re.search(r"url\(|@import", shown.text)
    assert any(meta.get("content", "").startswith("default-src 'none'") for meta in shown.all("meta"))


def test_the_plots_place_each_interval_against_zero_and_the_margin(store):
    shown = page(impact(scenario()), store)
    score, _, cost, latency, _ = (
        (float(line["x1"][:-1]), float(line["x2"][:-1])) for line in shown.all("line") if line["class"] == "range"
    )
    (band,) = shown.all("rect")
    assert 0 < score[0] < score[1] < float(band["x"][:-1]) < 50
    assert 0 < cost[0] < cost[1] < 50 < latency[0] < latency[1] < 100


def test_the_command_writes_all_three_reports(project, provider):
    provider.answer = lambda request: request.reply(chat_reply(f"It takes {request.json['model']} days."))
    rules = {"role": "system", "content": "<title>Rules</title>"}
    questions = [[rules, {"role": "user", "content": f"Refund {n}?"}] for n in range(12)]
    spool(*(exchange({"model": "five", "messages": each}, base_url=f"{provider.url}/v1") for each in questions))
    files = ["--markdown", "impact.md", "--html", "impact.html"]
    done = project.cli("impact", "--model", "nine", "--check", "contains:five", *files, expect=1)
    markdown, html = ((project.path / name).read_text(encoding="utf-8") for name in files[1::2])
    assert "{+nine+}" in done.stdout
    assert "<ins>nine</ins>" in markdown
    assert "<ins>nine</ins>" in html
    assert "<title>Rules</title>" in Page(html).text
    project.cli("impact", "user:nobody", "--model", "nine", *files, expect=2)
    assert [name for name in files[1::2] if (project.path / name).exists()] == []
    mine = project.write("impact.md", "My notes")
    project.cli("impact", "user:nobody", "--model", "nine", *files, expect=2)
    assert mine.read_text() == "My notes"


def test_every_report_says_each_thing_once(read):
    offer = scenario(verdict="inconclusive", reason="Nothing was measured. Add --judge.", reason_code="not_measured")
    short = scenario(
        verdict="inconclusive",
        reason="9 of 43 records were not replayed.",
        reason_code="not_replayed",
        not_replayed={"masked": 9},
    )
    summary = "It is inconclusive: nothing was measured. Add --judge."
    notes = ("The run was cut short by its cap.",)
    result = impact(
        offer,
        offer,
        short,
        verdict="inconclusive",
        summary=summary,
        measured_by=(),
        status="interrupted",
        notes=notes,
        note_codes=("cut_short",),
    )
    text = read(result)
    assert [text.count(words) for words in ("not replayed", "cut short")] == [1, 1]
    assert text.count("--judge") == text.count(summary)


@pytest.mark.slow_after_first
def test_the_records_of_a_worse_scenario_come_before_chance_falls_in_others(read):
    worse = scenario(worst=(pair("First?"), pair("Second?")))
    text = read(impact(worse, scenario(name="faq", verdict="unchanged", worst=(pair("Chance?"),))))
    assert text.index("First?") < text.index("Second?") < text.index("Chance?")
