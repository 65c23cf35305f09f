"""Work never runs ahead of its saves, and what it costs stays in proportion to the plan."""

import asyncio
import itertools
import threading
from typing import TypedDict

import pytest
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from planloom import ToolOptions, create_plan_agent, show
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import THREAD, WAIT, Spy, call, echo, given, results


class Database(InMemorySaver):
    """Its saves take a moment. `saved` has the path of each task whose outcome has landed."""

    def __init__(self, lag=0.0, fails=lambda path: False):
        super().__init__()
        self.lag, self.fails, self.saved, self.count = lag, fails, set(), 0
        self._one_at_a_time = threading.Lock()

    def put_writes(self, config, writes, task_id, task_path=""):
        with self._one_at_a_time:
            threading.Event().wait(self.lag)
            paths = {
                value["key"]
                for _, value in writes
                if isinstance(value, dict) and "batch" in value and "key" in value
            }
            if any(map(self.fails, paths)):
                raise OSError("the disk is full")
            super().put_writes(config, writes, task_id, task_path)
            self.saved |= paths
            self.count += 1

    async def aput_writes(self, *args):
        await asyncio.to_thread(self.put_writes, *args)


class ParentState(TypedDict, total=False):
    tasks_context: dict
    status: str


def in_a_parent(agent, checkpointer):
    return StateGraph(ParentState).add_node("agent", agent).add_edge(START, "agent").compile(checkpointer)


def build(tools, saver, host, **options):
    if host == "parent":
        return in_a_parent(create_plan_agent(None, tools, **options), saver)
    return create_plan_agent(None, tools, checkpointer=saver, **options)


def fan(shape, tool, width):
    if shape == "flat":
        return [call(f"t{n}", tool, value=n) for n in range(width * width)]
    if shape == "for_each":
        return [call("all", tool, value="${item}") | {"for_each": list(range(width * width))}]
    row = call("row", tool, value="${item}") | {"for_each": list(range(width))}
    return [{"id": "all", "for_each": list(range(width)), "subtasks": [row]}]


shapes = pytest.mark.parametrize("shape", ["flat", "for_each", "nested"])
hosts = pytest.mark.parametrize("host", ["own", "parent"])


@hosts
@shapes
def test_at_most_twice_max_concurrency_calls_are_started_and_unsaved(run, shape, host):
    saver, started, unsaved = Database(lag=0.003), [], []
    depth = {"flat": 0, "for_each": 1, "nested": 3}[shape]

    def send(value: int):
        """Send."""
        started.append(value)
        unsaved.append(len(started) - sum(path.count("/") == depth for path in set(saver.saved)))

    out = run(build([send], saver, host, max_concurrency=3), given(*fan(shape, "send", 6)))
    assert (out["status"], len(started)) == ("completed", 36)
    assert max(unsaved) <= 6


def test_results_that_queue_for_the_database_are_saved_together_and_none_runs_again(run):
    saver, spy = Database(lag=0.1), Spy(echo)

    def confirm():
        """Ask."""
        return interrupt("Go on?")

    agent = create_plan_agent(None, [*spy.tools, confirm], checkpointer=saver)
    run(agent, given(*fan("flat", "echo", 6), call("ask", "confirm")))
    assert len(saver.saved) == 36
    assert saver.count < 36
    out = run.resume(agent, "yes")
    assert results(out) == {f"t{n}": n for n in range(36)} | {"ask": "yes"}
    assert len(spy.calls) == 36


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_results_that_were_saved_together_are_all_found_after_a_crash(run, durability):
    spy, saver = Spy(echo), Database(lag=0.05, fails=lambda path: path == "last")
    agent = create_plan_agent(None, spy.tools, checkpointer=saver)
    done = {f"t{n}": n for n in range(36)}
    last = call("last", "echo", value=36) | {"blocked_by": list(done)}
    with pytest.raises(OSError, match="disk is full"):
        run(agent, given(*fan("flat", "echo", 6), last))
    assert saver.count < len(saver.saved) == 36
    shown = show(agent, THREAD)["tasks"]
    assert {task["id"]: task["result"] for task in shown if task["status"] == "completed"} == done
    saver.lag, saver.fails = 0, lambda path: False
    assert results(run(agent, None, durability=durability)) == done | {"last": 36}
    assert len(spy.calls) == 36 + 2


def test_a_tools_own_task_calls_each_get_their_own_result(run):
    @task
    def double(value):
        return 2 * value

    def double_both(first: int, second: int):
        """Double each."""
        return [double(first).result(), double(second).result()]

    @task
    async def adouble(value):
        return 2 * value

    async def adouble_both(first: int, second: int):
        """Double each."""
        return [await adouble(first), await adouble(second)]

    tool = StructuredTool.from_function(double_both, adouble_both)
    agent = create_plan_agent(None, [tool], checkpointer=InMemorySaver())
    assert results(run(agent, given(call("t", "double_both", first=1, second=5)))) == {"t": [2, 10]}


def test_a_call_starts_only_once_what_led_to_it_is_saved(run):
    saver, seen = Database(lag=0.01), {}

    def look(value: str):
        """Note what is saved."""
        seen[value] = set(saver.saved)
        return "b"

    model = ScriptedModel(executor=[tool_call("look", value="c"), "Seen."], summarizer=["Done."])
    step = {"id": "c", "subject": "Look", "blocked_by": ["b"]}
    agent = create_plan_agent(model, [look], review="failures", checkpointer=saver)
    run(agent, given(call("a", "look", value="a"), call("b", "look", value="${a}"), step))
    assert seen == {"a": set(), "b": {"a"}, "c": {"a", "b", "c#0"}}


@hosts
@shapes
def test_a_failed_save_stops_new_calls_and_reaches_the_caller(run, shape, host):
    spy, saver = Spy(echo), Database(fails=lambda path: len(saver.saved) >= 5)
    agent = build(spy.tools, saver, host, max_concurrency=2)
    with pytest.raises(OSError, match="disk is full"):
        run(agent, given(*fan(shape, "echo", 6)))
    assert len(spy.calls) <= 5 + 4
    saver.fails = lambda path: False
    assert run(agent, None)["status"] == "completed"
    assert 36 <= len(spy.calls) <= 36 + 4


@pytest.mark.parametrize("room", range(8))
def test_a_disk_that_fills_between_batches_is_the_error_that_is_raised(run, room):
    class Filling(InMemorySaver):
        def put(self, *args):
            threading.Event().wait(0.01)
            if next(saves) >= room:
                raise OSError("the disk is full")
            return super().put(*args)

        async def aput(self, *args):
            return await asyncio.to_thread(self.put, *args)

    saves = itertools.count()
    with pytest.raises(OSError, match="disk is full"):
        run(create_plan_agent(None, [echo], checkpointer=Filling()), given(call("e", "echo")))


def test_a_dependent_never_gets_a_result_that_was_not_saved(run):
    quotes, used, saver = iter([1, 2]), [], Database(fails=lambda path: path == "q")

    def quote():
        """Give another price each time."""
        return next(quotes)

    def pay(amount: int):
        """Pay."""
        used.append(amount)
        return amount

    agent = create_plan_agent(None, [quote, pay], checkpointer=saver)
    with pytest.raises(OSError, match="disk is full"):
        run(agent, given(call("q", "quote"), call("p", "pay", amount="${q}")))
    saver.fails = lambda path: False
    assert (results(run(agent, None)), used) == ({"q": 2, "p": 2}, [2])


def test_no_call_starts_before_a_parent_graph_has_saved_its_step(run):
    order = []

    class SlowAtTheTop(InMemorySaver):
        def put(self, config, checkpoint, metadata, versions):
            if config["configurable"]["checkpoint_ns"] == "" and metadata["step"] == 0:
                threading.Event().wait(0.3)
                order.append("parent saved")
            return super().put(config, checkpoint, metadata, versions)

        async def aput(self, *args):
            return await asyncio.to_thread(self.put, *args)

    def send():
        """Send."""
        order.append("sent")

    run(build([send], SlowAtTheTop(), "parent"), given(call("s", "send")))
    assert order == ["parent saved", "sent"]


def test_a_graph_in_between_that_saves_nothing_holds_nothing_up(run):
    middle = in_a_parent(create_plan_agent(None, [echo]), False)
    assert run(in_a_parent(middle, InMemorySaver()), given(call("e", "echo")))["status"] == "completed"


def test_a_checkpointer_from_before_task_paths_works(run):
    class Old(InMemorySaver):
        def put_writes(self, config, writes, task_id):
            super().put_writes(config, writes, task_id)

        async def aput_writes(self, config, writes, task_id):
            self.put_writes(config, writes, task_id)

    agent = create_plan_agent(None, [echo], checkpointer=Old())
    assert results(run(agent, given(call("e", "echo", value=1)))) == {"e": 1}


def test_a_chain_of_approvals_costs_writes_in_proportion_to_its_length(run):
    def writes(length):
        saver = Database()
        agent = create_plan_agent(None, [echo], interrupt_on={"echo": True}, checkpointer=saver)
        out = run(agent, given(*({"tool": "echo", "args": {"value": n}} for n in range(length))))
        for _ in range(length):
            out = run.resume(agent, True)
        assert out["status"] == "completed"
        return saver.count

    assert writes(12) <= 4 * writes(3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["flat", "for_each", "nested", "chain"])
def test_threads_do_not_grow_with_the_plan(run, shape):
    before, counts = threading.active_count(), []

    def count(value: int):
        """Count the threads."""
        counts.append(threading.active_count() - before)

    tasks = [{"tool": "count", "args": {"value": 0}}] * 900 if shape == "chain" else fan(shape, "count", 30)
    run(create_plan_agent(None, [count], checkpointer=Database(lag=0.001)), given(*tasks))
    assert len(counts) == 900
    assert max(counts) < 350


def test_calls_that_queue_for_a_capped_tool_keep_no_other_task_waiting(run):
    other_ran = threading.Event()

    def capped(value: int):
        """Wait for the other tool."""
        assert other_ran.wait(WAIT)

    def other():
        """Run."""
        other_ran.set()

    options = {"capped": ToolOptions(max_concurrency=1)}
    agent = create_plan_agent(None, [capped, other], max_concurrency=2, tool_options=options)
    assert run(agent, given(*fan("flat", "capped", 9), call("z", "other")))["status"] == "completed"
