"""Python runs this at its start, since Playhead puts this folder on PYTHONPATH. Any other `sitecustomize` runs too."""

import os
import sys


def _start() -> None:
    import json
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    for name, folders in (("hooks", [os.path.dirname(here)]), ("sitecustomize", sys.path)):  # noqa: PTH120
        if (spec := PathFinder.find_spec(name, folders)) and spec.loader:
            module = module_from_spec(spec)
            if name == "sitecustomize":
                sys.modules[name] = module
            spec.loader.exec_module(module)
            if name == "hooks" and (rules := os.environ.get(module.RULES_VARIABLE)):
                module.install().append(json.loads(rules))


_start()
