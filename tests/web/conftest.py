# pytest rewrites anyio's modules as they load, and in Python 3.11 that can fail in a server's thread.
from anyio import open_file

from support.browser import browser, page

__all__ = ["browser", "open_file", "page"]
