"""The OpenAI Agents SDK over MCP. The user approves each plan once, within the tool call."""

import demo
from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from toolcell_client import AsyncClient


async def chat(host: AsyncClient, model, prompt: str) -> str:
    class WithApproval(MCPServerStreamableHttp):
        async def call_tool(self, tool_name, arguments, meta=None):
            result = await super().call_tool(tool_name, arguments, meta)
            while resume := await host.ask_user(
                result.structured_content, demo.confirm, user=demo.USER
            ):
                result = await super().call_tool("toolcell", resume, meta)
            return result

    async with host.session(trusted_text=prompt, ask=True) as session:
        # This SDK gives up on a request after 5 s, so a longer call must go to the background.
        headers = session.headers | {"Prefer": "wait=4"}
        async with WithApproval({"url": session.mcp_url, "headers": headers}) as toolcell:
            agent = Agent("Support", model=model, mcp_servers=[toolcell])
            return (await Runner.run(agent, prompt)).final_output


def scripted(call) -> list:
    last = call.input[-1]
    answer = last["output"][0]["text"] if "output" in last else None
    if arguments := demo.model_call(answer):
        return [function_call("toolcell", arguments, call_id=f"call-{len(call.input)}")]
    return [assistant_message(demo.model_summary(answer))]


if __name__ == "__main__":
    set_tracing_disabled(True)
    demo.run(chat, ScriptedModel([ModelStep.respond(scripted)] * 10))
