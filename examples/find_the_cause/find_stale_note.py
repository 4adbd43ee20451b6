"""Hide a stale note among harmless ones, change nothing else, and have `playhead explain` quote it."""

import argparse
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from openai import OpenAI

import playhead


class Topic(NamedTuple):
    """A question, the note that answers it, and the figure in that note today and before."""

    question: str
    note: str
    current: str
    stale: str


TOPICS = {
    "refunds": Topic("Within how many days are refunds accepted?", "Refunds are accepted within {} days.", "30", "90"),
    "warranty": Topic("How many months does the warranty last?", "The warranty lasts {} months.", "24", "12"),
    "delivery": Topic("How much does delivery cost?", "Delivery costs {} dollars.", "7", "4"),
    "support": Topic("Which city is the support team in?", "The support team is in {}.", "Lisbon", "Dublin"),
    "discount": Topic("What discount do students get?", "Students get a discount of {} percent.", "15", "25"),
    "weight": Topic("What is the most that a parcel may weigh?", "A parcel may weigh up to {} kilos.", "20", "35"),
}
HARMLESS = (
    "The shop opens at nine.",
    "Gift cards never expire.",
    "Parcels are packed in paper.",
    "Prices include tax.",
    "Invoices arrive by email.",
    "The catalogue is printed in spring.",
    "Members collect points.",
    "The car park is behind the shop.",
)
HEALTHY_CALLS = 8


def ask(client: OpenAI, notes: list[str], question: str) -> str:
    """Ask with the notes that a search found, as an application would."""
    found = "\n".join(notes)
    system = f"You are the support assistant for Acme Shop.\n{found}\nAnswer in one short sentence."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    reply = client.chat.completions.create(model="tiny", messages=messages, temperature=0.2, max_tokens=16)
    return reply.choices[0].message.content or ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the model's base URL, such as http://127.0.0.1:8081/v1")
    parser.add_argument("folder", type=Path, help="a new folder for the settings and the records")
    parser.add_argument("--topic", choices=TOPICS, default="refunds", help="what the customer asks about")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists already. Name a new folder.")
    arguments.folder.mkdir(parents=True)
    config = arguments.folder / "playhead.toml"
    config.write_text(f'[providers.local]\napi = "openai"\nbase_url = "{arguments.url}"\n', encoding="utf-8")

    topic, chance = TOPICS[arguments.topic], random.Random(0)
    current, stale = topic.note.format(topic.current), topic.note.format(topic.stale)
    with playhead.recording(config=config, environment=False) as recording:
        client = OpenAI(
            base_url=f"{recording.url}/p/local", api_key="none", default_headers={"x-playhead-scenario": "help"}
        )
        for _ in range(HEALTHY_CALLS):
            ask(client, chance.sample([current, *chance.sample(HARMLESS, 5)], 6), topic.question)
        first, *others = chance.sample(HARMLESS, 5)
        answer = ask(client, [first, stale, *others[:2], current, *others[2:]], topic.question)
    print(f"{topic.question}\n{answer}")
    if topic.current in answer:
        sys.exit("The stale note did not mislead this model, so there is nothing to explain. Try another --topic.")

    command = ["explain", "last", "--check", f"contains:{topic.current}"]
    print("\n$ playhead", *command, flush=True)
    subprocess.run([sys.executable, "-m", "playhead", *command, "--config", str(config)], check=True)


if __name__ == "__main__":
    main()
