"""`[[capture]]`: how much is kept of some of the traffic."""

from playhead.record import Capture
from playhead.settings.beforehand import check_known_before
from playhead.settings.section import SettingsTable


class CaptureSettings(SettingsTable, frozen=True, kw_only=True):
    """The first rule that matches a call decides. With none, everything is kept."""

    where: str = ""
    keep: Capture

    def check(self, where: str) -> None:
        check_known_before(self.where, f"{where}.where", "A capture rule")
