"""Saved work stays with the task, the source and the branch that it was done for, wherever an edit leads the run."""

import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from planloom import AgentState, ToolOptions, create_plan_agent, show
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import REVISE, SATISFIED, THREAD, call, echo, given, plan, statuses, tasks

SKIP_BOTH = ({"id": "b", "status": "skipped"}, {"id": "c", "status": "skipped"})


class State(AgentState):
    ledger: Annotated[list, operator.add]


def pays_then_asks(made):
    return tool_call("confirm") if isinstance(made.messages[-1], ToolMessage) else tool_call("pay", amount=1)


def confirm(what="it"):
    """Ask a person."""
    return interrupt(f"Confirm {what}?")


class Office:
    def __init__(self, run, model=None, **options):
        self.run, self.paid = run, []

        @tool
        def pay(amount: int, runtime: ToolRuntime):
            """Pay."""
            self.paid.append(amount)
            receipt = ToolMessage(f"receipt {amount}", tool_call_id=runtime.tool_call_id)
            return Command(update={"ledger": [amount], "messages": [receipt]})

        self.agent = create_plan_agent(
            model,
            [pay, confirm, echo],
            state_schema=State,
            tool_options={"pay": ToolOptions(side_effects=True)},
            checkpointer=InMemorySaver(),
            agents={"clerk": create_agent(ScriptedModel(pays_then_asks), [pay, confirm])},
            **options,
        )

    def pay_and_pause(self):
        return self.run(self.agent, given(call("b", "pay", amount=1), call("c", "confirm")))

    def answer(self, out, answer="yes", **options):
        answers = {pause.id: answer for pause in out["__interrupt__"]}
        return self.run(self.agent, Command(resume=answers, **options))

    def finish(self, out, answer="yes"):
        while "__interrupt__" in out:
            out = self.answer(out, answer)
        return out

    def fork(self, *patches):
        first = [one for one in self.agent.get_state_history(THREAD) if one.next == ("executor",)][-1]
        self.agent.update_state(first.config, given(*patches))
        return self.run(self.agent, None)


def after(blocker, task):
    return task | {"blocked_by": [blocker]}


@pytest.fixture
def office(run):
    return Office(run)


def test_an_edit_that_leaves_nothing_to_run_loses_no_call(office, run):
    office.pay_and_pause()
    office.agent.update_state(THREAD, given(*SKIP_BOTH))
    out = run(office.agent, None)
    assert "receipt 1" in tasks(out)["b"]["error"]
    assert (out["ledger"], out["usage"]["tool_calls"]) == ([1], 1)
    assert run(office.agent, given(call("z", "echo")))["ledger"] == [1]


@pytest.mark.parametrize("patches", [SKIP_BOTH, SKIP_BOTH[:1], [{"id": "b", "args": {"amount": 2}}]])
def test_a_new_request_after_an_edit_says_what_was_done_and_no_more(office, run, patches):
    office.pay_and_pause()
    office.agent.update_state(THREAD, given(*patches))
    assert show(office.agent, THREAD)["tasks"][0]["status"] != "completed"
    out = run(office.agent, given(call("z", "echo")))
    assert statuses(out)["b"] != "completed"
    assert "receipt 1" in tasks(out)["b"]["error"]
    assert out["ledger"] == [1]


def test_an_edit_in_the_executors_name_repeats_no_call(run):
    again = plan(call("b2", "pay", amount=1))
    script = {"reviewer": [REVISE, SATISFIED], "replanner": [again], "summarizer": ["Done."]}
    office = Office(run, ScriptedModel(**script))
    office.pay_and_pause()
    office.agent.update_state(THREAD, given(*SKIP_BOTH), as_node="executor")
    assert (run(office.agent, None)["ledger"], office.paid) == ([1], [1])


def test_work_on_a_result_that_is_edited_is_done_for_the_new_one(office, run):
    items = after("p", call("b", "pay", amount="${item}") | {"for_each": "${a}"})
    listed = call("a", "echo", value=[1, 2]), call("p", "pay", amount=0), items
    out = run(office.agent, given(*listed, after("p", call("c", "confirm"))))
    out = office.finish(office.answer(out, update=given({"id": "a", "result": [2, 3]})))
    assert (tasks(out)["b"]["result"], sorted(office.paid)) == (["receipt 2", "receipt 3"], [0, 1, 2, 3])


def test_an_answer_does_not_cover_a_call_whose_source_is_edited_with_it(office, run):
    asks = after("p", call("c", "confirm", what="${a}"))
    out = run(office.agent, given(call("a", "echo", value=1), call("p", "pay", amount=0), asks))
    out = office.answer(out, update=given({"id": "a", "result": 700}))
    assert [pause.value for pause in out["__interrupt__"]] == ["Confirm 700?"]


def test_the_later_batches_of_a_fork_take_nothing_from_the_first_run(office, run):
    later = after("a", call("c", "confirm")), after("a", call("b", "pay", amount=1))
    office.finish(run(office.agent, given(call("a", "pay", amount=0), *later)))
    out = office.finish(office.fork({"id": "b", "args": {"amount": 2}, "blocked_by": ["c"]}))
    assert (out["ledger"], out["usage"]["tool_calls"]) == ([0, 2], 3)


def test_nor_does_a_task_that_an_edit_puts_off_on_a_fork(office, run):
    parts = [call("x", "echo", value=1), after("x", call("y", "confirm"))]
    office.finish(run(office.agent, given({"id": "b", "subtasks": parts})))
    office.fork()
    office.agent.update_state(THREAD, given(call("n", "echo"), {"id": "b", "blocked_by": ["n"]}))
    assert tasks(office.finish(run(office.agent, None), "no"))["b"]["result"] == "no"


@pytest.mark.parametrize("worker", [{"owner": "clerk"}, {"tools": ["pay", "confirm"]}])
def test_a_half_done_step_that_a_new_request_cancels_says_what_it_had_done(run, worker):
    model = ScriptedModel(executor=pays_then_asks, summarizer=["Done."])
    office = Office(run, model, models={"reviewer": None})
    run(office.agent, given({"id": "b", "subject": "Pay"} | worker))
    assert "receipt 1" in tasks(run(office.agent, given(call("z", "echo"))))["b"]["error"]


@pytest.mark.parametrize("change", [{"status": "skipped"}, {"subject": "Pay now"}])
def test_a_refusal_inside_an_owner_outlasts_an_edit_of_its_task(run, change):
    office = Office(run, interrupt_on={"pay": True})
    out = run(office.agent, given({"id": "b", "subject": "Pay", "owner": "clerk"}, call("c", "confirm")))
    run.resume(office.agent, {one.id: False for one in out["__interrupt__"] if isinstance(one.value, dict)})
    office.agent.update_state(THREAD, given({"id": "b"} | change, after("c", call("d", "pay", amount=1))))
    assert (office.finish(run(office.agent, None))["status"], office.paid) == ("rejected", [])


@pytest.mark.parametrize("then", [None, given(call("z", "echo"))])
def test_an_unknown_outcome_is_not_passed_off_as_skipped(run, then):
    def pay():
        raise TimeoutError

    agent = create_plan_agent(
        None, [pay, confirm, echo], at_most_once=["pay"], checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    run(agent, given(call("b", "pay"), call("c", "confirm")))
    agent.update_state(THREAD, given(*SKIP_BOTH))
    closed = tasks(run(agent, then))["b"]
    assert (closed["status"], "its outcome is unknown" in closed["error"]) == ("failed", True)
