"""Asks through LiteLLM and hosts' own SDKs. Those that read no variable are given a made-up host."""

import asyncio
import socket

look_up = socket._socket.getaddrinfo


def look_up_loopback(host, *more):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"{host} was looked up")
    return look_up(host, *more)


socket._socket.getaddrinfo = look_up_loopback

import groq  # noqa: E402
import litellm  # noqa: E402
from mistralai.client import Mistral  # noqa: E402

FAR = "http://models.invalid"
litellm.suppress_debug_info = True


def ask(name):
    return [{"role": "user", "content": f"Hi, {name}"}]


def say(reply):
    print(reply.choices[0].message.content)


for host in ("openai", "anthropic", "gemini", "azure", "deepseek", "hosted_vllm"):
    say(litellm.completion(f"{host}/m", ask(host)))
say(asyncio.run(litellm.acompletion("hosted_vllm/m", ask("aiohttp"), api_base=f"{FAR}/v1")))
say(groq.Groq().chat.completions.create(model="m", messages=ask("groq")))
say(Mistral(api_key="made-up", server_url=FAR).chat.complete(model="m", messages=ask("mistral")))
