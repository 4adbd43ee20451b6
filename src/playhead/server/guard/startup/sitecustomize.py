"""Python runs this at its start, since Playhead puts this folder on PYTHONPATH. Any other `sitecustomize` runs too."""

import os
import sys


def _start() -> None:
    import json
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    here = os.path.dirname(__file__)  # noqa: PTH120
    # One in an earlier folder has run already, and has passed on to this one.
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else sys.path[:]
    sys.path[:] = [folder for folder in sys.path if folder != here]
    later = [folder for folder in later if folder != here]
    for name, folders in (("hooks", [os.path.dirname(here)]), ("sitecustomize", later)):  # noqa: PTH120
        if (spec := PathFinder.find_spec(name, folders)) and spec.loader:
            module = module_from_spec(spec)
            if name == "sitecustomize":
                sys.modules[name] = module
            spec.loader.exec_module(module)
            if name == "hooks" and (rules := os.environ.get(module.RULES_VARIABLE)):
                module.install().append(json.loads(rules))


_start()
