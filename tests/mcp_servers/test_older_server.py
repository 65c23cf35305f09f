"""Questions, hints and lost replies, against a scripted server that speaks MCP 2025-11-25."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import InputError, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from planloom.tools.mcp import mcp_tools
from tests.support.harness import call, given, plan, requests, results, statuses, tasks

pytestmark = pytest.mark.slow

BOOK = given(call("trip", "book", questions=["Where?", "When?"]))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.log"


@pytest.fixture
def config(log):
    server = Path(__file__).with_name("older_server.py")
    return {"mcpServers": {"older": {"command": sys.executable, "args": [str(server), str(log)]}}}


@pytest.fixture
def tools(config):
    with mcp_tools(config) as loaded:
        yield loaded


def question(out):
    [pause] = out["__interrupt__"]
    [request] = pause.value["requests"]
    assert (pause.value["type"], request["mode"]) == ("mcp_elicitation", "form")
    return request["message"]


def reply(out, value, action="accept"):
    [request] = out["__interrupt__"][0].value["requests"]
    return {"responses": {request["key"]: {"action": action, "content": {"value": value}}}}


def test_each_question_pauses_and_the_call_is_made_once(run, tools, log):
    agent = create_plan_agent(None, tools, checkpointer=InMemorySaver())
    out = run(agent, BOOK)
    assert question(out) == "Where?"
    out = run.resume(agent, reply(out, "Oslo"))
    assert question(out) == "When?"
    out = run.resume(agent, reply(out, "unsent", "decline"))
    assert (results(out), log.read_text()) == ({"trip": "book Oslo decline"}, "book\n")


def test_a_read_only_call_can_start_while_its_program_is_written(run, tools, log):
    model = ScriptedModel(["```python\nseen = peek()\nanswer(seen)\n```"])
    out = run(create_plan_agent(model, tools), {"messages": "Look."})
    assert (out["status"], out["messages"][-1].text, log.read_text()) == ("completed", "peek", "peek\n")


def test_its_question_is_asked_by_its_task(run, tools):
    model = ScriptedModel(['```python\nseen = peek(["Where?"])\nanswer(seen)\n```'])
    agent = create_plan_agent(model, tools, checkpointer=InMemorySaver())
    out = run(agent, {"messages": "Look."})
    assert question(out) == "Where?"
    assert run.resume(agent, reply(out, "Oslo"))["messages"][-1].text == "peek Oslo"


def test_after_a_restart_the_call_is_made_again_with_the_saved_answers(run, config):
    saver = InMemorySaver()
    with mcp_tools(config) as tools:
        agent = create_plan_agent(None, tools, checkpointer=saver)
        out = run.resume(agent, reply(run(agent, BOOK), "Oslo"))
    with mcp_tools(config) as tools:
        out = run.resume(create_plan_agent(None, tools, checkpointer=saver), reply(out, "May"))
    assert results(out) == {"trip": "book Oslo May"}


def test_after_a_restart_a_question_whose_wording_changed_is_asked_again(run, config):
    saver = InMemorySaver()
    with mcp_tools(config) as tools:
        priced = given(call("trip", "book", questions=["Pay {calls}00?", "When?"]))
        out = run(create_plan_agent(None, tools, checkpointer=saver), priced)
        assert question(out) == "Pay 100?"
    with mcp_tools(config) as tools:
        agent = create_plan_agent(None, tools, checkpointer=saver)
        out = run.resume(agent, reply(out, "yes"))
        assert question(out) == "Pay 200?"
        out = run.resume(agent, reply(out, "no"))
        assert results(run.resume(agent, reply(out, "May"))) == {"trip": "book no May"}


def test_paused_threads_keep_their_own_calls_and_hold_up_no_other(run, tools):
    agent = create_plan_agent(None, tools, checkpointer=InMemorySaver())
    threads = {name: {"configurable": {"thread_id": name}} for name in ("Oslo", "Rome")}
    asking = given(call("trip", "book", questions=["Where?"]), call("look", "peek"))
    paused = {name: run(agent, asking, thread) for name, thread in threads.items()}
    for name in reversed(threads):
        out = run.resume(agent, reply(paused[name], name), threads[name])
        assert results(out) == {"trip": f"book {name}", "look": "peek"}


def test_calls_made_one_at_a_time_each_get_their_own_answer(run, tools):
    both = given(*(call(name, "book", questions=[name]) for name in "ab"))
    options = {"book": ToolOptions(max_concurrency=1)}
    agent = create_plan_agent(None, tools, tool_options=options, checkpointer=InMemorySaver())
    out = run(agent, both)
    while pauses := out.get("__interrupt__"):
        answers = {p.id: reply({"__interrupt__": [p]}, p.value["requests"][0]["message"]) for p in pauses}
        out = run.resume(agent, answers)
    assert results(out) == {"a": "book a", "b": "book b"}


def test_a_question_that_could_be_either_calls_is_refused(tools, monkeypatch):
    monkeypatch.setattr("planloom.tools.mcp_questions._SECONDS_TO_FIND_THE_CALL", 0.2)
    both = given(call("a", "ask_meanwhile", questions=["Where?"]), call("b", "work_meanwhile"))
    out = create_plan_agent(None, tools).invoke(both)
    assert statuses(out) == {"a": "failed", "b": "completed"}
    assert "max_concurrency=1" in tasks(out)["a"]["error"]


def test_a_bad_answer_or_no_graph_is_a_clear_error(run, tools):
    agent = create_plan_agent(None, tools, checkpointer=InMemorySaver())
    out = run(agent, BOOK)
    for bad in ("yes", reply(out, "Oslo", "agree"), reply(out, 3)):
        with pytest.raises(InputError, match=r'still waits.*Answer with \{"responses"'):
            run.resume(agent, bad)
    assert question(run.resume(agent, reply(out, "Oslo"))) == "When?"
    with pytest.raises(InputError, match="only a graph"):
        next(tool for tool in tools if tool.name == "book").invoke({"questions": ["Where?"]})


@pytest.mark.parametrize("name", ["pay_and_die", "pay_slowly"])
def test_a_lost_reply_leaves_the_outcome_unknown(run, tools, log, name):
    agent = create_plan_agent(
        None, tools, at_most_once=[name], checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    [(asked, _)] = requests(run(agent, given(call("pay", name))))
    assert (asked, log.read_text()) == ("unknown_outcome", f"{name}\n")


@pytest.mark.parametrize("name", ["pay_aloud", "pay_in_words", "pay_off_schema", "pay_off_protocol"])
def test_a_call_that_worked_counts_as_made_though_its_result_cannot_be_read(run, tools, log, name):
    pay = given(call("pay", name))
    out = run(create_plan_agent(None, tools, tool_options={name: ToolOptions(retries=1)}), pay)
    assert (tasks(out)["pay"]["error"].startswith("the tool ran, but"), log.read_text()) == (
        True,
        f"{name}\n",
    )
    saved = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    [(asked, _)] = requests(run(create_plan_agent(None, tools, at_most_once=[name], **saved), pay))
    assert asked == "unknown_outcome"


def test_a_servers_own_error_is_quoted_and_does_not_show_that_nothing_happened(run, tools):
    pay = given(call("pay", "pay_badly"))
    out = run(create_plan_agent(None, tools), pay)
    assert statuses(out) == {"pay": "failed"}
    assert "the card has expired" in tasks(out)["pay"]["error"]
    saved = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    [pause] = run(create_plan_agent(None, tools, at_most_once=["pay_badly"], **saved), pay)["__interrupt__"]
    assert pause.value["action_requests"][0]["name"] == "unknown_outcome"


def test_hints_are_kept(tools):
    hints = {tool.name: tool.metadata["mcp"]["tool"]["annotations"] for tool in tools}
    assert (hints["wipe"], hints["peek"]) == ({"destructive_hint": True}, {"read_only_hint": True})


def test_the_command_line_warns_of_destructive_tools_and_pauses_only_when_told(config, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps(config))
    (tmp_path / "plan.json").write_text(json.dumps(plan(call("a", "wipe"))))

    def planloom(*flags):
        command = [
            sys.executable,
            "-m",
            "planloom",
            "run",
            "--plan",
            "plan.json",
            "--mcp",
            "mcp.json",
            *flags,
        ]
        return subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    unguarded, guarded = planloom(), planloom("--ask-before", "wipe")
    assert (unguarded.returncode, unguarded.stdout) == (0, "wipe\n")
    assert "add: --ask-before wipe\n" in unguarded.stderr
    assert (guarded.returncode, "destructive" in guarded.stderr) == (3, False)
