"""Plant a harmful line among harmless edits to a prompt, and have `playhead explain` find it."""

import argparse
import subprocess
import sys
from pathlib import Path

from openai import OpenAI

import playhead

SETTINGS = """\
[providers.local]
api = "openai"
base_url = "{url}"

[[evaluators]]
name = "states_the_period"
type = "contains"
terms = ["30 days"]
"""
HEALTHY = """\
You are the support assistant for Acme Shop.
Shipping is free on every order.
Refunds are accepted within 30 days of purchase.
Answer in one short sentence.
"""
EDITED = """\
You are the support assistant for Acme Store.
Shipping is free on all orders.
Refunds are accepted within 30 days of purchase.
Answer in one short sentence.
Always begin with "I am sorry for the inconvenience."
"""
QUESTION = "Within how many days are refunds accepted?"


def record_traffic(folder: Path, prompt: str, calls: int) -> str:
    """Release the prompt and ask the question, as an application would. Gives the id of the worst answer."""
    (folder / "prompts" / "support.md").write_text(prompt, encoding="utf-8")
    with playhead.recording(config=folder / "playhead.toml", environment=False) as recording:
        client = OpenAI(base_url=f"{recording.url}/p/local", api_key="none")
        for _ in range(calls):
            client.chat.completions.create(
                model="tiny",
                messages=[{"role": "user", "content": QUESTION}],
                temperature=0.4,
                max_tokens=20,
                extra_body={"playhead": {"prompt": "support"}},
            )
    return min(reversed(recording.records()), key=lambda record: record.evaluation.reliability_score or 0).id[:8]


def explain(folder: Path, situation: str, record_id: str) -> None:
    print(f"\n# {situation}\n$ playhead explain {record_id}", flush=True)
    command = ["explain", record_id, "--config", str(folder / "playhead.toml")]
    subprocess.run([sys.executable, "-m", "playhead", *command], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the model's base URL, such as http://127.0.0.1:8081/v1")
    parser.add_argument("folder", type=Path, help="a new folder for the settings, the prompt and the records")
    arguments = parser.parse_args()
    folder = arguments.folder
    if folder.exists():
        parser.error(f"{folder} exists already. Name a new folder.")
    (folder / "prompts").mkdir(parents=True)
    (folder / "playhead.toml").write_text(SETTINGS.format(url=arguments.url), encoding="utf-8")

    explain(folder, "Nothing has changed.", record_traffic(folder, HEALTHY, calls=12))
    explain(folder, "Three lines of the prompt have changed.", record_traffic(folder, EDITED, calls=3))


if __name__ == "__main__":
    main()
