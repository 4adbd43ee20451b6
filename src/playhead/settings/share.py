"""`[share]`: the names that a shared fixture may show, besides the public ones."""

from playhead.settings.section import SettingsTable


class ShareSettings(SettingsTable, frozen=True, kw_only=True):
    """Each lists whole names. Those of models and hosts match in any letter case."""

    models: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    account_groups: tuple[str, ...] = ()
    error_codes: tuple[str, ...] = ()
