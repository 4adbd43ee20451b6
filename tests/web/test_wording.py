"""The pages reword Playhead's advice by its phrases, so a reworded message must not leave one behind."""

import re
from pathlib import Path

import playhead

SOURCE = Path(playhead.__file__).parent


def test_every_phrase_that_the_pages_reword_is_still_said():
    said = "".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    table = (SOURCE / "web/static/js/lib/wording.js").read_text(encoding="utf-8")
    phrases = re.findall(r'^  \["(.*?)", ', table, re.MULTILINE)

    assert phrases
    assert [phrase for phrase in phrases if phrase not in said] == []
