"""Writing a file whole or not at all."""

import os
import tempfile
from pathlib import Path


def write_whole(path: Path, data: bytes, *, private: bool = True) -> None:
    """Nobody sees half of it. A `private` file is for its owner alone, and is flushed to disk. Raises OSError."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600 if private else 0o666)
        with draft.open("wb") as file:
            file.write(data)
            # A file in the user's repository can be made again, and there may be thousands.
            if private:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
