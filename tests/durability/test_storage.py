"""The same scenarios on memory, SQLite and PostgreSQL, sync and async. The models are scripted."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy
import openai
import pydantic
import pytest
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt

from planloom import InputError, Limits, Task, TaskContext, create_plan_agent
from planloom.testing import ScriptedModel
from tests.durability import orders
from tests.durability.storage import show
from tests.support.harness import (
    THREAD,
    Spy,
    add,
    answer,
    call,
    echo,
    ending,
    given,
    requests,
    results,
    statuses,
)
from tests.support.openai_server import HttpError, OpenAIServer


class Parcel(pydantic.BaseModel):
    weight: int


@dataclasses.dataclass
class Label:
    text: str


def test_an_order_goes_on_after_a_restart_at_each_approval(database, run, tmp_path):
    ledger, asked = orders.Ledger(tmp_path / "ledger"), []
    with database.open(run) as saving:
        out = run(orders.build(ledger, **saving), orders.request(2))
    while "__interrupt__" in out:
        asked += requests(out)
        with database.open(run) as saving:
            decisions = orders.decide(ledger, out["__interrupt__"][0].value)
            out = run.resume(orders.build(ledger, **saving), decisions)

    assert asked == [("charge", {"order": 2, "amount": 37}), ("notify", {"order": 2})]
    assert orders.faults(ledger.read(), 2, answer(out)) == []
    assert (out["status"], out["revisions"], max(ledger.counts().values())) == ("completed", 1, 1)


def test_a_model_outage_loses_no_finished_task(saving, run):
    spy = Spy(add)
    model = ScriptedModel(executor=[ConnectionError("down"), "five"], summarizer=["Five."])
    agent = create_plan_agent(model, spy.tools, review="failures", **saving)
    with pytest.raises(ConnectionError):
        run(
            agent,
            given(call("a", "add", a=2, b=3), {"id": "b", "subject": "Spell ${a}", "blocked_by": ["a"]}),
        )

    assert [task["status"] for task in show(run, agent)["tasks"]] == ["completed", "pending"]
    out = run(agent, None)
    assert (results(out), spy.names, out["usage"]["tool_calls"]) == ({"a": 5, "b": "five"}, ["add"], 1)


def test_tools_that_ask_at_once_get_their_own_answers(saving, run):
    def ask(about: str):
        """Ask a person."""
        return interrupt(about)

    agent = create_plan_agent(None, [ask], **saving)
    out = run(agent, given(*(call(name, "ask", about=name) for name in "abc")))
    out = run.resume(agent, {pause.id: pause.value.upper() for pause in out["__interrupt__"]})
    assert results(out) == {"a": "A", "b": "B", "c": "C"}


def test_a_refusal_and_a_budget_outlast_a_pause(saving, run):
    spy = Spy(add, echo)
    agent = create_plan_agent(
        None, spy.tools, interrupt_on={"add": True}, limits=Limits(max_tool_calls=1), **saving
    )
    run(agent, given(call("a", "echo", value=1), call("b", "add", a=1, b=1)))
    assert ending(run.resume(agent, "no")) == ("rejected", "call_rejected")
    run(agent, given(call("a", "echo", value=1), call("b", "add", a=1, b=1)))
    assert ending(run.resume(agent, "yes")) == ("partial", "max_tool_calls")
    assert spy.names == ["echo", "echo"]


def test_a_redo_reruns_a_task_and_its_dependents_only(saving, run):
    spy = Spy(add, echo)
    agent = create_plan_agent(None, spy.tools, **saving)
    run(
        agent,
        given(call("a", "echo", value=1), call("b", "add", a="${a}", b=1), call("c", "echo", value="${b}")),
    )
    out = run(agent, {"redo": "b"})
    assert (results(out), spy.names[3:]) == ({"a": 1, "b": 2, "c": 2}, ["add", "echo"])


def test_a_new_turn_cancels_a_waiting_call(saving, run):
    spy = Spy(add, echo)
    agent = create_plan_agent(None, spy.tools, interrupt_on={"add": True}, **saving)
    run(agent, given(call("a", "add", a=1, b=1)))
    run(agent, given(call("b", "echo", value=1)))
    shown = show(run, agent)
    assert (shown["status"], shown["waiting_for"], spy.names) == ("completed", [], ["echo"])


def test_awkward_values_read_back_as_they_were_first_seen(saving, run):
    def awkward(note: str):
        """Give what serializers choke on."""
        return {
            "z": 2**70,
            "a": numpy.float64(0.5),
            "text": "nul\0 \ud800 订单",
            "nan": float("nan"),
            "set": {1},
        }

    agent = create_plan_agent(None, [awkward], at_most_once=["awkward"], **saving)
    config = {"configurable": {"thread_id": "a.b/c d%'订单"}}
    # The second call is the same as the first, so its result is read back from the store.
    twice = [call("a", "awkward", note="\0"), call("b", "awkward", note="\0") | {"blocked_by": ["a"]}]
    out = run(agent, given(*twice) | {"messages": "nul\0", "inputs": {"n": 2**70}}, config)

    assert statuses(out) == {"a": "completed", "b": "completed"}
    saved = [json.dumps(task["result"], allow_nan=False) for task in show(run, agent, config)["tasks"]]
    assert saved == [json.dumps(results(out)["a"])] * 2


def test_no_class_of_ours_or_of_a_tool_is_saved(database, saving, run):
    def pack():
        """Give objects."""
        return [Parcel(weight=2), Label("fragile")]

    agent = create_plan_agent(None, [pack, echo], approve_plan=True, **saving)
    tasks = [Task(id="a", tool="pack", args={}), Task(id="b", tool="echo", args={"value": "${a}"})]
    run(agent, {"tasks_context": TaskContext(tasks=tasks), "inputs": {"parcel": Parcel(weight=1)}})
    assert results(run.resume(agent, True))["b"] == [{"weight": 2}, {"text": "fragile"}]

    held = database.checkpoint_bytes()
    assert b"fragile" in held
    assert [name for name in (b"planloom.", b"TaskContext", b"Parcel", b"Label") if name in held] == []


def test_no_key_or_password_is_saved(database, saving, run, monkeypatch):
    model_key, tool_key = "sk-made-up-model-key", "made-up-tool-key"
    password = urlsplit(getattr(database, "address", "")).password or "made-up-password"
    monkeypatch.setenv("SHOP_API_KEY", tool_key)

    def connect():
        """Fail as careless clients do."""
        raise ConnectionRefusedError(
            f"cannot reach postgresql://shop:{password}@127.0.0.1/shop with {tool_key}"
        )

    with OpenAIServer([HttpError(401, f"Incorrect API key provided: {model_key}")]) as server:
        model = ChatOpenAI(model="scripted", base_url=server.url, api_key=model_key, max_retries=0)
        agent = create_plan_agent(model, [connect], at_most_once=["connect"], **saving)
        with pytest.raises(openai.AuthenticationError) as raised:
            run(agent, given(call("a", "connect")))
        model.root_client.close()
        if run.loop:
            run.loop.run(model.root_async_client.close())

    held = database.checkpoint_bytes() + database.store_bytes() + str(raised.value).encode()
    assert b"cannot reach" in held and b"Incorrect API key" in held
    assert [secret for secret in (model_key, tool_key, password) if secret.encode() in held] == []


def test_a_thread_from_a_later_format_is_refused(memory, run):
    agent = create_plan_agent(None, [echo], **memory)
    run(agent, given(call("a", "echo")))
    assert agent.get_state(THREAD).values["turn"]["format"] == 2
    agent.update_state(THREAD, {"turn": {"format": 3}})
    for use in (lambda: show(run, agent), lambda: run(agent, given(call("b", "echo")))):
        with pytest.raises(InputError, match="saved in format 3"):
            use()


@pytest.mark.skipif("LANGGRAPH_STRICT_MSGPACK" in os.environ, reason="this run is the strict one")
def test_the_same_scenarios_pass_with_the_strict_serializer():
    """LangGraph reads the variable as it is imported, so this takes a new process."""
    files = [__file__, Path(__file__).with_name("test_saved_runs.py")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env=os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
