"""`redo` in a turn whose plans share calls. The model is scripted."""

import itertools

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import Spy, answer, call, echo, ending, fail, given, plan, requests, results, tasks

DONE = "ANSWER: Done."
COUNT = call("n", "count")
CAUGHT = "try:", "    send(n)", "except ValueError:", "    print('down')"


class Post:
    """`count` gives 1, 2, 3 and so on. `send` fails once for each value in `down`."""

    def __init__(self, *replies, down=(), side_effects=True, **options):
        self.sent, self.down = [], list(down)
        numbers, left = itertools.count(1), iter(replies)

        def count():
            return next(numbers)

        def send(text: str | int):
            if text in self.down:
                self.down.remove(text)
                raise ValueError("down")
            self.sent.append(text)
            return f"sent {text}"

        self.model = ScriptedModel(lambda _: next(left, DONE))
        self.agent = create_plan_agent(
            self.model,
            Spy(count, send, echo, fail).tools,
            checkpointer=InMemorySaver(),
            tool_options={"send": ToolOptions(side_effects=side_effects)},
            **options,
        )

    def redo(self, run, task_id):
        self.sent.clear()
        return run(self.agent, {"redo": task_id})


@pytest.fixture(params=[True, None], ids=["declared", "undeclared"])
def side_effects(request):
    return request.param


def test_a_call_that_two_loops_share_is_made_once(run, side_effects):
    first = program("n = count()", "[send(f'{n}{k}') for k in 'ab']", "fail()")
    post = Post(first, program("[send(f'{n}{k}') for k in 'bc']"), side_effects=side_effects)
    run(post.agent, GOAL)
    assert (post.redo(run, "n")["status"], sorted(post.sent)) == ("completed", ["2a", "2b", "2c"])


def test_so_is_a_restated_call_that_is_stamped_with_the_time(run):
    line = "send(f'{n} at {now()}')"
    post = Post(program("n = count()", line, "fail()"), program(line))
    run(post.agent, GOAL)
    post.redo(run, "n")
    assert [text[0] for text in post.sent] == ["2"]


def test_so_is_a_call_that_failed_inside_try_and_was_tried_again(run, side_effects):
    post = Post(program("n = count()", *CAUGHT), program("send(n)"), down=[1], side_effects=side_effects)
    run(post.agent, GOAL)
    assert (post.redo(run, "n")["status"], post.sent) == ("completed", [2])


def test_and_one_that_failed_with_on_error_continue(run, side_effects):
    sending = call("s", "send", text="${n}")
    first = plan(COUNT, sending | {"on_error": "continue"}, call("e", "echo", value="${s}"))
    post = Post(first, plan(sending), down=[1], side_effects=side_effects)
    run(post.agent, GOAL)
    assert (post.redo(run, "n")["status"], post.sent) == ("completed", [2])


def test_a_person_is_asked_once_about_a_restated_call(run):
    first, second = program("n = count()", "send(n)", "fail()"), program("send(n)", "echo()")
    post = Post(first, second, interrupt_on={"send": True})
    run(post.agent, GOAL)
    run.resume(post.agent, True)
    assert requests(post.redo(run, "n")) == [("send", {"text": 2})]
    assert (run.resume(post.agent, True)["status"], post.sent) == ("completed", [2])


def test_what_used_the_result_of_a_restated_call_gets_the_new_one(run):
    post = Post(program("n = count()", "r = send(n)", "send(f'{n}: {r}')", "fail()"), program("send(n)"))
    run(post.agent, GOAL)
    post.redo(run, "n")
    assert post.sent == [2, "2: sent 2"]


def test_two_stages_that_each_made_a_call_make_it_again(run):
    post = Post(program("n = count()", "send(n)"), program("send(n)"), side_effects=None)
    run(post.agent, GOAL)
    post.redo(run, "n")
    assert post.sent == [2, 2]


def test_a_redo_of_the_restating_call_takes_neither_the_old_result_nor_the_old_time(run):
    line = "send(str(now()))"
    post = Post(program(line, "fail()"), program(line))
    run(post.agent, GOAL)
    [old] = post.sent
    post.redo(run, "send_args_2")
    [new] = post.sent
    assert new > old


def test_a_new_failure_is_not_hidden_by_the_retry_of_an_old_one(run):
    sending = call("s", "send", text="${item}") | {"for_each": [1, 2], "on_error": "continue"}
    post = Post(plan(sending), plan(sending), down=[2])
    run(post.agent, GOAL)
    post.down += [2, 2]
    assert (ending(post.redo(run, "s")), post.sent) == (("partial", "task_failed"), [1])


def test_the_calls_of_a_loop_that_a_revision_dropped_are_still_known(run):
    loop = program("for k in [1, 2, 3]:", "    send(k)")
    post = Post(loop, program("send(3)", "n = count()"), DONE, loop, down=[3])
    run(post.agent, GOAL)
    post.redo(run, "n")
    assert 'send(text=1) -> "sent 1"' in post.model.calls[3].text
    assert post.sent == []


@pytest.mark.parametrize(
    ("lines", "redone"),
    [
        (["try:", "    n = count()", "finally:", "    echo(1)"], "try"),
        (["try:", "    n = count()", "except ValueError:", "    echo(1)", "    raise"], "try"),
        (["n = count()", "if n > 5:", "    echo(1)", "    raise ValueError(n)"], "n"),
    ],
)
def test_a_call_does_not_use_a_value_only_because_that_might_have_raised(run, lines, redone):
    post = Post(program(*lines, "send('pay')"))
    run(post.agent, GOAL)
    assert (post.redo(run, redone)["status"], post.sent) == ("completed", [])


def test_a_plan_after_a_redo_knows_the_calls_of_a_revision_that_listed_nothing_new(run):
    sending = call("s", "send", text="pay")
    first = plan(sending, COUNT | {"review": True}, call("e", "echo", value="${n}") | {"blocked_by": ["s"]})
    post = Post(first, plan(sending), DONE, plan(sending | {"id": "other"}))
    run(post.agent, GOAL)
    out = post.redo(run, "n")
    assert (out["tasks_context"]["tasks"][-1]["result"], post.sent) == ("sent pay", [])


def test_a_retry_of_a_caught_failure_repeats_no_line_that_it_restates(run):
    first = program("n = count()", "send(f'{n}!')", *CAUGHT)
    post = Post(first, program("send(f'{n}!')", "send(n)"), program("send(n)"), down=[1], side_effects=None)
    run(post.agent, GOAL)
    assert post.sent == ["1!", 1, 1]
    for n in (2, 3):
        post.redo(run, "n")
        assert post.sent == [f"{n}!", n, n]


def test_a_loop_that_caught_a_failure_is_restated_without_its_finished_calls(run, side_effects):
    body = "    try:", "        send(to)", "    except ValueError:", "        print(to)"
    loops = (program(f"for to in {names}:", *body) for names in (["ann", "bbo"], ["ann", "bob"]))
    post = Post(*loops, down=["bbo"], side_effects=side_effects)
    assert (run(post.agent, GOAL)["status"], post.sent) == ("completed", ["ann", "bob"])


def test_so_is_one_that_caught_the_failure_of_an_owner(run):
    sent = []

    def mailer(state):
        if "bbo" in (brief := state["messages"][-1].text):
            raise ValueError("no such address")
        sent.extend(name for name in ("ann", "bob") if f'"{name}"' in brief)
        return {"messages": [AIMessage("sent")]}

    body = "    try:", "        mailer('Write', to)", "    except Exception:", "        print(to)"
    loops = (program(f"for to in {names}:", *body) for names in (["ann", "bbo"], ["ann", "bob"]))
    post = Post(*loops, agents={"mailer": RunnableLambda(mailer)})
    assert (run(post.agent, GOAL)["status"], sent) == ("completed", ["ann", "bob"])


def test_two_equal_calls_that_a_revision_listed_together_stay_two(run):
    one, other = call("one", "send", text="${n}"), call("other", "send", text="${n}")
    post = Post(plan(COUNT, one), plan(one, other), plan(one, call("e", "echo")))
    run(post.agent, GOAL)
    post.redo(run, "n")
    assert post.sent == [2, 2]


@pytest.mark.parametrize("looks_first", [False, True])
def test_an_earlier_stage_that_fails_in_a_redo_can_be_restated(run, looks_first):
    first, second = ["send('pay')", "send(n)"], ["send('tell')"]
    mending = [program("print(n)")] * looks_first + [program(*first, *second)]
    post = Post(program("n = count()", *first), program(*second), DONE, *mending, down=[2], side_effects=None)
    run(post.agent, GOAL)
    assert (post.redo(run, "n")["status"], post.sent) == ("completed", [2])


def test_a_redo_that_fails_keeps_the_earlier_results_and_uses_none(run):
    post = Post(program("n = count()", "r = send(n)", "e = echo(r)"), down=[2, 3])
    run(post.agent, GOAL)
    post.redo(run, "n")
    out = post.redo(run, "n")
    assert (out["status"], results(out)) == ("partial", {"n": 3})
    kept = [
        {task["id"]: task.get("result") for task in entry["before"]}
        for entry in out["tasks_context"]["revisions"]
    ]
    assert kept == [{"n": 1, "r": "sent 1", "e": "sent 1"}, {"n": 2, "r": None}]


def each(letters):
    return call("s", "send", text="${n}${item}") | {"for_each": list(letters)}


LOOP = program("n = count()", "for k in 'abc':", "    send(f'{n}{k}')")
REPLACED = [
    (LOOP, program("for k in 'bc':", "    send(f'{n}{k}')")),
    (program("n = count()", "[send(f'{n}{k}') for k in 'abc']"), program("send(f'{n}b')")),
    (plan(COUNT, each("abc")), plan(call("t", "send", text="${n}b"))),
    (plan(COUNT, each("abc")), plan(each("b"))),
]


@pytest.mark.parametrize("plans", REPLACED)
def test_a_loop_that_a_later_plan_finished_runs_again(run, plans, side_effects):
    post = Post(*plans, down=["1b"], side_effects=side_effects)
    run(post.agent, GOAL)
    for n in (2, 3):
        assert (post.redo(run, "n")["status"], sorted(post.sent)) == ("completed", [f"{n}{k}" for k in "abc"])


@pytest.mark.parametrize("plans", REPLACED)
def test_and_that_plan_hides_no_new_failure_of_it(run, plans):
    post = Post(*plans, down=["1b", "2a"])
    run(post.agent, GOAL)
    assert post.redo(run, "n")["status"] == "partial"


def test_a_loop_is_marked_old_if_another_call_stood_in_for_its_failed_one(run):
    post = Post(LOOP, program("send(f'{n}b by post')", "answer('All sent')"), down=["1b"])
    run(post.agent, GOAL)
    post.redo(run, "n")
    assert post.sent == ["2b by post"]
    assert """send(text="1a") (not run again""" in post.model.calls[-1].text


def test_nothing_goes_on_from_the_values_at_which_a_redone_loop_had_failed(run):
    loop = "    done.append(send(f'{n}{k}'))"
    first = program("n = count()", "done = []", "for k in 'ab':", loop)
    report = "send(', '.join(done))"
    post = Post(first, program("for k in 'b':", loop, report), DONE, program(report), down=["1b"])
    run(post.agent, GOAL)
    assert (post.redo(run, "n")["status"], post.sent) == ("completed", ["2a", "2b", "sent 2a, sent 2b"])


def test_nor_from_those_of_a_computation_that_failed(run):
    first = program("n = count()", "t = 0", "for k in [1, 0]:", "    t += n // k")
    post = Post(first, program("answer(f'{t} in all')"), program("answer(f'{t} in all')"))
    assert answer(run(post.agent, GOAL)) == "1 in all"
    assert answer(post.redo(run, "n")) == "2 in all"


@pytest.mark.parametrize(("redone", "is_sent"), [("other", False), ("draft", True), ("send", True)])
def test_work_on_a_faulted_result_stays_barred_unless_either_is_redone(run, redone, is_sent):
    spy = Spy(echo)
    verdicts = [
        {"satisfied": False, "needs_revision": is_faulty, "reason": "."} for is_faulty in (True, False, False)
    ]
    model = ScriptedModel(reviewer=verdicts, summarizer=["Ended."] * 2)
    options = {"max_plan_revisions": 0, "plan_format": "json", "review": "failures"}
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver(), **options)
    draft, send = call("draft", "echo", value=1), call("send", "echo", value="sent")
    run(
        agent,
        given(draft | {"review": True}, call("other", "echo"), send | {"blocked_by": ["draft", "other"]}),
    )
    run(agent, {"redo": redone})
    assert (("echo", {"value": "sent"}) in spy.calls) == is_sent


def test_a_retry_with_no_id_takes_over_the_calls_of_a_loop_that_is_run_again(run, side_effects):
    unnamed = {key: value for key, value in each("abc").items() if key != "id"}
    plans = plan(COUNT, each("abc")), plan(unnamed), plan(call("t", "send", text="${n}b"))
    post = Post(*plans, down=["1b", "1b"], side_effects=side_effects)
    run(post.agent, GOAL)
    for n in (2, 3):
        assert (post.redo(run, "n")["status"], sorted(post.sent)) == ("completed", [f"{n}{k}" for k in "abc"])


@pytest.mark.parametrize(("down_again", "status"), [(["2b"], "completed"), (["2b", "2c"], "partial")])
def test_a_redone_retry_makes_up_for_the_call_that_fails_anew(run, down_again, status):
    each = call("s", "send", text="${n}${item}") | {"for_each": ["a", "b", "c"]}
    post = Post(plan(COUNT, each), plan(call("t", "send", text="${n}b")), down=["1b", *down_again])
    assert run(post.agent, GOAL)["status"] == "completed"
    assert post.redo(run, "n")["status"] == status
    assert sorted(post.sent) == ["2a", "2b", "2c"][: 4 - len(down_again)]


def test_a_replaced_step_that_had_acted_is_marked_as_old(run):
    step = {"id": "s", "description": "Write to both", "blocked_by": ["n"]}
    writer = ScriptedModel([tool_call("send", text="ann1"), tool_call("send", text="bob1"), "FAILED: Away."])
    retry = plan(call("t", "send", text="bob${n}"))
    post = Post(plan(COUNT, step), retry, down=["bob1"], models={"executor": writer})
    run(post.agent, GOAL)
    assert tasks(post.redo(run, "n"))["s"]["listing"]["predates_redo"]
    assert post.sent == ["bob2"]
