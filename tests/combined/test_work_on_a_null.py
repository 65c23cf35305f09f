"""Trying an `on_error: continue` task again mends nothing that rests on its null. The model is scripted."""

import io

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import InputError, ToolOptions, create_plan_agent
from planloom.display import Progress
from planloom.plans.flow import Flow
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program
from tests.support.harness import Spy, call, echo, plan, tasks

FETCH = call("t1", "fetch", name="a") | {"on_error": "continue"}
EACH = call("t1", "fetch", name="${item}") | {"on_error": "continue", "for_each": ["a", "b"]}
DRAFT, SEND = call("t2", "echo", value="got ${t1}"), call("t3", "send", text="${t2}")
DIRECT = call("t2", "send", text="got ${t1}")
RENAMED = FETCH | {"id": "t5"}
INNER, INNER_SEND = FETCH | {"id": "s1"}, call("s2", "send", text="got ${s1}")
GROUP, FETCH_ONLY = {"id": "t1", "subtasks": [INNER, INNER_SEND]}, {"id": "t1", "subtasks": [INNER]}
ONCE = {"for_each": [1]}
REDONE = "x = fetch('a')", "send(f'got {x}')"
OTHER = call("t3", "fetch", name="b")


def if_found(value):
    return call("t2", "send", text="found") | {"when": {"value": value, "op": "!=", "to": None}}


def fetching(*plans, down=None, names=("a",)):
    """An agent and what it sends. Fetching `a` fails `down` times, or else until the last of the plans."""
    down, sent = [*names] * (down or len(plans) - 1), []
    replies = iter(program(*each) if isinstance(each[0], str) else plan(*each) for each in plans)

    def fetch(name: str):
        if name in down:
            down.remove(name)
            raise ValueError("down")
        return name

    def send(text: str):
        if text == "shaky":
            fetch(text)
        sent.append(text)

    agent = create_plan_agent(
        ScriptedModel(lambda _: next(replies, "ANSWER: Done.")),
        Spy(fetch, send, echo).tools,
        tool_options={"send": ToolOptions(side_effects=True)},
        checkpointer=InMemorySaver(),
    )
    return agent, sent


def ran(run, *plans, down=None):
    agent, sent = fetching(*plans, down=down)
    return run(agent, GOAL)["status"], sent


@pytest.mark.parametrize(
    ("first", "second", "sent"),
    [
        pytest.param([FETCH, if_found("${t1}")], [FETCH], [], id="a branch not taken"),
        pytest.param([EACH, if_found("${t1[0]}")], [EACH], [], id="a branch on an item"),
        pytest.param([EACH, if_found("${t1[-2]}")], [EACH], [], id="an item counted from the end"),
        pytest.param([EACH, if_found("${t1.0}")], [EACH], [], id="an item after a dot"),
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
        pytest.param([FETCH, DIRECT], ["fetch('a')"], ["got null"], id="retried by a program"),
        pytest.param([FETCH, DIRECT], ["fetch('c')"], ["got null"], id="replaced by a program"),
        pytest.param([FETCH, DIRECT], [call("t5", "fetch", name="c")], ["got null"], id="replaced"),
        pytest.param([GROUP], ["fetch('a')"], ["got null"], id="a subtask, by a program"),
        pytest.param([FETCH, if_found("${t1}")], ["fetch('a')"], [], id="a branch, by a program"),
        pytest.param(
            [FETCH, DIRECT],
            ["fetch('a')", "send(fetch('b'))"],
            ["got null", "b"],
            id="redone from another result",
        ),
        pytest.param(
            [FETCH, DIRECT],
            ["for k in ['a']:", "    fetch(k)", "    send(k)"],
            ["got null", "a"],
            id="redone in a loop, without the result",
        ),
        pytest.param(
            [FETCH, call("t2", "send", text="${item} ${t1}") | {"for_each": ["x", "x"]}],
            ["send(fetch('a'))"],
            ["x null", "x null", "a"],
            id="one call for two",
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


@pytest.mark.parametrize("first", [[FETCH, DIRECT], [GROUP], [GROUP | ONCE]], ids=["flat", "group", "loop"])
@pytest.mark.parametrize(
    "second",
    [
        pytest.param([GROUP | {"id": "g"}], id="a renamed group"),
        pytest.param([GROUP | ONCE | {"id": "g"}], id="a renamed loop"),
        pytest.param([INNER, INNER_SEND], id="flattened"),
        pytest.param([FETCH, DIRECT], id="flattened under the old id"),
        pytest.param([{"id": "t1", "subtasks": [GROUP | {"id": "g"}]}], id="wrapped"),
        pytest.param(REDONE, id="a program"),
        pytest.param(["for k in ['a']:", "    x = fetch(k)", "    send(f'got {x}')"], id="a program's loop"),
        pytest.param(["try:", f"    {REDONE[0]}", "except ValueError:", "    x = 0", REDONE[1]], id="a try"),
    ],
)
def test_the_shape_in_which_the_work_is_redone_does_not_matter(run, first, second):
    assert ran(run, first, second) == ("completed", ["got null", "got a"])


def test_a_program_may_put_another_call_in_its_place(run):
    assert ran(run, [FETCH, DIRECT], ["send(fetch('c'))"]) == ("completed", ["got null", "c"])


def test_the_work_may_be_redone_a_plan_later(run):
    plans = [FETCH, DIRECT], REDONE[:1], REDONE[1:]
    assert ran(run, *plans, down=1) == ("completed", ["got null", "got a"])


@pytest.mark.parametrize(
    ("first", "second", "user"),
    [
        pytest.param([EACH], [EACH], DIRECT, id="a loop that was retried"),
        pytest.param([EACH], [RENAMED], DIRECT, id="a loop whose item was retried"),
        pytest.param([FETCH_ONLY], [RENAMED], DIRECT, id="a group"),
        pytest.param([FETCH, DRAFT], [FETCH, DRAFT], SEND, id="a draft that was done again"),
    ],
)
def test_the_failure_comes_back_if_a_later_plan_uses_the_old_result(run, first, second, user):
    status, (text,) = ran(run, first, second, [user], down=1)
    assert (status, "null" in text) == ("partial", True)


def test_work_is_redone_with_another_tool_where_an_earlier_turn_holds_its_id(run):
    earlier, _ = fetching([call("t2", "echo", value=1)])
    run(earlier, GOAL)
    agent, sent = fetching([OTHER], [FETCH, DRAFT], [FETCH, DIRECT], down=1)
    assert run(agent.copy({"checkpointer": earlier.checkpointer}), GOAL)["status"] == "completed"
    assert sent == ["got a"]


def test_a_failure_that_came_back_can_be_mended_again(run):
    plans = [FETCH_ONLY], [RENAMED], [DIRECT], [call("t6", "send", text="got ${t5}")]
    assert ran(run, *plans, down=1) == ("completed", ["got null", "got a"])


@pytest.mark.parametrize("item", ["${t1[1]}", "${t1[-1]}", "${t1.1}"])
@pytest.mark.parametrize("is_later", [False, True])
def test_work_on_another_item_rests_on_no_null(run, is_later, item):
    other = call("t2", "send", text=item)
    plans = ([EACH], [RENAMED], [other]) if is_later else ([EACH, other], [RENAMED])
    assert ran(run, *plans, down=1) == ("completed", ["b"])


@pytest.mark.parametrize("item", ["${t1[1]}", "${t1[-1]}", "${t1.1}"])
@pytest.mark.parametrize(
    "fault",
    [{"for_each": "${n}"}, {"when": {"value": "${n}", "op": ">", "to": "x"}}],
    ids=["no list", "no comparison"],
)
def test_an_item_from_an_earlier_try_is_null_if_its_loop_failed_as_a_whole(run, fault, item):
    first, user = [SOURCE, EACH | {"on_error": "fail"}], call("t2", "send", text=f"got {item}")
    assert ran(run, first, [EACH | fault, user], [RENAMED], down=1) == ("partial", ["got null"])


@pytest.mark.parametrize("source", [FETCH, EACH, FETCH_ONLY], ids=["flat", "loop", "group"])
def test_work_on_a_null_that_was_done_again_cannot_be_redone(run, source):
    agent, sent = fetching(*[[source, DRAFT, SEND]] * 2)
    run(agent, GOAL)
    with pytest.raises(InputError, match="rests on the null"):
        run(agent, {"redo": "t3"})
    assert run(agent, {"redo": "t3_2"})["status"] == "completed"
    assert ["null" in text for text in sent] == [True, False, False]


@pytest.mark.parametrize("by_a_program", [False, True])
def test_what_follows_a_list_is_not_gone_over_for_each_failed_item(run, monkeypatch, by_a_program):
    judged, judge = [], Flow._is_redone
    monkeypatch.setattr(Flow, "_is_redone", lambda *args: judged.append(1) or judge(*args))
    items = [f"k{number}" for number in range(10)]
    loop = {"id": "t1", "for_each": items, "subtasks": [INNER | {"args": {"name": "${item}"}}, INNER_SEND]}
    lines = [
        "out = []",
        f"for k in {items}:",
        "    x = fetch(k)",
        "    send(x)",
        "    out.append(x)",
        "send(str(out))",
    ]
    agent, _ = fetching([loop, DIRECT], lines if by_a_program else [loop, DIRECT], names=items)
    assert run(agent, GOAL)["status"] == "completed"
    assert len(judged) < len(items)


@pytest.mark.parametrize("source", [FETCH, FETCH_ONLY], ids=["flat", "group"])
def test_a_redo_does_not_go_back_to_the_work_on_a_null_that_was_mended(run, source):
    listed = [call("n", "echo", value=1), source, call("t2", "send", text="${n} ${t1}")]
    agent, sent = fetching(listed, listed)
    run(agent, GOAL)
    assert [run(agent, {"redo": "n"})["status"] for _ in range(2)] == ["completed"] * 2
    assert sent == ["1 null", "1 a", "1 a", "1 a"]


@pytest.mark.parametrize(
    ("plans", "is_failed"),
    [([[GROUP]] * 2, False), ([[EACH]] * 2, False), ([[GROUP], [FETCH_ONLY]], True)],
)
def test_the_live_view_counts_a_failed_part_as_long_as_the_record_does(plans, is_failed):
    agent, _ = fetching(*plans)
    with Progress(screen := io.StringIO()) as progress:
        for event in agent.stream(GOAL, {"configurable": {"thread_id": "1"}}, stream_mode="custom"):
            progress.event(event)
    assert ("1 part failed" in screen.getvalue().splitlines()[-1]) == is_failed


SOURCE = call("n", "echo", value=1)
EACH_SENT = call("t2", "send", text="${n} ${item}") | {"for_each": "${t1}"}
ONE_SENT = call("t6", "send", text="1 ${t5}")


def test_a_redo_that_sends_the_null_again_brings_the_failure_back(run):
    agent, sent = fetching([SOURCE, EACH, EACH_SENT], [RENAMED, ONE_SENT])
    assert run(agent, GOAL)["status"] == "completed"
    assert run(agent, {"redo": "t2"})["status"] == "partial"
    assert sent.count("1 null") == 2
    assert run(agent, {"redo": "t6"})["status"] == "completed"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param([EACH, EACH_SENT], [EACH, call("t6", "send", text="1 ${t1[0]}")], id="an item"),
        pytest.param(
            [FETCH, {"id": "t2", "subtasks": [DIRECT | {"id": "s1"}, call("s2", "send", text="${n} b")]}],
            [RENAMED, ONE_SENT],
            id="a subtask",
        ),
    ],
)
def test_a_redo_runs_the_parts_that_no_later_task_stands_for(run, first, second):
    agent, sent = fetching([SOURCE, *first], second)
    assert run(agent, GOAL)["status"] == "completed"
    assert run(agent, {"redo": "n"})["status"] == "partial"
    assert sent.count("1 b") == 2


def test_a_redo_reaches_what_only_waited_for_the_work_on_a_null(run):
    user, last = (
        call("t2", "send", text="${n} ${t1}"),
        call("t3", "send", text="bye") | {"blocked_by": ["t2"]},
    )
    agent, sent = fetching([SOURCE, FETCH, user, last], [FETCH, user])
    run(agent, GOAL)
    out = run(agent, {"redo": "n"})
    assert (out["status"], sorted(sent[3:])) == ("completed", ["1 a", "bye"])
    assert "n" in tasks(out)["t3"]["blocked_by"]


SHAKY = call("t2", "send", text="shaky") | {"on_error": "continue"}
LOOP = SHAKY | {"id": "t1", "args": {"text": "${item}"}, "for_each": ["shaky", "b"]}
OTHER_LOOP = LOOP | {"id": "t2", "for_each": ["shaky", "c"]}


@pytest.mark.parametrize("is_each_retried", [False, True])
@pytest.mark.parametrize(
    ("other", "retry"),
    [
        (OTHER_LOOP, SHAKY | {"id": "t5"}),
        (OTHER_LOOP, OTHER_LOOP),
        (SHAKY, SHAKY | {"id": "t5"}),
        (SHAKY, SHAKY),
    ],
    ids=["two loops", "a loop listed again", "a loop and a task", "a task listed again"],
)
def test_one_side_effect_makes_up_for_one_of_two_equal_failures(run, other, retry, is_each_retried):
    second = [retry, SHAKY | {"id": "t6"}] if is_each_retried else [retry]
    agent, sent = fetching([LOOP, other], second, [SOURCE], down=2, names=["shaky"])
    status = run(agent, GOAL)["status"]
    assert (status, sent.count("shaky")) == (("completed", 2) if is_each_retried else ("partial", 1))


MUST_SEND, MUST_LOOP = SHAKY | {"on_error": "fail"}, OTHER_LOOP | {"on_error": "fail"}


@pytest.mark.parametrize("other", [SHAKY, MUST_SEND])
def test_an_unrelated_redo_does_not_spend_a_retry_twice(run, other):
    agent, sent = fetching([SOURCE, LOOP, other], [SHAKY | {"id": "t5"}], down=2, names=["shaky"])
    assert [run(agent, given)["status"] for given in (GOAL, *[{"redo": "n"}] * 2)] == ["partial"] * 3
    assert sent.count("shaky") == 1


@pytest.mark.parametrize(("retries", "status"), [(1, "partial"), (2, "completed")])
def test_a_task_that_failed_in_two_plans_needs_a_retry_of_its_own(run, retries, status):
    last = [SHAKY | {"id": f"r{number}"} for number in range(retries)]
    agent, sent = fetching([LOOP, MUST_LOOP], [MUST_LOOP], last, down=3, names=["shaky"])
    assert (run(agent, GOAL)["status"], sent.count("shaky")) == (status, retries)


EACH_TOLD = EACH_SENT | {"id": "t3", "args": {"text": "told ${n} ${item}"}}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param([EACH_TOLD], call("t7", "send", text="told 1 ${t1[0]}"), id="another loop's item"),
        pytest.param([EACH_TOLD], EACH_TOLD, id="another loop"),
        pytest.param([], call("t7", "send", text="all of ${t1}"), id="a summary"),
    ],
)
def test_other_work_does_not_stand_for_an_item_that_was_no_null(run, first, second):
    item = call("t6", "send", text="1 ${t1[0]}")
    agent, sent = fetching([SOURCE, EACH, EACH_SENT, *first], [EACH, item, second])
    assert run(agent, GOAL)["status"] == "completed"
    run(agent, {"redo": "n"})
    assert sent.count("1 b") == 2


def if_missing(value):
    return call("t2", "send", text="${n} missing") | {"when": {"value": value, "op": "==", "to": None}}


@pytest.mark.parametrize(
    "listed",
    [
        pytest.param([EACH, if_missing("${item}") | {"for_each": "${t1}"}], id="an item"),
        pytest.param([FETCH, {"id": "t2", "subtasks": [if_missing("${t1}") | {"id": "s1"}]}], id="a subtask"),
    ],
)
def test_a_redo_leaves_out_a_part_that_the_new_result_showed_not_to_be_due(run, listed):
    agent, sent = fetching([SOURCE, *listed], listed)
    assert [run(agent, given)["status"] for given in (GOAL, {"redo": "n"})] == ["completed"] * 2
    assert sent == ["1 missing"]


@pytest.mark.parametrize(("names", "status", "again"), [(["a", "b"], "partial", 1), (["a"], "completed", 0)])
@pytest.mark.parametrize("around", [ONCE, {}], ids=["a loop", "a group"])
def test_an_inner_loop_runs_again_only_for_an_item_that_was_no_null(run, around, names, status, again):
    source, outer = EACH | {"for_each": names}, {"id": "t2", "subtasks": [EACH_SENT | {"id": "s1"}]} | around
    agent, sent = fetching([SOURCE, source, outer], [RENAMED, ONE_SENT])
    assert run(agent, GOAL)["status"] == "completed"
    sent.clear()
    assert (run(agent, {"redo": "n"})["status"], sent.count("1 b")) == (status, again)


def test_an_unrelated_redo_does_not_let_an_old_retry_mend_a_newer_failure(run):
    agent, _ = fetching([SOURCE, LOOP], [SHAKY | {"id": "t5"}], names=["shaky"])
    assert run(agent, GOAL)["status"] == "completed"
    failing, sent = fetching(down=1, names=["shaky"])
    failing = failing.copy({"checkpointer": agent.checkpointer})
    assert [run(failing, {"redo": name})["status"] for name in ("t1", "n", "n")] == ["partial"] * 3
    assert sent == ["b"]
    assert run(failing, {"redo": "t5"})["status"] == "completed"


def test_a_place_in_a_written_list_is_not_taken_for_a_place_in_the_list_that_it_holds(run):
    outer = {"id": "t2", "for_each": ["${t1}"], "subtasks": [EACH_SENT | {"id": "s1", "for_each": "${item}"}]}
    agent, sent = fetching([SOURCE, EACH, outer], [RENAMED, ONE_SENT])
    assert run(agent, GOAL)["status"] == "completed"
    assert (run(agent, {"redo": "n"})["status"], sent.count("1 b")) == ("partial", 2)


@pytest.mark.parametrize("item", ["${t1[1]}", "${t1[-1]}", "${t1.1}"])
def test_a_place_in_one_item_is_not_taken_for_a_place_in_the_list(run, item):
    source = EACH | {"for_each": ["a", '["b"]']}
    agent, sent = fetching([SOURCE, source, EACH_SENT | {"for_each": item}], [RENAMED, ONE_SENT])
    assert run(agent, GOAL)["status"] == "completed"
    assert (run(agent, {"redo": "n"})["status"], sent.count("1 b")) == ("completed", 2)


@pytest.mark.parametrize(
    ("redone", "last"),
    [
        ("t1 t5", "completed"),
        ("t1 n t6", "completed"),
        ("t2 t5", "completed"),
        ("t1 t2 t5 n t5", "partial"),
        ("t1 t2 t5 n t6", "completed"),
    ],
)
def test_an_old_failure_keeps_its_old_retry_and_leaves_the_new_one_to_a_new_failure(run, redone, last):
    retries = [SHAKY | {"id": "t5"}, SHAKY | {"id": "t6"}]
    agent, _ = fetching([SOURCE, LOOP, OTHER_LOOP], retries, down=2, names=["shaky"])
    assert run(agent, GOAL)["status"] == "completed"
    names = redone.split()
    failing, _ = fetching(down=len({"t1", "t2"}.intersection(names)), names=["shaky"])
    failing = failing.copy({"checkpointer": agent.checkpointer})
    statuses = [run(failing, {"redo": name})["status"] for name in names]
    assert statuses == ["partial"] * (len(names) - 1) + [last]


@pytest.mark.parametrize("is_redone", [False, True])
@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(call("t2", "send", text="${item}") | {"for_each": ["shaky"]}, id="a loop"),
        pytest.param({"id": "t2", "subtasks": [call("s1", "send", text="shaky")]}, id="a group"),
    ],
)
def test_a_branch_not_taken_rests_on_the_null_though_it_holds_parts_of_an_earlier_try(run, parts, is_redone):
    branch = [FETCH, parts | {"when": if_found("${t1}")["when"]}]
    agent, sent = fetching([parts], branch, branch if is_redone else [RENAMED], down=1, names=["a", "shaky"])
    assert (run(agent, GOAL)["status"], sent) == (("completed", ["shaky"]) if is_redone else ("partial", []))


PLANNED = {"id": "t2", "subtasks": "plan", "description": "Pass on what was fetched"}


@pytest.mark.parametrize(("name", "status"), [("t2", "completed"), ("t9", "partial")])
@pytest.mark.parametrize(
    ("user", "on_the_null"),
    [
        pytest.param({"when": if_found("${t1}")["when"]}, [], id="a branch not taken"),
        pytest.param({"for_each": "${t1}"}, [], id="a loop over nothing"),
        pytest.param({"blocked_by": ["t1"]}, [[DRAFT | {"id": "s1"}]], id="with other tools"),
    ],
)
def test_subtasks_that_a_model_plans_are_redone_by_their_own_task(run, user, on_the_null, name, status):
    listing = {"id": "t1", "subtasks": [call("s", "fetch", name="a"), call("all", "echo", value=["${s}"])]}
    source, found = (
        (listing | {"on_error": "continue"}, "${item}") if "for_each" in user else (FETCH, "${t1_2}")
    )
    first, second = [source, PLANNED | user], [source, PLANNED | user | {"id": name}]
    assert ran(run, first, *on_the_null, second, [call("s1", "send", text=found)], down=1) == (status, ["a"])


@pytest.mark.parametrize("user", [{"description": "Pass on ${t1}"}, {"blocked_by": ["t1"]}])
@pytest.mark.parametrize("is_redone", [False, True])
def test_subtasks_rest_on_the_null_that_their_planner_was_shown(run, user, is_redone):
    first = [FETCH, PLANNED | user]
    later = [first, [call("s1", "send", text="got a")]] if is_redone else [[FETCH]]
    expected = ("completed", ["got nothing", "got a"]) if is_redone else ("partial", ["got nothing"])
    assert ran(run, first, [call("s1", "send", text="got nothing")], *later, down=1) == expected
