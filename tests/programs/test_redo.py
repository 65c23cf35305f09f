"""`redo` in a turn that had several plans, or calls that are not made again. The model is scripted."""

import itertools

import pytest
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions
from planloom.testing import ScriptedModel
from tests.programs.support import Bench, answer_of, program
from tests.stages.scripts import program as reply
from tests.support.harness import answer, call, given, plan, tasks

OLD = "(not run again; this is the earlier call's result)"


def counting(*reviews, **options):
    """`count` gives 1, 2, 3 and so on, and nothing is known of its side effects."""
    numbers = itertools.count(1)
    count = StructuredTool.from_function(lambda: next(numbers), name="count", description="Count.")
    model = ScriptedModel(reviewer=list(reviews)) if reviews else None
    return Bench(count, model=model, checkpointer=InMemorySaver(), **options), model


@pytest.mark.parametrize(
    "rest",
    [
        "n = count()\nanswer(f'{n} left')",
        "for k in [1]:\n    n = count()\nanswer(f'{n} left')",
        "for k in [1]:\n    answer(f'{count()} left')",
        "if count() == 1:\n    answer('1 left')",
    ],
)
def test_an_answer_that_rests_on_a_call_which_was_not_made_again_is_dropped(run, rest):
    bench, model = counting("ANSWER: Ordered again.")
    assert answer(run(bench.agent, program(f"order = write(1)\n{rest}"))) == "1 left"
    assert answer(run(bench.agent, {"redo": "order"})) == "Ordered again."
    [marked] = [line for line in model.calls[0].messages[-1].text.splitlines() if OLD in line]
    assert "count()" in marked


def test_an_answer_that_uses_no_old_result_stands(run):
    bench, _ = counting()
    run(bench.agent, program("n = count()\nwrite('paid')\nanswer(f'{n} left')"))
    assert answer(run(bench.agent, {"redo": "n"})) == "2 left"


def test_a_call_that_a_later_program_restated_is_made_once_by_each_redo(run):
    bench, _ = counting(reply("write(n)", "flaky(2)", "answer('ok')"), "ANSWER: Two.", "ANSWER: Three.")
    run(bench.agent, program("n = count()\nwrite(n)\nflaky(5)"))
    statuses = [run(bench.agent, {"redo": "n"})["status"] for _ in range(2)]
    assert (statuses, bench.seen.writes) == (["completed"] * 2, [1, 2, 3])


def test_a_call_that_a_json_revision_restated_is_made_once(run):
    widened = plan(call("all", "write", value="${item}") | {"for_each": ["${n}", "more"]})
    acts = {"write": ToolOptions(side_effects=True)}
    bench, _ = counting(widened, "ANSWER: One.", "ANSWER: Two.", tool_options=acts, max_concurrency=1)
    run(bench.agent, given(call("n", "count"), call("one", "write", value="${n}")))
    run(bench.agent, {"redo": "n"})
    writes = bench.seen.writes  # The items of a for_each start in no fixed order.
    assert (len(writes), set(writes[:2]), set(writes[2:])) == (4, {1, "more"}, {2, "more"})


@pytest.mark.parametrize(
    ("first", "revised", "writes"),
    [
        ({"for_each": ["${n}"]}, {"for_each": ["${n}", 0]}, ["2", "0"]),
        ({"args": {"value": "${n}"}}, {"args": {"value": ["${n}"]}}, ["2", "[2]"]),
    ],
)
def test_a_task_that_a_json_revision_changed_makes_each_of_its_calls_once(run, first, revised, writes):
    task = call("send", "write", value="${item}")
    bench, _ = counting(plan(task | revised), "ANSWER: One.", "ANSWER: Two.", max_concurrency=1)
    run(bench.agent, given(call("n", "count"), task | first))
    del bench.seen.writes[:]
    run(bench.agent, {"redo": "n"})
    assert sorted(map(str, bench.seen.writes)) == sorted(writes)


@pytest.mark.parametrize(
    ("line", "redone"), [("sent = write('a')", "sent"), ("sent = write(f'at {now()}')", "sent_args")]
)
def test_a_redone_call_is_not_made_again_when_its_program_is_restated(run, line, redone):
    failing, mended = reply(line, "count()", "flaky(5)"), reply(line, "flaky(2)", "answer('ok')")
    bench, _ = counting(failing, "UNABLE: Down.", mended, "ANSWER: Sent.")
    run(bench.agent, program("print(count())"))
    assert (run(bench.agent, {"redo": redone})["status"], len(bench.seen.writes)) == ("completed", 2)


def test_a_redone_for_each_keeps_its_calls_when_it_is_widened(run):
    def sending(*items):
        return call("all", "write", value="${item}") | {"for_each": list(items)}

    bench, _ = counting(plan(sending(1, 2)), "ANSWER: Two.", plan(sending(1, 2, 3)), "ANSWER: Three.")
    run(bench.agent, given(sending(1)))
    run(bench.agent, {"redo": "all_2"})
    del bench.seen.writes[:2]
    assert sorted(bench.seen.writes) == [1, 2, 3]


def test_a_later_stage_waits_for_the_earlier_one(run):
    bench, _ = counting(reply("write(n)", "answer('ok')"), "ANSWER: Again.")
    run(bench.agent, program("n = count()\nfirst = write(number(number(n)) + 10)"))
    out = run(bench.agent, {"redo": "n"})
    assert (bench.seen.writes, "first" in tasks(out)["write"]["blocked_by"]) == ([13, 1, 12, 2], True)


def test_a_computation_that_overtook_a_revised_failure_still_does_not_count(run):
    bench, _ = counting(reply("n = count()", "total += n", "answer('ok')"))
    run(bench.agent, program("total, extra = 0, 0\nflaky(5)\nextra += 1"))
    run(bench.agent, {"redo": "n"})
    assert answer_of(run(bench.agent, program("answer(f'{total} {extra}')"))) == "2 0"


def test_an_answer_stays_dropped_where_a_person_responded_in_a_tools_place(run):
    guard = {"write": {"allowed_decisions": ["approve", "respond"]}}
    bench, _ = counting("ANSWER: Not paid.", "ANSWER: Still not paid.", interrupt_on=guard)
    run(bench.agent, program("n = count()\nwrite('pay')\nanswer('Paid.')"))
    run.resume(bench.agent, {"decisions": [{"type": "respond", "message": "I will pay it myself."}]})
    assert (answer(run(bench.agent, {"redo": "n"})), bench.seen.writes) == ("Still not paid.", [])


@pytest.mark.parametrize("last", ["answer(f'{n} left')", "print(n)"])
def test_with_no_model_the_answer_names_the_results_from_before_the_redo(run, last):
    bench, _ = counting()
    assert "before" not in answer(run(bench.agent, program(f"order = write(1)\nn = count()\n{last}")))
    note = answer(run(bench.agent, {"redo": "order"})).splitlines()[-1]
    assert note.startswith("Not run again, so their results are from before the redo: n ")
    assert "order" not in note
