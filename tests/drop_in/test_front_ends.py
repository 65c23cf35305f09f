"""The real AG-UI adapter, CopilotKit's and deepagents' middleware, and agentevals, with a scripted model."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_agent, create_plan_agent
from planloom.testing import ScriptedModel, tool_call

pytestmark = [
    pytest.mark.slow,
    # The AG-UI adapter calls these itself.
    pytest.mark.filterwarnings("ignore:`(get_config_jsonschema|config_schema)` is deprecated"),
]

PLAN = '```python\nfound = [weather(city) for city in ["Oslo", "Rome"]]\nsent = send("Bo")\nprint(found)\n```'
CHANGE_THEME = {
    "name": "change_theme",
    "description": "Recolour the page.",
    "parameters": {"type": "object", "properties": {}},
}


def weather(city: str) -> str:
    """Give a city's weather."""
    return f"Sunny in {city}"


def send(to: str) -> str:
    """Send the report."""
    return f"Sent to {to}"


def ag_ui_events(agent, messages, state=None):
    from ag_ui.core import RunAgentInput
    from ag_ui_langgraph import LangGraphAgent

    given = RunAgentInput(
        thread_id="t",
        run_id="r",
        state=state or {},
        messages=messages,
        tools=[],
        context=[],
        forwarded_props={},
    )

    async def gather():
        return [event async for event in LangGraphAgent(name="app", graph=agent).run(given)]

    events = asyncio.run(gather())
    assert events[-1].type == "RUN_FINISHED"
    return lambda *kinds: [event for event in events if event.type in kinds]


def test_ag_ui_shows_each_call_the_progress_and_only_the_answer_as_text(caplog):
    agent = create_agent(
        ScriptedModel([PLAN, "ANSWER: It is sunny."]), [weather, send], checkpointer=InMemorySaver()
    )
    of = ag_ui_events(agent, [{"id": "1", "role": "user", "content": "Go"}])
    assert "".join(event.delta for event in of("TEXT_MESSAGE_CONTENT")) == "It is sunny."
    names = {event.tool_call_id: event.tool_call_name for event in of("TOOL_CALL_START")}
    args = {event.tool_call_id: json.loads(event.delta) for event in of("TOOL_CALL_ARGS")}
    assert sorted(
        (e.content, names[e.tool_call_id], args[e.tool_call_id]) for e in of("TOOL_CALL_RESULT")
    ) == [
        ("Sent to Bo", "send", {"to": "Bo"}),
        ("Sunny in Oslo", "weather", {"city": "Oslo"}),
        ("Sunny in Rome", "weather", {"city": "Rome"}),
    ]
    assert len(of("TOOL_CALL_START")) == len(of("TOOL_CALL_END")) == 3
    lists = [[todo["status"] for todo in event.snapshot.get("todos") or ()] for event in of("STATE_SNAPSHOT")]
    assert ["in_progress", "pending"] in lists
    assert ["completed", "in_progress"] in lists
    assert lists[-1] == ["completed", "completed"]
    stored = of("MESSAGES_SNAPSHOT")[-1].messages
    assert {one.tool_call_id for one in stored if one.role == "tool"} == set(names)
    assert "non-ToolMessage" not in caplog.text


def test_copilotkit_gives_its_context_and_runs_a_call_in_the_front_end():
    from copilotkit import CopilotKitMiddleware

    model = ScriptedModel([tool_call("change_theme", colour="red"), "It is red now."])
    agent = create_agent(model, [weather], middleware=[CopilotKitMiddleware()], checkpointer=InMemorySaver())
    state = {
        "copilotkit": {"actions": [CHANGE_THEME], "context": [{"description": "Page", "value": "Billing"}]}
    }
    config = {"configurable": {"thread_id": "t"}}
    out = agent.invoke({"messages": "Make it red", **state}, config)
    assert model.calls[0].tools == ["change_theme"]
    assert "Billing" in model.calls[0].messages[0].text
    [call] = out["messages"][-1].tool_calls
    assert (call["name"], call["args"], out["status"]) == ("change_theme", {"colour": "red"}, "needs_input")
    out = agent.invoke({"messages": [ToolMessage("Recoloured", tool_call_id=call["id"])], **state}, config)
    assert [one.type for one in out["messages"]] == ["human", "ai", "tool", "ai"]
    assert out["messages"][-1].text == "It is red now."
    assert "Recoloured" in model.calls[1].text and "Make it red" in model.calls[1].text


def round_trip(*replies, result="ok", tools=(weather, send)):
    """The output that asks the front end for calls, and the prompt that follows their results."""
    from copilotkit import CopilotKitMiddleware

    model = ScriptedModel([*replies, "Done."])
    agent = create_agent(model, tools, middleware=[CopilotKitMiddleware()], checkpointer=InMemorySaver())
    state, config = {"copilotkit": {"actions": [CHANGE_THEME]}}, {"configurable": {"thread_id": "t"}}
    out = agent.invoke({"messages": "Go", **state}, config)
    results = [ToolMessage(result, tool_call_id=call["id"]) for call in out["messages"][-1].tool_calls]
    agent.invoke({"messages": results, **state}, config)
    return out, model.calls[-1].messages[-1].text


@pytest.mark.parametrize("result", ["ok", ""])
def test_the_model_is_told_which_calls_the_front_end_has_made(result):
    calls = [tool_call("change_theme", part=part).tool_calls[0] for part in ("header", "footer")]
    _, prompt = round_trip(AIMessage("", tool_calls=calls), result=result)
    assert prompt.count("change_theme(") == 2 and "header" in prompt and "footer" in prompt


@pytest.mark.parametrize(("text", "kept"), [(PLAN, ""), ("ANSWER: Wait.", "Wait."), ("Wait.", "Wait.")])
def test_only_words_stay_beside_a_front_end_call(text, kept):
    out, prompt = round_trip(AIMessage(text, tool_calls=tool_call("change_theme").tool_calls))
    assert (out["status"], out["messages"][-1].text) == ("needs_input", kept)
    assert "Oslo" not in prompt


def test_a_failure_before_a_front_end_call_is_still_known_after_it():
    def charge() -> str:
        """Charge the card."""
        raise TimeoutError("the bank did not reply")

    _, prompt = round_trip("```python\ncharge()\n```", tool_call("change_theme"), tools=[charge])
    assert "the bank did not reply" in prompt


def test_old_failures_do_not_hide_a_call_made_before_a_front_end_call():
    from copilotkit import CopilotKitMiddleware

    def fetch() -> str:
        """Fetch the page."""
        raise RuntimeError("Bad gateway. " * 100)

    failures = ["```python\nfetch()\n```", "UNABLE: It is down."] * 3
    model = ScriptedModel([*failures, tool_call("send", to="Bo"), tool_call("change_theme"), "Done."])
    agent = create_agent(
        model, [fetch, send], middleware=[CopilotKitMiddleware()], checkpointer=InMemorySaver()
    )
    state, config = {"copilotkit": {"actions": [CHANGE_THEME]}}, {"configurable": {"thread_id": "t"}}
    for said in ("Fetch", "Again", "Once more", "Send it and recolour"):
        out = agent.invoke({"messages": said, **state}, config)
    result = ToolMessage("ok", tool_call_id=out["messages"][-1].tool_calls[0]["id"])
    agent.invoke({"messages": [result], **state}, config)
    assert "Sent to Bo" in model.calls[-1].text


def test_copilotkits_own_agent_streams_a_front_end_call_beside_a_back_end_one():
    from ag_ui.core import RunAgentInput
    from copilotkit import CopilotKitMiddleware, LangGraphAGUIAgent

    both = AIMessage(
        "", tool_calls=[*tool_call("weather", city="Oslo").tool_calls, *tool_call("change_theme").tool_calls]
    )
    model = ScriptedModel([both, "Done."])
    agent = create_agent(model, [weather], middleware=[CopilotKitMiddleware()], checkpointer=InMemorySaver())
    messages = [{"id": "1", "role": "user", "content": "Go"}]
    given = RunAgentInput(
        thread_id="t",
        run_id="r",
        state={},
        messages=messages,
        tools=[CHANGE_THEME],
        context=[],
        forwarded_props={},
    )

    async def gather():
        return [event async for event in LangGraphAGUIAgent(name="app", graph=agent).run(given) if event]

    events = asyncio.run(gather())
    assert [event.tool_call_name for event in events if event.type == "TOOL_CALL_START"] == [
        "weather",
        "change_theme",
    ]
    assert [event.content for event in events if event.type == "TOOL_CALL_RESULT"] == ["Sunny in Oslo"]


def test_deepagents_files_are_written_read_and_kept_over_turns(run):
    from deepagents.middleware.filesystem import FilesystemMiddleware

    first = 'write_file("/a.txt", "one")\nedit_file("/a.txt", "one", "two")\nprint(read_file("/a.txt"))'
    model = ScriptedModel([f"```python\n{first}\n```", "Written.", tool_call("ls", path="/"), "One file."])
    agent = create_agent(model, middleware=[FilesystemMiddleware()], checkpointer=InMemorySaver())
    out = run(agent, {"messages": "Write it"})
    assert (out["status"], list(out["files"])) == ("completed", ["/a.txt"])
    assert "two" in str(out["files"]["/a.txt"]["content"])
    assert "two" in out["messages"][-2].text
    assert "def execute" not in model.calls[0].text  # It hides the tool, since its backend runs nothing.
    assert "/a.txt" in run(agent, {"messages": "List them"})["messages"][-2].text


def test_agentevals_sees_the_calls_that_a_program_made():
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    agent = create_plan_agent(ScriptedModel([PLAN, "ANSWER: Sunny."]), [weather, send], tool_messages=True)
    messages = agent.invoke({"messages": "Go"})["messages"]
    made = [tool_call("weather", city="Oslo"), tool_call("weather", city="Rome"), tool_call("send", to="Bo")]

    def matches(mode, expected):
        evaluate = create_trajectory_match_evaluator(trajectory_match_mode=mode)
        return evaluate(outputs=messages, reference_outputs=[HumanMessage("Go"), *expected])["score"]

    assert matches("unordered", made)
    assert not matches("subset", [AIMessage("No tool is called.")])


def test_a_front_end_call_beside_a_back_end_one_leaves_the_turn_waiting():
    from copilotkit import CopilotKitMiddleware

    calls = [
        {"name": "send", "args": {"to": "Bo"}, "id": "1"},
        {"name": "change_theme", "args": {}, "id": "2"},
    ]
    model = ScriptedModel([AIMessage("", tool_calls=calls), "Done."])
    agent = create_agent(model, [send], middleware=[CopilotKitMiddleware()])
    out = agent.invoke({"messages": "Go", "copilotkit": {"actions": [CHANGE_THEME]}})
    assert (out["status"], out["stop_reason"]) == ("needs_input", "needs_input")


def test_an_open_call_that_came_with_the_input_leaves_no_turn_waiting(run):
    asking = AIMessage("", tool_calls=[{"name": "mailer", "args": {}, "id": "1"}])
    agent = create_agent(ScriptedModel([tool_call("send", to="Bo"), "Sent."]), [send])
    out = run(agent, {"messages": [HumanMessage("Send it to Bo"), asking]})
    assert (out["status"], out["stop_reason"]) == ("completed", None)
