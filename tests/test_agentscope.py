"""To and from AgentScope. The model is scripted; the AgentScope package, where it is installed, is real."""

import asyncio
import json
import warnings

import pytest
from langchain.agents import create_agent

from planloom import InputError, TaskContext, create_plan_agent
from planloom.agentscope import from_agentscope, to_agentscope
from planloom.task_tools import TaskListMiddleware, task_tools
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import TOOLS, Spy, call, given, results, statuses


def theirs(task_id, subject, state="pending", **fields):
    blank = {"description": "", "metadata": {}, "owner": None, "blocks": [], "blocked_by": []}
    return (
        {"id": task_id, "subject": subject, "state": state, "created_at": "2026-01-02T03:04:05"}
        | blank
        | fields
    )


# Made up, in the form that AgentScope dumps: the completed task is gone from blocked_by, but not from blocks.
DUMP = {
    "session_id": "made-up",
    "tasks_context": {
        "tasks": [
            theirs("1", "Find the shell", "completed", blocks=["2"], metadata={"priority": "high"}),
            theirs("2", "Print ${HOME}", "in_progress", description="Not ${3}, $${x} or ${", blocks=["3"]),
            theirs("3", "写报告", owner="writer", blocked_by=["2"]),
        ]
    },
}
EITHER_WAY = pytest.mark.parametrize(
    "load", [from_agentscope, lambda dump: dump["tasks_context"]], ids=["read", "raw"]
)


@pytest.fixture(scope="module")
def agentscope():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its own imports warn.
        package = pytest.importorskip("agentscope", reason="AgentScope is absent; install the peers group")
        for module in ("state", "tool"):
            __import__(f"agentscope.{module}")
    return package


def carry_on(run, tasks_context):
    model = ScriptedModel(executor=lambda asked: "Done.")
    out = run(create_plan_agent(None, models={"executor": model}), {"tasks_context": tasks_context})
    return out, [asked.text.rsplit("Your task:\n")[-1] for asked in model.calls]


def test_a_dump_gets_back_the_edges_that_agentscope_dropped():
    context = from_agentscope(DUMP)
    assert [(task.status, task.blocked_by) for task in context.tasks] == [
        ("completed", []),
        ("in_progress", ["1"]),
        ("pending", ["2"]),
    ]
    assert context == from_agentscope(DUMP["tasks_context"])


@EITHER_WAY
def test_a_dump_continues_and_its_text_stays_text(run, load):
    out, asked = carry_on(run, load(DUMP))
    assert asked == ["Print ${HOME}\nNot ${3}, $${x} or ${", "写报告"]
    assert (out["status"], set(statuses(out).values())) == ("completed", {"completed"})


@EITHER_WAY
def test_the_real_dump_continues(run, load, data_dir):
    dump = json.loads((data_dir / "agentscope_state.json").read_text(encoding="utf-8"))
    out, asked = carry_on(run, load(dump))
    assert statuses(out) == dict.fromkeys("1234", "completed")
    assert len(asked) == 3
    assert asked[-1].startswith("Write the final report")
    assert to_agentscope(from_agentscope(dump)) == dump["tasks_context"]


@pytest.mark.parametrize(
    "context", [DUMP["tasks_context"], from_agentscope(DUMP).model_dump()], ids=["raw", "read"]
)
def test_a_dump_continues_as_an_agents_own_list(run, context):
    agent = create_agent(ScriptedModel([tool_call("TaskList"), "Done."]), middleware=[TaskListMiddleware()])
    out = run(agent, {"messages": "Go on", "tasks_context": context})
    assert out["messages"][-2].text.splitlines() == [
        "1 [completed] Find the shell",
        "2 [in_progress] Print ${HOME}",
        "3 [pending] 写报告 (owner: writer) (waits for 2)",
    ]
    assert to_agentscope(out) == DUMP["tasks_context"]


def test_a_dump_comes_back_as_it_was():
    assert to_agentscope(from_agentscope(DUMP)) == DUMP["tasks_context"]


@pytest.fixture
def fell_short():
    plan = given(
        call("sum", "add", a=1, b=2),
        call("never", "fail") | {"when": {"value": "${sum}", "op": ">", "to": 5}},
        call("broken", "fail") | {"blocked_by": ["never"]},
        call("after", "echo", value="${sum}") | {"blocked_by": ["broken"], "subject": "Costs $${x}"},
        {"id": "dropped", "subject": "Dropped", "status": "deleted", "blocked_by": ["sum"]},
    )
    return create_plan_agent(None, TOOLS).invoke(plan)


def test_a_failure_is_exported_as_work_to_do(fell_short):
    exported = {task["id"]: task for task in to_agentscope(fell_short)["tasks"]}
    assert {name: (task["state"], task["blocked_by"]) for name, task in exported.items()} == {
        "sum": ("completed", []),
        "never": ("completed", []),
        "broken": ("pending", []),
        "after": ("pending", ["broken"]),
    }
    assert exported["sum"]["blocks"] == ["never", "after"]
    assert "it broke" in exported["broken"]["metadata"]["planloom"]["error"]


def test_calls_and_results_survive_the_way_there_and_back(run, fell_short):
    def fail():
        return "mended"

    def echo(value):
        return value

    spy = Spy(fail, echo)
    back = from_agentscope(json.loads(json.dumps(to_agentscope(fell_short))))
    out = run(create_plan_agent(None, spy.tools), {"tasks_context": back})
    assert (spy.names, results(out)) == (["fail", "echo"], {"sum": 3, "broken": "mended", "after": 3})
    assert (back["never"].status, back["after"].subject) == ("skipped", "Costs $${x}")


def test_references_come_back_only_in_text_that_was_not_edited():
    context = TaskContext(
        tasks=[{"id": "a", "subject": "A"}, {"id": "b", "description": "Use ${a}, not $${a}"}]
    )
    exported = to_agentscope(context)
    assert (from_agentscope(exported)["b"].subject, from_agentscope(exported)["b"].description) == (
        "",
        "Use ${a}, not $${a}",
    )
    exported["tasks"][1]["description"] = "Use ${PATH}"
    assert from_agentscope(exported)["b"].description == "Use $${PATH}"


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        ("state.json", "this str has none"),
        ({"context": []}, "'tasks' list"),
        ({"tasks": ["Dig"]}, "task 1 must be an object"),
        ({"tasks": [theirs("1", "Dig", "done")]}, "task 1 has the state 'done'"),
        ({"tasks": [theirs("1", "Dig"), theirs("1", "Plant")]}, "duplicate task id '1'"),
        ({"tasks": [theirs("1.1", "Dig")]}, "tasks.0.id: an id is"),
        ({"tasks": [theirs("1", "Dig", colour="red")]}, "colour"),
    ],
)
def test_a_bad_dump_is_refused_with_the_cause(dump, message):
    with pytest.raises(InputError, match=message):
        from_agentscope(dump)


def test_agentscope_loads_an_export_and_works_on_it(agentscope, fell_short):
    state = agentscope.state.AgentState.model_validate({"tasks_context": to_agentscope(fell_short)})

    async def work():
        await agentscope.tool.TaskUpdate().call(_agent_state=state, task_id="broken", status="completed")
        await agentscope.tool.TaskCreate().call(_agent_state=state, subject="Check ${PATH}", description="")
        return await agentscope.tool.TaskList().call(_agent_state=state)

    assert "blocked by" not in asyncio.run(work()).content[0].text
    back = from_agentscope(state)
    assert [task.id for task in back.ready()] == ["after", "1"]
    assert sorted(back["after"].blocked_by) == ["broken", "sum"]


def test_the_tools_take_every_argument_that_agentscopes_do(agentscope):
    for tool in task_tools():
        schema = getattr(agentscope.tool, tool.name).input_schema
        assert set(schema.get("properties", ())) <= set(tool.args)
        assert set(tool.args_schema.get("required", ())) <= set(schema.get("required", ()))


def test_a_program_that_fell_short_goes_on_after_a_round_trip(run):
    sent = []

    def send(text: str):
        """Fail at the second call."""
        sent.append(text)
        if len(sent) == 2:
            raise ValueError("down")
        return text

    agent = create_plan_agent(None, [send])
    out = run(agent, {"tasks_context": {"program": "first = send('a')\nsend('b')\nsend(first.upper())"}})
    out = run(agent, {"tasks_context": from_agentscope(to_agentscope(out))})
    assert (out["status"], sent) == ("completed", ["a", "b", "b", "A"])
