"""One tool call, from any kind of task: the result of an earlier plan, or the policy's verdict and the attempts."""

import dataclasses
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

from planloom.adapter.wrappers import checkpointer_of
from planloom.calls.effects import changes_the_plan
from planloom.calls.results import Returned
from planloom.execution.app_calls import as_the_app_sees_it, refused_in_the_reply
from planloom.execution.batch import Batch
from planloom.execution.known_calls import SHOWN, call_key, described, start_of, with_calls
from planloom.execution.outcome import Outcome, completed, failed, is_final, status_of
from planloom.execution.owner_calls import OwnerCalls, own_tool
from planloom.execution.policy import (
    DELEGATION,
    RUNS_AN_ACTION,
    STANDS_FOR,
    Allow,
    Call,
    decide,
    text_parameter,
)
from planloom.execution.saved import calls_in, saved_in_this_batch, task_of
from planloom.execution.scope import InScope, Scope
from planloom.plans.earlier_calls import (
    CallRecord,
    EarlierCalls,
    Wanted,
    completed_in,
    merged,
    plan_of,
    running_plan,
    unused_in,
    with_results,
)
from planloom.programs.record import is_try
from planloom.state.agent_state import current_tasks
from planloom.tasks.records import (
    BEFORE_EDIT,
    Patch,
    TaskRecord,
    failures_in,
    full,
    is_direct,
    patched,
    reopened,
    top_id,
    walk,
)
from planloom.tasks.values import as_json, as_text, digest, shorten

_EARLIER: weakref.WeakKeyDictionary[Batch, EarlierCalls] = weakref.WeakKeyDictionary()
_ATTEMPTS: weakref.WeakKeyDictionary[Batch, dict[str, list[tuple[int, Patch]]]] = weakref.WeakKeyDictionary()
"""By a task's path, its owner's numbered attempts from before the batch was resumed."""
ATTEMPT = "#usage"
"""Stands between the path and the number in the key of an owner's saved attempt."""


async def call_tool(batch: Batch, call: Call) -> Outcome:
    top = _top_task(batch, call.path)
    key = call_key(batch, call.name, call.args)
    same = await _same_call(batch, call, top, key) if key and _may_repeat(batch, top) else None
    if key and same is None and plan_of(top):
        call = dataclasses.replace(call, equal_before=(await _earlier_calls(batch)).count(key))
    outcome = await _make_unless_known_above(batch, call) if same is None else _reuse(same)
    if is_final(outcome):
        _record(batch, call, outcome, key, same)
    if "updates" in outcome:
        outcome["updates"] = [(path, _signed(update, top["id"])) for path, update in outcome["updates"]]
    return outcome


async def recall(batch: Batch, key: str, work_digest: str) -> Outcome | None:
    """The saved outcome of this very work, unless an edit has moved its calls to other parts, which took them."""
    saved = batch.recovery.recall(key, work_digest)
    if saved is None or not await still_has(batch, key, saved):
        return None
    return saved | claims_of(batch, key, saved)


async def still_has(batch: Batch, key: str, done: Outcome) -> bool:
    """Leave to finished work the calls that it made, unless other work has taken any since an edit."""
    if task_of(key) not in batch.recovery.edited:
        return True
    return (await _earlier_calls(batch)).take_all(_used_in(done), key)


def claims_of(batch: Batch, key: str, done: Outcome) -> Outcome:
    """Notes what `still_has` left to finished work, which a resume restores without asking again."""
    is_edited = task_of(key) in batch.recovery.edited
    return Outcome(claims=[call["id"] for call in _used_in(done)]) if is_edited else Outcome()


def _used_in(done: Outcome) -> list[CallRecord]:
    unused = unused_in(full(done.get("patch", {})))
    return [call for call in calls_in(done) if call["id"] not in unused]


async def with_calls_offered(batch: Batch, path: str, task: TaskRecord, fingerprint: str) -> TaskRecord:
    """Let a half-done task have its calls again after an edit, and a reopened one try its failed parts again.

    Only an edit changes a task's work within one plan, or reopens one that failed and leaves its digest.
    """
    top = _top_task(batch, path)
    may_have_caught = is_try(task)  # Its handler has acted in the failed call's place.
    has_failed_parts = task["status"] == "pending" and not may_have_caught and failures_in(task)
    lacks_a_result = task["finished_at"] and task["result"] is None and not is_direct(task)
    had_failed = task["error"] or has_failed_parts or lacks_a_result
    if task["digest"] is not None and (task["digest"] != fingerprint or had_failed):
        # Its parts' calls too: the edit may have moved them to other items, rounds or subtasks.
        made = [*with_results(task), *completed_in(task | {"calls": []})]
        if task["status"] != "in_progress":  # It may have ended under an earlier plan, and been revised.
            made = [call for call in made if call.get("plan") == plan_of(top)]
        task = task | {"calls": merged(with_results(task), (call | {BEFORE_EDIT: True} for call in made))}
    if offered := [call for call in task["calls"] if BEFORE_EDIT in call]:
        batch.recovery.edited.add(top["id"])
        (await _earlier_calls(batch)).offer(offered, path)
    return patched(task, {"children": reopened(task)["children"]}) if has_failed_parts else task


async def unless_restated(
    batch: Batch,
    scope: Scope,
    task: TaskRecord,
    key: str,
    restated_key: str,
    untraced_key: str,
    senders: list[str],
    work: Callable[[list[CallRecord]], Awaitable[Outcome]],
) -> Outcome:
    """Ask a model or an owner, unless a program that this one may be restating has had the reply.

    Asked again, an owner would act again, and other words from a model would make each call after it a new one.
    A model that changed the plan is asked again, because the revision may have dropped the tasks that it created.
    As with a step that is tried again, `work` is then given the calls that it had completed.
    `restated_key` is enough in a program that fell short, where a look-up runs again and may word its result anew,
    but only if asking again could repeat a call.
    `untraced_key` is what that would be if no computed data could be traced to its calls, as when a failed loop
    leaves only a copy. It is enough where all the `senders` of one call's data are among the other's.
    """
    path = scope.path(task)
    top = _top_task(batch, path)
    only_words = not (task["owner"] or task["tools"])
    wanted = Wanted(
        key, path, top, task["calls"], is_written=True, has_side_effects=False, only_words=only_words
    )
    same = None
    if _may_repeat(batch, top):
        earlier = await _earlier_calls(batch)
        same = earlier.take(wanted)
        for other, traced in ((restated_key, []), (untraced_key, senders)):
            if same is None and (not only_words or earlier.may_have_acted_on(other)):
                same = earlier.take(dataclasses.replace(wanted, key=other, only_words=False, senders=traced))
    before = same.get("steps_calls", []) if same else []
    outcome = await work(before) if same is None or before else _reuse(same)
    if status_of(outcome) == "completed":
        calls = outcome["patch"].get("calls", ())
        entry = {
            "id": same["id"] if same else digest(batch.key, path)[:12],
            "plan": plan_of(top),
            "keys": list(dict.fromkeys([key, untraced_key, restated_key])),
        }
        if senders:
            entry["senders"] = senders
        if before or any(map(_edits_the_plan, (outcome, *task["transcript"]))):
            entry["steps_calls"] = [call for call in calls if call.get("status") == "completed"]
        outcome["patch"]["calls"] = merged(calls, [entry])
    return outcome


def _edits_the_plan(outcome: Mapping[str, Any]) -> bool:
    """Changes to the plan are not kept with a result, so a call that made some has to make them again."""
    return any(changes_the_plan(update) for _, update in outcome.get("updates", ()))


def _is_worth_remembering(batch: Batch, call: Call, outcome: Outcome) -> bool:
    """Not to repeat a known side effect matters more than the changes that it made to the plan."""
    if call.worded_errors:  # A model that tries again must reach the tool.
        return False
    return bool(batch.tools[call.name].side_effects) or not _edits_the_plan(outcome)


async def keep_calls(batch: Batch, path: str, kept: Iterable[InScope]) -> None:
    """Leave to finished work the calls that it rests on, so that an equal new part makes its own.

    The work lies at or under `path`. `kept` is read only after a revision or an edit.
    """
    if _may_repeat(batch, _top_task(batch, path)):
        earlier = await _earlier_calls(batch)
        for site, calls in _calls_in_use(kept):
            earlier.reserve(earlier.not_offered(calls, site), site)


def _calls_in_use(kept: Iterable[InScope]) -> Iterator[tuple[str, list[CallRecord]]]:
    """A written call with a result of its own was made by an earlier form of the part, which only remembers it."""
    for scope, task in kept:
        for path, part in walk([task], scope.prefix):
            if part["status"] == "completed":
                yield path, [call for call in part["calls"] if "tool" in call or "result" not in call]


async def owner_calls(batch: Batch, path: str, owner: str) -> OwnerCalls:
    """The memory for one attempt at an owner's task."""
    earlier = await _earlier_calls(batch) if _may_repeat(batch, _top_task(batch, path)) else None
    attempts = await earlier_attempts(batch, path)
    before = [made["entry"] for attempt in attempts for made in attempt.get("owner_calls", ())]
    can_resume = checkpointer_of(batch.settings.agents[owner]) is not False
    return OwnerCalls(batch, path, owner, earlier, before, can_resume)


async def earlier_attempts(batch: Batch, path: str) -> list[Patch]:
    """What an owner's attempts at a task saved before the batch was resumed, oldest first."""
    async with batch.lock_for("owners' attempts").hold(batch.driver):
        if batch not in _ATTEMPTS:
            by_path: dict[str, list[tuple[int, Patch]]] = {}
            for outcome in (await saved_in_this_batch(batch.session)).outcomes:
                task, is_attempt, number = outcome["key"].rpartition(ATTEMPT)
                if is_attempt and number.isdecimal():
                    by_path.setdefault(task, []).append((int(number), outcome.get("patch", {})))
            _ATTEMPTS[batch] = by_path
    return [patch for _, patch in sorted(_ATTEMPTS[batch].get(path, ()), key=lambda one: one[0])]


async def _make_unless_known_above(batch: Batch, call: Call) -> Outcome:
    """This agent may be an owner that is asked again, and then only the agents above know its first try."""
    if (above := DELEGATION.get()) is None or call.name not in batch.tools:
        return await _make(batch, call)
    place, tool = digest(batch.key, call.path, call.place), batch.tools[call.name]
    is_action = RUNS_AN_ACTION in (tool.tool.metadata or ())
    if behind := STANDS_FOR.get({}).get(call.name) if is_action else None:
        known = above.actions_call(behind.tool, call.args.get("text"), place)
    else:
        known = above.owners_call(call.name, call.args, place, own_tool(tool))
    if (same := known.take_earlier() or known.take_unsaved()) is not None:
        same = behind.as_own(same) if behind else same
        updates = [(call.path, update) for update in same.get("updates", ()) if is_action]
        return _reuse(same) | Outcome(updates=updates) if updates else _reuse(same)

    async def make() -> Outcome:
        outcome = await _make(batch, call)
        patch = outcome.get("patch", {})
        if (edited_args := patch.get("edited_args")) is not None and behind:
            edited_args = {text_parameter(behind.tool): as_text(edited_args.get("text"))}
        if status_of(outcome) == "completed" and _is_worth_remembering(batch, call, outcome):
            returned = Returned(patch["result"], text=outcome.get("text"), content=patch.get("content", []))
            known.completed(
                returned, edited_args, [update for _, update in outcome.get("updates", ()) if is_action]
            )
        elif outcome.get("has_acted"):
            known.failed_after_acting(patch["error"], edited_args)
        elif status_of(outcome) == "failed":
            known.failed(patch["error"], edited_args)
        return outcome

    outcome: Outcome = await above.to_its_end(known, call.name, batch.driver, make)
    return outcome


async def _make(batch: Batch, call: Call) -> Outcome:
    if refusal := refused_in_the_reply(batch, call):
        return refusal
    verdict = decide(batch, call)
    if not isinstance(verdict, Allow):
        return await as_the_app_sees_it(batch, call, verdict.outcome())
    if verdict.edited_args is not None:
        call = dataclasses.replace(call, args=verdict.edited_args)
    outcome = await as_the_app_sees_it(batch, call)
    if verdict.edited_args is not None and "patch" in outcome:  # The record shows what ran.
        outcome["patch"]["edited_args"] = call.args
    return outcome


def _top_task(batch: Batch, path: str) -> TaskRecord:
    return batch.scope.records[top_id(path)]


def _may_repeat(batch: Batch, top: TaskRecord) -> bool:
    """Whether a task's calls may have been made already: under an earlier plan, or before an edit."""
    return plan_of(top) > 0 or top["id"] in batch.recovery.edited or batch.recovery.may_have_spare_calls


async def _earlier_calls(batch: Batch) -> EarlierCalls:
    async with batch.lock_for("earlier calls").hold(batch.driver):
        if batch not in _EARLIER:
            tasks = map(batch.recovery.with_saved_calls, current_tasks(batch.session.state))
            undeclared = {name for name, tool in batch.settings.tools.items() if tool.side_effects is None}
            earlier = EarlierCalls(
                [with_calls(batch, task) for task in tasks], batch.recovery.released, undeclared
            )
            # What a call took before a crash is not on the record yet, and is not there to be taken again.
            saved = await saved_in_this_batch(batch.session)
            # If two have one call, the later took it over.
            for outcome in sorted(
                saved.outcomes, key=lambda one: -(one.get("patch", {}).get("finished_at") or 0)
            ):
                if batch.recovery.has_let_go(outcome):
                    continue
                held = [{"id": call} for call in outcome.get("claims", ())]
                if outcome.get("leaf") and is_final(outcome):
                    held = outcome["patch"].get("calls", [])[-1:]
                earlier.reserve(earlier.still_held(held, task_of(outcome["key"])), outcome["key"])
                for made in outcome.get("patch", {}).get("owner_calls", ()):
                    earlier.reserve([made["entry"]], made["site"])
            _reserve_handed_over(batch, earlier)
            _EARLIER[batch] = earlier
        return _EARLIER[batch]


def _reserve_handed_over(batch: Batch, earlier: EarlierCalls) -> None:
    """A task may reach the parts that a revision kept for it only after an equal call has asked, or never again."""
    tasks = current_tasks(batch.session.state)
    plan, edited = running_plan(tasks), {*batch.recovery.edited, *batch.recovery.released}
    records = {
        name: task | {"status": "pending"} if name in edited else task
        for name, task in dict(batch.scope.records).items()
    }
    scope = dataclasses.replace(batch.scope, records=records)
    parents = (
        (scope, task)
        for task in tasks
        if task["children"] and plan_of(task) == plan and task["id"] not in edited
        if task["status"] not in ("skipped", "deleted")
    )
    for site, calls in _calls_in_use(batch.standing(parents) if plan else ()):
        earlier.reserve([call for call in calls if call["plan"] < plan], site)


async def _same_call(batch: Batch, call: Call, top: TaskRecord, key: str) -> CallRecord | None:
    wanted = Wanted(
        key=key,
        site=call.path + call.place,
        top=top,
        own=call.task["calls"],
        is_written=_is_written(call),
        has_side_effects=bool(batch.tools[call.name].side_effects),
    )
    return (await _earlier_calls(batch)).take(wanted)


def _is_written(call: Call) -> bool:
    scope: Scope | None = call.scope
    while scope is not None:
        if scope.within is not None and scope.within["subtasks"] == "plan":
            return False
        scope = scope.parent
    return not call.place


def _reuse(same: CallRecord) -> Outcome:
    now = time.time()
    outcome = failed(same["error"]) if "error" in same else completed(same["result"])
    outcome["leaf"] = True
    outcome["patch"] |= {"attempts": 0, "started_at": now, "finished_at": now}
    if "text" in same:
        outcome["text"] = same["text"]
    outcome["patch"] |= {field: same[field] for field in ("content", "edited_args") if field in same}
    return outcome


def _record(batch: Batch, call: Call, outcome: Outcome, key: str | None, same: CallRecord | None) -> None:
    """Put the call under `calls`, as the last entry."""
    patch, is_written = outcome["patch"], _is_written(call)
    is_done = patch["status"] == "completed"
    has_acted = is_done or same is not None or outcome.get("has_acted", False)
    is_remembered = key is not None and has_acted and _is_worth_remembering(batch, call, outcome)
    if is_written and not is_remembered:
        return
    entry: CallRecord = {
        "id": same["id"] if same else digest(batch.key, call.path, call.place, key)[:12],
        "plan": plan_of(_top_task(batch, call.path)),
    }
    args = patch.get("edited_args", call.args)
    if is_remembered:
        entry["keys"] = [key]
        if "text" in outcome:
            entry["text"] = outcome["text"]
        if not is_done:
            entry |= {"result": None, "error": patch["error"], "unfit": True}
        if "edited_args" in patch:
            entry |= {
                "keys": list(dict.fromkeys([key, call_key(batch, call.name, args)])),
                "edited_args": args,
            }
    if not is_written:
        entry |= described(call.name, args) | {"status": patch["status"]}
        if not is_done:
            entry.setdefault("error", shorten(patch["error"], SHOWN))
        else:
            entry["result"] = patch["result"] if is_remembered else start_of(patch["result"])
            if is_remembered and "content" in patch:
                entry["content"] = patch["content"]
    if call.place:
        outcome["call"] = f"{call.name}({shorten(as_json(args), SHOWN)})"
    before = [] if call.place else [old for old in call.task["calls"] if "result" in old]
    patch["calls"] = merged((old for old in before if old["id"] != entry["id"]), [entry])


def _signed(update: Any, author: str) -> dict[str, Any]:
    """A change to the plan, with the task that asked for it."""
    return (update if isinstance(update, dict) else {"tasks": update}) | {"author": author}
