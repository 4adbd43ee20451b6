"""The command that groups failures."""

from playhead.cli.common import Checks, Config, FilterTerms, Json, current_store
from playhead.cli.output import display_result, progress


def triage(terms: FilterTerms = None, checks: Checks = None, as_json: Json = False, config: Config = None) -> None:
    """Group failed calls by what they share, the largest group first.

    A call has failed if it fails --check. Without one, it has if its thread got a thumb down, if it fails an
    evaluator, or if it ended in an error. Finding the groups calls no model.
    """
    from playhead.cli.views.triage import triage_view
    from playhead.experiments.triage.run import triage

    with current_store(config) as store:
        with progress("Reading calls") as report:
            result = triage(terms or (), checks=checks or (), store=store, progress=report)
        display_result(result, triage_view(result, store), as_json=as_json)
