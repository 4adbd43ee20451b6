"""Support agents on pydantic-ai."""

import shop
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRequest, RunContext, ToolOutput
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

MODELS = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel, "anthropic": AnthropicModel}


class Answer(BaseModel):
    answer: str
    days: int


async def run(shape, api, stream, order):
    model = MODELS[api](shop.MODEL)

    async def ask(agent, text, **options):
        if not stream:
            return (await agent.run(text, **options)).output
        async with agent.run_stream(text, **options) as result:
            return await result.get_output()

    async def ask_expert(input: str) -> str:
        """Ask the policy expert."""
        return await ask(Agent(model, instructions=shop.EXPERT, tools=[shop.search_policy]), input)

    async def transfer_to_returns(context: RunContext) -> str:
        """Pass the customer to the returns agent."""
        return await ask(returns, None, message_history=context.messages[:1])

    async def summarise(messages):
        if len(messages) < 3:
            return messages
        summary = await ask(Agent(model), shop.SUMMARISE, message_history=messages)
        return [ModelRequest.user_text_prompt(f"So far: {summary}", instructions=shop.RETURNS)]

    options = {
        "answer_as_tool": {"output_type": ToolOutput(Answer)},
        "summary": {"capabilities": [ProcessHistory(summarise)]},
        "previous_response_id": {"model_settings": {"openai_previous_response_id": "auto"}},
    }.get(shape, {})
    tools = [shop.look_up_order, ask_expert if shape == "subagent" else shop.search_policy]
    agent = returns = Agent(model, instructions=shop.RETURNS, tools=tools, **options)
    if shape == "handoff":
        output = ToolOutput(transfer_to_returns, name="transfer_to_returns")
        agent = Agent(model, instructions=shop.FRONT_DESK, output_type=output)
    output = await ask(agent, shop.question(order))
    return output.answer if shape == "answer_as_tool" else output
