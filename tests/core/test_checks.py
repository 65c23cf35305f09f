"""A plan is checked whole before any tool runs."""

import datetime
from typing import Literal

import pytest
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field, model_validator

from planloom import ConfigurationError, InputError, Limits, PlanError, Task, TaskContext, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import TOOLS, Spy, add, call, given, results


def faults(*tasks, tools=TOOLS, inputs=None, **keys):
    with pytest.raises(PlanError) as raised:
        create_plan_agent(None, tools).invoke(given(*tasks, **keys) | {"inputs": inputs})
    return raised.value.faults


def test_every_fault_is_reported_at_once_and_nothing_runs(run):
    spy = Spy()
    plan = given(
        call("ok", "add", a=1, b=2),
        call("x", "add", a="${y}", b=1),
        call("y", "add", a="${x}", b=1),
        call("ok", "add", a=1, b=2),
        call("waits", "echo") | {"blocked_by": ["nowhere"]},
        call("typo", "multipy", a=1, b=2),
        call("ref", "add", a="${gone}", b=1),
        call("words", "add", a="the sum"),
        call("key", "echo") | {"blokced_by": ["ok"]},
    )
    with pytest.raises(PlanError) as raised:
        run(create_plan_agent(None, spy.tools), plan)
    for expected in (
        "dependency cycle: x -> y -> x",
        "duplicate task id 'ok'",
        "waits for unknown task 'nowhere'",
        "unknown tool 'multipy'; did you mean 'multiply'?",
        "${gone} refers to unknown task 'gone'",
        "argument 'a': Input should be a valid number",
        "lacks the required argument 'b'",
        "unknown key 'blokced_by'; did you mean 'blocked_by'?",
    ):
        assert expected in str(raised.value)
    assert len(raised.value.faults) == 8
    assert spy.calls == []


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (call("t", "add", a=1, b=2, c=3), "unknown argument 'c'"),
        (call("t", "add", a="${t}", b=2), "dependency cycle: t -> t"),
        (call("t", "echo", value="${t1"), "is not a reference"),
        (call("t", "echo", value="${}"), "is not a reference"),
        (call("t", "echo", value="${a[x]}"), "is not a reference"),
        (call("t", "echo", value="${HOME}"), "write $${ for a literal ${"),
        (call("t", "echo", value="${item}"), "no value outside 'for_each'"),
        (call("t", "echo", value="${inputs.day}"), "needs the input 'day'"),
        (call("a.b", "echo"), "an id is 1 to 200 printable characters"),
        (call("inputs", "echo"), "reserved"),
        (call("t", "echo") | {"blocks": ["u"]}, "blocks unknown task 'u'"),
        (call("t", "echo") | {"for_each": "a, b"}, "must be a list or one reference"),
        (call("t", "echo") | {"when": {"value": 1, "op": "eval", "to": 1}}, "'when.op' cannot be"),
        (call("t", "echo") | {"when": {"value": 1, "op": ">"}}, "needs a value under 'to'"),
        (call("t", "echo") | {"when": {"value": 1, "op": ">", "to": None}}, "needs a value under 'to'"),
        (call("t", "echo") | {"when": "1 > 0"}, "'when' cannot be"),
        (call("t", "echo") | {"on_error": "ignore"}, "'on_error' cannot be"),
        (call("t", "echo") | {"output": {"type": "text"}}, "not a JSON Schema"),
        (call("t", "echo") | {"parameters": {"value": 1}}, "a second args"),
        (call("t", "echo") | {"subtasks": [call("u", "echo")]}, "both a tool and subtasks"),
        ({"id": "t", "subtasks": [call("u", "nope")]}, "unknown tool 'nope'"),
        ({"id": "t", "args": {"a": 1}}, "'args' but no 'tool'"),
        ({"id": "t"}, "has nothing to do"),
        ({"id": "t", "subject": "Think"}, "needs a model"),
        ({"id": "t", "tool": "add"}, "no model to fill them in"),
        (7, "must be an object"),
    ],
)
def test_a_fault_names_its_cause(task, expected):
    assert expected in "\n".join(faults(task))


def test_the_answer_and_the_keys_of_the_plan_are_checked_too():
    found = faults(call("t", "echo"), answer="It is ${u}", anwser="x")
    assert "did you mean 'answer'?" in found[0]
    assert "the answer: ${u} refers to unknown task" in found[1]


def test_json_schema_arguments_are_checked_and_references_may_stand_for_anything():
    schema = {
        "type": "object",
        "properties": {
            "n": {"type": "integer", "minimum": 1},
            "unit": {"enum": ["km", "mi"]},
            "box": {"anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "null"}]},
        },
        "required": ["n"],
    }
    walk = StructuredTool(name="geo.walk", description="Walk.", args_schema=schema, func=lambda **args: args)
    found = faults(call("t", "geo.walk", n=0, unit="m", far=1), call("u", "geo.walk"), tools=[walk])
    assert len(found) == 4
    plan = given(call("s", "add", a=1, b=1), call("t", "geo.walk", n="3", box=["${s}", 1]))
    assert results(create_plan_agent(None, [walk, add]).invoke(plan))["t"] == {"n": 3, "box": [2, 1]}


def test_a_pydantic_tool_is_checked_beside_the_references_in_its_arguments():
    class Stay(BaseModel):
        start: datetime.date
        nights: int = Field(gt=0)

    class Booking(BaseModel):
        stay: Stay
        room: Literal["single", "double"] = "single"

        @model_validator(mode="after")
        def no_long_doubles(self):
            if self.room == "double" and self.stay.nights > 9:
                raise ValueError("doubles go for nine nights at most")
            return self

    @tool(args_schema=Booking)
    def book(stay, room):
        """Book."""
        return [stay.start.year, stay.nights, room]

    inputs = {"day": "2026-03-01"}
    [fault] = faults(
        call("t", "book", stay={"start": "${inputs.day}", "nights": 0}), tools=[book], inputs=inputs
    )
    assert "'stay.nights'" in fault
    [fault] = faults(
        call("t", "book", stay={"start": "2026-03-01", "nights": 10}, room="double"), tools=[book]
    )
    assert "nine nights" in fault
    plan = given(call("t", "book", stay={"start": "${inputs.day}", "nights": 2})) | {"inputs": inputs}
    assert results(create_plan_agent(None, [book]).invoke(plan)) == {"t": [2026, 2, "single"]}


@pytest.mark.parametrize(
    "tasks_context",
    [
        {"tasks": [call("a", "add", a=1, b=2) | {"blocks": ["b"]}, call("b", "echo", value="${a}")]},
        {
            "Tasks": [
                {"ID": "a", "Tool": "add", "Args": {"a": 1, "b": 2}},
                call("b", "echo", value="${a}") | {"dependsOn": "a"},
            ]
        },
        [Task(id="b", tool="echo", args={"value": "${a}"}), Task(id="a", tool="add", args={"a": 1, "b": 2})],
        TaskContext(tasks=[call("a", "add", a=1, b=2), call("b", "echo", value="${a}")]),
    ],
)
def test_every_form_of_a_plan_gives_the_same_tasks(run, tasks_context):
    out = run(create_plan_agent(None, TOOLS), {"tasks_context": tasks_context})
    context = TaskContext.model_validate(out["tasks_context"])
    assert (context["a"].blocks, context["b"].blocked_by, context["b"].result) == (["b"], ["a"], 3)


def test_steps_without_ids_run_in_the_order_listed():
    steps = [{"tool": "echo", "parameters": {"value": n}} for n in range(3)]
    out = create_plan_agent(None, TOOLS).invoke({"tasks_context": {"steps": steps}})
    assert [task["blocked_by"] for task in out["tasks_context"]["tasks"]] == [[], ["t1"], ["t2"]]


def test_a_plan_past_the_limits_is_refused():
    agent = create_plan_agent(None, TOOLS, limits=Limits(max_tasks=3, max_depth=1))
    with pytest.raises(PlanError, match="4 tasks, and max_tasks leaves room for 3"):
        agent.invoke(given(*(call(f"t{n}", "echo") for n in range(4))))
    with pytest.raises(PlanError, match="max_depth"):
        agent.invoke(given({"id": "a", "subtasks": [{"id": "b", "subtasks": [call("c", "echo")]}]}))


def test_a_plan_that_holds_itself_is_refused():
    task = {"id": "t"}
    for _ in range(2000):
        task = {"id": "t", "subtasks": [task]}
    with pytest.raises(InputError, match="nested more than"):
        create_plan_agent(None, TOOLS).invoke(given(task))


@pytest.mark.parametrize(
    "request_", [{}, {"messages": "  "}, {"tasks_context": {"tasks": []}}, {"input": "hi"}]
)
def test_a_run_with_no_goal_and_no_plan_says_so(run, request_):
    with pytest.raises(InputError, match="no goal and no plan") as raised:
        run(create_plan_agent(ScriptedModel(), TOOLS), request_)
    assert ("(input)" in str(raised.value)) == ("input" in request_)


def test_a_goal_with_no_model_says_so():
    with pytest.raises(ConfigurationError, match="no model to plan with"):
        create_plan_agent(None, TOOLS).invoke({"messages": "Add 1 and 2"})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"review": "always"}, "review must be"),
        ({"max_plan_revisions": -1}, "max_plan_revisions must be"),
        ({"max_concurrency": 0}, "max_concurrency must be"),
        ({"interrupt_on": {"ad": True}}, "did you mean 'add'"),
        ({"interrupt_on": {"add": "yes"}}, "True, False or a function"),
        ({"interrupt_on": ["add"]}, "a dict such as"),
        ({"at_most_once": ["pay"]}, "not one of the tools"),
        ({"tool_options": {"add": {"timeout": 1}}}, "a ToolOptions"),
        ({"models": {"planer": None}}, "did you mean 'planner'"),
        ({"limits": {"max_tokens": 5}}, "a Limits"),
        ({"planner": "llm"}, "a Planner object"),
        ({"tools": [add, add]}, "Two tools are named 'add'"),
        ({"tools": [lambda: 1]}, "a function with a name"),
        ({"tools": add}, "a list of tools"),
        ({"model": "nobody:nothing"}, "cannot be set up"),
        ({"model": "openai:gpt-5"}, "OPENAI_API_KEY"),
    ],
)
def test_a_bad_setting_fails_at_construction(options, expected):
    with pytest.raises(ConfigurationError, match=expected):
        create_plan_agent(**{"model": None, "tools": TOOLS} | options)


def test_marks_that_would_not_outlive_the_run_are_warned_of(caplog):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        create_plan_agent(None, TOOLS, at_most_once=["add"], checkpointer=saver, store=InMemoryStore())
    assert "Pass a durable store" in caplog.text
