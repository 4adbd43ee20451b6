"""Call a marked tool through each framework's own decorator, and print the results and how often any ran."""

import asyncio
import json

from agents import RunContextWrapper, function_tool
from agents.tool_context import ToolContext
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

import playhead

ran = []
agent = Agent(TestModel())


def pay(order: str) -> str:
    ran.append(order)
    return f"paid {order}"


@function_tool
@playhead.tool
async def agents_refund(context: RunContextWrapper, order: str) -> str:
    """Refund an order."""
    return pay(order)


@tool
@playhead.tool
def graph_refund(order: str, config: RunnableConfig) -> str:
    """Refund an order."""
    return pay(order)


@agent.tool
@playhead.tool
def pydantic_refund(context: RunContext, order: str) -> str:
    """Refund an order."""
    return pay(order)


arguments = '{"order": "A1"}'
context = ToolContext(context=None, tool_name="agents_refund", tool_call_id="call_0", tool_arguments=arguments)
results = [
    asyncio.run(agents_refund.on_invoke_tool(context, arguments)),
    graph_refund.invoke({"order": "B2"}),
    agent.run_sync("Refund it.").output,
]
print(json.dumps({"results": results, "ran": len(ran)}))
