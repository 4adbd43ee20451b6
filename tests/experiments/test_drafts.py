"""The workbench's engine, with no server."""

import playhead
from playhead.experiments.cost import SpendLimit
from playhead.experiments.workbench import Compared, Draft, Ended, plan_draft, prepare_jobs, read_recipe, replay_jobs

from support.replies import question


def test_a_draft_is_planned_and_replayed_from_python(provider, gateway):
    id = gateway.call(question("Be kind.", system="Be kind.\nQuote the policy.")).id
    events = []
    with playhead.open_store() as store:
        assert read_recipe(store, id).prompt == "Be kind.\nQuote the policy."
        draft = Draft(prompt="Be brief.\nQuote the policy.", n=2)
        plan = plan_draft(store, id, draft)
        replay_jobs(store, prepare_jobs(store, id, draft), SpendLimit(max_calls=plan.max_calls), events.append)
    assert [type(event) for event in events[-3:]] == [Compared, Compared, Ended]
    assert provider.requests[-1].json == question("Be kind.", system=draft.prompt)
    # The changed line alone would also match the user's words.
    assert plan.edits == (("Be kind.\nQuote the policy.", draft.prompt),)
