"""Trying an `on_error: continue` task again mends nothing that rests on its null. The model is scripted."""

import pytest

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL
from tests.support.harness import Spy, call, echo, plan

FETCH = call("t1", "fetch", name="a") | {"on_error": "continue"}
EACH = call("t1", "fetch", name="${item}") | {"on_error": "continue", "for_each": ["a", "b"]}
DRAFT, SEND = call("t2", "echo", value="got ${t1}"), call("t3", "send", text="${t2}")
DIRECT = call("t2", "send", text="got ${t1}")
RENAMED = FETCH | {"id": "t5"}
INNER, INNER_SEND = FETCH | {"id": "s1"}, call("s2", "send", text="got ${s1}")
GROUP, FETCH_ONLY = {"id": "t1", "subtasks": [INNER, INNER_SEND]}, {"id": "t1", "subtasks": [INNER]}
ONCE = {"for_each": [1]}
OTHER = call("t3", "fetch", name="b")


def if_found(value):
    return call("t2", "send", text="found") | {"when": {"value": value, "op": "!=", "to": None}}


def ran(run, *plans):
    """The status and what was sent, where `a` can be fetched only under the last of the plans."""
    down, sent = ["a"] * (len(plans) - 1), []
    replies = iter(plan(*tasks) for tasks in plans)

    def fetch(name: str):
        if name in down:
            down.remove(name)
            raise ValueError("down")
        return name

    def send(text: str):
        sent.append(text)

    agent = create_plan_agent(
        ScriptedModel(lambda _: next(replies, "ANSWER: Done.")),
        Spy(fetch, send, echo).tools,
        tool_options={"send": ToolOptions(side_effects=True)},
    )
    return run(agent, GOAL)["status"], sent


@pytest.mark.parametrize(
    ("first", "second", "sent"),
    [
        pytest.param([FETCH, if_found("${t1}")], [FETCH], [], id="a branch not taken"),
        pytest.param([EACH, if_found("${t1[0]}")], [EACH], [], id="a branch on an item"),
        pytest.param([EACH, if_found("${t1[0]}")], [call("t5", "fetch", name="a")], [], id="the item alone"),
        pytest.param([FETCH, DRAFT, SEND], [FETCH, DRAFT], ["got null"], id="through another task"),
        pytest.param([FETCH, DIRECT], [FETCH, call("t2", "echo", value=1)], ["got null"], id="its id reused"),
        pytest.param([FETCH, DIRECT], [RENAMED], ["got null"], id="retried under a new id"),
        pytest.param([FETCH, DIRECT], [RENAMED, DIRECT], ["got null"], id="listed, but on the old id"),
        pytest.param(
            [FETCH, if_found("${t1}")], [RENAMED, if_found("${t1}")], [], id="a branch on the old id"
        ),
        pytest.param([GROUP], [FETCH_ONLY], ["got null"], id="among subtasks"),
        pytest.param([GROUP | ONCE], [FETCH_ONLY | ONCE], ["got null"], id="among an item's subtasks"),
        pytest.param(
            [GROUP, DIRECT],
            [FETCH_ONLY, DIRECT],
            ["got null", "got null", "got a"],
            id="a subtask, though the user of the whole is listed",
        ),
        pytest.param(
            [FETCH, DIRECT, OTHER],
            [OTHER | {"id": "t1"}, FETCH | {"id": "t3"}],
            ["got null"],
            id="its id swapped with a completed task's",
        ),
    ],
)
def test_the_failure_stands_while_work_on_its_null_is_left_out(run, first, second, sent):
    assert ran(run, first, second) == ("partial", sent)


@pytest.mark.parametrize(
    ("plans", "sent"),
    [
        pytest.param([[FETCH, if_found("${t1}")]] * 3, ["found"], id="a branch, at the third try"),
        pytest.param([[FETCH, DRAFT, SEND]] * 3, ["got null", "got a"], id="a chain, at the third try"),
        pytest.param(
            [[FETCH, DIRECT], [RENAMED, call("t6", "send", text="got ${t5}")]],
            ["got null", "got a"],
            id="renumbered",
        ),
        pytest.param([[FETCH, DRAFT], [FETCH, DIRECT]], ["got a"], id="with another tool"),
        pytest.param(
            [
                [FETCH, DIRECT],
                [call("t1", "echo", value=1), FETCH | {"id": "t2"}, call("t3", "send", text="got ${t2}")],
            ],
            ["got null", "got a"],
            id="renumbered behind a new first task",
        ),
        pytest.param([[GROUP]] * 2, ["got null", "got a"], id="among subtasks"),
        pytest.param([[GROUP], [FETCH_ONLY, DIRECT]], ["got null", "got a"], id="moved out of the subtasks"),
    ],
)
def test_it_is_mended_once_all_that_work_is_listed_again(run, plans, sent):
    assert ran(run, *plans) == ("completed", sent)
