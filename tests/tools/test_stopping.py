import asyncio
import os
import time

import pytest
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.store.memory import InMemoryStore

from planloom import Limits, ToolOptions, create_plan_agent
from planloom.tools import python_tool
from tests.support.harness import call, given, requests, statuses


def test_a_script_ends_when_the_run_is_stopped(tmp_path):
    control = RunControl()

    started = "import pathlib, time; pathlib.Path('started').touch(); time.sleep(600)"

    def when_started():
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        control.request_drain()

    agent = create_plan_agent(None, [python_tool(tmp_path, timeout=600), when_started])
    with pytest.raises(GraphDrained):
        agent.invoke(given(call("a", "run_python", code=started), call("b", "when_started")), control=control)


SLEEPS = "import os, time; os.mkdir(f'pid-{os.getpid()}'); time.sleep(20)"


def _scripts_in(folder):
    return [int(path.name.removeprefix("pid-")) for path in folder.glob("pid-*")]


def _ends_soon(pid):
    for _ in range(500):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        time.sleep(0.01)
    return False


@wrap_tool_call
def sync_hook(request, handler):
    return handler(request)


@pytest.mark.parametrize("options", [{}, {"middleware": [sync_hook], "limits": Limits(max_seconds=60)}])
def test_a_script_ends_when_the_run_is_cancelled(tmp_path, options):
    agent = create_plan_agent(None, [python_tool(tmp_path)], **options)

    async def cancel():
        running = asyncio.create_task(agent.ainvoke(given(call("a", "run_python", code=SLEEPS))))
        while not (running.done() or _scripts_in(tmp_path)):
            await asyncio.sleep(0.01)
        running.cancel()
        await asyncio.wait([running])
        [pid] = _scripts_in(tmp_path)
        return await asyncio.to_thread(_ends_soon, pid)

    assert asyncio.run(cancel())


@pytest.mark.parametrize(
    "options", [{"tool_options": {"run_python": ToolOptions(timeout=1)}}, {"limits": Limits(max_seconds=1)}]
)
def test_a_script_ends_when_the_agent_stops_waiting_for_it(run, tmp_path, options):
    agent = create_plan_agent(None, [python_tool(tmp_path)], **options)
    assert run(agent, given(call("a", "run_python", code=SLEEPS)))["status"] == "failed"
    assert all(map(_ends_soon, _scripts_in(tmp_path)))


def _run_at_most_once(run, tool, code):
    saved = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    agent = create_plan_agent(None, [tool], at_most_once=["run_python"], **saved)
    return run(agent, given(call("a", "run_python", code=code)))


@pytest.mark.parametrize(
    ("code", "limits"),
    [
        ("import time; time.sleep(600)", {"timeout": 0.2}),
        ("print('paid ' * 100)", {"max_output": 50}),
        ("import os, signal; os.kill(os.getpid(), signal.SIGKILL)", {}),
    ],
)
def test_the_outcome_of_a_killed_script_is_unknown(run, tmp_path, code, limits):
    out = _run_at_most_once(run, python_tool(tmp_path, **limits), code)
    assert [name for name, _ in requests(out)] == ["unknown_outcome"]


def test_a_script_that_exits_with_an_error_has_failed(run, tmp_path):
    assert statuses(_run_at_most_once(run, python_tool(tmp_path), "raise SystemExit(3)")) == {"a": "failed"}
