import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.store.memory import InMemoryStore

from planloom import create_plan_agent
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
