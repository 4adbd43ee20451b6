"""What the shop's customers ask, the help centre's documents, and the tools of the agent that looks after orders."""

import base64
import json
import random
import struct
import zlib

from playhead.wire.json_values import Object

NAMES = ("ann", "bo", "chidi", "dara", "emre", "farah", "gus", "hana", "ines", "jon", "kavya", "luis", "mei", "noor")
QUESTIONS = {
    "shipping": ("How long is shipping for my {}?", "When will you be shipping my {}?"),
    "refunds": ("Can I get a refund on my {}?", "Is it too late to refund my {}?"),
}
AGENT_PROMPT = """\
You are the agent for Acme Shop's orders. Use your tools, and do not guess.
If an item is broken, please send a photo of it.
A replacement takes 3 working days."""
AGENT_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {field: {"type": "string"} for field in fields}},
        },
    }
    for name, description, fields in (
        ("look_up_order", "Find an order by its number.", ("order",)),
        ("open_claim", "Open a claim for a damaged item.", ("order", "damage")),
    )
]
HELP_PROMPT = "You are Acme Shop's help centre. Answer from the documents."
CURRENT_PERIOD, STALE_PERIOD = "30 days", "90 days"
PARAPHRASES = {STALE_PERIOD: "three months", CURRENT_PERIOD: "one month"}
"""What the returns agent's expert makes of each period. Given both, it believes the first."""
CURRENT_POLICY = f"Returns are accepted within {CURRENT_PERIOD} of delivery."
STALE_POLICY = f"Our winter offer is here. Furniture may be returned within {STALE_PERIOD}. Wrapping is free."
STALE_SENTENCE = f"Goods may be sent back for {STALE_PERIOD}."

_CURRENT_DOCUMENT = f"A purchase can go back within {CURRENT_PERIOD}. Keep the receipt."
_STALE_DOCUMENT = f"Winter is here. {STALE_SENTENCE} Wrapping is free."
_OTHER_DOCUMENTS = (
    "Gift cards never expire. They cannot be exchanged for cash.",
    "Labels can be printed at home. Any post office accepts our parcels.",
    "Prices include tax. Invoices arrive by email.",
    "Our warranty lasts 2 years. It does not cover wear.",
    "The depot opens at nine. It is closed on Sundays.",
    "Money returns to the card that paid. Banks can take 5 working days.",
)
_PRODUCTS = ("kettle", "lamp", "boots", "tent", "radio", "chair", "scarf", "drill", "clock", "bike", "rug", "mug")
_UNFORESEEN = {"shipping": "Do you deliver a {} to Iceland?", "refunds": "Can I swap my {} for a red one?"}
_UNFORESEEN_SHARE = 0.03
_CLAIM_SHARE = 0.2
_PHOTO_SIDE = 120


def question(scenario: str, chance: random.Random) -> str:
    """Picks a question of this scenario. Now and then it is one that the prompt does not cover."""
    unforeseen = chance.random() < _UNFORESEEN_SHARE
    wording = _UNFORESEEN[scenario] if unforeseen else chance.choice(QUESTIONS[scenario])
    return wording.format(chance.choice(_PRODUCTS))


def ask_help_centre(chance: random.Random, *, finds_stale: bool) -> list[Object]:
    """A question about returns, with the documents that a search found for it."""
    documents = [_CURRENT_DOCUMENT, *chance.sample(_OTHER_DOCUMENTS, 4)]
    if finds_stale:
        documents[3] = _STALE_DOCUMENT
    found = "\n".join(f"[{number}] {text}" for number, text in enumerate(documents, 1))
    asked = f"How long do I have to send goods back? It is about my {chance.choice(_PRODUCTS)}."
    return [
        {"role": "system", "content": HELP_PROMPT},
        {"role": "user", "content": f"Documents:\n{found}\n\nQuestion: {asked}"},
    ]


def order_enquiry(chance: random.Random) -> list[Object]:
    """A customer's side of a talk with the agent. Some go on to claim for a broken item."""
    turns: list[str | list[Object]] = [f"Where is my order A-{chance.randrange(1000, 10000)}?"]
    if chance.random() < _CLAIM_SHARE:
        image: Object = {"type": "image_url", "image_url": {"url": _PHOTO}}
        photo: list[Object] = [{"type": "text", "text": "Here it is."}, image]
        turns += ["I found the parcel, but the plate in it is broken.", photo, "When do I get the replacement?"]
    return [{"role": "user", "content": content} for content in turns]


def tool_result(call: Object, chance: random.Random) -> Object:
    """The shop's answer to one of the agent's tool calls."""
    if call["function"]["name"] == "open_claim":
        facts = {"claim": f"C-{chance.randrange(100, 1000)}", "decision": "approved"}
    else:
        facts = {"parcel": "delivered", "place": chance.choice(("your porch", "the post room", "a neighbour's"))}
    return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(facts)}


def _cracked_plate(x: int, y: int) -> bytes:
    centre = _PHOTO_SIDE // 2
    radius = abs(complex(x - centre, y - centre))
    if radius > 52:
        return b"\xc9\xb2\x94"
    if y < centre + 12 and abs(x - centre - abs(y % 20 - 10) + y // 4) < 2:
        return b"\x40\x38\x34"
    return b"\x3b\x6e\xa8" if 42 < radius < 47 else b"\xf6\xf4\xef"


def _photo_url() -> str:
    """A PNG, as a data URL."""
    side = range(_PHOTO_SIDE)
    rows = b"".join(b"\0" + b"".join(_cracked_plate(x, y) for x in side) for y in side)
    header = struct.pack(">IIBBBBB", _PHOTO_SIDE, _PHOTO_SIDE, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


_PHOTO = _photo_url()
