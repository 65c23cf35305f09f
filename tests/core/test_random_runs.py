"""Whatever a (scripted, seeded) model and a person do, a run ends, and its record is sound."""

import json
import random

from hypothesis import given as for_all
from hypothesis import settings, strategies
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import Limits, TaskContext, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import GO_ON, REVISE, SATISFIED, THREAD, Spy, call, echo, fail, plan


def pay(amount: int):
    return amount


def random_tasks(rng, depth=0):
    names = rng.sample("abcde", rng.randint(1, 4))
    listed = []
    for index, name in enumerate(names):
        source = f"${{{rng.choice(names[:index])}}}" if index and rng.random() < 0.6 else rng.randint(0, 2)
        kinds = [
            call(name, "echo", value=source),
            call(name, "pay", amount=rng.randint(0, 3)),
            call(name, "fail"),
            call(name, "pay", amount="${item}") | {"for_each": rng.sample([0, 1, 2, "x"], 2)},
            {"id": name, "description": f"Use {source}"},
        ]
        task = (
            rng.choice(kinds)
            if depth or rng.random() < 0.8
            else {"id": name, "subtasks": random_tasks(rng, 1)}
        )
        extras = [
            {"on_error": "continue"},
            {"review": True},
            {"when": {"value": source, "op": "!=", "to": 0}},
        ]
        listed.append(task | rng.choice([{}, {}, {}, *extras]))
    return listed


@settings(max_examples=40)
@for_all(seed=strategies.integers(0, 2**32))
def test_any_mix_of_revisions_answers_and_turns(seed):
    rng, spy = random.Random(seed), Spy(echo, fail, pay)
    model = ScriptedModel(
        planner=lambda _: plan(*random_tasks(rng)),
        replanner=lambda _: plan(*random_tasks(rng)),
        reviewer=lambda _: rng.choice([REVISE, REVISE, GO_ON, SATISFIED]),
        executor=lambda made: "Done." if len(made.messages) > 2 else tool_call("pay", amount=3),
        summarizer=lambda _: "The answer.",
    )
    agent = create_plan_agent(
        model,
        spy.tools,
        review=rng.choice(["end", "each", "failures"]),
        interrupt_on={"pay": lambda args: args["amount"] == 3},
        approve_plan=rng.random() < 0.2,
        limits=Limits(max_tool_calls=rng.choice([None, None, 4])),
        checkpointer=InMemorySaver(),
    )
    for number in (1, 2):
        spy.calls.clear()
        approved = 0
        out = agent.invoke({"messages": "Go"}, THREAD)
        while "__interrupt__" in out:
            asked = out["__interrupt__"][0].value["action_requests"]
            decisions = [rng.choice([True, True, False, {"type": "reject", "message": "no"}]) for _ in asked]
            approved += sum(d is True and a["name"] == "pay" for d, a in zip(decisions, asked, strict=True))
            out = agent.invoke(Command(resume={"decisions": decisions}), THREAD)

        state = out["tasks_context"]
        own = [task for task in state["tasks"] if task["turn"] == number]
        assert spy.calls.count(("pay", {"amount": 3})) <= approved
        assert out["revisions"] <= 3
        assert (out["status"] == "completed") == (out["stop_reason"] is None)
        assert not {"pending", "in_progress"} & {task["status"] for task in state["tasks"]}
        if out["status"] == "completed":
            retried = {task["retry_of"] for task in own}
            assert all(task["status"] != "failed" or task["id"] in retried for task in own)
        assert json.loads(json.dumps(state)) == agent.get_state(THREAD).values["tasks_context"]
        viewed = TaskContext.model_validate(state).tasks
        assert [set(task.blocks) for task in viewed] == [set(task["blocks"]) for task in state["tasks"]]
