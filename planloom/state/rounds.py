"""A turn's plans, each with its tasks, and how the latest one went."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.plans.earlier_calls import CallRecord, completed_in, plan_of
from planloom.plans.plan import Plan
from planloom.plans.recorded_calls import digests_of
from planloom.programs.record import answer_of, handled, is_background
from planloom.programs.values import as_parsed
from planloom.state.admission import said_since
from planloom.state.agent_state import AgentState, current_tasks, turn_of
from planloom.state.progress import failures, not_run
from planloom.tasks import edges
from planloom.tasks.records import TaskRecord, named, walk
from planloom.tasks.values import digest

DATA_WAS_CUT = "Note from the executor:"
"""Begins the note beside the result of a step or an owner that did not see all its data. It counts as amiss."""
_GIVES_UP = re.compile(r"^[ \t#*`\"]*FAILED\**:", re.MULTILINE)
"""Past its first line, a step's or an owner's reply may be quoting a log. Only a review can tell."""


def rounds_of(state: AgentState) -> list[tuple[str | None, list[TaskRecord]]]:
    """Each plan's source, if it is a program, and its tasks. One that a tool or a person added joins the last."""
    rounds = turn_of(state).rounds
    homes = {name: index for index, one in enumerate(rounds) for name in one["ids"]}
    others = next((index for index, one in enumerate(rounds) if one["program"] is None), len(rounds) - 1)
    found: list[tuple[str | None, list[TaskRecord]]] = [(one["program"], []) for one in rounds]
    for task in current_tasks(state):
        found[homes.get(task["id"], others)][1].append(task)
    return found


def latest_tasks(state: AgentState) -> list[TaskRecord]:
    return rounds_of(state)[-1][1]


def ran_clean(state: AgentState) -> bool:
    """Whether the latest plan has run to its end with no failure or refusal, and no review has faulted it."""
    tasks = latest_tasks(state)
    return not (failures(tasks) or not_run(tasks) or turn_of(state).review.shortfall)


def has_failed_before(state: AgentState, program: str) -> bool:
    """Whether the same program fell short in this turn, and no call since then can have removed the cause."""
    for source, tasks in reversed(rounds_of(state)):
        if source is not None and source.strip() == program.strip() and any(map(_fell_short, tasks)):
            return True
        if any(call["status"] == "completed" and call["attempts"] for call in _calls(tasks)):
            break
    return False


def has_just_ended(state: AgentState, tool: str, args: Mapping[str, Any], *, is_alone: bool) -> bool:
    """Whether this call has completed or failed in this turn, and no later one can have changed anything.

    Any later call may pass for replacing a failure. So that counts only while none has completed, and the call
    `is_alone`, with none about to run beside it.
    """
    tasks, work = current_tasks(state), digest(tool, args, None)
    for same in tasks:
        if digests_of(same)[-1] == work and (
            same["status"] == "completed" or (is_alone and _fell_short(same))
        ):
            behind = edges.downstream(edges.graph_of(tasks), same["blocks"])
            later = [task for task in tasks if task["id"] in behind or plan_of(task) > plan_of(same)]
            may_be_replaced = _fell_short(same) and any(
                call["status"] == "completed" for call in _calls(later)
            )
            if not (may_be_replaced or any(map(_may_have_changed_something, later))):
                return True
    return False


def _fell_short(task: TaskRecord) -> bool:
    """It may have been dropped since."""
    return bool(failures([task]) or (task["status"] == "deleted" and task["error"]))


def first_restated(state: AgentState, plan: Plan) -> int | None:
    """The number of the first plan whose lines `plan` may be restating, if there is one.

    That is a plan which did not reach its end, if nothing has been changed since or the program tries its failed
    tool or owner again. A program that only looked things up passes it on. Between JSON plans, ids say what is
    restated.
    """
    called, is_last = set(named(plan.tasks, "tool", "tools", "owner")), True
    plans: list[int] = []
    for program, tasks in reversed(rounds_of(state)):
        broke_off = any(map(_fell_short, tasks)) if program else failures(tasks)
        tried = [*filter(_fell_short, tasks), *(caught for _, caught in handled(tasks))]
        failed = (_callee(call) for call in (*_calls(tried), *_chosen(tasks)) if call.get("error"))
        only_looked = not any(map(_may_have_changed_something, tasks))
        put_off = only_looked and any("restates" in task["listing"] for task in tasks)
        is_open = (is_last and (broke_off or put_off or not_run(tasks))) or not called.isdisjoint(failed)
        if is_open and (program or plan.program):
            last = max(map(plan_of, tasks))
            since = (task["listing"].get("restates") for task in tasks if plan_of(task) == last)
            plans.append(next((number for number in since if isinstance(number, int)), last))
        called -= {
            _callee(call) for call in (*_calls(tasks), *_chosen(tasks)) if call["status"] == "completed"
        }
        is_last = is_last and only_looked
    return min(plans, default=None)


def _may_have_changed_something(task: TaskRecord) -> bool:
    """The reply to a program's `ask` is remembered like a call, but changes nothing."""
    if task["line"] is None or named([task], "owner"):
        return bool(completed_in(task))
    return any(
        "keys" in entry and entry.get("tool", part["tool"])
        for _, part in walk([task])
        for entry in part["calls"]
    )


def wording_is_outdated(state: AgentState) -> bool:
    """Whether a plan's answer, which is worded before its calls run, may speak of other calls than those that ran.

    A changed call counts for the rest of the turn, since a later plan may restate it and be given its result.
    """
    turn, tasks = turn_of(state), current_tasks(state)
    return (
        turn.approvals.has_overruled  # A call in a model step or an owner has no task to show it.
        or any(task["edited_args"] is not None for _, task in walk(tasks))
        or turn.has_other_work(tasks)
        or _made_a_done_call_anew(state)
        or any(task["line"] is not None and task["status"] == "deleted" for task in latest_tasks(state))
    )


def _made_a_done_call_anew(state: AgentState) -> bool:
    """Whether a restated statement acted a second time, as `write(read() + line)` does once it reads its own write."""

    def acts(tasks: Iterable[TaskRecord]) -> set[tuple[Any, ...]]:
        return {
            (part["source"] or top["source"], part["tool"], *filter(str.isdigit, path.split("/")))
            for top in tasks
            for path, part in walk([top])
            if top["line"]
            and part["tool"]
            and part["attempts"]
            and any("keys" in one for one in part["calls"])
        }

    *earlier, latest = [tasks for _, tasks in rounds_of(state)] or [[]]
    restated = acts(task for task in latest if "restates" in task["listing"])
    return bool(restated) and any(restated & acts(tasks) for tasks in earlier)


def user_has_spoken(state: AgentState) -> bool:
    """Since the request. That outdates a plan's answer only where a model can word another."""
    return bool(said_since(state.get("messages", []), turn_of(state)))


def program_answer(state: AgentState) -> str | None:
    """The text of the latest program's `answer(...)`, unless it is outdated."""
    turn = turn_of(state)
    if turn.program is None or turn.program_is_outdated or wording_is_outdated(state):
        return None
    return answer_of(latest_tasks(state))


def anything_amiss(tasks: Sequence[TaskRecord]) -> bool:
    """Whether anything failed, even where the program caught it, or a call's result looks like an error or is stale."""
    chosen = (made for call in _calls(tasks) for made in call["calls"] if "status" in made)
    return (
        bool(handled(tasks))
        or _took_an_old_result(tasks)
        or any(call["status"] == "failed" or errors_said_by(call) for call in (*_calls(tasks), *chosen))
    )


def errors_said_by(call: Mapping[str, Any]) -> list[Any]:
    """What reads as an error in all that a call returned."""
    return list(filter(_looks_like_error, _said_by(call)))


def _took_an_old_result(tasks: Sequence[TaskRecord]) -> bool:
    """Whether a call that was meant to run got an earlier call's result. Restated first lines expect one."""
    is_restating = all("restates" in task["listing"] for task in tasks)
    for task in tasks:
        done = [
            call
            for call in _calls([task])
            if call["status"] == "completed" and (call["tool"] or call["owner"])
        ]
        if not is_restating and any(call["calls"] and not call["attempts"] for call in done):
            return True
        is_restating = is_restating and not any(call["attempts"] and call["calls"] for call in done)
    return False


def _calls(tasks: Iterable[TaskRecord]) -> Iterator[TaskRecord]:
    return (task for _, task in walk(tasks) if not task["children"] and not is_background(task))


def _chosen(tasks: Iterable[TaskRecord]) -> Iterator[CallRecord]:
    """The calls that a model chose while one of these tasks ran."""
    return (made for call in _calls(tasks) for made in call["calls"] if "tool" in made)


def _callee(call: Mapping[str, Any]) -> Any:
    return call["tool"] or call.get("owner")


def _said_by(call: Mapping[str, Any]) -> Iterator[Any]:
    """A call's result, its text blocks, and the text that came with an artifact or with a `Command`'s other keys."""
    yield (result := call.get("result"))
    yield from (block.get("text") for block in call.get("content") or ())
    if isinstance(result, dict):
        yield result.get("content")
    elif isinstance(result, list):
        yield from (one.get("text") for one in result if isinstance(one, dict) and one.get("type") == "text")
    # A model whose reply must fit a schema may give up inside it.
    if not call.get("tool") and not isinstance(result, str):
        yield from filter(_GIVES_UP.match, _texts_in(result))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(part)


def _looks_like_error(result: Any) -> bool:
    if isinstance(result, str) and (
        result.lstrip().lower().startswith("error")
        or result.startswith(DATA_WAS_CUT)
        or _GIVES_UP.search(result)
    ):
        return True
    result = as_parsed(result)
    return isinstance(result, dict) and bool(result.get("error"))
