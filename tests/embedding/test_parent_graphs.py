"""The agent as a node of someone else's graph. The models are scripted."""

import threading
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Any

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel

from planloom import (
    AgentState,
    InputError,
    Limits,
    Plan,
    PlanError,
    Task,
    TaskContext,
    Template,
    TemplatePlanner,
    create_plan_agent,
)
from planloom.testing import ScriptedModel
from tests.embedding.models import arithmetic
from tests.support.harness import THREAD, TOOLS, WAIT, Spy, answer, call, given, requests, results, tasks


class WithStatus(MessagesState):
    status: str
    stop_reason: str | None


class Whole(AgentState):
    customer: str


class PydanticState(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages] = []
    status: str | None = None
    tasks_context: dict[str, Any] | None = None
    customer: str = "made-up"


@dataclass
class DataclassState:
    messages: Annotated[list[AnyMessage], add_messages] = field(default_factory=list)
    status: str | None = None


STATES = [MessagesState, Whole, PydanticState, DataclassState]


def worker(*answers, tools=TOOLS, **options):
    return create_plan_agent(tools=tools, **arithmetic(*answers), **options)


def parent(state, **agents):
    graph = StateGraph(state)
    for name, agent in agents.items():
        graph.add_node(name, agent).add_edge(START, name)
    return graph.compile(InMemorySaver())


def ask(text):
    return {"messages": [("user", text)]}


def said(out):
    return [message.text for message in out["messages"]]


@pytest.mark.parametrize(
    ("state", "own_memory"), [*((state, None) for state in STATES), (MessagesState, True)]
)
def test_each_turn_adds_one_answer_and_keeps_its_own_status(run, state, own_memory):
    spy = Spy()
    app = parent(
        state, agent=worker("Five.", "No luck.", "Five again.", tools=spy.tools, checkpointer=own_memory)
    )
    outs = [run(app, ask(text)) for text in ("add 2 3", "divide 1 0", "add 2 3")]
    assert [message.type for message in outs[-1]["messages"]] == ["human", "ai"] * 3
    assert said(outs[-1])[1::4] == ["Five.", "Five again."]
    assert "t1 (divide) failed" in answer(outs[1])
    assert spy.names == ["add", "echo", "divide", "add", "echo"]
    if state is not MessagesState:
        assert [out["status"] for out in outs] == ["completed", "failed", "completed"]


@pytest.mark.parametrize("state", [Whole, PydanticState])
@pytest.mark.parametrize("own_memory", [None, True])
def test_a_parent_that_shares_the_tasks_keeps_every_turns(run, state, own_memory):
    app = parent(state, agent=worker(checkpointer=own_memory))
    for number in range(3):
        out = run(app, ask(f"add {number} 0") | {"customer": "kept"})
    assert results(out) == {"t1_turn1": 0, "t2_turn1": 0, "t1_turn2": 1, "t2_turn2": 1, "t1": 2, "t2": 2}
    assert {name: task["blocked_by"] for name, task in tasks(out).items() if task["blocked_by"]} == {
        "t2_turn1": ["t1_turn1"],
        "t2_turn2": ["t1_turn2"],
        "t2": ["t1"],
    }
    assert out["customer"] == "kept"


def desk(state, **agents):
    """A parent that gives each request to the agent that it names."""
    graph = StateGraph(state)
    for name, agent in agents.items():
        graph.add_node(name, agent)
    graph.add_conditional_edges(START, lambda now: dict(now)["messages"][-1].text, list(agents))
    return graph.compile(InMemorySaver(), store=InMemoryStore())


def planning(*plans, tools=TOOLS, **options):
    """An agent with a memory of its own, which makes these plans in turn."""
    model = ScriptedModel(lambda _: "ANSWER: Done.", planner=plans)
    return create_plan_agent(model, tools, checkpointer=True, **options), model


@pytest.mark.parametrize("state", [Whole, PydanticState])
def test_another_agents_task_of_the_same_id_and_turn_hides_no_unknown_outcome(run, state):
    def pay(amount: int):
        """Pay."""
        raise TimeoutError

    payer, model = planning(
        "```python\nresult = pay(5)\n```", "ANSWER: Check first.", tools=[pay], at_most_once=["pay"]
    )
    app = desk(state, payer=payer, other=planning("```python\nresult = echo(1)\n```")[0])
    assert requests(run(app, ask("payer")))[0][0] == "unknown_outcome"
    run(app, ask("other"))
    out = run(app, ask("payer"))
    assert "its outcome is unknown" in model.calls[-1].text
    assert {task["tool"]: task["status"] for task in tasks(out).values()} == {
        "pay": "failed",
        "echo": "completed",
    }


@pytest.mark.parametrize("state", [Whole, PydanticState])
def test_agents_that_take_turns_list_each_call_once(run, state):
    odd, even = (planning(*([call("t1", "echo", value=n)] for n in (m, m + 2)))[0] for m in (1, 2))
    app = desk(state, odd=odd, even=even)
    for name in ("odd", "even", "odd", "even"):
        out = run(app, ask(name))
    assert results(out) == {"t1_turn1": 1, "t1_turn2": 2, "t1_turn3": 3, "t1": 4}


@pytest.mark.parametrize("state", [Whole, PydanticState])
def test_a_turn_that_never_ended_leaves_each_call_listed_once(run, state):
    agent, _ = planning(
        [call("t1", "echo", value=1)],
        [call("t1", "echo", value=2), call("t2", "add", a="${t1}", b=1)],
        [call("t3", "echo", value=3)],
        interrupt_on={"add": True},
    )
    app = parent(state, agent=agent)
    for text in ("one", "two", "three"):
        out = run(app, ask(text))
    assert results(out) == {"t1": 1, "t1_turn2": 2, "t3": 3}
    assert tasks(out)["t2"]["blocked_by"] == ["t1_turn2"]


@pytest.mark.parametrize("state", [Whole, PydanticState])
def test_a_failure_that_is_handed_back_as_completed_is_gone(run, state):
    app = parent(state, agent=create_plan_agent(None, TOOLS, checkpointer=True))
    failure = tasks(run(app, given(call("t1", "divide", a=1, b=0))))["t1"]
    mended = failure | {"status": "completed", "result": 7, "error": None}
    out = run(app, given(mended, call("t2", "echo", value="${t1}")))
    assert {name: task["result"] for name, task in tasks(out).items()} == {"t1": 7, "t2": 7}


@pytest.mark.parametrize("state", [Whole, PydanticState])
def test_earlier_turns_that_the_parent_hands_back_do_not_count_towards_max_tasks(run, state):
    app = parent(state, agent=worker(limits=Limits(max_tasks=2)))
    assert [run(app, ask(f"add {number} 0"))["status"] for number in range(4)] == ["completed"] * 4


def test_a_node_before_the_agent_writes_its_plan_anew_each_turn(run):
    def write(state):
        return given(call("t1", "echo", value=state["customer"]) | {"status": "pending"})

    graph = StateGraph(Whole).add_sequence([("write", write), ("agent", create_plan_agent(None, TOOLS))])
    app = graph.add_edge(START, "write").compile(InMemorySaver())
    assert [results(run(app, {"customer": name}))["t1"] for name in ("first", "second")] == [
        "first",
        "second",
    ]


@pytest.mark.parametrize("own_memory", [None, True])
def test_a_plan_in_the_parents_input_runs_on_every_turn(run, own_memory):
    app = parent(Whole, agent=create_plan_agent(None, TOOLS, checkpointer=own_memory))
    outs = [run(app, given(call("t1", "echo", value=value))) for value in ("first", "second")]
    assert list(map(results, outs)) == [{"t1": "first"}, {"t1_turn1": "first", "t1": "second"}]


@pytest.mark.parametrize("state", STATES)
def test_approvals_pass_up_and_down(run, state):
    spy = Spy()
    app = parent(state, agent=worker("Five.", tools=spy.tools, interrupt_on={"echo": True}))
    assert requests(run(app, ask("add 2 3"))) == [("echo", {"value": 5})]
    assert said(run.resume(app, {"decisions": [{"type": "approve"}]})) == ["add 2 3", "Five."]
    assert spy.names == ["add", "echo"]


def test_a_refusal_reaches_the_parent(run):
    spy = Spy()
    app = parent(WithStatus, agent=worker(tools=spy.tools, approve_plan=True))
    run(app, ask("add 2 3"))
    assert (run.resume(app, False)["status"], spy.calls) == ("rejected", [])


def test_a_tools_own_interrupt_passes_up(run):
    def echo(value):
        return interrupt(f"Is {value} right?")

    spy = Spy(TOOLS[0], echo)
    app = parent(Whole, agent=worker(tools=spy.tools))
    assert [pause.value for pause in run(app, ask("add 2 3"))["__interrupt__"]] == ["Is 5.0 right?"]
    assert results(run.resume(app, "yes")) == {"t1": 5, "t2": "yes"}
    assert spy.names.count("add") == 1


def test_the_parents_context_reaches_the_tools(run):
    def whoami(runtime: ToolRuntime[dict]) -> str:
        return runtime.context["user"]

    app = parent(Whole, agent=create_plan_agent(None, [whoami]))
    assert results(run(app, given(call("t1", "whoami")), context={"user": "made-up"})) == {"t1": "made-up"}


def test_a_model_outage_reaches_the_caller_and_the_parent_resumes(run):
    spy = Spy()
    app = parent(MessagesState, agent=worker(ConnectionError("down"), "Five.", tools=spy.tools))
    with pytest.raises(ConnectionError):
        run(app, ask("add 2 3"))
    assert (said(run(app, None)), spy.names) == (["add 2 3", "Five."], ["add", "echo"])


@pytest.mark.parametrize("state", [MessagesState, Whole])
def test_two_agents_at_once_each_answer_and_a_failure_shows(run, state):
    both = threading.Barrier(2, timeout=WAIT)

    def adder(works):
        def add(a: float, b: float):
            both.wait()
            return (a + b) / works

        return [add, TOOLS[4]]

    app = parent(state, bad=worker(tools=adder(0), name="bad"), good=worker(tools=adder(1), name="good"))
    out = run(app, ask("add 2 3"))
    assert [message.name for message in out["messages"]] == [None, "bad", "good"]
    assert "ZeroDivisionError" in said(out)[1]
    assert out.get("status") == ("failed" if state is Whole else None)


def test_two_agents_at_once_pause_together_and_get_their_own_answers(run):
    spies = {"north": Spy(), "south": Spy()}
    app = parent(
        MessagesState, **{name: worker(tools=spy.tools, approve_plan=True) for name, spy in spies.items()}
    )
    run(app, ask("add 2 3"))
    waiting = app.get_state(THREAD).tasks
    out = run.resume(app, {task.interrupts[0].id: task.name == "north" for task in waiting})
    assert (spies["north"].names, spies["south"].names, len(out["messages"])) == (["add", "echo"], [], 3)


def test_two_agents_in_a_row_answer_the_same_request(run):
    graph = StateGraph(Whole).add_sequence([("first", worker("One.")), ("second", worker("Two."))])
    out = run(graph.add_edge(START, "first").compile(InMemorySaver()), ask("add 2 3"))
    assert (said(out), len(results(out))) == (["add 2 3", "One.", "Two."], 4)


@pytest.mark.parametrize("subgraphs", [True, False])
@pytest.mark.parametrize("request_", ["add 2 3", "divide 1 0"])
@pytest.mark.parametrize("answers", [(), ("Here is what came of it.",)])
def test_the_message_stream_carries_the_answer_once_and_nothing_else(run, subgraphs, request_, answers):
    app = parent(MessagesState, agent=worker(*answers))
    chunks = run.stream(app, ask(request_), stream_mode="messages", subgraphs=subgraphs)
    messages = [(chunk[1] if subgraphs else chunk)[0] for chunk in chunks]
    assert all(isinstance(message, AIMessage) for message in messages)
    assert "".join(message.text for message in messages) == answer(app.get_state(THREAD).values)
    assert (len(messages) > 5) == bool(subgraphs and answers)


def test_progress_events_reach_the_parent(run):
    chunks = run.stream(
        parent(MessagesState, agent=worker()), ask("add 2 3"), stream_mode="custom", subgraphs=True
    )
    done = [event["id"] for _, event in chunks if event.get("status") == "completed"]
    assert done == ["t1", "t2"]


def greeter(**options):
    template = Template("greet", [call("t1", "echo", value="${inputs.name}")], patterns="greet [{name}]")
    return create_plan_agent(None, TOOLS, planner=TemplatePlanner(template), **options)


def test_one_requests_slots_never_reach_the_next(run):
    app = parent(Whole, agent=greeter())
    assert [answer(run(app, ask(f"greet {name}"))) for name in ("Al", "Bo")] == ["Al", "Bo"]
    alone = greeter()
    assert answer(run(alone, run(alone, ask("greet Al")) | ask("greet Bo"))) == "Bo"


@pytest.mark.parametrize(("state", "own_memory"), [(Whole, None), (MessagesState, True)])
def test_a_missing_slot_is_filled_on_the_parents_next_turn(run, state, own_memory):
    app = parent(state, agent=greeter(checkpointer=own_memory))
    assert [answer(run(app, ask(text))) for text in ("greet", "Bo")] == ["What is the name?", "Bo"]


def test_a_plan_in_the_parents_input_inherits_nothing_from_the_last(run):
    app = parent(Whole, agent=create_plan_agent(None, TOOLS))
    run(app, given(call("a", "echo", value=1), call("b", "echo", value="${a}") | {"when": {"value": False}}))
    out = run(app, given(call("b", "echo", value=2), {"id": "a", "tool": "echo"}))
    assert results(out) == {"a_turn1": 1, "b": 2, "a": None}
    assert (tasks(out)["b_turn1"]["blocked_by"], tasks(out)["b"]["blocked_by"]) == (["a_turn1"], [])


def test_a_plain_key_in_the_parent_carries_a_whole_plan(run):
    whole = given(call("t1", "echo", value="${inputs.day}"), inputs={"day": "Monday"}, answer="It is ${t1}.")
    assert answer(run(parent(PydanticState, agent=create_plan_agent(None, TOOLS)), whole)) == "It is Monday."


@pytest.mark.parametrize("own_memory", [None, True])
@pytest.mark.parametrize(
    "plan",
    [
        {"program": "answer(add(4, 5))"},
        Plan(program="answer(add(4, 5))"),
        Plan([call("t1", "add", a=4, b="${inputs.b}")], answer="${t1}", inputs={"b": 5}),
        {"steps": [call("t1", "add", a=4, b=5)], "answer": "${t1}"},
        {"tasks": [{"tool": "add", "args": {"a": 4, "b": 5}}], "answer": "${t1}"},
        {
            "tasks": [call("b", "echo", value=5), {"tool": "add", "args": {"a": 4, "b": "${b}"}}],
            "answer": "${t1}",
        },
    ],
    ids=["program", "Plan of a program", "Plan of tasks", "other spelling", "no ids", "some ids"],
)
def test_a_shared_agent_state_runs_a_plan_in_any_form_once(run, plan, own_memory):
    spy = Spy()
    app = parent(Whole, agent=worker("Five.", "Two.", tools=spy.tools, checkpointer=own_memory))
    run(app, ask("add 2 3"))
    for _ in range(2):
        out = run(app, {"tasks_context": plan})
        assert (out["status"], float(answer(out))) == ("completed", 9)
    out = run(app, ask("add 1 1"))
    assert [args["a"] for name, args in spy.calls if name == "add"] == [2, 4, 4, 1]
    assert {task["turn"] for task in out["tasks_context"]["tasks"]} == {1, 2, 3, 4}
    assert app.get_state(THREAD).values["tasks_context"] == out["tasks_context"]


def test_a_program_that_is_written_into_the_agents_state_is_the_next_plan(run):
    spy = Spy()
    agent = worker("Five.", tools=spy.tools, checkpointer=InMemorySaver())
    run(agent, ask("add 2 3"))
    agent.update_state(THREAD, {"tasks_context": {"program": "answer(add(4, 5))"}})
    assert answer(run(agent, {})) == "9.0"
    assert [args["a"] for name, args in spy.calls if name == "add"] == [2, 4]


@pytest.mark.parametrize("own_memory", [None, True])
def test_a_whole_plan_replaces_the_parents_tasks_that_paused(run, own_memory):
    spy = Spy()
    agent = create_plan_agent(None, spy.tools, interrupt_on={"echo": True}, checkpointer=own_memory)
    app = parent(Whole, agent=agent)
    run(app, given(call("a", "add", a=1, b=2), call("b", "echo", value="${a}")))
    out = run(app, {"tasks_context": Plan(program="answer(add(4, 5))")})
    assert (out["status"], [args["a"] for _, args in spy.calls]) == ("completed", [1, 4])


def test_a_whole_plan_replaces_the_parents_tasks_that_were_refused(run):
    app = parent(Whole, agent=create_plan_agent(None, TOOLS))
    with pytest.raises(PlanError):
        run(app, given(call("a", "echo", value=1), call("b", "ecko", value=2)))
    assert results(run(app, {"tasks_context": Plan([call("b", "echo", value=2)])})) == {"b": 2}


@pytest.mark.parametrize(
    ("sent", "request_"),
    [
        ({"tasks_context": Plan(program="echo(1)", goal="Echo one")}, "Echo one"),
        ({"tasks_context": Plan(program="echo(1)")}, "Carry out the plan and report its results."),
        ({"tasks_context": Plan(program="echo(1)")} | ask("Now echo"), "Now echo"),
    ],
)
def test_a_whole_plan_is_not_reviewed_against_a_request_that_was_answered(run, sent, request_):
    model = ScriptedModel(["```python\nanswer(add(2, 3))\n```", "ANSWER: One."])
    app = parent(Whole, agent=create_plan_agent(model, TOOLS))
    run(app, ask("add 2 3"))
    run(app, sent)
    assert f"Request:\n{request_}" in model.calls[-1].text


def test_an_empty_plan_does_not_run_the_parents_last_request_again(run):
    spy = Spy()
    app = parent(Whole, agent=worker(tools=spy.tools))
    run(app, ask("add 2 3"))
    with pytest.raises(InputError, match="no goal and no plan"):
        run(app, {"tasks_context": Plan([])})
    assert run(app, ask("add 1 1"))["status"] == "completed"
    assert [args["a"] for name, args in spy.calls if name == "add"] == [2, 1]


def first_releases_plan(*listed):
    """A checkpoint knows a class by its module and name, and holds the fields that it had then."""
    fields = {name: value for name, value in vars(Plan(list(listed))).items() if name != "program"}
    return make_dataclass("Plan", fields, namespace={"__module__": "planloom.state.plan"})(**fields)


def test_a_plan_that_the_first_release_passed_over_does_not_run_later(run):
    spy = Spy()
    app = parent(Whole, agent=worker("Two.", tools=spy.tools))
    app.update_state(THREAD, ask("add 2 3"), "agent")
    app.update_state(THREAD, {"tasks_context": first_releases_plan(call("sum", "add", a=2, b=3))}, "agent")
    done = call("t1", "add", a=2, b=3) | {"status": "completed", "result": 5, "turn": 1}
    app.update_state(THREAD, given(done), "agent")
    run(app, ask("add 1 1"))
    assert [args["a"] for name, args in spy.calls if name == "add"] == [1]


@pytest.mark.parametrize(
    ("module", "value"), [("task", Task(id="t1")), ("context", TaskContext(tasks=[Task(id="t1")]))]
)
def test_a_typed_view_that_the_first_release_saved_keeps_its_class(module, value):
    kind = type(value)
    moved = type(kind.__name__, (kind,), {"__module__": f"planloom.state.{module}"})
    serde = InMemorySaver().serde
    assert serde.loads_typed(serde.dumps_typed(moved.model_validate(value.model_dump()))) == value


@pytest.mark.parametrize(
    ("write", "result"),
    [({"note": "checked"}, 5), ({"tasks": [{"id": "t1", "result": "fixed"}, {"subject": "?"}]}, "fixed")],
)
def test_a_write_between_turns_that_is_no_plan_does_not_wait_as_one(run, write, result):
    agent = worker("Five.", "Two.", checkpointer=InMemorySaver())
    run(agent, ask("add 2 3"))
    agent.update_state(THREAD, {"tasks_context": write})
    assert results(agent.get_state(THREAD).values)["t1"] == result
    assert answer(run(agent, ask("add 1 1"))) == "Two."
