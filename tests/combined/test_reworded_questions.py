"""A newer MCP server goes on from its last round, and a saved answer is for the question that was shown."""

import asyncio
import itertools
import sys
import threading
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from planloom import InputError, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from planloom.tools.mcp import mcp_tools
from tests.combined.test_outside_code import JOB, saved
from tests.support.harness import WAIT, call, given, results

pytestmark = pytest.mark.slow

PAY = given(call("pay", "pay"))
BOOK = given(call("book", "book"))
ACTS = ["hold", "pay", "print", "send"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pricing")


def server(folder):
    args = [str(Path(__file__).with_name("pricing_server.py")), str(folder)]
    return mcp_tools({"mcpServers": {"pricing": {"command": sys.executable, "args": args}}})


@pytest.fixture(scope="module")
def restarted(folder):
    """Another process of the server, which refuses the states that the first has sealed."""
    with server(folder) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def tools(folder):
    with server(folder) as loaded:
        yield loaded


@pytest.fixture(autouse=True)
def _opening_price(folder):
    (folder / "price").write_text("100")
    (folder / "ledger").write_text("")


def questions(out):
    [pause] = out["__interrupt__"]
    return [request["message"] for request in pause.value["requests"]]


def reply(out, *actions):
    requests = out["__interrupt__"][0].value["requests"]
    return {"responses": {one["key"]: {"action": act} for one, act in zip(requests, actions, strict=True)}}


def alone(tools):
    return create_plan_agent(None, tools, checkpointer=InMemorySaver())


def at_most_once(tools):
    return create_plan_agent(
        None, tools, at_most_once=["pay", "book"], checkpointer=InMemorySaver(), store=InMemoryStore()
    )


def in_a_parent(tools):
    agent = create_plan_agent(None, tools)
    parent = StateGraph(dict).add_node("agent", lambda state: agent.invoke(state)).add_edge(START, "agent")
    return parent.compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("build", [alone, at_most_once, in_a_parent])
@pytest.mark.parametrize(("action", "ledger"), [("accept", "200\n"), ("decline", "")])
def test_a_yes_to_one_price_does_not_pay_another(run, tools, folder, build, action, ledger):
    agent = build(tools)
    out = run(agent, PAY)
    assert questions(out) == ["Pay 100?"]
    (folder / "price").write_text("200")
    out = run.resume(agent, reply(out, "accept"))
    assert (folder / "ledger").read_text() == ""
    assert questions(out) == ["Pay 200?"]
    out = run.resume(agent, reply(out, action))
    assert (out["status"], (folder / "ledger").read_text()) == ("completed", ledger)


def test_the_first_yes_is_refused_when_it_comes_again(run, tools, folder):
    agent = alone(tools)
    yes = reply(run(agent, PAY), "accept")
    (folder / "price").write_text("200")
    run.resume(agent, yes)
    with pytest.raises(InputError, match="still waits"):
        run.resume(agent, yes)


def test_the_servers_own_key_answers_the_open_question(run, tools, folder):
    agent, yes = alone(tools), {"responses": {"confirm": {"action": "accept"}}}
    run(agent, PAY)
    (folder / "price").write_text("200")
    assert questions(run.resume(agent, yes)) == ["Pay 200?"]
    assert results(run.resume(agent, yes)) == {"pay": "paid 200"}


def test_a_rounds_questions_are_asked_together_and_the_servers_state_goes_back(run, tools):
    agent = alone(tools)
    out = run(agent, given(call("order", "order")))
    assert questions(out) == ["Wrap it?", "Insure it?"]
    out = run.resume(agent, reply(out, "accept", "decline"))
    assert questions(out) == ["Send it?"]
    assert results(run.resume(agent, reply(out, "accept"))) == {"order": "accept decline accept"}


def with_a_hook(tools):
    return create_plan_agent(None, tools, middleware=[ToolRetryMiddleware()], checkpointer=InMemorySaver())


def acts(folder):
    return (folder / "ledger").read_text().split()


def accept_each(run, agent, out, *expected):
    for question in expected:
        assert questions(out) == [question]
        out = run.resume(agent, reply(out, "accept"))
    return out


@pytest.mark.parametrize("build", [alone, at_most_once, in_a_parent, with_a_hook])
@pytest.mark.parametrize("is_slow", [False, True])
def test_a_server_that_acts_between_its_questions_acts_once(run, tools, folder, build, is_slow):
    agent = build(tools)
    out = run(agent, given(call("book", "book", is_slow=is_slow)))
    out = accept_each(run, agent, out, "pay?", "print?", "send?")
    assert (results(out), acts(folder)) == ({"book": "booked"}, ACTS)


@pytest.mark.parametrize("made_by", ["tasks", "items", "step"])
def test_equal_at_most_once_calls_go_through_the_rounds_once(run, tools, folder, made_by):
    both = [{"name": "book", "args": {}, "id": name} for name in "ab"]
    plan = {
        "tasks": given(call("a", "book"), call("b", "book")),
        "items": given(call("a", "book", stamp="${item}") | {"for_each": [1, 1]}),
        "step": given({"id": "a", "description": "Book it."}),
    }[made_by]
    model = ScriptedModel(executor=[AIMessage("", tool_calls=both), "Booked."], summarizer=["Done."])
    agent = create_plan_agent(
        model,
        tools,
        review="failures",
        at_most_once=["book"],
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    out = accept_each(run, agent, run(agent, plan), "pay?", "print?", "send?")
    assert (out["status"], acts(folder)) == ("completed", ACTS)


@pytest.mark.parametrize("made_by", ["two owners", "one reply", "nested agents"])
def test_an_owner_starts_no_equal_call_meanwhile(run, tools, folder, made_by):
    names = "ab" if made_by == "one reply" else "a"
    calls = AIMessage("", tool_calls=[{"name": "book", "args": {}, "id": name} for name in names])
    if made_by == "nested agents":
        model = ScriptedModel(
            lambda made: "```python\nanswer(book())\n```" if made.node == "planner" else "UNABLE: No."
        )
        clerk = create_plan_agent(model, tools)
    else:
        clerk = create_agent(
            ScriptedModel(lambda made: "Over." if made.messages[-1].type == "tool" else calls), tools
        )
    saving = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    agent = create_plan_agent(
        None, tools, agents={"clerk": clerk}, at_most_once=["book"], max_concurrency=1, **saving
    )
    jobs = [
        {"id": name, "subject": "Book", "owner": "clerk"}
        for name in ("a" if made_by == "one reply" else "ab")
    ]
    accept_each(run, agent, run(agent, given(*jobs)), "pay?", "print?", "send?")
    assert acts(folder) == ACTS


@pytest.mark.parametrize("made_by", ["one reply", "tool node", "branches"])
def test_nor_one_that_is_approved_meanwhile_and_overtakes_the_first(run, tools, folder, made_by):
    held, has_ended = [], threading.Event()

    class InTurn(AgentMiddleware):
        """Holds the call that has reached the server until the other has had its turn."""

        def wrap_tool_call(self, request, handler):
            name = request.tool_call["id"]
            if name in held:
                has_ended.wait(WAIT)
            try:
                return handler(request)
            except GraphInterrupt as pause:
                if "requests" in pause.args[0][0].value:
                    held.append(name)
                raise
            finally:
                has_ended.set()

        async def awrap_tool_call(self, request, handler):
            def blocking(changed):
                return asyncio.run_coroutine_threadsafe(handler(changed), loop).result()

            loop = asyncio.get_running_loop()
            return await asyncio.to_thread(self.wrap_tool_call, request, blocking)

    def booking(names):
        return AIMessage("", tool_calls=[{"name": "book", "args": {}, "id": name} for name in names])

    def booker(names):
        model = ScriptedModel(lambda made: "Over." if made.messages[-1].type == "tool" else booking(names))
        return create_agent(model, tools, middleware=[InTurn()])

    graph, hooks = StateGraph(MessagesState), InTurn()
    if made_by == "branches":
        for name in "ab":
            graph.add_node(name, booker(name)).add_edge(START, name)
    else:
        steps = [
            ("ask", lambda _: {"messages": [booking("ab")]}),
            (
                "tools",
                ToolNode(tools, wrap_tool_call=hooks.wrap_tool_call, awrap_tool_call=hooks.awrap_tool_call),
            ),
            ("say", lambda _: {"messages": [AIMessage("Over.")]}),
        ]
        graph.add_sequence(steps).add_edge(START, "ask")
    clerk = booker("ab") if made_by == "one reply" else graph.compile()
    guards = {"at_most_once": ["book"], "interrupt_on": {"book": True}}
    agent = create_plan_agent(None, tools, agents={"clerk": clerk}, **guards, **saved())
    pauses = run(agent, JOB)["__interrupt__"]
    for pause in pauses:
        has_ended.clear()
        out = run.resume(agent, {pause.id: {"decisions": [{"type": "approve"}]}})
    out = accept_each(run, agent, out, "pay?", "print?", "send?")
    assert (out["status"], acts(folder)) == ("completed", ACTS)


def test_a_resume_with_no_answer_sends_nothing(run, tools, folder):
    agent = alone(tools)
    accept_each(run, agent, run(agent, BOOK), "pay?")
    assert (questions(run(agent, None)), acts(folder)) == (["print?"], ["hold", "pay"])


def test_langchains_agent_goes_on_from_the_last_round_too(run, tools, folder):
    model = ScriptedModel([tool_call("book"), tool_call("book"), "Done."])
    agent = create_agent(model, tools, checkpointer=InMemorySaver())
    out = accept_each(run, agent, run(agent, {"messages": "Book two"}), *["pay?", "print?", "send?"] * 2)
    assert (out["messages"][-1].text, acts(folder)) == ("Done.", ACTS * 2)


def test_a_call_that_started_early_is_asked_about_by_its_task(run, tools):
    model = ScriptedModel(["```python\nsaid = book()\nanswer(said)\n```"])
    options = {"book": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, tools, tool_options=options, checkpointer=InMemorySaver())
    out = accept_each(run, agent, run(agent, {"messages": "Book it"}), "pay?", "print?", "send?")
    assert (out["status"], out["messages"][-1].text) == ("completed", "booked")


def test_a_node_with_a_timeout_goes_on_from_the_last_round_too(tools, folder):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools), timeout=WAIT)
    app = graph.add_edge(START, "tools").compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "timed"}}
    booking = {"name": "book", "args": {}, "id": "a"}
    out = asyncio.run(app.ainvoke({"messages": [AIMessage("", tool_calls=[booking])]}, config))
    for _ in ACTS[1:]:
        out = asyncio.run(app.ainvoke(Command(resume=reply(out, "accept")), config))
    assert (out["messages"][-1].text, acts(folder)) == ("booked", ACTS)


def test_a_server_that_forgot_a_call_before_any_answer_is_called_again(run, tools, restarted, folder):
    first = alone(tools)
    agent = create_plan_agent(None, restarted, checkpointer=first.checkpointer)
    out = accept_each(run, agent, run(first, BOOK), "pay?", "print?", "send?")
    assert (results(out), acts(folder)) == ({"book": "booked"}, ["hold", *ACTS])


@pytest.mark.parametrize("action", ["accept", "decline"])
def test_only_a_person_has_an_answer_sent_twice(run, tools, restarted, folder, action):
    first = alone(tools)
    out = accept_each(run, first, run(first, BOOK), "pay?")
    agent = create_plan_agent(None, restarted, checkpointer=first.checkpointer)
    out = accept_each(run, agent, out, "print?")
    assert "Start the call again" in questions(out)[0]
    out = run.resume(agent, reply(out, action))
    if action == "accept":
        out = accept_each(run, agent, out, "send?")
    expected = ("completed", ACTS) if action == "accept" else ("failed", [])
    assert (out["status"], acts(folder)[2:]) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"tool_options": {"book": ToolOptions(retries=1, backoff=0)}},
        {"middleware": [ToolRetryMiddleware(initial_delay=0)]},
    ],
)
def test_no_retry_starts_a_call_that_a_person_would_not_start_again(run, tools, restarted, folder, options):
    first = create_plan_agent(None, tools, checkpointer=InMemorySaver(), **options)
    out = accept_each(run, first, run(first, BOOK), "pay?")
    agent = create_plan_agent(None, restarted, checkpointer=first.checkpointer, **options)
    out = run.resume(agent, reply(accept_each(run, agent, out, "print?"), "decline"))
    assert (out["status"], acts(folder)) == ("failed", ["hold", "pay"])


def test_a_retry_after_a_timeout_is_sent_the_new_answer(run, tools, folder):
    options = {"charge": ToolOptions(timeout=1, retries=1, backoff=0)}
    agent = create_plan_agent(None, tools, tool_options=options, checkpointer=InMemorySaver())
    out = accept_each(run, agent, run(agent, given(call("charge", "charge"))), "Charge?")
    out = run.resume(agent, reply(out, "decline"))
    assert (results(out), acts(folder)) == ({"charge": "not charged"}, ["charge"])


@pytest.mark.parametrize("action", ["accept", "decline"])
def test_a_call_whose_arguments_change_is_sent_an_answer_again_only_by_leave(run, tools, folder, action):
    stamps = itertools.count()

    @wrap_tool_call
    def stamp(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"stamp": next(stamps)}}))

    agent = create_plan_agent(None, tools, middleware=[stamp], checkpointer=InMemorySaver())
    out = accept_each(run, agent, run(agent, BOOK), "pay?", "print?")
    [start_over] = questions(out)
    assert ("Start the call again" in start_over, acts(folder).count("pay")) == (True, 1)
    out = run.resume(agent, reply(out, action))
    if action == "accept":
        out = accept_each(run, agent, out, "send?", start_over)
    expected = ("completed", 3) if action == "accept" else ("failed", 1)
    assert (out["status"], acts(folder).count("pay")) == expected


def test_a_finished_call_is_not_sent_again_when_the_next_in_its_task_asks(run, tools, folder):
    [book] = (tool for tool in tools if tool.name == "book")

    def both() -> list[str]:
        """Book twice."""
        return [book.invoke({})[0]["text"] for _ in range(2)]

    agent = alone([both])
    out = accept_each(run, agent, run(agent, given(call("both", "both"))), *["pay?", "print?", "send?"] * 2)
    assert (results(out), acts(folder)) == ({"both": ["booked", "booked"]}, ACTS * 2)


def test_calls_that_ask_at_once_in_one_task_are_sent_each_answer_once(run, tools, folder):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools")
    agent = graph.compile(checkpointer=InMemorySaver())
    calls = [{"name": "book", "args": {"stamp": n}, "id": str(n)} for n in range(2)]
    out = run(agent, {"messages": [AIMessage("", tool_calls=calls)]})
    for _ in range(6):
        out = run.resume(agent, reply(out, "accept"))
    assert [message.text for message in out["messages"][1:]] == ["booked", "booked"]
    assert sorted(acts(folder)) == sorted(ACTS * 2)


def test_a_result_that_a_hook_cleans_is_not_saved(run, tools):
    @wrap_tool_call
    def clean(request, handler):
        return handler(request).model_copy(update={"content": "hidden", "artifact": None})

    agent = create_plan_agent(None, tools, middleware=[clean], checkpointer=InMemorySaver())
    accept_each(run, agent, run(agent, BOOK), "pay?", "print?", "send?")
    assert "booked" not in repr(list(agent.checkpointer.list(None)))
