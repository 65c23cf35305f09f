"""A batch that stops, for an error or on request, and then goes on."""

import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt

from planloom import ConfigurationError, InputError, Limits, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import (
    GO_ON,
    REVISE,
    SATISFIED,
    THREAD,
    answer,
    call,
    echo,
    given,
    plan,
    statuses,
    tasks,
)

ACTS = {"pay": ToolOptions(side_effects=True)}


class DownAfter(InMemorySaver):
    """Once `calls` has an entry, it saves a batch's own work and nothing of the agent's, until it is mended."""

    def __init__(self, calls):
        super().__init__()
        self.calls, self.is_mended = calls, False

    def put(self, config, *args):
        self._check(config)
        return super().put(config, *args)

    def put_writes(self, config, *args):
        self._check(config)
        return super().put_writes(config, *args)

    def _check(self, config):
        if self.calls and not self.is_mended and not config["configurable"]["checkpoint_ns"]:
            raise OSError("the database is down")


@pytest.mark.parametrize("failing", ["checkpoint", "history"])
def test_a_failed_read_of_an_owners_checkpoint_leaves_the_run_to_resume(run, failing):
    made, outages = [], []

    def read(what, config):
        # Only the owner's namespace lies below the batch's.
        if outages and what == failing and "|" in config["configurable"].get("checkpoint_ns", ""):
            raise outages.pop()

    class DropsAConnection(InMemorySaver):
        def get_tuple(self, config):
            read("checkpoint", config)
            return super().get_tuple(config)

        def get_delta_channel_history(self, *, config, **options):
            read("history", config)
            return super().get_delta_channel_history(config=config, **options)

    def mail():
        """Mail."""
        made.append("mail")

    def pay():
        """Pay."""
        made.append("pay")

    clerk = create_agent(ScriptedModel([tool_call("mail"), tool_call("pay"), "Done."]), [mail, pay])
    if failing == "history":  # Only a graph with a `DeltaChannel` reads any.
        clerk = create_plan_agent(ScriptedModel([program("mail()", "pay()", "answer('Done.')")]), [mail, pay])
    agent = create_plan_agent(
        None, [pay], agents={"clerk": clerk}, interrupt_on={"pay": True}, checkpointer=DropsAConnection()
    )
    run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))
    outages.append(OSError("the connection was closed"))
    with pytest.raises(OSError, match="connection"):
        run.resume(agent, True)
    assert (run(agent, None)["status"], made) == ("completed", ["mail", "pay"])


def test_a_nested_plan_that_cannot_be_asked_for_fails_alone(run):
    def slow(value):
        threading.Event().wait(0.1)

    nested = {"id": "n", "description": "Handle ${a.missing}", "subtasks": "plan"}
    rest = call("b", "slow", value="${a}"), call("c", "echo", value="${b}")
    model = ScriptedModel(summarizer=["Partly done."])
    agent = create_plan_agent(model, [echo, slow], max_plan_revisions=0, models={"reviewer": None})
    out = run(agent, given(call("a", "echo", value={}), nested, *rest))
    assert statuses(out) == {"a": "completed", "n": "failed", "b": "completed", "c": "completed"}
    assert "cannot resolve ${a.missing}" in tasks(out)["n"]["error"]


def test_a_step_that_middleware_fails_as_bad_input_keeps_its_calls(run):
    paid, refusals = [], [InputError("too long")]

    def pay(to: str):
        paid.append(to)

    @wrap_model_call
    def check(request, handler):
        if paid and refusals:
            raise refusals.pop()
        return handler(request)

    step = {"id": "s", "subject": "Pay Ann"}
    model = ScriptedModel(
        executor=[tool_call("pay", to="ann"), tool_call("pay", to="ann"), "Paid."],
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(step)],
        summarizer=["Done."],
    )
    agent = create_plan_agent(model, [pay], middleware=[check], tool_options=ACTS)
    assert (run(agent, given(step))["status"], paid) == ("completed", ["ann"])


def test_a_models_error_in_a_loop_reaches_the_caller_although_it_stops_the_rounds_ahead(run):
    down = [ConnectionError("the model is down")]

    def reply(made):
        threading.Event().wait(0.05)
        return down.pop() if down else "Fine."

    model = ScriptedModel(executor=reply)
    agent = create_plan_agent(model, [echo], max_concurrency=1, checkpointer=InMemorySaver())
    source = "said = [ask('Reword it', echo(n)) for n in range(4) if echo(1)]\nanswer(str(len(said)))"
    with pytest.raises(ConnectionError):
        run(agent, {"tasks_context": {"program": source}})
    assert answer(run(agent, None)) == "4"


@pytest.mark.parametrize("kind", ["graph", "planloom"])
def test_an_owner_that_was_drained_does_not_repeat_a_side_effect_when_it_is_asked_again(run, kind):
    control, paid = RunControl(), []

    @tool
    def pay(to: str):
        """Pay."""
        paid.append(to)
        control.request_drain()

    if kind == "graph":
        pays = tool_call("pay", to="ann")
        clerk = create_agent(ScriptedModel([pays, "", tool_call("pay", to="ann"), "Done."]), [pay])
    else:
        model = ScriptedModel([program("pay('ann')", "1 / 0"), program("pay('ann')", "answer('Done.')")])
        quiet = {"reviewer": None, "summarizer": None}
        clerk = create_plan_agent(model, [pay], max_plan_revisions=0, models=quiet)
    model = ScriptedModel([program('clerk("Pay Ann")'), program('answer(clerk("Try again"))')])
    agent = create_plan_agent(
        model, [pay], agents={"clerk": clerk}, tool_options=ACTS, checkpointer=InMemorySaver()
    )
    with pytest.raises(GraphDrained):
        run(agent, GOAL, control=control)
    assert (answer(run(agent, None)), paid) == ("Done.", ["ann"])


def test_a_loop_that_resumes_under_another_max_concurrency_keeps_its_paused_call(run):
    saver, asked = InMemorySaver(), []

    def confirm(n: int):
        if n == 65:
            asked.append(interrupt("Go on?"))

    def agent(limit):
        return create_plan_agent(None, [confirm], max_concurrency=limit, checkpointer=saver)

    source = "done = [confirm(n) for n in range(66) if confirm(0) is None]"
    [pause] = run(agent(66), {"tasks_context": {"program": source}})["__interrupt__"]
    assert (run.resume(agent(8), {pause.id: "yes"})["status"], asked) == ("completed", ["yes"])


def test_a_batch_that_ended_before_a_crash_keeps_its_results_under_another_review(run):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    def agent(review):
        model = ScriptedModel(reviewer=lambda _: GO_ON, summarizer=lambda _: "Done.")
        return create_plan_agent(model, [echo, pay], review=review, checkpointer=saver)

    saver = DownAfter(paid)
    with pytest.raises(OSError, match="is down"):
        run(agent("failures"), given(call("a", "echo", value=5), call("b", "pay", amount="${a}")))
    saver.is_mended = True
    assert (statuses(run(agent("each"), None)), paid) == ({"a": "completed", "b": "completed"}, [5])


@pytest.mark.parametrize(("first", "waits_for"), [("failures", ["a"]), ("each", [])])
def test_an_edit_under_review_each_keeps_saved_work_that_is_outside_the_first_wave(run, first, waits_for):
    saver, paid = InMemorySaver(), []

    def pay(amount: int):
        paid.append(amount)

    def confirm():
        return interrupt("Go on?")

    def agent(review):
        model = ScriptedModel(reviewer=lambda _: GO_ON, summarizer=lambda _: "Done.")
        return create_plan_agent(model, [echo, pay, confirm], review=review, checkpointer=saver)

    payment = call("b", "pay", amount=5) | {"blocked_by": waits_for}
    run(agent(first), given(call("a", "echo"), payment, call("c", "confirm")))
    later = agent("each")
    later.update_state(THREAD, {"tasks_context": {"tasks": [{"id": "b", "blocked_by": ["a"]}]}})
    run(later, None)
    assert (set(statuses(run.resume(later, "yes")).values()), paid) == ({"completed"}, [5])


def test_a_message_that_there_is_no_model_for_leaves_a_pause_as_it_was(run):
    agent = create_plan_agent(None, [echo], interrupt_on={"echo": True}, checkpointer=InMemorySaver())
    run(agent, given(call("a", "echo")))
    with pytest.raises(ConfigurationError, match="no model to plan with"):
        run(agent, {"messages": "Is it done?"})
    assert statuses(run.resume(agent, True)) == {"a": "completed"}


@pytest.mark.parametrize(
    ("update", "payments"),
    [
        ({"inputs": {"note": "late"}}, [5]),
        ({"tasks_context": {"tasks": [{"id": "b", "blocked_by": ["a", "other"]}]}}, [5]),
        ({"tasks_context": {"tasks": [{"id": "b", "args": {"amount": 6}}]}}, [5, 6]),
    ],
)
def test_an_answer_that_also_edits_the_state_repeats_no_saved_call(run, update, payments):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    def confirm():
        return interrupt("Go on?")

    agent = create_plan_agent(None, [echo, pay, confirm], checkpointer=InMemorySaver())
    payment = call("b", "pay", amount="${a}")
    run(agent, given(call("a", "echo", value=5), call("other", "echo"), payment, call("c", "confirm")))
    out = run(agent, Command(resume="yes", update=update))
    if "__interrupt__" in out:  # Under other inputs, the question is asked anew.
        out = run.resume(agent, "yes")
    assert (out["status"], paid) == ("completed", payments)


@pytest.mark.parametrize(
    "payments",
    [
        call("b", "pay", amount="${item}") | {"for_each": [1, 2]},
        {"id": "b", "subtasks": [call("x", "pay", amount=1), call("y", "pay", amount=2)]},
    ],
)
def test_an_answer_that_also_changes_the_inputs_repeats_no_saved_part(run, payments):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    def confirm():
        return interrupt("Go on?")

    agent = create_plan_agent(None, [pay, confirm], checkpointer=InMemorySaver())
    run(agent, given(payments, call("c", "confirm")))
    out = run(agent, Command(resume="yes", update={"inputs": {"note": "late"}}))
    if "__interrupt__" in out:  # Under other inputs, the question is asked anew.
        out = run.resume(agent, "yes")
    assert (out["status"], sorted(paid)) == ("completed", [1, 2])


@pytest.mark.parametrize("reply", ["x" * 500, Command(goto="elsewhere")], ids=["too large", "goto"])
def test_a_drain_does_not_forget_a_call_whose_result_cannot_be_kept(run, reply):
    control, sent = RunControl(), []

    def send():
        """Send."""
        sent.append("mail")
        control.request_drain()
        return reply

    agent = create_plan_agent(None, [send], limits=Limits(max_result_size=100), checkpointer=InMemorySaver())
    with pytest.raises(GraphDrained):
        run(agent, given(call("s", "send")), control=control)
    out = run(agent, None)
    assert sent == ["mail"]
    assert tasks(out)["s"]["error"].startswith("the tool ran, but")
