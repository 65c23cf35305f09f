"""The options that LangChain apps expect of an agent. The models are scripted."""

import json
from dataclasses import dataclass

import pytest
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel
from typing_extensions import TypedDict

from planloom import ConfigurationError, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.embedding.models import arithmetic
from tests.support.harness import REVISE, SATISFIED, THREAD, TOOLS, call, ending, given, plan, results


class Total(BaseModel):
    total: int


@dataclass
class TotalData:
    total: int


class TotalDict(TypedDict):
    total: int


@pytest.mark.parametrize(
    "form", [Total, TotalData, TotalDict, Total.model_json_schema(), ToolStrategy(Total)]
)
def test_response_format_gives_checked_json(run, form):
    options = arithmetic({"total": "many"}, {"total": 5})
    out = run(create_plan_agent(tools=TOOLS, response_format=form, **options), {"messages": "add 2 3"})
    assert (out["status"], out["structured_response"]) == ("completed", {"total": 5})
    assert "total" in options["model"].calls[-1].messages[-1].text


def test_a_response_that_never_fits_falls_short_and_leaves_no_earlier_one(run):
    options = arithmetic({"total": 5}, "no", "no", "no")
    agent = create_plan_agent(tools=TOOLS, response_format=Total, checkpointer=InMemorySaver(), **options)
    run(agent, {"messages": "add 2 3"})
    out = run(agent, {"messages": "add 1 1"})
    assert (ending(out), out["structured_response"]) == (("partial", "invalid_response"), None)


def test_a_run_that_completes_with_no_task_taken_gives_a_response(run):
    model = ScriptedModel(reviewer=[SATISFIED], summarizer=[{"total": 0}])
    task = call("a", "add", a=1, b=2) | {"when": {"value": "${inputs.count}", "op": ">", "to": 0}}
    out = run(create_plan_agent(model, TOOLS, response_format=Total), given(task) | {"inputs": {"count": 0}})
    assert (out["status"], out["structured_response"]) == ("completed", {"total": 0})


def test_response_format_needs_a_model():
    with pytest.raises(ConfigurationError, match="needs a model"):
        create_plan_agent(None, TOOLS, response_format=Total)


@dataclass
class Context:
    user: str


@pytest.mark.parametrize("context", [Context("made-up"), {"user": "made-up"}])
def test_tools_get_the_context_and_the_store_in_direct_tasks_and_steps(run, context):
    def whoami(runtime: ToolRuntime[Context]) -> str:
        return f"{runtime.context.user}, {runtime.store.get(('users',), runtime.context.user).value['city']}"

    store = InMemoryStore()
    store.put(("users",), "made-up", {"city": "Oslo"})
    models = {"executor": ScriptedModel([tool_call("whoami"), lambda asked: asked.messages[-1].text])}
    agent = create_plan_agent(None, [whoami], models=models, context_schema=Context, store=store)
    out = run(agent, given(call("direct", "whoami"), {"id": "step", "description": "Who?"}), context=context)
    assert results(out) == {"direct": "made-up, Oslo", "step": "made-up, Oslo"}
    assert list(agent.get_context_jsonschema()["properties"]) == ["user"]


SCRIPTS = {
    "planner": [plan({"id": "t1", "subject": "Add: 2|3", "description": "Add 2 and 3"})],
    "executor": [tool_call("add", a=2, b=3), "5"],
    "reviewer": [REVISE, SATISFIED],
    "replanner": [plan(call("t2", "echo", value="${t1}"))],
    "summarizer": ["Five."],
}


def test_each_node_has_its_own_model_and_prompt(run):
    models = {node: ScriptedModel(script) for node, script in SCRIPTS.items()}
    prompts = {node: f"<for the {node}>" for node in SCRIPTS}
    agent = create_plan_agent(
        ScriptedModel(), TOOLS, models=models, prompts=prompts, system_prompt="<for all>"
    )
    assert run(agent, {"messages": "Add 2 and 3"})["status"] == "completed"
    for node, model in models.items():
        model.assert_finished()
        for asked in model.calls:
            assert [text for text in ["<for all>", *prompts.values()] if text in asked.messages[0].text] == [
                "<for all>",
                prompts[node],
            ]


@pytest.mark.parametrize("option", [{"models": {"planer": None}}, {"prompts": {"planer": "Be brief."}}])
def test_a_mistyped_node_is_refused(option):
    with pytest.raises(ConfigurationError, match="did you mean 'planner'"):
        create_plan_agent(ScriptedModel(), TOOLS, **option)


def descendants(run, path=()):
    yield (*path, run.name), run
    for child in run.child_runs:
        yield from descendants(child, (*path, run.name))


def test_one_trace_holds_every_call_under_readable_names_with_the_callers_tags(run):
    collector = RunCollectorCallbackHandler()
    config = THREAD | {"callbacks": [collector], "tags": ["nightly"], "metadata": {"tenant": "made-up"}}
    run(create_plan_agent(ScriptedModel(**SCRIPTS), TOOLS, name="sums"), {"messages": "Add 2 and 3"}, config)
    [root] = collector.traced_runs
    calls = [(path, one) for path, one in descendants(root) if one.run_type != "chain"]
    assert all("nightly" in one.tags and one.metadata["tenant"] == "made-up" for _, one in calls)
    assert [one.metadata["planloom_node"] for _, one in calls if one.run_type != "tool"] == [
        *("planner", "executor", "executor", "reviewer", "replanner", "reviewer", "summarizer")
    ]
    assert [(*path[:2], *path[4:]) for path, one in calls if one.run_type == "tool"] == [
        ("sums", "executor", "t1 Add 2 3", "t1#0.0 add", "add"),
        ("sums", "executor", "t2 echo", "echo"),
    ]


def test_a_usage_callback_agrees_with_the_agents_own_count(run):
    def named(reply):
        text = json.dumps(reply) if isinstance(reply, dict) else reply
        message = AIMessage(text) if isinstance(text, str) else reply
        return message.model_copy(update={"response_metadata": {"model_name": "scripted"}})

    scripts = {node: [named(reply) for reply in script] for node, script in SCRIPTS.items()}
    counter = UsageMetadataCallbackHandler()
    out = run(
        create_plan_agent(ScriptedModel(**scripts), TOOLS), {"messages": "Add"}, {"callbacks": [counter]}
    )
    assert counter.usage_metadata["scripted"]["input_tokens"] == out["usage"]["input_tokens"]


def test_todos_follow_the_current_turn(run):
    agent = create_plan_agent(None, TOOLS, checkpointer=InMemorySaver())
    run(agent, given(call("old", "echo")))
    work = given(call("t1", "echo") | {"subject": "Greet"}, call("t2", "fail") | {"subject": "Break"})
    views = [state["todos"] for state in run.stream(agent, work, stream_mode="values")]
    assert [{"content": "Greet", "status": "pending"}, {"content": "Break", "status": "pending"}] in views
    assert views[-1] == [
        {"content": "Greet", "status": "completed"},
        {"content": "Break (failed)", "status": "pending"},
    ]
