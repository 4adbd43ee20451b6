"""What the demo says. It has the shop make the traffic, and leaves the commands for its caller to run."""

from collections.abc import Iterator
from typing import NamedTuple

from playhead.demo.customers import CURRENT_PERIOD, CURRENT_POLICY, PARAPHRASES, STALE_PERIOD, STALE_SENTENCE
from playhead.demo.history import DAYS, HELP_SCENARIO, HOURS_SINCE_EDIT, write_history
from playhead.demo.shop import HARMFUL_LINE, Shop
from playhead.store.store import open_store

FIRST_PAGE = "/?by=scenario&range=all"

_SEARCH_STEP = 3


class DemoStep(NamedTuple):
    """Something to say, and the arguments of the `playhead` command that shows it."""

    says: str
    command: tuple[str, ...] = ()


def story(shop: Shop) -> Iterator[DemoStep]:
    """The steps in order. Each one's command must have run before the next is asked for."""
    yield DemoStep(
        "The provider in this demo is simulated: no model, no key, no network, and made-up prices. The gateway, the "
        "store and the commands are the real ones, in a scratch folder."
    )
    calls = write_history(shop)
    yield DemoStep(
        f"A shop has made {calls:,} simulated calls in {DAYS} days, and its help centre is getting thumbs down.",
        ("ls", "feedback:down", "--limit", "4"),
    )
    yield DemoStep(
        "Nobody can read them all. Triage groups the failures by what they share, and then tests each group: it "
        "replays a few of its calls with and without the suspect.",
        ("triage", f"scenario:{HELP_SCENARIO}", "--explain", "--max-cost", "0.50"),
    )
    yield DemoStep(
        f"The policy is {CURRENT_PERIOD}, so the thumbs lead to an old winter offer. Try the fix on the calls that "
        "were given it.",
        (
            "impact",
            f'request:"{STALE_PERIOD}"',
            "--edit",
            STALE_SENTENCE,
            "",
            "--check",
            f"contains:{CURRENT_PERIOD}",
            "--sample",
            "10",
        ),
    )
    yield from _agent_story(shop)
    yield DemoStep("Now record a program of your own, with no change to its code:\n\n  playhead run -- python app.py")


def _agent_story(shop: Shop) -> Iterator[DemoStep]:
    """From an agent's bad answer to the step, the fix and the test."""
    answer = shop.run_returns_agent()
    with open_store(shop.config) as store:
        thread = f"thread:{store.get('last').id[:8]}"
    check = ("--check", f"contains:{PARAPHRASES[CURRENT_PERIOD]}")
    yield DemoStep(
        f'The shop\'s returns agent is wrong too, in other words: "{answer}" Which of its steps was at fault? Playhead '
        "forks the run from the recorded results of its tools, so none of them runs.",
        ("explain", thread, *check),
    )
    yield DemoStep(
        "It is the same offer. Try the fix: give that step the current policy alone. The steps before it cost nothing.",
        ("replay", thread, "--tool-result", f"{_SEARCH_STEP}={CURRENT_POLICY}", "-n", "3", *check),
    )
    yield DemoStep("Keep the whole run as one test.", ("promote", thread, *check))
    shop.publish_policies(CURRENT_POLICY)
    yield DemoStep(
        "The shop has now deleted the winter offer from its policies. The test runs the agent's own code.",
        ("test", "--via", "returns_agent:answer", "--yes"),
    )


def things_to_try(shop: Shop, link: str) -> list[str]:
    """What to try in the pages, once they are served."""
    return [
        f"Or first see this story, with its simulated traffic, in your browser: {link}",
        f"  1. The score fell {HOURS_SINCE_EDIT} hours ago. Click a low point, and open a call about a refund.",
        f'  2. In the workbench, delete "{HARMFUL_LINE}", replay, and compare.',
        f"  3. Save. That writes {shop.prompt_file}",
        "The Triage page groups those failures, and yesterday's outage too. "
        f'Search for "{PARAPHRASES[STALE_PERIOD]}" to open and fork the returns agent\'s run.',
        "Ctrl-C ends the demo and removes its folder.",
    ]
