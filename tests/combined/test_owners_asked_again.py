"""Owners where they meet failures, revisions and more than one pause."""

import asyncio
import itertools
import threading
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from planloom import ConfigurationError, ToolOptions, create_plan_agent
from planloom.roles import Action, Role
from planloom.state.agent_state import AgentState
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import REVISE, SATISFIED, THREAD, WAIT, answer, call, echo, fail, given, plan

ASKS = program('clerk("Pay Ann")')
LOOKED = "ANSWER: Looked."


def payments(**metadata):
    paid = []

    @tool
    def pay(to: str) -> dict:
        """Pay."""
        paid.append(to)
        return {"receipt": len(paid)}

    pay.metadata = metadata
    return pay, paid


def pays(*names):
    return [tool_call("pay", to=name) for name in names]


def graph(pay):
    return create_agent(ScriptedModel([*pays("ann"), "", *pays("ann"), "Done."]), [pay])


def nested(pay):
    first = call("p", "pay", to="ann")
    plans = [plan(first, call("f", "fail") | {"blocked_by": ["p"]}), plan(first)]
    model = ScriptedModel(planner=plans, reviewer=["UNABLE: No."], summarizer=["Done."])
    return create_plan_agent(model, [pay, fail], max_plan_revisions=0, review="failures")


def role(pay):
    tries = iter([fail, lambda: "Done."])
    actions = [
        Action("pick", run=lambda _: "ann"),
        Action("pay", run=pay.func),
        Action("end", run=lambda _: next(tries)()),
    ]
    return Role("clerk", actions=actions, mode="by_order")


def boss(replies, tools, clerk, **options):
    model = ScriptedModel(replies)
    return create_plan_agent(
        model, tools, agents={"clerk": clerk}, checkpointer=InMemorySaver(), **options
    ), model


@pytest.mark.parametrize("owner", [graph, role])
def test_an_owner_that_is_asked_again_does_not_repeat_a_side_effect(run, owner):
    pay, paid = payments()
    acts = {"pay": ToolOptions(side_effects=True)}
    agent, _ = boss([ASKS, program('answer(clerk("Try again"))')], [pay], owner(pay), tool_options=acts)
    assert (answer(run(agent, GOAL)), paid) == ("Done.", ["ann"])


@pytest.mark.parametrize("owner", [graph, nested])
def test_nor_one_that_only_its_own_tool_declares(run, owner):
    pay, paid = payments(side_effects=True)
    agent, _ = boss([ASKS, program('answer(clerk("Try again"))')], [echo], owner(pay))
    assert (answer(run(agent, GOAL)), paid) == ("Done.", ["ann"])


def test_a_later_plan_that_makes_the_call_itself_gets_the_owners_result(run):
    pay, paid = payments(side_effects=True)
    agent, _ = boss([ASKS, program("""answer(f"No. {pay('ann')['receipt']}")"""), LOOKED], [pay], graph(pay))
    out = run(agent, GOAL)
    assert (out["status"], paid) == ("completed", ["ann"])
    assert {"receipt": 1} in [task.get("result") for task in out["tasks_context"]["tasks"]]


def test_calls_are_remembered_across_pauses_and_a_second_equal_call_is_made(run):
    pay, paid = payments(side_effects=True)
    clerk = create_agent(ScriptedModel([*pays("ann", "bob"), "", *pays("ann", "bob", "ann"), "Done."]), [pay])
    agent, model = boss(
        [ASKS, program('answer(clerk("Again"))'), LOOKED], [pay], clerk, interrupt_on={"pay": True}
    )
    run(agent, GOAL)
    for _ in range(3):
        out = run.resume(agent, True)
    assert (out["status"], paid) == ("completed", ["ann", "bob", "ann"])
    assert "started these calls: pay({'to': 'ann'}), pay({'to': 'bob'})" in model.calls[1].text


def test_an_edit_is_reviewed_though_the_owner_paused_again(run):
    pay, paid = payments()
    clerk = create_agent(ScriptedModel([*pays("ann", "bob"), "Done."]), [pay])
    replies = [program('clerk("Pay both")', 'answer("Paid Ann and Bob")'), LOOKED]
    agent, _ = boss(replies, [pay], clerk, interrupt_on={"pay": True})
    run(agent, GOAL)
    run.resume(agent, {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "cy"}}})
    assert (answer(run.resume(agent, True)), paid) == ("Looked.", ["cy", "bob"])


def test_a_failed_save_of_the_parent_graph_alone_is_the_error_that_is_raised(run):
    class FullAtTheTop(InMemorySaver):
        def put(self, config, checkpoint, metadata, versions):
            if not config["configurable"]["checkpoint_ns"] and metadata["step"] == 0:
                assert entered.wait(30)
                raise OSError("the disk is full")
            return super().put(config, checkpoint, metadata, versions)

        async def aput(self, *args):
            return await asyncio.to_thread(self.put, *args)

    def node(state):
        entered.set()
        return create_plan_agent(None, [echo])

    entered = threading.Event()
    parent = StateGraph(AgentState).add_node("agent", RunnableLambda(node)).add_edge(START, "agent")
    with pytest.raises(OSError, match="disk is full"):
        run(parent.compile(checkpointer=FullAtTheTop()), given(call("e", "echo")))


def one_tool_node(tools, *wanted, **options):
    """A graph of its own, whose one tool node makes all the calls."""
    asks = AIMessage("", tool_calls=[made.tool_calls[0] | {"id": str(n)} for n, made in enumerate(wanted)])
    steps = [
        ("ask", lambda _: {"messages": [asks]}),
        ("tools", ToolNode(tools, **options)),
        ("end", lambda _: {"messages": [AIMessage("Done.")]}),
    ]
    return StateGraph(MessagesState).add_sequence(steps).add_edge(START, "ask").compile()


@pytest.mark.parametrize("order", [("ann", "bob"), ("bob", "ann")])
@pytest.mark.parametrize("refused", [None, "ann", "bob"])
def test_each_call_of_a_tool_node_gets_its_own_answer_and_runs_once(run, order, refused):
    pay, paid = payments()
    clerk = one_tool_node([pay], *pays("ann", "bob"))
    replies = [program('answer(clerk("Pay"))'), "UNABLE: No."]
    agent, _ = boss(replies, [pay], clerk, interrupt_on={"pay": True})
    ids = {p.value["action_requests"][0]["args"]["to"]: p.id for p in run(agent, GOAL)["__interrupt__"]}
    for name in order:
        out = run.resume(agent, {ids[name]: name != refused})
    assert paid == [name for name in order if name != refused]
    assert out["status"] == ("rejected" if refused else "completed")


def test_a_pause_for_an_unknown_outcome_does_not_repeat_the_call_beside_it(run):
    noted = []

    @tool
    def note() -> Command:
        """Note."""
        noted.append(1)
        return Command(update={"messages": [ToolMessage("Noted.", tool_call_id="0")]})

    @tool
    def send() -> str:
        """Send."""
        raise TimeoutError

    clerk = one_tool_node([note, send], tool_call("note"), tool_call("send"))
    options = {"at_most_once": ["send"], "store": InMemoryStore()}
    agent, _ = boss([program('answer(clerk("Send"))'), "ANSWER: Done."], [send], clerk, **options)
    run(agent, GOAL)
    assert (answer(run.resume(agent, {"type": "respond", "result": "sent"})), noted) == ("Done.", [1])


@pytest.mark.parametrize("is_first", [True, False])
def test_a_call_that_raised_beside_a_paused_one_is_not_made_again(run, is_first):
    pay, _ = payments()
    tries = []

    @tool
    def ship() -> str:
        """Ship."""
        tries.append(1)
        time.sleep(0.05)  # The pause beside it comes first.
        raise LookupError("no label")

    wanted = [tool_call("ship"), *pays("ann")][:: 1 if is_first else -1]
    replies = [program('answer(clerk("Pay"))'), "UNABLE: No."]
    agent, _ = boss(replies, [pay], one_tool_node([pay, ship], *wanted), interrupt_on={"pay": True})
    out = run(agent, GOAL)
    if "__interrupt__" in out:
        out = run.resume(agent, True)
    assert (tries, out["status"]) == ([1], "failed")
    assert "LookupError: no label" in out["tasks_context"]["tasks"][0]["error"]


@pytest.mark.parametrize("is_hand_built", [False, True])
def test_a_call_that_was_running_when_the_one_beside_it_raised_is_remembered(run, is_hand_built):
    paid, has_begun, outages = [], threading.Event(), [ValueError("no label")]

    @tool
    def pay() -> str:
        """Pay."""
        paid.append(1)
        has_begun.set()
        time.sleep(0.1)
        return "paid"

    @tool
    def ship() -> str:
        """Ship."""
        has_begun.wait(WAIT)
        if outages:
            raise outages.pop()
        return "shipped"

    pay.metadata = {"side_effects": True}
    both = AIMessage("", tool_calls=[{"name": name, "args": {}, "id": name} for name in ("pay", "ship")])
    clerk = create_agent(ScriptedModel([both, both, "Done."]), [pay, ship])
    if is_hand_built:
        clerk = one_tool_node([pay, ship], tool_call("pay"), tool_call("ship"))
    agent, _ = boss([ASKS, program('clerk("Try again")'), LOOKED], [], clerk)
    assert (run(agent, GOAL)["status"], paid) == ("completed", [1])


JOB = given({"id": "job", "subject": "Pay", "owner": "clerk"})


@pytest.mark.parametrize("depth", [1, 2])
def test_a_plan_agent_knows_of_a_side_effect_from_the_agent_above(run, depth):
    pay, paid = payments()
    replies = [program('pay("ann")'), program("echo(1)", 'pay(to="ann")'), LOOKED]
    agent = clerk = create_plan_agent(ScriptedModel(replies * 2), [pay, echo])
    if depth == 2:
        agent = create_plan_agent(ScriptedModel([ASKS, LOOKED]), [], agents={"clerk": clerk})
    agent, _ = boss([LOOKED], [pay], agent, tool_options={"pay": ToolOptions(side_effects=True)})
    assert (run(agent, JOB)["status"], paid) == ("completed", ["ann"])
    run(clerk, GOAL)
    assert paid == ["ann"] * 3, "by itself, it knows of none"


DECLARATIONS = [{"tool_options": {"pay": ToolOptions(side_effects=True)}}, {"at_most_once": ["pay"]}]


@pytest.mark.parametrize("declares", DECLARATIONS)
def test_the_agent_above_remembers_what_only_a_nested_agent_declares_in_its_own_owner(run, declares):
    pay, paid = payments()
    asks = program('answer(payer("Pay Ann"))')
    model = ScriptedModel([asks, "UNABLE: No.", asks])
    clerk = create_plan_agent(model, [pay], agents={"payer": graph(pay)}, **declares)
    agent, _ = boss([ASKS, program('answer(clerk("Try again"))')], [], clerk, store=InMemoryStore())
    assert (answer(run(agent, GOAL)), paid) == ("Done.", ["ann"])


@pytest.mark.parametrize("declares", DECLARATIONS)
def test_a_nested_agent_remembers_what_only_the_agent_above_declares_in_its_own_owner(run, declares):
    pay, paid = payments()
    model = ScriptedModel([program('payer("Pay Ann")'), program('answer(payer("Try again"))')])
    clerk = create_plan_agent(model, [], agents={"payer": graph(pay)})
    agent, _ = boss([LOOKED], [pay], clerk, store=InMemoryStore(), **declares)
    assert (run(agent, JOB)["status"], paid) == ("completed", ["ann"])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    ("again", "status"),
    [([], "partial"), (["echo(1)"], "partial"), (['pay("ann")'], "partial"), (['pay("bo")'], "completed")],
)
def test_a_nested_agent_replaces_a_failed_side_effect_only_by_acting(run, again, status, depth):
    def pay(to: str):
        """Pay."""
        if to == "bob":
            raise ValueError("no such account")

    replies = [program('pay("ann")', 'pay("bob")'), "UNABLE: No.", *map(program, again), "ANSWER: Paid."]
    options = {"pay": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)}
    clerk = create_plan_agent(ScriptedModel(replies), [pay, echo], tool_options=options)
    if depth == 2:
        model = ScriptedModel([ASKS, "UNABLE: No.", ASKS, LOOKED])
        clerk = create_plan_agent(model, [], agents={"clerk": clerk})
    agent, _ = boss([ASKS, program('clerk("Try again")'), LOOKED, LOOKED], [], clerk)
    assert run(agent, GOAL)["status"] == status


@pytest.mark.parametrize("depth", [1, 2])
def test_try_does_not_catch_an_owner_that_fails_after_a_side_effect_in_its_own_code(run, depth):
    pay, paid = payments()
    payer, options = graph(pay), DECLARATIONS[0]

    def ask_payer() -> str:
        """Have Ann paid."""
        return answer(payer.invoke({"messages": "Pay Ann"}))

    clerk = create_agent(ScriptedModel([tool_call("ask_payer"), "FAILED: no receipt"] * 2), [ask_payer])
    if depth == 2:
        model = ScriptedModel([ASKS, "UNABLE: No."] * 2)
        clerk, options = create_plan_agent(model, [pay], agents={"clerk": clerk}, **options), {}
    tries = program("try:", '    clerk("Pay Ann")', "except Exception:", '    clerk("Try again")')
    agent, _ = boss([tries, "UNABLE: No."], [pay], clerk, **options)
    assert (run(agent, GOAL)["status"], paid) == ("failed", ["ann"])


def test_the_error_of_a_tool_that_has_the_last_word_is_no_result(run):
    @tool(return_direct=True)
    def send() -> str:
        """Send."""
        raise ToolException("no line")

    send.handle_tool_error = True
    clerk = create_agent(ScriptedModel([tool_call("echo", value=1), tool_call("send")]), [echo, send])
    [task] = run(create_plan_agent(None, [], agents={"clerk": clerk}), JOB)["tasks_context"]["tasks"]
    assert task["status"] == "failed"
    assert "no line" in task["error"]


@pytest.mark.parametrize("is_own", [True, False])
def test_a_tools_own_pause_does_not_repeat_the_side_effects_beside_it(run, is_own):
    pay, paid = payments(**{"side_effects": True} if is_own else {})

    @tool
    def ask() -> str:
        """Ask."""
        return interrupt("Which account?")

    clerk = one_tool_node([pay, ask], tool_call("ask"), *pays("ann", "bob"))
    options = {} if is_own else {"pay": ToolOptions(side_effects=True)}
    agent, _ = boss([LOOKED], [pay] if options else [], clerk, tool_options=options)
    run(agent, JOB)
    assert (run.resume(agent, "main")["status"], sorted(paid)) == ("completed", ["ann", "bob"])


def test_a_pause_waits_for_a_call_that_the_nodes_own_wrapper_holds_up():
    pay, paid = payments()

    async def audit(request, execute):
        if request.tool_call["args"]["to"] == "bob":
            await asyncio.sleep(0.3)  # Long enough for the run to pause without this call.
        return await execute(request)

    async def pause_and_resume():
        await agent.ainvoke(JOB, THREAD)
        assert paid == ["bob"]
        await agent.ainvoke(Command(resume=True), THREAD)

    clerk = one_tool_node([pay], *pays("ann", "bob"), awrap_tool_call=audit)
    agent, _ = boss([LOOKED], [pay], clerk, interrupt_on={"pay": lambda args: args["to"] == "ann"})
    asyncio.run(pause_and_resume())
    assert paid == ["bob", "ann"]


@pytest.mark.parametrize("is_a_plan_agent", [True, False])
def test_an_owners_own_tool_is_known_by_the_arguments_that_it_receives(run, is_a_plan_agent):
    paid = []

    @tool
    def pay(amount: float, currency: str = "USD") -> str:
        """Pay."""
        paid.append(amount)
        return "paid"

    pay.metadata = {"side_effects": True}
    if is_a_plan_agent:
        replies = [program("pay(5)"), "UNABLE: No.", program('pay(5, "USD")'), "ANSWER: Done."]
        clerk = create_plan_agent(ScriptedModel(replies), [pay])
    else:
        replies = [tool_call("pay", amount=5), "", tool_call("pay", amount=5, currency="USD"), "Done."]
        clerk = create_agent(ScriptedModel(replies), [pay])
    agent, _ = boss([ASKS, program('answer(clerk("Try again"))')], [], clerk)
    assert (answer(run(agent, GOAL)), paid) == ("Done.", [5])


@pytest.mark.parametrize("checkpointer", [None, False])
def test_a_resume_after_a_models_outage_repeats_no_side_effect_of_an_owner(run, checkpointer):
    pay, paid = payments(side_effects=True)
    outages = [1, 1]

    def reply(made):
        answered = sum(message.type == "tool" for message in made.messages)
        if answered == 1 and outages:
            raise ConnectionError(outages.pop())
        return tool_call("pay", to="ann") if answered < 2 else "Done."

    agent, _ = boss([LOOKED], [], create_agent(ScriptedModel(reply), [pay], checkpointer=checkpointer))
    for request in (JOB, None):
        with pytest.raises(ConnectionError):
            run(agent, request)
        assert paid == ["ann"]
    assert (run(agent, None)["status"], paid) == ("completed", ["ann", "ann"])


@pytest.mark.parametrize("make", ["create_agent", "by hand", "plan agent"])
@pytest.mark.parametrize("is_an_outage", [False, True])
def test_an_error_in_another_branch_of_a_team_repeats_no_side_effect(run, is_an_outage, make):
    paid, has_begun, has_failed = [], threading.Event(), threading.Event()

    @tool
    def pay() -> str:
        """Pay."""
        paid.append(1)
        has_begun.set()
        has_failed.wait(WAIT)
        time.sleep(0.1)  # Either order must do, and this one is the harder.
        return "paid"

    def write(_):
        has_begun.wait(WAIT)
        if not has_failed.is_set():
            has_failed.set()
            raise ConnectionError("no line")
        return "Written."

    pay.metadata = {"side_effects": True}
    model = ScriptedModel(lambda made: "Done." if made.messages[-1].type == "tool" else tool_call("pay"))
    payer = one_tool_node([pay], tool_call("pay")) if make == "by hand" else create_agent(model, [pay])
    if make == "plan agent":
        payer = create_plan_agent(ScriptedModel(lambda _: program("answer(pay())")), [pay])
    writer = (
        create_agent(ScriptedModel(write), []) if is_an_outage else lambda _: {"messages": [("ai", write(_))]}
    )
    team = StateGraph(MessagesState).add_node("payer", payer).add_node("writer", writer)
    team.add_edge(START, "payer").add_edge(START, "writer")
    replies = [ASKS, LOOKED] if is_an_outage else [ASKS, program('clerk("Try again")'), LOOKED]
    agent, _ = boss(replies, [], team.compile())
    if is_an_outage:
        with pytest.raises(ConnectionError):
            run(agent, GOAL)
    assert (run(agent, None if is_an_outage else GOAL)["status"], paid) == ("completed", [1])


def paying_graph(pay):
    return create_agent(ScriptedModel([*pays("ann"), "Done."]), [pay])


def paying_plan(pay):
    return create_plan_agent(ScriptedModel([program('pay("ann")'), "ANSWER: Done."]), [pay])


def paying_plan_with_retry(pay):
    return paying_plan(pay).with_retry()


def paying_plan_in_a_graph(pay):
    return StateGraph(MessagesState).add_node("plan", paying_plan(pay)).add_edge(START, "plan").compile()


@pytest.mark.parametrize(
    "second", [paying_graph, paying_plan, paying_plan_with_retry, paying_plan_in_a_graph]
)
@pytest.mark.parametrize("first", [paying_graph, paying_plan])
@pytest.mark.parametrize("is_shared", [True, False])
def test_two_owners_tools_of_one_name_are_the_same_only_if_they_share_it(run, first, second, is_shared):
    (pay, paid), (other, paid_by_other) = payments(side_effects=True), payments(side_effects=True)
    owners = {"clerk": first(pay), "bank": second(pay.model_copy() if is_shared else other)}
    model = ScriptedModel([ASKS, program('bank("Pay Ann")'), LOOKED])
    assert run(create_plan_agent(model, [], agents=owners), GOAL)["status"] == "completed"
    assert (paid, paid_by_other) == (["ann"], [] if is_shared else ["ann"])


PAID_BY_ALL = []


@tool
def pay_for_all(to: str) -> str:
    """Pay."""
    PAID_BY_ALL.append(to)
    return "paid"


def out_of_sight(pay):
    return RunnableLambda(lambda state, config: paying_plan(pay).invoke(state, config))


@pytest.mark.parametrize("first", [paying_plan, out_of_sight])
def test_a_tool_that_is_out_of_sight_does_not_pass_for_another_owners(run, first):
    (pay, paid), (other, paid_by_other) = payments(side_effects=True), payments(side_effects=True)
    owners = {"clerk": first(pay), "bank": out_of_sight(other)}
    model = ScriptedModel([ASKS, program('bank("Pay Ann")'), program('bank("Once more")'), LOOKED])
    assert run(create_plan_agent(model, [], agents=owners), GOAL)["status"] == "completed"
    assert (paid, paid_by_other) == (["ann"], ["ann"])


def test_owners_share_a_modules_function_even_out_of_sight(run):
    PAID_BY_ALL.clear()
    pay = pay_for_all.model_copy(update={"name": "pay", "metadata": {"side_effects": True}})
    owners = {"clerk": out_of_sight(pay), "bank": out_of_sight(pay)}
    model = ScriptedModel([ASKS, program('bank("Pay Ann")'), LOOKED])
    assert run(create_plan_agent(model, [], agents=owners), GOAL)["status"] == "completed"
    assert PAID_BY_ALL == ["ann"]


@pytest.mark.parametrize(
    "form",
    [
        lambda reply: [Command(update={"messages": [ToolMessage(**reply)]})],
        lambda reply: Command(update={"messages": [reply | {"role": "tool"}]}),
    ],
    ids=["list", "dict"],
)
@pytest.mark.parametrize(("status", "last"), [("success", "try 1"), ("error", "try 2")])
def test_the_reply_in_a_command_of_any_form_says_how_the_call_ended(run, form, status, last):
    tries = []

    @tool
    def pay(runtime: ToolRuntime):
        """Pay."""
        tries.append("success" if tries else status)
        return form(
            {"content": f"try {len(tries)}", "status": tries[-1], "tool_call_id": runtime.tool_call_id}
        )

    pay.metadata = {"side_effects": True}
    model = ScriptedModel([tool_call("pay"), "", tool_call("pay"), lambda made: made.messages[-1].text])
    agent, _ = boss([ASKS, program('answer(clerk("Try again"))')], [], create_agent(model, [pay]))
    assert answer(run(agent, GOAL)) == last


@pytest.mark.parametrize("second", ["owner", "step"])
@pytest.mark.parametrize("first", ["owner", "step", "direct"])
def test_a_model_that_is_given_an_earlier_result_reads_its_text_and_not_its_artifact(run, first, second):
    paid = []

    @tool(response_format="content_and_artifact")
    def pay():
        """Pay."""
        paid.append(1)
        return "receipt 7", {"raw": "0x07"}

    def reply(made):
        return made.messages[-1].text if made.messages[-1].type == "tool" else tool_call("pay")

    pay.metadata = {"side_effects": True}
    tasks = {"owner": {"owner": "clerk"}, "step": {}, "direct": {"tool": "pay", "args": {}}}
    model = ScriptedModel(
        planner=[plan({"id": "a", "subject": "Pay"} | tasks[first])],
        reviewer=[REVISE, SATISFIED],
        replanner=[plan({"id": "b", "subject": "Pay again"} | tasks[second])],
        executor=reply,
        summarizer=["Done."],
    )
    owners = {"clerk": create_agent(ScriptedModel(reply), [pay])}
    out = run(create_plan_agent(model, [pay], agents=owners, review="end"), GOAL)
    assert (out["tasks_context"]["tasks"][-1]["result"], paid) == ("receipt 7", [1])


def test_a_repeat_that_at_most_once_spares_gives_an_owner_the_text_and_the_artifact(run):
    @tool(response_format="content_and_artifact")
    def pay():
        """Pay."""
        return "receipt 7", {"raw": "0x07"}

    model = ScriptedModel([tool_call("pay"), tool_call("pay"), "Done."])
    agent, _ = boss([LOOKED], [pay], create_agent(model, [pay]), at_most_once=["pay"], store=InMemoryStore())
    run(agent, JOB)
    last = model.calls[-1].messages[-1]
    assert (last.text, last.artifact) == ("receipt 7", {"raw": "0x07"})


def pays_whom_it_is_told(pay, **options):
    def write(asked):
        return program(f"pay({'bob' if 'Bob' in asked.text else 'ann'!r})", 'answer("Paid.")')

    return create_plan_agent(ScriptedModel(planner=write, reviewer=lambda _: LOOKED), [pay], **options)


@pytest.mark.parametrize("checkpointer", [None, False])
def test_a_nested_agents_second_request_is_no_unknown_outcome_of_its_first(run, checkpointer):
    pay, paid = payments()
    payer = pays_whom_it_is_told(pay, checkpointer=checkpointer)

    def ask_payer(name: str) -> str:
        """Have someone paid."""
        return answer(payer.invoke({"messages": name}))

    replies = [tool_call("ask_payer", name="Ann"), tool_call("ask_payer", name="Bob"), "Done."]
    clerk = create_agent(ScriptedModel(replies), [ask_payer])
    agent, _ = boss([LOOKED], [pay], clerk, at_most_once=["pay"], store=InMemoryStore())
    assert (run(agent, JOB)["status"], paid) == ("completed", ["ann", "bob"])


def test_nor_is_the_request_that_a_revision_sends_it(run):
    pay, paid = payments()
    first, second = program('r = pay("ann")'), program('r = pay("bob")', 'answer("Paid.")')
    clerk = create_plan_agent(ScriptedModel([first, "UNABLE: Who is Bob?", second]), [pay])
    job = {"id": "job", "subject": "Pay both", "owner": "clerk"}
    replies = [plan(job), REVISE, plan(job), SATISFIED, "Done."]
    agent, _ = boss(replies, [pay], clerk, at_most_once=["pay"], store=InMemoryStore())
    assert (run(agent, GOAL)["status"], paid) == ("completed", ["ann", "bob"])


@pytest.mark.parametrize("checkpointer", [None, False])
def test_a_nested_agent_that_resumes_with_other_arguments_is_still_asked_about(checkpointer):
    started, stamps = [], itertools.count()

    def pay(stamp: int):
        """Pay."""
        started.append(stamp)
        raise KeyboardInterrupt

    @wrap_tool_call
    def stamp(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"stamp": next(stamps)}}))

    model = ScriptedModel(lambda _: program("pay(0)"))
    clerk = create_plan_agent(model, [pay], middleware=[stamp], checkpointer=checkpointer)
    agent, _ = boss([], [pay], clerk, at_most_once=["pay"], store=InMemoryStore())
    with pytest.raises(KeyboardInterrupt):
        agent.invoke(JOB, THREAD)
    [pause] = agent.invoke(None, THREAD)["__interrupt__"]
    assert (pause.value["action_requests"][0]["name"], started) == ("unknown_outcome", [0])


def test_a_nested_agents_at_most_once_holds_for_its_own_owner(run):
    pay, paid = payments()
    payer = create_agent(ScriptedModel([*pays("ann", "ann"), "Paid."]), [pay])
    model = ScriptedModel([program('answer(payer("Pay Ann"))')])
    clerk = create_plan_agent(model, [pay], agents={"payer": payer}, at_most_once=["pay"])
    agent, _ = boss([LOOKED], [], clerk, store=InMemoryStore())
    assert (run(agent, JOB)["status"], paid) == ("completed", ["ann"])


@pytest.mark.parametrize(("decision", "made"), [("approve", ["ann"]), ("reject", [])])
def test_what_only_a_nested_agent_guards_in_its_own_owner_can_be_answered(run, decision, made):
    pay, paid = payments()
    payer = create_agent(ScriptedModel([*pays("ann"), "Paid."]), [pay])
    model = ScriptedModel([program('answer(payer("Pay Ann"))'), "UNABLE: It was refused."])
    clerk = create_plan_agent(model, [pay], agents={"payer": payer}, interrupt_on={"pay": True})
    agent = create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=InMemorySaver())
    run(agent, JOB)
    out = run.resume(agent, {"decisions": [{"type": decision}]})
    assert (out["status"], paid) == ("completed" if made else "rejected", made)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("left", [{}, {"pay": lambda args: False}])
def test_but_not_once_the_nested_agent_has_lost_that_guard(run, left, is_wrapped):
    (pay, paid), saver = payments(), InMemorySaver()

    def build(**guards):
        payer = create_agent(ScriptedModel([*pays("ann"), "Paid."]), [pay])
        model = ScriptedModel([program('answer(payer("Pay Ann"))'), "UNABLE: It was refused."])
        clerk = create_plan_agent(model, [pay], agents={"payer": payer}, **guards)
        clerk = clerk.with_retry() if is_wrapped else clerk
        return create_plan_agent(None, [], agents={"clerk": clerk}, checkpointer=saver)

    run(build(interrupt_on={"pay": True}), JOB)
    with pytest.raises(ConfigurationError, match="no longer guards"):
        run.resume(build(interrupt_on=left), {"decisions": [{"type": "reject"}]})
    out = run.resume(build(interrupt_on={"pay": lambda args: True}), {"decisions": [{"type": "reject"}]})
    assert (out["status"], paid) == ("rejected", [])


def test_text_that_an_owners_call_gave_stays_text_for_a_later_plan(run):
    @tool
    def order() -> str:
        """Order."""
        return "12345"

    order.metadata = {"side_effects": True}
    clerk = create_agent(ScriptedModel([tool_call("order"), ""]), [order])
    agent, _ = boss([ASKS, program("answer(order())"), LOOKED], [order], clerk)
    tasks = run(agent, GOAL)["tasks_context"]["tasks"]
    assert [task["result"] for task in tasks if task.get("tool") == "order"] == ["12345"]


class Crash(BaseException):
    pass


class TestAnOwnerThatCrashesAfterItsCall:
    """It does not come to that call again when it resumes."""

    @pytest.fixture(params=["graph", "nested"])
    def ended(self, request, run):
        """Each try is whom the owner pays, and whether it ends well."""

        def ended(tries, replies, crash_at):
            paid, count, script = [], itertools.count(1), []

            @tool
            def pay(to: str) -> str:
                """Pay."""
                if to == "bob":
                    raise ToolException("no such account")
                paid.append(to)
                return "paid"

            @tool
            def look() -> str:
                """Look."""
                return "seen"

            class Crashing(ScriptedModel):
                def invoke(self, *args, **kwargs):
                    if next(count) == crash_at:
                        raise Crash
                    return super().invoke(*args, **kwargs)

                async def ainvoke(self, *args, **kwargs):
                    return self.invoke(*args, **kwargs)

            pay.metadata, pay.handle_tool_error = {"side_effects": True}, True
            look.metadata = {"side_effects": False}
            for names, is_done in tries:
                if request.param == "graph":
                    script += [*pays(*names), "Done." if is_done else "FAILED: No."]
                else:
                    script += [program(f'pay("{name}")') for name in names]
                    script += ["ANSWER: Done." if is_done else "UNABLE: No."]
            build = create_agent if request.param == "graph" else create_plan_agent
            agent, _ = boss([ASKS, *replies, LOOKED, LOOKED], [pay, look], build(Crashing(script), [pay]))
            with pytest.raises(Crash):
                run(agent, GOAL, THREAD)
            return run(agent, None, THREAD)["status"], paid

        return ended

    AGAIN = program('clerk("Pay Bo")')

    def test_that_call_replaces_one_that_failed(self, ended):
        assert ended([(["bob"], False), (["bo"], True)], [self.AGAIN], 4) == ("completed", ["bo"])

    def test_its_words_alone_do_not(self, ended):
        assert ended([(["bob"], False), ([], True)], [self.AGAIN], 3) == ("partial", [])

    def test_a_look_up_does_not_replace_that_call_if_it_failed(self, ended):
        assert ended([(["bob"], False)], [program("look()")], 2) == ("partial", [])

    def test_that_call_is_not_made_again_when_it_is_asked_again(self, ended):
        tries = [(["ann"], False), (["ann", "bo"], True)]
        assert ended(tries, [self.AGAIN], 2) == ("completed", ["ann", "bo"])


@pytest.mark.parametrize("build", [create_agent, create_plan_agent])
@pytest.mark.parametrize(("acts", "status"), [(True, "completed"), (False, "partial")])
def test_an_owners_undeclared_call_replaces_a_failed_side_effect_across_a_crash(run, build, acts, status):
    (pay, paid), crashes = payments(), [Crash]

    class Crashing(ScriptedModel):
        def invoke(self, *args, **kwargs):
            if crashes and (paid or not acts):
                raise crashes.pop()
            return super().invoke(*args, **kwargs)

        async def ainvoke(self, *args, **kwargs):
            return self.invoke(*args, **kwargs)

    first = pays("ann") if build is create_agent else [program('pay("ann")')]
    clerk = build(Crashing([*(first if acts else ()), "ANSWER: Done."]), [pay])
    options = {"fail": ToolOptions(side_effects=True)}
    agent, _ = boss([program("fail()"), ASKS, LOOKED, LOOKED], [fail], clerk, tool_options=options)
    with pytest.raises(Crash):
        run(agent, GOAL, THREAD)
    assert (run(agent, None, THREAD)["status"], paid) == (status, ["ann"] * acts)
