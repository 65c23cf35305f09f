"""When a failure goes off the record: once a later plan has completed a call in its place, whatever that plan says.

It adds one key to a task's `listing`, and it is saved: `dropped_in` is the plan that left out a failed or skipped task.
"""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from planloom.plans.earlier_calls import DROPPED_IN, completed_in, plan_of, with_results
from planloom.plans.nulls import leaned_on, leaned_on_again, redone_since
from planloom.plans.unreached import Unreached, as_of, unreached_calls, words_of, words_of_steps
from planloom.programs.record import handled, holds_variables, is_background
from planloom.programs.values import RAISED
from planloom.tasks import edges, references
from planloom.tasks.records import Patch, TaskRecord, compact, failures_in, given_up, named, walk
from planloom.tasks.values import digest

SideEffects = Mapping[str, bool | None]
"""Whether each tool has any outside the plan, where that is known."""


def waiting_for_a_call(failed: set[str], tasks: Collection[TaskRecord]) -> set[str]:
    """Those of the `failed` tasks that only a call can replace, and the tasks that they kept from running.

    A computation can replace only another, and not one that raised on purpose or kept a call from running.
    """
    graph = edges.graph_of(tasks)
    calls = [task["id"] for task in tasks if not is_background(task)]
    raising = (task["id"] for task in tasks if _raised_on_purpose(task))
    standing = failed & edges.downstream(edges.invert(graph), calls).union(raising)
    skipped = {task["id"] for task in tasks if task["status"] == "skipped"}
    return standing | (skipped & edges.downstream(graph, standing))


def _raised_on_purpose(task: TaskRecord) -> bool:
    return any(is_background(part) and RAISED in (part["result"] or ()) for part in _failures([task]))


def mended(tasks: Sequence[TaskRecord], side_effects: SideEffects, inputs: Any = None) -> list[Patch]:
    """The changes that take off the record the failures which the turn's later calls have replaced.

    A failure comes back if its null, which an old result may still hold, has been used since.
    """
    patches: list[Patch] = []
    with_gaps: dict[tuple[int, bool], list[TaskRecord]] = {}
    dropped: dict[int, list[TaskRecord]] = {}
    retried = {task["retry_of"] for task in tasks if task["status"] in ("completed", "failed")}
    for task in tasks:
        plan = task["listing"].get(DROPPED_IN, 0)
        if task["status"] in ("failed", "skipped", "deleted") and plan > plan_of(task):
            dropped.setdefault(plan, []).append(task)
        elif not (failures_in(task) and _later_plans_go_on_from(task)):
            continue
        elif task["id"] in retried and task["status"] == "completed":  # What is left is now the retry's.
            patches.append({"id": task["id"], "children": list(map(compact, _less_failures(task)))})
        else:
            with_gaps.setdefault((plan_of(task), "is_carried" in task["listing"]), []).append(task)
    for (plan, _), own in with_gaps.items():
        patches += _gaps_filled(own, plan, tasks, side_effects)
    for plan, own in dropped.items():
        standing = [task for task in own if task["status"] != "deleted"]
        if standing and _are_replaced(own, plan, tasks, side_effects, inputs):
            patches += [given_up(task, "deleted", task["error"]) for task in standing]
        elif standing:
            patches += _retried(own, _made_since(own, plan, tasks))
    held = leaned_on(tasks) if patches else ()
    back = {
        task["id"]: {
            "id": task["id"],
            "status": task["status"],
            "children": list(map(compact, task["children"])),
        }
        for task in leaned_on_again(tasks)
    }
    return [patch for patch in patches if patch["id"] not in held and patch["id"] not in back] + [
        *back.values()
    ]


def _later_plans_go_on_from(task: TaskRecord) -> bool:
    """They do without dropping it if it completed, or if `redo` ran it again after they were written."""
    return task["status"] == "completed" or (task["status"] == "failed" and "redone_in" in task["listing"])


def _gaps_filled(
    own: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> list[Patch]:
    """Drop the failed parts of `own` whose very calls were made later. A side effect makes up for only one."""
    last = max(own, key=lambda task: ("redone_in" in task["listing"], task["finished_at"] or 0))
    earlier, names = [task for task in tasks if plan_of(task) <= plan], {task["id"] for task in own}
    later = [task for task in tasks if plan_of(task) > plan]
    made = _made_since(own, plan + 1, [*earlier, *(task for task in later if not redone_since(last, task))])
    # A call from before the redo of `own` fills none of its gaps, but still meets a claim that is as old.
    old = [(task, _made_since(own, plan + 1, [*earlier, task])) for task in later if redone_since(last, task)]
    for task in tasks:
        if plan_of(task) == plan and task["id"] not in names:
            claims = _calls([task], "failed", "deleted")
        elif plan_of(task) > plan >= task["listing"].get("written", plan + 1) and not task["retry_of"]:
            # It was written beside them, so its calls are its own, and so is a retry of one.
            claims = _calls([task], "completed", "failed", "deleted")
        else:
            continue
        for part in claims:
            if side_effects.get(part["tool"]):
                pools = [*(pool for other, pool in old if not redone_since(task, other)), made]
                if left := next(filter(None, (pool.get(part["digest"]) for pool in pools)), None):
                    left.pop(0)
    patches: list[Patch] = []
    for task in own:
        calls = {
            work: made[work] if side_effects.get(part["tool"]) else list(made[work])
            for _, part in walk([task])
            for work in made.keys() & _forms(part)
        }
        patches += _retried([task], calls)
    return patches


def _less_failures(task: TaskRecord) -> list[TaskRecord]:
    return [
        part
        | {"children": _less_failures(part)}
        | ({"status": "deleted"} if part["status"] == "failed" else {})
        for part in task["children"]
    ]


def _are_replaced(
    dropped: Sequence[TaskRecord],
    plan: int,
    tasks: Sequence[TaskRecord],
    side_effects: SideEffects,
    inputs: Any,
) -> bool:
    failed, later = _failures(dropped), [task for task in tasks if plan_of(task) >= plan]
    if _have_failed_again(failed, later) or _was_a_harmless_slip(dropped, later):
        return True
    caught = _caught_before_raising(dropped, tasks)
    calls = _new_calls([*dropped, *caught], plan, tasks)
    acts = [part for part in (*failed, *caught) if _was_to_act(part, side_effects)]
    if acts and not _was_redirected(dropped):
        calls = [call for call in calls if _may_have_acted(call, side_effects)]
    if not (acts and calls):
        return bool(calls)
    retries, around = _retries(dropped, plan, tasks, side_effects), {references.INPUTS: inputs}
    steps = words_of_steps(tasks, around)
    tries = [(plan_of(task), part["digest"]) for task in tasks for _, part in walk([task]) if part in acts]
    needed = _corrections_needed(tries)
    # Each plan in which an act failed is taken alone, or a call that several listed would be due several times.
    for number in _plans_that_failed_to_act({number for number, _ in tries}, tasks, side_effects):
        made = _calls((task for task in tasks if plan_of(task) > number), "completed")
        unreached, unfilled = unreached_calls(as_of(number, tasks), around, made)
        spare = _spare(calls, acts, _used_up(unreached, number, tasks, side_effects), side_effects)
        beyond = functools.partial(_standing_in, spare, [*failed, *caught], retries, steps, side_effects)
        if len(beyond(unreached)) < needed and not beyond(unreached + unfilled):
            return False
    return True


def _have_failed_again(failed: Sequence[TaskRecord], later: Sequence[TaskRecord]) -> bool:
    """If the same calls have, it is those failures that stand."""
    again = Counter(part["digest"] for part in _failures(later) if part["tool"] and part["digest"])
    return bool(failed) and Counter(part["digest"] for part in failed) <= again


def _was_a_harmless_slip(dropped: Sequence[TaskRecord], later: Sequence[TaskRecord]) -> bool:
    """Whether no call failed, and now that the computation works, it shows that none is due."""
    is_slip = all(map(holds_variables, _failures(dropped))) and not any(map(_raised_on_purpose, dropped))
    weighed = named((task for task in later if _chose(task)), "tool", "owner")
    return is_slip and not set(weighed).isdisjoint(named(dropped, "tool", "owner"))


def _caught_before_raising(dropped: Sequence[TaskRecord], tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """What `except` or `finally` raises is still the failure of the call that it caught."""
    raising = {
        name for task in filter(_raised_on_purpose, dropped) for name in (task["id"], *task["blocked_by"])
    }
    return [part for _, part in handled(task for task in tasks if task["id"] in raising)]


def _was_redirected(dropped: Sequence[TaskRecord]) -> bool:
    """A person may refuse with "just draft it". After a JSON plan, a review judges whether that was done."""
    was_refused = all(part["cause"] == "rejected" for part in _failures(dropped))
    return was_refused and not any(task["line"] for task in dropped)


def _plans_that_failed_to_act(
    numbers: set[int], tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> set[int]:
    """These plans and any such before the last. One after it may have been written to replace it, and broken off."""
    return numbers | {
        plan_of(task)
        for task in tasks
        if plan_of(task) < max(numbers)
        for part in _calls([task], "failed", "deleted")
        if part["digest"] and _was_to_act(part, side_effects)
    }


def _corrections_needed(tries: Sequence[tuple[int, str | None]]) -> float:
    """How many calls make up for those that never had their arguments, given each failed act's plan and digest.

    A call with the words of such a one is its retry, so no number of them replaces another failure beside it.
    """
    lacking = Counter(number for number, work in tries if not work)
    is_alone = not any(work and number in lacking for number, work in tries)
    return max(lacking.values()) if lacking and is_alone else math.inf


def _used_up(
    unreached: Sequence[Unreached], plan: int, tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> set[str]:
    """The tools that have had no more new calls since `plan` than it was still certain to make.

    A model may word those calls anew, and only their number then shows that it left out the one that failed.
    """
    earlier = [task for task in tasks if plan_of(task) <= plan]
    done = _all_acts(_calls(earlier, "completed"), "completed", side_effects)
    begun = {
        work for work, _ in done + _all_acts(_calls(earlier, "failed", "deleted"), "failed", side_effects)
    }
    later = _calls((task for task in tasks if plan_of(task) > plan), "completed")
    made = Counter(
        words[0] for work, words in _all_acts(later, "completed", side_effects) if work not in begun
    )
    due = Counter(
        tool
        for call in unreached
        if call.is_certain and not any(call.may_be(words) for _, words in done)
        for tool in call.tools
    )
    return {tool for tool in due if made[tool] <= due[tool]}


def _spare(
    calls: Sequence[TaskRecord], failed: Sequence[TaskRecord], used_up: set[str], side_effects: SideEffects
) -> list[TaskRecord]:
    """The calls that are of another tool, or have all the words of a failed call, as one that joins several does."""
    lost = [set(words) for _, words in _all_acts(failed, "failed", side_effects)]

    def is_spare(call: TaskRecord) -> bool:
        acts = _acts(call, "completed", side_effects).values()
        return not acts or any(
            words[0] not in used_up or any(one.issubset(words) for one in lost) for words in acts
        )

    return list(filter(is_spare, calls))


def _standing_in(
    calls: Iterable[TaskRecord],
    failed: Sequence[TaskRecord],
    retries: Collection[str | None],
    steps: Mapping[str | None, list[str]],
    side_effects: SideEffects,
    unreached: Sequence[Unreached],
) -> list[TaskRecord]:
    """A call stands in for none of the `failed` if all that it does was due anyway, as a retry or as `unreached`."""
    tried = {work: words for part in failed for work, words in _acts(part, "failed", side_effects).items()}
    tried = {part["digest"]: steps[part["digest"]] for part in failed if part["digest"] in steps} | tried

    # One that repeats is never used up. Any other accounts for one call, and the closest fit is taken first.
    left = sorted(unreached, key=lambda due: (not due.repeats, sum(map(len, due.words))))

    def was_due(work: str | None, words: list[str]) -> bool:
        if work in tried or words in tried.values():  # An unreached call may have all of its words, and more.
            return work in retries
        if work in retries:
            return True
        fitting = next((index for index, due in enumerate(left) if due.may_be(words)), None)
        if fitting is not None and not left[fitting].repeats:
            del left[fitting]
        return fitting is not None

    def stands_in(call: TaskRecord) -> bool:
        work, acts = call["digest"], _acts(call, "completed", side_effects)
        # A step that was due is so whatever its model chose to do, unless it made the very call that failed.
        if work in steps and tried.keys().isdisjoint(acts) and was_due(work, steps[work]):
            return False
        return not acts or not all(map(was_due, acts, acts.values()))

    return [call for call in calls if call["digest"] not in retries and stands_in(call)]


def _retries(
    dropped: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> set[str | None]:
    """The work that cannot replace what is left of `dropped`. A retry replaces its own failure, and no other."""
    as_written = {
        form: call["digest"] for call in _calls(tasks, "failed", "deleted") for form in _forms(call)[1:]
    }

    def work(parts: Iterable[TaskRecord], status: str) -> list[str | None]:
        return [as_written.get(one, one) for part in parts for one in _acts(part, status, side_effects)]

    def is_still_due(written: int) -> bool:
        """Equal calls that one plan wrote are each due. One that fails again under a later plan is due once."""
        beside = _calls((task for task in tasks if _written_in(task) == written), "failed", "deleted")
        gave_up = _calls((task for task in tasks if plan_of(task) > written), "failed", "deleted")
        made = [*_new_calls(dropped, written + 1, tasks), *(step for step in gave_up if not step["tool"])]
        left = Counter(work(beside, "failed")) - Counter(work(made, "completed"))
        own = _failures(task for task in dropped if _written_in(task) == written)
        return any(one is None or one in left for one in work(own, "failed"))

    if not any(map(is_still_due, set(map(_written_in, dropped)))):
        return set()
    tried = _calls(dropped, "failed", "deleted")
    listed_before = _calls((task for task in tasks if _written_in(task) < plan <= plan_of(task)), "completed")
    retries = {*work(tried, "failed"), *(call["digest"] for call in (*tried, *listed_before))} - {None}
    return retries | {form for form, written in as_written.items() if written in retries}


def _forms(call: TaskRecord) -> list[str | None]:
    """The digests of a task. A call that a person edited is the same call in either form."""
    is_edited = call["tool"] and call["edited_args"] is not None
    return [
        call["digest"],
        *([digest(call["tool"], call["edited_args"], call["output"])] if is_edited else []),
    ]


def _written_in(task: TaskRecord) -> int:
    return int(task["listing"].get("written", plan_of(task)))


def _acts(call: TaskRecord, status: str, side_effects: SideEffects) -> dict[str | None, list[str]]:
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


def _all_acts(
    calls: Iterable[TaskRecord], status: str, side_effects: SideEffects
) -> list[tuple[str | None, list[str]]]:
    return [act for call in calls for act in _acts(call, status, side_effects).items()]


def _made_since(
    own: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]
) -> dict[str | None, list[TaskRecord]]:
    made: dict[str | None, list[TaskRecord]] = {}
    for call in _new_calls(own, plan, tasks):
        made.setdefault(call["digest"], []).append(call)
    return made


def _retried(own: Sequence[TaskRecord], made: Mapping[str | None, list[TaskRecord]]) -> list[Patch]:
    """Drop one failed call of `own` for each time that the very same call has been `made`."""
    return [
        {key: after[key] for key in ("id", "status", "calls")}
        | {"children": list(map(compact, after["children"]))}
        for task in own
        if (after := _less_retried(task, made)) != task
    ]


def _less_retried(task: TaskRecord, made: Mapping[str | None, list[TaskRecord]]) -> TaskRecord:
    """A dropped call remembers the one made for it, so that a plan which widens its list does not make it again."""
    fell_short = task["status"] in ("failed", "deleted")
    if not task["children"]:
        is_a_call = fell_short and task["tool"] and task["digest"]
        calls = next(filter(None, map(made.get, _forms(task))), None) if is_a_call else None
        return task | {"status": "deleted", "calls": with_results(calls.pop(0))} if calls else task
    if not (fell_short or failures_in(task)):
        return task
    # Where the task went on without an item, one call does not make up for an item of several.
    children = [
        child
        if child["children"] and child["status"] != "completed" and not fell_short
        else _less_retried(child, made)
        for child in task["children"]
    ]
    is_mended = fell_short and children != task["children"] and not any(map(failures_in, children))
    return task | {"children": children, "status": "deleted" if is_mended else task["status"]}


def _failures(tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    return [part for task in tasks if task["status"] == "failed" for _, part in failures_in(task)]


def _chose(task: TaskRecord) -> bool:
    """Whether it is a branch not taken, or a loop that ran to its end."""
    is_loop = task["block"] is not None or task["for_each"] is not None
    return bool(task["cause"] == "condition" or (is_loop and task["status"] == "completed"))


def _new_calls(dropped: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The calls completed since `plan`. Where one was left undone, none that only goes over an old call again."""
    undone = [call["digest"] for call in _calls(dropped, "failed", "skipped") if call["error"]]
    earlier = [task for task in tasks if undone and plan_of(task) < plan]
    done = {name for call in _calls(earlier, "completed") for name in _known_by(call)} - {None, *undone}
    if any(_tools(call, "failed") for call in _calls(dropped, "failed")):
        # A tool failed, so the calls that a step or an owner completed before it gave up are not all that was due.
        done |= {entry["id"] for task in earlier for entry in completed_in(task) if "tool" in entry}
    later = [
        call
        | {"calls": [entry for entry in call["calls"] if entry["id"] not in done and "begun" not in entry]}
        if not call["tool"] and call["attempts"]  # A step is judged by the calls that it did not take over.
        else call
        for call in _calls((task for task in tasks if plan_of(task) >= plan), "completed")
    ]
    return [
        call
        for call in later
        # A part that was handed over from an earlier task has only that task's entries.
        if max((entry.get("plan", plan) for entry in call["calls"]), default=plan) >= plan
        if (call["attempts"] and any(entry["id"] not in done for entry in call["calls"]))
        or done.isdisjoint(_known_by(call))
    ]


def _tools(call: TaskRecord, status: str) -> list[str]:
    """The task's own tool, and those that its model called with this ending."""
    chosen = (entry.get("tool") for entry in call["calls"] if entry.get("status") == status)
    return list(filter(None, [call["tool"], *chosen]))


def _was_to_act(call: TaskRecord, side_effects: SideEffects) -> bool:
    """A call that a person refused is taken for a side effect, unless it is known to have none.

    A tool that only an owner has is on the record only if it is known to have side effects.
    """
    known = [side_effects.get(tool, True) for tool in _tools(call, "failed")]
    return any(known) or (call["cause"] == "rejected" and set(known) != {False})


def _may_have_acted(call: TaskRecord, side_effects: SideEffects) -> bool:
    """Neither a look-up, a change to the plan nor a model's words can stand for a side effect."""
    tools = _tools(call, "completed")
    return bool(call["owner"]) or any(side_effects.get(tool) is not False for tool in tools)


def _known_by(call: TaskRecord) -> list[str | None]:
    """Its work, and the start of the tool that it made or took over."""
    return [call["digest"], *(entry["id"] for entry in call["calls"] if "keys" in entry)]


def _calls(tasks: Iterable[TaskRecord], *statuses: str) -> list[TaskRecord]:
    """The calls that have one of these statuses. A loop that made none, or a round that made none, is no call."""
    return [
        part
        for _, part in walk(tasks)
        if part["status"] in statuses and not (part["children"] or is_background(part))
        if part["error"] or (part["finished_at"] and part["block"] is None and part["for_each"] is None)
    ]
