"""A tool that has acted is not run again, and what it wrote is kept, however its call goes on to end."""

import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from planloom import ToolOptions, create_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import THREAD, Spy, answer, echo, fail

ACTS = {"pay": ToolOptions(side_effects=True, retries=2, backoff=0)}


def test_a_call_whose_command_is_refused_is_not_repeated(run):
    def pay():
        return Command(goto="end")

    replies = program("pay()"), program("paid = pay()"), "UNABLE: No."
    agent, _, spy = scripted(*replies, functions=[pay], tool_options=ACTS)
    assert (run(agent, GOAL)["status"], spy.names) == ("failed", ["pay"])


def test_nor_is_a_side_effect_that_also_changed_the_plan(run):
    def pay():
        return Command(update={"tasks_context": {"tasks": [{"id": "log", "tool": "echo", "args": {}}]}})

    replies = program("pay()", "fail()"), program("pay()", "echo(2)"), "ANSWER: Paid."
    agent, _, spy = scripted(*replies, functions=[pay, echo, fail], tool_options=ACTS)
    assert (answer(run(agent, GOAL)), spy.names.count("pay")) == ("Paid.", 1)


class Logged(AgentState):
    log: Annotated[list[str], operator.add]


class DiesAfterTheMark(InMemoryStore):
    """Keeps the mark that says how a call ended, and then stops the run before the call's outcome is saved."""

    is_armed = True

    def batch(self, ops):
        results = super().batch(ops)
        marks = [(getattr(op, "value", None) or {}).get("mark") for op in ops]
        if self.is_armed and any(mark and '"started"' not in mark for mark in marks):
            self.is_armed = False
            raise ConnectionError("lost")
        return results

    async def abatch(self, ops):
        return self.batch(ops)


def _write_through_config():
    """As deepagents' files do."""
    get_config()["configurable"]["__pregel_send"]([("log", ["tried"])])


def _write_and_raise():
    _write_through_config()
    raise ToolException("declined")


def _fail_by_command():
    declined = ToolMessage("declined", tool_call_id="1", status="error")
    return Command(update={"log": ["tried"], "messages": [declined]})


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("body", [_write_through_config, _write_and_raise, _fail_by_command])
def test_what_an_at_most_once_call_wrote_is_kept_once(run, body, crashes):
    def pay():
        return body()

    spy, store = Spy(pay), DiesAfterTheMark()
    store.is_armed = crashes
    model = ScriptedModel([program("pay()"), "UNABLE: No."])
    options = {"checkpointer": InMemorySaver(), "store": store, "at_most_once": ["pay"]}
    agent = create_agent(model, spy.tools, state_schema=Logged, **options)
    if crashes:
        with pytest.raises(ConnectionError):
            run(agent, GOAL)
    assert (run(agent, None if crashes else GOAL)["log"], spy.names) == (["tried"], ["pay"])


def test_the_store_is_never_sent_the_key_to_its_marks(run):
    sent = []

    class Overheard(InMemoryStore):
        def batch(self, ops):
            sent.append(repr(ops))
            return super().batch(ops)

        async def abatch(self, ops):
            return self.batch(ops)

    options = {"checkpointer": InMemorySaver(), "store": Overheard(), "at_most_once": ["echo"]}
    agent, _, _ = scripted(program("answer(echo(1))"), **options)
    run(agent, GOAL)
    key = agent.get_state(THREAD).values["turn"]["id"]
    assert sent and len(key) == 32 and key not in "".join(sent)


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["receipt()", "echo(1)"], "partial"),
        (["if echo(1):", "    receipt()", "    echo(2)"], "partial"),
        (["if echo(1):", "    receipt()", "else:", "    echo(2)"], "completed"),
        (["try:", "    receipt()", "except Exception:", "    echo(2)"], "completed"),
        (["text = receipt()", "answer(text.upper())"], "completed"),
        (["if '12' in receipt():", "    echo(1)"], "partial"),
        (["try:", "    1 / echo(0)", "except Exception:", "    receipt()", "    echo(1)"], "partial"),
        (["if '12' in receipt():", "    print('Found')"], "completed"),
        (["if echo(1):", "    answer(receipt())", "if echo(2):", "    echo(3)"], "completed"),
        (["try:", "    receipt()", "except Exception:", "    if echo(1):", "        echo(2)"], "completed"),
        (["try:", "    receipt()", "except Exception:", "    echo(1)", "else:", "    echo(2)"], "partial"),
    ],
)
def test_a_tools_own_answer_does_not_pass_off_later_calls_as_made(run, lines, status):
    @tool(return_direct=True)
    def receipt() -> str:
        """Give the receipt."""
        return "Receipt 12"

    out = run(create_agent(ScriptedModel([program(*lines)]), [receipt, echo]), GOAL)
    assert out["status"] == status and answer(out).startswith("Receipt 12")


def test_an_owner_that_is_asked_again_does_not_repeat_a_call_that_failed_after_it_acted(run):
    def pay():
        return Command(goto="end")

    tries = [program("pay()"), "UNABLE: No."] * 2
    clerk, _, spy = scripted(*tries, functions=[pay], tool_options=ACTS)
    boss, model, _ = scripted(
        program('clerk("Pay")'), program('clerk("Pay now")'), "UNABLE: No.", agents={"clerk": clerk}
    )
    assert (run(boss, GOAL)["status"], len(model.calls), spy.names) == ("failed", 3, ["pay"])


def test_the_order_of_a_set_does_not_make_a_call_another(run):
    """A set of text has another order in each process. These two numbers keep the order that they are given in."""

    def pay(accounts: dict[str, set[int]]):
        return "paid"

    replies = program("pay({'a': [0, 8]})", "fail()"), program("pay({'a': [8, 0]})", "echo()")
    agent, _, spy = scripted(*replies, "ANSWER: Paid.", functions=[pay, fail, echo], tool_options=ACTS)
    assert (answer(run(agent, GOAL)), spy.names) == ("Paid.", ["pay", "fail", "echo"])


@pytest.mark.parametrize("second", ["pay()", "print(pay())"])
def test_a_call_that_a_hook_refused_is_made_when_it_is_tried_again(run, second):
    def pay():
        return "paid"

    @wrap_tool_call
    def asks_to_log_in(request, handler):
        if request.tool_call["name"] == "pay" and "echo" not in spy.names:
            return ToolMessage("Log in first.", tool_call_id=request.tool_call["id"], status="error")
        return handler(request)

    replies = program("print(pay())"), program("print(echo('logged in'))"), program(second), "ANSWER: Paid."
    agent, _, spy = scripted(*replies, functions=[pay, echo], tool_options=ACTS, middleware=[asks_to_log_in])
    assert (run(agent, GOAL)["status"], spy.names) == ("completed", ["echo", "pay"])


def test_a_call_that_a_hook_makes_itself_is_not_repeated(run):
    def pay():
        return "paid"

    hook = wrap_tool_call(lambda request, _: request.tool.invoke(request.tool_call))
    replies = program("print(pay())"), program("pay()", "echo(1)"), "ANSWER: Paid."
    agent, _, spy = scripted(*replies, functions=[pay, echo], tool_options=ACTS, middleware=[hook])
    assert (run(agent, GOAL)["status"], spy.names) == ("completed", ["pay", "echo"])


@pytest.mark.parametrize(
    ("lines", "status", "paid"),
    [
        (["for n in [1]:", "    receipt()", "    pay(n)"], "partial", []),
        (["for n in [1, 2]:", "    pay(n)", "    receipt()"], "partial", [1]),
        (["for n in [1]:", "    pay(n)", "    receipt()"], "completed", [1]),
        (["n = 0", "while n < 2:", "    n += 1", "    pay(n)", "    receipt()"], "partial", [1]),
        (["for m in [1]:", "    for n in [1, 2]:", "        pay(n)", "        receipt()"], "partial", [1]),
        (["try:", "    receipt()", "except Exception:", "    pay(0)"], "completed", []),
    ],
)
def test_a_direct_answer_inside_a_block_hides_no_call_that_was_due(run, lines, status, paid):
    made = []

    @tool(return_direct=True)
    def receipt() -> str:
        """Give the receipt."""
        return "Receipt 12"

    def pay(n: int):
        """Pay."""
        made.append(n)

    out = run(create_agent(ScriptedModel([program(*lines)]), [receipt, pay]), GOAL)
    assert (out["status"], made) == (status, paid)
