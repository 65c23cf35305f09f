"""How the executor runs tasks: order, parallelism, failure, and what tools are given."""

import asyncio
import dataclasses
import threading
from typing import Annotated

import pytest
from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId, ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from planloom import AgentState, Limits, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import (
    SATISFIED,
    THREAD,
    TOOLS,
    WAIT,
    Spy,
    answer,
    call,
    echo,
    ending,
    given,
    plan,
    results,
    statuses,
    tasks,
)


def test_the_agent_is_a_plain_graph_of_five_nodes():
    agent = create_plan_agent(None, TOOLS)
    assert isinstance(agent, CompiledStateGraph)
    assert set(agent.get_graph().nodes) - {"__start__", "__end__"} == {
        "planner",
        "executor",
        "reviewer",
        "replanner",
        "summarizer",
    }


def test_a_given_plan_runs_with_no_model(run):
    out = run(
        create_plan_agent(None, TOOLS),
        given(call("a", "add", a=1, b=2), call("b", "multiply", a="${a}", b=4)),
    )
    assert results(out) == {"a": 3, "b": 12}
    assert (*ending(out), out["revisions"], out["usage"]["tool_calls"]) == ("completed", None, 0, 2)
    assert isinstance(out["messages"][-1], AIMessage)
    assert answer(out) == "- a (add): 3\n- b (multiply): 12"


def test_a_task_starts_when_its_own_inputs_exist_not_when_its_wave_ends(run):
    released = threading.Event()

    def slow():
        return released.wait(WAIT)

    def release():
        released.set()

    steps = given(
        call("slow", "slow"), call("quick", "echo"), call("next", "release") | {"blocked_by": ["quick"]}
    )
    assert results(run(create_plan_agent(None, [slow, echo, release]), steps))["slow"] is True


def test_sync_tools_fill_every_slot_whatever_the_callers_max_concurrency(run):
    barrier = threading.Barrier(32)

    def meet():
        return barrier.wait(WAIT)

    steps = given(*(call(f"t{n}", "meet") for n in range(32)))
    out = run(create_plan_agent(None, [meet]), steps, {"max_concurrency": 1})
    assert sorted(results(out).values()) == list(range(32))


def test_max_concurrency_holds_over_nested_tasks_and_one_slot_is_enough(run):
    busy, peak = [], []

    async def work():
        busy.append(1)
        peak.append(len(busy))
        await asyncio.sleep(0.001)
        busy.pop()

    nested = {"id": "n", "for_each": [1, 2, 3], "subtasks": [call("a", "work"), call("b", "work")]}
    out = run(create_plan_agent(None, [work], max_concurrency=1), given(nested, call("c", "work")))
    assert (out["status"], len(peak), max(peak)) == ("completed", 7, 1)


def test_waiting_tasks_start_longest_remaining_path_first():
    spy = Spy()
    chain = [call("c1", "echo", value="c1"), call("c2", "echo", value="c2") | {"blocked_by": ["c1"]}]
    steps = given(call("lone", "echo", value="lone"), *chain)
    asyncio.run(create_plan_agent(None, spy.tools, max_concurrency=1).ainvoke(steps))
    assert spy.calls[0] == ("echo", {"value": "c1"})


@pytest.mark.parametrize("review", ["end", "each"])
def test_a_failure_skips_its_dependents_while_other_branches_finish(run, review):
    steps = given(
        call("bad", "divide", a=1, b=0),
        call("child", "echo", value="${bad}"),
        call("grandchild", "echo", value="${child}"),
        call("good", "add", a=1, b=1),
        call("after", "echo", value="${good}"),
    )
    out = run(create_plan_agent(None, TOOLS, review=review), steps)
    assert statuses(out) == {
        "bad": "failed",
        "child": "skipped",
        "grandchild": "skipped",
        "good": "completed",
        "after": "completed",
    }
    assert (*ending(out), out["revisions"]) == ("partial", "task_failed", 0)
    assert "bad (divide) failed: ZeroDivisionError" in answer(out)
    assert "Not run: child, grandchild" in answer(out)


@pytest.mark.parametrize(
    "error", [SystemExit(2), StopIteration(), TimeoutError(), ExceptionGroup("g", [KeyError("k")])], ids=repr
)
def test_whatever_a_tool_raises_fails_only_its_task(run, error):
    def broken():
        raise error

    out = run(create_plan_agent(None, [broken, echo]), given(call("bad", "broken"), call("good", "echo")))
    assert statuses(out) == {"bad": "failed", "good": "completed"}
    assert tasks(out)["bad"]["error"]


def test_an_async_tool_that_is_cancelled_from_within_fails_only_its_task(run):
    async def broken():
        raise asyncio.CancelledError

    out = run(create_plan_agent(None, [broken, echo]), given(call("bad", "broken"), call("good", "echo")))
    assert statuses(out) == {"bad": "failed", "good": "completed"}


def test_every_kind_of_tool_runs_and_gives_its_own_value(run):
    async def fetch(n: int):
        return {"n": n}

    class Async(BaseTool):
        name: str = "only_async"
        description: str = "Async only."

        def _run(self):
            raise NotImplementedError

        async def _arun(self):
            return [1]

    @tool(response_format="content_and_artifact")
    def search():
        """Search."""
        return "2 hits", [{"url": "a"}, {"url": "b"}]

    @tool
    def with_id(call_id: Annotated[str, InjectedToolCallId]) -> dict:
        """Know the call."""
        return {"has_id": bool(call_id)}

    @tool
    def command(runtime: ToolRuntime):
        """Return a command."""
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id)]})

    old_style = Tool(name="shout", description="Shout.", func=str.upper)
    steps = given(
        call("fetch", "fetch", n="5"),
        call("async", "only_async"),
        call("search", "search"),
        call("id", "with_id"),
        call("command", "command"),
        call("shout", "shout", tool_input="hi"),
    )
    out = run(create_plan_agent(None, [fetch, Async(), search, with_id, command, old_style]), steps)
    assert results(out) == {
        "fetch": {"n": 5},
        "async": [1],
        "search": [{"url": "a"}, {"url": "b"}],
        "id": {"has_id": True},
        "command": "noted",
        "shout": "HI",
    }


def test_an_error_that_a_tool_turns_into_a_result_is_still_a_failure(run):
    @tool
    def handled():
        """Fail politely."""
        raise ToolException("no such user")

    @tool
    def message():
        """Report an error."""
        return ToolMessage("quota passed", tool_call_id="x", status="error")

    handled.handle_tool_error = True
    out = run(create_plan_agent(None, [handled, message]), given(call("a", "handled"), call("b", "message")))
    assert [task["error"] for task in tasks(out).values()] == ["no such user", "quota passed"]
    assert ending(out) == ("failed", "task_failed")


def test_an_error_reply_in_a_list_of_one_is_a_failure(run):
    def pay(runtime: ToolRuntime):
        """Pay."""
        return [ToolMessage("declined", tool_call_id=runtime.tool_call_id, status="error")]

    out = run(create_plan_agent(None, [pay]), given(call("a", "pay")))
    assert (tasks(out)["a"]["error"], ending(out)) == ("declined", ("failed", "task_failed"))


def test_runtime_state_and_store_are_injected(run):
    @dataclasses.dataclass
    class Context:
        user: str

    def by_runtime(runtime: ToolRuntime[Context]):
        runtime.store.put(("notes",), "key", {"by": runtime.context.user})
        return [
            runtime.config["configurable"]["thread_id"],
            runtime.state["tasks_context"]["tasks"][0]["result"],
        ]

    async def by_marker(
        inputs: Annotated[dict, InjectedState("inputs")], store: Annotated[object, InjectedStore()]
    ):
        return [inputs, (await store.aget(("notes",), "key")).value]

    agent = create_plan_agent(
        None, [echo, by_runtime, by_marker], store=InMemoryStore(), context_schema=Context
    )
    steps = [{"tool": "echo", "args": {"value": 7}}, {"tool": "by_runtime"}, {"tool": "by_marker"}]
    out = run(agent, given(*steps) | {"inputs": {"role": "user"}}, context=Context("tester"))
    assert results(out) == {"t1": 7, "t2": ["thread", 7], "t3": [{"role": "user"}, {"by": "tester"}]}


def test_a_plan_cannot_supply_an_injected_argument():
    def whoami(state: Annotated[dict, InjectedState]):
        return state

    with pytest.raises(ValueError, match="unknown argument 'state'"):
        create_plan_agent(None, [whoami]).invoke(given(call("t", "whoami", state={})))


def test_progress_and_tools_own_events_stream_while_the_batch_runs():
    heard = threading.Event()

    def waits(runtime: ToolRuntime):
        runtime.stream_writer("by runtime")
        get_stream_writer()("by function")
        return heard.wait(WAIT)

    agent = create_plan_agent(None, [waits], checkpointer=InMemorySaver())
    events = []
    for event in agent.stream(given(call("t", "waits")), THREAD, stream_mode="custom"):
        events.append(event if isinstance(event, str) else (event["event"], event.get("status")))
        if event == "by function":
            heard.set()
    assert events == [
        ("plan", None),
        ("task", "in_progress"),
        "by runtime",
        "by function",
        ("task", "completed"),
    ]
    assert results(agent.get_state(THREAD).values) == {"t": True}


def test_tasks_that_the_end_of_a_turn_closes_are_reported(run):
    agent = create_plan_agent(None, TOOLS, limits=Limits(max_tool_calls=1), checkpointer=InMemorySaver())
    tasks = [call("a", "add", a=1, b=2), call("b", "add", a="${a}", b=2), call("c", "add", a="${b}", b=2)]
    events = run.stream(agent, given(*tasks), stream_mode="custom")
    last = {event["id"]: event["status"] for event in events if event["event"] == "task"}
    assert last == {"a": "completed", "b": "skipped", "c": "skipped"}


@pytest.mark.parametrize("subgraphs", [False, True])
def test_only_the_summarizers_tokens_are_streamed_and_they_are_the_answer(run, subgraphs):
    steps = plan({"id": "think", "description": "Think", "tools": []}, call("bad", "fail"))
    model = ScriptedModel([steps, "a thought", SATISFIED, "Half of it worked."])
    agent = create_plan_agent(model, TOOLS, checkpointer=InMemorySaver())
    chunks = run.stream(agent, {"messages": "Go"}, stream_mode="messages", subgraphs=subgraphs)
    chunks = [chunk[1] for chunk in chunks] if subgraphs else chunks
    assert {metadata["langgraph_node"] for _, metadata in chunks} == {"summarizer"}
    streamed = "".join(message.text for message, _ in chunks)
    assert streamed == answer(agent.get_state(THREAD).values)
    assert streamed.startswith("Half of it worked.\n\nThe run is only partly done")


def test_stream_and_invoke_agree(run):
    agent = create_plan_agent(None, TOOLS)
    steps = given(call("a", "add", a=1, b=2), call("b", "fail"))
    last, out = run.stream(agent, steps, stream_mode="values")[-1], run(agent, steps)
    assert (results(last), ending(last), answer(last)) == (results(out), ending(out), answer(out))
    updates = run.stream(agent, steps, stream_mode="updates")
    assert [next(iter(update)) for update in updates] == ["planner", "executor", "reviewer", "summarizer"]


def test_sync_invoke_works_with_async_tools_inside_a_running_loop():
    async def fetch():
        return 1

    async def notebook_cell():
        return create_plan_agent(None, [fetch]).invoke(given(call("t", "fetch")))

    assert results(asyncio.run(notebook_cell())) == {"t": 1}


def test_a_chain_longer_than_a_batch_runs_to_its_end():
    chain = [
        call("t0", "add", a=0, b=1),
        *(call(f"t{n}", "add", a=f"${{t{n - 1}}}", b=1) for n in range(1, 2600)),
    ]
    out = create_plan_agent(None, TOOLS).invoke(given(*reversed(chain)))
    assert (out["status"], results(out)["t2599"]) == ("completed", 2600)


def test_an_agent_can_decline_its_parents_checkpointer(run):
    parent = StateGraph(AgentState).add_node("agent", create_plan_agent(None, TOOLS, checkpointer=False))
    graph = parent.set_entry_point("agent").compile(checkpointer=InMemorySaver())
    assert results(run(graph, given(call("t", "add", a=1, b=1)))) == {"t": 2}


def test_a_sync_tool_class_fills_every_slot_and_is_never_called_twice(run):
    barrier, calls = threading.Barrier(32), []

    class Meets(BaseTool):
        name: str = "meet"
        description: str = "Wait for the others, then give up."

        def _run(self):
            calls.append(barrier.wait(WAIT))
            raise NotImplementedError("the second half")

    out = run(create_plan_agent(None, [Meets()]), given(*(call(f"t{n}", "meet") for n in range(32))))
    assert (out["status"], sorted(calls)) == ("failed", list(range(32)))


def test_an_async_tool_that_exits_fails_only_its_own_task(run):
    async def leave():
        raise SystemExit(2)

    out = run(create_plan_agent(None, [leave, *TOOLS]), given(call("a", "leave"), call("b", "echo", value=1)))
    assert (tasks(out)["a"]["error"], results(out)) == ("SystemExit: 2", {"b": 1})


def test_a_tool_class_that_exits_does_not_hang_a_sync_run():
    class Leave(BaseTool):
        name: str = "leave"
        description: str = "Exit."

        def _run(self):
            raise NotImplementedError

        async def _arun(self):
            raise SystemExit(2)

    out = create_plan_agent(None, [Leave()]).invoke(given(call("a", "leave")))
    assert tasks(out)["a"]["error"] == "SystemExit: 2"
