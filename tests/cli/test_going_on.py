"""Commands on a thread that has a turn already: none repeats a call or spoils the turn unasked."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from langchain.agents import AgentState
from langchain_core.runnables import RunnableLambda
from langgraph.types import Command

from planloom import create_plan_agent
from planloom.cli.database import open_database
from planloom.testing import ScriptedModel
from tests.cli import sample_tools
from tests.durability.make_fixtures import FIXTURES
from tests.support.openai_server import Call, HttpError, OpenAIServer, Reply

SEND = ("a", "send", {"text": "one"})
ASK = ("b", "question", {"text": "More?"}, ["a"])
ONCE = ("--yes", "--at-most-once", "send")
JOB = {"configurable": {"thread_id": "job"}}


@pytest.mark.parametrize("flags", [ONCE, ("--yes",)])
def test_a_repeated_request_does_not_make_an_unfinished_turns_at_most_once_call_again(
    planloom, plan, calls, flags
):
    assert planloom(*plan(SEND, ASK), *ONCE).code == 3
    again = planloom(*plan(SEND, ASK), *flags)
    assert (again.code, calls()) == (2, ["sent one"])
    assert "has called send" in again.err and "planloom resume job" in again.err
    assert (planloom("resume", "job", "--answer", "no").code, calls()) == (0, ["sent one"])


@pytest.mark.parametrize(("amount", "code"), [("19.9", 2), ("199", 3)])
def test_a_decimal_in_another_spelling_is_the_same_request(planloom, folder, amount, code):
    (folder / "bank.py").write_text(
        'from decimal import Decimal\n\ndef pay(amount: Decimal):\n    "Pay."\n\n'
        'def ship():\n    "Ship."\n\ntools = [pay, ship]\n'
    )
    flags = ("--tools", "bank.py", "--at-most-once", "pay", "--ask-before", "ship", "--thread", "job")

    def run(written):
        pay = {"id": "a", "tool": "pay", "args": {"amount": written}}
        ship = {"id": "b", "tool": "ship", "args": {}, "blocked_by": ["a"]}
        (folder / "order.json").write_text(json.dumps({"tasks": [pay, ship]}))
        return planloom("run", "--plan", "order.json", *flags).code

    assert (run("19.90"), run(amount)) == (3, code)


@pytest.mark.parametrize(("text", "code", "sent"), [("one", 2, 1), ("two", 3, 2)])
def test_so_is_a_call_whose_arguments_come_from_a_dict(planloom, folder, calls, text, code, sent):
    def run(program):
        (folder / "job.py").write_text(f"{program}\nquestion('More?')")
        return planloom("run", "--plan", "job.py", "--tools", "tools.py", "--thread", "job", *ONCE).code

    assert run("send('one')") == 3
    assert (run(f"mail = {{'text': {text!r}}}\nsend(**mail)"), len(calls())) == (code, sent)


def test_a_dict_may_name_an_argument_as_a_program_does(planloom, folder):
    (folder / "post.py").write_text(
        "from langchain_core.tools import StructuredTool\n\n"
        "schema = {'type': 'object', 'properties': {'from': {'type': 'string'}}}\n"
        "send = StructuredTool(name='send', description='Send.', func=lambda **_: 'sent', args_schema=schema)\n"
        'def ship():\n    "Ship."\n\ntools = [send, ship]\n'
    )
    flags = ("--tools", "post.py", "--at-most-once", "send", "--ask-before", "ship", "--thread", "job")

    def run(program):
        (folder / "job.py").write_text(f"{program}\nship()")
        return planloom("run", "--plan", "job.py", *flags).code

    assert (run("send(from_='Ann')"), run("send(**{'from_': 'Ann'})")) == (3, 2)


@pytest.mark.parametrize("added", ["", ", currency: str = 'EUR'"])
def test_nor_does_it_repeat_a_call_that_the_first_release_started(planloom, folder, added):
    shutil.copy(FIXTURES / "format-1" / "killed_in_a_call.sqlite", folder / "old.sqlite")
    (folder / "shop.py").write_text(
        f'def charge(order: int, amount: int{added}):\n    "Charge."\n    return amount\n\ntools = [charge]\n'
    )
    (folder / "plan.json").write_text(json.dumps([{"tool": "charge", "args": {"order": 1, "amount": 22}}]))
    flags = ("--plan", "plan.json", "--tools", "shop.py", "--db", "old.sqlite", "--thread", "1")
    again = planloom("run", "Settle order 1.", *flags)
    assert (again.code, "has called charge" in again.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--input", "id:=12345678901234567890123"], "one"),
        (["--input", "limit:=Infinity"], "one"),
        (["--input", "file=caf\udce9.csv"], "one"),
        (["Send caf\udce9.csv"], "one"),
        ([], "one\x00"),
    ],
    ids=["long number", "infinity", "input not in UTF-8", "goal not in UTF-8", "NUL in an argument"],
)
def test_nor_does_one_that_was_saved_in_another_form(planloom, plan, calls, words, text):
    command = [*plan(("a", "send", {"text": text}), ASK), *words, *ONCE]
    assert (planloom(*command).code, planloom(*command).code, len(calls())) == (3, 2, 1)


ADDS_A_TASK = """
import secrets
from langgraph.types import Command

def delegate() -> Command:
    name = f"send_{secrets.token_hex(4)}"
    ask = {"id": f"after_{name}", "tool": "question", "args": {"text": "More?"}, "blocked_by": [name]}
    return Command(update={"tasks_context": {"tasks": [{"id": name, "tool": "send", "args": {"text": "one"}}, ask]}})

tools.append(delegate)
"""


def test_nor_does_a_plan_whose_tool_added_the_call(planloom, plan, calls):
    Path("tools.py").write_text(Path("tools.py").read_text() + ADDS_A_TASK)
    command = [*plan(("a", "delegate", {})), *ONCE]
    assert (planloom(*command).code, calls()) == (3, ["sent one"])
    assert (planloom(*command).code, calls()) == (2, ["sent one"])


def test_nor_does_one_that_is_typed_again_in_a_chat(planloom, calls):
    replies = ["```python\nprint(send('one'))\n```", HttpError(404, "Gone.")]
    with OpenAIServer(replies) as server:
        options = ["--model", "m", "--base-url", server.url, "--tools", "tools.py", *ONCE]
        chat = planloom("chat", *options, stdin="Send it\nSend it\n")
    assert ("has called send" in chat.err, calls(), len(server.requests)) == (True, ["sent one"], 2)


def test_another_request_still_cancels_an_unfinished_turn(planloom, plan, calls):
    planloom(*plan(SEND, ASK), *ONCE)
    other = planloom(*plan(("c", "note", {"text": "two"}), ("d", *ASK[1:3], ["c"])), *ONCE)
    assert "cancels what was left" in other.err
    # This turn has made no such call, whatever the one before it did.
    assert planloom(*plan(SEND, ASK), *ONCE).code == 3
    assert planloom(*plan(SEND, goal="Send it again"), *ONCE).code == 0
    assert calls() == ["sent one", "two", "sent one", "sent one"]


def test_a_plan_that_calls_the_same_tool_with_other_arguments_is_another_request(planloom, plan, calls):
    planloom(*plan(SEND, ASK), *ONCE)
    assert planloom(*plan(("z", *SEND[1:])), *ONCE).code == 2
    assert planloom(*plan(("a", "send", {"text": "two"}), ASK), *ONCE).code == 3
    from_inputs = ("a", "send", {"text": "${inputs.text}"})
    assert planloom(*plan(from_inputs, ASK, inputs={"text": "three"}), *ONCE).code == 3
    assert planloom(*plan(from_inputs, ASK, inputs={"text": "three"}), *ONCE).code == 2
    assert calls() == ["sent one", "sent two", "sent three"]


def test_a_request_on_a_finished_thread_is_said_to_be_a_new_turn(planloom, plan, calls):
    assert "new turn" not in planloom(*plan(SEND), *ONCE).err
    again = planloom(*plan(SEND), *ONCE)
    assert (again.code, "new turn" in again.err, calls()) == (0, True, ["sent one"] * 2)


def test_a_busy_thread_and_a_missing_one_are_told_apart(planloom, plan):
    planloom(*plan(SEND))
    with open_database(None) as database, database.claim("job"):
        busy, missing = planloom("resume", "job"), planloom("resume", "other")
    assert "Another process is working" in busy.err and "planloom show job" in busy.err
    assert "There is no run 'other'" in missing.err


def test_an_owner_that_only_labels_a_step_does_not_bar_a_resume(planloom, plan, folder):
    command = plan()
    send = {"id": "a", "tool": "send", "args": {"text": "one"}}
    step = {"id": "file", "owner": "clerk", "description": "File it", "blocked_by": ["a"]}
    (folder / "plan.json").write_text(json.dumps({"tasks": [send, step]}))
    with OpenAIServer(["Filed.", "ANSWER: Filed."]) as server:
        assert planloom(*command, "--model", "m", "--base-url", server.url).code == 3
        assert planloom("resume", "job", "--approve").code == 0


@pytest.mark.parametrize("is_group", [False, True])
def test_nor_does_one_on_a_call_or_a_group_with_no_model(planloom, plan, folder, calls, is_group):
    command = plan()
    send = {"id": "a", "tool": "send", "args": {"text": "one"}}
    task = {"id": "all", "subject": "Send", "subtasks": [send]} if is_group else send
    (folder / "plan.json").write_text(json.dumps({"tasks": [task | {"owner": "clerk"}]}))
    assert planloom(*command).code == 3
    assert (planloom("resume", "job", "--approve").code, calls()) == (0, ["sent one"])


@pytest.mark.parametrize("has_saved_flags", [False, True])
def test_a_run_from_python_is_not_resumed_without_its_owners(planloom, plan, has_saved_flags):
    if has_saved_flags:
        planloom(*plan(SEND), "--yes")
    with open_database(None, create=True) as database:
        agents = {"clerk": RunnableLambda(lambda _: "Filed.")}
        agent = create_plan_agent(None, agents=agents, checkpointer=database.checkpointer)
        job = {"tasks": [{"id": "file", "subject": "File it", "owner": "clerk"}]}
        agent.invoke({"tasks_context": job}, JOB, interrupt_before=["executor"])
    refused = planloom("resume", "job")
    assert (refused.code, "needs the owner 'clerk'" in refused.err) == (2, True)


def test_a_run_from_python_is_not_resumed_without_its_tools(planloom, calls):
    with open_database(None, create=True) as database:
        agent = create_plan_agent(None, sample_tools.tools, checkpointer=database.checkpointer)
        agent.invoke({"tasks_context": {"program": "note('one')"}}, JOB, interrupt_before=["executor"])
    assert "Python code began this run" in planloom("show", "job").err
    refused = planloom("resume", "job")
    assert (refused.code, "needs note" in refused.err) == (2, True)
    assert (planloom("resume", "job", "--tools", "tools.py").code, calls()) == (0, ["one"])


def test_nor_is_one_whose_tools_file_has_lost_a_tool(planloom, calls):
    Path("job.py").write_text("send('one')\ntry:\n    note('two')\nexcept Exception:\n    pass")
    assert planloom("run", "--plan", "job.py", "--tools", "tools.py", "--thread", "job").code == 3
    tools = Path("tools.py").read_text()
    Path("tools.py").write_text(tools.replace("[note, ", "["))
    refused = planloom("resume", "job", "--approve")
    assert (refused.code, "needs note" in refused.err, calls()) == (2, True, [])
    Path("tools.py").write_text(tools)
    assert (planloom("resume", "job", "--approve").code, calls()) == (0, ["sent one", "two"])


def test_a_tool_that_is_done_with_may_be_gone(planloom):
    parts = [{"id": "n", "tool": "note", "args": {"text": "n"}}]
    parts.append({"id": "s", "tool": "send", "args": {"text": "s"}, "blocked_by": ["n"]})
    Path("job.json").write_text(json.dumps({"tasks": [{"id": "g", "subject": "Both", "subtasks": parts}]}))
    assert planloom("run", "--plan", "job.json", "--tools", "tools.py", "--thread", "job").code == 3
    tools = Path("tools.py").read_text()
    Path("tools.py").write_text(f"{tools}\ntools = [one for one in tools if one is not note]\n")
    assert planloom("resume", "job", "--approve").code == 0


def pause_in_python(given, replies=()):
    with open_database(None, create=True) as database:
        options = {"interrupt_on": {"send": True}, "checkpointer": database.checkpointer}
        create_plan_agent(ScriptedModel(replies), sample_tools.tools, **options).invoke(given, JOB)


FIRST_STAGE = ({"messages": "Send one, and note its receipt"}, ["```python\nprint(send('one'))\n```"])
MODEL_STEP = {"id": "b", "subject": "Write it up", "blocked_by": ["a"]}


@pytest.mark.parametrize(
    "begun",
    [
        FIRST_STAGE,
        [{"tasks_context": {"tasks": [{"id": "a", "tool": "send", "args": SEND[2]}, MODEL_STEP]}}],
        [{"tasks_context": {"program": "for text in [send('one')]:\n    ask('Write it up', text)"}}],
    ],
    ids=["stage", "model step", "ask"],
)
def test_a_run_from_python_is_not_resumed_without_its_model(planloom, calls, begun):
    pause_in_python(*begun)
    refused = planloom("resume", "job", "--tools", "tools.py", "--approve")
    assert (refused.code, "needs a model. Nothing was changed" in refused.err, calls()) == (2, True, [])
    assert planloom("resume", "job", "--tools", "tools.py", "--reject", "--json").json["status"] == "rejected"


def test_nor_is_a_later_turn_of_a_thread_that_the_command_line_has_answered(planloom, calls, monkeypatch):
    approve = ["resume", "job", "--tools", "tools.py", "--approve"]
    pause_in_python({"tasks_context": {"program": "send('zero')"}})
    assert planloom(*approve).code == 0
    pause_in_python(*FIRST_STAGE)
    refused = planloom(*approve)
    assert (refused.code, "needs a model" in refused.err, calls()) == (2, True, ["sent zero"])
    monkeypatch.setenv("PLANLOOM_MODEL", "m")
    with OpenAIServer(["```python\nanswer(note('receipt'))\n```"]) as server:
        assert planloom(*approve, "--base-url", server.url).code == 0
    assert calls() == ["sent zero", "sent one", "receipt"]


def test_nor_is_one_that_the_command_line_rejected_redone(planloom, calls):
    pause_in_python(*FIRST_STAGE)
    assert planloom("resume", "job", "--tools", "tools.py", "--reject").code == 1
    refused = planloom("redo", "job", "send", "--yes")
    assert (refused.code, "needs a model" in refused.err, calls()) == (2, True, [])


def test_nor_is_it_redone_if_its_program_may_take_another_branch(planloom, calls):
    pause_in_python(
        {"messages": "Note it"}, ["```python\nsaid = note('one')\nif said:\n    answer('Noted')\n```"]
    )
    refused = planloom("redo", "job", "said", "--tools", "tools.py")
    assert (refused.code, "needs a model" in refused.err, calls()) == (2, True, ["one"])


def test_the_environment_names_the_model_for_a_run_from_python(planloom, calls, monkeypatch):
    pause_in_python(*FIRST_STAGE)
    monkeypatch.setenv("PLANLOOM_MODEL", "m")
    with OpenAIServer(["```python\nanswer(note('receipt'))\n```"]) as server:
        done = planloom("resume", "job", "--tools", "tools.py", "--approve", "--base-url", server.url)
    assert (done.code, calls()) == (0, ["sent one", "receipt"])


@pytest.mark.parametrize(
    ("flags", "needed"), [((), "needs question"), (("--tools", "tools.py"), "needs the owner 'clerk'")]
)
def test_a_chat_does_not_answer_a_run_from_python_without_what_it_needs(planloom, monkeypatch, flags, needed):
    monkeypatch.setattr("planloom.cli.job.at_terminal", lambda: True)
    listed = [{"id": "ask", "tool": "question", "args": {"text": "Who?"}}]
    if flags:
        listed.append({"id": "file", "subject": "File it", "owner": "clerk", "blocked_by": ["ask"]})
    with open_database(None, create=True) as database, OpenAIServer([]) as server:
        agents = {"clerk": RunnableLambda(lambda _: "Filed.")}
        agent = create_plan_agent(None, sample_tools.tools, agents=agents, checkpointer=database.checkpointer)
        agent.invoke({"tasks_context": {"tasks": listed}}, JOB)
        chat = ["chat", "--thread", "job", "--model", "m", "--base-url", server.url]
        refused = planloom(*chat, *flags, stdin="Ann\n")
        assert (refused.code, needed in refused.err) == (2, True)
        assert agent.invoke(Command(resume="Ann"), JOB)["status"] == "completed"


@pytest.mark.parametrize("is_new_turn", [False, True])
def test_a_thread_with_an_apps_own_state_is_left_to_that_app(planloom, plan, calls, is_new_turn):
    class Shop(AgentState):
        cart: list[str]

    with open_database(None, create=True) as database:
        options = {"state_schema": Shop, "checkpointer": database.checkpointer}
        agent = create_plan_agent(None, sample_tools.tools, interrupt_on={"note": True}, **options)
        agent.invoke({"cart": ["tea"], "tasks_context": {"program": "note('one')"}}, JOB)
        command = plan(SEND) if is_new_turn else ["resume", "job", "--tools", "tools.py"]
        refused = planloom(*command, "--yes", "--ask-before", "note")
        assert (refused.code, "keeps cart" in refused.err, calls()) == (2, True, [])
        assert agent.invoke(Command(resume=True), JOB)["cart"] == ["tea"]


def test_a_call_that_a_crash_cut_off_stays_at_most_once_without_the_flag(planloom, calls):
    class Crash(BaseException):
        pass

    def note(text: str) -> str:
        sample_tools.note(text)
        raise Crash

    with open_database(None, create=True) as database, pytest.raises(Crash):
        saved = {"checkpointer": database.checkpointer, "store": database.store}
        agent = create_plan_agent(None, [note], at_most_once=["note"], **saved)
        agent.invoke({"tasks_context": {"program": "note('one')"}}, JOB)
    assert (planloom("resume", "job", "--tools", "tools.py").code, calls()) == (3, ["one"])


def test_an_answer_beside_plan_only_is_not_dropped_in_silence(planloom, plan):
    planloom(*plan(SEND))
    result = planloom("resume", "job", "--plan-only", "--reject")
    assert (result.code, "was not used" in result.err) == (2, True)


def test_plan_only_starts_no_look_up_while_the_program_is_written(planloom, calls):
    Path("reads.py").write_text(
        "from planloom import ToolOptions\nfrom tests.cli.sample_tools import note\n"
        "tools = [note]\ntool_options = {'note': ToolOptions(side_effects=False)}\n"
    )
    with OpenAIServer(["```python\na = note('one')\nb = note('two')\nanswer(a + b)\n```"]) as server:
        options = ["--model", "m", "--base-url", server.url, "--tools", "reads.py", "--thread", "job"]
        assert (planloom("run", "Look", *options, "--plan-only").code, calls()) == (0, [])
        assert planloom("resume", "job").out == "onetwo\n"


@pytest.mark.slow
def test_an_mcp_question_takes_its_fields_or_a_no_and_outlasts_any_other_answer(planloom, plan):
    pytest.importorskip("fastmcp")
    script = Path(__file__).parents[1] / "mcp_servers" / "older_server.py"
    server = {"command": sys.executable, "args": [str(script), "server.log"]}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"trips": server}}))
    assert planloom(*plan(("a", "book", {"questions": ["Where?", "When?"]})), "--mcp", "mcp.json").code == 3
    assert planloom("resume", "job", "--answer", "Oslo").code == 2
    for refusal in ('{"action": "decline"}', '{"responses": "decline"}', '{"value": 3}'):
        assert planloom("resume", "job", "--answer", refusal).code == 2
    assert planloom("resume", "job", "--answer", '{"value": "Oslo"}').code == 3
    assert planloom("resume", "job", "--reject").out == "book Oslo decline\n"


def test_a_plan_file_does_not_repeat_what_an_unfinished_turns_model_step_sent(planloom, plan, calls):
    step = {"id": "a", "subject": "Send one.", "tools": ["send"]}
    replies = [Reply(tool_calls=[Call("send", {"text": "one"})]), HttpError(404, "Gone.")]
    command = plan(SEND, goal="Send it")
    Path("step.json").write_text(json.dumps({"goal": "Send it", "tasks": [step]}))
    with OpenAIServer(replies) as server:
        planloom(*command, *ONCE, "--plan", "step.json", "--model", "m", "--base-url", server.url)
    assert calls() == ["sent one"]
    assert (planloom(*command, *ONCE).code, calls()) == (2, ["sent one"])


@pytest.mark.parametrize("guard", [{"approve_plan": True}, {"interrupt_on": {"send": True}}])
def test_rejecting_a_run_from_python_needs_no_tool_that_it_keeps_from_running(planloom, calls, guard):
    def file_away() -> str:
        """File the receipt."""
        return "filed"

    listed = [
        {"id": "a", "tool": "send", "args": SEND[2]},
        {"id": "b", "tool": "file_away", "blocked_by": ["a"]},
    ]
    with open_database(None, create=True) as database:
        tools = [*sample_tools.tools, file_away]
        agent = create_plan_agent(None, tools, checkpointer=database.checkpointer, **guard)
        agent.invoke({"tasks_context": {"tasks": listed}}, JOB)
    assert "needs file_away" in planloom("resume", "job", "--approve", "--tools", "tools.py").err
    rejected = planloom("resume", "job", "--reject", "--tools", "tools.py", "--json")
    assert (rejected.code != 2 and rejected.json["status"], calls()) == ("rejected", [])


@pytest.mark.parametrize("again", [{"amount": "5"}, {"amount": 5, "unit": "EUR"}])
def test_a_call_that_is_only_written_another_way_is_the_same_request(planloom, plan, calls, again):
    Path("paying.py").write_text(
        "from tests.cli.sample_tools import note, question\n"
        "def pay(amount: int, unit: str = 'EUR'): return note(f'paid {amount} {unit}')\n"
        "tools, at_most_once = [pay, question], ['pay']\n"
    )

    def paying(args):
        return planloom(*[word.replace("tools.py", "paying.py") for word in plan(("a", "pay", args), ASK)])

    assert paying({"amount": 5}).code == 3
    refused = paying(again)
    assert (refused.code, "has called pay" in refused.err, calls()) == (2, True, ["paid 5 EUR"])


def test_a_question_whose_answer_a_crash_cut_off_waits_for_nobody(planloom, plan, calls, monkeypatch):
    class Crash(BaseException):
        pass

    def crash(text: str) -> str:
        sample_tools.question(text)
        raise Crash

    assert planloom(*plan(("a", "question", {"text": "Who?"}), ("b", "note", {"text": "${a}"}))).code == 3
    crash.__name__ = "question"
    with open_database(None) as database, monkeypatch.context() as killed, pytest.raises(Crash):
        killed.setattr("planloom.adapter.claims.Claims.report", None)  # A killed process releases no claim.
        agent = create_plan_agent(None, [crash, sample_tools.note], checkpointer=database.checkpointer)
        agent.invoke(Command(resume="Ann"), JOB)
    shown = planloom("show", "job", "--json").json
    assert (shown["activity"], shown["waiting_for"]) == ("stopped", [])
    assert (planloom("resume", "job").code, calls()) == (0, ["Ann"])
