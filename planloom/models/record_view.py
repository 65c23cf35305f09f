"""Tasks and their results as a model sees them, within a size budget."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from planloom.tasks.links import reads
from planloom.tasks.records import UNFINISHED, TaskRecord, achieved, as_planned, failures_in, is_direct
from planloom.tasks.values import as_json, shorten

_SMALL = 300
_PREVIEW = 60
_NEARBY = 15
_HOLES_SHOWN = 10


def share(texts: Mapping[str, str], budget: int) -> dict[str, str]:
    """Fit texts into a budget: the short ones whole, and the long ones cut to an equal share of the rest."""
    fitted = {}
    for index, name in enumerate(sorted(texts, key=lambda name: len(texts[name]))):
        fitted[name] = shorten(texts[name], max(budget, 0) // (len(texts) - index))
        budget -= len(fitted[name])
    return {name: fitted[name] for name in texts}


def describe_tasks(
    tasks: Sequence[TaskRecord], budget: int, *, focus: Collection[str] = (), editable: bool = False
) -> str:
    """One line for each task that fits, failures first among those kept.

    Small results, and those that no other task consumed, come whole while the budget lasts. With `editable`,
    the tasks that a revision has to list again are written as the plan wrote them.
    """
    live = [task for task in tasks if task["status"] != "deleted" or task["error"]]
    consumed = _consumed(live) - set(focus)
    heads = _heads(live, consumed, budget // 2, focus, editable)
    results = {}
    for task in live:
        if task["id"] in heads and task["status"] == "completed":
            text = as_json(task["result"])
            results[task["id"]] = (
                shorten(text, _PREVIEW) if task["id"] in consumed and len(text) > _SMALL else text
            )
        elif task["id"] in heads and (parts := {path: part["result"] for path, part in achieved([task])}):
            results[task["id"]] = f"; its parts that completed -> {as_json(parts)}"
    results = share(results, budget - sum(map(len, heads.values())))
    lines = [
        f"{heads[task['id']]}{' ' + results[task['id']] if task['id'] in results else ''}"
        for task in live
        if task["id"] in heads
    ]
    if hidden := Counter(task["status"] for task in live if task["id"] not in heads):
        lines.append(f"(not shown: {', '.join(f'{count} {status}' for status, count in hidden.items())})")
    return "\n".join(lines)


def _consumed(tasks: Sequence[TaskRecord]) -> set[str]:
    """The results that fed a task which went on to complete. Waiting for a task does not consume it."""
    return {
        name
        for task in tasks
        if task["status"] == "completed"
        for name in (reads({**task, "when": None}) if is_direct(task) else task["blocked_by"])
    }


def _heads(
    tasks: Sequence[TaskRecord], consumed: set[str], budget: int, focus: Collection[str], editable: bool
) -> dict[str, str]:
    def urgency(index: int, task: TaskRecord) -> tuple[int, int]:
        if task["status"] != "deleted" and failures_in(task):
            return 0, index
        if task["id"] in focus:
            return 1, index
        if task["status"] == "completed":
            return (4 if task["id"] in consumed else 2), -index
        return 3, index

    # A review in the middle of a run is about the tasks in `focus`, and is made again at every step.
    room = {3: _NEARBY, 4: _NEARBY} if focus and not editable else {}
    heads: dict[str, str] = {}
    for (rank, _), task in sorted((urgency(index, task), task) for index, task in enumerate(tasks)):
        room[rank] = room.get(rank, len(tasks)) - 1
        if room[rank] < 0:
            continue
        head = _head(task, editable)
        budget -= len(head) + (40 if task["status"] == "completed" else 1)
        if budget < 0 and heads:
            break
        heads[task["id"]] = head
    return heads


def _head(task: TaskRecord, editable: bool) -> str:
    status = task["status"]
    if editable and (
        status in (*UNFINISHED, "failed", "skipped") or (status == "completed" and failures_in(task))
    ):
        what = shorten(as_json(as_planned(task)), 2000)
    else:
        what = f"{task['id']} {_work(task)}"
    failed = [(path, part) for path, part in failures_in(task) if part is not task]
    parts = [f"{path}: {shorten(part['error'] or '', 300)}" for path, part in failed[:_HOLES_SHOWN]]
    if status == "completed":
        gaps = f" [{len(failed)} parts FAILED and are null: {'; '.join(parts)}]" if failed else ""
        return f"{what}{gaps} ->"
    if task["cause"] == "condition":
        return f"{what} NOT TAKEN: its condition did not hold"
    if status in UNFINISHED:
        return f"{what} NOT RUN YET"
    word = "FAILED, THEN DROPPED OR REPLACED" if status == "deleted" else status.upper()
    return f"{what} {word}: {shorten(task['error'] or '', 1000)}"


def _work(task: TaskRecord) -> str:
    words = [shorten(task["subject"] or ("" if is_direct(task) else task["description"]), 120)]
    if task["tool"]:
        words.append(f"{task['tool']}({shorten(as_json(task['args']), 200) if task['args'] else ''})")
    if task["edited_args"] is not None:
        words.append(f"(a person changed the arguments to {shorten(as_json(task['edited_args']), 200)})")
    if isinstance(task["subtasks"], list):
        words.append(shorten(" > ".join(sub.get("tool") or sub["id"] for sub in task["subtasks"]), 120))
    if task["for_each"] is not None:
        words.append(f"for each of {shorten(as_json(task['for_each']), 300)}")
    return " ".join(filter(None, words))
