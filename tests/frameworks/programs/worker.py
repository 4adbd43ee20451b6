"""Imports the frameworks once, which takes seconds, and then runs an agent for each connection from `agent.py`."""

import asyncio
import importlib
import json
import os
import sys
import traceback


def loopback_only(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0] if event == "socket.connect" else None
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        raise OSError(f"A framework tried to reach {host}.")


async def serve(reader, writer):
    (framework, shape, api, mode, *orders), environment = json.loads(await reader.readline())
    async with one_at_a_time:
        os.environ.update(environment)
        try:
            app = importlib.import_module(f"{framework}_app")
            reply = [0, await asyncio.gather(*(app.run(shape, api, mode == "streamed", order) for order in orders))]
        except Exception:
            reply = [1, traceback.format_exc()]
    writer.write(json.dumps(reply).encode())
    writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
os.environ.update(OPENAI_API_KEY="unused", ANTHROPIC_API_KEY="unused", PYDANTIC_AI_NO_BANNER="1")
sys.addaudithook(loopback_only)
one_at_a_time = asyncio.Lock()
asyncio.run(main())
