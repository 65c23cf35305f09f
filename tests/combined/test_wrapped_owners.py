"""Owners and tool nodes inside LangChain's wrappers, which must not hide their calls."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import given, requests, results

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


def around_the_agent(wrap, model, *tools):
    return wrap(create_agent(model, tools))


def around_a_plan_agent(wrap, _, pay):
    return wrap(
        create_plan_agent(
            ScriptedModel([program('pay("bob")\nanswer(pay("ann"))'), "UNABLE: Refused."]), [pay]
        )
    )


def around_the_tool_node(wrap, model, *tools):
    graph = StateGraph(MessagesState).add_node("tools", wrap(ToolNode(tools)))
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


@pytest.mark.parametrize(
    "again",
    [
        lambda inner: inner.with_retry(wait_exponential_jitter=False),
        lambda inner: inner.with_fallbacks([inner, inner]),
    ],
    ids=["retry", "fallbacks"],
)
def test_an_owners_own_next_try_gets_the_side_effects_of_the_failed_ones(run, again):
    pay, paid = payments()
    errors = [ValueError("503"), ValueError("503")]

    def pays_twice(call):
        results = [message.text for message in call.messages if message.type == "tool"]
        if results and errors:
            raise errors.pop()
        return ", ".join(results) if len(results) == 2 else tool_call("pay", to="ann")

    clerk = again(create_agent(ScriptedModel(pays_twice), [pay]))
    agent = create_plan_agent(None, [], agents={"clerk": clerk})
    [task] = run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))["tasks_context"]["tasks"]
    assert (task["result"], paid) == ("paid, paid", ["ann", "ann"])


def pays_bob_and_ann(call):
    return [tool_call("pay", to="bob"), tool_call("pay", to="ann"), "Paid."][len(call.messages) // 2]


def asking_about_ann(clerk, pay):
    return create_plan_agent(
        None,
        [pay],
        agents={"clerk": clerk},
        interrupt_on={"pay": lambda args: args["to"] == "ann"},
        checkpointer=InMemorySaver(),
    )


def test_a_fallback_gets_the_side_effects_from_before_a_pause(run):
    def down_at_the_end(call):
        if (reply := pays_bob_and_ann(call)) == "Paid.":
            raise ValueError("503")
        return reply

    pay, paid = payments()
    first, second = (create_agent(ScriptedModel(one), [pay]) for one in (down_at_the_end, pays_bob_and_ann))
    agent = asking_about_ann(first.with_fallbacks([second]), pay)
    run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (out["status"], paid) == ("completed", ["bob", "ann"])


def test_a_subgraph_that_cannot_resume_asks_nobody(run):
    pay, paid = payments()
    inner = create_agent(ScriptedModel(pays_bob_and_ann), [pay], checkpointer=False)
    clerk = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile()
    out = run(asking_about_ann(clerk, pay), given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    assert (out["status"], paid) == ("failed", ["bob"])


@pytest.mark.parametrize("is_in_a_function", [False, True])
def test_a_wrapped_owner_that_saves_nothing_gets_the_answer_to_its_own_question(run, is_in_a_function):
    asks = StateGraph(MessagesState).add_node("ask", lambda _: {"messages": [AIMessage(interrupt("Who?"))]})
    graph = asks.add_edge(START, "ask").compile(checkpointer=False)
    clerk = RunnableLambda(graph.invoke, graph.ainvoke) if is_in_a_function else WRAPPERS["pipe"](graph)
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    run(agent, given({"id": "job", "owner": "clerk", "description": "Find out"}))
    assert results(run.resume(agent, "Ann")) == {"job": "Ann"}


@pytest.mark.parametrize("other", ["function", "unsaved graph"])
def test_an_answer_to_a_later_try_approves_no_call_of_the_first(run, other):
    errors = [ValueError("503")]

    def down_once(call):
        if errors:
            raise errors.pop()
        return tool_call("pay", to="ann") if len(call.messages) == 1 else "Paid."

    pay, paid = payments()
    asks = HumanInTheLoopMiddleware({"pay": True})
    second = create_agent(ScriptedModel([tool_call("pay", to="bob")]), [pay], middleware=[asks])
    unused = create_agent(ScriptedModel([]), [], checkpointer=False)
    agents = {
        "clerk": create_agent(ScriptedModel(down_once), [pay]).with_fallbacks([second]),
        "other": RunnableLambda(unused.invoke) if other == "function" else unused,
    }
    agent = create_plan_agent(
        None, [pay], agents=agents, interrupt_on={"pay": True}, checkpointer=InMemorySaver()
    )
    out = run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    assert requests(out) == [("pay", {"to": "bob"})]
    out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (paid, requests(out)) == ([], [("pay", {"to": "ann"})])


def as_a_node(inner):
    return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile()


@pytest.mark.parametrize("is_a_node", [False, True])
@pytest.mark.parametrize("fails_after", [0, 1, 2])
@pytest.mark.parametrize("wrapper", ["retry", "fallbacks"])
def test_an_owners_tries_share_their_side_effects_across_a_pause(run, wrapper, fails_after, is_a_node):
    """A resume goes back to the first try, though a later one asked."""
    errors = [ValueError("503")]

    def down_once(call):
        if len(call.messages) // 2 == fails_after and errors:
            raise errors.pop()
        return pays_bob_and_ann(call)

    pay, paid = payments()
    inner = create_agent(ScriptedModel(down_once), [pay])
    clerk = WRAPPERS["retry"](inner) if wrapper == "retry" else inner.with_fallbacks([inner])
    agent = asking_about_ann(as_a_node(clerk) if is_a_node else clerk, pay)
    out = run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    for _ in range(2):
        if "__interrupt__" in out:
            out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (out["status"], paid) == ("completed", ["bob", "ann"])


def test_a_fallback_that_resumes_makes_an_equal_second_call(run):
    def down_after_bob(call):
        if len(call.messages) > 1:
            raise ValueError("503")
        return tool_call("pay", to="bob")

    pay, paid = payments()
    second = ScriptedModel([*(tool_call("pay", to=to) for to in ("bob", "ann", "bob")), "Paid."])
    clerk = create_agent(ScriptedModel(down_after_bob), [pay]).with_fallbacks([create_agent(second, [pay])])
    agent = asking_about_ann(clerk, pay)
    run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (out["status"], paid) == ("completed", ["bob", "ann", "bob"])


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("make", [around_the_agent, around_the_tool_node])
@pytest.mark.parametrize("wrapper", ["retry", "fallbacks"])
def test_an_owners_next_try_waits_for_a_side_effect_beside_the_error(wrapper, make, is_saved):
    paid, started, errors = [], asyncio.Event(), [ValueError("503")]

    @tool
    async def pay(to: str) -> str:
        """Pay."""
        paid.append(to)
        started.set()
        await asyncio.sleep(0.3)  # Only a next try that does not wait is affected by how long this is.
        return "paid"

    @tool
    async def look() -> str:
        """Look."""
        await started.wait()
        if errors:
            raise errors.pop()
        return "seen"

    def both(call):
        calls = [{"name": "pay", "args": {"to": "ann"}, "id": "1"}, {"name": "look", "args": {}, "id": "2"}]
        return AIMessage("", tool_calls=calls) if len(call.messages) == 1 else "Paid."

    pay.metadata = {"side_effects": True}
    wrap = WRAPPERS["retry"] if wrapper == "retry" else lambda inner: inner.with_fallbacks([inner])
    clerk = make(wrap, ScriptedModel(both), pay, look)
    agent = create_plan_agent(
        None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver() if is_saved else None
    )
    job = given({"id": "job", "subject": "Pay", "owner": "clerk"})
    out = asyncio.run(agent.ainvoke(job, {"configurable": {"thread_id": "one"}}))
    assert (out["status"], paid) == ("completed", ["ann"])


def test_a_refusal_in_a_fallback_is_not_hidden_by_the_error_before_it(run):
    def down(_):
        raise ValueError("503")

    pay, paid = payments()
    first, second = (create_agent(ScriptedModel(one), [pay]) for one in (down, pays_bob_and_ann))
    agent = asking_about_ann(first.with_fallbacks([second]), pay)
    run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    out = run.resume(agent, {"decisions": [{"type": "reject"}]})
    assert (out["status"], paid) == ("rejected", ["bob"])
