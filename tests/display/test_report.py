"""What the HTML report says. `test_browser.py` checks how it behaves."""

import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import InputError, create_plan_agent, show
from planloom.display.report import render_report
from planloom.display.text import written
from planloom.testing import ScriptedModel
from tests.display.runs import THREAD, call, echo, play, revised


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def section(run, name):
    return words(re.search(rf'<section id="{name}">.*?</section>', render_report(run), re.DOTALL)[0])


def recorded(*tasks):
    return {"thread": "t", "turn": 1, "status": "completed", "tasks": list(tasks)}


def timed(name, start, end, *after):
    return call(
        name, 1, status="completed", started_at=1e9 + start, finished_at=1e9 + end, blocked_by=list(after)
    )


def test_a_revision_shows_why_and_what_changed():
    text = section(revised()[1], "revisions")
    assert "Revision 1 Atlantis has no price added note" in text
    assert "Before: LookupError: no such city: Atlantis" in text
    assert 'args, before {"city": "Atlantis"} args, after {"city": "Athens"} removed spare' in text


def test_each_of_two_revisions_shows_its_own_step():
    def failing(message):
        return {"tasks": [{"id": "a", "tool": "fail", "args": {"message": message}}]}

    model = ScriptedModel(
        planner=[failing("one")],
        replanner=[failing("two"), failing("three")],
        reviewer=lambda _: {"satisfied": False, "needs_revision": True, "reason": "it failed"},
        summarizer=["It failed."],
    )
    _, run = play({"messages": "Try"}, model, max_plan_revisions=2)
    assert re.findall(r'"message": "(\w+)"', section(run, "revisions")) == ["one", "two", "two", "three"]
    assert section(run, "failures") == "Failures ✗ a ValueError: three"


def test_resolved_arguments_are_those_that_the_tool_got():
    parts = [call("x", "${item.n}"), call("y", "${x} of ${inputs.day}, $${kept}")]
    tasks = [call("a", [{"n": 7}]), {"id": "b", "for_each": "${a}", "subtasks": parts}]
    text = section(play({"tasks_context": {"tasks": tasks}, "inputs": {"day": "May"}})[1], "tasks")
    assert 'written value = "${item.n}" Arguments as resolved value = 7 Result 7' in text
    assert 'resolved value = "7 of May, ${kept}" Result "7 of May, ${kept}"' in text
    assert 'Arguments city = "上海" Result 20' in section(revised()[1], "tasks")


def test_arguments_are_not_guessed_from_a_result_that_came_later():
    reader = timed("b", 1, 2) | {"args": {"value": "${a}"}, "attempts": 1}
    text = section(recorded(timed("a", 5, 6) | {"result": "later"}, reader), "tasks")
    assert "task 'a' has run again since" in text
    assert "as resolved" not in text


@pytest.mark.parametrize("fields", [{}, {"for_each": [1]}], ids=["task", "item"])
def test_arguments_that_a_person_edited_show_as_they_ran(fields):
    agent = create_plan_agent(None, [echo], interrupt_on={"echo": True}, checkpointer=InMemorySaver())
    agent.invoke({"tasks_context": {"tasks": [call("a", "proposed", **fields)]}}, THREAD)
    assert 'wants to call echo. {"value": "proposed"}' in section(show(agent, THREAD), "waiting")
    edit = {"type": "edit", "edited_action": {"name": "echo", "args": {"value": "edited"}}}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert 'value = "proposed" Arguments as a person edited them value = "edited"' in section(
        show(agent, THREAD), "tasks"
    )


def test_the_critical_path_is_the_longest_in_time_not_in_tasks():
    quick = [timed("q1", 0, 1), timed("q2", 1, 2, "q1"), timed("q3", 2, 3, "q2")]
    run = recorded(*quick, timed("slow", 0, 5), timed("end", 5, 6, "q3", "slow"))
    assert "Critical path, 6.0 s: slow → end " in section(run, "timeline")


def test_a_long_wait_is_cut_out_of_the_timeline_and_named():
    run = recorded(timed("a", 0, 1), timed("b", 3601, 3602, "a"))
    assert re.findall(r'style="left:([\d.]+)%;width:([\d.]+)%', render_report(run)) == [
        ("0", "50"),
        ("50", "50"),
    ]
    assert "1 h 00 m in which no task ran" in section(run, "timeline")


def test_usage_adds_up_to_the_run():
    _, run = revised()
    table = render_report(run).partition("<tbody>")[2]
    rows = [re.findall(r"<td>([^<]*)", row)[1:5] for row in table.split("<tr>")[1:]]
    *parts, whole = ([int(cell.replace(",", "")) for cell in row] for row in rows)
    assert list(map(sum, zip(*parts, strict=True))) == whole
    assert whole == [
        run["usage"][key] for key in ("tool_calls", "model_calls", "input_tokens", "output_tokens")
    ]


@pytest.mark.parametrize("result", ["x" * 1_000_000, list(range(200_000))], ids=["text", "list"])
def test_large_values_are_cut_and_say_so(result):
    ended = {"status": "completed", "result": result, "attempts": 1}
    readers = [call(f"t{n}", ["${a}", "in ${a}"], **ended) for n in range(100)]
    page = render_report(recorded(call("a", 1, **ended), *readers))
    assert len(page) < 7_000_000
    assert page.count("Cut after") == 1 + 2 * 100


def test_a_run_with_no_tasks_shows_its_answer():
    _, run = play({"messages": "Hello"}, ScriptedModel([{"tasks": [], "answer": "Hello to you."}]))
    assert section(run, "answer") == "Answer Hello to you."


def test_what_invoke_returns_is_refused_with_the_fix():
    with pytest.raises(InputError, match=r"planloom\.show"):
        render_report({"status": "completed", "tasks_context": {"tasks": []}})


JSON = st.recursive(
    st.integers(0, 9) | st.text("a上\n", max_size=9),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("k", max_size=3), inner),
    max_leaves=25,
)


@given(JSON, st.integers(1, 40))
def test_a_cut_value_never_passes_for_a_whole_one(value, limit):
    assert written(value, limit)[: limit + 1] == json.dumps(value, ensure_ascii=False)[: limit + 1]
