"""Support agents on LangGraph."""

import os

import shop
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import create_model

Answer = create_model("final_result", answer=str, days=int)


@tool
def transfer_to_returns(runtime: ToolRuntime) -> Command:
    """Pass the customer to the returns agent."""
    done = ToolMessage("Transferred to returns.", tool_call_id=runtime.tool_call_id)
    return Command(goto="returns", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]})


async def run(shape, api, stream, order):
    common = {"model": shop.MODEL, "streaming": stream}
    if api == "anthropic":
        model = ChatAnthropic(**common, max_tokens=1024, base_url=os.environ["ANTHROPIC_BASE_URL"])
    else:
        chained = shape == "previous_response_id"
        common |= {"use_responses_api": api == "responses", "use_previous_response_id": chained}
        model = ChatOpenAI(**common, base_url=os.environ["OPENAI_BASE_URL"])

    async def ask(graph, text):
        return await graph.ainvoke({"messages": [{"role": "user", "content": text}]})

    async def ask_expert(input: str) -> str:
        """Ask the policy expert."""
        expert = create_agent(model, [shop.search_policy], system_prompt=shop.EXPERT)
        return str((await ask(expert, input))["messages"][-1].text)

    tools, options = [shop.look_up_order, ask_expert if shape == "subagent" else shop.search_policy], {}
    if shape == "answer_as_tool":
        options = {"response_format": ToolStrategy(Answer)}
    if shape == "summary":
        prompt = shop.SUMMARISE + "\n\n{messages}"
        summarise = SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 1), summary_prompt=prompt)
        options = {"middleware": [summarise]}
    graph = returns = create_agent(model, tools, system_prompt=shop.RETURNS, **options)
    if shape == "handoff":
        desk = create_agent(model, [transfer_to_returns], system_prompt=shop.FRONT_DESK)
        team = StateGraph(MessagesState).add_node("desk", desk, destinations=("returns",))
        graph = team.add_node("returns", returns).add_edge(START, "desk").compile()
    state = await ask(graph, shop.question(order))
    return state["structured_response"].answer if shape == "answer_as_tool" else str(state["messages"][-1].text)
