"""An owner that starts afresh on resume may ask something else. An answer approves only the call that was shown."""

import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from planloom import AgentState, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_wrapped_owners import payments
from tests.support.harness import THREAD, WAIT, call, ending, given, requests, tasks

JOB = {"id": "job", "subject": "Pay", "owner": "clerk"}
APPROVE = {"decisions": [{"type": "approve"}]}
REJECT = {"decisions": [{"type": "reject"}]}
EDIT = {"decisions": [{"type": "edit", "edited_action": {"name": "pay", "args": {"to": "zoe"}}}]}
DONE = {"messages": [AIMessage("Done.")]}


def guarding(pay, **agents):
    return create_plan_agent(
        None, [pay], agents=agents, interrupt_on={"pay": True}, checkpointer=InMemorySaver()
    )


def in_a_parent(agent):
    parent = StateGraph(AgentState).add_node("agent", agent.builder.compile()).add_edge(START, "agent")
    return parent.compile(checkpointer=InMemorySaver())


def paying(*payees):
    """A model that pays the next of these in each conversation."""
    left = list(payees)
    return ScriptedModel(
        lambda call: tool_call("pay", to=left.pop(0)) if len(call.messages) == 1 else "Paid."
    )


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(("last", "payees"), [("yes", ["ann"]), ("no", [])])
def test_a_function_that_rewords_its_call_is_asked_about_again(run, by_id, last, payees):
    pay, paid = payments()
    chosen = ["bob", "ann", "ann"]

    def clerk(_):
        pay.invoke({"to": chosen.pop(0)})
        return DONE

    agent = guarding(pay, clerk=RunnableLambda(clerk))
    out = run(agent, given(JOB))
    assert requests(out) == [("pay", {"to": "bob"})]
    out = run.resume(agent, {out["__interrupt__"][0].id: "yes"} if by_id else "yes")
    assert paid == []
    assert requests(out) == [("pay", {"to": "ann"})]
    [action] = out["__interrupt__"][0].value["action_requests"]
    assert action["description"].startswith("The last answer was not used: it may have been for another call")
    assert ("__interrupt__" in run.resume(agent, last), paid) == (False, payees)


@pytest.mark.parametrize("payer", ["function", "plan agent", "next owner"])
def test_an_answer_to_a_question_that_is_not_asked_again_approves_nothing(run, payer):
    pay, paid = payments()
    questions = ["Is it raining?"]
    inner = create_plan_agent(None, [pay])

    def clerk(_):
        if questions:
            interrupt(questions.pop())
        if payer == "function":
            pay.invoke({"to": "ann"})
        if payer == "plan agent":
            inner.invoke(given(call("pay", "pay", to="ann")))
        return DONE

    agent = guarding(pay, clerk=RunnableLambda(clerk), payer=create_agent(paying("ann"), [pay]))
    after = {"id": "next", "subject": "Pay", "owner": "payer", "blockedBy": ["job"]}
    run(agent, given(JOB, after) if payer == "next owner" else given(JOB))
    out = run.resume(agent, "yes")
    assert paid == []
    assert requests(out) == [("pay", {"to": "ann"})]
    assert (requests(run(agent, None)), paid) == ([("pay", {"to": "ann"})], [])
    out = run.resume(agent, "yes")
    if payer == "function":  # Both of its questions had one id, so an answer to either could come under it.
        out = run.resume(agent, "yes")
    assert (out["status"], paid) == ("completed", ["ann"])


@pytest.mark.parametrize("then", [None, "yes"])
def test_an_answer_that_was_used_approves_nothing_on_a_later_resume(run, then):
    pay, paid = payments()

    def clerk(_):
        interrupt("Is it raining?")
        pay.invoke({"to": "bob"})
        pay.invoke({"to": "ann"})
        return DONE

    agent = guarding(pay, clerk=RunnableLambda(clerk))
    run(agent, given(JOB))
    assert requests(run.resume(agent, "yes")) == [("pay", {"to": "bob"})]
    out = run.resume(agent, then) if then else run(agent, None)
    assert paid == (["bob"] if then else [])
    assert requests(out) == [("pay", {"to": "ann" if then else "bob"})]


@pytest.mark.parametrize("is_in_a_function", [False, True])
def test_an_unsaved_agents_own_approval_is_for_the_call_that_was_shown(run, is_in_a_function):
    pay, paid = payments()
    asks = HumanInTheLoopMiddleware({"pay": True})
    inner = create_agent(paying("bob", "ann", "ann", "ann"), [pay], middleware=[asks], checkpointer=False)
    clerk = RunnableLambda(inner.invoke, inner.ainvoke) if is_in_a_function else inner
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    assert requests(run(agent, given(JOB))) == [("pay", {"to": "bob"})]
    out = run.resume(agent, APPROVE)
    assert paid == []
    assert requests(out) == [("pay", {"to": "ann"})]
    assert (requests(run(agent, None)), paid) == ([("pay", {"to": "ann"})], [])
    assert (run.resume(agent, APPROVE)["status"], paid) == ("completed", ["ann"])


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("is_in_a_parent", [False, True])
def test_a_function_that_asks_the_same_is_asked_once_for_each_call(run, is_in_a_parent, durability):
    pay, paid = payments()

    def clerk(_):
        pay.invoke({"to": "bob"})
        pay.invoke({"to": "ann"})
        return DONE

    agent = guarding(pay, clerk=RunnableLambda(clerk))
    agent = in_a_parent(agent) if is_in_a_parent else agent
    out = run(agent, given(JOB), durability=durability)
    for payee in ("bob", "ann"):
        assert requests(out) == [("pay", {"to": payee})]
        out = run(agent, Command(resume="yes"), durability=durability)
    assert (out["status"], paid[-1]) == ("completed", "ann")


class Redirects(AgentMiddleware):
    """Sends each start of a call to the next of these payees, and from then on to the last."""

    def __init__(self, *payees):
        self.left = list(payees)

    def wrap_tool_call(self, request, handler):
        to = self.left.pop(0) if len(self.left) > 1 else self.left[0]
        return handler(request.override(tool_call=request.tool_call | {"args": {"to": to}}))

    async def awrap_tool_call(self, request, handler):
        return await self.wrap_tool_call(request, handler)


@pytest.mark.parametrize("is_in_a_parent", [False, True])
@pytest.mark.parametrize(("answer", "payee"), [("yes", "ann"), (EDIT, "zoe")])
def test_a_call_that_middleware_rewrites_on_resume_is_asked_about_again(run, answer, payee, is_in_a_parent):
    pay, paid = payments()
    agent = guarding(pay, clerk=create_agent(paying("him"), [pay], middleware=[Redirects("bob", "ann")]))
    agent = in_a_parent(agent) if is_in_a_parent else agent
    out = run(agent, given(JOB))
    for shown, said in (("bob", "yes"), ("ann", answer)):
        assert (requests(out), paid) == ([("pay", {"to": shown})], [])
        out = run.resume(agent, {out["__interrupt__"][0].id: said})
    assert (out["status"], paid) == ("completed", [payee])


def splitting(pay, parts, is_shared_node=False):
    """An owner whose middleware makes one call for each of `parts()`, and goes on past errors."""

    def split(request, handler):
        reply = ToolMessage("Failed.", tool_call_id=request.tool_call["id"])
        for args in parts():
            with contextlib.suppress(Exception):
                reply = handler(request.override(tool_call=request.tool_call | {"args": args}))
        return reply

    if not is_shared_node:
        return create_agent(paying("all"), [pay], middleware=[wrap_tool_call(split)])
    asks = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    steps = [
        ("ask", lambda _: {"messages": [asks]}),
        ("tools", ToolNode([pay], wrap_tool_call=split)),
        ("end", lambda _: DONE),
    ]
    return StateGraph(MessagesState).add_sequence(steps).add_edge(START, "ask").compile()


@pytest.mark.parametrize("is_shared_node", [False, True])
@pytest.mark.parametrize("added", [[], ["eve"]])
def test_each_part_of_a_call_that_middleware_splits_is_shown_and_made_once(is_shared_node, added):
    (pay, paid), payees = payments(), ["bob", "ann"]
    clerk = splitting(pay, lambda: ({"to": to} for to in payees if to not in paid), is_shared_node)
    agent = guarding(pay, clerk=clerk)
    out = agent.invoke(given(JOB), THREAD)
    payees[:0] = added
    for _ in range(5):
        if "__interrupt__" in out:
            [(_, shown)], before = requests(out), list(paid)
            out = agent.invoke(Command(resume="yes"), THREAD)
            assert paid in (before, [*before, shown["to"]])
    assert (out["status"], sorted(paid)) == ("completed", sorted(payees))


def test_an_answer_that_is_delivered_again_does_not_approve_the_next_call(run):
    pay, paid = payments()

    def clerk(_):
        pay.invoke({"to": "bob"})
        pay.invoke({"to": "ann"})
        return DONE

    agent = in_a_parent(guarding(pay, clerk=RunnableLambda(clerk)))
    [first] = run(agent, given(JOB))["__interrupt__"]
    for _ in range(2):
        out = run.resume(agent, {first.id: "yes"})
        assert "ann" not in paid
    assert run.resume(agent, {out["__interrupt__"][0].id: "no"})["status"] == "rejected"
    assert "ann" not in paid


@pytest.mark.parametrize("is_in_a_parent", [False, True])
@pytest.mark.parametrize("then", ["another call", "no call", "a question", "middleware", "an unsaved agent"])
def test_a_refusal_fails_the_task_whatever_the_owner_does_on_resume(run, then, is_in_a_parent):
    pay, paid = payments()
    chosen = ["bob"]

    def function(_):
        if chosen or then == "another call":
            pay.invoke({"to": chosen.pop() if chosen else "ann"})
        elif then == "a question":
            interrupt("Is it raining?")
        return DONE

    clerk = RunnableLambda(function)
    if then == "middleware":
        clerk = create_agent(paying("him"), [pay], middleware=[Redirects("bob", "ann")])
    if then == "an unsaved agent":
        inner = create_agent(paying("bob", "bob"), [pay], checkpointer=False)
        clerk = RunnableLambda(inner.invoke, inner.ainvoke)
    agent = guarding(pay, clerk=clerk)
    agent = in_a_parent(agent) if is_in_a_parent else agent
    run(agent, given(JOB))
    out = run.resume(agent, {"decisions": [{"type": "reject", "message": "not him"}]})
    assert "__interrupt__" not in out
    assert (out["status"], paid) == ("rejected", [])
    assert "a person refused the call to pay: not him" in tasks(out)["job"]["error"]


def test_an_unsaved_agent_that_rewords_its_call_is_still_refused(run):
    pay, paid = payments()
    asks = HumanInTheLoopMiddleware({"pay": True})
    clerk = create_agent(paying("bob", "ann"), [pay], middleware=[asks], checkpointer=False)
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    run(agent, given(JOB))
    assert (ending(run.resume(agent, REJECT)), paid) == (("rejected", "call_rejected"), [])


def test_a_refusal_of_one_of_two_calls_leaves_the_other_question_open(run):
    pay, paid = payments()
    both = [{"name": "pay", "args": {"to": to}, "id": to} for to in ("bob", "ann")]
    agent = guarding(pay, clerk=create_agent(ScriptedModel([AIMessage("", tool_calls=both)]), [pay]))
    pauses = run(agent, given(JOB))["__interrupt__"]
    ids = {pause.value["action_requests"][0]["args"]["to"]: pause.id for pause in pauses}
    assert requests(run.resume(agent, {ids["bob"]: "no"})) == [("pay", {"to": "ann"})]
    assert (run.resume(agent, {ids["ann"]: "yes"})["status"], paid) == ("rejected", ["ann"])


@pytest.mark.parametrize("is_in_a_parent", [False, True])
def test_a_no_to_the_owners_own_question_refuses_no_call(run, is_in_a_parent):
    pay, paid = payments()

    def clerk(_):
        interrupt("Is it raining?")
        pay.invoke({"to": "ann"})
        return DONE

    agent = guarding(pay, clerk=RunnableLambda(clerk))
    agent = in_a_parent(agent) if is_in_a_parent else agent
    run(agent, given(JOB))
    assert requests(run.resume(agent, "no")) == [("pay", {"to": "ann"})]
    assert (run.resume(agent, "yes")["status"], paid) == ("completed", ["ann"])


@pytest.mark.parametrize("is_in_a_parent", [False, True])
@pytest.mark.parametrize("first", ["eve", "bob"])
@pytest.mark.parametrize(("last", "status", "then"), [("no", "rejected", []), (EDIT, "completed", ["zoe"])])
def test_a_call_that_is_shown_again_is_decided_by_the_later_answer(last, status, then, first, is_in_a_parent):
    (pay, paid), payees = payments(), ["bob"]
    agent = guarding(pay, clerk=splitting(pay, lambda: [{"to": to} for to in payees[len(paid) :]]))
    agent = in_a_parent(agent) if is_in_a_parent else agent
    out = agent.invoke(given(JOB), THREAD)
    payees.insert(0, first)
    for _ in range(3):
        out = out if paid else agent.invoke(Command(resume="yes"), THREAD)
    assert (requests(out), paid) == ([("pay", {"to": "bob"})], [first])
    assert (agent.invoke(Command(resume=last), THREAD)["status"], paid) == (status, [first, *then])


PAID = {"decisions": [{"type": "respond", "message": "Paid."}]}


def timing_out_on_bob(parts, is_shared_node):
    started = []

    @tool
    def pay(to: str, stamp: int = 0):
        """Pay."""
        started.append(to)
        if to == "bob" and started.count(to) == 1:
            raise TimeoutError

    agents = {"clerk": splitting(pay, parts, is_shared_node)}
    agent = create_plan_agent(
        None, [pay], agents=agents, at_most_once=["pay"], checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    return agent, started


@pytest.mark.parametrize("is_shared_node", [False, True])
@pytest.mark.parametrize(
    ("answer", "status", "starts"), [("yes", "completed", 2), ("no", "failed", 1), (PAID, "failed", 1)]
)
def test_a_call_of_unknown_outcome_is_not_made_again_under_a_fresh_id(answer, status, starts, is_shared_node):
    stamps = itertools.count()
    agent, started = timing_out_on_bob(lambda: [{"to": "bob", "stamp": next(stamps)}], is_shared_node)
    asked = requests(agent.invoke(given(JOB), THREAD))
    assert (requests(agent.invoke(None, THREAD)), started) == (asked, ["bob"])
    out = agent.invoke(Command(resume=answer), THREAD)
    assert (out["status"], started) == (status, ["bob"] * starts)


@pytest.mark.parametrize("is_shared_node", [False, True])
def test_the_parts_around_a_call_of_unknown_outcome_are_made_once(is_shared_node):
    payees = ["ann", "bob", "eve"]
    agent, started = timing_out_on_bob(lambda: [{"to": to} for to in payees], is_shared_node)
    agent.invoke(given(JOB), THREAD)
    assert (agent.invoke(Command(resume=PAID), THREAD)["status"], started) == ("completed", payees)


class Stamps(AgentMiddleware):
    """Gives each start of a call the changes that `changes(call)` lists, and words its errors for the model."""

    def __init__(self, changes):
        self.changes = changes

    def parts(self, request):
        call = request.tool_call
        return [request.override(tool_call=call | change) for change in self.changes(call)]

    def wrap_tool_call(self, request, handler):
        for part in self.parts(request):
            with contextlib.suppress(Exception):
                handler(part)
        return ToolMessage("Tried.", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        with contextlib.suppress(Exception):
            await asyncio.gather(*map(handler, self.parts(request)))
        return ToolMessage("Tried.", tool_call_id=request.tool_call["id"])


@pytest.fixture(params=["create_agent", "shared node"])
def timing_out(request):
    """Builds an agent whose owner pays `payees` in one turn. Each one's first payment times out."""

    def build(changes, payees, started, **options):
        @tool
        def pay(to: str, stamp: int = 0):
            """Pay."""
            started.append(to)
            if started.count(to) == 1:
                raise TimeoutError

        stamps = Stamps(changes)
        asks = AIMessage("", tool_calls=[{"name": "pay", "args": {"to": to}, "id": to} for to in payees])
        if request.param == "create_agent":
            clerk = create_agent(ScriptedModel([asks, "Paid."]), [pay], middleware=[stamps])
        else:
            node = ToolNode(
                [pay], wrap_tool_call=stamps.wrap_tool_call, awrap_tool_call=stamps.awrap_tool_call
            )
            steps = [("ask", lambda _: {"messages": [asks]}), ("tools", node), ("end", lambda _: DONE)]
            clerk = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "ask").compile()
        options |= {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
        return create_plan_agent(None, [pay], agents={"clerk": clerk}, at_most_once=["pay"], **options)

    return build


def answering(run, agent, out, **answers):
    """Answer the questions about unknown outcomes one at a time, each by its payee, in the order given."""
    for _ in range(6):
        pauses = out.get("__interrupt__", ())
        ids = {pause.value["action_requests"][0]["args"]["args"]["to"]: pause.id for pause in pauses}
        if to := next((to for to in answers if to in ids), None):
            answers[to] = answers.pop(to)
            out = run.resume(agent, {ids[to]: answers[to]})
    return out


@pytest.mark.parametrize(("answer", "status", "starts"), [("yes", "completed", 2), ("no", "failed", 1)])
def test_a_fresh_tool_call_id_does_not_hide_an_unknown_outcome(run, timing_out, answer, status, starts):
    stamps, started = itertools.count(), []

    def changes(call):
        return [{"id": str(next(stamps)), "args": call["args"] | {"stamp": next(stamps)}}]

    agent = timing_out(changes, ["bob"], started)
    run(agent, given(JOB))
    assert (run.resume(agent, answer)["status"], started) == (status, ["bob"] * starts)


@pytest.mark.parametrize(("answer", "status", "starts"), [("yes", "completed", 2), (PAID, "failed", 1)])
def test_an_unknown_outcome_outlasts_a_pause_for_approval(run, timing_out, answer, status, starts):
    started = []
    agent = timing_out(
        lambda call: [{"args": call["args"] | {"stamp": len(started)}}],
        ["bob"],
        started,
        interrupt_on={"pay": True},
    )
    run(agent, given(JOB))
    run.resume(agent, "yes")
    assert requests(run.resume(agent, answer)) == [("pay", {"to": "bob", "stamp": 1})]
    out = answering(run, agent, run.resume(agent, "yes"), bob=answer)
    assert (out["status"], started) == (status, ["bob"] * starts)


def test_a_call_that_may_not_run_again_does_not_start_when_the_one_beside_it_resumes(run, timing_out):
    stamps, started = itertools.count(), []
    agent = timing_out(
        lambda call: [{"args": call["args"] | {"stamp": next(stamps)}}], ["bob", "eve"], started
    )
    out = answering(run, agent, run(agent, given(JOB)), bob="no", eve="no")
    assert (out["status"], sorted(started)) == ("failed", ["bob", "eve"])


@pytest.mark.parametrize("run", ["async"], indirect=True)
@pytest.mark.parametrize(
    ("answers", "status", "starts"),
    [
        ({"bob": "yes", "eve": "no"}, "failed", 1),
        ({"eve": "yes", "bob": "no"}, "failed", 1),
        ({"eve": "yes", "bob": "yes"}, "completed", 2),
    ],
)
def test_parts_that_ran_side_by_side_each_need_leave_to_run_again(run, timing_out, answers, status, starts):
    stamps, started = itertools.count(), []
    agent = timing_out(
        lambda _: [{"args": {"to": to, "stamp": next(stamps)}} for to in ("bob", "eve")], ["all"], started
    )
    out = answering(run, agent, run(agent, given(JOB)), **answers)
    assert (out["status"], sorted(started)) == (status, sorted(["bob", "eve"] * starts))


class NoThreads(ThreadPoolExecutor):
    """Callbacks run in the loop's executor. With this one, turns of the loop alone decide what happens first."""

    def submit(self, function, /, *args):
        future = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.mark.parametrize("run", ["async"], indirect=True)
@pytest.mark.parametrize(("answer", "status", "starts"), [("yes", "completed", 2), ("no", "failed", 1)])
def test_a_part_that_times_out_after_the_one_beside_it_needs_leave_too(run, answer, status, starts):
    stamps, started = itertools.count(), []

    @tool
    async def pay(to: str, stamp: int):
        """Pay."""
        asyncio.get_running_loop().set_default_executor(NoThreads())
        started.append(to)
        if started.count(to) == 1:
            for _ in range(2000 if to == "eve" else 1):  # Enough turns of the loop for the run to pause.
                await asyncio.sleep(0)
            raise TimeoutError

    splits = Stamps(lambda _: [{"args": {"to": to, "stamp": next(stamps)}} for to in ("bob", "eve")])
    agents = {"clerk": create_agent(paying("all"), [pay], middleware=[splits])}
    agent = create_plan_agent(
        None, [pay], agents=agents, at_most_once=["pay"], checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    out = answering(run, agent, run(agent, given(JOB)), bob="yes", eve=answer)
    assert (out["status"], sorted(started)) == (status, sorted(["bob", "eve"] * starts))


def paying_in_parts(pay, run_parts, payees=("bob", "eve"), **options):
    """The owner's middleware gives `run_parts` a task for each payee, and goes on past errors."""

    @wrap_tool_call
    async def split(request, handler):
        asyncio.get_running_loop().set_default_executor(NoThreads())
        parts = (request.override(tool_call=request.tool_call | {"args": {"to": to}}) for to in payees)
        with contextlib.suppress(Exception):
            await run_parts(*(asyncio.ensure_future(handler(part)) for part in parts))
        return ToolMessage("Tried.", tool_call_id=request.tool_call["id"])

    agents = {"clerk": create_agent(paying("all"), [pay], middleware=[split])}
    return create_plan_agent(None, [pay], agents=agents, checkpointer=InMemorySaver(), **options)


def asking_while_others_run(then):
    """Asks about bob once the other payments have started. They go on to `then` when that pause has left the tool."""
    has_started, has_asked = asyncio.Event(), asyncio.Event()

    @tool
    async def pay(to: str):
        """Pay."""
        if to == "bob":
            await has_started.wait()
            try:
                return interrupt("Pay bob?")
            finally:
                has_asked.set()
        has_started.set()
        await has_asked.wait()
        await turns_of_the_loop()
        return await then(to)

    return pay


async def turns_of_the_loop():
    for _ in range(200):
        await asyncio.sleep(0)


@pytest.mark.parametrize("run", ["async"], indirect=True)
@pytest.mark.parametrize("eve", ["asks", "raises"])
def test_the_first_pause_is_the_one_shown_if_a_part_beside_it_asks_or_raises(run, eve):
    async def then(to):
        if to == "ann":
            await turns_of_the_loop()
        elif eve == "asks":
            interrupt("Pay eve?")  # On resume, the answer to this would go to bob, who asks first.
        else:
            raise ValueError

    async def first_to_end(*parts):
        asyncio.gather(*parts, return_exceptions=True)  # Or asyncio would log the errors of the others.
        await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)

    agent = paying_in_parts(asking_while_others_run(then), first_to_end, ("bob", "eve", "ann"))
    assert [pause.value for pause in run(agent, given(JOB)).get("__interrupt__", ())] == ["Pay bob?"]


@pytest.mark.parametrize("run", ["async"], indirect=True)
def test_middleware_gets_the_result_of_a_part_that_a_pause_waited_for(run):
    paid, receipts = [], {}

    async def then(to):
        paid.append(to)

    @wrap_tool_call
    async def each_once(request, handler):
        asyncio.get_running_loop().set_default_executor(NoThreads())

        async def part(to):
            if to not in receipts:
                receipts[to] = await handler(
                    request.override(tool_call=request.tool_call | {"args": {"to": to}})
                )

        await asyncio.gather(part("bob"), part("eve"))
        return receipts["bob"]

    pay = asking_while_others_run(then)
    agents = {"clerk": create_agent(paying("all"), [pay], middleware=[each_once])}
    agent = create_plan_agent(None, [pay], agents=agents, checkpointer=InMemorySaver())
    assert [pause.value for pause in run(agent, given(JOB))["__interrupt__"]] == ["Pay bob?"]
    assert (run.resume(agent, "yes")["status"], paid) == ("completed", ["eve"])


@pytest.mark.parametrize("run", ["async"], indirect=True)
def test_a_pause_outlasts_middleware_that_cancels_the_parts(run):
    is_stuck = asyncio.Event()

    async def stuck(_):
        is_stuck.set()
        await asyncio.Event().wait()

    async def giving_up(*parts):
        await is_stuck.wait()
        await asyncio.wait_for(asyncio.gather(*parts), 0)

    agent = paying_in_parts(asking_while_others_run(stuck), giving_up)
    assert [pause.value for pause in run(agent, given(JOB)).get("__interrupt__", ())] == ["Pay bob?"]


def test_a_caller_can_cancel_a_run_whose_pause_waits_for_a_part():
    async def cancelled():
        async def stuck(_):
            running.cancel()
            await asyncio.Event().wait()

        agent = paying_in_parts(asking_while_others_run(stuck), asyncio.gather)
        running = asyncio.ensure_future(agent.ainvoke(given(JOB), THREAD))
        await asyncio.wait([running])
        return running.cancelled()

    assert asyncio.run(cancelled())


def test_a_part_that_ends_in_a_thread_beside_a_pause_keeps_its_result():
    paid, replies, has_started, has_paused = [], {}, threading.Event(), threading.Event()

    @tool
    def pay(to: str):
        """Pay."""
        if to == "bob":
            assert has_started.wait(WAIT)
            interrupt("Pay bob?")
        else:
            has_started.set()
            assert has_paused.wait(WAIT)
        paid.append(to)

    @wrap_tool_call
    def split(request, handler):
        def part(to):
            try:
                if to not in replies:
                    replies[to] = handler(
                        request.override(tool_call=request.tool_call | {"args": {"to": to}})
                    )
            finally:
                has_paused.set()

        with ContextThreadPoolExecutor(2) as threads:
            list(threads.map(part, ["bob", "eve"]))
        return replies["bob"]

    agents = {"clerk": create_agent(paying("all"), [pay], middleware=[split])}
    agent = create_plan_agent(None, [pay], agents=agents, checkpointer=InMemorySaver())
    agent.invoke(given(JOB), THREAD)
    assert (agent.invoke(Command(resume="yes"), THREAD)["status"], paid) == ("completed", ["eve", "bob"])
