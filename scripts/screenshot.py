"""Take the README's screenshot from a run of the demo. It needs Chromium on PATH."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "overview.png"


@contextmanager
def served_demo() -> Iterator[str]:
    """The address of the demo's pages, for the length of the block."""
    command = [sys.executable, "-m", "playhead", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8") as demo:
        try:
            for line in demo.stderr or ():
                if found := re.search(r"(http://\S+) .*token in (.+owner-token)", line):
                    yield f"{found[1]}&token={Path(found[2]).read_text(encoding='utf-8').strip()}"
                    return
            sys.exit("The demo ended before it served. Run `playhead demo` to see why.")
        finally:
            demo.terminate()


def main() -> None:
    with served_demo() as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        page = browser.new_page(viewport={"width": 1280, "height": 800}, locale="en-GB")
        page.goto(url, wait_until="networkidle")
        page.screenshot(path=IMAGE, full_page=True)


if __name__ == "__main__":
    main()
