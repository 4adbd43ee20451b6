"""Templates for pages that stand alone in one file."""

import jinja2


def templates(*packages: str) -> jinja2.Environment:
    """Those in the `templates` folders of these packages and of this one. Recorded text in them stays text."""
    folders = [jinja2.PackageLoader(package, "templates") for package in (*packages, "playhead.experiments")]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(folders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
