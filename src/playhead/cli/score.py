"""`playhead score`."""

from typing import TYPE_CHECKING

from playhead.cli.options import Config, FilterTerms, Json
from playhead.cli.output import progress, tell, write_json
from playhead.cli.store import current_store
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.settings import Settings


def score(terms: FilterTerms = None, as_json: Json = False, config: Config = None) -> None:
    """Give records the scores that they await from judges and Python evaluators.

    `playhead serve` does this as calls arrive. Each judge keeps to its max_calls_per_day, and scores that are cut short
    stay pending.
    """
    from playhead.filters import parse_filter
    from playhead.scoring.background import finish_scores

    chosen = parse_filter(terms or ())
    with current_store(config) as store, progress("Scoring") as report:
        settings = store.settings
        result = finish_scores(settings, chosen, on_start=lambda pending: _announce(pending, settings), progress=report)
    if as_json:
        write_json(result)
    elif result.done:
        print(f"Finished {counted(result.done, 'score')}, with {counted(result.judge_calls, 'judge call')}.")
    else:
        print("No score is pending.")


def _announce(pending: dict[str, int], settings: "Settings") -> None:
    from playhead.scoring.worker import daily_caps

    caps = daily_caps(settings)
    for name, count in pending.items():
        cap = f", which makes at most {counted(caps[name], 'call')} a day" if name in caps else ""
        tell(f"{counted(count, 'score')} to come from {name}{cap}.")
