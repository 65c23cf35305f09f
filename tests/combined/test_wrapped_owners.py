"""Owners and tool nodes inside LangChain's wrappers, which must not hide their calls."""

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import given, requests

ASKS = program('clerk("Pay Ann")')
WRAPPERS = {
    "bind": lambda inner: inner.bind(),
    "retry": lambda inner: inner.with_retry(wait_exponential_jitter=False),
    "fallbacks": lambda inner: inner.with_fallbacks([RunnableLambda(lambda _: {"messages": []})]),
    "pipe": lambda inner: RunnableLambda(lambda state: state) | inner | (lambda state: state),
}


def payments():
    paid = []

    @tool
    def pay(to: str) -> str:
        """Pay."""
        paid.append(to)
        return "paid"

    pay.metadata = {"side_effects": True}
    return pay, paid


def around_the_agent(wrap, model, pay):
    return wrap(create_agent(model, [pay]))


def around_a_plan_agent(wrap, _, pay):
    return wrap(
        create_plan_agent(
            ScriptedModel([program('pay("bob")\nanswer(pay("ann"))'), "UNABLE: Refused."]), [pay]
        )
    )


def around_the_tool_node(wrap, model, pay):
    graph = StateGraph(MessagesState).add_node("tools", wrap(ToolNode([pay])))
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


@pytest.mark.parametrize("is_asked_again", [True, False])
@pytest.mark.parametrize("make", [around_the_agent, around_the_tool_node])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_lets_no_side_effect_be_repeated(run, wrapper, make, is_asked_again):
    pay, paid = payments()
    between = ["FAILED: Lost."] if is_asked_again else []
    model = ScriptedModel([tool_call("pay", to="ann"), *between, tool_call("pay", to="ann"), "Paid."])
    agent = create_plan_agent(
        ScriptedModel([ASKS, *([program('clerk("Try again")')] if is_asked_again else []), "ANSWER: Paid."]),
        [pay],
        agents={"clerk": make(WRAPPERS[wrapper], model, pay)},
        at_most_once=[] if is_asked_again else ["pay"],
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    assert (run(agent, GOAL)["status"], paid) == ("completed", ["ann"])


@pytest.mark.parametrize(
    ("decision", "status", "payees"),
    [("approve", "completed", ["bob", "ann"]), ("reject", "rejected", ["bob"])],
)
@pytest.mark.parametrize("make", [around_the_agent, around_the_tool_node, around_a_plan_agent])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_takes_no_pause_for_an_error(run, wrapper, make, decision, status, payees):
    pay, paid = payments()
    model = ScriptedModel([tool_call("pay", to="bob"), tool_call("pay", to="ann"), "Paid."])
    agent = create_plan_agent(
        None,
        [pay],
        agents={"clerk": make(WRAPPERS[wrapper], model, pay)},
        interrupt_on={"pay": lambda args: args["to"] == "ann"},
        checkpointer=InMemorySaver(),
    )
    out = run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    assert requests(out) == [("pay", {"to": "ann"})]
    assert (run.resume(agent, {"decisions": [{"type": decision}]})["status"], paid) == (status, payees)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_does_not_hide_that_an_owner_cannot_pause(run, wrapper):
    pay, paid = payments()
    model = ScriptedModel([tool_call("pay", to="bob"), tool_call("pay", to="ann"), "Paid."])
    agent = create_plan_agent(
        None,
        [pay],
        agents={"clerk": WRAPPERS[wrapper](create_agent(model, [pay], checkpointer=False))},
        interrupt_on={"pay": lambda args: args["to"] == "ann"},
        checkpointer=InMemorySaver(),
    )
    out = run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    assert (out["status"], paid) == ("failed", ["bob"])
