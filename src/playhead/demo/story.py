"""What the demo says. It has the shop make the traffic, and leaves the commands for its caller to run."""

from collections.abc import Iterator
from typing import NamedTuple

from playhead.demo.customers import CURRENT_PERIOD, CURRENT_POLICY, PARAPHRASES, STALE_PERIOD
from playhead.demo.history import DAYS, HELP_SCENARIO, HOURS_SINCE_EDIT, write_history
from playhead.demo.shop import HARMFUL_LINE, PROMPT, Shop
from playhead.store.store import open_store

FIRST_PAGE = "/?by=scenario&range=all"

_PRODUCT = "desk"
_COMPLAINT = f"session:chat-{_PRODUCT}"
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
        f"A shop's support bot has made {calls:,} simulated calls in {DAYS} days. An evaluator checks that each answer "
        "gives a figure, and under the newest prompt the score has fallen.",
        ("stats", f"prompt:{PROMPT}", "--by", "version"),
    )
    yield DemoStep(
        f"Someone improved the prompt {HOURS_SINCE_EDIT} hours ago.", ("prompts", "diff", PROMPT, "v1", "v2")
    )
    shop.serve_customer(_PRODUCT)
    yield DemoStep(
        f"Now a customer who bought a {_PRODUCT} asks four questions through the gateway, and complains. Two of the "
        "answers did fail.",
        ("ls", _COMPLAINT),
    )

    with open_store(shop.config) as store:
        bad = next(store.find([_COMPLAINT, "score<1"], summary=True)).id[:8]
        misled = next(store.find([f"scenario:{HELP_SCENARIO}", f'"{STALE_PERIOD}"'], summary=True)).id[:8]
    yield DemoStep("Each record holds the whole call.", ("show", bad))
    yield DemoStep(
        "Was it chance, the model, or one of the edits? Playhead replays the question under mixes of the old and the "
        "new prompt until it knows.",
        ("explain", bad),
    )
    yield DemoStep(
        "Before the fix ships, try it on recorded traffic.", ("impact", "version:v2", "--edit", HARMFUL_LINE, "")
    )
    yield DemoStep(
        f"Most bad answers have no edit behind them. The help centre answers from retrieved documents, and it promised "
        f"a customer {STALE_PERIOD} for a return, where the policy is {CURRENT_PERIOD}. Playhead replays that call "
        "with parts of the request left out.",
        ("explain", misled, "--says", STALE_PERIOD),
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
        f'An agent goes wrong several calls before it answers. The returns agent has just said: "{answer}" Its calls '
        "have no labels, and Playhead links them into a thread.",
        ("show", thread),
    )
    yield DemoStep(
        "Which step was at fault? Playhead forks the run from the recorded results of its tools, so none of them runs.",
        ("explain", thread, *check),
    )
    yield DemoStep(
        "Try the fix first: give that step the current policy alone. The steps before it cost nothing.",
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
        f"There is also yesterday's outage, a stale document under scenario:{HELP_SCENARIO}, and an agent's threads "
        f'under scenario:orders. Search for "{PARAPHRASES[STALE_PERIOD]}" to open and fork the returns agent\'s run.',
        "Ctrl-C ends the demo and removes its folder.",
    ]
