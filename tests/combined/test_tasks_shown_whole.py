"""A task gets one line in a later turn, or when its calls are too many. That line is still true."""

import asyncio
import re

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import Limits, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import call, plan

EDIT = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "Ada", "amount": 17}}}
APPROVE = {"type": "approve"}
AS_EDITED = '{"to":"Ada","amount":17}'
PAY_ADA = tool_call("pay", to="Ada", amount=5)


def pay(to: str, amount: int) -> str:
    """Pay someone."""
    return "ok"


def program(source):
    return f"```python\n{source}\n```"


def earlier_results(model):
    return model.calls[-1].text.partition("Results of earlier turns")[2]


@pytest.mark.parametrize(
    "script",
    [
        [program("r = [pay(to, 5) for to in ['Ada']]")],
        [plan(call("t", "pay", to="${item}", amount=5) | {"for_each": ["Ada"]})],
        [plan({"id": "t", "subject": "Pay Ada 5", "subtasks": [call("p", "pay", to="Ada", amount=5)]})],
        [plan({"id": "t", "description": "Pay Ada 5"}), tool_call("pay", to="Ada", amount=5), "Done."],
    ],
    ids=["comprehension", "for_each", "subtasks", "model step"],
)
def test_a_later_turn_is_shown_an_edit_inside_a_task(run, script):
    model = ScriptedModel([*script, "ANSWER: Paid.", "ANSWER: 17."])
    agent = create_plan_agent(model, [pay], interrupt_on={"pay": True}, checkpointer=InMemorySaver())
    run(agent, {"messages": "Pay Ada 5"})
    run.resume(agent, {"decisions": [EDIT]})
    run(agent, {"messages": "How much did she get?"})
    assert model.calls[-1].text.count(AS_EDITED) == 1


def test_the_answer_is_written_knowing_of_an_edit_among_too_many_calls_to_list(run):
    model = ScriptedModel([program("r = [pay(str(n), 5) for n in range(12)]"), "ANSWER: Paid."])
    agent = create_plan_agent(
        model,
        [pay],
        interrupt_on={"pay": True},
        limits=Limits(results_budget=1000),
        checkpointer=InMemorySaver(),
    )
    run(agent, {"messages": "Pay everyone 5"})
    run.resume(agent, {"decisions": [EDIT, *[APPROVE] * 11]})
    assert f"r/0 pay {AS_EDITED}" in model.calls[-1].text


@pytest.mark.parametrize(
    "script",
    [
        [program("pay('Ada', 5)")],
        [program("pay('Ada', 5)"), program("pay('Bo', 5)")],
        [program("r = [pay(to, 5) for to in ['Ada']]")],
        [program("for to in ['Ada']:\n    pay(to, 5)")],
        [plan(call("t", "pay", to="Ada", amount=5))],
        [plan({"id": "t", "subtasks": [call("p", "pay", to="Ada", amount=5)]})],
    ],
    ids=["call", "replaced call", "comprehension", "loop", "task", "subtasks"],
)
def test_a_later_turn_is_shown_a_call_of_unknown_outcome_that_a_person_failed(run, script):
    def pay(to: str, amount: int) -> str:
        """Pay someone."""
        if to == "Ada":
            raise TimeoutError("no reply")
        return "ok"

    model = ScriptedModel([*script, "ANSWER: It did not work.", "ANSWER: She may have it already."])
    agent = create_plan_agent(
        model, [pay], at_most_once=["pay"], checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    run(agent, {"messages": "Pay Ada 5"})
    run.resume(agent, {"decisions": [{"type": "reject"}]})
    run(agent, {"messages": "Pay whoever is still owed"})
    assert "its outcome is unknown, and a person failed it" in model.calls[-1].text


@pytest.mark.parametrize(
    "source",
    ["for n in range(30):\n    mail(n)", "sent = [mail(n) for n in range(30)]"],
    ids=["loop", "list"],
)
def test_an_error_that_one_of_many_calls_returned_is_shown(run, source):
    def mail(number: int) -> str:
        """Send a letter."""
        return "Error: mailbox full" if number == 27 else "The letter is on its way. " * 3

    model = ScriptedModel([program(f"{source}\nanswer('All sent.')"), "ANSWER: All but one.", "ANSWER: 27."])
    agent = create_plan_agent(model, [mail], limits=Limits(results_budget=2000), checkpointer=InMemorySaver())
    for request in ("Write to everyone", "Who is left?"):
        run(agent, {"messages": request})
        assert 'mail(number=27) -> "Error: mailbox full"' in model.calls[-1].text


@pytest.mark.parametrize(
    "script",
    [
        [program("paid = []\nfor to in ['Ada']:\n    paid.append(pay(to, 5))")],
        [program("for to in ['Ada']:\n    ask('Pay 5', to, tools=[pay])"), PAY_ADA],
        [plan({"id": "t", "description": "Pay ${item} 5", "for_each": ["Ada"]}), PAY_ADA],
    ],
    ids=["loop", "ask in a loop", "steps"],
)
def test_a_later_turn_is_shown_a_call_that_the_time_budget_cut_off(run, script):
    async def pay(to: str, amount: int) -> None:
        """Pay someone."""
        await asyncio.sleep(60)

    model = ScriptedModel([*script, "ANSWER: She may have it already."])
    agent = create_plan_agent(model, [pay], limits=Limits(max_seconds=2), checkpointer=InMemorySaver())
    assert run(agent, {"messages": "Pay 5"})["stop_reason"] == "max_seconds"
    run(agent, {"messages": "Go on"})
    assert re.search(r'pay\(.{3,6}"Ada".*what it did is unknown', earlier_results(model))


def test_a_later_turn_is_shown_what_an_owner_in_a_loop_did_before_a_budget_stopped_it(run):
    source = "said = []\nfor to in ['Ada']:\n    said.append(clerk('Pay 5', to))"
    model = ScriptedModel([program(source), "ANSWER: She has it."])
    agent = create_plan_agent(
        model,
        agents={"clerk": create_agent(ScriptedModel([PAY_ADA]), [pay])},
        limits=Limits(max_model_calls=2),
        checkpointer=InMemorySaver(),
    )
    assert run(agent, {"messages": "Pay 5"})["stop_reason"] == "max_model_calls"
    run(agent, {"messages": "Go on"})
    assert "It had started these calls: pay({'to': 'Ada'" in earlier_results(model)


def test_a_later_turn_is_shown_how_far_a_long_loop_got(run):
    source = "for n in range(100):\n    if n % 3:\n        pay(f'user{n}', 5)"
    model = ScriptedModel([program(source), "ANSWER: Not all.", "ANSWER: Up to user44."])
    limits = Limits(max_tool_calls=30, results_budget=4000)
    agent = create_plan_agent(model, [pay], limits=limits, checkpointer=InMemorySaver())
    assert run(agent, {"messages": "Pay everyone 5"})["stop_reason"] == "max_tool_calls"
    run(agent, {"messages": "Go on"})
    assert 'pay(to="user44", amount=5); ' in earlier_results(model)


@pytest.mark.parametrize("side_effects", [True, None, False])
def test_a_later_turn_is_shown_a_call_that_timed_out_unless_it_only_reads(run, side_effects):
    async def pay(to: str, amount: int) -> None:
        """Pay someone."""
        await asyncio.sleep(60)

    model = ScriptedModel([program("pay('Ada', 5)"), "UNABLE: It did not work.", "ANSWER: She may have it."])
    options = {"pay": ToolOptions(timeout=0.05, side_effects=side_effects)}
    agent = create_plan_agent(model, [pay], tool_options=options, checkpointer=InMemorySaver())
    run(agent, {"messages": "Pay Ada 5"})
    run(agent, {"messages": "Go on"})
    is_shown = 'pay(to="Ada", amount=5) FAILED: line 1: timed out' in earlier_results(model)
    assert is_shown == (side_effects is not False)


@pytest.mark.parametrize("rows", [2, 80])
def test_what_a_turn_printed_neither_hides_nor_follows_a_later_turns_calls(run, rows):
    table = program(f"for n in range({rows}):\n    print(f'user{{n}} is owed 5')")
    paid = program("print('paying', pay('user0', 5))")
    model = ScriptedModel([table, "ANSWER: Many.", paid, "ANSWER: Done.", "ANSWER: The others."])
    agent = create_plan_agent(model, [pay], checkpointer=InMemorySaver())
    for request in ("Who is owed?", "Pay the first", "Who is left?"):
        run(agent, {"messages": request})
    assert re.search(r'user1 is owed.*pay\(to="user0", amount=5\).*paying', earlier_results(model), re.DOTALL)


@pytest.mark.parametrize(
    ("source", "is_changed"),
    [
        ("payee = find('Bo')[0]", True),
        ("payee = [name for name in payee if name != 'Ada']", True),
        ("payee.append('Bo')", True),
        ("for payee in ['Bo']:\n    find(1 / 0)", True),
        ("payee = find('Bo')", False),
        ("first = payee[0]\npay(first, 5)", False),
    ],
)
def test_a_later_turn_is_told_that_a_variable_no_longer_holds_the_result_shown(run, source, is_changed):
    def find(name: str) -> list[str]:
        """Find people."""
        return [name]

    script = [program("payee = find('Ada')"), "ANSWER: Found.", program(source), "ANSWER: So.", "ANSWER: Ok."]
    model = ScriptedModel(script)
    agent = create_plan_agent(model, [find, pay], checkpointer=InMemorySaver())
    for request in ("Find Ada", "And Bo?", "Pay Ada"):
        run(agent, {"messages": request})
    assert 'payee = find(name="Ada")' in earlier_results(model)
    assert bool(re.search("changed since.*: payee", earlier_results(model))) == is_changed


def test_a_later_turn_is_told_which_calls_a_comprehension_made(run):
    source = "names = ['Ada', 'Bo']\n[pay(name, 5) for name in names]\nnames = []"
    model = ScriptedModel([program(source), "ANSWER: Paid.", "ANSWER: Ok."])
    agent = create_plan_agent(model, [pay], checkpointer=InMemorySaver())
    for request in ("Pay them", "Who was paid?"):
        run(agent, {"messages": request})
    assert 'pay(to="Ada", amount=5), pay(to="Bo", amount=5)' in earlier_results(model)


def test_the_reply_to_a_question_is_planned_knowing_of_the_refusal_before_it(run):
    model = ScriptedModel([program("pay('Ada', 5)"), "QUESTION: Would a voucher do?", "ANSWER: Ok."])
    agent = create_plan_agent(model, [pay], interrupt_on={"pay": True}, checkpointer=InMemorySaver())
    run(agent, {"messages": "Pay Ada"})
    run.resume(agent, {"decisions": [{"type": "reject", "message": "Only half is allowed."}]})
    run(agent, {"messages": "No"})
    assert "Only half is allowed." in earlier_results(model)


def test_a_later_turn_is_told_of_a_change_by_a_call_that_there_was_no_room_to_show(run):
    payments = "\n".join(f"pay('user{n}', 5)" for n in range(41))
    second = program(f"receipt = pay('{'Bo' * 200}', 5)\npay(receipt, 5)\n{payments}")
    model = ScriptedModel([program("receipt = pay('Ada', 5)"), second, "ANSWER: Paid.", "ANSWER: Ok."])
    agent = create_plan_agent(model, [pay], checkpointer=InMemorySaver())
    for request in ("Pay them", "Send Ada her receipt"):
        run(agent, {"messages": request})
    assert re.findall(r'receipt = pay\(to="(\w+)', earlier_results(model)) == ["Ada"]
    assert re.search("changed since.*: receipt", earlier_results(model))
