"""`[fixtures]`: where fixtures and cases are kept, and how they are played back."""

from playhead.settings.section import SettingsTable


class FixtureSettings(SettingsTable, frozen=True, kw_only=True):
    """`[fixtures]`."""

    path: str = "tests/fixtures"
    cases: str = "cases"
    ignore_fields: tuple[str, ...] = ()
    """Dotted paths, in which `*` is any key or index, or bare names that count at any depth."""
    ignore_patterns: tuple[str, ...] = ()
    """Regular expressions, or ready names such as `date` and `uuid`."""
    timing: bool = False
    """Whether a reply takes as long as it did."""
