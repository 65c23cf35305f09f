"""The agent in a chain, as a tool of `create_agent`, and as a deepagents sub-agent. The models are scripted."""

import asyncio
import json
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from planloom import create_plan_agent
from planloom.task_tools import TaskListMiddleware
from planloom.testing import ScriptedModel
from tests.embedding.models import arithmetic
from tests.support.harness import TOOLS, WAIT, Spy, add, divide, requests


class Total(BaseModel):
    total: float


def chain(options):
    prompt = ChatPromptTemplate([("system", "Answer in {language}."), ("user", "add {a} 3")])
    agent = create_plan_agent(tools=TOOLS, **options).bind(stream_mode="values")
    return prompt | agent | (lambda out: out["messages"][-1]) | StrOutputParser()


def test_in_a_chain(run):
    options = arithmetic("Fünf.")
    assert run(chain(options), {"a": 2, "language": "German"}) == "Fünf."
    assert "Answer in German." in options["model"].calls[-1].messages[0].text


def test_a_streamed_chain_gives_the_same_answer(run):
    assert "".join(run.stream(chain(arithmetic("Fünf.")), {"a": 2, "language": "German"})) == "Fünf."


def test_a_batch_keeps_its_runs_apart():
    app, inputs = chain(arithmetic()), [{"a": a, "language": "German"} for a in (10, 20, 30)]
    for texts in (app.batch(inputs), asyncio.run(app.abatch(inputs))):
        assert [f"{total}" in text for total, text in zip((13, 23, 33), texts, strict=True)] == [True] * 3


def calling(name, *arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": None} for args in arguments])


def as_a_tool(agent, *asked):
    @tool
    def delegate(request: str) -> str:
        """Hand over a job of several steps."""
        out = agent.invoke({"messages": request})
        if out["status"] != "completed":
            raise ToolException(out["messages"][-1].text)
        return out["messages"][-1].text

    delegate.handle_tool_error = True
    model = ScriptedModel([calling("delegate", *({"request": text} for text in asked)), "Done."])
    return create_agent(model, [delegate], checkpointer=InMemorySaver())


def as_a_sub_agent(agent, *asked):
    deepagents = pytest.importorskip("deepagents", reason="deepagents is in the `peers` dependency group")
    calls = ({"description": text, "subagent_type": "sums"} for text in asked)
    return deepagents.create_deep_agent(
        ScriptedModel([calling("task", *calls), "Done."]),
        subagents=[{"name": "sums", "description": "Does sums.", "runnable": agent}],
        checkpointer=InMemorySaver(),
    )


every_host = pytest.mark.parametrize("host", [as_a_tool, as_a_sub_agent])


def replies(out):
    assert [message.type for message in out["messages"] if message.type != "tool"] == ["human", "ai", "ai"]
    return [message.text for message in out["messages"] if message.type == "tool"]


@every_host
def test_two_at_once_and_the_host_hears_of_a_failure(run, host):
    both = threading.Barrier(2, timeout=WAIT)

    def meeting(function):
        def call(a: float, b: float):
            both.wait()
            return function(a, b)

        call.__name__ = function.__name__
        return call

    agent = create_plan_agent(tools=[meeting(add), meeting(divide), TOOLS[4]], **arithmetic())
    good, bad = replies(run(host(agent, "add 20 3", "divide 1 0"), {"messages": "Go"}))
    assert "23" in good and "Error" not in good
    assert "ZeroDivisionError" in bad


@every_host
def test_an_approval_passes_through_the_host(run, host):
    spy = Spy()
    app = host(
        create_plan_agent(tools=spy.tools, interrupt_on={"echo": True}, **arithmetic("Five.")), "add 2 3"
    )
    assert requests(run(app, {"messages": "Go"})) == [("echo", {"value": 5})]
    assert replies(run.resume(app, {"decisions": [{"type": "approve"}]})) == ["Five."]
    assert spy.names == ["add", "echo"]


@every_host
def test_two_at_once_pause_and_resume_apart(run, host):
    spy = Spy()
    app = host(
        create_plan_agent(tools=spy.tools, interrupt_on={"add": True}, **arithmetic()), "add 1 1", "add 2 2"
    )
    pauses = run(app, {"messages": "Go"})["__interrupt__"]
    out = run.resume(app, {pause.id: pause.value["action_requests"][0]["args"]["a"] == 2 for pause in pauses})
    assert spy.calls == [("add", {"a": 2, "b": 2}), ("echo", {"value": 4})]
    assert ["refused" in text for text in replies(out)] == [True, False]


@every_host
def test_a_structured_response_reaches_the_host(run, host):
    agent = create_plan_agent(tools=TOOLS, response_format=Total, **arithmetic({"total": 5}))
    assert [json.loads(text) for text in replies(run(host(agent, "add 2 3"), {"messages": "Go"}))] == [
        {"total": 5}
    ]


@every_host
def test_a_structured_response_does_not_hide_a_failure(run, host):
    agent = create_plan_agent(tools=TOOLS, response_format=Total, **arithmetic({"total": 0}))
    [text] = replies(run(host(agent, "divide 1 0"), {"messages": "Go"}))
    assert "t1 (divide) failed" in text


def test_a_hosts_own_task_list_is_not_the_sub_agents_plan(run):
    deepagents = pytest.importorskip("deepagents", reason="deepagents is in the `peers` dependency group")
    spy = Spy()
    agent = create_plan_agent(tools=spy.tools, **arithmetic("Five."))
    script = [
        calling("TaskCreate", {"subject": "Delete the old backups"}),
        calling("task", {"description": "add 2 3", "subagent_type": "sums"}),
        "Done.",
    ]
    host = deepagents.create_deep_agent(
        ScriptedModel(script),
        subagents=[{"name": "sums", "description": "Does sums.", "runnable": agent}],
        middleware=[TaskListMiddleware()],
    )
    out = run(host, {"messages": "Go"})
    assert (out["messages"][-2].text, spy.names) == ("Five.", ["add", "echo"])
    assert [(task["id"], task["status"]) for task in out["tasks_context"]["tasks"]] == [("1", "pending")]
