"""The reducers, called directly. Saved threads are rebuilt through them, so their results must never change."""

import itertools

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

from planloom.state.reducers import merge_fields, merge_messages, merge_tasks
from planloom.tasks import references
from planloom.tasks.records import full, kind_of, work_digest
from tests.support.harness import call

WRITES = [
    {"tasks": [call("a", "echo", value=1), call("b", "echo", value="${a.x} and $${a}")]},
    {"tasks": [{"id": "a", "status": "completed", "result": {"x": 1}, "turn": 1}], "metadata": {"k": 1}},
    {"renamed": {"a": "old"}, "tasks": [call("a", "echo", value=2)]},
    {"tasks": [{"id": "c", "subtasks": [call("a", "echo", value="${b}"), call("d", "echo", value="${a}")]}]},
]


def by_id(context):
    return {task["id"]: task for task in context["tasks"]}


def test_a_rename_carries_edges_and_references_along():
    tasks = by_id(merge_tasks({}, WRITES))
    assert list(tasks) == ["old", "b", "a", "c"]
    assert tasks["b"]["args"] == {"value": "${old.x} and $${a}"}
    assert (tasks["old"]["blocks"], tasks["b"]["blocked_by"], tasks["a"]["blocks"]) == (["b"], ["old"], [])
    assert tasks["c"]["blocked_by"] == ["b"]


@pytest.mark.parametrize(("first", "second"), list(itertools.combinations_with_replacement(range(5), 2)))
def test_the_grouping_of_writes_does_not_matter(first, second):
    merged = {}
    for group in (WRITES[:first], WRITES[first:second], WRITES[second:]):
        merged = merge_tasks(merged, group)
    assert merged == merge_tasks({}, WRITES)


def test_a_replay_does_not_depend_on_the_plan_language(monkeypatch):
    before = merge_tasks({}, WRITES)
    for name in ("find", "rename", "resolve"):
        monkeypatch.delattr(references, name)
    assert merge_tasks({}, WRITES) == before


@pytest.mark.parametrize(
    "write", [None, 5, "text", {"tasks": [None, {}, {"id": 7, "subtasks": [3]}]}, {"revisions": [None]}]
)
def test_a_malformed_write_loses_nothing(write):
    assert by_id(merge_tasks({}, [*WRITES, write]))["old"]["result"] == {"x": 1}


def test_an_edge_is_dropped_from_either_side():
    start = merge_tasks({}, [[{"id": "a"}, {"id": "b", "blocked_by": ["a"]}]])
    for write in ({"id": "a", "blocks": []}, {"id": "b", "blocked_by": []}):
        tasks = by_id(merge_tasks(start, [[write]]))
        assert (tasks["a"]["blocks"], tasks["b"]["blocked_by"]) == ([], [])


def test_messages_get_the_same_ids_at_every_replay():
    writes = [[HumanMessage("hi")], AIMessage("gone", id="x"), [HumanMessage("hi"), RemoveMessage("x")]]
    first, second = merge_messages([], writes), merge_messages([], writes)
    assert [message.text for message in first] == ["hi", "hi"]
    assert [message.id for message in first] == [message.id for message in second]


def test_fields_keep_their_last_write():
    assert merge_fields({"a": 1, "b": 1}, [{"a": 2}, None, {"a": None}]) == {"a": None, "b": 1}


@pytest.mark.parametrize(
    ("task", "kind", "released_digest"),
    [
        ({"tool": "add", "args": {"a": 1}}, "tool", "656840131b3e1d512b50d2fd"),
        ({"description": "Think"}, "model_step", "9859b85064851ff99d19509e"),
        ({"description": "Think", "owner": "coder"}, "owner", "f2a23258f5a1d51a209c6b7d"),
        (
            {"subtasks": [{"id": "s", "tool": "add"}], "owner": "coder"},
            "subtasks",
            "b36f04a452b8f9d1317d02a8",
        ),
        ({"tool": "add", "for_each": []}, "for_each", "585955c21f80bd3ca7b1e560"),
    ],
)
def test_a_field_that_is_not_set_changes_no_saved_digest(task, kind, released_digest):
    assert (kind_of(task), kind_of(full(task))) == (kind, kind)
    assert work_digest(task) == work_digest(full(task)) == released_digest
