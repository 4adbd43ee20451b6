"""`[[budgets]]`."""

from playhead.settings.section import Section


class BudgetSettings(Section, frozen=True, kw_only=True):
    """One entry."""

    def check(self, where: str) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
