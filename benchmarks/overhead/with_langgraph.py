from collections.abc import Callable
from itertools import count
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from same_names import add_one


def tool_run(steps: int) -> Callable[[], Any]:
    numbers = count()

    def reply(state: MessagesState) -> dict[str, Any]:
        number = int(state["messages"][-1].content) if (step := next(numbers)) else 0
        call = {"name": "add_one", "args": {"number": number}, "id": f"call_{step}"}
        return {"messages": [AIMessage("", tool_calls=[call]) if step < steps else AIMessage(str(number))]}

    graph = StateGraph(MessagesState).add_node("model", reply).add_node("tools", ToolNode([add_one]))
    agent = (
        graph.add_edge(START, "model")
        .add_conditional_edges("model", tools_condition)
        .add_edge("tools", "model")
        .compile()
    )
    return lambda: agent.invoke({"messages": ["Count."]}, {"recursion_limit": 2 * steps + 9})["messages"][-1].content
