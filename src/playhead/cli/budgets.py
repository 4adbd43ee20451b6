"""`playhead budgets`."""

from playhead.cli.options import Config, Json
from playhead.cli.output import display, tell, write_json
from playhead.cli.store import current_store


def budgets(as_json: Json = False, config: Config = None) -> None:
    """List each budget with what it has spent in its present day or month."""
    from playhead.gateway.budgets import Budgets

    with current_store(config) as store:
        standings = Budgets(store.settings).standings()
    if as_json:
        for standing in standings:
            write_json(standing)
    elif standings:
        from playhead.cli.views.budgets import budgets_table

        display(budgets_table(standings))
    else:
        tell('There are no budgets. Add one to playhead.toml:\n\n[[budgets]]\nlimit_usd = 100\nperiod = "month"')
