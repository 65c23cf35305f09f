"""What a reader of the stream hears, and what starts while a program is still being written."""

import asyncio
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from planloom import Limits, ToolOptions, create_agent, create_plan_agent, idempotency_key
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import SATISFIED, THREAD, TOOLS, WAIT, Spy, answer

LOOK = program("print(add(1, 2))")
SCRIPTS = [
    ["ANSWER: It is three, then."],
    [LOOK, "<think>ANSWER: Two?</think>ANSWER: It is three, then."],
    [LOOK, SATISFIED, "<think>Hm.</think>It is three, then."],
]


@pytest.mark.parametrize("replies", SCRIPTS)
def test_only_the_answers_tokens_stream_and_under_the_summarizers_name(run, replies):
    agent, _, _ = scripted(*replies, checkpointer=InMemorySaver())
    heard = [(chunk, about) for chunk, about in run.stream(agent, GOAL, stream_mode="messages") if chunk.text]
    assert "".join(chunk.text for chunk, _ in heard) == "It is three, then."
    assert len(heard) > 2 and {about["langgraph_node"] for _, about in heard} == {"summarizer"}
    assert {chunk.id for chunk, _ in heard} == {agent.get_state(THREAD).values["messages"][-1].id}


@pytest.mark.parametrize("replies", SCRIPTS)
def test_astream_events_carries_no_plan_or_review(replies):
    async def tokens():
        events = scripted(*replies)[0].astream_events(GOAL)
        return [
            event["data"]["chunk"].text async for event in events if event["event"] == "on_chat_model_stream"
        ]

    assert "".join(asyncio.run(tokens())) == "It is three, then."


def test_a_reader_hears_the_notice_after_the_answer(run):
    agent, _, _ = scripted(program("fail()"), "ANSWER: It broke.", checkpointer=InMemorySaver())
    heard = "".join(chunk.text for chunk, _ in run.stream(agent, GOAL, stream_mode="messages"))
    assert heard == answer(agent.get_state(THREAD).values) and heard.startswith("It broke.\n\nThe run failed")


def test_callbacks_see_each_model_call_once(run):
    class Counter(BaseCallbackHandler):
        calls = 0

        def on_chat_model_start(self, *args, **kwargs):
            self.calls += 1

    counter = Counter()
    run.stream(scripted(*SCRIPTS[1])[0], GOAL, {"callbacks": [counter]}, stream_mode="messages")
    assert counter.calls == 2


class Typist(ScriptedModel):
    """Notes which calls had started before the last token of its first reply."""

    def _stream(self, *args, **kwargs):
        *most, last = super()._stream(*args, **kwargs)
        yield from most
        self.metadata["before_the_end"]()
        yield last


def early_run(run, lines, *, expected, replies=(), **options):
    """The calls that started while the plan streamed, all the calls, and the output."""
    arrived, early = threading.Semaphore(0), []

    def look(key: str) -> str:
        arrived.release()
        return f"{key}{spy.names.count('write')}"

    def write(key: str) -> str:
        return "ok"

    def before_the_end():
        if not early:
            assert all(arrived.acquire(timeout=WAIT) for _ in range(expected))
            early.append(list(spy.calls))

    spy, model = Spy(look, write), Typist([program(*lines), *replies])
    model.metadata = {"before_the_end": before_the_end}
    reads = {"look": ToolOptions(side_effects=False)}
    out = run(create_plan_agent(model, spy.tools, tool_options=reads, **options), GOAL)
    return sorted(args["key"] for _, args in (early or [[]])[0]), spy, out


def test_look_ups_start_early_and_are_made_once(run):
    lines = ['a = look("a")', 'b = look("b")', 'write("w")', 'c = look("a")', "answer(a + b + c)"]
    early, spy, out = early_run(run, lines, expected=2)
    assert (early, spy.names, answer(out)) == (["a", "b"], ["look", "look", "write", "look"], "a0b0a1")
    assert out["usage"]["tool_calls"] == 4


@pytest.mark.parametrize(
    "options",
    [
        {"approve_plan": True},
        {"interrupt_on": {"look": True}},
        {"locked": True},
        {"limits": Limits(max_tool_calls=5)},
    ],
)
def test_nothing_starts_early_where_something_else_has_a_say(run, options):
    def refuse_to_stream():
        raise AssertionError("the reply was streamed")

    model = Typist([program('answer(echo("a"))')])
    model.metadata = {"before_the_end": refuse_to_stream}
    options = {"interrupt_on": {"echo": True}} if "interrupt_on" in options else options
    reads = {"echo": ToolOptions(side_effects=False)}
    out = run(
        create_plan_agent(model, TOOLS, tool_options=reads, checkpointer=InMemorySaver(), **options), GOAL
    )
    assert out["usage"]["tool_calls"] == (0 if "__interrupt__" in out else 1)


def test_a_faulty_programs_early_result_is_not_used_after_a_write(run):
    mended = program('write("w")', 'answer(look("a"))')
    early, _, out = early_run(run, ['a = look("a")', "import os"], expected=1, replies=[mended])
    assert (early, answer(out), out["usage"]["tool_calls"]) == (["a"], "a1", 3)


def test_the_early_result_of_a_reply_that_broke_off_is_not_used_on_resume(run):
    class BrokenOffError(Exception):
        pass

    stock, arrived = [5], threading.Event()

    def look() -> int:
        found = stock[0]
        arrived.set()
        return found

    def stop_once():
        if stock == [5]:
            assert arrived.wait(WAIT)
            raise BrokenOffError

    model = Typist([program("left = look()", "answer(left)")] * 2)
    model.metadata = {"before_the_end": stop_once}
    reads = {"look": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, Spy(look).tools, tool_options=reads, checkpointer=InMemorySaver())
    with pytest.raises(BrokenOffError):
        run(agent, GOAL)
    stock[0] = 0
    assert answer(run(agent, None)) == "0"


@pytest.mark.parametrize("inside", ["graph", "task"])
def test_what_an_early_call_ran_inside_is_not_resumed_by_another_call(inside):
    class BrokenOffError(Exception):
        pass

    def shout(key: str) -> str:
        return key.upper()

    graph, ended, breaks = entrypoint()(shout), threading.Event(), [BrokenOffError]

    def look(key: str) -> str:
        """Look a key up."""
        try:
            return graph.invoke(key) if inside == "graph" else task(shout)(key).result()
        finally:
            ended.set()

    def stop_once():
        if breaks:
            assert ended.wait(WAIT)
            raise breaks.pop()

    model = Typist([program(f"found = look({key!r})", "answer(found)") for key in "ab"])
    model.metadata = {"before_the_end": stop_once}
    reads = {"look": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, [look], tool_options=reads, checkpointer=InMemorySaver())
    with pytest.raises(BrokenOffError):
        agent.invoke(GOAL, THREAD)
    assert answer(agent.invoke(None, THREAD)) == "B"


@pytest.mark.parametrize("raises", [False, True])
def test_a_tool_that_catches_the_errors_of_a_task_inside_it_waits_for_its_own_task(raises):
    ended = threading.Event()

    @task
    def shout(key: str) -> str:
        return key.upper()

    def look(key: str) -> str:
        """Look a key up."""
        try:
            return shout(key).result()
        except Exception as error:
            if raises:
                raise RuntimeError("the search failed") from error
            return "no hits"
        finally:
            ended.set()

    model = Typist([program("found = look('a')", "answer(found)")])
    model.metadata = {"before_the_end": lambda: ended.wait(WAIT)}
    agent = create_plan_agent(model, [look], tool_options={"look": ToolOptions(side_effects=False)})
    assert answer(agent.invoke(GOAL)) == "A"


@pytest.mark.parametrize("by_command", [False, True])
def test_an_early_result_is_not_used_after_an_edit(by_command):
    stock, arrived = [5], threading.Event()

    def look() -> int:
        found = stock[0]
        arrived.set()
        return found

    def sell() -> None:
        stock[0] -= 1

    model = ScriptedModel([program("before = look()", "sell()", "answer(look())")])
    reads = {"look": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, Spy(look, sell).tools, tool_options=reads, checkpointer=InMemorySaver())
    agent.invoke(GOAL, THREAD, interrupt_before=["executor"])
    assert arrived.wait(WAIT)
    edit = {"tasks_context": {"tasks": [{"id": "before", "status": "completed", "result": 5}]}}
    if not by_command:
        agent.update_state(THREAD, edit)
    assert answer(agent.invoke(Command(update=edit) if by_command else None, THREAD)) == "4"


def test_a_run_held_at_a_breakpoint_goes_on_in_another_event_loop():
    loops = []

    async def salary() -> int:
        """Read it."""
        if asyncio.get_running_loop() in loops:
            await asyncio.Event().wait()
        return 5

    async def begin():
        loops.append(asyncio.get_running_loop())
        await agent.ainvoke(GOAL, THREAD, interrupt_before=["executor"])

    model, reads = ScriptedModel([program("x = salary()", "answer(x)")]), ToolOptions(side_effects=False)
    agent = create_plan_agent(model, [salary], tool_options={"salary": reads}, checkpointer=InMemorySaver())
    asyncio.run(begin())
    assert answer(asyncio.run(agent.ainvoke(None, THREAD))) == "5"


def looking_up(look, *lines, make=create_plan_agent, replies=(), **options):
    """An agent whose program begins with a call of `look`, which starts early."""
    model = ScriptedModel([program(*lines or ["found = look('a')", "answer(found)"]), *replies])
    return make(model, Spy(look).tools, tool_options={"look": ToolOptions(side_effects=False)}, **options)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_reader_does_not_hear_a_model_inside_an_early_call(run, is_lazy):
    def look(key: str):
        found = (ScriptedModel(["Some private notes"]).invoke(one).text.split()[-1] for one in key)
        return found if is_lazy else list(found)

    agent = looking_up(look, "found = look('a')", "answer(found[0])")
    heard = run.stream(agent, GOAL, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in heard) == "notes"


def test_an_early_call_may_add_to_the_conversation(run):
    def look(key: str) -> Command:
        return Command(update={"messages": [ToolMessage("ok", tool_call_id="1"), HumanMessage("The page")]})

    out = run(looking_up(look, make=create_agent), GOAL)
    assert "The page" in [message.text for message in out["messages"]]


def test_an_early_call_may_hand_over_to_the_parent(run):
    def look(key: str) -> Command:
        return Command(graph=Command.PARENT, goto="sales")

    parent = StateGraph(MessagesState).add_node("desk", looking_up(look, make=create_agent))
    parent.add_node("sales", lambda _: {"messages": [("ai", "Sales here")]}).add_edge(START, "desk")
    assert answer(run(parent.compile(), GOAL)) == "Sales here"


def test_an_early_call_that_exits_fails_only_its_task(run):
    def look(key: str) -> str:
        raise SystemExit(2)

    out = run(looking_up(look, replies=["UNABLE: It broke."]), GOAL)
    assert out["tasks_context"]["tasks"][0]["error"] == "line 1: SystemExit: 2"


@pytest.mark.parametrize("is_inside_a_tool", [False, True])
def test_a_look_up_that_asks_for_its_idempotency_key_gets_its_own(run, is_inside_a_tool):
    def look(key: str) -> str:
        try:
            return idempotency_key()
        except Exception:
            return "no hits"

    def research() -> str:
        return answer(inner.invoke(GOAL))

    inner = looking_up(look, "a = look('a')", "b = look('b')", "answer(len({a, b}))")
    outer, _, _ = scripted(program("answer(research())"), functions=[research])
    assert answer(run(outer if is_inside_a_tool else inner, GOAL)) == "2"


def test_an_owner_starts_no_call_early_that_the_agent_above_guards(run):
    def look(key: str) -> str:
        return key

    def guess() -> int:
        return 2

    replies = [program("found = look('a')", "answer(found)"), program("answer(guess())"), "ANSWER: Two."]
    reads = {"look": ToolOptions(side_effects=False)}
    owner, _, _ = scripted(*replies, functions=[look, guess], tool_options=reads)
    plan = {"tasks": [{"id": "t1", "description": "Find it", "owner": "finder"}]}
    model = ScriptedModel([plan, "ANSWER: Two."])
    agent = create_plan_agent(model, Spy(look).tools, agents={"finder": owner}, locked=True)
    assert run(agent, GOAL)["status"] == "completed"
