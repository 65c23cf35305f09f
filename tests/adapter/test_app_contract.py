"""What `adapter/state_access.py` and `adapter/call_events.py` rely on, in a graph with nothing else of Planloom's."""

import asyncio

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph

from planloom.adapter.call_events import CallEvents, heard_only_within
from planloom.adapter.run_config import as_current
from planloom.adapter.state_access import with_state_access
from planloom.runtime.node import SyncAsyncNode

CALL = ToolCall(name="look", args={"at": "sky"}, id="c1")


@tool
def look(at: str) -> str:
    """Look."""
    return "raw"


def graph_of(node):
    return StateGraph(MessagesState).add_node("work", node).add_edge(START, "work").compile()


async def announce(state, config, driver):
    events = CallEvents(driver, config)
    await events.called("m1", CALL)
    started = await events.started(CALL)
    await driver.method(look, "invoke", CALL["args"], heard_only_within(config))
    await events.ended(started, ToolMessage("blue", tool_call_id="c1", id="m2", name="look"))
    return {}


def test_the_apps_keys_are_served_and_the_others_still_reach_the_graph():
    written = []

    def node(state):
        with as_current(with_state_access(get_config(), {"files"}, {"files": 1}.get, written.extend)):
            given = get_config()["configurable"]
            count = len(given["__pregel_read"]("messages", True))
            given["__pregel_send"](
                [("files", given["__pregel_read"]("files", True) + count), ("messages", "Hi")]
            )

    assert graph_of(node).invoke({"messages": "Go"})["messages"][-1].text == "Hi"
    assert written == [("files", 2)]


def test_a_reader_of_messages_hears_the_call_and_then_its_result(run):
    chunks = run.stream(graph_of(SyncAsyncNode("work", announce)), {"messages": "Go"}, stream_mode="messages")
    name, args, result = (message for message, _ in chunks)
    assert ((name + args).tool_calls, result.text) == ([CALL | {"type": "tool_call"}], "blue")


def test_a_reader_of_events_hears_one_run_of_the_tool():
    async def outputs():
        events = graph_of(SyncAsyncNode("work", announce)).astream_events({"messages": "Go"})
        return [event["data"]["output"].text async for event in events if event["event"] == "on_tool_end"]

    assert asyncio.run(outputs()) == ["blue"]
