"""Owners whose last words sound like success, though the work was not done."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    after_agent,
    after_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import REVISE, SATISFIED, echo, given, plan, requests, tasks

JOB = {"id": "job", "subject": "Pay", "owner": "clerk"}

WRAPPERS = {
    "bare": lambda inner: inner,
    "retry": lambda inner: inner.with_retry(),
    "pipe": lambda inner: RunnableLambda(lambda state: state) | inner,
}


@pytest.fixture(params=WRAPPERS)
def wrap(request):
    return WRAPPERS[request.param]


@tool
def pay(to: str) -> str:
    """Pay."""
    if to == "nobody":
        raise ToolException("no such account")
    return "paid"


pay.handle_tool_error = True


class Report(BaseModel):
    is_paid: bool


@after_model(can_jump_to=["end"])
def ends(state, runtime):
    return {"jump_to": "end"}


def task_of(run, clerk):
    agent = create_plan_agent(None, [], agents={"clerk": clerk})
    [task] = run(agent, given(JOB))["tasks_context"]["tasks"]
    return task


@pytest.mark.parametrize("is_malformed", [True, False])
def test_the_words_beside_a_call_that_was_never_made_are_no_result(run, is_malformed):
    if is_malformed:
        calls = {"invalid_tool_calls": [{"name": "pay", "args": "{to", "id": "1", "error": None}]}
    else:
        calls = {"tool_calls": tool_call("pay", to="ann").tool_calls}
    model = ScriptedModel([AIMessage("Paying Ann.", **calls)])
    task = task_of(run, create_agent(model, [pay], middleware=[] if is_malformed else [ends]))
    assert task["status"] == "failed"
    assert "its call to pay was never made" in task["error"]


@pytest.mark.parametrize("keys", [("messages", "__interrupt__"), ("__interrupt__",)])
def test_an_owner_that_paused_on_a_thread_of_its_own_has_not_finished(run, keys):
    model = ScriptedModel([AIMessage("Paying Ann.", tool_calls=tool_call("pay", to="ann").tool_calls)])
    asks = HumanInTheLoopMiddleware({"pay": True})
    inner = create_agent(model, [pay], middleware=[asks], checkpointer=InMemorySaver())

    def clerk(state):
        out = inner.invoke(state, {"configurable": {"thread_id": "its own"}})
        return {key: out[key] for key in keys}

    task = task_of(run, RunnableLambda(clerk))
    assert task["status"] == "failed"
    assert "paused on a thread of its own" in task["error"]


def test_an_owner_of_another_make_may_end_on_a_call(run):
    last = AIMessage("Paid.", tool_calls=tool_call("Done").tool_calls)
    assert task_of(run, RunnableLambda(lambda _: {"messages": [last]}))["result"] == "Paid."


@pytest.mark.parametrize(
    ("payees", "status"), [(["nobody"], "failed"), (["nobody", "ann"], "completed"), ([], "completed")]
)
def test_a_structured_response_is_not_a_call_that_worked(run, payees, status):
    model = ScriptedModel([*(tool_call("pay", to=to) for to in payees), tool_call("Report", is_paid=True)])
    assert task_of(run, create_agent(model, [pay], response_format=ToolStrategy(Report)))["status"] == status


@pytest.mark.parametrize(("said", "error"), [("FAILED: no receipt", "no receipt"), ("Checked.", None)])
def test_a_structured_response_hides_no_reply_that_gives_up(run, said, error):
    @after_agent
    def checks(state, runtime):
        return {"messages": [AIMessage(said)]}

    model = ScriptedModel([tool_call("Report", is_paid=True)])
    task = task_of(run, create_agent(model, [pay], middleware=[checks], response_format=ToolStrategy(Report)))
    assert (task["error"], task["result"]) == (error, None if error else {"is_paid": True})


@pytest.mark.parametrize("jump", [None, "model"])
@pytest.mark.parametrize(("payees", "status"), [(["eve"], "failed"), (["eve", "ann"], "completed")])
def test_a_step_fails_like_an_owner_if_a_model_hook_blocked_all_its_calls(run, payees, status, jump):
    @after_model(can_jump_to=["model"])
    def blocks(state, runtime):
        for made in state["messages"][-1].tool_calls:
            if made["args"]["to"] == "eve":
                refusal = ToolMessage("not Eve", tool_call_id=made["id"], status="error")
                return {"messages": [refusal], "jump_to": jump}
        return None

    model = ScriptedModel(
        executor=[*(tool_call("pay", to=to) for to in payees), "Paid."], reviewer=["ANSWER: Done."]
    )
    agent = create_plan_agent(model, [pay], middleware=[blocks], max_plan_revisions=0)
    assert tasks(run(agent, given({"id": "job", "subject": "Pay"})))["job"]["status"] == status


def test_a_rejection_stands_though_the_owner_has_summarised_it_away(run, wrap):
    replies = [tool_call("pay", to="ann"), tool_call("echo"), tool_call("pay", to="bob"), "All paid."]
    summaries = SummarizationMiddleware(
        ScriptedModel(lambda _: "So far, so good."), trigger=("messages", 5), keep=("messages", 2)
    )
    middleware = [HumanInTheLoopMiddleware({"pay": True}), summaries]
    clerk = wrap(create_agent(ScriptedModel(replies), [pay, echo], middleware=middleware))
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    run(agent, given(JOB))
    run.resume(agent, {"decisions": [{"type": "reject"}]})
    assert run.resume(agent, {"decisions": [{"type": "approve"}]})["status"] == "rejected"


def test_an_earlier_try_hides_no_failure_of_an_owner_that_remembers_it(run, wrap):
    replies = [tool_call("pay", to="ann"), "FAILED: One is left.", tool_call("pay", to="nobody"), "Paid."]
    clerk = wrap(create_agent(ScriptedModel(replies), [pay], checkpointer=True))
    model = ScriptedModel(
        planner=[plan(JOB)], reviewer=[REVISE, SATISFIED], replanner=[plan(JOB)], summarizer=["Done."]
    )
    agent = create_plan_agent(model, agents={"clerk": clerk}, checkpointer=InMemorySaver(), review="end")
    assert "every tool call by clerk failed" in tasks(run(agent, {"messages": "Pay"}))["job"]["error"]


def test_a_refusal_in_an_earlier_turn_does_not_fail_an_owner_that_remembers_it(run, wrap):
    replies = [tool_call("pay", to="ann"), tool_call("pay", to="ann"), "Paid."]
    clerk = wrap(create_agent(ScriptedModel(replies), [pay], checkpointer=True))
    agent = create_plan_agent(
        None, [pay], agents={"clerk": clerk}, checkpointer=InMemorySaver(), interrupt_on={"pay": True}
    )
    run(agent, given(JOB))
    assert run.resume(agent, {"decisions": [{"type": "reject"}]})["status"] == "rejected"
    assert requests(run(agent, {"redo": "job"})) == [("pay", {"to": "ann"})]
    assert run.resume(agent, {"decisions": [{"type": "approve"}]})["status"] == "completed"


@pytest.mark.parametrize(
    ("first", "second", "status"), [("approve", "reject", "rejected"), ("reject", "approve", "completed")]
)
def test_nor_do_earlier_turns_count_for_one_that_a_function_hides(run, first, second, status):
    model = ScriptedModel([tool_call("pay", to="ann"), "Over.", tool_call("pay", to="bob"), "Over."])
    inner = create_agent(
        model, [pay], checkpointer=True, middleware=[HumanInTheLoopMiddleware({"pay": True})]
    )
    clerk = RunnableLambda(lambda request: inner.invoke(request))
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    for decision in (first, second):
        run(agent, given(JOB))
        out = run.resume(agent, {"decisions": [{"type": decision}]})
    assert out["status"] == status


def test_a_refusal_counts_in_any_of_the_graphs_whose_messages_a_function_joins(run):
    model = ScriptedModel([tool_call("pay", to="ann"), "Over."])
    one = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    two = create_agent(ScriptedModel(["Noted."]))
    clerk = RunnableLambda(
        lambda given: {"messages": one.invoke(given)["messages"] + two.invoke(given)["messages"]}
    )
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    run(agent, given(JOB))
    assert run.resume(agent, {"decisions": [{"type": "reject"}]})["status"] == "rejected"


def test_a_models_cache_knows_a_request_that_comes_again(run):
    clerk = create_agent(FakeListChatModel(responses=["First.", "Second."], cache=InMemoryCache()))
    agent = create_plan_agent(None, [], agents={"clerk": clerk})
    assert [run(agent, given(JOB))["messages"][-1].text for _ in range(2)] == ["First."] * 2


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("is_down_at", ["ann", "bob"])
def test_a_resume_gives_no_earlier_turns_reply_of_an_owner_that_remembers_it(run, is_down_at, is_hidden):
    def pays(to):
        return [tool_call("pay", to=to), *[ConnectionError("down")][: to == is_down_at], f"Paid {to}."]

    replies = ["Nothing is due.", "Nothing is due.", *pays("ann"), *pays("bob")]
    model = ScriptedModel(replies)
    inner = create_agent(model, [pay], checkpointer=True)
    clerk = RunnableLambda(lambda request: inner.invoke(request)) if is_hidden else inner
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    jobs = given(JOB, JOB | {"id": "next", "blocked_by": ["job"]})
    run(agent, jobs)
    with pytest.raises(ConnectionError):
        run(agent, jobs)
    done = tasks(run(agent, None))
    assert (done["job"]["result"], done["next"]["result"]) == ("Paid ann.", "Paid bob.")
    assert sum(message.type == "human" for message in model.calls[-1].messages) == 2


def down(_):
    raise ValueError("503")


def test_a_wrapper_hides_no_error_that_is_worded_as_a_reply(run, wrap):
    clerk = create_agent(ScriptedModel(down), [pay], middleware=[ModelRetryMiddleware(max_retries=0)])
    assert task_of(run, wrap(clerk))["error"] == "the model of clerk failed: ValueError: 503"


def test_a_wrapper_hides_no_call_that_was_never_made(run, wrap):
    reply = AIMessage("Paying.", tool_calls=tool_call("pay", to="ann").tool_calls)
    clerk = create_agent(ScriptedModel([reply]), [pay], middleware=[ends])
    assert "was never made" in task_of(run, wrap(clerk))["error"]


def test_a_fallback_answers_for_an_owner_whose_model_is_down(run):
    clerk = create_agent(ScriptedModel(down), [pay]).with_fallbacks([RunnableLambda(lambda _: "Queued.")])
    assert task_of(run, clerk)["result"] == "Queued."


@pytest.mark.parametrize(("beside", "status"), [({}, "completed"), ({"messages": []}, "failed")])
def test_a_status_counts_only_beside_messages(run, beside, status):
    assert task_of(run, RunnableLambda(lambda _: {"status": "failed"} | beside))["status"] == status


@pytest.mark.parametrize("marker", ["FAILED:", "**FAILED:**", "**FAILED**:", "## FAILED:"])
@pytest.mark.parametrize("owner", [None, "clerk"])
def test_a_reply_that_gives_up_in_markdown_fails_its_task(run, marker, owner):
    reply = f"{marker} no data"
    clerk = create_agent(ScriptedModel([reply]), [])
    agent = create_plan_agent(None, [], models={"executor": ScriptedModel([reply])}, agents={"clerk": clerk})
    out = run(agent, given({"id": "job", "subject": "Sum", "owner": owner}))
    assert (out["status"], tasks(out)["job"]["error"]) == ("failed", "no data")


@pytest.mark.parametrize("build", [create_agent, create_plan_agent])
@pytest.mark.parametrize(("rows", "is_cut"), [(10, False), (20_000, True)])
@pytest.mark.parametrize(
    ("lines", "path"),
    [(['clerk("Count", read())'], "clerk"), (["for n in [1]:", '    clerk("Count", read())'], "for/0/clerk")],
)
def test_a_model_looks_if_an_owner_saw_only_a_part_of_its_data(run, build, rows, is_cut, lines, path):
    def read() -> str:
        """Read."""
        return "row. " * rows

    model = ScriptedModel([program(*lines, 'answer("Counted.")'), "ANSWER: Looked."])
    clerk = build(ScriptedModel(["ANSWER: 7"]), [])
    out = run(create_plan_agent(model, [read], agents={"clerk": clerk}), GOAL)
    assert out["messages"][-1].text == ("Looked." if is_cut else "Counted.")
    assert (path in [cut["task"] for cut in out.get("left_out") or ()]) == is_cut
    assert ("clerk was shown only" in model.calls[-1].messages[-1].text) == is_cut
