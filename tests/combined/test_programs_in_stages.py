"""Programs where they meet failures, approvals, redo and later turns."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import Limits, ToolOptions, redo
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, nodes, program, scripted
from tests.support.harness import GO_ON, THREAD, answer, call, echo, ending, fail, given, plan, requests

LOOKED = "ANSWER: Looked."
LARGE = {"pay": lambda args: args["amount"] > 100}
ACTS = {"pay": ToolOptions(side_effects=True)}
PAYS_THEN_FAILS = program("paid = pay(1)", "fail()")
RESTATED = program("paid = pay(1)", "echo(1)")


def bank(*replies, **options):
    """An agent, its model, the spy on its tools, and the amounts that were paid in."""
    paid = []

    def pay(amount: int) -> str:
        if amount < 0:
            raise ValueError("negative")
        if amount == 504:
            raise TimeoutError
        paid.append(amount)
        return "paid"

    def balance() -> int:
        return sum(paid)

    def deploy() -> str:
        if sum(paid) < 5:
            raise ValueError("no credit")
        return "up"

    functions = (pay, balance, deploy, echo, fail)
    return *scripted(*replies, functions=functions, checkpointer=InMemorySaver(), **options), paid


def edit(name, args):
    return {"decisions": [{"type": "edit", "edited_action": {"name": name, "args": args}}]}


def calls(**made):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": name} for name, args in made.items()])


def test_a_look_at_the_failure_does_not_let_the_next_program_pay_again(run):
    agent, _, _, paid = bank(PAYS_THEN_FAILS, program("print(paid)"), RESTATED, LOOKED)
    assert (ending(run(agent, GOAL)), paid) == (("completed", None), [1])


@pytest.mark.parametrize("is_edited", [True, False])
def test_nor_does_editing_or_rejecting_the_program_that_follows_it(run, is_edited):
    other = "paid = pay(1)\necho(2)"
    replies = [] if is_edited else [program(other)]
    agent, _, spy, paid = bank(PAYS_THEN_FAILS, RESTATED, *replies, LOOKED, approve_plan=True)
    run(agent, GOAL)
    run.resume(agent, True)
    if is_edited:
        run.resume(agent, edit("approve_plan", {"program": other}))
    else:
        run.resume(agent, {"decisions": [{"type": "reject", "message": "Echo 2."}]})
        run.resume(agent, True)
    assert (paid, spy.calls[-1]) == ([1], ("echo", {"value": 2}))


def test_nor_does_replacing_a_program_in_mid_run(run):
    agent, _, _, paid = bank(RESTATED, program("paid = pay(1)", "echo(2)"), GO_ON, LOOKED, review="each")
    assert (answer(run(agent, GOAL)), paid) == ("Looked.", [1])


def test_nor_do_two_programs_that_only_print_after_one_was_replaced(run):
    looks = program("print(paid)"), program("print(paid, 2)")
    agent, _, _, paid = bank(
        RESTATED, *looks, program("paid = pay(1)", "echo(2)"), GO_ON, LOOKED, review="each"
    )
    assert (answer(run(agent, GOAL)), paid) == ("Looked.", [1])


def test_a_failed_program_runs_again_after_a_fix_but_not_what_it_had_completed(run):
    first = program("pay(1)", "deploy()")
    agent, _, spy, paid = bank(first, program("pay(5)"), first, LOOKED)
    assert ending(run(agent, GOAL)) == ("completed", None)
    assert (paid, spy.names.count("deploy")) == ([1, 5], 2)


def test_a_stage_with_nothing_new_is_no_success(run):
    same = plan(call("t", "pay", amount=1))
    agent, _, _, paid = bank(same, same, LOOKED)
    assert (ending(run(agent, GOAL)), paid) == (("partial", "no_progress"), [1])


@pytest.mark.parametrize(
    "done",
    [
        call("t", "pay", amount="${one}") | {"status": "completed", "result": "paid"},
        call("t", "pay", amount="${item}")
        | {"for_each": [1], "status": "completed", "result": ["paid"]}
        | {"children": [{"id": "0", "tool": "pay", "status": "completed", "result": "paid"}]},
    ],
)
def test_a_task_that_was_recorded_without_its_calls_is_not_repeated(run, done):
    agent, _, spy, _ = bank(RESTATED, LOOKED)
    one = call("one", "echo", value=1) | {"status": "completed", "result": 1}
    run(agent, GOAL | given(one, done, call("u", "fail")))
    assert spy.names == ["fail"]


def test_an_answer_from_a_result_that_a_new_call_may_have_outdated_is_reviewed(run):
    after = program("pay(5)", "left = balance()", 'answer(f"{left}")')
    fresh = program("left = balance()", 'answer(f"{left}")')
    agent, _, _, _ = bank(program("left = balance()", "deploy()"), after, fresh)
    assert answer(run(agent, GOAL)) == "5"


def test_so_is_the_answer_of_a_stage_whose_call_was_not_made_again(run):
    agent, _, _, paid = bank(
        program("pay(1)"), program("pay(1)", 'answer("Twice")'), LOOKED, tool_options=ACTS
    )
    assert (answer(run(agent, GOAL)), paid) == ("Looked.", [1])


def test_restated_first_lines_need_no_review(run):
    agent, _, _, paid = bank(PAYS_THEN_FAILS, program("pay(1)", "pay(2)", 'answer("Paid")'))
    assert (answer(run(agent, GOAL)), paid) == ("Paid", [1, 2])


@pytest.mark.parametrize(("amount", "said"), [(90, "Looked."), (250, "Paid 250")])
def test_a_programs_answer_stands_only_if_its_tasks_come_back_unchanged(run, amount, said):
    agent, model, _, paid = bank(program("pay(250)", 'answer("Paid 250")'), LOOKED, approve_plan=True)
    [(name, args)] = requests(run(agent, GOAL))
    args["tasks"][0]["args"] = {"amount": amount}
    assert (answer(run.resume(agent, edit(name, args))), paid) == (said, [amount])
    assert "made no call" not in model.calls[-1].text


def test_an_edit_inside_ask_is_reviewed(run):
    source = program('ask("Pay 250", tools=[pay])', 'answer("Paid 250")')
    agent, _, _, paid = bank(source, calls(pay={"amount": 250}), "Done.", LOOKED, interrupt_on=LARGE)
    run(agent, GOAL)
    assert (answer(run.resume(agent, edit("pay", {"amount": 90}))), paid) == ("Looked.", [90])


def test_a_failure_inside_ask_is_reviewed(run):
    source = program('ask("Pay", tools=[pay, balance])', 'answer("Paid")')
    agent, _, _, _ = bank(source, calls(balance={}, pay={"amount": -1}), "It failed.", LOOKED)
    assert answer(run(agent, GOAL)) == "Looked."


def test_redoing_an_earlier_stage_drops_the_answer_that_was_worded_from_it(run):
    agent, _, _, paid = bank(program("left = balance()"), program('answer("It is 0")'), "ANSWER: It is 7")
    run(agent, GOAL)
    paid.append(7)
    assert answer(redo(agent, THREAD, "left")) == "It is 7"


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (['answer(found["b"] + 1)'], "completed"),
        (['amount = found["b"] + 1', "pay(amount)"], "partial"),
        (['assert found["a"] == 2'], "partial"),
    ],
)
def test_a_computation_mends_only_a_slip_in_another(run, lines, status):
    first = program('found = echo({"a": 1})', *lines)
    agent, _, _, _ = bank(first, program("print(found)"), program('answer(found["a"] + 1)'), LOOKED)
    assert run(agent, GOAL)["status"] == status


def test_nobody_is_asked_about_a_round_that_went_ahead_of_a_failure(run):
    source = program("[pay(x) if x else 0 for x in [-1, 200]]")
    agent, model, _, paid = bank(source, "UNABLE: No.", interrupt_on=LARGE)
    assert (ending(run(agent, GOAL)), paid) == (("failed", "task_failed"), [])
    assert nodes(model) == ["planner", "reviewer"]


def test_but_its_unknown_outcome_is_settled_and_then_reviewed(run):
    source = program("[pay(x) if x else 0 for x in [-1, 504]]")
    agent, model, _, _ = bank(source, "UNABLE: No.", at_most_once=["pay"], store=InMemoryStore())
    assert requests(run(agent, GOAL))[0][0] == "unknown_outcome"
    run.resume(agent, edit("unknown_outcome", {"result": "P-17"}))
    assert nodes(model) == ["planner", "reviewer"] and "P-17" in model.calls[-1].text


@pytest.mark.parametrize(("last", "replies"), [(200, []), (-1, ["UNABLE: No."]), (2, [LOOKED])])
def test_the_next_turn_is_shown_the_calls_of_a_loop_however_it_ended(run, last, replies):
    source = program(f"for x in [1, {last}]:", "    pay(x)")
    agent, model, _, _ = bank(source, *replies, LOOKED, interrupt_on=LARGE)
    run(agent, GOAL)
    run(agent, {"messages": "Go on"})
    assert "pay(amount=1)" in model.calls[-1].text and "__exit" not in model.calls[-1].text


def test_a_restated_ask_keeps_its_reply_so_the_call_after_it_is_the_same(run):
    first = ('amount = ask("How much?", returns=int)', "pay(amount)")
    agent, _, _, paid = bank(program(*first, "fail()"), "5", program(*first, "echo()", 'answer(f"{amount}")'))
    assert (answer(run(agent, GOAL)), paid) == ("5", [5])


def test_an_answer_is_reviewed_if_a_handler_skipped_calls_after_a_failed_computation(run):
    lines = "try:", "    pay(int('five'))", "except ValueError:", "    pass", "answer('Paid')"
    agent, _, _, paid = bank(program(*lines), "UNABLE: No amount.")
    assert (run(agent, GOAL)["status"], paid) == ("partial", [])


def test_a_stage_asks_anew(run):
    agent, _, _, _ = bank(program('ask("Pick")'), "a", program('answer(ask("Pick"))'), "b")
    assert answer(run(agent, GOAL)) == "b"


def clerk(amount, paid, last_words="Done."):
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "paid"

    return {"clerk": create_agent(ScriptedModel([calls(pay={"amount": amount}), last_words] * 2), [pay])}


def test_a_restated_call_to_an_owner_is_not_made_again(run):
    paid, first = [], 'said = clerk("Pay 1")'
    agent, _, _, _ = bank(
        program(first, "fail()"), program(first, "echo()", "answer(said)"), agents=clerk(1, paid)
    )
    assert (answer(run(agent, GOAL)), paid) == ("Done.", [1])


def test_an_edit_inside_an_owner_is_reviewed(run):
    paid, source = [], program('clerk("Pay 250")', 'answer("Paid 250")')
    agent, _, _, _ = bank(source, LOOKED, agents=clerk(250, paid), interrupt_on=LARGE)
    run(agent, GOAL)
    assert (answer(run.resume(agent, edit("pay", {"amount": 90}))), paid) == ("Looked.", [90])


@pytest.mark.parametrize(("side_effects", "status"), [(False, "failed"), (True, "partial")])
def test_try_does_not_catch_the_limit_on_tasks(run, side_effects, status):
    source = program("try:", "    [echo(x) for x in range(50)]", "except Exception:", "    pay(1)")
    options = {"echo": ToolOptions(side_effects=side_effects)}
    agent, _, _, paid = bank(source, "UNABLE: No.", limits=Limits(max_tasks=20), tool_options=options)
    assert (ending(run(agent, GOAL)), paid) == ((status, "task_failed"), [])


def test_a_variable_that_a_cancelled_loop_was_changing_is_not_passed_off_as_current(run):
    source = program("sent = []", "for x in [1, 200]:", "    pay(x)", "    sent.append(x)")
    agent, model, _, _ = bank(source, program('answer(f"{sent}")'), LOOKED, interrupt_on=LARGE)
    run(agent, GOAL)
    assert answer(run(agent, {"messages": "What was sent?"})) == "Looked."
    assert '{"for/0/pay":"paid"}' in model.calls[1].text


def test_a_json_plans_answer_is_dropped_after_an_edit_in_a_model_step(run):
    step = plan({"id": "s", "description": "Pay 250", "tools": ["pay"]}, answer="Paid 250")
    replies = step, calls(pay={"amount": 250}), "Done.", "Paid 90"
    agent, _, _, _ = bank(*replies, interrupt_on=LARGE, review="failures")
    run(agent, GOAL)
    assert answer(run.resume(agent, edit("pay", {"amount": 90}))) == "Paid 90"


def test_a_refused_call_does_not_start_early_once_it_is_no_longer_guarded(run):
    options = {"checkpointer": InMemorySaver(), "tool_options": {"echo": ToolOptions(side_effects=False)}}
    first, _, _ = scripted(program("echo(1)"), interrupt_on={"echo": True}, **options)
    run(first, GOAL)
    later, _, spy = scripted(
        program("echo(1)", "add(1, 2)"), "UNABLE: No.", interrupt_on={"add": True}, **options
    )
    out = run.resume(later, {"decisions": [{"type": "reject", "message": "Not that."}]})
    assert (out["status"], spy.calls) == ("rejected", [])


def test_the_model_is_told_what_an_owner_did_before_it_failed(run):
    owners = clerk(1, [], last_words="")
    agent, model, _, _ = bank(program('clerk("Pay 1")'), "UNABLE: No.", agents=owners)
    run(agent, GOAL)
    assert "It had started these calls: pay({'amount': 1})" in model.calls[-1].text
