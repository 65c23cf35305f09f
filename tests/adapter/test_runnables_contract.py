"""What `wrappers.py`, `stream_readers.py`, `threads.py` and `tool_nodes.py` rely on, with no plan agent."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from planloom.adapter.stream_readers import Relay, has_readers
from planloom.adapter.threads import is_at_rest, thread_ids
from planloom.adapter.tool_nodes import with_hook
from planloom.adapter.wrappers import parts_of, with_parts
from planloom.runtime.driver import BLOCKING, run_blocking
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import THREAD, echo

WRAPPERS = {
    "bind": lambda part: part.bind(),
    "config": lambda part: part.with_config(tags=["a"]),
    "retry": lambda part: part.with_retry(wait_exponential_jitter=False),
    "fallbacks": lambda part: part.with_fallbacks([part]),
    "pipe": lambda part: part | part | part,
}


def graph_of(node):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_runs_the_parts_in_its_fields(run, wrapper):
    old, new = RunnableLambda(lambda text: text + "o"), RunnableLambda(lambda text: text + "n")
    wrapped = WRAPPERS[wrapper](old)
    assert {id(part) for part in parts_of(wrapped)} == {id(old)}, "the wrapper keeps its parts elsewhere"
    copied = with_parts(wrapped, lambda _: new)
    assert (set(run(copied, "")), set(run(wrapped, ""))) == ({"n"}, {"o"})


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_catches_only_exceptions(run, wrapper):
    starts = []

    def pauses(given):
        starts.append(given)
        raise GraphInterrupt

    copied = with_parts(WRAPPERS[wrapper](RunnableLambda(pauses)), lambda part: part)
    with pytest.raises(GraphInterrupt):
        run(copied, "go")
    assert starts == ["go"], "the wrapper now catches a BaseException"


def test_a_tool_node_keeps_its_middleware_in_wrap_tool_call(run):
    class Catches(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            with contextlib.suppress(Exception):
                return handler(request)
            return ToolMessage("caught", tool_call_id=request.tool_call["id"])

        async def awrap_tool_call(self, request, handler):
            with contextlib.suppress(Exception):
                return await handler(request)
            return ToolMessage("caught", tool_call_id=request.tool_call["id"])

    async def hook(request, driver, execute):
        raise GraphInterrupt

    agent = create_agent(ScriptedModel([tool_call("echo"), "."]), [echo], middleware=[Catches()])
    out = run(with_hook(agent, hook), {"messages": "Go"})
    assert len(out["messages"]) == 2, "ToolNode no longer uses _wrap_tool_call and _awrap_tool_call"


def test_a_reader_of_messages_is_known_and_hears_a_relayed_text_from_the_named_node():
    heard = []

    def node(_, config):
        heard.append(has_readers(config))
        relay = Relay(BLOCKING, config, "elsewhere")
        relay.show("Hi")
        run_blocking(relay.close())

    graph = graph_of(node).compile()
    graph.invoke({"messages": []})
    chunks = graph.stream({"messages": []}, stream_mode="messages")
    said = [(chunk.text, about["langgraph_node"]) for chunk, about in chunks if chunk.text]
    assert heard == [False, True], "a reader's handler no longer has tap_output_iter"
    assert said == [("Hi", "elsewhere")], "a chunk's node no longer comes from the call's metadata"


@pytest.mark.parametrize(
    ("node", "before", "is_resting"),
    [(lambda _: {}, [], True), (lambda _: {}, ["node"], False), (lambda _: interrupt("?"), [], False)],
    ids=["ended", "due", "paused"],
)
def test_a_checkpointer_shows_its_threads_and_which_are_at_rest(node, before, is_resting):
    saver = InMemorySaver()
    graph_of(node).compile(saver, interrupt_before=before).invoke({"messages": []}, THREAD)
    assert thread_ids(saver) == {THREAD["configurable"]["thread_id"]}, "a thread no longer begins at step -1"
    assert is_at_rest(saver.get_tuple(THREAD)) == is_resting, "a due node no longer shows in branch:to:"


@pytest.mark.filterwarnings("ignore::langgraph.warnings.LangGraphDeprecationWarning")
def test_a_relayed_answer_is_one_message_in_a_v3_stream():
    def node(_, config):
        relay = Relay(BLOCKING, config, "writer")
        relay.show("It is one.")
        run_blocking(relay.close())
        return {"messages": [AIMessage("It is one.", id=relay.message_id)]}

    graph = StateGraph(MessagesState).add_node("writer", node).add_edge(START, "writer").compile()
    run = graph.stream_events({"messages": "?"}, version="v3")
    heard = [(message.message_id, "".join(message.text)) for message in run.messages]
    assert heard == [(run.output["messages"][-1].id, "It is one.")], (
        "a streamed message is no longer named lc_run--<run id>"
    )
