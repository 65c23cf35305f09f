"""The graph on Aegra, over PostgreSQL and Redis. The models are scripted."""

import asyncio

import httpx
import pytest
from langgraph_sdk import get_client

from benchmarks import workers
from tests.durability import aegra, orders
from tests.durability.storage import wait_until
from tests.support import services
from tests.support.harness import SATISFIED, call, plan
from tests.support.openai_server import OpenAIServer

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module", autouse=True)
def _services():
    for variable in (services.POSTGRES, services.REDIS, services.AEGRA):
        services.require(variable)


@pytest.fixture
def cluster(tmp_path):
    """With a short lease, which gives a quick takeover and is safe only under a light load."""
    with aegra.cluster(tmp_path, LEASE_DURATION_SECONDS="6") as made:
        yield made


def test_concurrent_runs_end_right_while_a_worker_is_killed(tmp_path):
    with aegra.cluster(tmp_path) as cluster:
        counts, faults = asyncio.run(workers.measure(cluster, 100))
    assert faults == []
    assert counts["runs on the killed worker"] > 0


def test_a_takeover_between_two_approvals_leaves_the_second_waiting(cluster):
    order = 1

    def asked(state):
        return [
            action["name"] for pause in state["interrupts"] for action in pause["value"]["action_requests"]
        ]

    def holder():
        pids = [entry["pid"] for entry in cluster.ledger.read() if entry["label"] == "worker held"]
        return next((worker for worker in cluster.workers if worker.process.pid in pids), None)

    async def scenario():
        async with get_client(url=cluster.keep(2)[0].url, api_key=None) as client:
            thread = (await client.threads.create())["thread_id"]
            assert asked(await aegra.run(client, thread, input=orders.request(order))) == ["charge"]
            (cluster.folder / f"{order} model notify 0").touch()
            run = await client.runs.create(thread, "orders", command={"resume": "yes"})
        wait_until(holder).kill()

        async with get_client(url=cluster.keep(1)[0].url, api_key=None) as client:
            assert asked(await aegra.join(client, run)) == ["notify"]
            # This is Aegra's form of `invoke(None)`, which approves nothing either.
            assert asked(await aegra.run(client, thread, checkpoint={"checkpoint_ns": ""})) == ["notify"]
            counts = cluster.ledger.counts()
            assert (counts[f"{order} charge"], counts[f"{order} notify"]) == (1, 0)
            return await aegra.run(client, thread, command={"resume": "yes"})

    assert asyncio.run(scenario())["values"]["messages"][-1]["content"] == orders.right_answer(order)


def test_the_shipped_configuration_serves_each_token_its_own_threads(tmp_path):
    async def scenario(url):
        def client(token):
            return get_client(url=url, api_key=None, headers={"Authorization": f"Bearer {token}"})

        async with client("made-up-1") as owner, client("made-up-2") as other, client("wrong") as nobody:
            thread = (await owner.threads.create())["thread_id"]
            state = await aegra.run(owner, thread, "planloom", input={"messages": "What is 6 times 7?"})
            for stranger, status in ((other, 404), (nobody, 401)):
                with pytest.raises(httpx.HTTPStatusError) as refused:
                    await stranger.threads.get_state(thread)
                assert refused.value.response.status_code == status
            return state["values"]

    with OpenAIServer(
        [plan(call("t", "calculator", expression="6 * 7"), answer="It is ${t}."), SATISFIED]
    ) as server:
        settings = {
            "AEGRA_CONFIG": str(aegra.ROOT / "deploy" / "aegra.json"),
            "PLANLOOM_MODEL": "openai:scripted",
            "PLANLOOM_TOKENS": "first:made-up-1, second:made-up-2",
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "sk-made-up-model-key",
        }
        with aegra.cluster(tmp_path, **settings) as cluster:
            values = asyncio.run(scenario(cluster.keep(1)[0].url))
            held = cluster.database.checkpoint_bytes()

    assert (values["status"], values["messages"][-1]["content"]) == ("completed", "It is 42.")
    assert b"made-up" not in held
