"""How a turn's plan joins the tasks that a thread already holds."""

import itertools
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.errors import InputError
from planloom.plans.earlier_calls import completed_in, redone_listing, was_taken_out
from planloom.state.agent_state import AgentState, all_tasks
from planloom.state.turn import Request, Turn
from planloom.tasks import edges
from planloom.tasks.links import repointed
from planloom.tasks.records import (
    IN_DOUBT,
    UNFINISHED,
    Patch,
    TaskRecord,
    as_planned,
    compact,
    earlier_id,
    first_id,
    given_up,
    reopened,
    top_id,
    unblocks_dependents,
    walk,
)
from planloom.tasks.spelling import suggest
from planloom.tasks.values import as_json, shorten

GO_ON = "The results of the calls that were made for the request have arrived. Go on from them."
"""Stands for the request in an input that brings only a front end's results."""
NOTHING_TO_DO = (
    'There is no goal and no plan. Pass {"messages": "..."}, or unfinished tasks as '
    '{"tasks_context": {"tasks": [...]}}.'
)


def incoming(messages: Sequence[BaseMessage], plan: Any = None) -> dict[str, Any]:
    """A request as it waits for the planner. Its id is made here, so that a crash in planning keeps it."""
    requests = [message for message in messages if isinstance(message, HumanMessage)]
    return {"id": uuid.uuid4().hex, "goal": _words_of(requests[-1]) if requests else "", "plan": plan}


def _words_of(request: BaseMessage) -> str:
    has_attachments = isinstance(request.content, list) and request.content
    return str(request.text).strip() or ("(The request is in what is attached.)" if has_attachments else "")


def is_the_goal(request: BaseMessage, goal: str) -> bool:
    return goal in (_words_of(request), f"{str(request.text).strip()}\n\n{GO_ON}".lstrip())


def said_since(messages: Sequence[BaseMessage], turn: Turn) -> list[BaseMessage]:
    """The user's messages that an edit of the state has added or reworded since the turn's goal was set.

    Words that a hook or a tool adds become the goal. Its bare attachment, such as a screenshot, does not, and
    cannot be told from the user's, so none counts.
    """
    return [one for one in _since_the_goal(messages, turn) if str(one.text).strip()]


def _since_the_goal(messages: Sequence[BaseMessage], turn: Turn) -> list[BaseMessage]:
    if turn.incoming or not turn.goal:
        return []
    later: list[BaseMessage] = []
    for message in reversed(messages):
        if isinstance(message, HumanMessage) and is_the_goal(message, turn.goal):
            # Behind an answer stands another turn's request, as when an input took an older message's place.
            return (
                [] if any(map(_is_an_answer, later)) else [one for one in later[::-1] if one.type == "human"]
            )
        later.append(message)
    # A caller's plan may bring a goal of its own, which no message ever held.
    is_reworded = turn.was_planned and not is_answered(messages)
    return [one for one in later if one.type == "human"][:1] if is_reworded else []


def written_by_hand(state: AgentState) -> dict[str, Patch]:
    """By id, the unfinished tasks that an edit has put in the state and no turn has taken up, as a plan lists them."""
    by_hand = (task for task in all_tasks(state) if task["turn"] is None)
    return {task["id"]: as_planned(task) for task in by_hand if is_unfinished(task)}


def incoming_from(state: AgentState) -> dict[str, Any]:
    """The request of a turn that began without new input, as when the state was written by hand."""
    return incoming(state.get("messages", []))


def is_answered(messages: Sequence[BaseMessage]) -> bool:
    """Whether an answer follows the last request."""
    since = itertools.takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages))
    return any(map(_is_an_answer, since))


def _is_an_answer(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and not message.tool_calls


def followed_by(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """One write to `tasks_context` that does what two would. A write's renaming comes before its tasks."""
    names = second.get("renamed", {})
    moved = [
        repointed(patch, names) | {"id": names.get(patch["id"], patch["id"])} for patch in first["tasks"]
    ]
    earlier = {old: names.get(new, new) for old, new in first.get("renamed", {}).items()}
    write = {
        "renamed": dict(names) | earlier,
        "tasks": moved + second["tasks"],
        "metadata": first.get("metadata", {}) | second.get("metadata", {}),
    }
    return {key: value for key, value in write.items() if value or key == "tasks"}


def is_unfinished(task: Mapping[str, Any]) -> bool:
    return task.get("status", "pending") in UNFINISHED


def cancelled(
    tasks: Sequence[TaskRecord], unknown: Sequence[Request] = (), made: Sequence[Request] = ()
) -> list[Patch]:
    """Close what an earlier turn left open, when a new request arrives before it has ended.

    `made` are calls that are known to have returned, though a crash may have kept them off the record.
    """
    unfinished = {task["id"] for task in filter(is_unfinished, tasks)}
    lost = [call for call in made if top_id(call["task"]) in unfinished]
    doubted = {
        patch["id"]: patch for patch in left_in_doubt(tasks, unknown, "a new request ended the turn", lost)
    }
    return [
        doubted.get(task["id"]) or given_up(task, "deleted", "cancelled by a new request")
        for task in tasks
        if task["id"] in doubted or (is_unfinished(task) and task["turn"] is not None)
    ]


def left_in_doubt(
    tasks: Sequence[TaskRecord], unknown: Sequence[Request], why: str, lost: Sequence[Request] = ()
) -> list[Patch]:
    """Fail the tasks that may have acted off the record. Nobody saw `unknown` calls end; `lost` ones returned."""
    doubts: dict[str, dict[str, list[str]]] = {}
    by_id = {task["id"]: task for task in tasks}
    endings = {f"was started, and {IN_DOUBT}": unknown, "was made, but its result was lost": lost}
    for ending, calls in endings.items():
        for call in calls:
            task = by_id.get(top_id(call["task"]))
            if task and not _accounts_for(task, call):
                said = f"{call['tool']}({shorten(as_json(call['args']), 200)}) {ending}"
                doubts.setdefault(task["id"], {}).setdefault(call["task"], []).append(said)
    patches: list[Patch] = []
    for task in (task for task in tasks if task["id"] in doubts):
        patch = _failures_in_doubt(task, doubts[task["id"]], task["id"])
        if task["status"] != "failed":
            error = "; ".join([*itertools.chain(*doubts[task["id"]].values()), why])
            patch |= given_up(task, "failed", error) | {"cause": "stopped"}
        if patch:
            patches.append({"id": task["id"], **patch})
    return patches


def _failures_in_doubt(task: TaskRecord, doubts: Mapping[str, Sequence[str]], path: str) -> Patch:
    """A task that is refused or finds no tool after a crash fails with an error which says that nothing was done."""
    if path in doubts and task["status"] == "failed" and IN_DOUBT not in (task["error"] or ""):
        return {"error": "; before that, ".join(filter(None, [task["error"], "; ".join(doubts[path])]))}
    parts = [(part, _failures_in_doubt(part, doubts, f"{path}/{part['id']}")) for part in task["children"]]
    if any(change for _, change in parts):
        return {"children": [compact(part) | change for part, change in parts]}
    return {}


def _accounts_for(task: TaskRecord, call: Request) -> bool:
    """Whether the task has the call's result: from the tool, or from a person who completed the work by hand."""
    if any(call["digest"] in entry["keys"] for entry in completed_in(task)):
        return True
    around = [part for path, part in walk([task]) if f"{call['task']}/".startswith(f"{path}/")]
    # A loop's round has no time of its own either, and completes when it catches the call's failure.
    may_be_by_hand = [task] if around[-1]["status"] == "failed" else around
    return any(part["status"] == "completed" and not part["finished_at"] for part in may_be_by_hand)


def admit(known: Sequence[TaskRecord], listed: Sequence[Patch], number: int) -> dict[str, Any]:
    """The write that adds a turn's tasks. Earlier tasks with the same ids are kept under new ones."""
    by_id = {task["id"]: task for task in known}
    taken = by_id.keys() | {task["id"] for task in listed}
    has_work = any(map(is_unfinished, listed))
    handed_back = _handed_back(known, listed)
    names = {old["id"]: name for name, old in handed_back.items()}
    patches: list[Patch] = []
    for task in listed:
        if is_unfinished(task):
            patches.append(as_planned(task) | {"turn": number})
        elif (same := handed_back.get(task["id"])) is None:
            patches.append({"turn": number if has_work else number - 1, **task})
        elif changes := {
            key: value for key, value in task.items() if key != "children" and same.get(key) != value
        }:
            patches.append({"id": task["id"], "status": task["status"], **changes})
        old = by_id.get(task["id"])
        if old is not None and old["turn"] is not None and old["id"] not in names:
            names[old["id"]] = earlier_id(old, taken)
            taken.add(names[old["id"]])
    names = {old: new for old, new in names.items() if old != new}
    return {"renamed": names, "tasks": patches} if names else {"tasks": patches}


def _handed_back(known: Sequence[TaskRecord], listed: Sequence[Patch]) -> dict[str, TaskRecord]:
    """By the caller's id, the known tasks that it lists again as they ended, as a parent graph does.

    An id and a turn do not tell: a parent never sees a turn that did not end, and its other agents number and
    rename tasks too.
    """

    def ending(task: Mapping[str, Any]) -> tuple[Any, ...]:
        # A caller may clear or reword an error, so that tells only where there is no time.
        return (
            first_id(task),
            task.get("turn"),
            task.get("tool"),
            task.get("finished_at") or task.get("error"),
        )

    ended = {task["id"]: ending(task) for task in listed if not is_unfinished(task)}
    found = {old["id"]: old for old in known if ended.get(old["id"]) == ending(old)}
    others = {ending(old): old for old in known if old["id"] not in found}
    # A task that no turn has taken up never gives up its id.
    held = found.keys() | {old["id"] for old in known if old["turn"] is None}
    return found | {
        name: others.pop(key) for name, key in ended.items() if name not in held and key in others
    }


def redone(tasks: Sequence[TaskRecord], task_id: str, number: int) -> list[Patch]:
    """Carry a turn's tasks into a new one, where `task_id` and what depends on it are pending again.

    The tasks that those created are dropped, since running again creates what is needed now. One that a person
    skipped stays so, unless it is `task_id`.
    """
    live = {task["id"]: task for task in tasks if task["status"] != "deleted"}
    if task_id not in live:
        raise InputError(f"The last turn has no task {task_id!r} to redo; {suggest(task_id, live, 'ids')}")
    for name in live[task_id]["blocked_by"]:
        if name in live and not unblocks_dependents(live[name]):
            raise InputError(
                f"Task {task_id!r} waits for {name!r}, which is {live[name]['status']}. Redo that one."
            )
    skipped = {name for name, task in live.items() if was_taken_out(task)} - {task_id}
    again = edges.downstream(edges.graph_of(live.values()), [task_id]) - skipped
    created: set[str] = set()
    for name, task in live.items():  # A task stands after the one that created it.
        author = task["listing"].get("created_by")
        if name != task_id and (author in again or author in created):
            created.add(name)
    again |= edges.downstream(edges.graph_of(live.values()), created) - skipped

    def carried(task: TaskRecord) -> Patch:
        if task["id"] in created:
            return {"id": task["id"], "status": "deleted"}
        if task["id"] not in again:
            return {"id": task["id"], "turn": number}
        return reopened(task) | {"children": [], "calls": [], "listing": redone_listing(task), "turn": number}

    return list(map(carried, live.values()))
