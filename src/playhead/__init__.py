"""Playhead: a flight recorder and debugger for LLM calls.

`__init__.pyi` lists the public names. Each is imported when it is first used, so `import playhead` is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
