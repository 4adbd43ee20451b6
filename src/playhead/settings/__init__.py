"""Settings: `playhead.toml`, found, checked and completed with the built-in providers."""

from playhead.settings.load import FILE_NAME, find_settings, load_settings
from playhead.settings.schema import Family, ProviderSettings, ServerSettings, Settings

__all__ = ["FILE_NAME", "Family", "ProviderSettings", "ServerSettings", "Settings", "find_settings", "load_settings"]
