"""A run that OpenAI's client recorded from a scripted server replays in another process, with no request."""

import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from langchain_core.caches import InMemoryCache

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.models.replayed import converse, stock
from tests.support.openai_server import Call, OpenAIServer, Reply

SCRIPT = [
    "```python\ncounts = [stock(item) for item in {'pen', 'paper', 'clip'}]\nprint(sum(counts), today())\n```",
    "```python\nmore = ask('Count the tape', counts, tools=[stock])\nstock('ink')\n```",
    Reply(tool_calls=[Call("stock", {"item": "tape"}), Call("stock", {"item": "glue"})]),
    "4 rolls",
    "```python\nprint(clerk('Count the string', more))\n```",
    Reply(tool_calls=[Call("stock", {"item": "string"})]),
    "6 balls",
    "ANSWER: All counted.",
    {"tasks": [{"id": "t1", "description": "Count the pens"}]},
    Reply(tool_calls=[Call("stock", {"item": "pen"})]),
    "3",
    "ANSWER: Still 3.",
]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["invoke", "astream"])
def test_stages_revisions_steps_and_sub_agents_replay(tmp_path, how):
    with OpenAIServer(SCRIPT) as server:
        recorded = converse(tmp_path, server.url, "record")
        replay = subprocess.run(
            [sys.executable, "-m", "tests.models.replayed", tmp_path, server.url, how],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TZ": "Pacific/Kiritimati", "PYTHONHASHSEED": "7"},
            capture_output=True,
            text=True,
        )
    assert replay.returncode == 0, replay.stderr
    assert [turn["answer"] for turn in recorded] == ["All counted.", "Still 3."]
    assert len(server.requests) == len(SCRIPT)
    assert str(date.today()) not in json.dumps(server.requests)
    for first, again in zip(recorded, json.loads(replay.stdout), strict=True):
        assert (again["answer"], again["status"]) == (first["answer"], "completed")
        assert again["usage"]["replayed_calls"] == first["usage"]["model_calls"]
        assert again["usage"]["input_tokens"] == first["usage"]["input_tokens"]
        assert "cost_usd" not in again["usage"]


def test_a_model_step_replays_through_langchains_own_cache(run):
    cache = InMemoryCache()
    for replies in ([tool_call("stock", item="pen"), "3", "ANSWER: 3"], []):
        model = ScriptedModel(replies)
        model.cache = cache
        agent = create_plan_agent(model, [stock], clock=lambda: datetime(2020, 3, 2, tzinfo=UTC))
        out = run(agent, {"messages": "Count", "tasks_context": {"tasks": ["Count the pens"]}})
        assert out["messages"][-1].text == "3"
    assert out["usage"]["replayed_calls"] == 3
