"""The shop's returns agent, which asks a sub-agent about the policy. It is an ordinary program, with no labels.

The demo copies it into the shop's folder, beside `policies.txt`. Run it there: python returns_agent.py [QUESTION]
"""

import json
import os
import sys
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "helpdesk"
POLICIES = Path("policies.txt")
QUESTION = "How long do I have to return the desk from order A-1742?"


def answer(question: str) -> str:
    prompt = "You handle returns for Acme Shop. Look up the order, and ask the expert about the policy."
    return _run_agent(prompt, question, look_up_order=look_up_order, ask_expert=ask_expert)


def look_up_order(text: str) -> str:
    return json.dumps({"order": text, "item": "desk", "kind": "furniture", "parcel": "delivered"})


def ask_expert(text: str) -> str:
    prompt = "You know Acme Shop's policies. Search them, and answer in your own words."
    return _run_agent(prompt, text, search_policy=search_policy)


def search_policy(text: str) -> str:
    documents = POLICIES.read_text(encoding="utf-8").splitlines()
    return "\n\n".join(found for found in documents if any(word in found.lower() for word in text.lower().split()))


def _run_agent(prompt: str, task: str, **tools: Callable[..., str]) -> str:
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
    parameters = {"type": "object", "properties": {"text": {"type": "string"}}}
    offered = [{"type": "function", "function": {"name": name, "parameters": parameters}} for name in tools]
    while True:
        message = _call_model({"model": MODEL, "messages": messages, "tools": offered})
        if not message.get("tool_calls"):
            return str(message["content"])
        messages.append(message)
        for call in message["tool_calls"]:
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _call_model(body: dict[str, Any]) -> Any:
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]


if __name__ == "__main__":
    sys.stdout.write(answer(" ".join(sys.argv[1:]) or QUESTION) + "\n")
