"""The `playhead init` command, which writes a settings file to start from."""

import os
from pathlib import Path

from playhead.cli.common import Config, Json
from playhead.cli.output import write_result
from playhead.errors import PlayheadError
from playhead.files import report_os_errors
from playhead.text import safe

_STARTER = """\
# Playhead's settings. Each one is optional, and paths are relative to this file.

[store]
path = ".playhead"  # Private to you, and ignored by git.

# The providers openai, anthropic and gemini exist already, with their SDKs' key and base-URL variables.
# Name any other host here, and give its SDK the base URL http://127.0.0.1:8642/p/NAME.

# [providers.local]
# api = "openai"                         # openai, anthropic or gemini
# base_url = "http://127.0.0.1:8080/v1"  # What that API's own SDK takes as its base URL.
# api_key_env = "LOCAL_KEY"              # The variable with its key, for replays and callers that bring none.

# [routes.smart]                         # Callers ask for the model "smart".
# targets = ["local/big", "openai/gpt-5-mini"]
# strategy = "failover"                  # failover, cheapest, fastest or weighted

# [prompts]
# path = "prompts"                       # The folder of NAME.md prompt files.

# [[prices]]                             # US dollars per million tokens. These win over the bundled prices.
# model = "big"
# input = 2
# output = 10

# [[evaluators]]                         # Listing any replaces the default set.
# name = "cites_policy"
# type = "contains"
# terms = ["policy"]

# [[budgets]]
# limit_usd = 20
# period = "day"                         # day or month
# action = "warn"                        # warn, downgrade or block
"""


def init(as_json: Json = False, config: Config = None) -> None:
    """Write a playhead.toml to start from.

    It goes in the working folder, or where --config says. A file that exists is never overwritten.
    """
    from playhead.settings import FILE_NAME, find_settings

    file = (config and find_settings(config)) or Path.cwd() / FILE_NAME
    if os.path.lexists(file):
        raise PlayheadError(f"{file} exists already. Edit it, or move it away to start again.")
    with report_os_errors("write", file), file.open("x", encoding="utf-8") as settings:
        settings.write(_STARTER)
    text = f"Wrote {safe(str(file))}. Now record a program: playhead run -- python app.py"
    write_result({"path": str(file)}, text, as_json=as_json)
