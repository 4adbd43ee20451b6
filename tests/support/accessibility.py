"""What keeps someone from using a page: axe-core's serious findings, and a page that is wider than its window."""

import functools
from importlib.resources import files

AUDIT = """async () => {
  const { violations } = await axe.run(document, { resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.slice(0, 5).map((node) => `${id} at ${node.target}: ${node.failureSummary}`));
}"""


@functools.cache
def _axe():
    return (files("axe_playwright_python") / "axe.min.js").read_text(encoding="utf-8")


def barriers(page):
    """Those of the page as it stands: at its own size in the light theme, and on a phone in the dark one."""
    size, found = page.viewport_size, []
    if not page.evaluate("'axe' in window"):
        page.evaluate(_axe())
    for theme, viewport in (("light", size), ("dark", {"width": 390, "height": 800})):
        page.emulate_media(color_scheme=theme, reduced_motion="reduce")
        page.set_viewport_size(viewport)
        page.locator("main:not([aria-busy])").wait_for(state="attached")
        faults = page.evaluate(AUDIT)
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults.append("The page scrolls sideways.")
        found += [f"{theme}, {viewport['width']} px: {fault}" for fault in faults]
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)
    return found
