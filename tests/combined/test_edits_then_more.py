"""An edit of a half-done batch is followed by a crash, a false condition, a redo or another edit."""

import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.types import Command, interrupt

import planloom
from planloom import InputError, Limits, Plan, ToolOptions, create_plan_agent, show
from planloom.task_tools import task_tools
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_edits_and_forks import SKIP_BOTH, Office, after, confirm, pays_then_asks
from tests.stages.scripts import GOAL, program
from tests.support.harness import REVISE, THREAD, TOOLS, Spy, call, echo, fail, given, plan, statuses, tasks


class FailsAsABatchEnds(InMemorySaver):
    """Once armed, it saves the end of the next batch, and nothing more of the agent's own graph."""

    is_armed = is_down = False

    def put(self, config, checkpoint, *args):
        self.is_down |= self.is_armed and "ended" in checkpoint["channel_values"]
        self._check(config)
        return super().put(config, checkpoint, *args)

    def put_writes(self, config, *args):
        self._check(config)
        return super().put_writes(config, *args)

    def _check(self, config):
        if self.is_armed and self.is_down and not config["configurable"]["checkpoint_ns"]:
            raise OSError("the database is down")


def test_a_crash_as_the_edited_batch_ends_forgets_no_saved_work(run):
    sent, drafts, saver = [], itertools.count(), FailsAsABatchEnds()

    def send(text: str):
        sent.append(text)

    model = ScriptedModel(executor=lambda _: f"Draft {next(drafts)}", summarizer=["Done."])
    agent = create_plan_agent(model, [send, confirm, echo], checkpointer=saver, models={"reviewer": None})
    parts = [
        {"id": "w", "subject": "Write"},
        call("s", "send", text="${w}"),
        after("s", call("c", "confirm")),
    ]
    run(agent, given({"id": "b", "subtasks": parts}))
    agent.update_state(THREAD, given(call("n", "echo")))
    saver.is_armed = True
    with pytest.raises(OSError, match="is down"):
        run(agent, None)
    saver.is_armed = False
    run(agent, None)
    assert (run.resume(agent, "yes")["status"], sent) == ("completed", ["Draft 0"])


def test_a_task_whose_condition_an_edit_makes_false_says_what_it_had_done(run):
    office = Office(run)
    parts = [call("x", "pay", amount=1), call("y", "confirm")]
    listed = given({"id": "b", "subtasks": parts, "when": {"value": "${inputs.go}"}})
    run(office.agent, listed | {"inputs": {"go": True}})
    office.agent.update_state(THREAD, {"inputs": {"go": False}})
    skipped = tasks(run(office.agent, None))["b"]
    assert (skipped["status"], "receipt 1" in (skipped["error"] or "")) == ("skipped", True)


def test_a_redo_waits_until_the_calls_of_a_batch_that_was_closed_by_hand_are_on_the_record(run):
    office = Office(run)
    office.pay_and_pause()
    office.agent.update_state(THREAD, given(*SKIP_BOTH))
    redo = {"redo": "c"}
    with pytest.raises(InputError, match="Resume it"):
        run(office.agent, redo)
    run(office.agent, None)
    assert (office.finish(run(office.agent, redo))["ledger"], office.paid) == ([1], [1])


@pytest.mark.parametrize("edits", [1, 2])
@pytest.mark.parametrize("is_nested", [False, True])
def test_calls_from_before_an_edit_count_once_towards_a_budget(run, edits, is_nested):
    def send(text: str):
        return "sent"

    agent = create_plan_agent(
        None, [send, confirm, echo], checkpointer=InMemorySaver(), limits=Limits(max_tool_calls=4)
    )
    sends = [call("x", "send", text="a"), call("y", "send", text="b")]
    first = {"id": "y", "subtasks": sends} if is_nested else sends[1]
    parts = [*([] if is_nested else sends[:1]), first, after("y", call("c", "confirm"))]
    run(agent, given({"id": "b", "subtasks": parts}, after("b", call("e", "echo"))))
    for value in range(edits):
        agent.update_state(THREAD, given({"id": "e", "args": {"value": value}}))
        run(agent, None)
    assert show(agent, THREAD)["usage"]["tool_calls"] == 2
    out = run.resume(agent, "yes")
    assert (out["status"], out["usage"]["tool_calls"]) == ("completed", 4)
    assert tasks(out)["b"]["usage"]["tool_calls"] == 3


def test_a_step_s_model_calls_from_before_an_edit_count_once(run):
    asked = []

    def step(made):
        asked.append(made)
        return pays_then_asks(made) if len(asked) < 3 else "Paid."

    model = ScriptedModel(executor=step, summarizer=["Done."])
    office = Office(run, model, models={"reviewer": None})
    run(office.agent, given({"id": "b", "subject": "Pay"}, after("b", call("e", "echo"))))
    office.agent.update_state(THREAD, given({"id": "e", "args": {"value": 1}}))
    usage = office.finish(run(office.agent, None))["usage"]
    assert (len(asked), usage["model_calls"], usage["tool_calls"]) == (3, 4, 3)


def answered_in_part_with_an_edit(office):
    asks = call("c", "confirm"), call("c2", "confirm", what="more")
    out = office.run(office.agent, given(*asks, after("c2", call("d", "pay", amount=9))))
    edit = given({"id": "d", "status": "skipped"}) | {"ledger": [50], "messages": [("user", "Do not pay.")]}
    office.run(office.agent, Command(resume={out["__interrupt__"][0].id: "yes"}, update=edit))


@pytest.mark.parametrize("by_checkpoint", [False, True])
@pytest.mark.parametrize("as_node", [None, "planner"])
def test_update_state_keeps_an_edit_that_came_with_an_answer(run, by_checkpoint, as_node):
    office = Office(run)
    answered_in_part_with_an_edit(office)
    config = office.agent.get_state(THREAD).config if by_checkpoint else THREAD
    if run.loop is None:
        office.agent.update_state(config, given(call("n", "echo")), as_node)
    else:
        run.loop.run(office.agent.aupdate_state(config, given(call("n", "echo")), as_node))
    out = office.finish(run(office.agent, None))
    assert (office.paid, out["ledger"], tasks(out)["n"]["status"]) == ([], [50], "completed")
    assert [message.text for message in out["messages"]].count("Do not pay.") == 1


def test_a_new_request_through_update_state_keeps_that_edit(run):
    office = Office(run)
    answered_in_part_with_an_edit(office)
    office.agent.update_state(THREAD, given(call("n", "echo")), "__start__")
    out = run(office.agent, None)
    assert (office.paid, out["ledger"], tasks(out)["n"]["status"]) == ([], [50], "completed")


@pytest.mark.parametrize("values", [None, [[{"ledger": []}, "planner"]]])
def test_a_copy_of_the_checkpoint_keeps_that_edit(run, values):
    office = Office(run)
    answered_in_part_with_an_edit(office)
    copied = office.agent.update_state(office.agent.get_state(THREAD).config, values, "__copy__")
    out = office.finish(run(office.agent, None, copied))
    assert (office.paid, out["ledger"]) == ([], [50])
    assert [message.text for message in out["messages"]].count("Do not pay.") == 1


def test_a_fork_from_an_earlier_checkpoint_does_not_take_that_edit(run):
    office = Office(run)
    answered_in_part_with_an_edit(office)
    earlier = office.agent.get_state(THREAD).parent_config
    fork = office.agent.update_state(earlier, {"ledger": [1]}, "planner")
    assert office.agent.get_state(fork).values["ledger"] == [1]


def test_a_crash_after_an_edit_gives_no_part_the_call_of_an_equal_one(run):
    paid, dies = [], []

    def pay(amount: int):
        if dies:
            raise dies.pop()
        paid.append(amount)

    options = {"pay": ToolOptions(side_effects=True)}
    agent = create_plan_agent(None, [pay, confirm, echo], tool_options=options, checkpointer=InMemorySaver())
    parts = [
        call("x", "pay", amount=1),
        after("x", call("y", "confirm")),
        after("y", call("w", "pay", amount=1)),
    ]
    run(agent, given({"id": "b", "subtasks": parts}, after("b", call("z", "echo", value=1))))
    agent.update_state(THREAD, given({"id": "z", "args": {"value": 2}}))
    run(agent, None)
    dies.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        agent.invoke(Command(resume="yes"), THREAD)
    assert (run(agent, None)["status"], paid) == ("completed", [1, 1])


def test_an_answer_with_no_id_passes_an_edit_beside_a_step_that_has_ended(run):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    model = ScriptedModel(executor=[tool_call("pay", amount=1), "Paid."], summarizer=["Done."])
    agent = create_plan_agent(
        model, [pay, confirm, echo], models={"reviewer": None}, checkpointer=InMemorySaver()
    )
    asks = {"id": "q", "subtasks": [call("x", "confirm"), call("y", "echo", value="${x}")]}
    run(agent, given(asks, {"id": "m", "subject": "Pay"}, after("q", call("z", "echo", value=1))))
    agent.update_state(THREAD, given({"id": "z", "args": {"value": 2}}))
    assert (run.resume(agent, "yes")["status"], paid) == ("completed", [1])


@pytest.mark.parametrize("is_skipped", [True, False])
def test_a_password_in_what_an_owner_had_begun_is_masked_in_the_error(run, is_skipped):
    replies = [tool_call("echo", value="postgresql://ann:hunter22@db/shop"), tool_call("confirm")]
    agents = {"clerk": create_agent(ScriptedModel(replies), [echo, confirm])}
    agent = create_plan_agent(None, [echo], agents=agents, checkpointer=InMemorySaver())
    run(agent, given({"id": "o", "description": "Settle up", "owner": "clerk"}))
    if is_skipped:
        agent.update_state(THREAD, given({"id": "o", "status": "skipped"}))
    out = run(agent, None if is_skipped else given(call("e", "echo")) | {"messages": "Do this instead"})
    assert "postgresql://ann:***@db/shop" in tasks(out)["o"]["error"]


def test_a_failed_owner_names_its_own_calls_though_its_error_quotes_another_owner_s(run):
    job = {"id": "o", "description": "Settle up", "owner": "clerk"}
    planned = {"tasks": [call("e", "echo", value="sent"), after("e", job)]}
    inner = create_plan_agent(
        ScriptedModel(planner=[planned], summarizer=["Not done."]),
        [echo],
        agents={"clerk": create_agent(ScriptedModel([tool_call("fail")]), [fail])},
        models={"reviewer": None},
        max_plan_revisions=0,
    )
    out = run(create_plan_agent(None, [], agents={"clerk": inner}), given(job))
    assert "It had started these calls: echo({'value': 'sent'}), fail({})" in tasks(out)["o"]["error"]


def paused_clerk(run, replanned):
    """An agent whose owner has made one call, and waits for an approval of the next."""
    steps = [tool_call("add", a=1, b=2), tool_call("echo", value=3), "Settled."]
    clerk = ScriptedModel(lambda made: steps[sum(message.type == "tool" for message in made.messages)])
    model = ScriptedModel(replanner=[plan(replanned)], summarizer=["Done."])
    agent = create_plan_agent(
        model,
        TOOLS,
        agents={"clerk": create_agent(clerk, TOOLS)},
        interrupt_on={"echo": True},
        models={"reviewer": None},
        max_plan_revisions=1,
        plan_format="json",
        checkpointer=InMemorySaver(),
    )
    run(agent, given(replanned) | {"messages": "Settle up"})
    return agent, model


def test_an_owner_that_an_edit_broke_off_can_replace_a_failure_in_a_later_plan(run):
    agent, _ = paused_clerk(run, {"id": "o", "description": "Settle up", "owner": "clerk"})
    agent.update_state(THREAD, given(call("f", "fail"), {"id": "o", "blocked_by": ["f"]}))
    run(agent, None)
    out = run.resume(agent, True)
    assert (out["status"], statuses(out)) == ("completed", {"o": "completed", "f": "deleted"})


def test_the_replanner_is_told_what_an_owner_had_begun_before_an_edit_failed_it(run):
    agent, model = paused_clerk(run, {"id": "o", "description": "Settle up", "owner": "clerk"})
    agent.update_state(THREAD, given({"id": "o", "status": "failed"}, call("k", "multiply", a=4, b=4)))
    run(agent, None)
    assert "It had started these calls: add(" in model.calls[0].text


@pytest.mark.parametrize("status", ["skipped", "failed"])
def test_an_owner_that_an_edit_tried_again_says_what_it_had_begun_in_both_tries(run, status):
    replies = [tool_call("add", a=1, b=2), "FAILED: down", tool_call("add", a=3, b=4), tool_call("confirm")]
    agents = {"clerk": create_agent(ScriptedModel(replies), [*TOOLS, confirm])}
    agent = create_plan_agent(None, TOOLS, agents=agents, checkpointer=InMemorySaver())
    run(agent, given({"id": "o", "description": "Settle up", "owner": "clerk"}), interrupt_after=["executor"])
    agent.update_state(THREAD, given({"id": "o", "status": "pending"}))
    assert "__interrupt__" in run(agent, None)
    agent.update_state(THREAD, given({"id": "o", "status": status}))
    error = tasks(run(agent, None))["o"]["error"]
    assert (error.count("add({'a': 1"), error.count("add({'a': 3")) == (1, 1)


def test_a_long_error_hides_the_calls_of_neither_try_from_the_model(run):
    gives_up = "FAILED: " + "down " * 300
    replies = [tool_call("add", a=1, b=2), gives_up, tool_call("add", a=3, b=4), tool_call("confirm")]
    agents = {"clerk": create_agent(ScriptedModel(replies), [*TOOLS, confirm])}
    model = ScriptedModel(lambda _: "ANSWER: Not done.")
    agent = create_plan_agent(model, TOOLS, agents=agents, checkpointer=InMemorySaver())
    job = given({"id": "o", "description": "Settle up", "owner": "clerk"})
    run(agent, job | {"messages": "Settle up"}, interrupt_after=["executor"])
    agent.update_state(THREAD, given({"id": "o", "status": "pending"}))
    run(agent, None)
    agent.update_state(THREAD, given({"id": "o", "status": "failed"}))
    run(agent, None)
    assert "add({'a': 1" in model.calls[0].text
    assert "add({'a': 3" in model.calls[0].text


def told_to(messages):
    """A model step's job, and the whole of its first prompt."""
    prompt = next(message.text for message in messages if message.type == "human")
    return prompt.partition("Your task:\n")[2].splitlines()[0], prompt


def next_of(replies, messages):
    return replies[sum(message.type == "tool" for message in messages)]


@pytest.mark.parametrize(
    "task",
    [
        {"subject": "Settle ${inputs.name}"},
        {"subject": "Settle ${inputs.name}", "for_each": [1]},
        {"subtasks": [{"id": "x", "subject": "Settle ${inputs.name}"}]},
    ],
)
@pytest.mark.parametrize("names", [["b"], ["b", "c"]])
def test_a_step_that_an_edit_starts_again_is_told_of_the_tasks_that_it_created(run, task, names):
    def step(made):
        job, prompt = told_to(made.messages)
        create = tool_call("TaskCreate", subject=job, tool="echo", args={"value": 5})
        needed = [] if "TaskCreate(" in prompt else [create]
        return next_of([*needed, tool_call("confirm"), "Settled."], made.messages)

    spy = Spy(echo)
    agent = create_plan_agent(
        ScriptedModel(executor=step, summarizer=["Done."]),
        [*spy.tools, confirm, *task_tools()],
        models={"reviewer": None},
        checkpointer=InMemorySaver(),
    )
    run(agent, given({"id": "s"} | task) | {"inputs": {"name": "a"}})
    for name in names:
        agent.update_state(THREAD, {"inputs": {"name": name}})
        run(agent, None)
    assert (run.resume(agent, "yes")["status"], spy.names) == ("completed", ["echo"])


@pytest.mark.parametrize(("before", "then"), [(["old"], ["new", "old"]), (["old", "new"], ["new", "old"])])
def test_a_waiting_step_whose_item_an_edit_moves_is_told_of_its_calls(run, before, then):
    sent, wording = [], itertools.count()

    def mail(to: str, text: str):
        """Send a mail."""
        sent.append(to)

    def step(made):
        job, prompt = told_to(made.messages)
        needed = [] if "mail(" in prompt else [tool_call("mail", to=job, text=f"Hi {next(wording)}")]
        return next_of([*needed, tool_call("echo"), "Sent."], made.messages)

    agent = create_plan_agent(
        ScriptedModel(executor=step, summarizer=["Done."]),
        [mail, echo],
        models={"reviewer": None},
        interrupt_on={"echo": True},
        checkpointer=InMemorySaver(),
    )
    task = {"id": "s", "subject": "${item}", "for_each": "${inputs.names}"}
    run(agent, given(task) | {"inputs": {"names": before}})
    agent.update_state(THREAD, {"inputs": {"names": then}})
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert (out["status"], sorted(sent)) == ("completed", ["new", "old"])


@pytest.mark.parametrize("how", ["mail", "TaskCreate"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("before", "then", "mails"),
    [
        (["old"], ["new", "old"], ["new", "old"]),
        (["gone", "old"], ["old"], ["gone", "old"]),
        (["gone", "old"], ["old", "old"], ["gone", "old", "old"]),
    ],
)
def test_so_is_one_that_is_cut_short_and_no_other_item_is(run, how, is_nested, before, then, mails):
    sent, wording = [], itertools.count()

    def mail(to: str, text: str):
        """Send a mail."""
        sent.append(to)

    def step(made):
        job, prompt = told_to(made.messages)
        done = [message.name for message in made.messages if message.type == "tool"]
        if done or f"{how}(" in prompt:
            return "Sent." if "confirm" in done else tool_call("confirm")
        args = {"to": job, "text": f"Hi {next(wording)}"}
        return tool_call(how, **(args if how == "mail" else {"subject": job, "tool": "mail", "args": args}))

    agent = create_plan_agent(
        ScriptedModel(executor=step, summarizer=["Done."]),
        [mail, confirm, *task_tools()],
        models={"reviewer": None},
        checkpointer=InMemorySaver(),
    )
    each = {"subtasks": [{"id": "x", "subject": "${item}"}]} if is_nested else {"subject": "${item}"}
    run(agent, given({"id": "s", "for_each": "${inputs.names}"} | each) | {"inputs": {"names": before}})
    agent.update_state(THREAD, {"inputs": {"names": then}})
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, {pause.id: "yes" for pause in out["__interrupt__"]})
    assert (out["status"], sorted(sent)) == ("completed", mails)


@pytest.mark.parametrize(
    ("before", "then", "mails"),
    [(["old"], ["new", "old"], ["old", "new"]), (["wrong"], ["right"], ["wrong", "right"])],
)
def test_likewise_in_a_programs_loop(run, before, then, mails):
    sent, wording = [], itertools.count()

    def mail(to: str, text: str):
        """Send a mail."""
        sent.append(to)

    def step(made):
        prompt = told_to(made.messages)[1]
        done = [message.name for message in made.messages if message.type == "tool"]
        if done or "mail(" in prompt:
            return "Sent." if "confirm" in done else tool_call("confirm")
        return tool_call("mail", to=prompt.partition("Write to ")[2].split()[0], text=f"Hi {next(wording)}")

    model = ScriptedModel(executor=step, summarizer=["Done."])
    agent = create_plan_agent(model, [mail, confirm], models={"reviewer": None}, checkpointer=InMemorySaver())
    loop = "for name in inputs['names']:\n    ask(f'Write to {name} now', name, tools=[mail, confirm])"
    run(agent, {"tasks_context": Plan(program=loop), "inputs": {"names": before}})
    agent.update_state(THREAD, {"inputs": {"names": then}})
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, {pause.id: "yes" for pause in out["__interrupt__"]})
    assert (out["status"], sent) == ("completed", mails)


def clerk_after_one_try(run, ending):
    """Its owner has made one call, and then `ending`. Asked again, it makes another and fails."""
    replies = [tool_call("add", a=1, b=2), ending, tool_call("add", a=3, b=4), "FAILED: still down"]
    agents = {"clerk": create_agent(ScriptedModel(replies), [*TOOLS, confirm])}
    agent = create_plan_agent(None, TOOLS, agents=agents, checkpointer=InMemorySaver())
    run(agent, given({"id": "o", "description": "Settle up", "owner": "clerk"}), interrupt_after=["executor"])
    return agent


@pytest.mark.parametrize("ending", ["FAILED: down", tool_call("confirm")], ids=["failed", "paused"])
def test_an_owner_that_fails_after_an_edit_lists_the_calls_of_both_tries(run, ending):
    agent = clerk_after_one_try(run, ending)
    agent.update_state(THREAD, given({"id": "o", "status": "pending", "description": "Settle up now"}))
    error = tasks(run(agent, None))["o"]["error"]
    assert (error.count("add({'a': 1"), error.count("add({'a': 3")) == (1, 1)


@pytest.mark.parametrize(
    "edit, then",
    [
        ([call("f", "fail"), {"id": "o", "blocked_by": ["f"]}], None),
        (
            [
                call("e", "echo", value=0),
                {"id": "o", "blocked_by": ["e"], "when": {"value": "${e}", "equals": 1}},
            ],
            None,
        ),
        ([], given(call("e", "echo", value=0))),
    ],
    ids=["blocked", "not taken", "cancelled"],
)
def test_a_reopened_owner_that_never_runs_again_still_lists_its_calls(run, edit, then):
    agent = clerk_after_one_try(run, "FAILED: down")
    agent.update_state(THREAD, given({"id": "o", "status": "pending"}, *edit))
    run(agent, then)
    task = tasks(agent.get_state(THREAD).values)["o"]
    assert task["status"] in ("skipped", "deleted")
    assert task["error"].count("add({'a': 1") == 1


@pytest.mark.parametrize("more_tries", [0, 1])
@pytest.mark.parametrize("first", ["typo", "old"])
def test_a_task_that_is_planned_anew_once_all_have_ended_takes_the_old_ones_place(run, first, more_tries):
    def send(text: str):
        if text == "typo":
            raise ValueError("no such address")
        return text

    agent = create_plan_agent(None, [send, echo], checkpointer=InMemorySaver())
    run(
        agent,
        given(call("b", "send", text=first), call("c", "echo", value="${b}")),
        interrupt_after=["executor"],
    )
    for _ in range(more_tries):
        agent.update_state(THREAD, given(call("b", "send", text=first), {"id": "c", "status": "pending"}))
        run(agent, None, interrupt_after=["executor"])
    agent.update_state(THREAD, given(call("b", "send", text="new"), {"id": "c", "status": "pending"}))
    out = run(agent, None)
    assert (out["status"], tasks(out)["c"]["result"]) == ("completed", "new")


@pytest.mark.parametrize("name", ["mine", "t2"])
def test_a_plan_that_was_written_before_an_edit_added_a_task_is_written_again(run, name):
    spy = Spy(echo)
    model = ScriptedModel(
        planner=[plan(call("t1", "echo", value=1))],
        reviewer=[plan(call("t2", "echo", value=2)), "ANSWER: Done."],
        replanner=[program("echo(2)\necho(3)")],
    )
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    run(agent, GOAL, interrupt_after=["reviewer"])
    agent.update_state(THREAD, given(call(name, "echo", value=3)))
    assert run(agent, None)["status"] == "completed"
    assert f'{name} echo({{"value":3}}) NOT RUN YET' in model.calls[2].text
    assert sorted(args["value"] for _, args in spy.calls) == [1, 2, 3]


@pytest.mark.parametrize("how", ["command", "as_node", "corrected"])
def test_a_plan_that_waits_is_written_again_however_an_edit_brings_work(run, how):
    model = ScriptedModel(
        planner=[
            plan(call("t1", "echo", value=1) | {"review": True}, after("t1", call("t2", "echo", value=0)))
        ],
        reviewer=[program("echo(2)"), "ANSWER: Done."],
        replanner=[program("echo(3)")],
    )
    spy = Spy(echo)
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    run(agent, GOAL, interrupt_after=["reviewer"])
    edit = given(call("t2" if how == "corrected" else "mine", "echo", value=3))
    if how != "command":
        agent.update_state(THREAD, edit, as_node="executor" if how == "as_node" else None)
    run(agent, Command(update=edit) if how == "command" else None)
    assert [args["value"] for _, args in spy.calls] == [1, 3]


@pytest.mark.parametrize("by_command", [False, True])
@pytest.mark.parametrize("change", [{"status": "skipped"}, {"status": "deleted"}, {"args": {"value": 3}}])
def test_a_plan_that_waits_does_not_undo_an_edit_of_a_task_that_it_lists(run, change, by_command):
    later = after("t1", call("t2", "echo", value=2))
    model = ScriptedModel(
        planner=[plan(call("t1", "echo", value=1) | {"review": True}, later)],
        reviewer=[plan(later, call("t3", "echo", value=0)), "ANSWER: Done."],
        replanner=[program("echo(3)")],
    )
    spy = Spy(echo)
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    run(agent, GOAL, interrupt_after=["reviewer"])
    edit = given({"id": "t2"} | change)
    if not by_command:
        agent.update_state(THREAD, edit)
    run(agent, Command(update=edit) if by_command else None)
    assert [args["value"] for _, args in spy.calls] == [1, 3]
    assert "The reviewer suggests" not in model.calls[2].text


@pytest.mark.parametrize(
    ("node", "waiting"),
    [
        ("reviewer", [program("echo(2)")]),
        ("reviewer", ["ANSWER: Done."]),
        ("replanner", [REVISE, program("echo(2)")]),
    ],
)
def test_a_reply_that_a_hook_asks_about_does_not_undo_an_edit_that_comes_with_the_answer(run, node, waiting):
    @after_model
    def check(state, runtime):
        if get_config()["metadata"]["langgraph_node"] == node:
            interrupt("Go on?")

    first = plan(call("t1", "echo", value=1) | {"review": True}, after("t1", call("t2", "echo", value=0)))
    replies, spy = iter([first, *waiting, program("echo(3)")]), Spy(echo)
    model = ScriptedModel(lambda _: next(replies, "ANSWER: Done."))
    agent = planloom.create_agent(model, spy.tools, middleware=[check], checkpointer=InMemorySaver())
    run(agent, GOAL)
    out = run(agent, Command(resume="yes", update=given(call("mine", "echo", value=3))))
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert [args["value"] for _, args in spy.calls] == [1, 3]
    assert 'mine echo({"value":3}) NOT RUN YET' in model.calls[len(waiting) + 1].text


def test_a_review_that_restates_a_task_which_an_edit_added_runs_it_once(run):
    spy = Spy(echo)
    first = plan(call("a", "echo", value=1) | {"review": True})
    model = ScriptedModel([first, program("echo(2)"), "ANSWER: Done."])
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    run(agent, GOAL, interrupt_after=["executor"])
    agent.update_state(THREAD, given(call("mine", "echo", value=2)))
    assert run(agent, None)["status"] == "completed"
    assert [args["value"] for _, args in spy.calls] == [1, 2]


@pytest.mark.parametrize(("instead", "status"), [("echo(2)", "partial"), ("send('new')", "completed")])
def test_a_task_that_is_planned_anew_and_then_dropped_replaces_no_failure(run, instead, status):
    def send(text: str):
        if text == "typo":
            raise ValueError("no such address")

    first = plan(call("b", "send", text="typo"))
    model = ScriptedModel([first, program("echo(2)"), program(instead), "ANSWER: Done."])
    options = {"send": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, [send, echo], tool_options=options, checkpointer=InMemorySaver())
    run(agent, GOAL, interrupt_after=["reviewer"])
    agent.update_state(THREAD, given(call("b", "send", text="new")))
    assert run(agent, None)["status"] == status


def test_a_redo_with_other_keys_is_refused_by_name(run):
    agent = create_plan_agent(None, [echo], checkpointer=InMemorySaver())
    run(agent, given(call("a", "echo", value=1)))
    with pytest.raises(InputError, match="'redo' must be the input's only key"):
        run(agent, {"redo": "a", "inputs": {"n": 2}})
