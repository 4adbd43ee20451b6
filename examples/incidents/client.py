"""An ordinary program on the openai SDK, which says how each of its tries went."""

import openai

hooks = {"response": [lambda response: print("status", response.status_code)]}
client = openai.OpenAI(max_retries=2, http_client=openai.DefaultHttpxClient(event_hooks=hooks))
reply = client.chat.completions.create(model="gpt-5-mini", messages=[{"role": "user", "content": "Hello"}])
print(reply.choices[0].message.content)
