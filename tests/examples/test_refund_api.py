import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from examples.refund_api import create_app, made_up_provider
from tests.durability import killing
from tests.support.harness import WAIT

LARGE = {"order": "A-2", "amount": 250}


def started(folder, pay=None):
    return TestClient(create_app(folder, pay))


def payments(folder):
    if not (folder / "payments.db").exists():
        return []
    with contextlib.closing(sqlite3.connect(folder / "payments.db")) as database:
        return database.execute("SELECT order_id, amount FROM payments").fetchall()


def submit_large(api):
    [request] = api.put("/refunds/r", json=LARGE).json()["waiting_for"]
    return request


def decide(api, request, approve=True, **more):
    return api.post("/refunds/r/decision", json={"request": request["id"], "approve": approve, **more})


def test_a_small_refund_is_paid_once_however_often_it_is_sent(tmp_path):
    with started(tmp_path) as api:
        replies = [api.put("/refunds/r", json={"order": "A-1", "amount": 30}).json() for _ in range(2)]
        assert api.put("/refunds/r", json=LARGE).status_code == 409
    paid = {"status": "completed", "answer": "Refunded 30 on order A-1, as payment P-1.", "waiting_for": []}
    assert (replies, payments(tmp_path)) == ([paid, paid], [("A-1", 30)])


@pytest.mark.parametrize(
    ("approve", "status", "paid"), [(True, "completed", [("A-2", 250)]), (False, "rejected", [])]
)
def test_a_large_refund_waits_across_a_restart(tmp_path, approve, status, paid):
    with started(tmp_path) as api:
        request = submit_large(api)
    assert (request["name"], request["args"], payments(tmp_path)) == ("refund", LARGE, [])
    with started(tmp_path) as api:
        assert api.get("/refunds/r").json()["waiting_for"] == [request]
        assert decide(api, request, approve).json()["status"] == status
    assert payments(tmp_path) == paid


@pytest.mark.parametrize("second_approves", [True, False])
def test_of_two_people_who_answer_at_once_one_is_heard(tmp_path, second_approves):
    together = threading.Barrier(2)

    def answer(api, approve):
        together.wait(WAIT)
        return decide(api, request, approve).status_code, approve

    with started(tmp_path) as one, started(tmp_path) as other, ThreadPoolExecutor() as pool:
        request = submit_large(one)
        (heard, approved), (refused, _) = sorted(pool.map(answer, [one, other], [True, second_approves]))
    assert (heard, refused) == (200, 409)
    assert payments(tmp_path) == ([("A-2", 250)] if approved else [])


def _approve_and_die_paying(folder, request):
    def pay(*payment):
        made_up_provider(folder)(*payment)
        killing.die()

    with started(folder, pay) as api:
        decide(api, request)


def test_a_crash_while_paying_asks_and_does_not_pay_again(tmp_path):
    with started(tmp_path) as api:
        request = submit_large(api)
    assert killing.in_child(_approve_and_die_paying, tmp_path, request)

    with started(tmp_path) as api:
        question = submit_large(api)
        assert question["name"] == "unknown_outcome"
        assert (
            decide(api, request).status_code == 409
        )  # The first approval, sent again, is no answer to this.
        assert decide(api, question, payment="P-1").json()["answer"].endswith("as payment P-1.")
    assert payments(tmp_path) == [("A-2", 250)]


def test_bad_requests_pay_nothing(tmp_path):
    with started(tmp_path) as api:
        assert api.get("/refunds/r").status_code == 404
        assert api.put("/refunds/r", json=LARGE | {"amount": -5}).status_code == 422
        too_much = api.put("/refunds/big", json={"order": "A-1", "amount": 90}).json()
        assert (too_much["status"], "cost only 80" in too_much["answer"]) == ("failed", True)
        request = submit_large(api)
        assert decide(api, request, "maybe").status_code == 422
        assert decide(api, request, payment="P-9").status_code == 422
    assert payments(tmp_path) == []
