"""A call in `at_most_once` never starts twice in a turn, and idempotency keys hold. The models are scripted."""

import asyncio
import copy
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from planloom import ConfigurationError, Plan, ToolOptions, create_plan_agent, idempotency_key
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    REVISE,
    SATISFIED,
    THREAD,
    WAIT,
    call,
    echo,
    ending,
    given,
    plan,
    requests,
    results,
    statuses,
    tasks,
)

PAY = call("p", "pay", amount=5)
THEN = call("then", "echo", value="${p}")
UNKNOWN = [("unknown_outcome", {"tool": "pay", "args": {"amount": 5}, "result": None})]


class Bank:
    """Its `pay` tool raises the given errors in turn, and after that works."""

    def __init__(self, *errors):
        self.paid, self.keys, self._errors = [], [], list(errors)

    def pay(self, amount: int):
        """Pay."""
        self.paid.append(amount)
        self.keys.append(idempotency_key())
        if self._errors:
            raise self._errors.pop(0)
        return f"paid {amount}"

    def agent(self, saving, model=None, **options):
        return create_plan_agent(model, [self.pay, echo], **{"at_most_once": ["pay"]} | options, **saving)


def with_result(result):
    edited = {"name": "unknown_outcome", "args": {"result": result}}
    return {"decisions": [{"type": "edit", "edited_action": edited}]}


def revising(*revisions):
    return ScriptedModel(
        reviewer=[*[REVISE] * len(revisions), SATISFIED], replanner=revisions, summarizer=["Done."]
    )


def wrapped(cause):
    error = ToolException("the bank is unwell")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("answer", "paid", "status", "result"),
    [
        ("yes", [5, 5], "completed", "paid 5"),
        (with_result({"id": 7}), [5], "completed", {"id": 7}),
        ("no", [5], "failed", None),
    ],
    ids=["run again", "take a result", "fail"],
)
def test_the_three_answers_to_an_unknown_outcome(saving, run, answer, paid, status, result):
    bank = Bank(TimeoutError())
    agent = bank.agent(saving)
    assert requests(run(agent, given(PAY, THEN))) == UNKNOWN
    assert requests(run(agent, None)) == UNKNOWN
    assert requests(run.resume(agent, "perhaps")) == UNKNOWN
    out = run.resume(agent, answer)
    assert (bank.paid, out["status"], results(out).get("then")) == (paid, status, result)
    assert len(set(bank.keys)) == 1


@pytest.mark.parametrize(
    "error",
    [
        httpx.ReadTimeout("slow"),
        httpx.RemoteProtocolError("Server disconnected"),
        httpx.ReadError("reset"),
        ConnectionResetError(),
        wrapped(TimeoutError()),
        ExceptionGroup("several", [ValueError(), TimeoutError()]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_that_leave_the_outcome_unknown(memory, run, error):
    assert requests(run(Bank(error).agent(memory), given(PAY))) == UNKNOWN


def test_a_time_limit_leaves_the_outcome_unknown(memory, run):
    async def pay(amount: int):
        """Never answer."""
        await asyncio.Event().wait()

    options = {"pay": ToolOptions(timeout=0.01, retries=3)}
    agent = create_plan_agent(None, [pay], at_most_once=["pay"], tool_options=options, **memory)
    out = run(agent, given(PAY))
    assert (requests(out), out["usage"]["tool_calls"]) == (UNKNOWN, 1)


def test_leave_to_run_again_is_good_for_one_start(memory, run):
    bank = Bank(TimeoutError(), TimeoutError())
    agent = bank.agent(memory)
    run(agent, given(PAY))
    assert requests(run.resume(agent, "yes")) == UNKNOWN
    assert bank.paid == [5, 5]


def test_a_failed_call_is_not_retried(memory, run):
    bank = Bank(ValueError("declined"))
    out = run(bank.agent(memory, tool_options={"pay": ToolOptions(retries=3, backoff=0)}), given(PAY))
    assert (bank.paid, ending(out)) == ([5], ("failed", "task_failed"))


@pytest.mark.parametrize("again", [PAY, call("other", "pay", amount=5.0), call("other", "pay", amount="5")])
def test_a_revision_cannot_start_a_failed_call_again(memory, run, again):
    bank = Bank(ValueError("declined"))
    model = ScriptedModel(reviewer=[REVISE, REVISE], replanner=[plan(again)] * 3, summarizer=["No."])
    out = run(bank.agent(memory, model, max_plan_revisions=1), given(PAY))
    assert (bank.paid, out["status"]) == ([5], "failed")


def test_a_revision_gets_the_result_of_a_call_that_was_made(memory, run):
    bank = Bank()
    out = run(bank.agent(memory, revising(plan(call("again", "pay", amount=5)))), given(PAY))
    assert (bank.paid, results(out)) == ([5], {"p": "paid 5", "again": "paid 5"})


def test_a_revision_may_make_a_different_call(memory, run):
    bank = Bank(ValueError("too much"))
    out = run(bank.agent(memory, revising(plan(call("p", "pay", amount=4)))), given(PAY))
    assert (bank.paid, out["status"]) == ([5, 4], "completed")


@pytest.mark.parametrize("verdict", [SATISFIED, REVISE], ids=["satisfied", "revise"])
def test_no_review_or_revision_gets_past_an_unknown_outcome(memory, run, verdict):
    bank = Bank(TimeoutError())
    model = ScriptedModel(
        reviewer=[verdict, SATISFIED], replanner=[plan(call("z", "echo"))], summarizer=["Done."]
    )
    agent = bank.agent(memory, model, review="each")
    others = [call("a", "echo", value=1), call("b", "echo", value="${a}")]
    assert requests(run(agent, given(PAY, *others))) == UNKNOWN
    out = run.resume(agent, with_result("paid"))
    assert (bank.paid, results(out)["p"], statuses(out)["b"]) == ([5], "paid", "deleted")


def test_an_unknown_outcome_in_a_model_step_shows_the_call_as_a_person_edited_it(memory, run):
    bank = Bank(TimeoutError())
    model = ScriptedModel(executor=[tool_call("pay", amount=9), "Paid."], summarizer=["Done."])
    agent = bank.agent(memory, model, review="failures", interrupt_on={"pay": True})
    run(agent, given({"id": "s", "subject": "Pay"}))
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 5}}}
    assert requests(run.resume(agent, {"decisions": [edit]})) == UNKNOWN
    assert (run.resume(agent, with_result("paid"))["status"], bank.paid) == ("completed", [5])


def test_rejecting_an_unknown_outcome_fails_a_model_step(memory, run):
    bank = Bank(TimeoutError())
    model = ScriptedModel(
        executor=[tool_call("pay", amount=5), tool_call("pay", amount=6), "Paid."],
        reviewer=[SATISFIED],
        summarizer=["Not paid."],
    )
    agent = bank.agent(memory, model, max_plan_revisions=0)
    assert requests(run(agent, given({"id": "s", "description": "Pay."}))) == UNKNOWN
    out = run.resume(agent, "no")
    assert (bank.paid, out["status"]) == ([5], "failed")
    assert "its outcome is unknown" in tasks(out)["s"]["error"]


def test_a_model_step_cannot_repeat_a_call(memory, run):
    bank = Bank()
    steps = [*(tool_call("pay", amount=amount) for amount in (5, 5, 6)), "Paid."]
    model = ScriptedModel(executor=steps, summarizer=["Done."])
    out = run(bank.agent(memory, model, review="failures"), given({"id": "s", "subject": "Pay"}))
    assert (bank.paid, out["status"]) == ([5, 6], "completed")


def test_equal_calls_in_parallel_share_one_start(saving, run):
    bank = Bank()
    amounts = call("amounts", "echo", value=[5, 6, 5, 5])
    out = run(
        bank.agent(saving), given(amounts, call("p", "pay", amount="${item}") | {"for_each": "${amounts}"})
    )
    assert (sorted(bank.paid), results(out)["p"]) == ([5, 6], ["paid 5", "paid 6", "paid 5", "paid 5"])


def test_a_new_turn_or_thread_may_make_the_call_again_with_a_new_key(memory, run):
    bank = Bank()
    agent = bank.agent(memory)
    for thread in ("a", "a", "b"):
        run(agent, given(PAY), {"configurable": {"thread_id": thread}})
    assert (bank.paid, len(set(bank.keys))) == ([5, 5, 5], 3)


def test_going_back_to_an_earlier_checkpoint_does_not_repeat_the_call(memory, run):
    bank = Bank()
    agent = bank.agent(memory)
    run(agent, given(PAY))
    earlier = [state for state in agent.get_state_history(THREAD) if state.next]
    assert [results(run(agent, None, state.config)) for state in earlier] == [{"p": "paid 5"}] * len(earlier)
    assert bank.paid == [5]


def test_a_tool_may_ask_before_it_acts(memory, run):
    def pay(amount: int):
        """Ask, then pay."""
        return f"paid {amount} from {interrupt('Which account?')}"

    agent = create_plan_agent(None, [pay], at_most_once=["pay"], **memory)
    run(agent, given(PAY))
    assert results(run.resume(agent, "savings")) == {"p": "paid 5 from savings"}


@pytest.mark.parametrize("job", [PAY, {"subject": "Pay", "owner": "clerk"}], ids=["tasks", "owners"])
def test_equal_calls_that_ask_before_they_act_act_once(memory, run, job):
    paid = []

    def pay(amount: int):
        """Ask, then pay."""
        paid.append(interrupt("Which account?"))

    model = ScriptedModel(
        lambda made: "Paid." if made.messages[-1].type == "tool" else tool_call("pay", amount=5)
    )
    clerk = create_agent(model, [pay])
    agent = create_plan_agent(None, [pay], agents={"clerk": clerk}, at_most_once=["pay"], **memory)
    out = run(agent, given(*(job | {"id": name} for name in "ab")))
    out = run.resume(agent, {pause.id: "savings" for pause in out["__interrupt__"]})
    assert (out["status"], paid) == ("completed", ["savings"])


@pytest.mark.parametrize("acts_in", ["task", "graph"])
@pytest.mark.parametrize("job", [PAY, {"subject": "Pay", "owner": "clerk"}], ids=["tasks", "owners"])
def test_equal_calls_that_act_in_saved_work_and_then_ask_act_once(memory, run, job, acts_in):
    paid = []

    def charge(state):
        paid.append(5)

    def ask(state):
        interrupt("Send a receipt?")

    graph = StateGraph(MessagesState).add_sequence([charge, ask]).add_edge(START, "charge").compile()

    def pay(amount: int):
        """Pay, then ask."""
        if acts_in == "graph":
            graph.invoke({"messages": []})
        else:
            ask(task(charge)(None).result())

    model = ScriptedModel(
        lambda made: "Over." if made.messages[-1].type == "tool" else tool_call("pay", amount=5)
    )
    clerk = create_agent(model, [pay])
    agent = create_plan_agent(None, [pay], agents={"clerk": clerk}, at_most_once=["pay"], **memory)
    out = run(agent, given(*(job | {"id": name} for name in "ab")))
    out = run.resume(agent, {pause.id: "yes" for pause in out["__interrupt__"]})
    assert (out["status"], paid) == ("completed" if job is PAY else "partial", [5])


def test_a_call_whose_owner_failed_while_it_was_paused_midway_has_an_unknown_outcome(memory, run):
    paid = []

    def pay(amount: int):
        """Pay, then ask."""
        task(lambda: paid.append(amount), name="charge")().result()
        interrupt("Send a receipt?")

    twice = AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 5}, "id": name} for name in "xy"])
    clerk = create_agent(ScriptedModel([twice]), [pay])
    first = {"id": "a", "subject": "Pay", "owner": "clerk"}
    model = ScriptedModel([{"tasks": [first]}, {"tasks": [PAY]}])
    agent = create_plan_agent(model, [pay], agents={"clerk": clerk}, at_most_once=["pay"], **memory)
    [(asked, _)] = requests(run(agent, {"messages": "Pay."}))
    assert (asked, paid) == ("unknown_outcome", [5])


def test_an_owners_call_that_may_run_again_keeps_its_saved_work_over_its_own_pause(memory, run):
    paid = []

    def pay(amount: int):
        """Pay, then ask."""
        task(lambda: paid.append(amount), name="charge")().result()
        interrupt("Send a receipt?")

    clerk = create_agent(
        ScriptedModel([tool_call("pay", amount=5), tool_call("pay", amount=5), "Paid."]), [pay]
    )
    agent = create_plan_agent(None, [pay, echo], agents={"clerk": clerk}, at_most_once=["pay"], **memory)
    run(agent, given({"id": "a", "subject": "Pay", "owner": "clerk"}))
    agent.update_state(THREAD, given(call("more", "echo", value=1)))
    assert requests(run(agent, None)) == UNKNOWN
    run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (run.resume(agent, "yes")["status"], paid) == ("completed", [5, 5])


@pytest.mark.parametrize(("state", "paid_before"), [("started", []), ("done", [5])])
def test_a_store_outage_reaches_the_caller_and_repeats_nothing(run, state, paid_before):
    class Flaky(InMemoryStore):
        is_down = True

        def batch(self, operations):
            if self.is_down and any(
                isinstance(op, PutOp) and f'"{state}"' in str(op.value) for op in operations
            ):
                raise OSError("the store is down")
            return super().batch(operations)

        async def abatch(self, operations):
            return self.batch(operations)

    bank, store = Bank(), Flaky()
    agent = bank.agent({"checkpointer": InMemorySaver(), "store": store})
    with pytest.raises(OSError, match="store is down"):
        run(agent, given(PAY))
    assert bank.paid == paid_before
    store.is_down = False
    out = run(agent, None)
    assert (bank.paid, statuses(out)) == ([5], {"p": "pending" if paid_before else "completed"})


@pytest.mark.parametrize("first", list(itertools.combinations(range(1, 8), 3)), ids=str)
def test_two_workers_on_one_thread_start_a_call_at_most_once(first):
    """Each takes four steps in the store before it calls. These are all the ways that they can interleave."""
    schedule = [0 if step in (0, *first) else 1 for step in range(8)]
    turns, bank, shared = threading.Condition(), Bank(), InMemoryStore()

    class TakingTurns(InMemoryStore):
        def __init__(self, worker):
            super().__init__()
            self.worker = worker

        def batch(self, operations):
            with turns:
                assert turns.wait_for(lambda: self.worker not in schedule or schedule[0] == self.worker, WAIT)
                if self.worker in schedule:
                    schedule.pop(0)
                turns.notify_all()
                return shared.batch(operations)

    def approve(worker):
        # Each has read the paused run before the other has written anything.
        saver = InMemorySaver()
        saver.storage, saver.writes, saver.blobs = copy.deepcopy(
            (paused.storage, paused.writes, paused.blobs)
        )
        try:
            agent = bank.agent(
                {"checkpointer": saver, "store": TakingTurns(worker)}, interrupt_on={"pay": True}
            )
            return agent.invoke(Command(resume=True), THREAD)
        finally:
            with turns:
                schedule[:] = [other for other in schedule if other != worker]
                turns.notify_all()

    paused = InMemorySaver()
    bank.agent({"checkpointer": paused, "store": shared}, interrupt_on={"pay": True}).invoke(
        given(PAY), THREAD
    )
    with ThreadPoolExecutor() as pool:
        outs = list(pool.map(approve, [0, 1]))

    assert bank.paid in ([], [5])
    for out in outs:
        assert bank.paid if out["status"] == "completed" else requests(out) == UNKNOWN


def test_no_call_starts_while_the_turn_cannot_be_saved(run):
    class Full(InMemorySaver):
        def put(self, *args):
            raise OSError("the disk is full")

    bank = Bank()
    with pytest.raises(OSError, match="disk is full"):
        run(bank.agent({"checkpointer": Full(), "store": InMemoryStore()}), given(PAY))
    assert bank.paid == []


def test_saving_only_at_exit_is_refused(memory, run):
    bank = Bank()
    with pytest.raises(ConfigurationError, match='durability="exit"'):
        run(bank.agent(memory), given(PAY), durability="exit")
    assert bank.paid == []
    assert results(run(bank.agent(memory, at_most_once=()), given(PAY), durability="exit")) == {"p": "paid 5"}


def test_the_idempotency_key_holds_through_retry_and_revision(memory, run):
    bank = Bank(*[ValueError("busy")] * 3)
    model = revising(plan(call("renamed", "pay", amount=5)))
    options = {"pay": ToolOptions(retries=1, backoff=0)}
    out = run(bank.agent(memory, model, at_most_once=(), tool_options=options), given(PAY))
    assert (tasks(out)["renamed"]["result"], len(bank.keys), len(set(bank.keys))) == ("paid 5", 4, 1)


def test_equal_calls_from_two_tasks_have_different_keys(run):
    bank = Bank()
    run(bank.agent({}, at_most_once=()), given(PAY, PAY | {"id": "q"}))
    assert len(set(bank.keys)) == 2


@pytest.mark.parametrize("amounts", [[7, 5], [7], [500]])
def test_an_item_that_an_edit_moves_to_a_finished_items_place_makes_its_own_call(memory, run, amounts):
    bank = Bank()
    agent = bank.agent(memory, interrupt_on={"pay": lambda args: args["amount"] > 100})
    each = call("p", "pay", amount="${item}") | {"for_each": "${inputs.amounts}"}
    run(agent, given(each) | {"inputs": {"amounts": [5, 500]}})
    agent.update_state(THREAD, {"inputs": {"amounts": amounts}})
    out = run(agent, None)
    while "__interrupt__" in out:
        assert requests(out) == [("pay", {"amount": 500})]
        out = run.resume(agent, {out["__interrupt__"][0].id: True})
    assert bank.paid == [5, amounts[0]]
    assert results(out) == {"p": [f"paid {amount}" for amount in amounts]}


def test_so_does_an_ended_task_that_an_edit_plans_anew(memory, run):
    bank = Bank()
    agent = bank.agent(memory, interrupt_on={"echo": True})
    run(agent, given(PAY, call("waits", "echo", value=1)))
    for amount in (6, 7):
        agent.update_state(THREAD, given(call("p", "pay", amount=amount)))
        out = run(agent, None)
        assert (requests(out), results(out)["p"]) == ([("echo", {"value": 1})], f"paid {amount}")
    assert bank.paid == [5, 6, 7]


def edited_after_a_timeout(bank, memory, run, form, amounts):
    """The agent and its run, once paying 6 has timed out, and a fork from before that has been given other amounts."""
    each = given(call("p", "pay", amount="${item}") | {"for_each": "${inputs.amounts}"})
    loop = {"tasks_context": Plan(program="for amount in inputs['amounts']:\n    pay(amount)")}
    agent = bank.agent(memory)
    run(agent, {"for_each": each, "program": loop}[form] | {"inputs": {"amounts": [6]}})
    *_, before = (state for state in agent.get_state_history(THREAD) if state.next == ("executor",))
    agent.update_state(before.config, {"inputs": {"amounts": amounts}})
    return agent, run(agent, None)


@pytest.mark.parametrize("form", ["for_each", "program"])
@pytest.mark.parametrize(("answer", "told"), [(with_result("R-6"), 'gave "R-6"'), ("no", "a person failed")])
def test_an_answer_about_one_item_does_not_end_the_item_that_took_its_place(memory, run, form, answer, told):
    bank = Bank(TimeoutError())
    agent, out = edited_after_a_timeout(bank, memory, run, form, [7])
    assert requests(out) == [("unknown_outcome", {"tool": "pay", "args": {"amount": 6}, "result": None})]
    out = run.resume(agent, {out["__interrupt__"][0].id: answer})
    assert (out["status"], bank.paid) == ("failed", [6])
    assert f'in the place of pay({{"amount":6}}), which {told}' in out["messages"][-1].text


@pytest.mark.parametrize("form", ["for_each", "program"])
def test_an_unknown_outcome_is_reported_though_an_edit_took_its_item_away(memory, run, form):
    _, out = edited_after_a_timeout(Bank(TimeoutError()), memory, run, form, [])
    assert out["status"] != "completed"
    assert 'pay({"amount":6}) was started, and its outcome is unknown' in out["messages"][-1].text


def test_a_task_that_is_completed_by_hand_leaves_no_doubt(memory, run):
    agent = Bank(TimeoutError()).agent(memory)
    run(agent, given(PAY))
    agent.update_state(THREAD, given({"id": "p", "status": "completed", "result": "R-5"}))
    out = run.resume(agent, {run(agent, None)["__interrupt__"][0].id: "yes"})
    assert (out["status"], results(out)) == ("completed", {"p": "R-5"})
