"""The prompts of a turn, and the words that reach a person. The model is scripted."""

import datetime
import itertools
import json
import re
import typing
from zoneinfo import ZoneInfo

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ConfigurationError, Limits, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import SATISFIED, THREAD, TOOLS, answer, call, given, plan, tasks

NOON = datetime.datetime(2031, 7, 1, 12, 30, tzinfo=ZoneInfo("Asia/Tokyo"))
PICTURE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
FORMATS = pytest.mark.parametrize("plan_format", ["program", "json"])


def page(number: int, size: int = 30_000) -> str:
    return f"start{number}x " + "word " * (size // 5) + f"end{number}x"


def sees_the_picture(made):
    return any(block["type"] == "image" for message in made.messages for block in message.content_blocks)


def test_each_prompt_of_a_turn_begins_with_the_last():
    replies = (
        program("print(add(1, 2))"),
        program("fail()", "echo(1)"),
        program("print(echo(2))"),
        SATISFIED,
        "Two.",
    )
    agent, model, _ = scripted(*replies, clock=lambda: NOON)
    agent.invoke(GOAL)
    for earlier, later in itertools.pairwise(model.calls):
        assert later.text.startswith(
            earlier.text.removesuffix("Reply with ANSWER: and the answer, or with the next program.")
        )
    assert "Tuesday 2031-07-01, 12:30 UTC+0900 (Asia/Tokyo)" in model.calls[0].messages[1].text


def test_after_a_failure_the_model_is_asked_first_for_a_correction():
    agent, model, _ = scripted(program("fail()"), program("print(echo(2))"), "ANSWER: Two.")
    agent.invoke(GOAL)
    asks_for_a_correction = ["corrected program" in made.messages[-1].text for made in model.calls]
    assert asks_for_a_correction == [False, True, False]


def test_the_system_message_is_the_same_for_every_request():
    times = itertools.count()
    agent, model, _ = scripted(
        "ANSWER: a", "ANSWER: b", clock=lambda: NOON + datetime.timedelta(days=next(times))
    )
    agent.invoke(GOAL)
    agent.invoke({"messages": "Something else", "inputs": {"city": "Lyon"}})
    assert model.calls[0].messages[0] == model.calls[1].messages[0]


def test_a_clock_without_a_zone_is_refused():
    with pytest.raises(ConfigurationError, match="time zone"):
        scripted("ANSWER: a", clock=datetime.datetime.now)[0].invoke(GOAL)


def test_the_example_in_the_prompt_runs():
    def find_city(name: str) -> dict:
        return {"lat": 45.8}

    def forecast(lat: float) -> str:
        return f"rain at {lat}"

    agent, model, _ = scripted(
        lambda made: re.search("```python\n.*?```", made.text, re.S)[0],
        "ANSWER: Rain.",
        functions=[find_city, forecast],
    )
    assert agent.invoke(GOAL)["status"] == "completed"
    assert 'forecast(lat=45.8) -> "rain at 45.8"' in model.calls[1].text


def test_the_second_example_in_the_prompt_runs():
    def find_shelf(name: str) -> dict:
        return {"id": 7}

    def list_loans(shelf_id: int) -> list[dict]:
        return [{"title": "Odes", "email": "a@example.org", "days": days} for days in (20, 40, 60)]

    def send_reminder(email: str, text: str) -> str:
        return "sent"

    def copy_it(made):
        return re.findall("```python\n.*?```", made.text, re.S)[1]

    agent, _, _ = scripted(copy_it, functions=[find_shelf, list_loans, send_reminder])
    assert answer(agent.invoke(GOAL)) == "I reminded 2 readers."


def test_what_happened_shows_nothing_twice_and_names_the_calls_left_out():
    lines = ["text = page(7, 500)", "if not text:", "    page(8)", "print(text, len(text))"]
    agent, model, _ = scripted(program(*lines), "ANSWER: Read.", functions=[page])
    agent.invoke(GOAL)
    happened = model.calls[1].messages[-1].text
    assert happened.count(page(7, 500)) == 1 and str(len(page(7, 500))) in happened
    assert re.search(r"page\(.*8.*NOT TAKEN", happened)


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        (["found = [add(n, 1) for n in [1, 5, 2]]", "print(max(found))"], 6),
        (["found = [page(n, 90) for n in [1, 5, 2]]", "print(max(found))"], page(5, 90)),
        (["found = [page(n, 90) for n in [1, 5]]", "print(found[::-1])"], [page(5, 90), page(1, 90)]),
        (["found = [page(n, 90) for n in [1, 5]]", "print([p for p in found if '5' in p])"], [page(5, 90)]),
        (["found = echo([])", "print([n for n in [1] if n > 1])"], []),
    ],
)
def test_a_printed_choice_among_results_is_shown(lines, shown):
    agent, model, _ = scripted(program(*lines), "ANSWER: Read.", functions=[*TOOLS, page])
    agent.invoke(GOAL)
    assert json.loads(re.search("line 2 printed -> (.*)", model.calls[1].messages[-1].text)[1]) == shown


def test_a_model_is_told_why_its_answer_was_held_and_what_a_failed_program_left():
    caught = program("try:", "    fail()", "except Exception:", "    pass", 'answer("Fine.")')
    broken = program("kept = add(1, 1)", "lost = [divide(1, n) for n in [1, 0]]")
    agent, model, _ = scripted(caught, broken, "UNABLE: No.")
    agent.invoke(GOAL)
    assert "answer was not sent" in model.calls[1].messages[-1].text
    happened = model.calls[2].messages[-1].text
    assert "Variables that it had set: kept." in happened and happened.count("FAILED") == 1


def test_a_model_is_told_of_a_limit_that_ended_a_loop():
    agent, model, _ = scripted(
        program("while True:", "    add(1, 1)"), "UNABLE: No.", limits=Limits(max_tasks=9)
    )
    agent.invoke(GOAL)
    assert "max_tasks=9" in model.calls[1].messages[-1].text


def test_json_text_is_shown_as_the_program_gets_it_and_a_repeated_result_once():
    class Alert(typing.TypedDict):
        host: str

    def alerts() -> list[Alert] | None:
        return json.dumps([{"host": "h" * 100}])

    agent, model, _ = scripted(program("alerts()", "again = alerts()"), "ANSWER: One.", functions=[alerts])
    agent.invoke(GOAL)
    assert model.calls[1].text.count(f'[{{"host":"{"h" * 100}"}}]') == 1
    plain = ScriptedModel(["ANSWER: None."])
    create_plan_agent(plain, [alerts]).invoke(GOAL)
    assert '"host":str' in plain.calls[0].text


@FORMATS
def test_a_used_result_is_shown_whole_while_it_fits(plan_format):
    orders = [
        {"id": number, "item": f"the {item} " + "x" * 80}
        for number, item in enumerate(["pen", "cap", "ink", "bag", "mug"])
    ]
    agent, model, _ = scripted(SATISFIED, ".", plan_format=plan_format)
    agent.invoke(given(call("orders", "echo", value=orders), call("first", "add", a="${orders[0].id}", b=1)))
    assert all(
        f'"the mug {"x" * 80}"}}]' in made.text and "add(a=0, b=1)" in made.text for made in model.calls
    )


@pytest.mark.parametrize(
    "first",
    [
        program("pages = [page(n) for n in range(30)]", "print(pages)"),
        program("print({n: page(n) for n in range(30)})"),
        plan(call("pages", "page", number="${item}") | {"for_each": list(range(30))}),
    ],
)
def test_over_budget_every_item_gets_a_labelled_share_and_the_output_says_so(first):
    agent, model, _ = scripted(
        first, "ANSWER: Read.", "ANSWER: Hi.", functions=[page], checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "t"}}
    out = agent.invoke(GOAL, config)
    shown = model.calls[1].messages[-1].text
    assert all(f'page(number={number}) -> "start{number}x word' in shown for number in range(30))
    assert len(shown) < 26_000 and "24,000 characters" in model.calls[0].text
    assert len(out["left_out"]) == 30 and all(500 < cut["shown"] < cut["size"] for cut in out["left_out"])
    assert agent.invoke({"messages": "Hello"}, config)["left_out"] == []


def test_a_model_can_read_on_in_a_cut_value_and_answer_with_it_as_it_stands():
    replies = program("text = page(1)", "print(text)"), program("print(text[-100:])"), program("answer(text)")
    agent, model, _ = scripted(*replies, functions=[page])
    assert answer(agent.invoke(GOAL)) == page(1)
    assert ["end1x" in made.text for made in model.calls] == [False, False, True]
    assert max(len(made.text) for made in model.calls) < 28_000


def test_a_step_is_told_which_call_gave_each_item():
    agent, model, _ = scripted("Report.", "ANSWER: Done.", functions=[page])
    pages = call("pages", "page", number="${item}") | {"for_each": list(range(30))}
    out = agent.invoke(given(pages, {"id": "report", "description": "Write up ${pages}", "tools": []}))
    assert all(f'page(number={number})":"start{number}x' in model.calls[0].text for number in range(30))
    assert "report" in [cut["task"] for cut in out["left_out"]]


@FORMATS
def test_the_record_shows_the_calls_inside_a_nested_plan_and_a_model_step(plan_format):
    model = ScriptedModel(
        executor=[tool_call("add", a=40, b=2), "Done."], reviewer=[SATISFIED], summarizer=["."]
    )
    nested = {"id": "group", "subtasks": [call("a", "echo", value=6), call("b", "multiply", a="${a}", b=7)]}
    create_plan_agent(model, TOOLS, plan_format=plan_format).invoke(
        given(nested, {"id": "step", "description": "Add"})
    )
    for made in model.calls[-2:]:
        assert "multiply(a=6, b=7) -> 42" in made.text and 'add({"a":40,"b":2})' in made.text


def test_the_conversation_has_a_budget_but_a_request_is_never_cut():
    request = "Please " + "really " * 500 + "book it."
    history = [HumanMessage("old " * 500), AIMessage("Noted."), HumanMessage(request)]
    limits = Limits(conversation_budget=300)
    agent, model, _ = scripted(
        "QUESTION: Say the day.",
        "QUESTION: And the hour.",
        "ANSWER: Booked.",
        limits=limits,
        checkpointer=InMemorySaver(),
    )
    for said in (history, "Monday", "Ten"):
        agent.invoke({"messages": said}, {"configurable": {"thread_id": "t"}})
    assert all(request in made.text and "old " * 100 not in made.text for made in model.calls)


def booked(what, result="ok"):
    """A call and its result, as a host that keeps the history hands them back."""
    made = {"name": "book", "args": {"what": what}, "id": what}
    return [AIMessage("", tool_calls=[made]), ToolMessage(result, tool_call_id=what)]


@pytest.mark.parametrize("result", ["ok", "word " * 30_000], ids=["short", "long"])
def test_calls_that_came_before_a_question_are_shown_with_its_reply(result):
    agent, model, _ = scripted("ANSWER: Booked.")
    calls = [*booked("flight", result), *booked("taxi", result)]
    agent.invoke({"messages": [HumanMessage("Book my trip"), *calls, AIMessage("Which hotel?"), "The Ritz"]})
    prompt = model.calls[0].messages[-1].text
    assert re.search(r"Book my trip\n.*'flight'.*\n.*'taxi'.*\n.*Which hotel", prompt)
    assert len(prompt) < Limits().conversation_budget


def test_calls_that_share_an_id_are_each_shown_with_their_own_result():
    agent, model, _ = scripted("ANSWER: Booked.")
    calls = [{"name": "book", "args": {"what": what}, "id": ""} for what in ("flight", "taxi")]
    results = [ToolMessage(text, tool_call_id="") for text in ("seat 4A", "at noon")]
    agent.invoke({"messages": ["Book my trip", AIMessage("", tool_calls=calls), *results]})
    assert re.search(r"'flight'.*seat 4A\n.*'taxi'.*at noon", model.calls[0].text)


def test_the_oldest_calls_before_a_question_make_way_for_the_budget():
    agent, model, _ = scripted("ANSWER: Booked.", limits=Limits(conversation_budget=2000))
    calls = [message for number in range(300) for message in booked(f"seat {number}", "word " * 50)]
    agent.invoke({"messages": [HumanMessage("Book my trip"), *calls, AIMessage("Which hotel?"), "The Ritz"]})
    prompt = model.calls[0].messages[-1].text
    assert re.search(r"Book my trip\n.*290 earlier calls are left out.*\n.*'seat 290'", prompt)
    assert "'seat 299'" in prompt and len(prompt) < 2200


def test_a_call_that_was_made_for_the_request_is_shown_after_it():
    agent, model, _ = scripted("ANSWER: Booked.", "ANSWER: Booked.")
    agent.invoke({"messages": ["Hello", "Book a taxi", *booked("taxi")]})
    agent.invoke({"messages": ["Hello", *booked("taxi"), "Book a taxi"]})
    assert ["Book a taxi\ntool: book(" in made.text for made in model.calls] == [True, False]


def test_older_turns_do_not_crowd_out_the_calls_of_the_last():
    look_ups = program(*(f"echo('look-up {number}')" for number in range(60)), "answer('Seen.')")
    replies = (
        look_ups,
        program("total = add(40, 2)", "print(total + 1)"),
        "QUESTION: And then?",
        "ANSWER: Done.",
    )
    agent, model, _ = scripted(*replies, checkpointer=InMemorySaver())
    for said in ("Look", "Add", "Stop"):
        agent.invoke({"messages": said}, THREAD)
    assert "(not shown: " in model.calls[-1].text and "add(a=40, b=2) -> 42" in model.calls[-1].text


@FORMATS
def test_what_let_the_planner_skip_a_look_up_reaches_the_model_that_answers(plan_format):
    replies = [plan(call("code", "echo", value="X-17"), answer="Noted."), SATISFIED]
    replies += [plan(call("other", "add", a=1, b=1)), SATISFIED, "X-17."]
    agent, model, _ = scripted(*replies, plan_format=plan_format, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    agent.invoke(GOAL, config)
    agent.invoke({"messages": "The code, and one more sum", "inputs": {"tier": "gold"}}, config)
    assert all("X-17" in made.text and "gold" in made.text for made in model.calls[2:])


@FORMATS
def test_pictures_reach_every_model_and_follow_ups(plan_format):
    replies = plan({"id": "read", "description": "Read it"}), "12", SATISFIED, "12", "ANSWER: May."
    agent, model, _ = scripted(*replies, plan_format=plan_format, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    agent.invoke({"messages": [HumanMessage([{"type": "text", "text": "Total?"}, PICTURE])]}, config)
    agent.invoke({"messages": "And the date?"}, config)
    assert [sees_the_picture(made) for made in model.calls] == [True] * 5


def test_a_tools_picture_reaches_the_reviewer_as_a_block():
    def screenshot():
        return [PICTURE]

    agent, model, _ = scripted(program("print(screenshot())"), "ANSWER: A cat.", functions=[screenshot])
    agent.invoke(GOAL)
    assert sees_the_picture(model.calls[1]) and "aGk=" not in model.calls[1].text


@pytest.mark.parametrize(
    ("notice", "expected"),
    [
        (None, "Sorry.\n\nThe run failed: not every task completed.\n- pay (fail) failed"),
        (lambda _: None, "Sorry."),
        (
            lambda it: f"Échec ({it.status}, {it.stop_reason}) : {it.failed[0]['id']}",
            "Sorry.\n\nÉchec (failed, task_failed) : pay",
        ),
    ],
)
def test_the_notice_quotes_no_error_and_can_be_reworded_or_dropped(run, notice, expected):
    verdict = {"satisfied": False, "needs_revision": False, "reason": "db-7 is down"}
    out = run(
        scripted(verdict, "Sorry.", notice=notice)[0], given(call("pay", "fail", message="db-7 is down"))
    )
    assert (answer(out), out["status"]) == (expected, "failed")
    assert "db-7" in out["tasks_context"]["tasks"][0]["error"]


def test_a_caught_failure_shows_where_a_loop_gets_one_line(run):
    loop = (
        "for n in range(20):",
        "    try:",
        "        divide(1, n - 19)",
        "    except Exception:",
        "        pass",
    )
    agent, model, _ = scripted(
        program(*loop, 'answer("All divided.")'),
        "ANSWER: All but one.",
        "ANSWER: The last.",
        limits=Limits(results_budget=2000),
        checkpointer=InMemorySaver(),
    )
    for request in (GOAL, {"messages": "Which one failed?"}):
        run(agent, request)
        assert "its completed calls (19)" in model.calls[-1].text
        assert "divide(a=1, b=0): " in model.calls[-1].text
        assert "division by zero" in model.calls[-1].text


@FORMATS
@pytest.mark.parametrize("nesting", ["for_each", "subtasks"])
def test_the_next_turn_sees_the_calls_of_a_nested_step_that_was_cancelled(run, nesting, plan_format):
    step = {"id": "step", "description": "Settle up", "tools": ["add", "echo"]}
    task = step | {"for_each": [1]} if nesting == "for_each" else {"id": "all", "subtasks": [step]}
    agent, model, _ = scripted(
        tool_call("add", a=1, b=2),
        tool_call("echo", value=3),
        "ANSWER: Stopped.",
        plan_format=plan_format,
        interrupt_on={"echo": True},
        checkpointer=InMemorySaver(),
    )
    assert "__interrupt__" in run(agent, given(task))
    run(agent, {"messages": "Go on"})
    assert "It had called add(" in model.calls[-1].text


@FORMATS
@pytest.mark.parametrize("is_refused", [True, False])
def test_the_next_turn_sees_what_an_unfinished_owner_had_called(run, plan_format, is_refused):
    clerk = create_agent(
        ScriptedModel([tool_call("add", a=1, b=2), tool_call("echo", value=3), "No."]), TOOLS
    )
    agent, model, _ = scripted(
        *(["It was refused."] if is_refused else []),
        "ANSWER: Stopped.",
        agents={"clerk": clerk},
        plan_format=plan_format,
        interrupt_on={"echo": True},
        checkpointer=InMemorySaver(),
    )
    run(agent, given({"id": "settle", "description": "Settle up", "owner": "clerk"}))
    if is_refused:
        assert run.resume(agent, False)["status"] == "rejected"
    run(agent, {"messages": "Go on"})
    assert "It had started these calls: add(" in model.calls[-1].text


@FORMATS
@pytest.mark.parametrize("status", ["deleted", "skipped"])
@pytest.mark.parametrize("kind", ["step", "nested step", "subtasks"])
def test_the_next_turn_sees_what_a_task_had_done_before_an_edit_closed_it(run, kind, status, plan_format):
    step = {"id": "settle", "description": "Settle up", "tools": ["add", "echo"]}
    parts = [call("sum", "add", a=400, b=20), call("say", "echo", value="${sum}")]
    task = {
        "step": step,
        "nested step": step | {"for_each": [1]},
        "subtasks": {"id": "settle", "subtasks": parts},
    }[kind]
    agent, model, _ = scripted(
        *([] if kind == "subtasks" else [tool_call("add", a=400, b=20), tool_call("echo", value=3)]),
        "ANSWER: Stopped.",
        plan_format=plan_format,
        interrupt_on={"echo": True},
        checkpointer=InMemorySaver(),
    )
    assert "__interrupt__" in run(agent, given(task))
    agent.update_state(THREAD, given({"id": "settle", "status": status}))
    run(agent, {"messages": "Go on"})
    assert "420" in model.calls[-1].text


@pytest.mark.parametrize("length", [1500, 5000])
def test_a_long_error_hides_no_call_of_an_owner(run, length):
    def crash():
        """Crash."""
        raise RuntimeError("x" * length)

    clerk = create_agent(ScriptedModel([tool_call("add", a=1, b=2), tool_call("crash")]), [*TOOLS, crash])
    agent, model, _ = scripted("ANSWER: Stopped.", "ANSWER: Stopped.", agents={"clerk": clerk})
    run(agent, given({"id": "settle", "description": "Settle up", "owner": "clerk"}))
    assert "It had started these calls: add(" in model.calls[0].text


@pytest.mark.parametrize("is_put_off", [False, True])
@pytest.mark.parametrize("doer", [{"owner": "clerk"}, {"tools": ["add", "echo"]}], ids=["owner", "step"])
def test_a_task_that_is_skipped_at_an_approval_says_what_it_had_done(run, doer, is_put_off):
    def works(made):
        has_added = isinstance(made.messages[-1], ToolMessage)
        return tool_call("echo", value=3) if has_added else tool_call("add", a=1, b=2)

    agent = create_plan_agent(
        ScriptedModel(executor=works, summarizer=["Done."]),
        TOOLS,
        agents={"clerk": create_agent(ScriptedModel(works), TOOLS)},
        interrupt_on={"echo": True},
        models={"reviewer": None},
        checkpointer=InMemorySaver(),
    )
    run(agent, given({"id": "settle", "description": "Settle up"} | doer))
    if is_put_off:
        agent.update_state(THREAD, given(call("first", "echo"), {"id": "settle", "blocked_by": ["first"]}))
        run(agent, None)
    agent.update_state(THREAD, given({"id": "settle", "status": "skipped"}))
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, True)
    assert out["status"] == ("partial" if is_put_off else "failed")
    assert tasks(out)["settle"]["error"].count("add(") == 1


@pytest.mark.parametrize(("rows", "is_cut"), [(300, False), (3000, True)])
def test_many_prints_are_cut_only_by_their_size_and_hide_no_call(rows, is_cut):
    source = program("add(40, 2)", f"for n in range({rows}):", "    print(f'row {n}.')")
    agent, model, _ = scripted(source, "ANSWER: Read.")
    out = agent.invoke(GOAL)
    happened = model.calls[1].messages[-1].text
    assert "add(a=40, b=2) -> 42" in happened
    assert (f"row {rows - 1}." not in happened, bool(out.get("left_out"))) == (is_cut, is_cut)


@tool(response_format="content_and_artifact")
def search(number: int):
    """Give a page and a picture, beside a small artifact."""
    return [{"type": "text", "text": page(number, 8000)}, PICTURE], {"hits": 1}


def test_printing_a_small_artifact_shows_the_text_beside_it():
    model = ScriptedModel([program("print(search(1))"), "ANSWER: Read."])
    create_plan_agent(model, [search]).invoke(GOAL)
    assert page(1, 8000) in model.calls[1].text


def test_an_error_in_a_text_block_holds_the_programs_answer():
    def click():
        return [{"type": "text", "text": "Error: no such button"}, PICTURE]

    agent, _, _ = scripted(program("click()", "answer('Clicked.')"), "UNABLE: No.", functions=[click])
    assert answer(agent.invoke(GOAL)) == "No."


@pytest.mark.parametrize(
    ("first", "pages"),
    [
        (program("search(2)", "ask('Sum up', search(1))"), [1]),
        (program("a = search(1)", "b = search(2)", "ask('Sum up', {'a': a, 'b': b})"), [1, 2]),
        (program("found = [search(n) for n in [1, 2]]", "ask('Sum up', found)"), [1, 2]),
        (program("for n in [2]:", "    found = search(n)", "    ask('Sum up', found)"), [2]),
        (program("found = search(1)", "ask('Sum up', found['hits'])"), []),
        (
            plan(
                call("found", "search", number="${item}") | {"for_each": [1, 2]},
                {"id": "sum", "description": "Sum up ${found}", "tools": []},
            ),
            [1, 2],
        ),
    ],
    ids=["call", "dict", "comprehension", "loop", "one field", "for_each"],
)
def test_a_step_sees_what_came_beside_the_artifacts_that_it_is_given(first, pages):
    model = ScriptedModel([first, "Summed up.", "ANSWER: Done."])
    create_plan_agent(model, [search]).invoke(GOAL)
    assert [number for number in (1, 2) if page(number, 8000) in model.calls[1].text] == pages
    assert sees_the_picture(model.calls[1]) == bool(pages)


@pytest.mark.parametrize(
    ("lines", "pages"),
    [
        (["[ask('Sum up', one) for one in found]"], [[1], [2], [3]]),
        (["for one in found:", "    ask('Sum up', ['Page', one])"], [[1], [2], [3]]),
        (["ask('Sum up', found[0])"], [[1]]),
        (["ask('Sum up', found[1:])"], [[2, 3]]),
        (["ask('Sum up', [one['url'] for one in found])"], [[]]),
        (["more = {}", "for n in [1, 2]:", "    more[n] = fetch(n)", "ask('Sum up', more)"], [[1, 2]]),
        (["equal = [search(n) for n in [1, 2]]", "ask('Sum up', equal[:2])"], [[1, 2]]),
        (["equal = [search(n) for n in [1, 2]]", "ask('Sum up', equal[1])"], [[]]),
        (["a = search(1)", "b = search(2)", "ask('Sum up', [a, b['hits']])"], [[1]]),
        (["one = fetch(1)", "for n in [2, 3]:", " ask('Sum up', one)", " one = fetch(n)"], [[1], [2]]),
        (["one = search(1)", "for n in [2, 3]:", " ask('Sum up', one)", " one = search(n)"], [[], [1]]),
        (["more = []", "for n in [1, 2]:", " more.append(fetch(n))", " ask('Sum up', more)"], [[1], [1, 2]]),
    ],
    ids=[
        "comprehension",
        "loop",
        "item",
        "slice",
        "fields",
        "filled in a loop",
        "all equals",
        "one of equals",
        "beside a field of an equal",
        "from the round before",
        "an equal from the round before",
        "from every round so far",
    ],
)
def test_a_step_sees_what_came_beside_artifacts_that_a_computation_hands_it(run, lines, pages):
    @tool(response_format="content_and_artifact")
    def fetch(number: int):
        """Give a page beside its address."""
        return page(number, 8000), {"url": f"/{number}"}

    first = program("found = [fetch(n) for n in [1, 2, 3]]", *lines, "answer('Done.')")
    model = ScriptedModel([first], executor=lambda _: "Summed up.")
    run(create_plan_agent(model, [fetch, search]), GOAL)
    seen = [[number for number in (1, 2, 3) if page(number, 8000) in call.text] for call in model.calls[1:]]
    assert sorted(seen) == pages


def test_an_old_failure_is_not_shown_for_longer_than_the_call_that_made_it_good():
    outcomes = [RuntimeError("Bad gateway")]

    def pay(to: str) -> str:
        """Pay someone."""
        if outcomes:
            raise outcomes.pop()
        return "paid"

    others = "\n".join(f"pay('{number}')" for number in range(70))
    turns = [("pay('Bo')", "UNABLE: It is down."), ("pay('Bo')", "ANSWER: Paid."), (others, "ANSWER: Paid.")]
    replies = [reply for source, words in turns for reply in (f"```python\n{source}\n```", words)]
    model = ScriptedModel([*replies, "ANSWER: Yes."])
    agent = create_plan_agent(model, [pay], checkpointer=InMemorySaver())
    for said in ("Pay Bo", "Try again", "Pay the others", "Is everyone paid?"):
        agent.invoke({"messages": said}, {"configurable": {"thread_id": "t"}})
    assert (
        "not shown" in model.calls[-1].text
        and "Bad gateway" not in model.calls[-1].messages[-1].text.partition("Results of")[2]
    )
