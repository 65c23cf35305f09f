"""A support desk, written for LangChain's `create_agent`. It runs on Planloom because of one import.

Put `from langchain.agents import create_agent` in place of Planloom's, and it is a LangChain app again.

    python examples/support_agent.py openai:gpt-5 "Refund order 7, and confirm to ann@example.com"
"""

import operator
import sys
from dataclasses import dataclass
from typing import Annotated, Any

from langchain.agents.middleware import (
    AgentState,
    HumanInTheLoopMiddleware,
    ModelRequest,
    PIIMiddleware,
    dynamic_prompt,
)
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import create_agent

ORDERS = {7: {"item": "kettle", "price": 40}, 8: {"item": "toaster", "price": 25}}


class DeskState(AgentState[Any]):
    refunded: Annotated[list[int], operator.add]


@dataclass
class Customer:
    name: str


@tool
def find_order(number: int) -> dict[str, Any]:
    """Look up an order's item and price."""
    return ORDERS[number]


@tool
def refund(number: int, amount: int, runtime: ToolRuntime[Customer]) -> Command[Any]:
    """Pay an order back."""
    done = ToolMessage(f"Refunded {amount} for order {number}.", tool_call_id=runtime.tool_call_id)
    return Command(update={"refunded": [number], "messages": [done]})


@dynamic_prompt
def greeting(request: ModelRequest[Customer]) -> str:
    return f"You work at a support desk. The customer is {request.runtime.context.name}."


def build(model: Any) -> Any:
    middleware: list[Any] = [greeting, PIIMiddleware("email"), HumanInTheLoopMiddleware({"refund": True})]
    return create_agent(
        model,
        [find_order, refund],
        middleware=middleware,
        state_schema=DeskState,
        context_schema=Customer,
        checkpointer=InMemorySaver(),
    )


def serve(model: Any, request: str) -> None:
    agent, config, customer = build(model), {"configurable": {"thread_id": "desk"}}, Customer("Ann")
    out = agent.invoke({"messages": [("user", request)]}, config, context=customer)
    while "__interrupt__" in out:
        actions = out["__interrupt__"][0].value["action_requests"]
        answers = [input(f"{action['description']}\nApprove? [y/n] ") for action in actions]
        decisions = [{"type": "approve" if answer == "y" else "reject"} for answer in answers]
        out = agent.invoke(Command(resume={"decisions": decisions}), config, context=customer)
    print(out["messages"][-1].text)
    print("Refunded orders:", out["refunded"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    serve(*sys.argv[1:])
