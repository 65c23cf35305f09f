"""The list comes back to the model when its history is trimmed. The models are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, SummarizationMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from planloom.task_tools import TaskListMiddleware
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import THREAD, add
from tests.support.openai_server import Call, OpenAIServer, Reply
from tests.task_tools.helpers import create, together, update

SCRIPT = [
    together(create("Dig"), create("Plant", blocked_by=["1"]), create("Pave")),
    together(update("1", status="in_progress"), update("3", status="deleted")),
    tool_call("add", a=1, b=2),
    "Done.",
]
LISTED = "1 [in_progress] Dig\n2 [pending] Plant (waits for 1)"


def system_text(call):
    """The one system message, which has to come first."""
    assert [index for index, m in enumerate(call.messages) if isinstance(m, SystemMessage)] == [0]
    return call.messages[0].text


def test_the_system_message_is_left_alone_while_the_history_shows_the_list(run):
    model = ScriptedModel(SCRIPT)
    run(
        create_agent(model, [add], system_prompt="Be kind.", middleware=[TaskListMiddleware()]),
        {"messages": "Go"},
    )
    assert {system_text(call) for call in model.calls} == {"Be kind."}


@pytest.mark.parametrize(
    "prompt",
    [None, "Be kind.", SystemMessage([{"type": "text", "text": "Be kind."}])],
    ids=["none", "text", "blocks"],
)
@pytest.mark.parametrize("trimmer", ["summary", "clearing"])
def test_the_list_joins_the_one_system_message_after_trimming(run, trimmer, prompt):
    trimming = {
        "summary": SummarizationMiddleware(
            ScriptedModel(lambda call: "A summary."), trigger=("messages", 9), keep=("messages", 2)
        ),
        "clearing": ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=1)]),
    }[trimmer]
    model = ScriptedModel(SCRIPT)
    agent = create_agent(model, [add], system_prompt=prompt, middleware=[trimming, TaskListMiddleware()])
    run(agent, {"messages": "Go"})
    text = system_text(model.calls[-1])
    assert text.endswith(LISTED)
    assert text.startswith("Be kind.") == (prompt is not None)


def test_a_later_turn_is_reminded_in_the_conversations_own_system_message(run):
    model = ScriptedModel([*SCRIPT, "Still here."])
    agent = create_agent(model, [add], middleware=[TaskListMiddleware()], checkpointer=InMemorySaver())
    run(agent, {"messages": "Go"})
    fresh = [RemoveMessage(REMOVE_ALL_MESSAGES), SystemMessage("Be brief."), HumanMessage("Go on")]
    run(agent, {"messages": fresh})
    assert system_text(model.calls[-1]).startswith("Be brief.")
    assert system_text(model.calls[-1]).endswith(LISTED)
    assert agent.get_state(THREAD).values["messages"][0].text == "Be brief."


def test_through_the_real_client_to_a_server_that_allows_one_system_message():
    script = [Reply(tool_calls=[Call("TaskCreate", {"subject": "Plant", "blocked_by": ["1"]})]), "Done."]
    with OpenAIServer(script, "qwen") as server:
        model = ChatOpenAI(model="scripted", base_url=server.url, api_key="made-up", max_retries=0)
        agent = create_agent(model, system_prompt="Be kind.", middleware=[TaskListMiddleware()])
        agent.invoke({"messages": "Go", "tasks_context": {"tasks": [{"id": "1", "subject": "Dig"}]}})
    last = server.requests[-1]
    assert last["messages"][0]["content"].endswith("1 [pending] Dig\n2 [pending] Plant (waits for 1)")
    offered = {tool["function"]["name"]: tool["function"]["parameters"] for tool in last["tools"]}
    assert list(offered["TaskCreate"]["properties"]) == [
        "subject",
        "description",
        "metadata",
        "blocked_by",
        "owner",
    ]
    assert offered["TaskList"]["properties"] == {}
