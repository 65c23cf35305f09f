"""A newer MCP server is called again on every resume, and a saved answer is for the question that was shown."""

import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from planloom import InputError, create_plan_agent
from planloom.tools.mcp import mcp_tools
from tests.support.harness import call, given, results

pytestmark = pytest.mark.slow

PAY = given(call("pay", "pay"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pricing")


@pytest.fixture(scope="module")
def tools(folder):
    args = [str(Path(__file__).with_name("pricing_server.py")), str(folder)]
    with mcp_tools({"mcpServers": {"pricing": {"command": sys.executable, "args": args}}}) as loaded:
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
        None, tools, at_most_once=["pay"], checkpointer=InMemorySaver(), store=InMemoryStore()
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
