"""A call that a turn has completed is not made again by a revision or a retry."""

import itertools

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import Limits, ToolOptions, create_plan_agent, redo
from planloom.task_tools import task_tools
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    REVISE,
    SATISFIED,
    THREAD,
    Spy,
    call,
    echo,
    ending,
    fail,
    given,
    plan,
    requests,
    results,
    statuses,
    tasks,
)

KNOWN = {"send": ToolOptions(side_effects=True)}


class Office(Spy):
    def __init__(self):
        numbers = itertools.count(1)

        def send(to: str, copies: int = 1):
            return f"sent {next(numbers)}"

        def flaky(name: str):
            if self.calls.count(("flaky", {"name": name})) == 1:
                raise ConnectionError("busy")
            return name

        super().__init__(send, flaky, echo, fail)

    @property
    def sent(self):
        return sorted(args["to"] for name, args in self.calls if name == "send")

    def agent(self, *revisions, steps=(), planner=(), extra=(), **options):
        """Each revision is asked for in turn, and then the review is satisfied."""
        self.model = ScriptedModel(
            planner=planner,
            reviewer=[REVISE] * len(revisions) + [SATISFIED] * 2,
            replanner=[plan(*listed) for listed in revisions],
            executor=steps,
            summarizer=lambda _: "Done.",
        )
        return create_plan_agent(self.model, [*self.tools, *extra], checkpointer=InMemorySaver(), **options)

    def prompts(self, node):
        return [made.text for made in self.model.calls if made.node == node]


@pytest.fixture
def office():
    return Office()


def mail(name="m", to="ann", **args):
    return call(name, "send", to=to, **args)


def each(*names):
    return mail(to="${item}") | {"for_each": list(names)}


def group(*names):
    return {"id": "m", "subtasks": [mail(name, name) for name in names]}


def numbered_group(*names):
    return {"id": "m", "subtasks": [{"tool": "send", "args": {"to": name}} for name in reversed(names)]}


def groups(*names):
    return {"id": "m", "for_each": list(names), "subtasks": [mail("s", "${item}")]}


def step(**fields):
    return {"id": "s", "description": "Write to Ann"} | fields


@pytest.mark.parametrize("shape", [each, group, numbered_group, groups])
def test_widening_runs_only_the_new_parts(run, office, shape):
    agent = office.agent([shape("ann", "bob", "cy")], [shape("di", "ann", "bob", "cy")])
    out = run(agent, given(shape("ann", "bob")))
    assert (office.sent, out["status"]) == (["ann", "bob", "cy", "di"], "completed")
    assert len(tasks(out)["m_3"]["children"]) == 4


def fan(name, tool, *items, arg="name"):
    return call(name, tool, **{arg: "${item}"}) | {"for_each": list(items)}


UNDER_A_HELD_ID = {
    "a fan is widened": ([each("ann")], [each("ann", "bob")], "completed", ["ann", "bob"]),
    "a call becomes a fan": ([mail()], [each("ann", "bob")], "completed", ["ann", "bob"]),
    "beside a task named like its stored form": (
        [each("ann"), fan("m_2", "echo", "x", arg="value")],
        [each("ann", "bob")],
        "completed",
        ["ann", "bob"],
    ),
    "its retry is renumbered, and new work under its id fails": (
        [fan("m", "flaky", "x")],
        [call("m", "fail"), fan("n", "flaky", "x")],
        "partial",
        [],
    ),
}


@pytest.mark.parametrize(("second", "third", "status", "sent"), UNDER_A_HELD_ID.values(), ids=UNDER_A_HELD_ID)
@pytest.mark.parametrize("earlier_id", ["m", "another"])
def test_revisions_act_alike_whatever_ids_an_earlier_turn_holds(
    run, office, earlier_id, second, third, status, sent
):
    run(first := office.agent(), given(call(earlier_id, "echo", value=0)))
    agent = office.agent(second, third, planner=[plan(call("start", "echo", value=1))])
    out = run(agent.copy({"checkpointer": first.checkpointer}), {"messages": "Go on."})
    assert (out["status"], office.sent) == (status, sent)


def test_widening_through_a_new_list_runs_only_the_new_parts(run, office):
    fan = mail(to="${item.name}") | {"for_each": "${people}"}
    people = [{"name": "ann", "seen": 2}, {"name": "bob", "seen": 2}]
    agent = office.agent([call("people", "echo", value=people), fan])
    run(agent, given(call("people", "echo", value=[{"name": "ann", "seen": 1}]), fan))
    assert office.sent == ["ann", "bob"]


def test_a_new_item_makes_its_own_call_though_an_old_item_made_an_equal_one(run, office):
    out = run(office.agent([each("ann", "ann")], tool_options=KNOWN), given(each("ann")))
    assert results(out)["m_2"] == ["sent 1", "sent 2"]


def test_widening_a_fan_of_model_steps_asks_only_about_the_new_item(run, office):
    agent = office.agent([step(for_each=[1, 2])], steps=["One.", "Two."])
    assert results(run(agent, given(step(for_each=[1]))))["s_2"] == ["One.", "Two."]


@pytest.mark.parametrize(
    "again",
    [
        mail("other"),
        mail("other", copies="1"),
        mail("other", "${name}"),
        mail("m") | {"blocked_by": ["name"]},
        each("ann") | {"id": "other"},
        group("ann") | {"id": "other"},
        step(),
    ],
)
@pytest.mark.parametrize("first", [mail(), each("ann"), group("ann"), step(id="m")])
def test_a_known_side_effect_is_the_same_call_wherever_it_stands(run, office, first, again):
    def write(made):
        return "Sent." if len(made.messages) > 2 else tool_call("send", to="ann")

    agent = office.agent([call("name", "echo", value="ann"), again], steps=write, tool_options=KNOWN)
    out = run(agent, given(first))
    assert (office.sent, out["status"]) == (["ann"], "completed")


def test_the_same_call_has_its_first_result_and_nobody_is_asked_again(run, office):
    agent = office.agent([mail("again")], tool_options=KNOWN, interrupt_on={"send": True})
    run(agent, given(mail()))
    out = run.resume(agent, True)
    assert results(out) == {"m": "sent 1", "again": "sent 1"}
    assert (tasks(out)["again"]["attempts"], out["usage"]["tool_calls"]) == (0, 1)


@pytest.mark.parametrize("to", ["ann", "bob"])
def test_an_edited_call_is_the_same_as_planned_and_as_it_ran(run, office, to):
    agent = office.agent([mail("again", to)], tool_options=KNOWN, interrupt_on={"send": True})
    run(agent, given(mail()))
    out = run.resume(agent, {"type": "edit", "edited_action": {"name": "send", "args": {"to": "bob"}}})
    assert (office.sent, tasks(out)["again"]["edited_args"]) == (["bob"], {"to": "bob"})


def test_a_call_is_remembered_after_its_task_was_dropped(run, office):
    broken = {"id": "g", "subtasks": [mail(), call("x", "fail")]}
    run(office.agent([call("e", "echo")], [mail("late")], tool_options=KNOWN), given(broken))
    assert office.sent == ["ann"]


def test_a_call_is_remembered_after_its_subtask_was_replaced(run, office):
    def nested(*parts):
        return {"id": "g", "subtasks": list(parts)}

    agent = office.agent([nested(call("e", "echo"))], [mail("late")], tool_options=KNOWN)
    out = run(agent, given(nested(mail(), call("x", "fail"))))
    assert (office.sent, results(out)["late"]) == (["ann"], "sent 1")


@pytest.mark.parametrize(("options", "count"), [(KNOWN, 1), ({}, 2)])
def test_only_a_known_side_effect_is_not_repeated_for_a_result_that_did_not_fit(run, office, options, count):
    typed = mail() | {"output": {"type": "integer"}}
    run(office.agent([typed], tool_options=options), given(typed))
    assert len(office.sent) == count


@pytest.mark.parametrize("returned", ["x" * 5000, Command(goto="elsewhere")], ids=["too large", "goto"])
def test_a_side_effect_whose_result_could_not_be_kept_fails_again_without_running(run, returned):
    def export():
        return returned

    spy = Spy(export)
    model = ScriptedModel([REVISE, plan(call("again", "export")), SATISFIED, "Sorry."])
    known = {"export": ToolOptions(side_effects=True)}
    agent = create_plan_agent(model, spy.tools, tool_options=known, limits=Limits(max_result_size=1000))
    out = run(agent, given(call("t", "export")))
    assert (spy.names, out["status"]) == (["export"], "failed")
    assert tasks(out)["again"]["error"] == tasks(out)["t"]["error"]


@pytest.mark.parametrize(
    ("first", "revision"),
    [
        ([mail("a"), mail("b")], [call("e", "echo")]),
        ([mail("a")], [mail("a"), mail("b")]),
        ([mail("a")], [mail("b"), mail("c")]),
        (
            [mail("a"), call("f", "flaky", name="f"), mail("b") | {"blocked_by": ["f"]}],
            [call("f", "flaky", name="f"), mail("b") | {"blocked_by": ["f"]}],
        ),
    ],
)
def test_two_equal_calls_in_one_plan_stay_two(run, office, first, revision):
    run(office.agent(revision, tool_options=KNOWN), given(*first))
    assert office.sent == ["ann", "ann"]


def test_a_step_that_replaced_a_group_has_no_parts_and_no_claim_on_its_calls(run, office):
    group, instead = {"id": "g", "subtasks": [mail("a")]}, step() | {"id": "g"}
    agent = office.agent([instead], [instead, mail("b")], steps=["Fine."], tool_options=KNOWN)
    out = run(agent, given(group))
    assert (office.sent, tasks(out)["g_2"]["children"], results(out)["b"]) == (["ann"], [], "sent 1")


def test_a_result_that_was_taken_before_a_crash_is_not_taken_again(run, office):
    later = [mail("b"), step(blocked_by=["b"]), mail("c") | {"blocked_by": ["s"]}]
    agent = office.agent(later, steps=[ConnectionError("away"), "Fine."], tool_options=KNOWN)
    with pytest.raises(ConnectionError):
        run(agent, given(mail("a")))
    assert [results(run(agent, None))[name] for name in "abc"] == ["sent 1", "sent 1", "sent 2"]


@pytest.mark.parametrize(
    ("first", "revision", "count"),
    [
        ([mail()], [{"tool": "send", "args": {"to": "ann"}}], 1),
        ([mail()], [{"tool": "echo", "args": {}}, {"tool": "send", "args": {"to": "ann"}}], 1),
        ([call("f", "echo", value="ann"), mail(to="${f}")], [mail()], 1),
        ([call("f", "echo", value="ann"), mail(to="${f}")], [{"tool": "send", "args": {"to": "ann"}}], 1),
        ([call("f", "echo", value="ann"), mail()], [mail(to="${f}")], 1),
        ([mail()], [mail("unused")], 2),
        ([mail()], [call("fix", "echo"), mail() | {"blocked_by": ["fix"]}], 2),
    ],
)
def test_a_tool_that_nothing_is_known_of_goes_by_its_id(run, office, first, revision, count):
    run(office.agent(revision), given(*first))
    assert len(office.sent) == count


def test_a_new_turn_and_a_redo_make_the_call_again(run, office):
    agent = office.agent([mail("again")], tool_options=KNOWN)
    run(agent, given(mail()))
    redo(agent, THREAD, "again")
    assert office.sent == ["ann", "ann"]


@pytest.mark.parametrize("again", [step(), step(description="Write once more"), step(id="other")])
def test_a_step_that_is_tried_again_keeps_its_calls_and_is_shown_them(run, office, again):
    write = tool_call("send", to="ann")
    out = run(office.agent([again], steps=[write, "FAILED: lost", write, "Sent."]), given(step()))
    assert (office.sent, out["status"]) == (["ann"], "completed")
    assert 'send({"to":"ann"}) -> "sent 1"' in office.prompts("executor")[2]
    assert office.prompts("executor")[3].endswith("sent 1")


def test_a_step_that_is_revised_while_paused_keeps_its_calls(run, office):
    write, guarded = tool_call("send", to="ann"), tool_call("echo")
    agent = office.agent(
        [step(description="Only write")],
        steps=[write, guarded, write, "Sent."],
        interrupt_on={"echo": True},
    )
    out = run(agent, given(step(), call("look", "send", to="bob") | {"review": True}))
    assert (office.sent, out["status"]) == (["ann", "bob"], "completed")
    assert '-> "sent' in office.prompts("executor")[2]


def test_a_step_is_not_asked_to_approve_a_kept_call_again(run, office):
    write = tool_call("send", to="ann")
    agent = office.agent([step()], steps=[write, "FAILED: lost", write, "Sent."], interrupt_on={"send": True})
    assert requests(run(agent, given(step()))) == [("send", {"to": "ann"})]
    assert (run.resume(agent, True)["status"], office.sent) == ("completed", ["ann"])


@pytest.mark.parametrize(
    "planned",
    [
        step(subtasks="plan"),
        step(subtasks="plan", for_each=[1]),
        {"id": "g", "subtasks": [step(subtasks="plan")]},
    ],
)
def test_planned_subtasks_that_are_tried_again_keep_their_calls_and_are_shown_them(run, office, planned):
    subplans = [
        plan(mail("a"), call("x", "fail")),
        plan(call("a", "fail", message="no")),
        plan(mail("b"), mail("c", "bob")),
    ]
    out = run(office.agent([planned], [planned], planner=subplans), given(planned))
    assert (office.sent, out["status"]) == (["ann", "bob"], "completed")
    assert all('send({"to":"ann"}) -> "sent 1"' in text for text in office.prompts("planner")[1:])


def test_redo_replaces_the_tasks_that_the_step_created(run, office):
    def creating(to):
        return [
            tool_call("TaskCreate", subject="Mail", description="", tool="send", args={"to": to}),
            "Done.",
        ]

    agent = office.agent(steps=creating("ann") + creating("bob"), extra=task_tools())
    run(agent, given(step()))
    out = redo(agent, THREAD, "s")
    assert office.sent == ["ann", "bob"]
    assert statuses(out) == {"s": "completed", "s-1": "deleted", "s-2": "completed"}


def test_a_task_that_gets_further_each_time_is_tried_again(run, office):
    parts = [call("a", "flaky", name="a"), call("b", "flaky", name="b") | {"blocked_by": ["a"]}]
    nested = {"id": "g", "subtasks": parts}
    out = run(office.agent([nested], [nested]), given(nested))
    assert (ending(out), [args["name"] for _, args in office.calls]) == (("completed", None), list("aabb"))


def programs(office, *sources, **options):
    replies = [f"```python\n{source}\n```" for source in sources]
    return create_plan_agent(ScriptedModel([*replies, "ANSWER: Done."]), office.tools, **options)


@pytest.mark.parametrize(
    "start",
    [
        "send('ann')\nsend('bob')",
        "[send(name) for name in ['ann', 'bob']]",
        "for name in echo(['ann', 'bob']):\n    said = send(name)\n    echo(said)",
        "try:\n    send('ann')\n    fail()\nexcept Exception:\n    send('bob')",
    ],
)
def test_a_program_that_restates_a_failed_one_repeats_none_of_its_calls(run, office, start):
    agent = programs(office, f"{start}\nfail()", "fail('again')", f"{start}\nsend('cy')")
    out = run(agent, {"messages": "Write to all"})
    assert (office.sent, out["status"]) == (["ann", "bob", "cy"], "completed")


@pytest.mark.parametrize(("options", "count"), [(KNOWN, 1), ({}, 2)])
def test_a_later_stage_repeats_a_call_unless_it_is_a_known_side_effect(run, office, options, count):
    agent = programs(office, "send('ann')", "send(echo('ann'))", tool_options=options)
    assert (run(agent, {"messages": "Write"})["status"], len(office.sent)) == ("completed", count)


def test_a_revision_with_nothing_new_does_not_end_a_run_that_has_work_left(run, office):
    later = call("f", "flaky", name="f") | {"blocked_by": ["a"]}
    model = ScriptedModel(
        reviewer=[REVISE, REVISE, SATISFIED], replanner=lambda _: plan(later), summarizer=["Done."]
    )
    out = run(create_plan_agent(model, office.tools, review="each"), given(call("a", "echo"), later))
    assert (ending(out), out["revisions"]) == (("completed", None), 2)


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("shape", ["items", "subtasks", "deeper"])
def test_a_revised_source_in_a_nested_plan_moves_calls_without_repeating_them(run, shape, asks):
    paid, declined = [], {2}

    def pay(amount: int):
        """Pay."""
        if amount in declined:
            declined.remove(amount)
            raise ValueError("declined")
        paid.append(amount)

    def nested(amounts, version):
        source = call("rows", "echo", value=[{"amount": one, "version": version} for one in amounts])
        each = [call("each", "pay", amount="${item.amount}") | {"for_each": "${rows}"}]
        listed = [call(f"p{n}", "pay", amount=f"${{rows[{n}].amount}}") for n in range(2)]
        shapes = {"items": each, "subtasks": listed, "deeper": [{"id": "inner", "subtasks": listed}]}
        return {"id": "all", "subtasks": [source, *shapes[shape]]}

    model = ScriptedModel(
        reviewer=[REVISE, SATISFIED], replanner=[plan(nested([2, 1], 2))], summarizer=["Paid."]
    )
    options = {
        "tool_options": {"pay": ToolOptions(side_effects=True)},
        "interrupt_on": {"echo": lambda _: asks},
    }
    agent = create_plan_agent(model, [pay, echo], checkpointer=InMemorySaver(), **options)
    out = run(agent, given(nested([1, 2], 1)))
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert (out["status"], paid) == ("completed", [1, 2])
