"""Where a user's function is written."""

import sys
from pathlib import Path

from playhead.settings.schema import expanded


def source_file(function: str, root: Path) -> Path | None:
    """The file behind `module:function` or `file.py:function`, found without running any of it."""
    module = function.rpartition(":")[0]
    if module.endswith(".py"):
        files = [root / expanded(module)]
    else:
        path = module.replace(".", "/")
        files = [Path(folder, path + end) for folder in (str(root), *sys.path) for end in ("/__init__.py", ".py")]
    return next((file for file in files if file.is_file()), None)
