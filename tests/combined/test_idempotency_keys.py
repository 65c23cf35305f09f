"""A service that drops repeats acts once for each call that was due, however it is tried. The model is scripted."""

import threading

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom import ToolOptions, create_plan_agent, idempotency_key
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import call, echo, plan

RETRYING = (
    "for _ in range(3):",
    "    try:",
    "        charge('b')",
    "        break",
    "    except Exception: pass",
)
STEP = program("print(ask('Charge', tools=[charge]))")
CHARGES = tool_call("charge", who="b")


class Gateway:
    """Each call for "b" raises the next of `errors` after it has arrived, or pauses."""

    def __init__(self, *replies, errors=(TimeoutError,), **options):
        self.keys, left, said = [], iter(errors), iter(replies)

        def charge(who: str, amount: int = 5):
            """Charge."""
            if who == "b":
                self.keys.append(idempotency_key())
                if (error := next(left, None)) is interrupt:
                    interrupt("Sure?")
                elif error:
                    raise error("no reply")
            return "ok"

        self.agent = create_plan_agent(
            ScriptedModel(lambda _: next(said, "ANSWER: Done.")),
            [charge, echo],
            tool_options={"charge": ToolOptions(side_effects=True)},
            checkpointer=InMemorySaver(),
            **options,
        )

    @property
    def sent(self):
        """The keys, numbered as they first came."""
        return [list(dict.fromkeys(self.keys)).index(key) for key in self.keys]


@pytest.mark.parametrize(
    "replies",
    [
        [program("charge('b')"), program("sleep(0)", "again = charge('b', amount=5)")],
        [program("[charge(who) for who in 'abc']"), program("charge('b')")],
        [program("for who in 'abc':", "    charge(who)"), program("for who in 'bc':", "    charge(who)")],
        [program("charge('b')"), plan(call("t", "charge", who="b", amount=5))],
        [program(*RETRYING)],
        [STEP, CHARGES, CHARGES, "Charged."],
        [STEP, CHARGES, "FAILED: no reply", program("charge('b')")],
    ],
)
@pytest.mark.parametrize("guards", [None, {"charge": True}])
@pytest.mark.parametrize(("error", "sent"), [(TimeoutError, [0, 0]), (ValueError, [0, 1])])
def test_a_call_has_the_key_of_an_equal_one_whose_outcome_is_unknown(run, replies, guards, error, sent):
    gateway = Gateway(*replies, errors=[error], interrupt_on=guards)
    out = run(gateway.agent, GOAL)
    while "__interrupt__" in out:
        out = run.resume(gateway.agent, True)
    assert (out["status"], gateway.sent) == ("completed", sent)


@wrap_tool_call
def words_errors(request, handler):
    try:
        return handler(request)
    except (TimeoutError, ValueError):
        return ToolMessage("Please try again.", tool_call_id=request.tool_call["id"])


@pytest.mark.parametrize(
    ("errors", "sent"),
    [([TimeoutError], [0, 0, 1]), ([TimeoutError, ValueError], [0, 0, 0]), ([ValueError], [0, 1, 2])],
)
def test_the_key_is_handed_on_though_a_hook_words_the_error(run, errors, sent):
    gateway = Gateway(STEP, *[CHARGES] * 3, "Charged.", errors=errors, middleware=[words_errors])
    assert (run(gateway.agent, GOAL)["status"], gateway.sent) == ("completed", sent)


@wrap_tool_call
def asks_about_errors(request, handler):
    try:
        return handler(request)
    except (TimeoutError, ValueError):
        interrupt("Go on?")
        raise


@pytest.mark.parametrize(("error", "sent"), [(TimeoutError, [0, 0]), (ValueError, [0, 1])])
def test_the_key_is_handed_on_though_a_hook_asks_about_the_error(run, error, sent):
    gateway = Gateway(program(*RETRYING), errors=[error], middleware=[asks_about_errors])
    run(gateway.agent, GOAL)
    assert (run.resume(gateway.agent, "yes")["status"], gateway.sent) == ("completed", sent)


def test_the_key_outlasts_a_refusal_by_the_service_and_a_pause(run):
    gateway = Gateway(program(*RETRYING), errors=[TimeoutError, ValueError, interrupt])
    run(gateway.agent, GOAL)
    assert (run.resume(gateway.agent, "yes")["status"], gateway.sent) == ("completed", [0, 0, 0, 0])


@pytest.mark.parametrize("later", [["charge('b')", "charge('b')"], ["[charge('b') for _ in 'xy']"]])
def test_only_one_call_completes_with_it(run, later):
    gateway = Gateway(program("charge('b')"), program(*later))
    run(gateway.agent, GOAL)
    assert sorted(gateway.sent) == [0, 0, 1]


def test_even_if_the_second_comes_after_a_pause(run):
    gateway = Gateway(program(*RETRYING, "charge('b')"), errors=[TimeoutError, None, interrupt])
    run(gateway.agent, GOAL)
    run.resume(gateway.agent, "yes")
    assert gateway.sent == [0, 0, 1, 1]


def test_equal_calls_that_ran_side_by_side_keep_their_two_keys_through_a_pause(run):
    both_sent = threading.Barrier(2, timeout=5)

    def late(text):
        both_sent.wait()
        return TimeoutError(text)

    def asking(_):
        both_sent.wait()
        interrupt("Sure?")

    both = plan(call("one", "charge", who="b"), call("two", "charge", who="b"))
    gateway = Gateway(both, both, errors=[late, asking])
    run(gateway.agent, GOAL)
    assert (run.resume(gateway.agent, "yes")["status"], sorted(gateway.sent)) == ("completed", [0, 0, 1, 1])


def test_a_task_whose_key_another_has_spent_is_tried_again_with_a_new_one(run):
    first = call("one", "charge", who="b") | {"on_error": "continue"}
    second = call("two", "charge", who="b") | {"blocked_by": ["one"]}
    gateway = Gateway(plan(first, second), plan(first))
    run(gateway.agent, GOAL)
    assert gateway.sent == [0, 0, 1]


def test_the_next_turn_has_keys_of_its_own(run):
    gateway = Gateway(program("charge('b')"), "UNABLE: No reply.", program("charge('b')"))
    run(gateway.agent, GOAL)
    run(gateway.agent, GOAL)
    assert gateway.sent == [0, 1]


def test_a_new_call_in_the_place_of_a_completed_equal_one_has_another_key(run):
    step = plan({"id": "s", "subject": "Charge twice", "tools": ["charge", "echo"]})
    first_try = tool_call("echo", value=1), CHARGES, "FAILED: no time"
    gateway = Gateway(step, *first_try, step, CHARGES, CHARGES, "Charged.", errors=[])
    run(gateway.agent, GOAL)
    assert gateway.sent == [0, 1]


def test_a_resumed_call_that_is_refused_may_have_acted_before(run):
    gateway = Gateway(program(*RETRYING), errors=[interrupt, ValueError])
    run(gateway.agent, GOAL)
    run.resume(gateway.agent, "yes")
    assert gateway.sent == [0, 0, 0]
