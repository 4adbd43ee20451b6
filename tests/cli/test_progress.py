"""Progress where the output is not a terminal."""

from playhead.cli import output


def test_a_line_of_progress_is_not_repeated(monkeypatch, capsys):
    monkeypatch.setattr(output, "_LINE_EVERY_S", 0)
    with output.progress("Forking") as report:
        for done in (0, 0, 1, 500, 500, 1000):
            report(done, 1000)
    assert capsys.readouterr().err.splitlines() == ["Forking: 0%", "Forking: 50%", "Forking: 100%"]
