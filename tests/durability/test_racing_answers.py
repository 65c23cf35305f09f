"""One request has one winner, with nothing but the checkpointer to choose it."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.types import Command, interrupt

from planloom import InputError, create_plan_agent
from planloom.graphs import lease
from planloom.testing import ScriptedModel, tool_call
from tests.durability.answering import paying, paying_agent
from tests.durability.storage import Memory
from tests.support.harness import SATISFIED, THREAD, WAIT, call, given, plan, requests, results

PAY = given(call("p", "pay", amount=9))
TWICE = given(call("a", "pay", amount=1), call("b", "pay", amount=2) | {"blocked_by": ["a"]})


class Bank:
    def __init__(self):
        self.paid, self.entered, self.may_end = [], threading.Event(), threading.Event()
        self.may_end.set()

    def pay(self, amount: int) -> str:
        """Pay."""
        self.paid.append(amount)
        self.entered.set()
        assert self.may_end.wait(WAIT)
        return "paid"

    def agent(self, saving, **options):
        saver = saving["checkpointer"]
        return create_plan_agent(None, [self.pay], interrupt_on={"pay": True}, checkpointer=saver, **options)


@pytest.fixture
def bank(monkeypatch):
    monkeypatch.setattr(lease, "PULSE_SECONDS", 0.05)
    return Bank()


def together(run, agent, inputs, between=lambda: None, after=lambda: None):
    """Send the first input, then the others. Each gives its status, or "told" if it was refused."""

    def send(one):
        try:
            return agent.invoke(one, THREAD)["status"]
        except InputError:
            return "told"

    async def asend(one):
        try:
            return (await agent.ainvoke(one, THREAD))["status"]
        except InputError:
            return "told"

    async def all_async():
        first = asyncio.create_task(asend(inputs[0]))
        await asyncio.to_thread(between)
        others = await asyncio.gather(*map(asend, inputs[1:]))
        after()
        return [await first, *others]

    if run.loop is not None:
        return run.loop.run(all_async())
    with ThreadPoolExecutor(len(inputs)) as pool:
        first = pool.submit(send, inputs[0])
        between()
        others = list(pool.map(send, inputs[1:]))
        after()
        return [first.result(), *others]


@pytest.mark.parametrize("in_owner", [False, True])
def test_nothing_starts_a_call_again_while_it_runs(run, saving, bank, in_owner):
    helper = create_agent(ScriptedModel([tool_call("pay", amount=9), "Paid."]), [bank.pay])
    agent = bank.agent(saving, agents={"helper": helper})
    job = given({"id": "p", "subject": "Pay", "owner": "helper"}) if in_owner else PAY
    [pause] = run(agent, job)["__interrupt__"]
    yes, no = (Command(resume={pause.id: answer}) for answer in (True, False))
    bank.may_end.clear()
    inputs = [yes, yes, no, Command(resume=True), None]
    said = together(run, agent, inputs, lambda: bank.entered.wait(WAIT), bank.may_end.set)
    assert (said, bank.paid) == (["completed", *["told"] * 4], [9])


def test_different_answers_at_once_have_one_winner(run, saving, bank):
    agent = bank.agent(saving)
    [pause] = run(agent, PAY)["__interrupt__"]
    said = together(run, agent, [*(Command(resume={pause.id: paying(n)}) for n in range(4)), None])[:4]
    assert (sorted(said), bank.paid) == (["completed", "told", "told", "told"], [said.index("completed")])


@pytest.mark.parametrize("by_id", [True, False])
def test_a_late_answer_is_a_repeat_or_is_told_that_it_lost(run, memory, bank, by_id):
    agent = bank.agent(memory)
    [pause] = run(agent, PAY)["__interrupt__"]

    def answer(value):
        return run.resume(agent, {pause.id: value} if by_id else value)["status"]

    assert [answer(True), answer("yes"), answer({"decisions": [{"type": "approve"}]})] == ["completed"] * 3
    with pytest.raises(InputError, match="answered already, in another way"):
        answer(False)
    assert bank.paid == [9]


@pytest.mark.parametrize("late", ["by id", True, False])
def test_a_late_answer_does_not_run_the_next_turn_a_second_time(run, memory, bank, late):
    rule = {"pay": lambda args: args["amount"] == 9}
    agent = create_plan_agent(None, [bank.pay], interrupt_on=rule, checkpointer=memory["checkpointer"])
    [pause] = run(agent, PAY)["__interrupt__"]
    yes = Command(resume={pause.id: True})
    run(agent, yes)
    bank.entered.clear()
    bank.may_end.clear()
    again = yes if late == "by id" else Command(resume=late)
    said = together(run, agent, [TWICE, again], lambda: bank.entered.wait(WAIT), bank.may_end.set)
    assert (said, bank.paid) == (["completed", "told"], [9, 1, 2])
    assert (run(agent, yes)["status"], bank.paid) == ("completed", [9, 1, 2])


def test_nor_a_turn_of_which_only_the_request_is_saved(run, bank):
    class Saver(InMemorySaver):
        is_behind = False

        def put(self, config, checkpoint, metadata, versions):
            is_dropped = self.is_behind and metadata["source"] == "loop"
            return config if is_dropped else super().put(config, checkpoint, metadata, versions)

        def put_writes(self, *args):
            if not self.is_behind:
                super().put_writes(*args)

    agent = bank.agent({"checkpointer": (saver := Saver())})
    [pause] = run(agent, PAY)["__interrupt__"]
    yes = Command(resume={pause.id: True})
    run(agent, yes)
    saver.is_behind = True
    run(agent, TWICE, interrupt_before=["planner"])
    saver.is_behind = False
    with pytest.raises(InputError, match="earlier turn"):
        run(agent, yes)
    assert agent.get_state(THREAD).next == ("__start__",)


@pytest.mark.parametrize("by_id", [True, False])
def test_a_repeated_answer_goes_on_with_its_own_turn(run, memory, bank, by_id):
    agent = bank.agent(memory)
    [pause] = run(agent, PAY)["__interrupt__"]
    yes = Command(resume={pause.id: True} if by_id else True)
    run(agent, yes, interrupt_before=["executor"])
    assert (bank.paid[:], run(agent, yes)["status"], bank.paid) == ([], "completed", [9])


@pytest.mark.parametrize("node", ["planner", "executor"])
def test_but_does_not_pass_the_next_turns_breakpoint(run, memory, bank, node):
    agent = bank.agent(memory)
    [pause] = run(agent, PAY)["__interrupt__"]
    run.resume(agent, {pause.id: True})
    agent.invoke(TWICE, THREAD, interrupt_before=[node])
    with pytest.raises(InputError, match="earlier turn"):
        run.resume(agent, {pause.id: True})
    assert agent.get_state(THREAD).next == (node,)


def test_a_request_can_be_answered_while_the_stream_that_showed_it_is_open(memory, bank, run):
    agent = bank.agent(memory)
    agent.invoke(TWICE, THREAD)
    for chunk in agent.stream(Command(resume=True), THREAD):
        if "__interrupt__" in chunk:
            assert run.resume(agent, {chunk["__interrupt__"][0].id: True})["status"] == "completed"
    assert bank.paid == [1, 2]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_shown_again", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"stream_mode": "values"},
        {"stream_mode": ["updates"], "subgraphs": True},
        {"stream_mode": "values", "version": "v2"},
    ],
    ids=str,
)
def test_a_stream_shows_a_request_only_once_it_can_be_answered(memory, bank, is_async, is_shown_again, shape):
    agent = bank.agent(memory)
    if is_shown_again:
        agent.invoke(PAY, THREAD)
    # This durability saves nothing until the run ends, as a slow database might.
    request, options = None if is_shown_again else PAY, shape | {"durability": "exit"}

    def answer(chunk):
        if "action_requests" in repr(chunk):
            [pause] = agent.get_state(THREAD).interrupts
            agent.invoke(Command(resume={pause.id: True}), THREAD)

    async def read():
        async for chunk in agent.astream(request, THREAD, **options):
            await asyncio.to_thread(answer, chunk)

    if is_async:
        asyncio.run(read())
    else:
        for chunk in agent.stream(request, THREAD, **options):
            answer(chunk)
    assert (agent.get_state(THREAD).values["status"], bank.paid) == ("completed", [9])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {"stream_mode": "custom"},
        {"stream_mode": ["updates", "custom"]},
        {"stream_mode": "custom", "subgraphs": True},
        {"stream_mode": "custom", "version": "v2"},
    ],
    ids=str,
)
def test_a_pause_that_a_tool_relays_from_another_run_does_not_hold_up_the_stream(is_async, shape):
    is_read = threading.Event()

    def relay():
        """Pass on what another run streams."""
        get_stream_writer()({"__interrupt__": ["elsewhere"]})
        return is_read.wait(WAIT)

    agent = create_plan_agent(None, [relay], checkpointer=InMemorySaver())
    request = given(call("r", "relay"))

    def note(chunk):
        if "elsewhere" in repr(chunk):
            is_read.set()

    async def read():
        async for chunk in agent.astream(request, THREAD, **shape):
            note(chunk)

    if is_async:
        asyncio.run(read())
    else:
        for chunk in agent.stream(request, THREAD, **shape):
            note(chunk)
    assert results(agent.get_state(THREAD).values) == {"r": True}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "shape", [{}, {"stream_mode": ["updates"], "subgraphs": True}, {"version": "v2"}], ids=str
)
def test_a_breakpoint_can_be_left_while_the_stream_that_showed_it_is_open(memory, bank, is_async, shape):
    agent = bank.agent(memory)
    agent.invoke(PAY, THREAD)
    agent.invoke(Command(resume=True), THREAD)
    request, options = given(call("q", "pay", amount=1)), shape | {"interrupt_before": ["executor"]}

    def leave(chunk):
        if "'__interrupt__': ()" in repr(chunk):
            agent.invoke(None, THREAD)
            agent.invoke(Command(resume=True), THREAD)

    async def read():
        async for chunk in agent.astream(request, THREAD, **options):
            await asyncio.to_thread(leave, chunk)

    if is_async:
        asyncio.run(read())
    else:
        for chunk in agent.stream(request, THREAD, **options):
            leave(chunk)
    assert (agent.get_state(THREAD).values["status"], bank.paid) == ("completed", [9, 1])


@pytest.mark.parametrize("answer", [False, paying(5)])
def test_a_winner_that_went_silent_elsewhere_is_taken_over_and_its_answer_stands(
    run, saving, bank, monkeypatch, answer
):
    async def unheard(*_):
        pass

    agent = bank.agent(saving)
    [pause] = run(agent, PAY)["__interrupt__"]
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lease, "_machine", lambda: "another machine")
        elsewhere.setattr(lease, "_report", unheard)
        with pytest.raises(ValueError, match="recursion_limit"):  # It ends between its claim and its run.
            run.resume(agent, {pause.id: answer}, THREAD | {"recursion_limit": -1})
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)
    with pytest.raises(InputError, match="answered already"):
        run.resume(agent, {pause.id: True})
    assert (run(agent, None)["status"], bank.paid) == (("completed", [5]) if answer else ("rejected", []))


def test_claims_are_in_no_history_and_go_with_their_thread(bank):
    database = Memory()
    with database.open(None) as saving:
        agent = bank.agent(saving)
        agent.invoke(TWICE, THREAD)
        assert requests(agent.invoke(Command(resume=True), THREAD)) == [("pay", {"amount": 2})]
        steps = [state.metadata["step"] for state in agent.get_state_history(THREAD)]
        assert steps == sorted(set(steps), reverse=True)
        saving["checkpointer"].delete_thread("thread")
    assert b"planloom_claims" not in database.checkpoint_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("amounts", [[1, 2, 3], [4, 4, 4], [0]], ids=["different", "same", "crash"])
@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("run", ["sync"], indirect=True)
def test_processes_that_answer_at_once(run, database, saving, tmp_path, monkeypatch, amounts):
    ledger = tmp_path / "ledger"
    agent = paying_agent(ledger, saving["checkpointer"])
    [pause] = run(agent, PAY)["__interrupt__"]
    command = [sys.executable, "-m", "tests.durability.answering", database.address, ledger, pause.id]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, str(amount)], **pipes) for amount in amounts]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * len(amounts)
    for process in processes:
        print(file=process.stdin, flush=True)
    said = [process.communicate(timeout=WAIT)[0].strip() for process in processes]
    if amounts == [0]:
        monkeypatch.setattr(lease, "LEASE_SECONDS", float("inf"))  # On one machine, nobody waits for that.
        assert (run(agent, None)["status"], ledger.read_text().split()) == ("completed", ["0", "0"])
    else:
        [paid] = ledger.read_text().split()
        assert {amount for amount, word in zip(amounts, said, strict=True) if word != "told"} == {int(paid)}


class Death(BaseException):
    pass


async def stays_silent(*_):
    pass


def dying_at_its_first_answer():
    """A tool that asks a question, and the answers that it hears."""
    heard = []

    def pay(amount: int):
        """Pay."""
        heard.append(interrupt("Sure?"))
        if len(heard) == 1:
            raise Death

    return pay, heard


@pytest.mark.parametrize("goes_on_with", [None, Command(resume="yes")])
def test_an_answer_to_a_tools_own_question_stands_if_its_caller_dies(run, monkeypatch, goes_on_with):
    pay, heard = dying_at_its_first_answer()
    agent = create_plan_agent(None, [pay], checkpointer=InMemorySaver())
    run(agent, PAY)
    with monkeypatch.context() as patched, pytest.raises(Death):
        patched.setattr(lease, "_report", stays_silent)
        run.resume(agent, "yes")
    with pytest.raises(InputError, match="answered already"):
        run.resume(agent, "no")
    assert (run(agent, goes_on_with)["status"], heard) == ("completed", ["yes", "yes"])


@pytest.mark.parametrize(
    ("between", "options", "error"),
    [(PAY, {"recursion_limit": 0}, "recursion_limit"), (Command(resume="yes"), {}, "multiple pending")],
    ids=["a request", "an answer with no id"],
)
def test_and_outlasts_an_input_that_langgraph_refuses(run, monkeypatch, between, options, error):
    pay, heard = dying_at_its_first_answer()
    saver = InMemorySaver()

    def saves_only_the_claim(config, *args):
        if config["configurable"]["checkpoint_ns"] == "planloom_claims":
            InMemorySaver.put_writes(saver, config, *args)

    agent = create_plan_agent(None, [pay], checkpointer=saver)
    first, _ = run(agent, given(call("a", "pay", amount=1), call("b", "pay", amount=2)))["__interrupt__"]
    with monkeypatch.context() as patched, pytest.raises(Death):
        patched.setattr(lease, "_report", stays_silent)
        patched.setattr(saver, "put_writes", saves_only_the_claim)
        run.resume(agent, {first.id: "yes"})
    for _ in range(2):
        with pytest.raises((ValueError, RuntimeError), match=error):
            run(agent, between, THREAD | options)
    with pytest.raises(InputError, match="answered already"):
        run.resume(agent, {first.id: "no"})
    run(agent, None)
    assert heard == ["yes", "yes"]


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("is_sent_again", [False, True])
def test_a_dead_callers_answer_does_not_answer_the_tools_next_question(
    run, monkeypatch, is_sent_again, depth
):
    heard, deaths, has_asked_again = [], [Death], threading.Event()

    outermost, asked_in = set(), []

    class Saver(InMemorySaver):
        """Nothing is saved from the second question to the death, which waits until no task is about to start."""

        def put_writes(self, config, writes, *args):
            namespace = config["configurable"]["checkpoint_ns"]
            if not (deaths and asked_in):
                super().put_writes(config, writes, *args)
            if "Check?" in str(writes):
                outermost.add(namespace)
            if "Pay it all?" in str(writes):
                asked_in.append(namespace)
                if namespace in outermost:
                    has_asked_again.set()

    def pay():
        """Pay."""
        heard.append([interrupt("This account?"), interrupt("Pay it all?")])

    def check():
        """Check."""
        interrupt("Check?")
        if deaths and has_asked_again.wait(WAIT):
            raise deaths.pop()

    task, owners = call("pay", "pay"), {}
    for _ in range(depth):
        model = ScriptedModel(planner=[plan(task)], reviewer=[SATISFIED], summarizer=["Paid."])
        owners = {"clerk": create_plan_agent(model, [pay], agents=owners, plan_format="json")}
        task = {"id": "pay", "owner": "clerk", "description": "Pay."}
    agent = create_plan_agent(None, [pay, check], agents=owners, checkpointer=Saver())
    out = run(agent, given(task, call("check", "check")))
    yes = Command(resume={pause.id: "yes" for pause in out["__interrupt__"]})
    with monkeypatch.context() as patched, pytest.raises(Death):
        patched.setattr(lease, "_report", stays_silent)
        run(agent, yes)
    out = run(agent, yes if is_sent_again else None)
    assert ([pause.value for pause in out.get("__interrupt__", ())], heard) == (["Pay it all?"], [])
    assert (run.resume(agent, "no")["status"], heard) == ("completed", [["yes", "no"]])


def test_no_other_answer_replaces_the_one_that_a_tool_ended_with(run, saving, monkeypatch):
    class Stop(BaseException):
        pass

    heard, stops, has_paid = [], [Stop], threading.Event()

    def pay():
        """Pay."""
        heard.append([interrupt("This account?"), interrupt("Pay it all?")])

    def check():
        """Check."""
        interrupt("Check?")
        interrupt("Really?")
        if stops and has_paid.wait(WAIT):
            raise stops.pop()

    def yes_to(out):
        return {pause.id: "yes" for pause in out["__interrupt__"]}

    agent = create_plan_agent(None, [pay, check], **saving)
    saver = saving["checkpointer"]
    put_writes, aput_writes = saver.put_writes, saver.aput_writes

    def note(writes):
        if "'key': 'pay'" in str(writes):
            has_paid.set()

    def put(config, writes, *args):
        put_writes(config, writes, *args)
        note(writes)

    async def aput(config, writes, *args):
        await aput_writes(config, writes, *args)
        note(writes)

    monkeypatch.setattr(saver, "put_writes", put)
    monkeypatch.setattr(saver, "aput_writes", aput)
    out = run.resume(agent, yes_to(run(agent, given(call("pay", "pay"), call("check", "check")))))
    with pytest.raises(Stop):
        run.resume(agent, yes_to(out))
    [paying] = (pause.id for pause in out["__interrupt__"] if pause.value == "Pay it all?")
    with pytest.raises(InputError, match="answered already"):
        run.resume(agent, {paying: "no"})
    assert heard == [["yes", "yes"]]


def test_an_answer_with_no_id_passes_a_breakpoint_that_the_graph_was_compiled_with(run, memory, bank):
    agent = bank.agent(memory).builder.compile(**memory, interrupt_before=["summarizer"])
    for _ in range(2):
        run(agent, PAY)
        assert [run.resume(agent, True)["status"] for _ in range(2)] == ["running", "completed"]


@pytest.mark.parametrize(
    "late", [Command(resume=True), Command(resume="blue"), None], ids=["yes", "blue", "None"]
)
def test_no_late_resume_runs_a_turn_beside_its_own_caller(run, memory, bank, late):
    def choose():
        """Ask."""
        return interrupt("Which?")

    guards = {"pay": lambda args: args["amount"] == 9}
    agent = create_plan_agent(None, [bank.pay, choose], interrupt_on=guards, **memory)
    for request, answer in [(PAY, True), (given(call("c", "choose")), "red")]:
        run(agent, request)
        run.resume(agent, answer)
    bank.entered.clear()
    bank.may_end.clear()
    inputs = [TWICE, late]
    said = together(run, agent, inputs, lambda: bank.entered.wait(WAIT), bank.may_end.set)
    assert (said, bank.paid) == (["completed", "told"], [9, 1, 2])


def test_a_request_that_langgraph_refuses_does_not_free_a_running_callers_claim(memory, bank):
    agent = bank.agent(memory)
    agent.invoke(PAY, THREAD)
    bank.may_end.clear()
    with ThreadPoolExecutor() as pool:
        winner = pool.submit(agent.invoke, Command(resume=True), THREAD)
        try:
            assert bank.entered.wait(WAIT)
            with pytest.raises(ValueError, match="recursion_limit"):
                agent.invoke(TWICE, THREAD | {"recursion_limit": 0})
            with pytest.raises(InputError, match="still running"):
                agent.invoke(Command(resume=True), THREAD)
        finally:
            bank.may_end.set()
    assert (winner.result()["status"], bank.paid) == ("completed", [9])


@pytest.mark.parametrize("in_owner", [False, True])
def test_an_answer_to_a_tools_own_question_stands_if_its_run_is_cancelled(in_owner):
    heard, has_heard = [], asyncio.Event()

    async def pay(amount: int):
        """Pay."""
        heard.append(interrupt("Sure?"))
        if not has_heard.is_set():
            has_heard.set()
            await asyncio.sleep(WAIT)

    helper = create_agent(ScriptedModel([tool_call("pay", amount=9), "Paid."]), [pay])
    agent = create_plan_agent(None, [pay], agents={"helper": helper}, checkpointer=InMemorySaver())
    job = given({"id": "p", "subject": "Pay", "owner": "helper"}) if in_owner else PAY

    async def cancel_and_go_on():
        [pause] = (await agent.ainvoke(job, THREAD))["__interrupt__"]
        winner = asyncio.create_task(agent.ainvoke(Command(resume={pause.id: "yes"}), THREAD))
        await asyncio.wait_for(has_heard.wait(), WAIT)
        winner.cancel()
        await asyncio.wait([winner])
        with pytest.raises(InputError, match="answered already"):
            await agent.ainvoke(Command(resume={pause.id: "no"}), THREAD)
        return await agent.ainvoke(None, THREAD)

    assert (asyncio.run(cancel_and_go_on())["status"], heard) == ("completed", ["yes", "yes"])


def test_and_if_its_stream_is_closed_before_the_tool_hears_it():
    def choose():
        """Ask."""
        return interrupt("Which?")

    agent = create_plan_agent(None, [choose], checkpointer=InMemorySaver())
    [pause] = agent.invoke(given(call("c", "choose")), THREAD)["__interrupt__"]
    stream = agent.stream(Command(resume={pause.id: "red"}), THREAD, stream_mode="values")
    next(stream)
    stream.close()
    with pytest.raises(InputError, match="answered already"):
        agent.invoke(Command(resume={pause.id: "blue"}), THREAD)
    assert results(agent.invoke(None, THREAD)) == {"c": "red"}
