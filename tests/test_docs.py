import re
import runpy

import pytest

from support.shared import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run scripts/command_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files_that_exist(page):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
