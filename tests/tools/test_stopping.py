import time

import pytest
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from planloom import create_plan_agent
from planloom.tools import python_tool
from tests.support.harness import call, given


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
