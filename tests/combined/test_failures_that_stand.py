"""A failure stays on the record until a later plan makes a call in its place. The model is scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, after_model
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import Spy, call, echo, plan

SENT = "answer('Sent')"
BOTH = "send(0)", "send(1)"
LOOP = "for k in [0, 1]:", "    send(k)"
EACH = call("s", "send", text="${item}") | {"for_each": [0, 1], "on_error": "continue"}


class Post:
    """`send` fails once for each value in `down`, and `echo` changes nothing."""

    def __init__(self, *replies, down=(1,), side_effects=None, **options):
        self.sent, self.down = [], list(down)
        left = iter(replies)

        def send(text: str | int, copy_to: str = ""):
            if text in self.down:
                self.down.remove(text)
                raise ValueError("down")
            self.sent.append(text)
            return {"id": text}

        self.agent = create_plan_agent(
            ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
            Spy(send, echo).tools,
            checkpointer=InMemorySaver(),
            tool_options={
                "echo": ToolOptions(side_effects=False),
                "send": ToolOptions(side_effects=side_effects),
            },
            **options,
        )


@pytest.mark.parametrize("first", [BOTH, LOOP, ("[send(k) for k in [0, 1]]",)])
@pytest.mark.parametrize(
    "second",
    [
        ["send(0)"],
        ["send(0, copy_to='')"],
        ["echo(5)", "send(0)"],
        ["if len('a') > 1:", "    send(1)"],
        ["for k in []:", "    send(k)"],
        ["[send(k) for k in []]"],
        ["for k in [1]:", "    if k > 1:", "        send(k)"],
        ["while len('a') > 1:", "    send(1)"],
    ],
)
def test_a_program_that_makes_no_new_call_mends_nothing(run, first, second):
    post = Post(program("echo(5)", *first), program(*second, SENT))
    assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [0])


def test_nor_does_a_json_plan(run):
    post = Post(program(*BOTH), plan(call("again", "send", text=0)))
    assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [0])


def test_a_refusal_stands_too(run):
    post = Post(program(*BOTH), program("send(0)", SENT), down=(), interrupt_on={"send": True})
    run(post.agent, GOAL)
    run.resume(post.agent, True)
    out = run.resume(post.agent, {"decisions": [{"type": "reject", "message": "Not that one."}]})
    assert (out["status"], post.sent) == ("rejected", [0])


def test_a_call_that_a_person_edits_out_of_the_next_program_mends_nothing(run):
    post = Post(program(*BOTH), program(*BOTH, SENT), approve_plan=True)
    run(post.agent, GOAL)
    run.resume(post.agent, True)
    edit = {"type": "edit", "edited_action": {"name": "approve_plan", "args": {"program": SENT}}}
    assert (run.resume(post.agent, {"decisions": [edit]})["status"], post.sent) == ("partial", [0])


@pytest.mark.parametrize("last", [1, "another way"])
def test_a_plan_after_that_one_can_still_mend_it(run, last):
    post = Post(program(*BOTH), program("send(0)", SENT), program("send(0)", f"send({last!r})", SENT))
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [0, last])


def test_a_loop_that_left_no_call_undone_needs_no_new_one(run):
    first, second = (["for k in [0]:", f"    n = send(k)['{key}'] + 1"] for key in ("number", "id"))
    post = Post(program(*first), program(*second, SENT))
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [0])


def test_a_failure_that_comes_back_in_a_redo_stands(run):
    post = Post(program(*BOTH), program("send(0)", SENT), down=[1, 1])
    run(post.agent, GOAL)
    assert run(post.agent, {"redo": "send_2"})["status"] == "partial"
    assert (run(post.agent, {"redo": "send_2"})["status"], post.sent) == ("completed", [0, 1])


@pytest.mark.parametrize(
    ("first", "line", "status"),
    [
        ([EACH], "send(1)", "completed"),
        ([EACH], "[send(k) for k, sent in enumerate(s) if sent is None]", "completed"),
        ([EACH], "send(2)", "partial"),
        ([EACH, call("e", "echo", value="${s}")], "send(1)", "partial"),
    ],
)
def test_a_failed_item_is_mended_by_its_own_call_unless_its_null_was_used(run, first, line, status):
    post = Post(plan(*first), program(line, SENT))
    assert run(post.agent, GOAL)["status"] == status


def test_the_call_that_mended_an_item_does_not_hide_its_failure_in_a_redo(run):
    post = Post(plan(EACH), program("send(1)", SENT))
    run(post.agent, GOAL)
    post.down.append(1)
    assert run(post.agent, {"redo": "s"})["status"] == "partial"


def test_a_wider_list_does_not_repeat_the_call_that_mended_an_item(run):
    post = Post(plan(EACH), program("send(1)"), plan(EACH | {"for_each": [0, 1, 2]}))
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [0, 1, 2])


def test_a_redo_of_a_failure_that_stands_runs_what_it_had_kept_from_running(run):
    post = Post(program(*BOTH, "send(2)"), program(SENT))
    run(post.agent, GOAL)
    assert (run(post.agent, {"redo": "send_2"})["status"], post.sent) == ("completed", [0, 1, 2])


@pytest.mark.parametrize("paying", ["send('pay')", "send(f'pay at {now()}')"])
def test_a_restated_call_that_a_redo_lets_run_at_last_is_not_made_again(run, paying):
    post = Post(program(paying, "send(1)"), program("again = send(1)", paying, "send(2)"), down=[1, 1])
    run(post.agent, GOAL)
    assert (run(post.agent, {"redo": "again"})["status"], post.sent[1:]) == ("completed", [1, 2])


LOOK = call("look", "echo", value=1)
NESTED = {"id": "s", "subtasks": [call("a", "send", text=0), call("b", "send", text=1)]}


@pytest.mark.parametrize("name", ["s", "again"])
@pytest.mark.parametrize("first", [call("s", "send", text=1), EACH, EACH | {"on_error": "fail"}, NESTED])
class TestARetryThatNeverRuns:
    def test_mends_nothing_if_a_review_drops_it(self, run, first, name):
        post = Post(
            plan(first),
            plan(LOOK, first | {"id": name, "blocked_by": ["look"]}),
            review="each",
            side_effects=True,
        )
        assert (run(post.agent, GOAL)["status"], 1 in post.sent) == ("partial", False)

    def test_nor_if_it_is_skipped_and_then_left_out(self, run, first, name):
        broken = call("part", "echo", value="${look.missing}")
        retry = first | {"id": name, "blocked_by": ["part"]}
        post = Post(
            plan(first), plan(LOOK, broken, retry), plan(call("other", "echo", value=2)), side_effects=True
        )
        assert (run(post.agent, GOAL)["status"], 1 in post.sent) == ("partial", False)

    def test_nor_if_a_person_edits_it_out(self, run, first, name):
        post = Post(plan(first), plan(first | {"id": name}, LOOK), approve_plan=True, side_effects=True)
        run(post.agent, GOAL)
        run.resume(post.agent, True)
        out = run.resume(post.agent, {"type": "edit", "edited_action": {"args": plan(LOOK)}})
        assert (out["status"], 1 in post.sent) == ("partial", False)

    @pytest.mark.parametrize("then", ["nothing", "the call", "the task"])
    def test_leaves_the_failure_to_a_later_plan_if_it_is_rejected(self, run, first, name, then):
        retry = plan(first | {"id": name})
        last = {"nothing": [], "the call": [plan(call("one", "send", text=1))], "the task": [retry]}[then]
        post = Post(plan(first), retry, plan(LOOK), *last, approve_plan=True, side_effects=True)
        run(post.agent, GOAL)
        run.resume(post.agent, True)
        out = run.resume(post.agent, {"type": "reject", "message": "Look first."})
        while "__interrupt__" in out:
            out = run.resume(post.agent, True)
        assert (out["status"], post.sent.count(1)) == (("completed", 1) if last else ("partial", 0))
        assert post.sent.count(0) <= 1


STEP = {"id": "s", "subject": "Send it"}
SENDS, LOOKS = tool_call("send", text=1), tool_call("echo", value=1)


@pytest.mark.parametrize("task", [STEP, STEP | {"for_each": [1]}], ids=["step", "item"])
@pytest.mark.parametrize(
    ("again", "is_mended"), [([], False), ([LOOKS], False), ([SENDS], True), ([SENDS, LOOKS], True)]
)
def test_a_retried_step_mends_a_side_effect_only_by_acting(run, task, again, is_mended):
    post = Post(plan(task), SENDS, "FAILED: down", plan(task), *again, "It is over.", side_effects=True)
    assert (run(post.agent, GOAL)["status"] == "completed") == is_mended


@after_model
def refuses_a_two(state, runtime):
    ids = [made["id"] for made in state["messages"][-1].tool_calls if made["args"] == {"text": 2}]
    return {"messages": [ToolMessage("Not allowed.", tool_call_id=one, status="error") for one in ids]}


def test_a_call_that_a_hook_blocked_before_it_acted_does_not_undo_that(run):
    down = [True]

    def send(text: int):
        """Send."""
        if down and down.pop():
            raise ValueError("down")

    left = iter([plan(STEP)] * 2)
    steps = [SENDS, "FAILED: down", tool_call("send", text=2), SENDS, "Sent."]
    agent = create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done."), executor=steps),
        [send],
        middleware=[refuses_a_two],
        tool_options={"send": ToolOptions(side_effects=True)},
    )
    assert run(agent, GOAL)["status"] == "completed"


WRONG, RIGHT = (
    {"name": "send", "args": {"txt": 2}, "id": "a"},
    {"name": "send", "args": {"text": 2}, "id": "b"},
)
UNREADABLE = AIMessage("", invalid_tool_calls=[{"name": "send", "args": "{", "id": "a", "error": None}])


@pytest.mark.parametrize("later", [[plan(STEP), LOOKS, "Done."], [plan(LOOK)]], ids=["retried", "replaced"])
@pytest.mark.parametrize(
    ("replies", "is_corrected"),
    [
        ([[WRONG], [RIGHT]], True),
        ([UNREADABLE, [RIGHT]], True),
        ([[WRONG], [WRONG | {"id": "c"}], [RIGHT]], True),
        ([[WRONG, WRONG | {"id": "c"}], [RIGHT]], False),
        ([[WRONG, RIGHT]], False),
        ([[RIGHT], [WRONG]], False),
    ],
)
def test_a_slip_that_a_step_corrected_is_no_failed_side_effect(run, replies, is_corrected, later):
    said = (AIMessage("", tool_calls=one) if isinstance(one, list) else one for one in replies)
    post = Post(plan(STEP), *said, "FAILED: no receipt", *later, side_effects=True)
    assert (run(post.agent, GOAL)["status"] == "completed", post.sent) == (is_corrected, [2])


@pytest.mark.parametrize("later", [[plan(STEP), "Done."], [plan(LOOK)]], ids=["retried", "replaced"])
@pytest.mark.parametrize("then", [2, 3])
def test_the_next_call_of_its_tool_corrects_a_slip_only_if_it_keeps_what_was_sound(run, then, later):
    step = (
        tool_call("send", text=2, copy_to={"a": 1}),
        tool_call("send", text=then, copy_to="a"),
        "FAILED: no",
    )
    post = Post(plan(STEP), *step, *later, side_effects=True)
    assert (run(post.agent, GOAL)["status"] == "completed", post.sent) == (then == 2, [then])


@pytest.mark.parametrize("then", [2, 3])
def test_a_misnamed_argument_is_corrected_only_by_its_own_value(run, then):
    step = tool_call("send", message=2), tool_call("send", text=then), "FAILED: no"
    post = Post(plan(STEP), *step, plan(LOOK), side_effects=True)
    assert (run(post.agent, GOAL)["status"] == "completed") == (then == 2)


@pytest.mark.parametrize("then", ["ann", "bob"])
def test_a_slip_in_a_long_argument_is_judged_by_all_of_it(run, then):
    def order(customer: str, amounts: list[int]):
        """Order."""

    slip, right = ([*range(30), amount, *range(90)] for amount in ("two", 2))
    step = tool_call("order", customer="ann", amounts=slip), tool_call("order", customer=then, amounts=right)
    left = iter([plan(STEP), *step, "FAILED: no receipt", plan(LOOK)])
    agent = create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
        Spy(order, echo).tools,
        tool_options={"order": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
    )
    assert run(agent, GOAL)["status"] == ("completed" if then == "ann" else "partial")


@after_model
def one_at_a_time(state, runtime):
    reply = state["messages"][-1]
    return {"messages": [reply.model_copy(update={"tool_calls": reply.tool_calls[:1]})]}


@pytest.mark.parametrize(("then", "status"), [(3, "completed"), (4, "partial")])
def test_nor_is_a_call_that_a_hook_dropped_and_the_step_then_made(run, then, status):
    both = AIMessage("", tool_calls=[RIGHT, {"name": "send", "args": {"text": 3}, "id": "c"}])
    step = both, tool_call("send", text=then), "FAILED: no receipt"
    post = Post(plan(STEP), *step, plan(LOOK), middleware=[one_at_a_time], side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == (status, [2, then])


def test_nor_one_that_it_dropped_from_several_replies(run):
    step = (
        AIMessage(
            "", tool_calls=[{"name": "send", "args": {"text": k}, "id": f"{n}{k}"} for k in range(n, 5)]
        )
        for n in (2, 3, 4)
    )
    post = Post(
        plan(STEP), *step, "FAILED: no receipt", plan(LOOK), middleware=[one_at_a_time], side_effects=True
    )
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [2, 3, 4])


def test_it_need_not_act_again_if_its_first_try_did(run):
    post = Post(plan(STEP), SENDS, SENDS, "FAILED: no receipt", plan(STEP), "Sent.", side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [1])


@pytest.mark.parametrize(("again", "status"), [([], "partial"), ([call("c", "send", text=1)], "completed")])
def test_so_does_a_task_whose_subtasks_are_planned_anew(run, again, status):
    task, first = plan(STEP | {"subtasks": "plan"}), plan(*NESTED["subtasks"])
    post = Post(task, first, task, plan(call("a", "send", text=0), LOOK, *again), side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent.count(0)) == (status, 1)


@pytest.mark.parametrize(("again", "status"), [([], "failed"), ([LOOKS], "failed"), ([SENDS], "completed")])
def test_and_an_owner_that_is_asked_again(run, again, status):
    down = [True]

    def send(text: int):
        """Send."""
        if down and down.pop():
            raise ValueError("down")

    [look] = Spy(echo).tools
    clerk = create_agent(ScriptedModel([SENDS, *again, "It is over."]), [send, look])
    left = iter([plan(STEP | {"owner": "clerk"})] * 2)
    agent = create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
        [send, look],
        agents={"clerk": clerk},
        tool_options={"send": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
    )
    assert run(agent, GOAL)["status"] == status


FINDS, THEN_SENDS = STEP | {"subject": "Find the number"}, call("t", "send", text=2) | {"blocked_by": ["s"]}
PLANNED = {"id": "all", "subject": "Tell them", "subtasks": "plan"}


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([plan(PLANNED), plan(STEP)], [plan(PLANNED), plan(FINDS, THEN_SENDS)]),
        ([plan(PLANNED | {"subtasks": [STEP]})], [plan(PLANNED | {"subtasks": [FINDS, THEN_SENDS]})]),
        ([plan(STEP | {"for_each": [1]})], [plan(FINDS | {"for_each": [1]}, THEN_SENDS)]),
    ],
    ids=["planned", "written", "item"],
)
def test_a_part_that_is_given_other_work_need_not_act(run, first, later):
    post = Post(*first, SENDS, "FAILED: wrong number", *later, LOOKS, "It is 2.", side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [2])


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([tool_call("send", text=2), SENDS], "failed"),
        ([tool_call("send", text=2), SENDS, tool_call("send", text=2)], "failed"),
        ([tool_call("send", text=2), SENDS, SENDS], "completed"),
        ([SENDS, SENDS, "FAILED: no receipt"], "completed"),
    ],
)
def test_what_an_owner_did_beside_a_failed_side_effect_does_not_mend_it(run, replies, status):
    down = [1]

    def send(text: int):
        """Send."""
        if text in down:
            raise ValueError(f"{down.pop()} is down")

    hooks = [ToolRetryMiddleware(max_retries=0)] if isinstance(replies[-1], str) else []
    clerk = create_agent(ScriptedModel([*replies, "It is over."]), [send], middleware=hooks)
    left = iter([plan(STEP | {"owner": "clerk"})] * 2)
    agent = create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
        [send],
        agents={"clerk": clerk},
        tool_options={"send": ToolOptions(side_effects=True)},
    )
    assert run(agent, GOAL)["status"] == status


class TestSubtasksThatArePlannedAnew:
    FAILS = plan(PLANNED), plan(call("a", "send", text=1)), plan(PLANNED)

    @pytest.mark.parametrize(
        ("acts", "status"), [([], "partial"), ([call("a", "send", text=2)], "completed")]
    )
    def test_must_act_though_they_pause(self, run, acts, status):
        post = Post(*self.FAILS, plan(*acts, LOOK), interrupt_on={"echo": True}, side_effects=True)
        run(post.agent, GOAL)
        assert run.resume(post.agent, True)["status"] == status

    @pytest.mark.parametrize(
        ("acts", "status"), [([], "partial"), ([call("b", "send", text=2)], "completed")]
    )
    def test_or_fail_once_more_for_another_reason(self, run, acts, status):
        broken = plan(*acts, LOOK, call("part", "echo", value="${look.missing}"))
        post = Post(*self.FAILS, broken, plan(PLANNED), plan(LOOK), side_effects=True)
        assert run(post.agent, GOAL)["status"] == status

    @pytest.mark.parametrize("last", [LOOK, call("z", "send", text=2)], ids=["look-up", "act"])
    @pytest.mark.parametrize(
        "retry", [[plan(LOOK, call("part", "echo", value="${look.missing}"))], ["No."] * 3]
    )
    def test_and_then_only_an_act_replaces_them(self, run, retry, last):
        post = Post(*self.FAILS, *retry, plan(last), side_effects=True)
        assert run(post.agent, GOAL)["status"] == ("partial" if last is LOOK else "completed")

    def test_unless_that_try_had_acted(self, run):
        retry = plan(LOOK, call("b", "send", text=2), call("part", "echo", value="${look.missing}"))
        post = Post(*self.FAILS, retry, plan(call("z", "echo", value=2)), side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [2])

    def test_keep_the_call_of_a_step_that_gave_up(self, run):
        gives_up = plan(STEP | {"on_error": "continue"}, LOOK), SENDS, "FAILED: no receipt"
        post = Post(*self.FAILS, *gives_up, plan(PLANNED), plan(call("z", "send", text=1)), side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [1])

    def test_need_not_act_for_a_step_that_corrected_itself_and_completed(self, run):
        broken = plan(STEP, LOOK, call("part", "echo", value="${look.missing}"))
        step = SENDS, tool_call("send", text=2), "Sent."
        post = Post(plan(PLANNED), broken, *step, plan(PLANNED), plan(LOOK), side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [2])

    @pytest.mark.parametrize("between", [[], [plan(LOOK, call("part", "echo", value="${look.missing}"))]])
    @pytest.mark.parametrize("acts", [[], [call("b", "send", text=2)]])
    def test_must_act_though_the_failed_call_never_had_its_arguments(self, run, between, acts):
        tries = plan(LOOK, call("a", "send", text="${look.missing}")), *between, plan(*acts, LOOK)
        post = Post(*(reply for one in tries for reply in (plan(PLANNED), one)), side_effects=True)
        assert (run(post.agent, GOAL)["status"] == "completed") == bool(acts)

    @pytest.mark.parametrize(
        ("due", "replies"),
        [(call("a", "send", text="${look.missing}"), []), (STEP | {"tool": "send"}, ["FAILED: no address"])],
    )
    def test_even_under_the_id_of_a_part_that_had_acted(self, run, due, replies):
        first = plan(LOOK, call("a", "send", text=0), call("part", "echo", value="${look.missing}"))
        tries = [first], [plan(LOOK, due | {"id": "a"}), *replies], [plan(LOOK)]
        post = Post(*(reply for one in tries for reply in (plan(PLANNED), *one)), side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [0])

    @pytest.mark.parametrize("is_rewritten", [True, False])
    def test_a_loop_that_failed_on_its_list_is_owed_until_the_task_is_rewritten(self, run, is_rewritten):
        rows = call("rows", "echo", value=[])
        broken, mended = (
            call("a", "send", text=2) | {"for_each": ref} for ref in ("${rows.missing}", "${rows}")
        )
        again = PLANNED | {"description": "Send what is due, if any."} if is_rewritten else PLANNED
        post = Post(plan(PLANNED), plan(rows, broken), plan(again), plan(rows, mended), side_effects=True)
        assert (run(post.agent, GOAL)["status"] == "completed", post.sent) == (is_rewritten, [])

    @pytest.mark.parametrize("then", [[plan(call("z", "echo", value=2))], [plan(PLANNED), plan(LOOK)]])
    def test_owe_nothing_once_a_function_that_owns_one_has_run(self, run, then):
        retry = plan(STEP | {"owner": "clerk"}, LOOK, call("part", "echo", value="${look.missing}"))
        clerk = RunnableLambda(lambda _: "Posted.")
        post = Post(*self.FAILS, retry, *then, side_effects=True, agents={"clerk": clerk})
        assert run(post.agent, GOAL)["status"] == "completed"

    @pytest.mark.parametrize(
        ("due", "replies"),
        [(call("a", "send", text="${look.missing}"), []), (STEP | {"tool": "send"}, ["FAILED: no address"])],
    )
    def test_but_another_branch_does_not_excuse_a_call_that_was_due(self, run, due, replies):
        due = due | {"when": {"value": "${look}", "op": "not_empty"}}
        other = call("b", "send", text=2) | {"when": {"value": "${look}", "op": "empty"}}
        first = plan(PLANNED), plan(LOOK, due, other), *replies
        post = Post(*first, plan(PLANNED), plan(LOOK, other), side_effects=True)
        assert (run(post.agent, GOAL)["status"] == "completed", post.sent) == (False, [])

    @pytest.mark.parametrize("name", ["all", "again"])
    def test_mend_nothing_by_taking_over_a_call_from_beside_the_failed_one(self, run, name):
        first, again = (
            plan(call("a", "send", text=1), call("b", "send", text=0)),
            plan(PLANNED | {"id": name}),
        )
        broken = plan(call("c", "send", text=0), call("part", "echo", value="${c.missing}"))
        post = Post(plan(PLANNED), first, again, broken, again, plan(LOOK), side_effects=True)
        assert (run(post.agent, GOAL)["status"] == "completed", post.sent) == (False, [0])

    @pytest.mark.parametrize("again", [LOOK, call("a", "send", text=2)])
    def test_need_not_act_for_a_call_whose_result_did_not_fit(self, run, again):
        first = plan(PLANNED), plan(call("a", "send", text=2) | {"output": {"type": "string"}})
        post = Post(*first, plan(PLANNED), plan(again), side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [2])

    @pytest.mark.parametrize("acts", [[], [call("b", "send", text=2)]])
    def test_must_act_though_the_first_try_was_closed_midway(self, run, acts):
        first = plan(call("a", "send", text=1), LOOK | {"review": True}, call("y", "echo", value="${look}"))
        again = plan(PLANNED | {"id": "again"}), plan(*acts, LOOK)
        post = Post(plan(PLANNED), first, *again, side_effects=True)
        assert (run(post.agent, GOAL)["status"] == "completed") == bool(acts)

    @pytest.mark.parametrize("acts", [[], [call("b", "send", text=1)]])
    def test_or_went_on_to_its_next_call_under_a_later_plan(self, run, acts):
        beside = call("r", "send", text=8) | {"review": True}
        parts = plan(STEP, LOOK, call("y", "send", text=2) | {"blocked_by": ["look"]})
        first = plan(PLANNED, beside), parts, SENDS, "FAILED: down"
        kept = plan(PLANNED, call("o", "send", text=9))
        again = plan(PLANNED), plan(LOOK, *acts)
        post = Post(*first, kept, *again, interrupt_on={"echo": True}, side_effects=True)
        out = run(post.agent, GOAL)
        while "__interrupt__" in out:
            out = run.resume(post.agent, True)
        assert (out["status"] == "completed", 2 in post.sent) == (bool(acts), True)

    def test_go_past_a_failure_that_may_be_skipped_though_they_pause(self, run):
        first = plan(call("a", "send", text=1) | {"on_error": "continue"}, LOOK)
        then = call("z", "send", text=2) | {"blocked_by": ["all"]}
        post = Post(plan(PLANNED, then), first, interrupt_on={"echo": True}, side_effects=True)
        run(post.agent, GOAL)
        assert (run.resume(post.agent, True)["status"], post.sent) == ("partial", [2])

    @pytest.mark.parametrize("acts", [[], [call("b", "send", text=2)]])
    def test_must_act_though_a_review_drops_them_midway(self, run, acts):
        retry = plan(*acts, LOOK | {"review": True}, call("y", "echo", value="${look}"))
        post = Post(*self.FAILS, retry, side_effects=True)
        assert (run(post.agent, GOAL)["status"] == "completed") == bool(acts)

    def test_or_a_person_edits_out_a_later_try(self, run):
        post = Post(*self.FAILS, plan(LOOK), plan(PLANNED, LOOK), approve_plan=True, side_effects=True)
        run(post.agent, GOAL)
        run.resume(post.agent, True)
        run.resume(post.agent, True)
        out = run.resume(post.agent, {"type": "edit", "edited_action": {"args": plan(LOOK)}})
        assert (out["status"], post.sent) == ("partial", [])

    def test_mend_nothing_by_keeping_what_an_owner_had_done(self, run):
        drafts, clerk = STEP | {"owner": "clerk"}, RunnableLambda(lambda _: "Drafted.")
        first = plan(PLANNED), plan(drafts, call("a", "send", text=1))
        post = Post(*first, plan(PLANNED), plan(drafts), side_effects=True, agents={"clerk": clerk})
        assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [])

    @pytest.mark.parametrize(("items", "status"), [([1], "partial"), ([], "partial"), ([1, 3], "completed")])
    def test_nor_by_keeping_some_of_its_items(self, run, items, status):
        drafts, clerk = STEP | {"owner": "clerk"}, RunnableLambda(lambda _: "Drafted.")
        first = plan(PLANNED), plan(drafts | {"for_each": [1, 2]}, call("a", "send", text=1))
        again = plan(PLANNED), plan(drafts | {"for_each": items})
        post = Post(*first, *again, side_effects=True, agents={"clerk": clerk})
        assert run(post.agent, GOAL)["status"] == status

    def test_need_not_act_if_the_failed_call_was_made(self, run):
        first = plan(PLANNED), plan(STEP), SENDS, SENDS, "FAILED: no receipt"
        post = Post(*first, plan(PLANNED), plan(LOOK), side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [1])


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
@pytest.mark.parametrize(("again", "is_mended"), [([], False), ([2], False), ([1], True), ([3], True)])
def test_another_call_of_the_same_try_mends_nothing(run, order, again, is_mended):
    first, second = ([tool_call("send", text=text) for text in texts] for texts in (order, again))
    post = Post(plan(STEP), *first, "FAILED: down", plan(STEP), *second, "It is over.", side_effects=True)
    assert (run(post.agent, GOAL)["status"] == "completed") == is_mended


@pytest.mark.parametrize("down", [[1, 1], [1, 3]])
def test_a_retry_that_fails_once_and_corrects_itself_has_acted(run, down):
    again = [tool_call("send", text=text) for text in (down[1], 4)]
    post = Post(plan(STEP), SENDS, "FAILED: down", plan(STEP), *again, "Sent.", down=down, side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [4])


def test_a_step_that_failed_after_calling_its_own_tool_owes_nothing(run):
    step = plan(STEP | {"tool": "send", "output": {"type": "object"}})
    sends = tool_call("send", text=2)
    post = Post(step, sends, "FAILED: no receipt", step, sends, '{"id": 2}', side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", [2])


@pytest.mark.parametrize(
    ("task", "first", "again"),
    [
        (STEP, [SENDS, "FAILED: down"], [tool_call("send", text=0), "Sent."]),
        (PLANNED, [plan(call("b", "send", text=1))], [plan(call("b", "send", text=0))]),
    ],
    ids=["step", "planned"],
)
def test_a_retry_that_is_given_the_result_of_another_tasks_call_has_not_acted(run, task, first, again):
    post = Post(plan(call("a", "send", text=0), task), *first, plan(task), *again, side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [0])


@pytest.mark.parametrize("task", [STEP, STEP | {"for_each": [1]}], ids=["step", "item"])
def test_a_step_that_now_waits_for_a_look_up_still_owes_its_act(run, task):
    again = plan(LOOK, task | {"blocked_by": ["look"]})
    post = Post(plan(task), SENDS, "FAILED: down", again, "Sent.", side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [])


@pytest.mark.parametrize(("last", "status"), [([], "partial"), ([call("z", "send", text=1)], "completed")])
def test_and_its_failure_stands_if_it_is_then_dropped(run, last, status):
    again = plan(LOOK, STEP | {"blocked_by": ["look"]})
    then = plan(call("other", "echo", value=2), *last)
    post = Post(plan(STEP), SENDS, "FAILED: down", again, then, review="each", side_effects=True)
    assert run(post.agent, GOAL)["status"] == status


@pytest.mark.parametrize(("text", "status"), [(1, "completed"), (2, "partial")])
def test_unless_the_task_that_it_waits_for_makes_that_very_call(run, text, status):
    again = plan(call("x", "send", text=text), STEP | {"blocked_by": ["x"]})
    post = Post(plan(STEP), SENDS, "FAILED: down", again, "Sent.", side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == (status, [text])


@pytest.mark.parametrize(
    ("task", "first", "idle"),
    [
        (STEP | {"for_each": [1]}, [SENDS, "FAILED: down"], "Sent."),
        (PLANNED, [plan(call("a", "send", text=1))], plan(LOOK)),
    ],
    ids=["item", "planned"],
)
@pytest.mark.parametrize("between", [call("x", "send", text=2), LOOK], ids=["act", "look-up"])
@pytest.mark.parametrize("name", [{}, {"id": "again"}])
def test_a_task_that_is_listed_again_owes_nothing_once_it_was_replaced(run, task, first, idle, between, name):
    post = Post(plan(task), *first, plan(between), plan(task | name), idle, side_effects=True)
    assert (run(post.agent, GOAL)["status"] == "completed") == (between is not LOOK)


class TestAnEqualCallSettlesNothing:
    def test_if_it_had_completed_beside_the_failed_one(self, run):
        twice = plan(call("a", "send", text=1), call("b", "send", text=1))
        post = Post(plan(PLANNED), twice, plan(PLANNED), plan(LOOK), side_effects=True, max_concurrency=1)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [1])

    def test_nor_if_it_retries_another_failure(self, run):
        other = call("e", "send", text=1)
        again = plan(other, STEP | {"blocked_by": ["e"]})
        post = Post(plan(other, STEP), SENDS, "FAILED: down", again, "Sent.", down=[1, 1], side_effects=True)
        assert (run(post.agent, GOAL)["status"], post.sent) == ("partial", [1])


@pytest.mark.parametrize("kind", ["step", "item", "tool", "planned"])
@pytest.mark.parametrize("output", [{}, {"output": {"type": "object"}}])
@pytest.mark.parametrize(("text", "status"), [(0, "partial"), (1, "completed")])
def test_a_call_of_a_plan_in_between_is_the_act_only_if_it_is_the_failed_one(run, kind, output, text, status):
    task = {"step": STEP, "item": STEP | {"for_each": [1]}, "tool": STEP | {"tool": "send"}}.get(
        kind, PLANNED
    )
    first, third = [SENDS, "FAILED: down"], [tool_call("send", text=text), "ANSWER: Sent."]
    if task is PLANNED:
        first, third = ([plan(call("a", "send", text=one))] for one in (1, text))
    broken = call("part", "echo", value="${x.missing}")
    between = plan(call("x", "send", text=text) | output, broken, task | {"blocked_by": ["part"]})
    post = Post(plan(task), *first, between, plan(task, LOOK), *third, side_effects=True)
    assert (run(post.agent, GOAL)["status"], post.sent) == (status, [text])
