"""How every view shows a program. The model is scripted."""

import html
import io
import re

import pytest

from planloom import Plan
from planloom.display import Progress, print_plan, print_run, render_report, to_mermaid, to_svg
from planloom.display.tasks import doer, shown_tasks
from planloom.tasks import records
from planloom.testing import ScriptedModel
from tests.display.runs import HOSTILE, play
from tests.stages.scripts import program

FIRST = """\
oslo = price("Oslo")
doubled = oslo * 2
for city in ["Rome", "Ulm"]:
    got = price(city.upper())
try:
    price("Atlantis")
except Exception:
    pass
print(doubled)"""
SECOND = 'kept = echo(doubled + 1)\nbroken = kept["x"] + 1'


@pytest.fixture(scope="module")
def played():
    model = ScriptedModel([program(FIRST), program(SECOND), program('last = echo(1)\nanswer("Done")')])
    return play({"messages": "Price them"}, model)


def printed(view, subject):
    view(subject, out := io.StringIO())
    return out.getvalue()


def logged(events, file):
    with Progress(file) as progress:
        for event in events:
            progress.event(event)


def test_every_view_names_calls_lines_and_stages_and_only_the_failed_computation(played):
    events, run = played
    page = render_report(run)
    views = [
        printed(print_run, run),
        printed(logged, events),
        re.sub(r"#(\d+);", lambda code: chr(int(code[1])), to_mermaid(run)),
        html.unescape(to_svg(run)),
        html.unescape(page[page.index('id="tasks"') :]),
    ]
    for text in views:
        for expected in ("oslo", 'price("Oslo")', "line 3", "Stage 2", "Revision 1", 'kept["x"] + 1'):
            assert expected in text
        for hidden in ("oslo * 2", "print(", "answer(", "echo_args", "__", "model step"):
            assert hidden not in text
    assert "<li>doubled = oslo * 2</li>" in page
    assert "echo(value=81)" in page


def test_a_loops_calls_show_their_round_and_a_caught_failure_is_no_failure(played):
    events, run = played
    text = printed(print_run, run)
    assert "got  line 4, round 2: got = price(city.upper())" in text
    assert "1 caught" in text
    assert "part failed" not in text + printed(logged, events) + to_mermaid(run)
    assert 'id="failures"' not in render_report(run)


def test_the_live_tree_heads_each_stage(played, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    last_frame = printed(logged, played[0]).rpartition("Stage 1")[2]
    assert re.search(r"oslo.*round 2.*Stage 2.*kept.*broken.*Revision 1.*last", last_frame, re.DOTALL)
    assert "oslo * 2" not in last_frame


def test_edges_pass_through_computations_and_not_from_one_branch_to_the_other():
    source = "a = one()\nb = a + 1\nif b > 2:\n    two(b * 3)\nelse:\n    three()\nfour(a)"
    tasks = {task["id"]: task["blocked_by"] for task in shown_tasks(Plan(program=source))}
    assert tasks == {"a": [], "two": ["a"], "three": ["a"], "four": tasks["four"]}
    assert sorted(tasks["four"]) == ["three", "two"]
    text = printed(print_plan, Plan(program=source))
    for expected in ("   2  b = a + 1", "Plan: 4 tasks", "when: not (b > 2)", "= <computed on line 4>"):
        assert expected in text


@pytest.mark.parametrize("test", ["'x' in str(a)", "f'{a}!' == 'x'", "'{}!'.format(a) == 'x'"])
def test_a_test_that_makes_text_is_shown_as_written(test):
    assert f"when: {test}" in printed(print_plan, Plan(program=f"a = one()\nif {test}:\n    two()"))


def test_a_programs_text_stays_text():
    source = f"echo({HOSTILE!r})  # \x1b[2J \u202e <script>"
    _, run = play({"tasks_context": Plan(program=source)})
    for text in (printed(print_plan, run), printed(print_run, run), render_report(run), to_svg(run)):
        assert "\x1b" not in text
        assert "\u202e" not in text
    assert "<script>" not in render_report(run) + to_svg(run) + to_mermaid(run)


def test_a_new_kind_goes_by_its_own_name(monkeypatch):
    monkeypatch.setattr(records, "_KIND_FIELDS", [*records._KIND_FIELDS, "shout"])
    monkeypatch.setitem(records._DEFAULTS, "shout", False)
    assert doer(records.full({"id": "t1", "shout": True, "for_each": [1]})) == "shout"
    assert "may call" not in printed(print_plan, [{"id": "t1", "shout": True}])
