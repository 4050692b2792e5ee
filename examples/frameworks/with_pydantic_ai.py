"""pydantic-ai over MCP. The user approves each plan once, and the model never sees the wait."""

import demo
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import FunctionModel
from toolcell_client import AsyncClient


async def chat(host: AsyncClient, model, prompt: str) -> str:
    async def call_with_approval(context, call_tool, name, arguments):
        result = await call_tool(name, arguments)
        while resume := await host.ask_user(
            getattr(result, "return_value", result), demo.confirm, user=demo.USER
        ):
            result = await call_tool("toolcell", resume)
        return result

    async with host.session(trusted_text=prompt, ask=True) as session:
        toolcell = MCPToolset(
            session.mcp_url, headers=session.headers, process_tool_call=call_with_approval
        )
        return (await Agent(model, toolsets=[toolcell]).run(prompt)).output


def scripted(messages, info) -> ModelResponse:
    answer = messages[-1].parts[0].content if len(messages) > 1 else None
    if arguments := demo.model_call(answer):
        return ModelResponse([ToolCallPart("toolcell", arguments)])
    return ModelResponse([TextPart(demo.model_summary(answer))])


if __name__ == "__main__":
    demo.run(chat, FunctionModel(scripted))
