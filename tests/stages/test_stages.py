"""One call reviews and goes on: stages, revisions, the four replies, and their limits. The model is scripted."""

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from planloom import ConfigurationError, Limits, create_plan_agent, redo
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, nodes, program, scripted
from tests.support.harness import (
    GO_ON,
    REVISE,
    SATISFIED,
    THREAD,
    TOOLS,
    Spy,
    add,
    answer,
    call,
    echo,
    ending,
    given,
    plan,
    statuses,
)

LOOK = program("total = add(1, 2)", "print(total)")
WHOLE = program("total = add(1, 2)", 'answer(f"It is {total:g}.")')
BROKEN = program("total = add(1, 2)", "half = divide(total, 0)", 'answer(f"{half}")')


def test_a_program_that_answers_costs_one_model_call(run):
    agent, model, _ = scripted(WHOLE)
    out = run(agent, GOAL)
    assert (answer(out), *ending(out), nodes(model)) == ("It is 3.", "completed", None, ["planner"])


@pytest.mark.parametrize("review", ["auto", "end", "each", "failures"])
def test_a_stage_uses_earlier_variables_and_no_revision(run, review):
    agent, model, spy = scripted(LOOK, program("print(multiply(total, 2))"), "ANSWER: Six.", review=review)
    out = run(agent, GOAL)
    assert (answer(out), out["status"], out["revisions"]) == ("Six.", "completed", 0)
    assert (nodes(model), spy.calls[1:]) == (
        ["planner", "reviewer", "reviewer"],
        [("multiply", {"a": 3, "b": 2})],
    )


def test_a_review_of_each_wave_sees_what_a_stage_printed_and_the_next_polls_afresh(run):
    states = iter(["queued", "queued", "running", "running", "done"])

    def status() -> str:
        return next(states)

    poll = program("state = status()", "print(state.upper())")
    agent, model, spy = scripted(*[poll] * 5, "ANSWER: Done.", functions=[status], review="each")
    out = run(agent, GOAL)
    assert (*ending(out), out["revisions"], len(spy.calls)) == ("completed", None, 0, 5)
    assert "DONE" in model.calls[-1].messages[-1].text


@pytest.mark.parametrize("before", [[], [LOOK]])
@pytest.mark.parametrize(
    ("reply", "statuses_"),
    [
        ("ANSWER: Words ${x}.", ("completed", "completed")),
        ("**ANSWER:** Words ${x}.", ("completed", "completed")),
        ("QUESTION: Words ${x}.", ("needs_input", "needs_input")),
        ("UNABLE: Words ${x}.", ("failed", "partial")),
    ],
)
def test_words_end_the_turn_with_no_further_call(run, before, reply, statuses_):
    agent, model, _ = scripted(*before, reply)
    out = run(agent, GOAL)
    assert (answer(out), out["status"]) == ("Words ${x}.", statuses_[len(before)])
    model.assert_finished()


@pytest.mark.parametrize("review", ["auto", "failures"])
@pytest.mark.parametrize(
    ("marker", "status"), [("UNABLE", "partial"), ("QUESTION", "needs_input"), ("ANSWER", "completed")]
)
def test_a_marker_in_the_answer_of_a_program_is_reviewed(run, review, marker, status):
    words = f"{marker}: Too few."
    stops_early = program("if add(1, 2) < 5:", f"    answer({words!r})", "answer(str(multiply(2, 3)))")
    agent, model, _ = scripted(stops_early, words, review=review)
    out = run(agent, GOAL)
    assert (out["status"], answer(out)) == (status, "Too few.")
    assert f"has not been sent:\n{words}" in model.calls[-1].text


def test_an_answer_may_hold_code_and_a_program_may_hold_a_fence(run):
    agent, _, spy = scripted(f"ANSWER: Write this:\n{WHOLE}")
    assert (answer(run(agent, GOAL)), spy.calls) == (f"Write this:\n{WHOLE}", [])
    agent, _, _ = scripted(program('answer("""Run:', "```", "ls", "```", '""")') + "\nANSWER: imagined")
    assert answer(run(agent, GOAL)).strip() == "Run:\n```\nls\n```"


@pytest.mark.parametrize("shown", [WHOLE, '{"tasks": [{"id": "t", "tool": "echo", "args": {"value": 1}}]}'])
@pytest.mark.parametrize(
    "words",
    [
        "**QUESTION: Shall I run this?**",
        "**UNABLE: I may not.** You can run:",
        "**Answer:** This would do it:",
        "`ANSWER:` This would do it:",
        "No tool is needed. ANSWER: Use this:",
        "QUESTION : Dois-je lancer ceci ?",
        "It takes {a, b}.\nQUESTION: Shall I run this?",
    ],
)
def test_a_plan_that_follows_a_marker_of_any_spelling_does_not_run(run, words, shown):
    agent, _, spy = scripted(f"{words}\n{shown}", "QUESTION: Shall I?")
    assert (run(agent, GOAL)["status"], spy.calls) == ("needs_input", [])


@pytest.mark.parametrize("shown", [WHOLE, '{"tasks": [{"id": "t", "tool": "echo", "args": {"value": 1}}]}'])
@pytest.mark.parametrize(
    "words", ["QUESTION: Shall I run this?", "That is all. **UNABLE:** I may not.", "## QUESTION\nShall I?"]
)
def test_nor_does_one_that_the_model_goes_on_to_ask_about_or_give_up(run, words, shown):
    agent, _, spy = scripted(f"{shown}\n{words}", "QUESTION: Shall I?")
    assert (run(agent, GOAL)["status"], spy.calls) == ("needs_input", [])


@pytest.mark.parametrize("reply", ["ANSWER: All done!", program('answer("All done!")')])
def test_no_reply_makes_a_failed_task_a_success(run, reply):
    agent, _, _ = scripted(BROKEN, reply, "ANSWER: All done!")
    out = run(agent, GOAL)
    assert (*ending(out), statuses(out)["half"]) == ("partial", "task_failed", "failed")
    assert "half" in answer(out) and "ZeroDivisionError" not in answer(out)


def test_a_program_that_follows_a_failure_is_a_revision(run):
    agent, model, spy = scripted(BROKEN, program("total = add(1, 2)", 'answer(f"{divide(total, 2)}")'))
    out = run(agent, GOAL)
    assert (answer(out), out["status"], out["revisions"]) == ("1.5", "completed", 1)
    assert (spy.names, nodes(model)) == (["add", "divide", "divide"], ["planner", "reviewer"])
    assert "line 2" in out["tasks_context"]["revisions"][0]["reason"]


def test_a_failed_program_that_is_sent_again_ends_the_loop(run):
    agent, _, spy = scripted(BROKEN, BROKEN, "Sorry.", max_plan_revisions=9)
    assert (*ending(run(agent, GOAL)), spy.names) == ("partial", "no_progress", ["add", "divide"])


def test_a_faulty_program_is_sent_back_by_line_and_ends_the_run_if_it_comes_again(run):
    faulty = program("add(1, 2)", "import requests")
    agent, model, spy = scripted(faulty, faulty)
    assert (*ending(run(agent, GOAL)), spy.calls) == ("failed", "invalid_plan", [])
    assert "line 2" in model.calls[1].messages[-1].text


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nadd(1, 2)\n",
        AIMessage(program("add(1, 2)"), response_metadata={"finish_reason": "length"}),
        program("add(1, 2)") + "\nOr:\n" + program("add(3, 4)"),
        "I will add them.",
    ],
)
def test_a_reply_that_is_cut_off_or_unclear_runs_nothing(run, reply):
    agent, _, spy = scripted(reply, "ANSWER: Fine.")
    assert (answer(run(agent, GOAL)), spy.calls) == ("Fine.", [])


@pytest.mark.parametrize(
    ("options", "plans", "reason"),
    [
        ({"limits": Limits(max_stages=3)}, 3, "max_stages"),
        ({"max_plan_revisions": 0}, 1, "max_plan_revisions"),
    ],
)
def test_the_edges_hold_the_limit_on_stages(run, options, plans, reason):
    model, spy = ScriptedModel(planner=[LOOK], reviewer=lambda _: LOOK, summarizer=["Three."]), Spy()
    out = run(create_plan_agent(model, spy.tools, **options), GOAL)
    assert (*ending(out), len(spy.calls), out["revisions"]) == ("partial", reason, plans, 0)
    told = ["No further program can run" in made.text for made in model.calls if made.node == "reviewer"]
    assert told == [False] * (plans - 1) + [True]


def test_the_prompt_says_when_there_is_one_plan_or_a_lock(run):
    agent, model, _ = scripted(WHOLE, max_plan_revisions=0)
    run(agent, GOAL)
    assert "one program and no more" in model.calls[0].text
    agent, model, spy = scripted(LOOK, program("echo(1)"), "ANSWER: Three.", locked=True)
    run(agent, GOAL)
    assert ("fixes the tools" in model.calls[0].text, spy.names) == (True, ["add"])


@pytest.mark.parametrize(
    "lines",
    [
        ['echo("Error: no such user")'],
        ['echo({"error": "no such user"})'],
        ["""echo('{"error": true}')"""],
        ["try:", "    fail()", "except Exception:", "    pass"],
    ],
)
def test_a_programs_wording_is_dropped_when_something_is_amiss(run, lines):
    agent, model, _ = scripted(program(*lines, 'answer("Sent.")'), "ANSWER: It was not sent.")
    assert (answer(run(agent, GOAL)), nodes(model)) == ("It was not sent.", ["planner", "reviewer"])


@pytest.mark.parametrize(
    "reply",
    [
        ToolMessage("Error: over quota", artifact={}, tool_call_id="call"),
        Command(update={"messages": [ToolMessage("Error: over quota", tool_call_id="call")], "tries": 1}),
    ],
    ids=["artifact", "command"],
)
def test_a_programs_wording_is_dropped_for_an_error_beside_the_data(run, reply):
    def send():
        return reply

    model = ScriptedModel([program("send()", 'answer("Sent.")'), "ANSWER: It was not sent."])
    assert answer(run(create_plan_agent(model, [send]), GOAL)) == "It was not sent."
    assert "over quota" in model.calls[-1].text


@pytest.mark.parametrize("reads_on", [True, False])
@pytest.mark.parametrize("line", ["n = ask('Count', rows, returns=int)", "[ask('Count', r) for r in [rows]]"])
def test_it_is_dropped_for_a_step_that_saw_only_a_part_of_its_data(run, line, reads_on):
    written = program("rows = 'row. ' * 6000", line, 'answer("Counted.")')
    reading = [tool_call("read_on", name="r1", start=24_000)] * reads_on
    model = ScriptedModel([written, *reading, "7", "ANSWER: Looked."])
    assert answer(run(create_plan_agent(model), GOAL)) == ("Counted." if reads_on else "Looked.")
    assert ("was shown only" in model.calls[-1].messages[-1].text) != reads_on


def test_it_is_dropped_for_a_step_that_gives_up_after_a_preamble(run):
    gives_up = "I cannot find that order.\n\nFAILED: no such order"
    model = ScriptedModel([program("ask('Refund it')", 'answer("Refunded.")'), gives_up, "UNABLE: No order."])
    assert run(create_plan_agent(model), GOAL)["status"] == "partial"


@pytest.mark.parametrize(
    ("returns", "reply"),
    [
        ("str", '"FAILED: no such order"'),
        ("str", "`FAILED: no such order`"),
        ("list[str]", '["FAILED: no such order"]'),
        ("{'id': str}", '{"id": "FAILED: no such order"}'),
    ],
)
def test_it_is_dropped_for_a_step_that_gives_up_in_quotes(run, returns, reply):
    written = program(f"ask('Find the order', returns={returns})", 'answer("Found.")')
    model = ScriptedModel([written, reply, "UNABLE: No order."])
    assert run(create_plan_agent(model), GOAL)["status"] == "partial"


@pytest.mark.parametrize(
    "unmade",
    [
        tool_call("add", c=1),
        AIMessage("", invalid_tool_calls=[{"name": "add", "args": "{a:", "id": "1", "error": None}]),
        tool_call("add", a=1, b=1).model_copy(update={"response_metadata": {"finish_reason": "length"}}),
        tool_call("sum", a=1, b=1),
    ],
    ids=["wrong arguments", "broken JSON", "cut off", "made-up name"],
)
def test_and_for_a_steps_call_that_never_reached_its_tool(run, unmade):
    written = program("ask('Look, then add', tools=[echo, add])", 'answer("Added.")')
    model = ScriptedModel(
        [written, tool_call("echo", value=1), unmade, "It did not work.", "UNABLE: No sum."]
    )
    assert run(create_plan_agent(model, [echo, add]), GOAL)["status"] == "partial"


def test_and_for_one_under_a_wrong_name_in_a_step_with_an_output(run):
    written = program("ask('Look, then add', returns=int, tools=[echo, add])", 'answer("Added.")')
    calls = tool_call("echo", value=1), tool_call("plus", a=1, b=1)
    model = ScriptedModel([written, *calls, "0", "UNABLE: No sum."])
    assert run(create_plan_agent(model, [echo, add]), GOAL)["status"] == "partial"


def test_an_edited_call_is_reviewed(run):
    agent, _, _ = scripted(WHOLE, "ANSWER: Edited.", interrupt_on={"add": True}, checkpointer=InMemorySaver())
    run(agent, GOAL)
    edit = {"type": "edit", "edited_action": {"name": "add", "args": {"a": 5, "b": 5}}}
    assert answer(run.resume(agent, {"decisions": [edit]})) == "Edited."


@pytest.mark.parametrize("options", [{"review": "end"}, {"prompts": {"reviewer": "Be strict."}}])
def test_an_explicit_review_always_looks_and_may_keep_the_programs_answer(run, options):
    agent, model, _ = scripted(WHOLE, SATISFIED, **options)
    assert (answer(run(agent, GOAL)), nodes(model)) == ("It is 3.", ["planner", "reviewer"])


def test_a_json_verdict_leaves_the_next_call_to_its_node(run):
    agent, model, _ = scripted(LOOK, REVISE, program("print(add(total, 1))"), SATISFIED, "Four.")
    out = run(agent, GOAL)
    assert (answer(out), out["status"], out["revisions"]) == ("Four.", "completed", 1)
    assert nodes(model) == ["planner", "reviewer", "replanner", "reviewer", "summarizer"]


def test_a_node_with_its_own_model_prompt_or_format_makes_its_own_call(run):
    class Total(BaseModel):
        total: int

    own = ScriptedModel([program("print(add(total, 10))")])
    agent, _, spy = scripted(LOOK, program("echo(0)"), "ANSWER: 13", models={"replanner": own})
    out = run(agent, GOAL)
    assert (spy.names, out["revisions"], answer(out)) == (["add", "add"], 0, "13")
    agent, model, _ = scripted(LOOK, "ANSWER: Three.", "Trois.", prompts={"summarizer": "In French."})
    assert answer(run(agent, GOAL)) == "Trois."
    assert "Three." in model.calls[-1].text
    agent, _, _ = scripted(WHOLE, {"total": 3}, response_format=Total)
    assert dict(run(agent, GOAL)["structured_response"]) == {"total": 3}


@pytest.mark.parametrize("plan_format", ["program", "json"])
def test_either_format_is_read_and_each_can_follow_the_other(run, plan_format):
    replies = (
        plan(call("first", "add", a=1, b=1)),
        program("second = add(first, 1)"),
        plan(call("third", "add", a="${second}", b=1)),
    )
    agent, model, spy = scripted(*replies, "ANSWER: Four.", plan_format=plan_format)
    out = run(agent, GOAL)
    assert (out["status"], out["revisions"], spy.calls[-1]) == ("completed", 0, ("add", {"a": 3, "b": 1}))
    assert ("```python" in model.calls[0].text) == (plan_format == "program")


def test_a_native_method_cannot_ask_for_programs():
    with pytest.raises(ConfigurationError, match="asks for JSON"):
        create_plan_agent(None, TOOLS, plan_format="program", structured_output="json_mode")


def test_every_stage_is_approved(run):
    agent, _, spy = scripted(
        LOOK, program("echo(total)"), "ANSWER: Done.", approve_plan=True, checkpointer=InMemorySaver()
    )
    run(agent, GOAL)
    assert "__interrupt__" in run.resume(agent, True) and spy.names == ["add"]
    assert (answer(run.resume(agent, True)), spy.names) == ("Done.", ["add", "echo"])


def test_a_follow_up_uses_an_earlier_turns_variables_and_redo_words_the_answer_anew(run):
    agent, model, spy = scripted(
        WHOLE, program("twice = multiply(total, 2)", 'answer(f"{twice:g}")'), checkpointer=InMemorySaver()
    )
    run(agent, GOAL)
    assert answer(run(agent, {"messages": "Double it"})) == "6"
    assert "total = add(a=1, b=2) -> 3" in model.calls[1].text
    assert (answer(redo(agent, THREAD, "twice")), spy.names) == ("6", ["add", "multiply", "multiply"])


@pytest.mark.parametrize("limit", [0, 2])
def test_what_waited_for_a_faulted_result_never_runs_on_it(run, limit):
    source, user = (
        call("who", "echo", value="wrong") | {"review": True},
        call("send", "multiply", a="${who}", b=1),
    )
    model, spy = (
        ScriptedModel(
            reviewer=lambda _: REVISE,
            replanner=lambda _: plan(user, call("more", "add", a=1, b=1)),
            summarizer=["No."],
        ),
        Spy(),
    )
    out = run(create_plan_agent(model, spy.tools, max_plan_revisions=limit), given(source, user))
    assert (out["status"], statuses(out)["send"]) == ("partial", "skipped")
    assert "multiply" not in spy.names and "review found fault" in out["tasks_context"]["tasks"][1]["error"]


def test_it_runs_on_the_result_that_replaces_the_faulted_one(run):
    source, user = call("who", "echo", value=0) | {"review": True}, call("send", "multiply", a="${who}", b=1)
    agent, _, spy = scripted(REVISE, plan(source | {"args": {"value": 7}}, user), GO_ON, "ANSWER: Sent.")
    assert (run(agent, given(source, user))["status"], spy.calls[-1]) == (
        "completed",
        ("multiply", {"a": 7, "b": 1}),
    )


def test_giving_up_in_mid_run_runs_nothing_more(run):
    agent, _, spy = scripted("UNABLE: Wrong person.")
    out = run(
        agent,
        given(
            call("who", "echo") | {"review": True}, call("send", "add", a=1, b=1) | {"blocked_by": ["who"]}
        ),
    )
    assert (*ending(out), spy.names) == ("partial", "review_unsatisfied", ["echo"])


@pytest.mark.parametrize(
    ("slip", "status"),
    [
        (['answer(f"{total.value}")'], "completed"),
        (['answer(total["value"])'], "completed"),
        (["if total:", '    answer(f"{total.value}")', "add(5, 5)"], "completed"),
        (['answer(f"{add(total.value, 1)}")'], "partial"),
        (["value = total.value", "answer(value)"], "partial"),
        (["print(total['value'])"], "completed"),
        (["print(total.value + 1)", "answer(total)"], "completed"),
        (["print(total['value'])", "add(5, 5)"], "partial"),
    ],
)
def test_a_models_own_words_replace_an_answer_that_failed_and_no_other_work(run, slip, status):
    agent, _, spy = scripted(program("total = add(1, 2)", *slip), "ANSWER: Three.")
    out = run(agent, GOAL)
    assert (out["status"], spy.names, answer(out) == "Three.") == (status, ["add"], status == "completed")


def test_a_programs_answer_is_held_back_if_a_person_replied_in_place_of_a_tool(run):
    agent, _, spy = scripted(
        program('echo("a")', 'answer("Sent.")'),
        "ANSWER: It was not sent.",
        checkpointer=InMemorySaver(),
        interrupt_on={"echo": {"allowed_decisions": ["approve", "respond"]}},
    )
    run(agent, GOAL)
    out = run.resume(agent, {"decisions": [{"type": "respond", "message": "Not today."}]})
    assert (answer(out), spy.calls) == ("It was not sent.", [])


@pytest.mark.parametrize(
    ("reply", "sent"),
    [
        (program("echo(1)", "# Drop the closing ```", "echo(2)"), [1, 2]),
        (program("echo(1)  # It's the first", 'echo(\'"""\')'), [1, '"""']),
        ("```python\necho(1)  # The last```", [1]),
        (program('echo("""-a', " ", "```", '+b""")'), ["-a\n \n```\n+b"]),
    ],
)
def test_a_program_is_read_whole_and_as_written(run, reply, sent):
    agent, _, spy = scripted(reply, "ANSWER: Done.")
    run(agent, GOAL)
    assert [args["value"] for _, args in spy.calls] == sent


SENDS = call("send", "echo", value="a")
RESPOND = {"decisions": [{"type": "respond", "message": "Not today."}]}


def guarded(model):
    guard = {"echo": {"allowed_decisions": ["approve", "respond"]}}
    spy = Spy()
    tools = [tool.model_copy(update={"metadata": {"side_effects": True}}) for tool in spy.tools]
    return create_plan_agent(model, tools, checkpointer=InMemorySaver(), interrupt_on=guard), spy


@pytest.mark.parametrize("written", [plan(SENDS, answer="Sent."), {"program": 'echo("a")\nanswer("Sent.")'}])
@pytest.mark.parametrize(("decision", "said"), [(RESPOND, "Not today."), ("yes", "Sent.")])
def test_with_no_model_a_plans_wording_is_sent_only_if_its_tool_ran(run, written, decision, said):
    agent, _ = guarded(None)
    run(agent, {"tasks_context": written})
    text = answer(run.resume(agent, decision))
    assert said in text and ("Sent." in text) == (said == "Sent.")


def test_a_response_inside_a_model_step_drops_the_plans_wording(run):
    steps = [tool_call("echo", value="a"), "Left to you."]
    agent, spy = guarded(ScriptedModel(executor=steps, reviewer=[SATISFIED], summarizer=["Not sent."]))
    run(agent, given({"id": "send", "description": "Send it"}, answer="Sent."))
    assert (answer(run.resume(agent, RESPOND)), spy.calls) == ("Not sent.", [])


@pytest.mark.parametrize(
    "replies",
    [
        [plan(SENDS, answer="Sent."), plan(SENDS, call("t", "add", a=1, b=2), answer="Sent it."), SATISFIED],
        [program('echo("a")', f"divide(1, {by})", 'answer("Sent.")') for by in (0, 1)],
    ],
)
def test_a_later_plan_does_not_claim_a_call_that_a_person_answered(run, replies):
    agent, spy = guarded(ScriptedModel([*replies, "ANSWER: Not sent."]))
    run(agent, GOAL)
    assert answer(run.resume(agent, RESPOND)) == "Not sent."
    assert "echo" not in spy.names


MORE = program('echo({"to": "Ann"})', 'answer("Sent.")')


def summarized_by(*replies, **options):
    return scripted(LOOK, "ANSWER: Three.", models={"summarizer": ScriptedModel(replies)}, **options)[0]


@pytest.mark.parametrize("response_format", [None, {"type": "object"}])
@pytest.mark.parametrize(
    "reply", [MORE, f"One more step.\n{MORE}", program('answer("Sent.")'), program('print(f"{echo(1)}")')]
)
def test_a_summarizers_program_is_no_answer(run, reply, response_format):
    out = run(summarized_by(*[reply] * 3, response_format=response_format), GOAL)
    assert ending(out) == ("partial", "invalid_response")
    assert answer(out).startswith("Three.") and "Sent" not in answer(out)
    assert out.get("structured_response") is None


@pytest.mark.parametrize(
    "reply",
    [
        '{"thought": "Send it.", "tasks": [{"id": "t", "tool": "echo", "args": {"value": 1}}]}',
        'Next:\n```json\n[{"id": "t", "subtasks": [{"id": "u", "tool": "echo"}]}]\n```',
        '{"program": "echo(1)"}',
        "```\nfor name in names:\n    echo(name)\n```",
        "```tool_code\nprint(echo(1))\n```",
        "```\n[echo(name) for name in names]\n```",
        'I will send it.\nsent = echo(\n    {"to": "Ann"}\n)\nThen I am done.',
    ],
)
def test_a_summarizers_json_plan_or_untagged_program_is_no_answer(run, reply):
    out = run(summarized_by(*[reply] * 3), GOAL)
    assert ending(out) == ("partial", "invalid_response")
    assert answer(out).startswith("Three.")


def test_a_response_format_may_ask_for_a_plan(run):
    reply = '{"tasks": [{"tool": "echo"}]}'
    out = run(summarized_by(reply, response_format={"type": "object"}), GOAL)
    assert out["structured_response"] == {"tasks": [{"tool": "echo"}]}


def test_a_summarizers_program_is_sent_back_and_never_streamed(run):
    heard = run.stream(summarized_by(MORE, "It is three."), GOAL, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in heard) == "It is three."


@pytest.mark.parametrize(
    "reply",
    [
        f"Run `this`:\n{program('print(1 + 2)')}\nIt gives `3`",
        program("def add(a, b):", "    return a + b", "add(1, 2)"),
        program("# add(a, b) would do the same", "print('answer(s):', 1 + 2)"),
        f"ANSWER: {MORE}",
        "add(1, 2) gave 3 (as expected)",
        "Calls made:\n- add(1, 2)",
        "```js\nadd(1, 2);\n```",
        "```\ndef add(a, b):\n    return a + b\nadd(1, 2)\n```",
        '{"answer": 3}',
        '{"tasks": [{"title": "Paint the door", "tool": "brush"}]}',
        '[{"tool": "add", "args": {"a": 1, "b": 2}, "result": 3}]',
        '[{"tool": "add", "sum": 3}]',
    ],
)
def test_a_summarizers_answer_may_show_code(run, reply):
    agent = summarized_by(reply, checkpointer=InMemorySaver())
    heard = "".join(chunk.text for chunk, _ in run.stream(agent, GOAL, stream_mode="messages"))
    out = agent.get_state(THREAD).values
    assert (out["status"], answer(out), heard) == ("completed", reply.removeprefix("ANSWER: "), answer(out))


def test_an_answer_does_not_take_the_id_of_a_longer_try_that_was_streamed(run):
    agent = summarized_by(
        f"It is three. I will send it.\n{MORE}", "It is three.", checkpointer=InMemorySaver()
    )
    heard = run.stream(agent, GOAL, stream_mode="messages")
    last = agent.get_state(THREAD).values["messages"][-1]
    assert "".join(chunk.text for chunk, _ in heard if chunk.id == last.id) == last.text == "It is three."


class Findings(BaseModel):
    late: list[int] = []


@pytest.mark.parametrize("form", [Findings, Findings.model_json_schema()], ids=["class", "schema"])
@pytest.mark.parametrize(
    "first",
    [
        {"Findings": {"late": [3]}},
        {"type": "object", "properties": {"late": [3]}},
        {"name": "response", "arguments": {"late": [3]}},
        {"error": "I cannot tell"},
    ],
)
def test_an_object_with_none_of_the_fields_is_not_an_empty_response(run, form, first):
    model = ScriptedModel([program('answer("3 is late.")'), first, {"late": [3]}])
    assert run(create_plan_agent(model, response_format=form), GOAL)["structured_response"] == {"late": [3]}


def test_an_empty_object_is_one(run):
    model = ScriptedModel([program('answer("None is late.")'), {}])
    out = run(create_plan_agent(model, response_format=Findings), GOAL)
    assert out["structured_response"] == {"late": []}


@pytest.mark.parametrize("others", [True, {}])
def test_and_so_is_any_object_where_the_schema_takes_other_fields(run, others):
    form = Findings.model_json_schema() | {"additionalProperties": others}
    model = ScriptedModel([program('answer("3 is early.")'), {"early": [3]}])
    assert run(create_plan_agent(model, response_format=form), GOAL)["structured_response"] == {"early": [3]}
