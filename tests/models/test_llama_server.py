"""Opt-in: a real model under a real `llama-server`. CONTRIBUTING.md says how to set it up.

SmolLM2-135M-Instruct plans badly. These tests check the protocol, and that a run ends within its limits
with a true status, whatever the model writes.
"""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from langchain_openai import ChatOpenAI

from planloom import Limits, create_plan_agent
from planloom.accuracy import load_cases, measure
from tests.support.harness import Spy, add, answer, call, divide, given, multiply, statuses

pytestmark = pytest.mark.timeout(900)
LIMITS = Limits(max_model_calls=6, max_tool_calls=10, max_step_calls=2)


@pytest.fixture(scope="module")
def url():
    if address := os.environ.get("PLANLOOM_LLAMA_URL"):
        yield address
        return
    if not (weights := os.environ.get("PLANLOOM_LLAMA_GGUF")):
        pytest.skip(
            "opt-in: set PLANLOOM_LLAMA_URL to a running llama-server, or PLANLOOM_LLAMA_GGUF to a model"
        )
    if not (program := shutil.which("llama-server")):
        pytest.fail("PLANLOOM_LLAMA_GGUF is set, and llama-server is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 4096 --jinja".split()
    with subprocess.Popen(
        [program, "--model", weights, *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as server:
        drain = threading.Thread(target=server.stdout.read)
        try:
            ready = any(b"server is listening" in line or b"listening on" in line for line in server.stdout)
            assert ready, "llama-server ended before it was ready"
            drain.start()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            if drain.is_alive():
                drain.join()


@pytest.fixture
def model(url):
    return ChatOpenAI(
        model="local",
        base_url=url,
        api_key="none",
        temperature=0,
        max_tokens=64,
        stream_usage=True,
        timeout=300,
        default_headers={"Connection": "close"},  # A kept connection would outlive its test's event loop.,
    )


def check_the_ending(out, spy):
    usage, done = out["usage"], statuses(out).values()
    print(out["status"], out["stop_reason"], statuses(out), usage, repr(answer(out)))
    assert 1 <= usage["model_calls"] <= LIMITS.max_model_calls
    assert len(spy.calls) <= usage["tool_calls"] <= LIMITS.max_tool_calls
    assert usage["input_tokens"] > 0 and answer(out)
    assert not {"pending", "in_progress"} & set(done)
    if out["status"] == "completed":
        assert out["stop_reason"] is None and "failed" not in done
    elif out["status"] != "needs_input":
        assert out["stop_reason"]
        assert out["status"] == ("partial" if "completed" in done else "failed")


@pytest.mark.parametrize("method", ["text", "json_mode", "json_schema", "function_calling"])
def test_a_goal_ends_within_its_limits(model, method):
    spy = Spy(add, multiply)
    agent = create_plan_agent(model, spy.tools, limits=LIMITS, structured_output=method)
    check_the_ending(agent.invoke({"messages": "Add 2 and 3, then multiply by 4."}), spy)


def test_a_failure_is_reported_and_the_answer_streams(model):
    spy = Spy(add, divide)
    agent = create_plan_agent(model, spy.tools, limits=LIMITS, max_plan_revisions=0)
    step = {"id": "t3", "description": "Write ${t1} in words", "tools": []}
    tasks = given(call("t1", "add", a=2, b=3), call("t2", "divide", a=1, b=0), step)

    async def gather():
        return [chunk async for chunk in agent.astream(tasks, stream_mode=["messages", "values"])]

    chunks = asyncio.run(gather())
    out = chunks[-1][1]
    check_the_ending(out, spy)
    assert out["status"] == "partial" and "division by zero" in answer(out)
    assert {chunk[1]["langgraph_node"] for mode, chunk in chunks if mode == "messages"} == {"summarizer"}


def test_accuracy_is_measured_for_both_agents(model):
    cases = load_cases(Path(__file__).parents[2] / "examples" / "word_problems.jsonl")[:1]
    for score in asyncio.run(measure(model, cases, max_model_calls=3)):
        print(score)
        assert score.errors == 0 and score.total("input_tokens") > 0
