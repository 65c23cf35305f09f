"""Reads the outcomes of a batch that never ended, and sees to it that they can be found.

State changes only when a batch ends, so `get_state` shows nothing of one that was killed or paused. Its
outcomes are the pending writes of the batch's private graph, and this is the only place that reads them.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from langchain_core.runnables import RunnableConfig

from planloom.adapter import run_config
from planloom.adapter.checkpoints import Checkpoints
from planloom.errors import ConfigurationError
from planloom.execution.outcome import Outcome, is_empty, is_final
from planloom.execution.stopping import StopFlag
from planloom.plans.earlier_calls import CallRecord, completed_in, merged, plan_of
from planloom.runtime.meter import Usage, add_usage
from planloom.session.session import Session
from planloom.tasks.records import (
    BEFORE_EDIT,
    UNFINISHED,
    Patch,
    TaskRecord,
    compact,
    full,
    patched,
    top_id,
    with_calls_made,
    work_digest,
)
from planloom.tasks.secrets import redact
from planloom.tasks.values import as_json, digest

BATCH_LABEL = "planloom_batch"
OUTER_BATCH_LABEL = "planloom_outer_batch"
"""A nested agent's batch has a label of its own, and under this one the key of the outermost batch."""
_PATIENCE = 30.0


@dataclass
class Saved:
    outcomes: list[Outcome]

    def usage(self) -> Usage:
        """What the work adds to the turn's usage."""
        counted = _spent(outcome for outcome in self.outcomes if outcome.get("is_counted"))
        new = {key: amount - counted.get(key, 0) for key, amount in _spent(self.outcomes).items()}
        calls = (one for one in self.outcomes if one.get("leaf") and not one.get("is_counted"))
        return add_usage(new, {"seconds": _busy_seconds(calls)})

    def effects(self) -> Outcome:
        """What the calls that ended ask of the state, and what people decided inside an owner."""
        decided = (each for one in self.outcomes for each in one.get("patch", {}).get("decided", ()))
        ended = [one for one in self.outcomes if one.get("leaf") and is_final(one)]
        return Outcome(
            updates=[update for one in ended for update in one.get("updates", ())],
            shown=[call for one in ended for call in one.get("shown", ())],
            key_uses=[use for one in ended for use in one.get("key_uses", ())],
            requests=list({as_json(each): each for each in decided}.values()),
        )

    def missing_calls(self, task: TaskRecord) -> Patch:
        """Add to the record of the task that made these calls those that it lacks, or whose results it lacks."""
        known = {call["id"]: call["result"] for call in completed_in(task)}

        def is_missing(call: CallRecord) -> bool:
            return call["id"] not in known or (known[call["id"]] is None and call.get("result") is not None)

        made = filter(is_missing, (call for one in self.outcomes for call in calls_in(one)))
        new = [call | {BEFORE_EDIT: True} for call in made]
        if task["status"] != "completed":
            had = {call["id"] for call in task["calls"]}
            # These come first, since readers take a task's last entry for its own call.
            new[:0] = (call for call in self._begun_by_owners(task) if call["id"] not in had)
        if not new:
            return {}
        patch: Patch = {"calls": merged(new, task["calls"])}
        if task["status"] not in (*UNFINISHED, "completed"):
            patch["error"] = with_calls_made(task | patch, task["error"])
        return patch

    def _begun_by_owners(self, task: TaskRecord) -> Iterator[CallRecord]:
        """Since the task last ran to an end, where an owner that fails lists its calls itself."""
        plan, ended_at = plan_of(task), task["finished_at"] or 0
        for attempt in self.outcomes:
            for number, call in enumerate(attempt.get("patch", {}).get("begun", ())):
                if attempt["patch"]["finished_at"] > ended_at:
                    yield {"id": digest(attempt["digest"], number)[:12], "plan": plan, "begun": redact(call)}

    def patches(self, tasks: Sequence[TaskRecord]) -> list[Patch]:
        """What the outcomes say of each task, and of its parts."""
        by_task: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            by_task.setdefault(task_of(outcome["key"]), []).append(outcome)
        found = {o["key"]: o for o in self.outcomes if is_final(o) and "#" not in o["key"]}
        parts: dict[str, dict[str, None]] = {}
        for path in found:
            while "/" in path:
                path, name = path.rsplit("/", 1)
                parts.setdefault(path, {})[name] = None

        def patch_for(path: str, task: TaskRecord, plan: Patch) -> Patch:
            if path in found:
                return {"id": task["id"], **found[path]["patch"]}
            children = {child["id"]: child for child in task["children"]}
            listed = plan.get("subtasks")
            written = {sub["id"]: sub for sub in listed} if isinstance(listed, list) else {}
            for name in parts[path]:
                child = children.get(name) or full(written.get(name, {"id": name}))
                # A round has no plan of its own: it runs the subtasks of its block.
                inner = plan if task["block"] else written.get(name, child)
                children[name] = patched(child, patch_for(f"{path}/{name}", child, inner))
            return {
                "id": task["id"],
                "status": "in_progress",
                "children": list(map(compact, children.values())),
            }

        patches = []
        for task in (task for task in tasks if task["id"] in by_task):
            name, work = task["id"], work_label(task)
            is_same_work = all(one.get("work", work) == work for one in by_task[name])
            patch: Patch = {"id": name}
            if task["status"] in UNFINISHED and is_same_work and (name in found or name in parts):
                patch = patch_for(name, task, task)
            # A saved part takes the place of the one on the record, which may have made other calls.
            done = Saved([*by_task[name], Outcome(patch=task)])
            patches.append(patch | done.missing_calls(patched(task, patch)))
        return patches


def work_label(task: Patch) -> str:
    """What an outcome notes of its top-level task. Rewriting the task changes it, and putting the task off does not."""
    return work_digest(task | {"blocked_by": []})[:8]


def task_of(key: str) -> str:
    """The top-level task that an outcome's key lies in."""
    return top_id(key.partition("#")[0])


def calls_in(outcome: Outcome) -> list[CallRecord]:
    patch = outcome.get("patch", {})
    return [*completed_in(full(patch)), *(made["entry"] for made in patch.get("owner_calls", ()))]


async def read_saved(
    checkpoints: Checkpoints | None, batch_key: str, *, with_past: bool = False, has_ended: bool = False
) -> Saved:
    """The past is what has reached the state once already. A fork from before it asks for that work again.

    For a batch that `has_ended`, its own end does not count: the past is that of the run which it was forked from.
    """
    if checkpoints is None:
        return Saved([])
    outcomes = {
        (value["key"], value.get("digest")): cast(Outcome, value)
        for value in await checkpoints.saved_work(
            {BATCH_LABEL: batch_key}, with_past=with_past, has_ended=has_ended
        )
        if isinstance(value, dict) and value.get("batch") == batch_key and not is_empty(cast(Outcome, value))
    }
    return Saved(list(outcomes.values()))


async def saved_in_this_batch(session: Session, *, with_past: bool = False) -> Saved:
    """Without an edit there is no fork, so the past is that of a caller who raced this one, and it stands."""
    with_past = with_past or not session.was_edited
    return await read_saved(session.checkpoints, session.turn.batch_key, with_past=with_past)


async def passed_over(session: Session) -> Saved:
    """For a node after the executor: what a half-done batch had saved, if an edit has led the run past it."""
    return await saved_in_this_batch(session) if session.was_edited else Saved([])


async def wait_for_checkpoints(session: Session, batch_config: RunnableConfig, stop: StopFlag) -> None:
    """Hold a batch until the checkpoints that it runs from, its own and those of every graph above, are saved.

    LangGraph writes them in the background. Were they lost in a crash, a resume would not find the outcomes
    filed under them, and might not find the turn, whose id is in every idempotency key and every mark.
    """
    if (checkpoints := session.checkpoints) is None:
        return
    if run_config.saves_only_at_exit(batch_config):
        if session.settings.at_most_once:
            raise ConfigurationError(
                'at_most_once needs the turn to be saved before a call starts, and durability="exit" saves '
                "nothing until the end. Leave durability out."
            )
        return

    def check_saves() -> None:
        if error := run_config.failed_save(session.config):
            raise error
        stop.check_saves()

    await wait_until_saved(checkpoints, batch_config, own_graphs=2, check=check_saves)


async def wait_until_saved(
    checkpoints: Checkpoints, config: RunnableConfig, *, own_graphs: int, check: Callable[[], None]
) -> None:
    """Wait for the checkpoints above `config`, until `check` raises. The innermost `own_graphs` are sure to save."""
    started = time.monotonic()
    for height, (namespace, checkpoint_id) in enumerate(reversed(run_config.checkpoints_above(config))):
        is_in_between = height >= own_graphs and namespace != ""  # Above those, and below the outermost.
        while not await checkpoints.has(namespace, checkpoint_id):
            if is_in_between and not await checkpoints.has(namespace):
                break  # It has saved nothing by now, as with `checkpointer=False`.
            check()
            if (waited := time.monotonic() - started) > _PATIENCE:
                raise TimeoutError(
                    f"The checkpointer has not saved this run in {_PATIENCE:g} s, so no further task was "
                    "started. Check the database, then resume the run."
                )
            await checkpoints.driver.sleep(min(0.001 + waited / 4, 0.25))


def _spent(outcomes: Iterable[Outcome]) -> Usage:
    """A whole counts its parts' usage, and may have been saved before them."""
    spenders = [outcome for outcome in outcomes if "spent" in outcome]
    wholes = {outcome["key"] for outcome in spenders}
    outermost = [
        outcome["spent"]
        for outcome in spenders
        if wholes.isdisjoint(outcome["key"][: cut.start()] for cut in re.finditer("[/#]", outcome["key"]))
    ]
    return add_usage(*outermost)


def _busy_seconds(calls: Iterable[Outcome]) -> float:
    """The time during which any call was running, which leaves out the time that the process was down."""
    patches = (call.get("patch", {}) for call in calls)
    total = reached = 0.0
    for start, end in sorted(
        (p["started_at"], p["finished_at"]) for p in patches if p.get("finished_at") and p.get("started_at")
    ):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
