"""Which errors leave an `at_most_once` call's outcome unknown, and what its mark holds. Servers are on loopback."""

import contextlib
import json
import socket
import sqlite3
import threading
import urllib.error
import urllib.request
import uuid

import httpx
import pytest
import requests as requests_client
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from planloom import Limits, create_plan_agent
from planloom.execution.marks import marks_namespace
from planloom.testing import ScriptedModel
from tests.durability.test_at_most_once import PAY, THEN, UNKNOWN, Bank, with_result
from tests.support.harness import THREAD, call, echo, given, plan, requests, results, tasks

MARKS = marks_namespace("thread")


def _by_urllib(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"") as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        error.close()
        raise


def _by_requests(url):
    with requests_client.Session() as client:
        client.trust_env = False
        reply = client.post(url)
        reply.raise_for_status()
        return reply.json()


def _by_httpx(url):
    return httpx.post(url, trust_env=False, verify=False).raise_for_status().json()


def _reply(status, body=b"", length=None):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, length or len(body), body)


@contextlib.contextmanager
def bank_that_sends(reply):
    """The URL of a server that answers one request with these bytes. With `None`, it refuses to connect."""

    def serve():
        with server.accept()[0] as link:
            link.recv(65536)
            link.sendall(reply)

    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if reply is not None:
            server.listen()
            threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/pay"


def outcome_of(action, run, saving, **options):
    def pay(amount: int):
        """Pay."""
        return action()

    out = run(create_plan_agent(None, [pay], at_most_once=["pay"], **saving, **options), given(PAY))
    return "unknown" if "__interrupt__" in out and requests(out) == UNKNOWN else out["status"]


@pytest.mark.parametrize("client", [_by_urllib, _by_requests, _by_httpx])
@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        pytest.param(_reply(200, b'{"id": 1}'), "completed", id="whole"),
        pytest.param(_reply(200, b'{"id": 1', 99), "unknown", id="cut short"),
        pytest.param(b'HTTP/1.1 200 OK\r\n\r\n{"id"', "unknown", id="cut short, with no length"),
        pytest.param(
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{", "unknown", id="cut chunk"
        ),
        pytest.param(b"", "unknown", id="dropped"),
        pytest.param(_reply(200, b"{}"), "unknown", id="misread"),
        pytest.param(_reply(504), "unknown", id="504"),
        pytest.param(_reply(402), "failed", id="402"),
        pytest.param(None, "failed", id="never connected"),
    ],
)
def test_real_http_clients(memory, run, client, reply, outcome):
    with bank_that_sends(reply) as url:
        assert outcome_of(lambda: client(url)["id"], run, memory) == outcome


class DeclinedError(Exception):
    pass


class Receipt(BaseModel):
    id: int


def raising(error, cause=None):
    def action():
        raise error from cause

    return action


def fallback_times_out():
    try:
        raise ConnectionRefusedError
    except OSError:
        raise TimeoutError  # noqa: B904 (the first error is its context, not its cause)


def own_verdict_on_a_missing_key():
    try:
        return {}["account"]
    except KeyError as error:
        raise ValueError("no such account") from error


@pytest.mark.parametrize(
    ("action", "outcome"),
    [
        (raising(DeclinedError()), "failed"),
        (raising(ToolException("no such order")), "failed"),
        (own_verdict_on_a_missing_key, "failed"),
        (raising(FileNotFoundError()), "failed"),
        (raising(MCPError(-32602, "Invalid params")), "failed"),
        (raising(MCPError(-32700, "Failed to parse JSON response")), "unknown"),
        (raising(MCPError(-32600, "server answered a request with 202 Accepted")), "unknown"),
        (raising(MCPError(-32001, "Request timed out")), "unknown"),
        (raising(MCPError(-32000, "Connection closed")), "unknown"),
        (raising(DeclinedError(), BrokenPipeError()), "unknown"),
        (raising(sqlite3.OperationalError("disk I/O error")), "unknown"),
        (fallback_times_out, "unknown"),
        (lambda: Receipt.model_validate({}), "unknown"),
        (lambda: httpx.Response(201).headers["Location"], "unknown"),
        (lambda: uuid.UUID("R-7"), "unknown"),
        (lambda: "x" * 2000, "unknown"),
    ],
)
def test_only_the_tool_or_the_other_side_can_say_that_nothing_happened(memory, run, action, outcome):
    assert outcome_of(action, run, memory, limits=Limits(max_result_size=1000)) == outcome


def test_arguments_that_the_tool_refuses_are_a_plain_failure(memory, run):
    bank = Bank()
    out = run(bank.agent(memory), given(call("a", "echo", value="lots"), call("p", "pay", amount="${a}")))
    assert (out["status"], bank.paid) == ("partial", [])


def test_the_store_holds_no_argument_result_or_error_in_the_clear(database, saving, run):
    def pay(iban: str):
        """Pay."""
        if iban == "SECRET-1":
            return f"paid {iban}"
        raise (ValueError if iban == "SECRET-2" else TimeoutError)(iban)

    agent = create_plan_agent(None, [pay], at_most_once=["pay"], **saving)
    run(agent, given(*(call(f"p{n}", "pay", iban=f"SECRET-{n}") for n in (1, 2, 3))))
    held = database.store_bytes()
    assert all(state in held for state in (b"done", b"failed", b"started"))
    assert b"SECRET" not in held


def test_marks_follow_the_stores_time_to_live():
    with contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)) as db:
        store = SqliteStore(db, ttl={"default_ttl": 90})
        store.setup()
        Bank().agent({"checkpointer": InMemorySaver(), "store": store}).invoke(given(PAY), THREAD)
        assert db.execute("SELECT DISTINCT ttl_minutes, expires_at IS NULL FROM store").fetchall() == [
            (90, 0)
        ]


@pytest.mark.parametrize(
    ("answer", "paid", "result"),
    [(with_result("found"), [5], "found"), ("no", [5], None), ("yes", [5, 5], "paid 5")],
)
def test_an_answer_holds_though_the_mark_expired_meanwhile(memory, run, answer, paid, result):
    bank = Bank(TimeoutError())
    agent = bank.agent(memory)
    run(agent, given(PAY))
    for item in memory["store"].search(MARKS):
        memory["store"].delete(MARKS, item.key)
    assert (results(run.resume(agent, answer)).get("p"), bank.paid) == (result, paid)


@pytest.mark.parametrize("error", [TimeoutError(), GraphDrained()], ids=["paused", "cut off"])
def test_a_new_message_keeps_an_unknown_outcome_on_the_record(saving, run, error):
    model = ScriptedModel(planner=[plan(PAY, THEN), {"answer": "Ask the bank."}])
    agent = Bank(error).agent(saving, model)
    with contextlib.suppress(GraphDrained):
        run(agent, {"messages": "Pay the rent"})
    out = run(agent, {"messages": "Did it go through?"})
    paid = tasks(out)["p"]
    assert (paid["status"], paid["cause"], tasks(out)["then"]["status"]) == ("failed", "stopped", "deleted")
    assert 'pay({"amount":5}) was started, and its outcome is unknown' in paid["error"].replace(": 5", ":5")
    assert "its outcome is unknown" in model.calls[-1].text


CAUGHT = "for amount in [5]:\n    try:\n        pay(amount)\n    except Exception:\n        pass"


def resumed_without_its_tool(saving, run, program):
    def other() -> None:
        """Stands where `pay` was."""

    with pytest.raises(GraphDrained):
        run(Bank(GraphDrained()).agent(saving), {"tasks_context": {"program": program}})
    return run(create_plan_agent(None, [other], at_most_once=["other"], **saving), None)


def test_a_round_that_catches_a_failure_does_not_settle_an_unknown_outcome(saving, run):
    out = resumed_without_its_tool(saving, run, CAUGHT)
    assert out["status"] != "completed"
    assert "its outcome is unknown" in tasks(out)["for"]["error"]


@pytest.mark.parametrize("program", ["pay(5)", "for amount in [5]:\n    pay(amount)", CAUGHT])
def test_a_call_that_finds_no_tool_after_a_crash_is_still_said_to_have_started(saving, run, program):
    answer = resumed_without_its_tool(saving, run, program)["messages"][-1].text
    assert "was started, and its outcome is unknown" in answer


def test_so_is_one_that_a_person_refuses_after_a_crash(saving, run):
    bank = Bank(GraphDrained())
    with pytest.raises(GraphDrained):
        run(bank.agent(saving), given(PAY))
    guarded = bank.agent(saving, interrupt_on={"pay": True})
    run(guarded, None)
    out = run.resume(guarded, "no")
    assert (out["status"], bank.paid) == ("rejected", [5])
    assert "was started, and its outcome is unknown" in out["messages"][-1].text


def test_a_group_completed_by_hand_stays_so_though_its_call_failed_after_a_crash(saving, run):
    def other() -> None:
        """Stands where `pay` was."""

    group = {"id": "all", "subject": "Pay", "subtasks": [PAY, call("e", "echo", value=1)]}
    with pytest.raises(GraphDrained):
        run(Bank(GraphDrained()).agent(saving, interrupt_on={"echo": True}), given(group))
    guards = {"at_most_once": ["other"], "interrupt_on": {"echo": True}}
    agent = create_plan_agent(None, [other, echo], **guards, **saving)
    run(agent, None)
    done = given({"id": "all", "status": "completed", "result": "paid"})
    if run.loop is None:
        agent.update_state(THREAD, done)
    else:
        run.loop.run(agent.aupdate_state(THREAD, done))
    assert results(run(agent, given(call("o", "other"))))["all"] == "paid"


def test_closing_a_turn_searches_its_marks_once(run):
    searches = []

    class Store(InMemoryStore):
        def search(self, namespace, **options):
            searches.append((namespace, options["offset"]))
            return super().search(namespace, **options)

        async def asearch(self, namespace, **options):
            return self.search(namespace, **options)

    def pay(amount: int):
        """Pay."""

    guards = {"at_most_once": ["pay"], "interrupt_on": {"pay": lambda args: args["amount"] > 100}}
    agent = create_plan_agent(None, [pay], checkpointer=InMemorySaver(), store=Store(), **guards)
    run(agent, given(call("a", "pay", amount=5), call("b", "pay", amount=500)))
    searches.clear()
    assert requests(run(agent, given(call("c", "pay", amount=600)))) == [("pay", {"amount": 600})]
    assert searches.count((MARKS, 0)) == 2  # The request is rehearsed before it is saved.


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_new_message_is_told_of_a_call_that_returned_but_was_never_saved(run, is_saved):
    class Saver(InMemorySaver):
        is_down = False

        def put_writes(self, *args, **kwargs):
            if self.is_down:
                raise OSError("the database is down")
            return super().put_writes(*args, **kwargs)

    def pay(amount: int):
        """Pay."""
        saver.is_down = not is_saved
        return "receipt"

    payments = call("p", "pay", amount="${item}") | {"for_each": [5, 500]}
    saver, model = Saver(), ScriptedModel(planner=[plan(payments), {"answer": "One went through."}])
    guards = {"at_most_once": ["pay"], "interrupt_on": {"pay": lambda args: args["amount"] > 100}}
    agent = create_plan_agent(model, [pay], checkpointer=saver, store=InMemoryStore(), **guards)
    with contextlib.suppress(OSError):
        run(agent, {"messages": "Pay the rent"})
    saver.is_down = False
    paid = tasks(run(agent, {"messages": "Did it go through?"}))["p"]
    assert paid["status"] == ("deleted" if is_saved else "failed")
    assert ('pay({"amount":5}) was made' in model.calls[-1].text.replace(": 5", ":5")) != is_saved
