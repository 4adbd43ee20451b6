"""What the demo says. It has the shop make the traffic, and leaves the commands for its caller to run."""

from collections.abc import Iterator
from typing import NamedTuple

from playhead.demo.shop import HARMFUL_LINE, PROMPT, Shop
from playhead.ingest.store import open_store

_COMPLAINT = ("desk", "version:v2")


class Step(NamedTuple):
    """Something to say, and the arguments of the `playhead` command that shows it."""

    says: str
    command: tuple[str, ...] = ()


def story(shop: Shop) -> Iterator[Step]:
    """The steps in order. Each one's command must have run before the next is asked for."""
    yield Step(
        "The provider in this demo is simulated: no model, no key, no network, and made-up prices. The gateway, the "
        "store and the commands are the real ones, in a scratch folder."
    )
    shop.release("v1")
    calls = shop.serve_customers()
    yield Step(
        f"A shop's support bot has made {calls} calls through the gateway. An evaluator checks that each answer gives "
        "a figure, and all is well.",
        ("stats", "--by", "scenario"),
    )

    shop.release("v2")
    yield Step("Someone improves the prompt.", ("prompts", "diff", PROMPT, "v1", "v2"))
    shop.serve_customers()
    yield Step("Soon a customer who bought a desk complains. Two of the answers did fail.", ("ls", *_COMPLAINT))

    with open_store(shop.config) as store:
        bad = next(store.find([*_COMPLAINT, "score<1"], summary=True)).id[:8]
    yield Step("Each record holds the whole call.", ("show", bad))
    yield Step(
        "Was it chance, the model, or one of the edits? Playhead replays the question under mixes of the old and the "
        "new prompt until it knows.",
        ("explain", bad),
    )
    yield Step(
        "Before the fix ships, try it on recorded traffic.", ("impact", "version:v2", "--edit", HARMFUL_LINE, "")
    )
    yield Step("Now record a program of your own, with no change to its code:\n\n  playhead run -- python app.py")
