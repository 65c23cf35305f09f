"""The state is edited while a batch is half done. Whatever the edit, what was saved is neither repeated nor lost."""

import itertools
import operator
import time
from datetime import UTC, datetime
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from planloom import AgentState, ToolOptions, create_plan_agent, show
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_stops import DownAfter
from tests.support.harness import REVISE, SATISFIED, THREAD, call, echo, fail, given, plan, statuses, tasks

PAYMENTS = {
    "direct": call("b", "pay", amount=1),
    "items": call("b", "pay", amount="${item}") | {"for_each": [1]},
    "subtasks": {"id": "b", "subtasks": [call("x", "pay", amount=1)]},
    "half of its subtasks": {
        "id": "b",
        "subtasks": [call("x", "pay", amount=1), call("y", "confirm") | {"blocked_by": ["x"]}],
    },
    "model step": {"id": "b", "subject": "Pay 1", "tools": ["pay"]},
    "owner": {"id": "b", "subject": "Pay 1", "owner": "clerk"},
}


def confirm():
    return interrupt("Go on?")


def pays_once(messages):
    return "Paid." if isinstance(messages[-1], ToolMessage) else tool_call("pay", amount=1)


class Office:
    def __init__(self, run, how):
        self.run, self.how, self.paid = run, how, []

    def start(self, *listed, pay=None, script=None, read_only=(), **options):
        """Run `listed` until a task beside them pauses the batch."""

        @tool("pay")
        def plain(amount: int):
            """Pay."""
            self.paid.append(amount)
            return f"receipt {amount}"

        reply = lambda made: pays_once(made.messages)  # noqa: E731
        model = ScriptedModel(executor=reply, summarizer=lambda _: "Done.", **script or {})
        self.agent = create_plan_agent(
            model,
            [echo, fail, confirm, pay or plain],
            agents={"clerk": create_agent(ScriptedModel(reply), [plain])},
            tool_options={name: ToolOptions(side_effects=name == "pay") for name in ("pay", *read_only)},
            checkpointer=InMemorySaver(),
            **({} if script else {"max_plan_revisions": 0, "models": {"reviewer": None}}),
            **options,
        )
        self.paused = self.run(self.agent, given(*listed, call("c", "confirm")))

    def edit(self, *patches, answers=True, **update):
        update["tasks_context"] = {"tasks": list(patches)}
        if self.how == "with the answer":
            yes = {pause.id: "yes" for pause in self.paused["__interrupt__"]}
            out = self.run(self.agent, Command(resume=yes, update=update))
        else:
            self.agent.update_state(THREAD, update)
            out = self.run(self.agent, None)
        while answers and "__interrupt__" in out:
            out = self.run.resume(self.agent, {pause.id: "yes" for pause in out["__interrupt__"]})
        return out


@pytest.fixture(params=["with the answer", "update_state"])
def office(request, run):
    return Office(run, request.param)


@pytest.mark.parametrize("kind", PAYMENTS)
def test_new_inputs_repeat_no_call(office, kind):
    office.start(PAYMENTS[kind])
    assert (office.edit(inputs={"note": "late"})["status"], office.paid) == ("completed", [1])


@pytest.mark.parametrize("kind", PAYMENTS)
def test_a_task_that_is_put_off_ends_without_repeating_a_call(office, kind):
    office.start(PAYMENTS[kind])
    out = office.edit(call("n", "confirm"), {"id": "b", "blocked_by": ["n"]})
    assert (out["status"], office.paid) == ("completed", [1])


@pytest.mark.parametrize("kind", PAYMENTS)
@pytest.mark.parametrize("change", [{"status": "skipped"}, {"blocked_by": ["n"]}, {"status": "deleted"}])
def test_a_later_plan_knows_the_calls_of_a_task_that_never_ran_again(office, kind, change):
    again = plan(call("b2", "pay", amount=1))
    office.start(PAYMENTS[kind], script={"reviewer": [REVISE, SATISFIED], "replanner": [again]})
    out = office.edit(call("n", "fail"), {"id": "b"} | change)
    assert (tasks(out)["b2"]["result"], office.paid) == ("receipt 1", [1])


@pytest.mark.parametrize("change", [{"status": "skipped"}, {"blocked_by": ["n"]}])
def test_a_task_that_is_skipped_after_its_call_says_so(office, change):
    office.start(PAYMENTS["direct"])
    skipped = tasks(office.edit(call("n", "fail"), {"id": "b"} | change))["b"]
    assert skipped["status"] == "skipped"
    assert 'it had made calls that gave "receipt 1"' in skipped["error"]


def test_it_says_so_once_when_a_later_plan_drops_it(office):
    script = {"reviewer": [REVISE, SATISFIED], "replanner": [plan(call("b2", "pay", amount=2))]}
    office.start(PAYMENTS["direct"], script=script)
    out = office.edit(call("n", "fail"), {"id": "b", "blocked_by": ["n"]})
    assert tasks(out)["b"]["error"].count("it had made calls") == 1


def test_so_does_one_that_a_new_request_cancels(run):
    office = Office(run, "with the answer")
    office.start(PAYMENTS["direct"])
    office.edit(call("n", "confirm"), {"id": "b", "blocked_by": ["n"]}, answers=False)
    assert "receipt 1" in tasks(run(office.agent, given(call("z", "echo"))))["b"]["error"]


@pytest.mark.parametrize(
    ("items", "new"), [([0, 1, 2], [0]), ([2, 1], []), ([2], []), ([1, 1, 2], [1]), ([3, 2, 2], [2, 3])]
)
def test_an_edited_list_runs_only_its_new_items(office, items, new):
    office.start(PAYMENTS["items"] | {"for_each": [1, 2]})
    out = office.edit({"id": "b", "for_each": items})
    assert sorted(office.paid) == sorted([1, 2, *new])
    assert tasks(out)["b"]["result"] == [f"receipt {item}" for item in items]


def test_a_review_of_another_task_sees_a_saved_one_as_completed(office):
    office.start(PAYMENTS["direct"], script={"reviewer": [REVISE, SATISFIED], "replanner": [plan()]})
    out = office.edit(call("n", "fail"), inputs={"note": "late"})
    assert (statuses(out)["b"], office.paid) == ("completed", [1])


@pytest.mark.parametrize(
    ("change", "ledger"),
    [
        ({}, [1]),
        ({"status": "skipped"}, [1]),
        ({"blocked_by": ["n"]}, [1]),
        ({"args": {"amount": 2}}, [1, 2]),
    ],
)
def test_what_a_saved_call_wrote_reaches_the_state_once(office, change, ledger):
    class State(AgentState):
        ledger: Annotated[list, operator.add]

    @tool
    def pay(amount: int, runtime: ToolRuntime):
        """Pay."""
        receipt = ToolMessage("Paid.", tool_call_id=runtime.tool_call_id)
        return Command(update={"ledger": [amount], "messages": [receipt]})

    office.start(PAYMENTS["direct"], pay=pay, state_schema=State)
    assert office.edit(call("n", "confirm"), {"id": "b"} | change)["ledger"] == ledger


def test_an_edit_leaves_a_saved_time_stamp_as_it_was(office):
    sent = []

    def send(text: str):
        sent.append(text)

    ticks = (datetime(2026, 1, day, tzinfo=UTC) for day in itertools.count(1))
    office.agent = create_plan_agent(
        None,
        [echo, send, confirm],
        checkpointer=InMemorySaver(),
        clock=lambda: next(ticks),
        tool_options={"confirm": ToolOptions(side_effects=False)},
    )
    source = "for n in range(2):\n    send(f'{n} at {now()}')\n    confirm()"
    office.paused = office.run(office.agent, {"tasks_context": {"program": source}})
    out = office.edit(call("n", "echo"), {"id": "for", "blocked_by": ["n"]}, inputs={"note": "late"})
    assert (out["status"], [text[0] for text in sent]) == ("completed", ["0", "1"])


def test_an_input_that_a_saved_step_never_read_does_not_make_it_write_anew(office):
    sent, drafts = [], itertools.count()

    def send(text: str):
        sent.append(text)

    model = ScriptedModel(executor=lambda _: f"Draft {next(drafts)}", summarizer=["Done."])
    office.agent = create_plan_agent(
        model, [send, confirm], checkpointer=InMemorySaver(), models={"reviewer": None}
    )
    listed = given(
        {"id": "w", "subject": "Write to ${inputs.to}"}, call("s", "send", text="${w}"), call("c", "confirm")
    )
    office.paused = office.run(office.agent, listed | {"inputs": {"to": "Ann"}})
    office.edit(inputs={"to": "Ann", "note": "late"})
    assert sent == ["Draft 0"]


@pytest.mark.parametrize("for_each", [None, [1]])
def test_a_step_that_is_reworded_while_it_waits_for_approval_keeps_its_calls(run, for_each):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    def reply(made):
        done = sum(isinstance(message, ToolMessage) for message in made.messages)
        return [tool_call("pay", amount=1), tool_call("echo", value=2), "Paid."][done]

    agent = create_plan_agent(
        ScriptedModel(executor=reply, summarizer=["Done."]),
        [pay, echo],
        interrupt_on={"echo": True},
        tool_options={"pay": ToolOptions(side_effects=True)},
        checkpointer=InMemorySaver(),
        models={"reviewer": None},
    )
    run(agent, given({"id": "b", "subject": "Pay", "for_each": for_each}))
    out = run(
        agent, Command(resume=True, update={"tasks_context": {"tasks": [{"id": "b", "subject": "Pay now"}]}})
    )
    while "__interrupt__" in out:
        out = run.resume(agent, True)
    assert (out["status"], paid) == ("completed", [1])


def test_an_edit_right_after_a_crash_at_the_end_of_a_batch_is_no_fork(run):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    agent = create_plan_agent(None, [echo, pay], checkpointer=DownAfter(paid))
    with pytest.raises(OSError, match="is down"):
        run(agent, given(call("b", "pay", amount=5)))
    agent.checkpointer.is_mended = True
    agent.update_state(THREAD, {"tasks_context": {"tasks": [call("n", "echo")]}})
    assert (statuses(run(agent, None)), paid) == ({"b": "completed", "n": "completed"}, [5])


@pytest.mark.parametrize(
    "payment",
    [
        call("b", "pay", amount=-1),
        PAYMENTS["items"] | {"for_each": [1, -1]},
        {"id": "b", "subtasks": [call("x", "pay", amount=-1), call("y", "confirm")]},
    ],
)
@pytest.mark.parametrize(
    ("instead", "status"), [(call("n", "echo"), "partial"), (call("n", "pay", amount=2), "completed")]
)
def test_a_saved_failure_stands_under_a_revision_that_an_edit_led_to(run, payment, instead, status):
    def pay(amount: int):
        if amount < 0:
            raise ValueError("declined")

    model = ScriptedModel(
        reviewer=[REVISE, SATISFIED], replanner=[plan(instead)], summarizer=lambda _: "Done."
    )
    options = {
        "tool_options": {"pay": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
        "checkpointer": InMemorySaver(),
    }
    # The first agent may not revise, so it goes on to the batch. The second may, and the edit routes the run anew.
    first = create_plan_agent(model, [echo, pay, confirm], max_plan_revisions=0, review="each", **options)
    second = create_plan_agent(model, [echo, pay, confirm], **options)
    after = {"blocked_by": ["a"]}
    run(first, given(call("a", "echo"), payment | after, call("c", "confirm") | after))
    second.update_state(THREAD, {"inputs": {"note": "late"}})
    assert run(second, None)["status"] == status


DECLINED = {
    "direct": call("b", "pay", amount=-1),
    "items": PAYMENTS["items"] | {"for_each": [1, -1]},
    "half of its subtasks": {"id": "b", "subtasks": [call("x", "pay", amount=-1), call("y", "confirm")]},
}


def declining(paid):
    def pay(amount: int):
        if amount < 0:
            raise ValueError("declined")
        paid.append(amount)

    return pay


def failed_calls(out):
    payment = tasks(out)["b"]
    return [part["error"] for part in payment["children"] or [payment] if part["status"] == "failed"]


@pytest.mark.parametrize("kind", DECLINED)
@pytest.mark.parametrize(
    ("first", "script"),
    [
        (call("n", "echo") | {"review": True}, {"reviewer": lambda _: SATISFIED}),
        (call("n", "echo") | {"review": True}, {"reviewer": [REVISE, SATISFIED], "replanner": [plan()]}),
        (call("n", "fail"), {"reviewer": [REVISE, SATISFIED], "replanner": [plan(call("m", "echo"))]}),
    ],
    ids=["unneeded", "left out", "skipped"],
)
def test_a_saved_failure_stands_if_its_task_is_put_off_and_never_comes_due(office, kind, first, script):
    office.start(DECLINED[kind], pay=declining(office.paid), script=script, read_only=["echo"])
    out = office.edit(first, {"id": "b", "blocked_by": ["n"]})
    assert (out["status"] != "completed", failed_calls(out)) == (True, ["ValueError: declined"])


@pytest.mark.parametrize("kind", DECLINED)
@pytest.mark.parametrize(
    ("instead", "status"), [(call("m", "echo"), "partial"), (call("m", "pay", amount=2), "completed")]
)
def test_only_a_call_replaces_the_saved_failure_of_a_task_that_was_put_off(office, kind, instead, status):
    script = {"reviewer": [REVISE, SATISFIED], "replanner": [plan(instead)]}
    office.start(DECLINED[kind], pay=declining(office.paid), script=script, read_only=["echo"])
    out = office.edit(call("n", "echo") | {"review": True}, {"id": "b", "blocked_by": ["n"]})
    assert out["status"] == status


def test_a_failed_task_that_is_put_off_runs_again_with_mended_inputs(office):
    office.start(call("a", "echo", value=-1), call("b", "pay", amount="${a}"), pay=declining(office.paid))
    out = office.edit(call("n", "echo"), {"id": "a", "args": {"value": 3}, "blocked_by": ["n"]})
    assert (out["status"], office.paid) == ("completed", [3])


@pytest.mark.parametrize("is_clock_behind", [False, True])
def test_a_saved_failure_is_forgotten_once_its_task_has_run_again(office, monkeypatch, is_clock_behind):
    parts = [call("x", "pay", amount="${a}"), call("y", "echo") | {"review": True}]
    parts.append(call("z", "echo") | {"blocked_by": ["y"]})
    listed = call("a", "echo", value=-1), {"id": "b", "subtasks": parts}
    office.start(*listed, pay=declining(office.paid), script={"reviewer": lambda _: SATISFIED})
    if is_clock_behind:
        set_the_clock_back(monkeypatch)
    out = office.edit({"id": "a", "args": {"value": 3}})
    assert (out["status"], office.paid) == ("completed", [3])


def half_done_agent(*tools, script=None, **options):
    model = ScriptedModel(summarizer=lambda _: "Done.", **script or {"reviewer": lambda _: SATISFIED})
    return create_plan_agent(
        model,
        [echo, declining([]), confirm, *tools],
        interrupt_on={"confirm": True},
        tool_options={"pay": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
        checkpointer=InMemorySaver(),
        **options,
    )


@pytest.mark.parametrize("revision", [plan(), plan(call("m", "echo"))])
def test_a_failed_part_stands_when_a_revision_leaves_out_its_unfinished_task(run, revision):
    agent = half_done_agent(script={"reviewer": [REVISE, SATISFIED], "replanner": [revision]})
    out = run(agent, given(DECLINED["half of its subtasks"], call("n", "echo") | {"review": True}))
    assert (out["status"], failed_calls(out)) == ("partial", ["ValueError: declined"])


@pytest.mark.parametrize(("amount", "status"), [(-1, "partial"), (1, "completed")])
def test_a_failed_part_stands_when_a_tool_deletes_its_task_in_the_same_batch(run, amount, status):
    def cancel():
        return Command(update={"tasks_context": {"tasks": [{"id": "b", "status": "deleted"}]}})

    payment = {"id": "b", "subtasks": [call("x", "pay", amount=amount), call("y", "confirm")]}
    agent = half_done_agent(cancel)
    out = run(agent, given(payment, call("n", "cancel")))
    if "__interrupt__" in out:
        out = run.resume(agent, {"type": "approve"})
    assert (out["status"], statuses(out)["b"]) == (status, "failed" if amount < 0 else "deleted")


def test_a_failed_part_stands_when_a_person_edits_its_task_out_of_a_plan(run):
    payment, other = DECLINED["half of its subtasks"], call("m", "echo")
    script = {"reviewer": [REVISE, SATISFIED], "replanner": [plan(payment, other)]}
    agent = half_done_agent(script=script, approve_plan=True)
    run(agent, given(payment, call("n", "echo") | {"review": True}))
    run.resume(agent, {"type": "approve"})
    edited = {"name": "approve_plan", "args": {"tasks": [other]}}
    out = run.resume(agent, {"type": "edit", "edited_action": edited})
    assert (out["status"], failed_calls(out)) == ("partial", ["ValueError: declined"])


@pytest.mark.parametrize("how", [{"tools": ["pay"]}, {"owner": "clerk"}])
def test_the_saved_failure_of_a_task_in_words_stands_if_it_is_put_off(office, how):
    payment = {"id": "b", "subject": "Pay 1", "output": {"type": "integer"}, **how}
    office.start(payment, script={"reviewer": lambda _: SATISFIED})
    out = office.edit(call("n", "echo") | {"review": True}, {"id": "b", "blocked_by": ["n"]})
    assert (out["status"], statuses(out)["b"]) == ("partial", "failed")


@pytest.mark.parametrize(
    ("part", "before", "after"),
    [
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [3, -1], [3]),
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [-1], []),
        (call("x", "pay", amount=-1) | {"when": {"value": "${a}"}}, True, False),
    ],
    ids=["shorter list", "empty list", "condition"],
)
def test_a_saved_failure_is_forgotten_once_its_task_has_run_again_without_that_part(
    office, part, before, after
):
    parts = [part, call("y", "echo") | {"review": True}, call("z", "echo") | {"blocked_by": ["y"]}]
    listed = call("a", "echo", value=before), {"id": "b", "subtasks": parts}
    office.start(*listed, pay=declining(office.paid), script={"reviewer": lambda _: SATISFIED})
    out = office.edit({"id": "a", "args": {"value": after}})
    assert (out["status"], failed_calls(out), office.paid) == ("completed", [], after or [])


@pytest.mark.parametrize(
    ("part", "before", "after"),
    [
        (call("x", "pay", amount=-1) | {"when": {"value": "${a}"}}, False, True),
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [3], [3, -1]),
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [3], [-1, 3]),
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [3, 4], [5, -1]),
    ],
)
def test_a_part_that_an_edit_brings_in_keeps_its_failure(run, part, before, after):
    parts = [part, call("y", "confirm")]
    agent = half_done_agent()
    run(agent, given(call("a", "echo", value=before), {"id": "b", "subtasks": parts}))
    again = {"tasks_context": {"tasks": [{"id": "a", "status": "pending", "args": {"value": after}}]}}
    run(agent, Command(resume={"type": "approve"}, update=again))
    put_off = [call("n", "echo") | {"review": True}, {"id": "b", "blocked_by": ["a", "n"]}]
    agent.update_state(THREAD, {"tasks_context": {"tasks": put_off}})
    out = run(agent, None)
    assert (out["status"], statuses(out)["b"]) == ("partial", "failed")


def edit(*patches):
    return {"tasks_context": {"tasks": list(patches)}}


def again(name, value):
    return {"id": name, "status": "pending", "args": {"value": value}}


@pytest.mark.parametrize("is_reached", [False, True])
@pytest.mark.parametrize(
    ("part", "good", "bad"),
    [
        (call("x", "pay", amount="${a}"), 1, -1),
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [1], [1, -1]),
        (call("x", "pay", amount="${item}") | {"for_each": "${a}"}, [1, 2], [1, -1]),
        (call("x", "pay", amount=-1) | {"when": {"value": "${a}"}}, False, True),
    ],
    ids=["call", "new item", "changed item", "condition"],
)
def test_a_saved_failure_stands_until_a_later_run_comes_to_that_part(run, part, good, bad, is_reached):
    """The part ends well, then fails in a batch that an edit cuts short. The edit undoes that, or holds it back."""
    parts = [call("w", "echo") | {"when": {"value": "${g}"}, "review": True}, part | {"blocked_by": ["w"]}]
    parts += [call("y", "confirm"), call("v", "echo") | {"blocked_by": ["y"], "review": True}]
    parts.append(call("z", "echo") | {"blocked_by": ["v"]})
    sources = call("a", "echo", value=good), call("g", "echo", value=False)
    agent = half_done_agent()
    run(agent, given(*sources, {"id": "b", "subtasks": parts}))
    run(agent, Command(resume={"type": "approve"}, update=edit(again("a", bad))))
    agent.update_state(THREAD, edit(again("a", good) if is_reached else again("g", True)))
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    expected = ("completed", []) if is_reached else ("partial", ["failed"])
    failed = [part["status"] for part in tasks(out)["b"]["children"] if part["status"] == "failed"]
    assert (out["status"], failed) == expected


def cut_short_with_a_failure(run, *tools):
    """Part x of b fails in a batch that c pauses. Once g is true, a review of w holds x back."""
    parts = [
        call("w", "echo") | {"when": {"value": "${g}"}, "review": True},
        call("x", "pay", amount="${a}") | {"blocked_by": ["w"]},
        call("y", "echo") | {"review": True},
        call("z", "echo") | {"blocked_by": ["y"]},
    ]
    agent = half_done_agent(tool("wait", description="Wait.")(confirm), *tools)
    sources = call("a", "echo", value=-1), call("g", "echo", value=False)
    run(agent, given(*sources, {"id": "b", "subtasks": parts}, call("c", "wait")))
    return agent


@pytest.mark.parametrize(
    ("change", "expected"),
    [(again("g", True), ("partial", ["ValueError: declined"])), (again("a", 1), ("completed", []))],
    ids=["held back", "mended"],
)
def test_a_saved_failure_stands_unless_a_second_batch_that_is_cut_short_comes_to_it(run, change, expected):
    agent = cut_short_with_a_failure(run)
    pause = call("d", "wait") | {"blocked_by": ["a", "g"]}
    agent.update_state(THREAD, edit(change, {"id": "c", "status": "deleted"}, pause))
    assert run(agent, None)["__interrupt__"]
    put_off = call("m", "echo") | {"review": True}, {"id": "b", "blocked_by": ["a", "g", "m"]}
    agent.update_state(THREAD, edit(*put_off, {"id": "d", "status": "deleted"}))
    out = run(agent, None)
    assert (out["status"], failed_calls(out)) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [(again("g", True), ("partial", ["ValueError: declined"])), (again("a", 1), ("completed", []))],
    ids=["held back", "mended"],
)
def test_a_saved_failure_stands_unless_the_batch_that_deletes_its_task_comes_to_it(run, change, expected):
    def cancel():
        return Command(update=edit({"id": "b", "status": "deleted"}))

    agent = cut_short_with_a_failure(run, cancel)
    last = call("n", "cancel") | {"blocked_by": ["a", "g"]}
    agent.update_state(THREAD, edit(change, {"id": "c", "status": "deleted"}, last))
    out = run(agent, None)
    assert (out["status"], failed_calls(out)) == expected


def test_batches_of_other_tasks_do_not_store_the_parts_that_have_run_anew(run):
    def rename(name: str):
        return Command(update=edit({"id": name, "subject": "Renamed"}))

    agent = half_done_agent(tool("wait", description="Wait.")(confirm), rename)
    run(agent, given(PAYMENTS["half of its subtasks"], call("k0", "echo"), call("c", "wait")))
    # A task that edits the plan ends its batch. They go on while b waits for approval.
    chain = [call(f"k{n}", "rename", name="b") | {"blocked_by": [f"k{n - 1}"]} for n in range(1, 5)]
    agent.update_state(THREAD, edit({"id": "c", "status": "deleted"}, *chain))
    run(agent, None)
    put_off = edit({"id": "b", "blocked_by": ["k4"]})
    assert statuses(run(agent, Command(resume={"type": "approve"}, update=put_off)))["k4"] == "completed"
    writes = (write for saved in agent.checkpointer.list(THREAD) for write in saved.pending_writes)
    assert (
        sum(
            channel == "turn" and "b/x" in str(value) and "ran_since" in value for _, channel, value in writes
        )
        == 1
    )


def test_a_saved_failure_is_forgotten_once_a_loop_has_passed_its_round(run):
    """The first round ends well, then fails under other inputs, which a second edit takes back."""
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    source = "n = 0\nwhile n < 3:\n    pay(amount=inputs['a'])\n    if n:\n        confirm()\n    n += 1"
    run(agent, {"tasks_context": {"program": source}, "inputs": {"a": 1}})
    beside = edit(call("s", "echo"), call("c", "wait"))
    run(agent, Command(resume={"type": "approve"}, update=beside | {"inputs": {"a": -1}}))
    last = call("m", "echo") | {"review": True, "blocked_by": ["s"]}
    agent.update_state(THREAD, edit({"id": "c", "status": "deleted"}, last) | {"inputs": {"a": 1}})
    assert run(agent, None)["__interrupt__"][0].value == "Go on?"
    out = run.resume(agent, "yes")
    assert (out["status"], statuses(out)["while"]) == ("completed", "deleted")


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("head", ["for _ in range(3)", "while n < 3"])
def test_a_saved_failure_stands_until_a_loop_comes_to_it_again(run, head, failing):
    """A round fails. Under other inputs the loop starts over, waits in its first round, and is dropped."""
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    body = ["if inputs['asks']: confirm()", f"pay(amount=-1 if n == {failing} else 1)", "n += 1"]
    source = "\n    ".join([f"n = 0\n{head}:", *body])
    run(agent, {"tasks_context": {"program": source}, "inputs": {"asks": True}})
    beside = edit(call("s", "echo"), call("c", "wait"))
    run(agent, Command(resume={"type": "approve"}, update=beside | {"inputs": {"asks": False}}))
    last = call("m", "echo") | {"review": True, "blocked_by": ["s"]}
    agent.update_state(THREAD, edit({"id": "c", "status": "deleted"}, last) | {"inputs": {"asks": True}})
    assert run(agent, None)["__interrupt__"][0].value == "Go on?"
    out = run.resume(agent, "yes")
    assert (out["status"], statuses(out)[head.split()[0]]) == ("partial", "failed")


def test_a_saved_failure_of_a_computation_is_forgotten_once_its_round_has_gone_past_it(run):
    """The division fails. Under other inputs its branch is not taken, and the loop waits and is dropped."""
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    body = ["if inputs['pays']:", "    people = echo(value=0)", "    pay(amount=6 // people)", "confirm()"]
    source = "\n    ".join(["n = 0\nwhile n < 3:", *body, "n += 1"])
    run(agent, {"tasks_context": {"program": source}, "inputs": {"pays": False}})
    beside = edit(call("s", "echo"), call("c", "wait"))
    run(agent, Command(resume={"type": "approve"}, update=beside | {"inputs": {"pays": True}}))
    last = call("m", "echo") | {"review": True, "blocked_by": ["s"]}
    agent.update_state(THREAD, edit({"id": "c", "status": "deleted"}, last) | {"inputs": {"pays": False}})
    assert run(agent, None)["__interrupt__"][0].value == "Go on?"
    out = run.resume(agent, "yes")
    assert (out["status"], statuses(out)["while"]) == ("completed", "deleted")


def test_a_saved_failure_stands_if_an_edit_skips_its_call_and_the_next_brings_it_back(run):
    """The loop then takes up its whole saved failure. Under a last edit it waits before the call, and is dropped."""
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    body = ["if inputs['asks']: confirm()", "if inputs['pays']: pay(amount=-1)", "confirm()", "n += 1"]
    source = "\n    ".join(["n = 0\nwhile n < 3:", *body])
    skips, pays, asks = (
        {"inputs": {"pays": pays, "asks": asks}}
        for pays, asks in [(False, False), (True, False), (True, True)]
    )
    run(agent, {"tasks_context": {"program": source}} | skips)
    run(agent, Command(resume={"type": "approve"}, update=edit(call("c", "wait")) | pays))
    beside = edit(call("s", "echo"), call("d", "wait"))
    for change in edit({"id": "c", "status": "deleted"}) | skips, beside | pays:
        agent.update_state(THREAD, change)
        assert run(agent, None)["__interrupt__"][0].value == "Go on?"
    last = call("m", "echo") | {"review": True, "blocked_by": ["s"]}
    agent.update_state(THREAD, edit({"id": "d", "status": "deleted"}, last) | asks)
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert (out["status"], statuses(out)["while"]) == ("partial", "failed")


@pytest.mark.parametrize("is_taken_up", [True, False])
def test_a_saved_failure_that_was_skipped_stands_if_a_later_batch_takes_it_up_whole(run, is_taken_up):
    """The loop does new work as it skips the call, and is put off. Under a last edit it waits, and is dropped."""
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    body = ["if inputs['asks']: confirm()", "if inputs['pays']: pay(amount=-1)", "echo(value=inputs['k'])"]
    source = "\n    ".join(["n = 0\nwhile n < 3:", *body, "confirm()", "n += 1"])

    def inputs(pays=False, asks=False, k=0):
        return {"inputs": {"pays": pays, "asks": asks, "k": k}}

    loop = tasks(run(agent, {"tasks_context": {"program": source}} | inputs()))["while"]
    run(agent, Command(resume={"type": "approve"}, update=edit(call("c", "wait")) | inputs(pays=True)))
    agent.update_state(THREAD, edit({"id": "c", "status": "deleted"}) | inputs(k=1))
    run(agent, None)
    later = (task | {"blocked_by": ["d"]} for task in (call("s", "echo"), call("e", "wait")))
    put_off = edit(call("d", "wait"), *later, {"id": "while", "blocked_by": [*loop["blocked_by"], "s"]})
    agent.update_state(THREAD, put_off | inputs(pays=is_taken_up))
    run(agent, None)
    run.resume(agent, "yes")
    last = call("m", "echo") | {"review": True, "blocked_by": ["s"]}
    agent.update_state(THREAD, edit({"id": "e", "status": "deleted"}, last) | inputs(pays=True, asks=True))
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    expected = ("partial", "failed") if is_taken_up else ("completed", "deleted")
    assert (out["status"], statuses(out)["while"]) == expected


PAYS, SKIPS = {"inputs": {"pays": True}}, {"inputs": {"pays": False}}
MAY_PAY = call("x", "pay", amount=-1) | {"when": {"value": "${inputs.pays}"}}


def put_off_and_dropped(run, agent, *patches):
    put_off = call("m", "echo") | {"review": True}, {"id": "b", "blocked_by": ["m"]}
    agent.update_state(THREAD, edit(*patches, *put_off))
    out = run(agent, None)
    return out["status"], statuses(out)["b"]


@pytest.mark.parametrize(
    "payment",
    [MAY_PAY | {"id": "b"}, {"id": "b", "subtasks": [MAY_PAY, call("y", "wait") | {"blocked_by": ["x"]}]}],
    ids=["task", "part"],
)
def test_a_saved_failure_is_forgotten_once_a_batch_that_is_cut_short_has_skipped_its_call(run, payment):
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    run(agent, given(payment, call("c", "wait")) | PAYS)
    later = call("s", "echo") | {"blocked_by": ["c"]}, call("d", "wait") | {"blocked_by": ["s"]}
    agent.update_state(THREAD, edit(*later, {"id": "b", "blocked_by": ["s"]}) | SKIPS)
    run(agent, None)
    run.resume(agent, "yes")
    assert put_off_and_dropped(run, agent, {"id": "d", "status": "deleted"}) == ("completed", "deleted")


@pytest.mark.parametrize("beside", [[], [call("z", "echo", value="${inputs.pays}")]], ids=["idle", "working"])
def test_a_failure_on_the_record_is_forgotten_once_a_batch_that_is_cut_short_has_skipped_it(run, beside):
    agent = half_done_agent()
    run(agent, given({"id": "b", "subtasks": [MAY_PAY, call("y", "confirm"), *beside]}) | PAYS)
    assert run(agent, Command(resume={"type": "approve"}, update=SKIPS))["__interrupt__"][0].value == "Go on?"
    assert put_off_and_dropped(run, agent) == ("completed", "deleted")


def test_a_saved_failure_does_not_come_back_to_a_task_that_its_condition_has_skipped_since(run):
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    run(agent, given(MAY_PAY, call("c", "wait")) | PAYS)
    later = call("s", "echo") | {"blocked_by": ["c"]}, call("d", "wait") | {"blocked_by": ["s"]}
    agent.update_state(THREAD, edit(*later, {"id": "x", "blocked_by": ["s"]}) | SKIPS)
    run(agent, None)
    run.resume(agent, "yes")
    agent.update_state(THREAD, edit({"id": "d", "status": "deleted"}))
    out = run(agent, None)
    assert (out["status"], statuses(out)["x"]) == ("completed", "skipped")


@pytest.mark.parametrize("fails_first", [False, True])
def test_a_saved_failure_keeps_the_result_that_its_part_had_on_the_record(run, fails_first):
    """The part has paid. Under other inputs it fails, or takes up an older failure, in a batch that is cut short."""

    def charge(amount: int):
        if amount < 0:
            raise ValueError("declined")
        return f"receipt {amount}"

    agent = half_done_agent(tool("wait", description="Wait.")(confirm), charge)
    parts = [call("x", "charge", amount="${inputs.a}"), call("y", "confirm") | {"blocked_by": ["x"]}]
    payment, good, bad = {"id": "b", "subtasks": parts}, {"inputs": {"a": 1}}, {"inputs": {"a": -1}}
    if fails_first:
        run(agent, given(payment, call("c", "wait")) | bad)
        agent.update_state(THREAD, edit({"id": "c", "status": "deleted"}) | good)
        run(agent, None)
    else:
        run(agent, given(payment) | good)
    run(agent, Command(resume={"type": "approve"}, update=edit(call("d", "wait")) | bad))
    put_off = call("m", "echo") | {"review": True}, {"id": "b", "blocked_by": ["m"]}
    agent.update_state(THREAD, edit({"id": "d", "status": "deleted"}, *put_off))
    out = run(agent, None)
    assert (out["status"], failed_calls(out)) == ("partial", ["ValueError: declined"])
    assert 'calls that gave "receipt 1"' in tasks(out)["b"]["error"]


def test_a_part_that_fails_under_edited_inputs_keeps_the_receipt_of_its_earlier_call(run):
    def charge(amount: int):
        if amount < 0:
            raise ValueError("declined")
        return f"receipt {amount}"

    agent = half_done_agent(charge)
    parts = [call("x", "charge", amount="${inputs.a}"), call("y", "confirm") | {"blocked_by": ["x"]}]
    run(agent, given({"id": "b", "subtasks": parts}) | {"inputs": {"a": 1}})
    out = run(agent, Command(resume={"type": "approve"}, update={"inputs": {"a": -1}}))
    assert 'calls that gave "receipt 1"' in tasks(out)["b"]["error"]


def test_a_saved_failure_that_a_round_caught_does_not_fail_its_loop(run):
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    body = ["try: pay(amount=-1)", "except ValueError: echo(value=n)", "wait()"]
    run(agent, {"tasks_context": {"program": "\n    ".join(["for n in range(2):", *body])}})
    put_off = call("m", "echo") | {"review": True}, {"id": "for", "blocked_by": ["for_items", "m"]}
    agent.update_state(THREAD, edit(*put_off))
    out = run(agent, None)
    assert (out["status"], statuses(out)["for"]) == ("completed", "deleted")


@pytest.mark.parametrize("how", [{"tools": ["pay"]}, {"owner": "clerk"}])
def test_the_saved_failure_of_a_task_in_words_goes_when_a_revision_rewrites_it(office, how):
    payment = {"id": "b", "subject": "Pay 1", "output": {"type": "integer"}, **how}
    note = {"id": "b", "subject": "Write a note if need be", "blocked_by": ["m"]}
    revision = plan(call("m", "pay", amount=2) | {"review": True}, note)
    office.start(payment, script={"reviewer": [REVISE, SATISFIED, SATISFIED], "replanner": [revision]})
    out = office.edit(call("n", "echo") | {"review": True}, {"id": "b", "blocked_by": ["n"]})
    assert (out["status"], statuses(out)["b"], office.paid[-1]) == ("completed", "deleted", 2)


def test_a_saved_failure_of_a_task_in_words_stands_if_it_waits_for_another_task_instead(office):
    payment = {"id": "b", "subject": "Pay 1", "output": {"type": "integer"}, "blocked_by": ["a"]}
    office.start(call("a", "echo"), payment | {"tools": ["pay"]}, script={"reviewer": lambda _: SATISFIED})
    out = office.edit(call("n", "echo") | {"review": True}, {"id": "b", "blocked_by": ["n"]})
    assert (out["status"], statuses(out)["b"]) == ("partial", "failed")


def set_the_clock_back(monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() - 3600)


@pytest.mark.parametrize("first", [1, -1])
def test_the_last_run_of_a_part_counts_whatever_the_clock_says(run, monkeypatch, first):
    """The part ends in one batch, and again in a second that an edit cuts short."""
    parts = [call("x", "pay", amount="${a}"), call("y", "confirm")]
    listed = call("a", "echo", value=first), {"id": "b", "subtasks": parts}
    agent = half_done_agent()
    run(agent, given(*listed))
    set_the_clock_back(monkeypatch)
    again = {"tasks_context": {"tasks": [{"id": "a", "status": "pending", "args": {"value": -first}}]}}
    assert run(agent, Command(resume={"type": "approve"}, update=again))["__interrupt__"][0].value == "Go on?"
    put_off = [call("n", "echo") | {"review": True}, {"id": "b", "blocked_by": ["a", "n"]}]
    agent.update_state(THREAD, {"tasks_context": {"tasks": put_off}})
    assert run(agent, None)["status"] == ("partial" if first == 1 else "completed")


def test_a_fork_from_before_a_batch_does_not_show_the_first_runs_results_as_its_own(run):
    agent = create_plan_agent(None, [echo], checkpointer=InMemorySaver())
    run(agent, given(call("a", "echo", value=1)))
    before = next(state for state in agent.get_state_history(THREAD) if state.next == ("executor",))
    agent.update_state(before.config, {"tasks_context": {"tasks": [{"id": "a", "args": {"value": 2}}]}})
    assert [task["status"] for task in show(agent, THREAD)["tasks"]] == ["pending"]


def test_a_saved_skip_is_not_forgotten_when_its_part_then_waits_behind_a_pause(run):
    agent = half_done_agent(tool("wait", description="Wait.")(confirm))
    first = call("w", "wait") | {"when": {"value": "${inputs.asks}"}}
    parts = [first, MAY_PAY | {"blocked_by": ["w"]}, call("y", "confirm")]
    run(agent, given({"id": "b", "subtasks": parts}) | {"inputs": {"pays": True, "asks": False}})
    run(agent, Command(resume={"type": "approve"}, update={"inputs": {"pays": False, "asks": False}}))
    agent.update_state(THREAD, {"inputs": {"pays": False, "asks": True}})
    run(agent, None)
    assert put_off_and_dropped(run, agent) == ("completed", "deleted")


def test_a_saved_failure_stands_if_a_batch_that_is_cut_short_skips_it_behind_another(run):
    agent = half_done_agent(tool("wait", description="Wait.")(confirm), fail)
    run(agent, given(call("b", "pay", amount=-1), call("c", "wait")))
    after = [call("d", "wait") | {"blocked_by": ["s"]}, call("n", "fail") | {"blocked_by": ["s"]}]
    first = call("s", "echo") | {"blocked_by": ["c"]}
    agent.update_state(THREAD, edit(first, *after, {"id": "b", "blocked_by": ["n"]}))
    run(agent, None)
    run.resume(agent, "yes")
    mended = {"id": "n", "tool": "echo", "review": True}
    agent.update_state(THREAD, edit({"id": "d", "status": "deleted"}, mended))
    out = run(agent, None)
    assert (out["status"], statuses(out)["b"]) == ("partial", "failed")


@pytest.mark.parametrize("status", ["deleted", "skipped"])
@pytest.mark.parametrize("kind", PAYMENTS)
def test_a_task_that_is_put_back_under_a_new_id_repeats_no_call(office, kind, status):
    office.start(PAYMENTS[kind])
    out = office.edit({"id": "b", "status": status}, PAYMENTS[kind] | {"id": "again"})
    assert (office.paid, statuses(out)["again"]) == ([1], "completed")


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize(("deletes", "added", "made"), [(True, 1, 1), (True, 2, 2), (False, 1, 2)])
def test_a_deleted_tasks_call_serves_one_equal_call(office, is_recorded, deletes, added, made):
    office.start(PAYMENTS["direct"])
    if is_recorded:
        office.agent.update_state(THREAD, {"inputs": {"note": "late"}})
        office.paused = office.run(office.agent, None)
    new = [call(f"new{index}", "pay", amount=1) for index in range(added)]
    out = office.edit(*[{"id": "b", "status": "deleted"}] * deletes, *new)
    assert (out["status"], office.paid, tasks(out)["new0"]["result"]) == (
        "completed",
        [1] * made,
        "receipt 1",
    )


@pytest.mark.parametrize("waits_for", [[], ["d"]], ids=["saved", "unstarted"])
def test_a_retry_that_is_put_back_under_a_new_id_repeats_no_call_of_the_first_try(office, waits_for):
    first = {"id": "b", "subtasks": [call("x", "pay", amount=1), call("y", "fail")]}
    retry = call("retry", "pay", amount=1) | {"blocked_by": waits_for}
    script = {"reviewer": [REVISE, SATISFIED], "replanner": [plan(retry, call("d", "confirm"))]}
    office.start(first, script=script)
    office.paused = office.run.resume(office.agent, "yes")
    out = office.edit({"id": "retry", "status": "deleted"}, call("again", "pay", amount=1))
    assert (office.paid, tasks(out)["again"]["result"]) == ([1], "receipt 1")


@pytest.mark.parametrize("is_put_off", [False, True])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_call_that_is_moved_out_of_a_task_is_not_repeated(office, is_recorded, is_put_off):
    items = PAYMENTS["items"] | {"for_each": [1, 2]}
    office.start(items)
    if is_recorded:
        office.paused = office.edit(call("wait", "confirm"), answers=False)
    moved = call("n", "pay", amount=2) | {"blocked_by": ["b"] * is_put_off}
    out = office.edit({"id": "b", "for_each": [1], "status": "pending"}, moved)
    assert (out["status"], sorted(office.paid), tasks(out)["n"]["result"]) == (
        "completed",
        [1, 2],
        "receipt 2",
    )


def test_two_tasks_that_swap_their_calls_repeat_neither(office):
    office.start(call("a", "pay", amount=1), call("b", "pay", amount=2))
    out = office.edit(call("a", "pay", amount=2), call("b", "pay", amount=1))
    assert (out["status"], sorted(office.paid), tasks(out)["a"]["result"]) == (
        "completed",
        [1, 2],
        "receipt 2",
    )


@pytest.mark.parametrize("kind", ["direct", "items", "subtasks"])
def test_a_restored_task_does_not_share_the_call_that_another_took(office, kind):
    office.start(PAYMENTS[kind])
    new = [call("n", "pay", amount=1), call("wait", "confirm")]
    office.paused = office.edit({"id": "b", "status": "deleted"}, *new, answers=False)
    assert office.paid == [1]
    out = office.edit({"id": "b", "status": "pending"})
    assert (out["status"], office.paid) == ("completed", [1, 1])


def test_a_task_that_its_new_condition_skips_hands_its_call_on(office):
    office.start(PAYMENTS["items"])
    wait = call("wait", "confirm") | {"blocked_by": ["c"]}
    moved = call("n", "pay", amount=1) | {"blocked_by": ["wait"]}
    out = office.edit({"id": "b", "when": {"value": False}}, wait, moved)
    assert (statuses(out)["b"], tasks(out)["n"]["result"], office.paid) == ("skipped", "receipt 1", [1])


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_rewritten_task_keeps_the_calls_that_it_still_makes(office, is_recorded):
    @tool
    def pay(amount: int):
        """Pay, and give the payment's number."""
        office.paid.append(amount)
        return 100 + len(office.paid)

    parts = [call("x", "pay", amount=1), call("y", "pay", amount="${x}") | {"blocked_by": ["x"]}]
    office.start({"id": "b", "subtasks": parts}, pay=pay)
    if is_recorded:
        office.paused = office.edit(call("wait", "confirm"), answers=False)
    grown = {"id": "b", "subtasks": [*parts, call("z", "echo")], "blocked_by": ["n"], "status": "pending"}
    out = office.edit(grown, call("n", "pay", amount=1))
    assert (out["status"], office.paid) == ("completed", [1, 101, 1])


@pytest.mark.parametrize("each", [{}, {"for_each": ["order"]}], ids=["once", "per item"])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_rewritten_task_keeps_a_call_whose_argument_it_looked_up(office, is_recorded, each):
    @tool
    def pay(amount: int):
        """Pay, and give the payment's number."""
        office.paid.append(amount)
        return 100 + len(office.paid)

    parts = [
        call("q", "echo", value="${s}"),
        call("x", "pay", amount="${q}"),
        call("y", "pay", amount="${x}"),
    ]
    office.start(call("s", "echo", value=1), {"id": "b", "subtasks": parts} | each, pay=pay)
    if is_recorded:
        office.paused = office.edit(call("wait", "confirm"), answers=False)
    grown = {
        "id": "b",
        "subtasks": [*parts, call("z", "echo")],
        "blocked_by": ["s", "n"],
        "status": "pending",
    }
    out = office.edit(grown, call("n", "pay", amount=1))
    assert (out["status"], office.paid) == ("completed", [1, 101, 1])


@pytest.mark.parametrize("waits_for", [[], ["b"]], ids=["beside", "after"])
@pytest.mark.parametrize("source", ["inputs.amounts", "s"])
def test_a_call_that_is_moved_out_of_a_loops_source_is_not_repeated(office, source, waits_for):
    office.start(call("first", "echo"))
    listed = call("s", "echo", value=[1, 2]), PAYMENTS["items"] | {"for_each": f"${{{source}}}"}
    office.paused = office.edit(*listed, call("wait", "confirm"), inputs={"amounts": [1, 2]}, answers=False)
    assert sorted(office.paid) == [1, 2]
    moved = call("n", "pay", amount=2) | {"blocked_by": waits_for}
    shorter = [call("s", "echo", value=[1])] if source == "s" else []
    out = office.edit(*shorter, moved, inputs={"amounts": [1]})
    assert (out["status"], sorted(office.paid)) == ("completed", [1, 2])


def test_a_call_that_is_moved_out_of_a_model_step_is_not_repeated(office):
    office.start(PAYMENTS["model step"])
    out = office.edit({"id": "b", "tool": "echo", "args": {}, "tools": None}, call("n", "pay", amount=1))
    assert (out["status"], office.paid) == ("completed", [1])
