"""`playhead diff`."""

from playhead.cli.options import Config, Json, RecordId
from playhead.cli.output import display, write_json
from playhead.cli.store import current_store


def diff(first: RecordId, second: RecordId, as_json: Json = False, config: Config = None) -> None:
    """Show what differs between two records: the recipe, the messages and the answer. No model is called."""
    from playhead.experiments.compare import diff as find_difference

    with current_store(config) as store:
        difference = find_difference(first, second, store=store)
    if as_json:
        write_json(difference)
    else:
        from playhead.cli.views.difference import difference_view

        display(*difference_view(difference))
