"""Pauses, stops and edits in the middle of a batch."""

import asyncio
import collections
import gc
import random
import signal
import sys
import threading
import time

import pytest
from hypothesis import given as for_all
from hypothesis import settings, strategies
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt

from planloom import create_plan_agent, show
from tests.support.harness import THREAD, WAIT, Runner, Spy, add, call, echo, given, results, statuses, tasks


def ask(question: str):
    return interrupt(question)


def agent_for(tools, **options):
    return create_plan_agent(None, tools, checkpointer=InMemorySaver(), **options)


def pauses(out):
    return {pause.value: pause.id for pause in out.get("__interrupt__", ())}


def test_simultaneous_interrupts_all_show_once_and_each_gets_its_own_answer(run):
    agent = agent_for([ask, echo])
    steps = [call(name, "ask", question=name) for name in "abc"]
    out = run(agent, given(*steps, call("all", "echo", value=["${a}", "${b}", "${c}"])))
    assert sorted(pause.value for pause in out["__interrupt__"]) == ["a", "b", "c"]
    out = run.resume(agent, {pauses(out)["b"]: "B"})
    assert sorted(pauses(out)) == ["a", "c"]
    out = run.resume(agent, {pause: name.upper() for name, pause in pauses(out).items()})
    assert results(out)["all"] == ["A", "B", "C"]


def test_a_bare_answer_is_not_handed_on_to_a_later_interrupt(run):
    agent = agent_for([ask])
    later = [call(name, "ask", question=name) | {"blocked_by": ["a"]} for name in "bc"]
    run(agent, given(call("a", "ask", question="a"), *later))
    out = run.resume(agent, "for a")
    out = run.resume(agent, {pauses(out)["b"]: "for b"})
    assert list(pauses(out)) == ["c"]


def test_a_resume_that_also_updates_the_state_keeps_answers_with_their_tasks(run):
    agent = agent_for([ask, echo])
    out = run(agent, given(call("a", "ask", question="a"), call("b", "ask", question="b")))
    first = call("first", "echo", value=0) | {"blocks": []}
    answers = {pause: name.upper() for name, pause in pauses(out).items()}
    out = run(
        agent,
        Command(
            resume=answers,
            update={"tasks_context": {"tasks": [first, call("then", "echo", value="${first}")]}},
        ),
    )
    assert results(out) == {"a": "A", "b": "B", "first": 0, "then": 0}


HALF_DONE = given(
    call("sum", "add", a=1, b=1), call("copy", "echo", value="${sum}"), call("q", "ask", question="${copy}?")
)


def test_a_saved_result_is_not_used_for_a_call_that_was_edited(run):
    agent = agent_for([ask, add, echo])
    run(agent, HALF_DONE)
    out = run(
        agent,
        Command(
            resume="stale", update={"tasks_context": {"tasks": [{"id": "sum", "args": {"a": 5, "b": 5}}]}}
        ),
    )
    assert list(pauses(out)) == ["10.0?"]
    assert results(run.resume(agent, "fresh")) == {"sum": 10, "copy": 10, "q": "fresh"}


@pytest.mark.parametrize("how", ["update_state", "update_state as executor", "checkpoint_id"])
def test_a_half_done_batch_is_not_run_again_after_an_edit_or_a_fork(run, how):
    spy = Spy(add, echo)
    agent = agent_for([ask, *spy.tools])
    run(agent, HALF_DONE)
    config = agent.get_state(THREAD).config
    if how != "checkpoint_id":
        config = agent.update_state(
            THREAD,
            {"tasks_context": {"metadata": {"note": 1}}},
            as_node="executor" if "as" in how.split() else None,
        )
    assert list(pauses(run(agent, None, config))) == ["2.0?"]
    out = run.resume(agent, "fine")
    assert (spy.names, out["status"], out["usage"]["tool_calls"]) == (["add", "echo"], "completed", 3)


def test_a_fork_from_before_a_finished_batch_runs_it_afresh(run):
    spy = Spy(add)
    agent = agent_for(spy.tools)
    run(agent, given(call("sum", "add", a=1, b=1)))
    before = next(state for state in agent.get_state_history(THREAD) if state.next == ("executor",))
    assert (run(agent, None, before.config)["status"], spy.names) == ("completed", ["add", "add"])


def test_show_and_the_next_turn_see_what_a_paused_batch_saved(run):
    agent = agent_for([ask, add, echo])
    lanes = {
        "id": "n",
        "for_each": [1],
        "subtasks": [{"tool": "echo", "args": {"value": "in"}}, {"tool": "ask", "args": {"question": "n"}}],
    }
    run(agent, given(*HALF_DONE["tasks_context"]["tasks"], lanes))
    assert set(statuses(agent.get_state(THREAD).values).values()) == {"pending"}
    shown = show(agent, THREAD)
    assert [task["status"] for task in shown["tasks"]] == ["completed", "completed", "pending", "in_progress"]
    assert shown["tasks"][3]["children"][0]["children"][0]["result"] == "in"
    assert (shown["status"], shown["usage"]["tool_calls"], len(shown["waiting_for"])) == ("running", 3, 2)
    out = run(agent, given(call("sum", "echo", value="${copy}")))
    assert (results(out), statuses(out)["q"]) == ({"sum_turn1": 2, "copy": 2, "sum": 2}, "deleted")


CHAIN = given(*({"tool": "step", "args": {"n": n}} for n in range(6)))


def test_a_drain_stops_between_tasks_and_the_run_resumes(run):
    control, ran = RunControl(), []

    def step(n: int):
        ran.append(n)
        if n == 2:
            control.request_drain()

    agent = agent_for([step])
    with pytest.raises(GraphDrained):
        run(agent, CHAIN, control=control)
    assert ran == [0, 1, 2]
    assert (run(agent, None)["status"], ran) == ("completed", list(range(6)))


@pytest.mark.parametrize("streamed", [False, True])
def test_ctrl_c_does_not_let_the_batch_run_on(streamed):
    ran, handled = [], threading.Event()

    def on_sigint(*_):
        handled.set()
        raise KeyboardInterrupt

    def step(n: int):
        ran.append(n)
        if n == 2:
            time.sleep(0.1)  # For the main thread to finish issuing, and settle down to wait.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert handled.wait(WAIT)
            time.sleep(0.5)  # For the error to reach the handlers above.

    agent = agent_for([step])
    before = signal.signal(signal.SIGINT, on_sigint)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(agent.stream(CHAIN, THREAD, stream_mode="custom" if streamed else "values"))
    finally:
        signal.signal(signal.SIGINT, before)
    assert ran == [0, 1, 2]
    assert agent.invoke(None, THREAD)["status"] == "completed"
    assert [n for n in ran if n != 2] == [0, 1, 3, 4, 5]


def test_a_cancelled_async_run_resumes_from_its_saved_tasks():
    ran = []

    async def main():
        reached = asyncio.Event()

        async def step(n: int):
            ran.append(n)
            if n == 2 and not reached.is_set():
                reached.set()
                await asyncio.Event().wait()

        agent = agent_for([step])
        running = asyncio.create_task(agent.ainvoke(CHAIN, THREAD))
        await reached.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        return await agent.ainvoke(None, THREAD)

    assert (asyncio.run(main())["status"], ran) == ("completed", [0, 1, 2, 2, 3, 4, 5])


@settings(max_examples=40)
@for_all(seed=strategies.integers(0, 2**32), is_async=strategies.booleans())
def test_random_plans_timings_failures_and_pauses(seed, is_async):
    """No task starts before its dependencies end, none runs twice, and no result lands on another task."""
    rng = random.Random(seed)
    names = [f"t{n}" for n in range(rng.randint(1, 14))]
    needs = {name: rng.sample(names[:n], rng.randint(0, min(n, 3))) for n, name in enumerate(names)}
    kinds = {name: rng.choice(["ok"] * 5 + ["fails", "asks", "asks", "guarded"]) for name in names}
    delays = {name: rng.random() / 300 for name in names}
    ended, early = collections.Counter(), []

    def work(name: str, seen: list):
        early.extend(other for other in needs[name] if not ended[other])
        said = interrupt(name) if kinds[name] == "asks" else f"for {name}"
        time.sleep(delays[name])
        ended[name] += 1
        if kinds[name] == "fails":
            raise RuntimeError(name)
        return {"name": name, "seen": seen, "said": said}

    def task(name):
        direct = call(name, "work", name=name, seen=[f"${{{other}.name}}" for other in needs[name]])
        return {"id": name, "subtasks": [direct | {"id": "inner"}]} if rng.random() < 0.3 else direct

    agent = agent_for(
        [work],
        interrupt_on={"work": lambda args: kinds[args["name"]] == "guarded"},
        max_concurrency=rng.choice([1, 2, 32]),
        review=rng.choice(["end", "end", "each"]),
    )
    with asyncio.Runner() as loop:
        run = Runner(loop if is_async else None)
        out = run(agent, given(*map(task, rng.sample(names, len(names)))))
        while waiting := out.get("__interrupt__"):
            some = rng.sample(waiting, rng.randint(1, len(waiting)))
            answers = {
                pause.id: f"for {pause.value}" if isinstance(pause.value, str) else True for pause in some
            }
            if rng.random() < 0.15:
                agent.update_state(THREAD, {"tasks_context": {"metadata": {"edited": True}}})
                out = run(agent, None)
            else:
                out = run.resume(
                    agent, answers if len(waiting) > 1 or rng.random() < 0.5 else answers[some[0].id]
                )

    expected = {}
    for name in names:
        can_run = all(expected[other] == "completed" for other in needs[name])
        expected[name] = "skipped" if not can_run else "failed" if kinds[name] == "fails" else "completed"
    assert (statuses(out), early) == (expected, [])
    assert ended == collections.Counter(name for name in names if expected[name] != "skipped")
    for name, result in results(out).items():
        assert result == {"name": name, "seen": needs[name], "said": f"for {name}"}
    assert all(name in tasks(out)[name]["error"] for name in names if expected[name] == "failed")


def test_a_batch_that_ended_just_before_a_crash_is_not_run_again(run):
    class DiesOnce(InMemorySaver):
        """Loses everything from the executor's report on, as a process that was killed then would."""

        armed, dead = True, False

        def put_writes(self, config, writes, *args):
            reports = any(channel == "branch:to:reviewer" for channel, _ in writes)
            self.dead = self.dead or (self.armed and reports)
            if self.dead:
                raise OSError("killed")
            super().put_writes(config, writes, *args)

        def put(self, *args):
            if self.dead:
                raise OSError("killed")
            return super().put(*args)

    spy, saver = Spy(add, echo), DiesOnce()
    agent = create_plan_agent(None, spy.tools, checkpointer=saver)
    steps = given(call("sum", "add", a=1, b=1), call("each", "echo", value="${sum}") | {"for_each": [1, 2]})
    with pytest.raises(OSError, match="killed"):
        run(agent, steps)
    saver.armed = saver.dead = False
    assert agent.get_state(THREAD).next == ("executor",)
    out = run(agent, None)
    assert (results(out), len(spy.calls), out["usage"]["tool_calls"]) == ({"sum": 2, "each": [2, 2]}, 3, 3)


def test_no_garbage_is_collected_while_the_run_looks_for_ctrl_c(run, monkeypatch):
    """On Python 3.11, a collection inside `sys._current_exceptions` can deadlock a process with many threads."""
    collecting, look = [], sys._current_exceptions
    monkeypatch.setattr(sys, "_current_exceptions", lambda: collecting.append(gc.isenabled()) or look())

    def step(n: int):
        return n

    run(agent_for([step]), CHAIN)
    assert (set(collecting), gc.isenabled()) == ({False}, True)
