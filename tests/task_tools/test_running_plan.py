"""Model steps that extend the plan that they run in. The model is scripted."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import Limits, ToolOptions, create_plan_agent
from planloom.task_tools import task_tools
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    REVISE,
    SATISFIED,
    TOOLS,
    Spy,
    call,
    echo,
    given,
    plan,
    requests,
    results,
    statuses,
    tasks,
)
from tests.task_tools.helpers import LIST, create, get, replies, together, update

SCOUT = {"id": "scout", "subject": "Scout"}
REPORT = call("report", "echo", value="report") | {"blocked_by": ["scout"]}
APPROVE = {"decisions": [{"type": "approve"}]}


def agent_for(scripts, tools=TOOLS, **options):
    """`scripts` holds each step's replies, by its subject. A step with none left says "Done."."""

    def step(asked):
        script = scripts.get(asked.messages[1].text.rsplit("Your task:\n")[-1], [])
        number = sum(isinstance(message, AIMessage) for message in asked.messages)
        return script[number] if number < len(script) else "Done."

    model = ScriptedModel(executor=step)
    return create_plan_agent(None, [*tools, *task_tools()], models={"executor": model}, **options), model


def heard(model):
    return replies(max(model.calls, key=lambda asked: len(asked.messages)).messages)


def test_a_step_adds_tasks_that_run_before_its_dependents(run):
    spy = Spy()
    script = [
        together(
            create("Sum", tool="add", args={"a": "${seed}", "b": 2}),
            create("Double", tool="multiply", args={"a": "${scout-1}", "b": 2}),
            create("Comment on ${scout-2}"),
            update("report", add_blocked_by=["scout-3"]),
        )
    ]
    agent, model = agent_for({"Scout": script}, spy.tools)
    out = run(agent, given(call("seed", "echo", value=5), SCOUT | {"blocked_by": ["seed"]}, REPORT))
    assert out["status"] == "completed"
    assert (results(out)["scout-1"], results(out)["scout-2"]) == (7, 14)
    assert spy.names == ["echo", "add", "multiply", "echo"]
    assert model.calls[-1].text.endswith("Comment on 14.0")
    assert tasks(out)["report"]["started_at"] >= tasks(out)["scout-3"]["finished_at"]


def test_a_step_sees_results_and_its_own_earlier_changes(run):
    agent, model = agent_for({"Scout": [together(create("Later")), together(LIST, get("seed"))]})
    run(agent, given(call("seed", "echo", value=5), SCOUT | {"blocked_by": ["seed"]}))
    listing, seed = heard(model)[1:]
    assert listing.text.splitlines() == [
        "seed [completed] echo",
        "scout [in_progress] Scout",
        "scout-1 [pending] Later (waits for scout)",
    ]
    assert "Result: 5" in seed.text


@pytest.mark.parametrize("as_items", [False, True])
def test_parallel_steps_keep_their_ids_edges_and_notes_apart(run, as_items):
    paths = {"x": "scout~0", "y": "scout~1"} if as_items else {"x": "scout", "y": "other"}
    scripts = {
        f"Scout {name}": [
            together(
                create(name, tool="echo", args={"value": name}),
                update("report", add_blocked_by=[f"{path}-1"], metadata={name: True}),
            )
        ]
        for name, path in paths.items()
    }
    steps = (
        [{"id": "scout", "subject": "Scout ${item}", "for_each": ["x", "y"]}]
        if as_items
        else [{"id": path, "subject": f"Scout {name}"} for name, path in paths.items()]
    )
    waits = [step["id"] for step in steps]
    out = run(agent_for(scripts)[0], given(*steps, REPORT | {"blocked_by": waits}))
    assert out["status"] == "completed"
    assert {name: results(out)[f"{path}-1"] for name, path in paths.items()} == {"x": "x", "y": "y"}
    assert tasks(out)["report"]["blocked_by"] == [*waits, *(f"{path}-1" for path in paths.values())]
    assert tasks(out)["report"]["metadata"] == {"x": True, "y": True}


def test_a_cycle_that_two_steps_make_between_them_fails_the_later_step(run):
    scripts = {"A": [together(update("x", add_blocks=["y"]))], "B": [together(update("y", add_blocks=["x"]))]}
    later = [call(name, "echo") | {"blocked_by": ["a", "b"]} for name in "xy"]
    out = run(agent_for(scripts)[0], given({"id": "a", "subject": "A"}, {"id": "b", "subject": "B"}, *later))
    assert statuses(out) == {"a": "completed", "b": "failed", "x": "skipped", "y": "skipped"}
    assert "dependency cycle" in tasks(out)["b"]["error"]


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (update("report", status="completed"), "cannot be marked completed: only running it does that"),
        (update("report", status="in_progress"), "cannot be marked in_progress"),
        (update("scout", status="completed"), "reply with its result"),
        (update("scout", status="deleted"), "you can change only tasks that wait for 'scout'"),
        (update("aside", subject="Else"), "task 'aside' may have started"),
        (update("report", status="deleted"), "task 'reader' refers to ${report}"),
        (update("reader", remove_blocked_by=["report"]), "refers to ${report}, so it has to wait"),
        (update("report", add_blocked_by=["reader"]), "dependency cycle: report -> reader -> report"),
        (create("Sum", tool="ad", args={"a": 1, "b": 2}), "unknown tool 'ad'; did you mean 'add'?"),
        (create("Sum", tool="add", args={"a": 1}), "lacks the required argument 'b'"),
        (create("Sum", args={"a": 1}), "has 'args' but no 'tool'"),
        (create("Use ${nothing}"), "refers to unknown task 'nothing'"),
    ],
)
def test_a_step_hears_of_a_refusal_in_time_to_do_something_else(run, refused, message):
    agent, model = agent_for({"Scout": [together(refused), together(create("Hi", tool="echo"))]})
    out = run(agent, given(SCOUT, REPORT, call("aside", "echo"), call("reader", "echo", value="${report}")))
    assert heard(model)[0].status == "error"
    assert message in heard(model)[0].text
    assert statuses(out) == dict.fromkeys(["scout", "report", "aside", "reader", "scout-1"], "completed")
    assert results(out)["reader"] == "report"


def test_a_step_hears_of_max_tasks(run):
    script = [together(*(create(f"Hi {number}", tool="echo") for number in range(3)))]
    agent, model = agent_for({"Scout": script}, limits=Limits(max_tasks=3))
    out = run(agent, given(SCOUT))
    assert [message.status for message in heard(model)] == ["success", "success", "error"]
    assert "max_tasks=3" in heard(model)[2].text
    assert statuses(out) == dict.fromkeys(["scout", "scout-1", "scout-2"], "completed")


def test_steps_that_keep_adding_steps_end_at_max_tasks(run):
    agent, _ = agent_for({"Scout": [together(create("Scout"))]}, limits=Limits(max_tasks=24))
    out = run(agent, given(SCOUT))
    assert (out["status"], len(tasks(out))) == ("partial", 24)
    assert max(map(len, tasks(out))) < 50


def test_a_call_that_the_executor_refuses_takes_no_id(run):
    script = [together(create("Bad", blocked_by=[{"id": "1"}]), create("Good", tool="echo"))]
    out = run(agent_for({"Scout": script})[0], given(SCOUT, call("1", "echo")))
    assert tasks(out)["scout-1"]["subject"] == "Good"


def test_a_step_deletes_work_that_is_not_needed(run):
    spy = Spy()
    script = [
        together(create("Oops", tool="fail"), create("Kept", tool="echo", blocked_by=["scout-1"])),
        together(update("scout-1", status="deleted"), update("report", status="deleted")),
    ]
    out = run(agent_for({"Scout": script}, spy.tools)[0], given(SCOUT, REPORT))
    assert statuses(out) == {"scout": "completed", "report": "deleted", "scout-2": "completed"}
    assert spy.names == ["echo"]


def programmed(replies, script, spy, **options):
    """An agent whose model writes programs, and whose every `ask` follows `script`."""

    def step(asked):
        return [*script, "Done."][sum(isinstance(message, AIMessage) for message in asked.messages)]

    written = [text if text.startswith("ANSWER:") else f"```python\n{text}\n```" for text in replies]
    model = ScriptedModel(written, executor=step)
    return create_plan_agent(model, [*spy.tools, *task_tools()], checkpointer=InMemorySaver(), **options)


def test_a_programs_answer_is_dropped_if_a_step_deleted_one_of_its_calls(run):
    spy = Spy()
    source = "check = ask('Check', None, tools=['TaskUpdate'])\necho('mail')\nanswer('Mailed.')"
    agent = programmed([source, "ANSWER: No need."], [together(update("echo", status="deleted"))], spy)
    out = run(agent, {"messages": "Go"})
    assert (out["status"], out["messages"][-1].text, spy.names) == ("completed", "No need.", [])


def test_a_programs_answer_is_dropped_if_a_person_deleted_one_of_its_calls():
    spy, config = Spy(), {"configurable": {"thread_id": "1"}}
    replies = ["add(1, 2)\necho('mail')\nanswer('Mailed.')", "ANSWER: Added.", "ANSWER: Added again."]
    agent = programmed(replies, [], spy, interrupt_on={"add": True})
    agent.invoke({"messages": "Go"}, config)
    agent.update_state(config, {"tasks_context": {"tasks": [{"id": "echo", "status": "deleted"}]}})
    agent.invoke(None, config)
    assert agent.invoke(Command(resume=APPROVE), config)["messages"][-1].text == "Added."
    agent.invoke({"redo": "add"}, config)
    assert agent.invoke(Command(resume=APPROVE), config)["messages"][-1].text == "Added again."
    assert spy.names == ["add", "add"]


def test_the_tasks_of_a_step_that_fails_do_not_run(run):
    out = run(agent_for({"Scout": [together(create("Hi", tool="echo")), "FAILED: no"]})[0], given(SCOUT))
    assert statuses(out) == {"scout": "failed", "scout-1": "skipped"}


@pytest.mark.parametrize(
    "source",
    [
        "try:\n    {}\nexcept Exception:\n    echo('mail')",
        "for _ in range(2):\n    try:\n        {}\n        break\n    except Exception:\n        pass",
    ],
)
def test_try_does_not_catch_an_ask_that_failed_after_creating_a_task(run, source):
    spy = Spy()
    script = [together(create("Mail", tool="echo", args={"value": "mail"})), "FAILED: Stuck."]
    replies = [source.format("ask('Mail', None, tools=['TaskCreate'])"), "echo('mail')", "ANSWER: Mailed."]
    out = run(programmed(replies, script, spy), {"messages": "Go"})
    assert (out["status"], out["revisions"], spy.names) == ("completed", 1, ["echo"])


def test_the_question_about_a_program_names_a_task_that_a_step_added(run):
    spy = Spy()
    script = [together(create("Mail", tool="echo", args={"value": "to Ann"}))]
    agent = programmed(["ask('Mail', None, tools=['TaskCreate'])"], script, spy, approve_plan=True)
    config = {"configurable": {"thread_id": "1"}}
    run(agent, {"messages": "Go"}, config)
    [pause] = run(agent, Command(resume=True), config)["__interrupt__"]
    assert "to Ann" in pause.value["action_requests"][0]["description"]
    assert spy.names == []


def test_try_catches_an_ask_although_an_earlier_one_created_a_task(run):
    def step(asked):
        script = [together(create("Mail", tool="echo", args={"value": "mail"})), "Done."]
        if "to Bob" in asked.messages[1].text.rpartition("Your task")[2]:
            script = [tool_call("add", a=1, b=2), "FAILED: No address."]
        return script[sum(isinstance(message, AIMessage) for message in asked.messages)]

    call = "ask('Write to ' + name, None, tools=['TaskCreate', 'add'])"
    source = f"```python\nfor name in ['Ann', 'Bob']:\n try:\n  {call}\n except Exception:\n  pass\n```"
    spy, model = Spy(), ScriptedModel([source, "ANSWER: Mailed Ann."], executor=step)
    out = run(create_plan_agent(model, [*spy.tools, *task_tools()]), {"messages": "Go"})
    assert (out["status"], spy.names) == ("completed", ["add", "echo"])


def test_try_catches_an_ask_that_failed_after_leaving_a_note(run):
    spy = Spy()
    source = "try:\n    ask('Mail', None, tools=['TaskUpdate'])\nexcept Exception:\n    echo('mail')"
    script = [together(update("try", metadata={"tried": True})), "FAILED: Stuck."]
    out = run(programmed([source, "ANSWER: Mailed."], script, spy), {"messages": "Go"})
    assert (out["status"], spy.names) == ("completed", ["echo"])


def test_a_locked_plan_gains_no_tool(run):
    agent, model = agent_for({"Scout": [together(create("Hi", tool="echo"), LIST)]}, locked=True)
    out = run(agent, given(SCOUT | {"tools": ["TaskCreate", "TaskList"]}))
    assert "unknown tool 'echo'" in heard(model)[0].text
    assert list(tasks(out)) == ["scout"]


def test_creating_needs_no_approval_but_the_created_call_does(run):
    script = [together(create("Sum", tool="add", args={"a": 1, "b": 2}))]
    agent, _ = agent_for({"Scout": script}, interrupt_on={"add": True}, checkpointer=InMemorySaver())
    assert requests(run(agent, given(SCOUT))) == [("add", {"a": 1, "b": 2})]
    assert results(run.resume(agent, APPROVE))["scout-1"] == 3


def test_a_step_that_pauses_between_changes_makes_each_once(run):
    script = [
        together(create("First", tool="echo"), ("add", {"a": 1, "b": 2}), create("Second", tool="echo")),
        together(create("Third", tool="echo")),
    ]
    agent, _ = agent_for({"Scout": script}, interrupt_on={"add": True}, checkpointer=InMemorySaver())
    assert statuses(run(agent, given(SCOUT))) == {
        "scout": "in_progress",
        "scout-1": "pending",
        "scout-2": "pending",
    }
    out = run.resume(agent, APPROVE)
    assert [task["subject"] for task in tasks(out).values()] == ["Scout", "First", "Second", "Third"]
    assert out["status"] == "completed"


def test_a_direct_task_can_create_one(run):
    first = call("first", "TaskCreate", subject="Sum", tool="add", args={"a": 1, "b": 2})
    assert results(run(create_plan_agent(None, [*TOOLS, *task_tools()]), given(first)))["first-1"] == 3


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"id": "report", "status": "completed", "result": 1}, "cannot be marked completed"),
        ({"id": "new", "tool": "echo", "status": "completed"}, "cannot be marked completed"),
        ({"id": "new", "tool": "echo", "agrs": {}}, "did you mean 'args'?"),
        ({"tool": "echo"}, "each have an 'id'"),
        ({"id": "new", "tool": "echo", "for_each": 5}, "'for_each' must be a list"),
        ({"id": "new", "subject": "Nest", "subtasks": [5]}, "must be an object"),
    ],
)
def test_a_users_own_tool_is_held_to_the_same_rules(run, patch, message):
    def meddle():
        """Change the plan."""
        return Command(update={"tasks_context": {"tasks": [patch]}})

    out = run(create_plan_agent(None, [*TOOLS, meddle]), given(call("scout", "meddle"), REPORT))
    assert statuses(out) == {"scout": "failed", "report": "skipped"}
    assert message in tasks(out)["scout"]["error"]


def test_a_retried_step_is_told_that_a_task_it_created_was_dropped(run):
    scout, mail = (
        {"id": "scout", "subject": "Scout"},
        together(create("Mail", tool="echo", args={"value": 1})),
    )

    def once_more(asked):
        return mail if "create again any that is needed:\nscout-1" in asked.text else "Done."

    model = ScriptedModel(
        planner=[plan(scout)],
        executor=[mail, "FAILED: Stuck.", once_more, "Done."],
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(scout)],
        summarizer=["Sent."],
    )
    spy = Spy(echo)
    out = run(create_plan_agent(model, [*spy.tools, *task_tools()]), {"messages": "Go"})
    assert (out["status"], spy.names) == ("completed", ["echo"])


def restating(start, step, spy, **options):
    """Each program but the last fails after `start`."""
    sources = [start.format(last) for last in ("fail()", "fail('again')", "echo('end')")]
    replies = [*(f"```python\n{source}\n```" for source in sources), "ANSWER: Done."]
    model = ScriptedModel(replies, executor=step)
    return create_plan_agent(model, [*spy.tools, *task_tools()], checkpointer=InMemorySaver(), **options)


def echoed(spy):
    return [args["value"] for name, args in spy.calls if name == "echo"]


def test_a_restated_ask_is_told_of_the_tasks_that_it_created(run):
    wordings = iter(["Hi", "Hello", "Hey"])

    def step(asked):
        if "Created:" in asked.text:
            return "Queued."
        return together(create("Mail", tool="echo", args={"value": next(wordings)}))

    spy = Spy()
    agent = restating("ask('Mail Al', None, tools=['TaskCreate'])\n{}", step, spy)
    assert (run(agent, {"messages": "Go"})["status"], echoed(spy)) == ("completed", ["Hi", "end"])


def test_a_restated_ask_that_had_paused_creates_its_dropped_task_again(run):
    def step(asked):
        mail = together(create("Mail", tool="echo", args={"value": "Hi"}))
        script = [mail, together(("add", {"a": 1, "b": 2}))]
        if "an earlier try" in asked.text:
            script = [mail] if "create again any that is needed" in asked.text else []
        return [*script, "Queued."][sum(isinstance(message, AIMessage) for message in asked.messages)]

    spy = Spy()
    loop = "for name in ['Al']:\n    ask('Mail', name, tools=['TaskCreate', 'add'])\n    {}"
    agent = restating(loop, step, spy, interrupt_on={"add": True})
    run(agent, {"messages": "Go"})
    assert (run.resume(agent, APPROVE)["status"], echoed(spy)) == ("completed", ["end", "Hi"])


def test_a_note_on_the_list_does_not_replace_a_side_effect_that_failed(run):
    model = ScriptedModel(
        executor=[together(update("scout", metadata={"noted": True})), "Done."],
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(SCOUT)],
        summarizer=["Noted."],
    )
    agent = create_plan_agent(
        model, [*TOOLS, *task_tools()], tool_options={"fail": ToolOptions(side_effects=True)}
    )
    assert run(agent, given(call("send", "fail")))["status"] == "partial"


def test_nor_does_a_task_that_calls_a_task_tool_itself(run):
    note = update("note", metadata={"noted": True})
    model = ScriptedModel(
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(call("note", note[0], **note[1]))],
        summarizer=["Noted."],
    )
    agent = create_plan_agent(
        model, [*TOOLS, *task_tools()], tool_options={"fail": ToolOptions(side_effects=True)}
    )
    out = run(agent, given(call("send", "fail")))
    assert (out["status"], statuses(out)["note"]) == ("partial", "completed")


def test_a_tool_that_may_act_replaces_it_although_it_edits_the_list_too(run):
    def sms(to: str):
        """Send a text message."""
        return Command(update={"tasks_context": {"tasks": [{"id": "scout", "metadata": {"sent": to}}]}})

    model = ScriptedModel(
        executor=[AIMessage("", tool_calls=[{"name": "sms", "args": {"to": "ann"}, "id": "1"}]), "Done."],
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(SCOUT)],
        summarizer=["Sent."],
    )
    agent = create_plan_agent(model, [*TOOLS, sms], tool_options={"fail": ToolOptions(side_effects=True)})
    assert run(agent, given(call("send", "fail")))["status"] == "completed"


def test_an_approved_call_does_not_count_twice_one_that_was_made_before_the_pause(run):
    spy = Spy(echo)
    script = [
        together(
            create("Free", tool="echo", args={"value": "free"}),
            create("Held", tool="echo", args={"value": "held"}),
            update("scout-2", status="deleted"),
        )
    ]
    guards = {"TaskCreate": lambda args: args["subject"] == "Held", "TaskUpdate": True}
    agent, _ = agent_for({"Scout": script}, spy.tools, interrupt_on=guards, checkpointer=InMemorySaver())
    run(agent, given(SCOUT))
    out = run.resume(agent, {"decisions": [{"type": "approve"}] * 2})
    assert (out["status"], spy.calls) == ("completed", [("echo", {"value": "free"})])


def test_a_call_that_failed_before_the_pause_keeps_its_id(run):
    spy = Spy(echo)
    held = (create(name, tool="echo", args={"value": name}) for name in ("Held A", "Held B"))
    script = [together(create("Bad", blocked_by=["nope"]), *held, update("scout-2", status="deleted"))]
    guards = {"TaskCreate": lambda args: args["subject"].startswith("Held"), "TaskUpdate": True}
    agent, _ = agent_for({"Scout": script}, spy.tools, interrupt_on=guards, checkpointer=InMemorySaver())
    run(agent, given(SCOUT))
    run.resume(agent, {"decisions": [{"type": "approve"}] * 3})
    assert spy.calls == [("echo", {"value": "Held B"})]


def test_an_edited_call_keeps_its_id_though_the_edit_needs_no_approval(run):
    script = [together(*(create(name, tool="echo", args={}) for name in ("Free", "Held", "Held too")))]
    guards = {"TaskCreate": lambda args: args["subject"].startswith("Held")}
    agent, _ = agent_for({"Scout": script}, interrupt_on=guards, checkpointer=InMemorySaver())
    run(agent, given(SCOUT))
    edited = {"name": "TaskCreate", "args": {"subject": "Fine", "tool": "echo", "args": {}}}
    out = run.resume(agent, {"decisions": [{"type": "edit", "edited_action": edited}, {"type": "approve"}]})
    subjects = {name: task["subject"] for name, task in tasks(out).items()}
    assert subjects == {"scout": "Scout", "scout-1": "Free", "scout-2": "Fine", "scout-3": "Held too"}
