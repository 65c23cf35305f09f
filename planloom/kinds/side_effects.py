"""Which of an agent's tools and owners may act, and whether a model that took up a failed act again has acted."""

from collections.abc import Collection, Iterable
from typing import Any

from planloom.adapter.tool_nodes import is_langchain_agent, tools_in
from planloom.adapter.wrappers import always_runs_a_graph, graphs_in
from planloom.calls.facts import side_effects_of
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, failed, status_of
from planloom.plans.earlier_calls import (
    DROPPED_IN,
    CallRecord,
    completed_in,
    family_of,
    is_same_call,
    last_plan,
    plan_of,
)
from planloom.plans.handover import own_work
from planloom.plans.recorded_calls import (
    OWED,
    SideEffects,
    act_owed_by,
    acts_of,
    as_owner,
    digests_of,
    owner_may_have_acted,
    was_to_act,
)
from planloom.session.settings import Settings, settings_of
from planloom.tasks.records import (
    Patch,
    TaskRecord,
    failures_in,
    is_direct,
    patched,
    top_id,
    walk,
)

_DID_NOT_ACT = "it was tried again, and made no call in place of the side effect that had failed"


def known_side_effects(settings: Settings) -> SideEffects:
    tools = _declared_in(settings)
    return tools | {as_owner(name): _of_owner(agent, tools) for name, agent in settings.agents.items()}


def _declared_in(settings: Settings) -> dict[str, bool | None]:
    return {name: tool.acts_outside_the_plan for name, tool in settings.tools.items()}


def _of_owner(agent: Any, known: SideEffects) -> bool | None:
    """`True` if it may act unseen, `None` if only by calling a tool, and `False` if each act is on its record."""
    if not always_runs_a_graph(agent):
        return True
    return _least_known([_of_graph(graph, known) for graph in graphs_in(agent)])


def _of_graph(graph: Any, known: SideEffects) -> bool | None:
    if is_langchain_agent(graph):
        return _of_tools(
            [(tool.name, side_effects_of(tool, at_most_once=False)) for tool in tools_in(graph)], known
        )
    if (its := settings_of(graph)) is None:
        return True
    own = _declared_in(its)
    below = {**known, **{name: acts for name, acts in own.items() if acts is not None}}
    owners = (_of_owner(agent, below) for agent in its.agents.values())
    return _least_known([_of_tools(own.items(), known), *owners])


def _of_tools(declared: Iterable[tuple[str, bool | None]], known: SideEffects) -> bool | None:
    return False if all(len({known.get(name), acts} - {None}) == 1 for name, acts in declared) else None


def _least_known(parts: Collection[bool | None]) -> bool | None:
    return next((each for each in (True, None) if each in parts), False)


def with_what_it_owes(batch: Batch, path: str, task: TaskRecord, outcome: Outcome) -> Patch:
    """The change to the outcome of a try whose calls a model chose: a step's, an owner's or a planned task's.

    Once a known side effect has failed in such a task, it owes an act, and no try completes until one has acted.
    A task that is rewritten may complete without.
    """
    if task["for_each"] is not None or not (task["subtasks"] == "plan" or _is_a_step_or_owner(task)):
        return {}
    after, owed = patched(task, outcome["patch"]), act_owed_by(task)
    if not (owed or failures_in(after)):
        return {}
    top = batch.scope.records[top_id(path)]
    known, plan = known_side_effects(batch.settings), plan_of(top)
    this_try, has_completed = after | {"usage": outcome.get("spent", {})}, status_of(outcome) == "completed"
    is_excused = has_completed and owed is not None and owed["work"] != own_work(task)
    # A half-done try that a revision has kept goes on under a later plan than its parts failed in.
    failed_in = {at: _last_plan_in(part, plan) for at, part in failures_in(task) if owed}
    if owed and (
        is_excused
        or _was_replaced(batch, top, owed)
        or _has_acted(this_try, _made_before(batch, top, owed), known)
        or _were_made(batch, this_try, owed, known)
    ):
        owed = None
    patch: Patch = {}
    if due := [
        part for at, part in failures_in(after) if _failed_to_act(part, failed_in.get(at, plan), known)
    ]:
        made = [call["id"] for call in completed_in(after)] + [part["digest"] for part in _delegated(after)]
        lost = [work for part in due for work in acts_of(part | {"tool": None}, "failed", known) or [None]]
        owed = {"id": OWED, "plan": plan, "work": own_work(task), "after": made, "failed": lost}
    elif owed and has_completed:
        patch = failed(_DID_NOT_ACT)["patch"]
    calls = [call for call in after["calls"] if call["id"] != OWED] + ([owed] if owed else [])
    return patch | ({} if calls == after["calls"] else {"calls": calls})


def _is_a_step_or_owner(task: TaskRecord) -> bool:
    return not (task["subtasks"] or is_direct(task) or task["code"] is not None)


def _last_plan_in(part: TaskRecord, default: int) -> int:
    return int(max((call["plan"] for call in part["calls"] if "plan" in call), default=default))


def _was_replaced(batch: Batch, top: TaskRecord, owed: CallRecord) -> bool:
    """Whether the act is owed only by way of a task that a plan dropped, and made a call in place of."""
    family = [one for one in batch.scope.records.values() if family_of(one) == family_of(top)]
    retried = {one["retry_of"] for one in family}
    dropped = (one for one in family if one["listing"].get(DROPPED_IN, 0) > plan_of(one))
    replaced = (one for one in dropped if one["status"] == "deleted" and one["id"] not in retried)
    return any(act_owed_by(part) == owed for _, part in walk(replaced))


def _made_before(batch: Batch, top: TaskRecord, owed: CallRecord) -> set[str]:
    """The calls that cannot be the act: the task's own until it failed, and any other task's under an earlier plan."""
    tasks, last = list(batch.scope.records.values()), plan_of(top) - 1
    others = (one for one in tasks if family_of(one) != family_of(top))
    return {*owed["after"], *_made_until(tasks, min(owed["plan"], last)), *_made_until(others, last)}


def _made_until(tasks: Iterable[TaskRecord], plan: int) -> set[str]:
    calls = (call for _, part in walk(tasks) for call in part["calls"])
    return {call["id"] for call in calls if "keys" in call and call["plan"] <= plan}


def _has_acted(task: TaskRecord, earlier: set[str], known: SideEffects) -> bool:
    """A call that is only given the result of an `earlier` one has that one's id, and an owner's part its digest."""
    calls = (call for _, part in walk([task]) for call in part["calls"])
    return any("keys" in call and call["id"] not in earlier for call in calls) or any(
        part["digest"] not in earlier and owner_may_have_acted(part, known) for part in _delegated(task)
    )


def _were_made(batch: Batch, this_try: TaskRecord, owed: CallRecord, known: SideEffects) -> bool:
    """Whether the very calls that failed have since been made. A task that was written beside them makes its own."""
    if not owed["failed"] or None in owed["failed"]:
        return False
    tasks = [one for one in batch.scope.records.values() if batch.turn.holds(one)]
    beside = (one for one in tasks if one["listing"].get("written", plan_of(one)) <= owed["plan"])
    others = _made_until(tasks, owed["plan"]) | _made_until(beside, last_plan(tasks))
    made: set[str | None] = set()
    for _, part in walk([*tasks, this_try]):
        if new := [call for call in part["calls"] if "keys" in call and call["id"] not in others]:
            made.update(acts_of(part | {"tool": None, "calls": new}, "completed", known))
            made.update(digests_of(part) if part["status"] == "completed" else ())
    return made.issuperset(owed["failed"])


def _delegated(task: TaskRecord) -> list[TaskRecord]:
    """The parts that an owner completed. Each item of a list is one, though only its parent names the owner."""
    if task["for_each"] is None and not task["children"]:
        return [task] if task["owner"] and task["status"] == "completed" else []
    named = {} if task["for_each"] is None else {"owner": task["owner"]}
    return [part for child in task["children"] for part in _delegated(child | named)]


def _failed_to_act(part: TaskRecord, plan: int, known: SideEffects) -> bool:
    """Within a try only the same call mends a failed one, since any other may be the next that was due."""
    done = [call for call in part["calls"] if call.get("status") == "completed"]
    own = [call for call in part["calls"] if call.get("plan") == plan]
    unmended = [one for one in own if not any(is_same_call(one, c) for c in done)]
    # A task that names its tool may fail after the call, as when the result does not fit its `output`.
    was_called = any(call in done and call["tool"] == part["tool"] for call in own)
    return was_to_act(part | {"calls": unmended, "tool": None if was_called else part["tool"]}, known)
