"""A support agent that calls tools until it can answer."""

import json

import openai

ORDERS = {"A-1042": {"item": "kettle", "parcel": "P-77"}}
PARCELS = {"P-77": {"at": "the Leeds depot", "due": "Thursday"}}
TOOLS = {"find_order": ORDERS.get, "track_parcel": PARCELS.get}
BY_ID = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
MOST_STEPS = 5

client = openai.OpenAI()


def answer(question):
    """The agent's answer, and the names of the tools that it used."""
    tools = [{"type": "function", "function": {"name": name, "parameters": BY_ID}} for name in TOOLS]
    messages = [
        {"role": "system", "content": "You answer a shop's customers. Look facts up with the tools."},
        {"role": "user", "content": question},
    ]
    used = []
    for _ in range(MOST_STEPS):
        reply = client.chat.completions.create(model="scripted", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content, used
        messages.append(reply.to_dict())
        for call in reply.tool_calls:
            used.append(call.function.name)
            result = TOOLS[call.function.name](json.loads(call.function.arguments)["id"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    raise RuntimeError(f"The model gave no answer in {MOST_STEPS} steps.")
