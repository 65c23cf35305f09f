"""A JSON plan as it stood after its revisions."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planloom.cli.export.draft import Draft, NotExportableError, check_calls
from planloom.people.answers import still_holds
from planloom.plans.earlier_calls import plan_of
from planloom.plans.nulls import superseded
from planloom.tasks import edges, references
from planloom.tasks.links import reads, repointed, value_of
from planloom.tasks.records import Patch, TaskRecord, as_planned, is_direct, top_id, walk


def export_tasks(draft: Draft, tasks: Sequence[TaskRecord], answer: str | None) -> dict[str, Any]:
    """The `tasks` and the `answer` of the file."""
    own = [task for task in tasks if "created_by" not in task["listing"]]
    if len(own) < len(tasks):
        draft.notes.append("Tasks that a tool added during the run are left for it to add again.")
    old = superseded(tasks)
    kept = _standing(own, old.tasks)
    for path in sorted(path for path in old.calls if top_id(path) in kept):
        raise NotExportableError(
            f"{path!r} used the null of a failed call and was done again later, so the file would do it twice"
        )
    check_calls(own, kept, redone=old.calls)
    if redone := [task["id"] for task in own if task["id"] in old.tasks and not task["error"]]:
        draft.notes.append(
            f"These used a null and were done again, so they are left out: {', '.join(redone)}."
        )
    if replaced := [task["id"] for task in own if task["id"] not in kept and task["error"]]:
        draft.notes.append(f"These failed and were replaced, so they are left out: {', '.join(replaced)}.")
    if len(set(map(plan_of, kept.values()))) > 1:
        draft.notes.append(
            "Later tasks were planned after a look at results. Their arguments stay as written."
        )
    results = {**draft.earlier, **{task["id"]: task for task in tasks}}
    kept = {name: task | {"blocked_by": old.blockers(task, results)} for name, task in kept.items()}
    written = {name: _as_run(draft, task, results) for name, task in kept.items()}
    _keep_order(kept, written)
    if answer and not still_holds(answer, tasks):
        answer = None
    wanted = [name for task in written.values() for name in (*task.get("blocked_by", ()), *reads(task))]
    wanted += [found.name for found in references.find(answer)]
    inputs = {
        name: f"{references.INPUTS}.{draft.add_input(name, draft.earlier[name]['result'])}"
        for name in dict.fromkeys(wanted)
        if name in draft.earlier
        and draft.earlier[name]["status"] != "deleted"
        and _is_read(name, written, answer)
    }
    listed = [_standing_alone(task, inputs, written) for task in written.values()]
    return {"tasks": listed, "answer": references.rename(answer, inputs)}


def _standing(tasks: Sequence[TaskRecord], outdated: Collection[str]) -> dict[str, TaskRecord]:
    """Without what was dropped or tried again, unless another task went ahead with its result."""
    live = [task for task in tasks if task["status"] != "deleted"]
    used = {name for task in live if task["id"] not in outdated for name in reads(task)}
    replaced = ({task["retry_of"] for task in live} - used).union(outdated)
    return {task["id"]: task for task in live if task["id"] not in replaced}


def _as_run(draft: Draft, task: TaskRecord, results: Mapping[str, TaskRecord], prefix: str = "") -> Patch:
    """The task as planned, with a person's arguments, and with the subtasks that a model planned for it."""
    path, written = prefix + task["id"], as_planned(task)
    if task["subtasks"] and task["children"] and task["for_each"] is None:
        visible = {**results, **{child["id"]: child for child in task["children"]}}
        written["subtasks"] = [_as_run(draft, child, visible, f"{path}/") for child in task["children"]]
    elif _plans_later(written):
        raise NotExportableError(
            f"{path!r} has its subtasks planned for each item, or was never reached, so no one list stands for them"
        )
    elif task["edited_args"] is not None and task["tool"]:
        written["args"] = _edited(task, results, draft.inputs)
        draft.notes.append(f"{path!r} has the arguments that a person gave it.")
    else:
        for inner, part in walk([task], prefix):
            if part["edited_args"] is not None or any("edited_args" in call for call in part["calls"]):
                raise NotExportableError(
                    f"a person changed one of the calls in {inner!r}, and a plan cannot single that call out"
                )
    return written


def _plans_later(task: Patch) -> bool:
    subtasks = task.get("subtasks") or []
    return subtasks == "plan" or any(map(_plans_later, subtasks))


def _edited(task: TaskRecord, results: Mapping[str, TaskRecord], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that the person left alone keeps its references."""

    def lookup(name: str) -> Any:
        return inputs if name == references.INPUTS else value_of(results[name])

    args: dict[str, Any] = dict(references.escape(task["edited_args"]))
    for key, template in (task["args"] or {}).items():
        with contextlib.suppress(references.UnresolvedError, KeyError):
            if references.resolve(template, lookup) == task["edited_args"][key]:
                args[key] = template
    return args


def _keep_order(tasks: Mapping[str, TaskRecord], written: Mapping[str, Patch]) -> None:
    """A later plan began once the one before had ended, which no edge says."""
    graph = {name: [other for other in task["blocked_by"] if other in tasks] for name, task in tasks.items()}
    plans: dict[str, int] = {}
    for name in edges.order(graph):  # A redo clears a task's plan, but it is never before what it waits for.
        plans[name] = max([plan_of(tasks[name]), *(plans[other] for other in graph[name])])
    last: list[str] = []
    for _, group in itertools.groupby(sorted(tasks, key=plans.__getitem__), plans.__getitem__):
        plan = {name: tasks[name] for name in group}
        for name, task in plan.items():
            if last and plan.keys().isdisjoint(task["blocked_by"]):
                written[name]["blocked_by"] = list(dict.fromkeys([*task["blocked_by"], *last]))
        awaited = {name for task in plan.values() for name in task["blocked_by"]}
        last = [name for name in plan if name not in awaited]


def _is_read(name: str, tasks: Mapping[str, Patch], answer: str | None) -> bool:
    """A model is shown the results that its task waits for, with or without a reference."""
    return any(found.name == name for found in references.find(answer)) or any(
        name in reads(task) or (name in task.get("blocked_by", ()) and not is_direct(task))
        for task in tasks.values()
    )


def _standing_alone(task: Patch, inputs: Mapping[str, str], visible: Mapping[str, Patch]) -> Patch:
    """Point at inputs in place of earlier turns, and list only the edges that exist and that no reference implies."""
    referred = reads(task | {"subtasks": None})
    blockers = [name for name in task.get("blocked_by", ()) if name not in referred]
    subtasks = task.get("subtasks")
    task = repointed(task | {"subtasks": None}, inputs)
    task["blocked_by"] = [name for name in blockers if name in visible]
    if not is_direct(task) and (shown := [f"${{{inputs[name]}}}" for name in blockers if name in inputs]):
        task["description"] = f"{task.get('description', '')}\nEarlier results: {', '.join(shown)}".strip()
    if subtasks:
        inner = {part["id"]: part for part in subtasks}
        outer = {name: new for name, new in inputs.items() if name not in inner}
        task["subtasks"] = [_standing_alone(part, outer, {**visible, **inner}) for part in subtasks]
    return as_planned(task)
