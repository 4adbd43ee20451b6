"""Support agents on the OpenAI Agents SDK."""

import agents
import shop
from agents import Agent, GuardrailFunctionOutput, ModelSettings, RunConfig, Runner, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from openai import AsyncOpenAI
from pydantic import BaseModel

agents.set_tracing_disabled(True)
look_up_order, search_policy = function_tool(shop.look_up_order), function_tool(shop.search_policy)


class Screening(BaseModel):
    on_topic: bool


async def run(shape, api, stream, order):
    kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
    model = kind(shop.MODEL, AsyncOpenAI())

    async def ask(agent, text, **options):
        if not stream:
            return await Runner.run(agent, text, **options)
        result = Runner.run_streamed(agent, text, **options)
        async for _ in result.stream_events():
            pass
        return result

    @agents.input_guardrail
    async def on_topic(context, agent, text):
        screen = Agent("Screen", instructions=shop.SCREEN, model=model, output_type=Screening)
        return GuardrailFunctionOutput(None, tripwire_triggered=not (await ask(screen, text)).final_output.on_topic)

    expert = Agent("Expert", instructions=shop.EXPERT, model=model, tools=[search_policy])
    ask_expert = expert.as_tool("ask_expert", "Ask the policy expert.", on_stream=(lambda _: None) if stream else None)
    agent = returns = Agent("Returns", instructions=shop.RETURNS, model=model, tools=[look_up_order, search_policy])
    desk = Agent("Desk", instructions=shop.FRONT_DESK, model=model, handoffs=[returns])
    text, options = shop.question(order), {}
    match shape:
        case "handoff":
            agent = desk
        case "nested_handoff":
            agent, options = desk, {"run_config": RunConfig(nest_handoff_history=True)}
        case "stripped_handoff":
            agent = desk.clone(handoffs=[handoff(returns, input_filter=remove_all_tools)])
        case "subagent":
            returns.tools = [look_up_order, ask_expert]
        case "guardrail":
            returns.input_guardrails = [on_topic]
        case "previous_response_id":
            options = {"auto_previous_response_id": True}
        case "story":
            returns.tools = [look_up_order, ask_expert]
            returns.model_settings = ModelSettings(parallel_tool_calls=False)
            agent = desk.clone(input_guardrails=[on_topic])
            summariser = Agent("Summariser", instructions=shop.SUMMARISE, model=model)
            summary = (await ask(summariser, shop.earlier_chat(order))).final_output
            text = [{"role": "user", "content": content} for content in (f"Earlier: {summary}", text)]
    return (await ask(agent, text, **options)).final_output
