"""LangGraph over MCP. The graph is interrupted once for each plan, and the user answers it."""

import demo
import langsmith
from fastmcp.client.transports import StreamableHttpTransport
from langchain.mcp import MCPAdapter
from langchain.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from toolcell_client import AsyncClient, describe


def waiting(state: MessagesState) -> ToolMessage | None:
    answers = (each for each in state["messages"] if getattr(each, "artifact", None))
    return next((a for a in answers if "approval_id" in a.artifact["structured_content"]), None)


def make_graph(host: AsyncClient, model, tools: list):
    [management] = [tool for tool in tools if tool.name == "toolcell"]

    async def think(state: MessagesState):
        return {"messages": await model.bind_tools(tools).ainvoke(state["messages"])}

    # A node runs again from its start after an interrupt, so it asks about just one approval.
    async def approve(state: MessagesState):
        pending = waiting(state)
        resume = await host.ask_user(
            pending.artifact["structured_content"],
            lambda approval: interrupt(describe(approval)),
            user=demo.USER,
        )
        call = {"type": "tool_call", "name": "toolcell", "id": pending.tool_call_id, "args": resume}
        answer = await management.ainvoke(call)
        return {"messages": answer.model_copy(update={"id": pending.id, "name": pending.name})}

    graph = StateGraph(MessagesState)
    graph.add_node(think).add_node("tools", ToolNode(tools)).add_node(approve)
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    for node in ("tools", "approve"):
        graph.add_conditional_edges(node, lambda state: "approve" if waiting(state) else "think")
    return graph.compile(InMemorySaver())


async def chat(host: AsyncClient, model, prompt: str) -> str:
    async with host.session(trusted_text=prompt, ask=True) as session:
        toolcell = MCPAdapter(StreamableHttpTransport(session.mcp_url, session.headers))
        graph = make_graph(host, model, await toolcell.list_tools())
        thread = {"configurable": {"thread_id": "1"}}
        state = await graph.ainvoke({"messages": prompt}, thread)
        while "__interrupt__" in state:
            decision = await demo.ask(state["__interrupt__"][0].value)
            state = await graph.ainvoke(Command(resume=decision), thread)
        return state["messages"][-1].text


class Scripted:
    def bind_tools(self, tools: list) -> RunnableLambda:
        return RunnableLambda(self.respond)

    def respond(self, messages: list) -> AIMessage:
        answer = messages[-1].text if len(messages) > 1 else None
        if arguments := demo.model_call(answer):
            call = {"name": "toolcell", "args": arguments, "id": f"call-{len(messages)}"}
            return AIMessage("", tool_calls=[call])
        return AIMessage(demo.model_summary(answer))


if __name__ == "__main__":
    langsmith.configure(enabled=False)
    demo.run(chat, Scripted())
