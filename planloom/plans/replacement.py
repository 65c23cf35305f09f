"""Whether later plans have done something in place of a failure, or only what was due anyway."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from planloom.plans.earlier_calls import FAILED_IN, plan_of
from planloom.plans.recorded_calls import (
    SideEffects,
    act_owed_by,
    acts_of,
    all_acts,
    calls_with,
    digests_of,
    failed_parts,
    may_have_acted,
    new_calls,
    raised_on_purpose,
    was_to_act,
)
from planloom.plans.unreached import Unreached, as_of, unreached_calls, words_of_steps
from planloom.programs.record import handled, holds_variables
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, named, walk


def are_replaced(
    dropped: Sequence[TaskRecord],
    plan: int,
    tasks: Sequence[TaskRecord],
    side_effects: SideEffects,
    inputs: Any,
) -> bool:
    failed, later = failed_parts(dropped), [task for task in tasks if plan_of(task) >= plan]
    if _have_failed_again(failed, later) or _was_a_harmless_slip(dropped, later):
        return True
    caught = _caught_before_raising(dropped, tasks)
    calls = new_calls([*dropped, *caught], plan, tasks)
    acts = [part for part in (*failed, *caught) if was_to_act(part, side_effects)]
    # New subtasks take the place of a planned task's failed ones, so only the task itself still knows.
    is_owed = any(part["status"] == "failed" and act_owed_by(part) for _, part in walk(dropped))
    if (acts or is_owed) and not _was_redirected(dropped):
        calls = [call for call in calls if may_have_acted(call, side_effects)]
    if not (acts and calls):
        return bool(calls)
    retries, around = _retries(dropped, plan, tasks, side_effects), {references.INPUTS: inputs}
    steps = words_of_steps(tasks, around)
    tries = [(plan_of(task), part["digest"]) for task in tasks for _, part in walk([task]) if part in acts]
    needed = _corrections_needed(tries)
    own = {number for number, _ in tries}.union(*(task["listing"].get(FAILED_IN, ()) for task in dropped))
    # Each plan in which an act failed is taken alone, or a call that several listed would be due several times.
    for number in _plans_that_failed_to_act(own, tasks, side_effects):
        made = calls_with((task for task in tasks if plan_of(task) > number), "completed")
        unreached, unfilled = unreached_calls(as_of(number, tasks), around, made)
        failed_later = acts if number < min(own) else []
        used_up = _used_up(unreached, failed_later, number, tasks, side_effects)
        spare = _spare(calls, acts, used_up, side_effects)
        beyond = functools.partial(_standing_in, spare, [*failed, *caught], retries, steps, side_effects)
        standing_in = beyond(unreached)
        if len(standing_in) < needed and not beyond(unreached + unfilled):
            return False
        if not _are_enough(standing_in, calls, [part for part in failed if part in acts], side_effects):
            return False
    return True


def _are_enough(
    standing_in: Sequence[TaskRecord],
    new: Sequence[TaskRecord],
    failed: Sequence[TaskRecord],
    side_effects: SideEffects,
) -> bool:
    """Whether there is a call for each failed act that none of the `new` calls has retried.

    One that names several, by words that tell them apart, has joined them. One of another tool that names none, or
    an owner's unseen work, may have done them all.
    """
    made = Counter(work for work, _ in all_acts(new, "completed", side_effects))
    made -= Counter(work for work, _ in all_acts(standing_in, "completed", side_effects))
    lost: list[set[str]] = []
    tools: set[str] = set()
    for part in failed:
        tries = acts_of(part, "failed", side_effects)
        if retried := next((work for work in tries if made[work]), None):
            made[retried] -= 1
        else:
            lost.append({word for words in tries.values() for word in words[1:]})
            tools.update(words[0] for words in tries.values())
    counts = Counter(word for words in lost for word in words)
    named_by = {word: place for place, words in enumerate(lost) for word in words if counts[word] == 1}
    covered = 0
    for call in standing_in:
        for tool, *words in acts_of(call, "completed", side_effects).values() or [[""]]:
            joined = {named_by[word] for word in words if word in named_by}
            covered += len(joined) or (1 if tool in tools else len(lost))
    return covered >= len(lost)


def _have_failed_again(failed: Sequence[TaskRecord], later: Sequence[TaskRecord]) -> bool:
    """If the same calls have, it is those failures that stand."""
    again = Counter(part["digest"] for part in failed_parts(later) if part["tool"] and part["digest"])
    return bool(failed) and Counter(part["digest"] for part in failed) <= again


def _was_a_harmless_slip(dropped: Sequence[TaskRecord], later: Sequence[TaskRecord]) -> bool:
    """Whether no call failed, and now that the computation works, it shows that none is due."""
    is_slip = all(map(holds_variables, failed_parts(dropped))) and not any(map(raised_on_purpose, dropped))
    weighed = named((task for task in later if _chose(task)), "tool", "owner")
    return is_slip and not set(weighed).isdisjoint(named(dropped, "tool", "owner"))


def _caught_before_raising(dropped: Sequence[TaskRecord], tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """What `except` or `finally` raises is still the failure of the call that it caught."""
    raising = {
        name for task in filter(raised_on_purpose, dropped) for name in (task["id"], *task["blocked_by"])
    }
    return [part for _, part in handled(task for task in tasks if task["id"] in raising)]


def _was_redirected(dropped: Sequence[TaskRecord]) -> bool:
    """A person may refuse with "just draft it". After a JSON plan, a review judges whether that was done."""
    was_refused = all(part["cause"] == "rejected" for part in failed_parts(dropped))
    return was_refused and not any(task["line"] for task in dropped)


def _plans_that_failed_to_act(
    numbers: set[int], tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> set[int]:
    """These plans and any such before the last. One after it may have been written to replace it, and broken off."""
    return numbers | {
        plan_of(task)
        for task in tasks
        if plan_of(task) < max(numbers)
        for part in calls_with([task], "failed", "deleted")
        if part["digest"] and was_to_act(part, side_effects)
    }


def _corrections_needed(tries: Sequence[tuple[int, str | None]]) -> float:
    """How many calls make up for those that never had their arguments, given each failed act's plan and digest.

    A call with the words of such a one is its retry, so no number of them replaces another failure beside it.
    """
    lacking = Counter(number for number, work in tries if not work)
    is_alone = not any(work and number in lacking for number, work in tries)
    return max(lacking.values()) if lacking and is_alone else math.inf


def _used_up(
    unreached: Sequence[Unreached],
    failed_later: Sequence[TaskRecord],
    plan: int,
    tasks: Sequence[TaskRecord],
    side_effects: SideEffects,
) -> set[str]:
    """The tools that have had no more new calls since `plan` than it was still certain to make.

    A model may word those calls anew, and only their number then shows that it left out the one that failed.
    The acts that first `failed_later` may be such calls, and then the tool that failed in `plan` is settled.
    """
    earlier = [task for task in tasks if plan_of(task) <= plan]
    done = all_acts(calls_with(earlier, "completed"), "completed", side_effects)
    begun = {
        work for work, _ in done + all_acts(calls_with(earlier, "failed", "deleted"), "failed", side_effects)
    }
    later = calls_with((task for task in tasks if plan_of(task) > plan), "completed")
    made = Counter(
        words[0] for work, words in all_acts(later, "completed", side_effects) if work not in begun
    )
    started = {call["digest"] for call in later if call["attempts"]}
    # A call that is made twice has one digest, so the second is on neither side of the count.
    due = Counter(
        tool
        for call in unreached
        if call.is_certain
        if not any(call.may_be(words) if work in started else call.may_repeat(words) for work, words in done)
        for tool in call.tools
    )
    failed = all_acts(failed_later, "failed", side_effects)
    if failed_later and begun.isdisjoint(work for work, _ in failed if work):
        due -= Counter(words[0] for _, words in failed)
        own = calls_with((task for task in earlier if plan_of(task) == plan), "failed", "deleted")
        for work, words in all_acts(own, "failed", side_effects):
            if work:
                del due[words[0]]
    return {tool for tool in due if made[tool] <= due[tool]}


def _spare(
    calls: Sequence[TaskRecord], failed: Sequence[TaskRecord], used_up: set[str], side_effects: SideEffects
) -> list[TaskRecord]:
    """The calls that are of another tool, or have all the words of a failed call, as one that joins several does."""
    lost = [set(words) for _, words in all_acts(failed, "failed", side_effects)]

    def is_spare(call: TaskRecord) -> bool:
        acts = acts_of(call, "completed", side_effects).values()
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
    tried = {work: words for part in failed for work, words in acts_of(part, "failed", side_effects).items()}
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
        work, acts = call["digest"], acts_of(call, "completed", side_effects)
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
        form: call["digest"]
        for call in calls_with(tasks, "failed", "deleted")
        for form in digests_of(call)[1:]
    }

    def work(parts: Iterable[TaskRecord], status: str) -> list[str | None]:
        return [as_written.get(one, one) for part in parts for one in acts_of(part, status, side_effects)]

    def is_still_due(written: int) -> bool:
        """Equal calls that one plan wrote are each due. One that fails again under a later plan is due once."""
        beside = calls_with((task for task in tasks if _written_in(task) == written), "failed", "deleted")
        gave_up = calls_with((task for task in tasks if plan_of(task) > written), "failed", "deleted")
        made = [*new_calls(dropped, written + 1, tasks), *(step for step in gave_up if not step["tool"])]
        left = Counter(work(beside, "failed")) - Counter(work(made, "completed"))
        own = failed_parts(task for task in dropped if _written_in(task) == written)
        return any(one is None or one in left for one in work(own, "failed"))

    if not any(map(is_still_due, set(map(_written_in, dropped)))):
        return set()
    tried = calls_with(dropped, "failed", "deleted")
    listed_before = calls_with(
        (task for task in tasks if _written_in(task) < plan <= plan_of(task)), "completed"
    )
    retries = {*work(tried, "failed"), *(call["digest"] for call in (*tried, *listed_before))} - {None}
    return retries | {form for form, written in as_written.items() if written in retries}


def _written_in(task: TaskRecord) -> int:
    return int(task["listing"].get("written", plan_of(task)))


def _chose(task: TaskRecord) -> bool:
    """Whether it is a branch not taken, or a loop that ran to its end."""
    is_loop = task["block"] is not None or task["for_each"] is not None
    return bool(task["cause"] == "condition" or (is_loop and task["status"] == "completed"))
