"""A support bot on the openai SDK. Nothing in it knows about Playhead."""

from openai import OpenAI

SYSTEM_PROMPT = """\
You are the support assistant for Acme Shop.
Shipping is free on every order.
Refunds are accepted within 30 days of purchase.
Answer in one short sentence."""

client = OpenAI()

for question in ["What does shipping cost?", "Within how many days are refunds accepted?"]:
    print(f"> {question}")
    stream = client.chat.completions.create(
        model="tiny",
        messages=[{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}],
        temperature=0.7,
        max_tokens=48,
        stream=True,
        stream_options={"include_usage": True},
    )
    for chunk in stream:
        if chunk.choices:
            print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()
