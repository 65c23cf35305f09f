"""What a turn's record says of its calls: which failed, which are new, and which may have had side effects."""

from collections.abc import Iterable, Mapping, Sequence

from planloom.plans.earlier_calls import CallRecord, completed_in, plan_of
from planloom.plans.unreached import words_of
from planloom.programs.record import is_background
from planloom.programs.values import RAISED
from planloom.tasks.records import TaskRecord, failures_in, walk
from planloom.tasks.values import digest

OWED = "owed"

SideEffects = Mapping[str, bool | None]
"""Whether each tool has any outside the plan, where that is known. Each owner is there `as_owner`."""


def as_owner(name: str | None) -> str:
    """An owner may have the name of a tool."""
    return f"owner:{name}"


def calls_with(tasks: Iterable[TaskRecord], *statuses: str) -> list[TaskRecord]:
    """The calls that have one of these statuses. A loop that made none, or a round that made none, is no call."""
    return [
        part
        for _, part in walk(tasks)
        if part["status"] in statuses and not (part["children"] or is_background(part))
        if part["error"] or (part["finished_at"] and part["block"] is None and part["for_each"] is None)
    ]


def failed_parts(tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    return [part for task in tasks if task["status"] == "failed" for _, part in failures_in(task)]


def new_calls(dropped: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The calls completed since `plan`. Where one was left undone, none that only goes over an old call again."""
    undone = [call["digest"] for call in calls_with(dropped, "failed", "skipped") if call["error"]]
    earlier = [task for task in tasks if undone and plan_of(task) < plan]
    done = {name for call in calls_with(earlier, "completed") for name in _known_by(call)} - {None, *undone}
    if any(_tools(call, "failed") for call in calls_with(dropped, "failed")):
        # A tool failed, so the calls that a step or an owner completed before it gave up are not all that was due.
        done |= {entry["id"] for task in earlier for entry in completed_in(task) if "tool" in entry}
    later = [
        call
        | {"calls": [entry for entry in call["calls"] if entry["id"] not in done and "begun" not in entry]}
        if not call["tool"] and call["attempts"]  # A step is judged by the calls that it did not take over.
        else call
        for call in calls_with((task for task in tasks if plan_of(task) >= plan), "completed")
    ]
    return [
        call
        for call in later
        # A part that was handed over from an earlier task has only that task's entries.
        if max((entry.get("plan", plan) for entry in call["calls"]), default=plan) >= plan
        if (call["attempts"] and any(entry["id"] not in done for entry in call["calls"]))
        or done.isdisjoint(_known_by(call))
    ]


def _known_by(call: TaskRecord) -> list[str | None]:
    """Its work, and the start of the tool that it made or took over."""
    return [call["digest"], *(entry["id"] for entry in call["calls"] if "keys" in entry)]


def digests_of(call: TaskRecord) -> list[str | None]:
    """The digests of a task. A call that a person edited is the same call in either form."""
    is_edited = call["tool"] and call["edited_args"] is not None
    return [
        call["digest"],
        *([digest(call["tool"], call["edited_args"], call["output"])] if is_edited else []),
    ]


def acts_of(call: TaskRecord, status: str, side_effects: SideEffects) -> dict[str | None, list[str]]:
    """The digest and words of a tool's task. For a step, of each act that its model chose and that last ended so."""
    chosen = {
        entry.get("digest") or digest(entry["tool"], entry["args"], None): entry
        for entry in call["calls"]
        if "tool" in entry and side_effects.get(entry["tool"]) is not False
    }
    if call["tool"]:
        forms = (call["call"], call["edited_args"], call["args"], *(one["args"] for one in chosen.values()))
        return {call["digest"]: words_of(call["tool"], next(filter(None, forms), {}))}
    return {
        work: words_of(one["tool"], one["args"]) for work, one in chosen.items() if one["status"] == status
    }


def all_acts(
    calls: Iterable[TaskRecord], status: str, side_effects: SideEffects
) -> list[tuple[str | None, list[str]]]:
    return [act for call in calls for act in acts_of(call, status, side_effects).items()]


def _tools(call: TaskRecord, status: str) -> list[str]:
    """The task's own tool, and those that its model called with this ending."""
    chosen = (entry.get("tool") for entry in call["calls"] if entry.get("status") == status)
    return list(filter(None, [call["tool"], *chosen]))


def was_to_act(call: TaskRecord, side_effects: SideEffects) -> bool:
    """A call that a person refused is taken for a side effect, unless it is known to have none.

    A tool that only an owner has is on the record only if it is known to have side effects.
    """
    known = [side_effects.get(tool, True) for tool in _tools(call, "failed")]
    return any(known) or (call["cause"] == "rejected" and set(known) != {False})


def act_owed_by(task: TaskRecord) -> CallRecord | None:
    """The entry that says that a side effect failed in the task, and that no try has acted since."""
    return next((call for call in task["calls"] if call["id"] == OWED), None)


def owner_may_have_acted(call: TaskRecord, side_effects: SideEffects) -> bool:
    """Whether the task's owner may have done what the record does not list."""
    of_owner = side_effects.get(as_owner(call["owner"]), False)
    return bool(of_owner or (of_owner is None and call["usage"].get("tool_calls")))


def may_have_acted(call: TaskRecord, side_effects: SideEffects) -> bool:
    """Neither a look-up, a change to the plan nor a model's words can stand for a side effect."""
    tools = _tools(call, "completed")
    return owner_may_have_acted(call, side_effects) or any(
        side_effects.get(tool) is not False for tool in tools
    )


def raised_on_purpose(task: TaskRecord) -> bool:
    return any(is_background(part) and RAISED in (part["result"] or ()) for part in failed_parts([task]))
