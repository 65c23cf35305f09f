"""A program's loop or `try`: subtasks that run in rounds and hand their variables on. Each is saved on its own."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.known_calls import count_earlier
from planloom.execution.outcome import Outcome, completed, failed, gathered, is_final
from planloom.execution.scheduler import collect, run_tasks
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import still_has
from planloom.kinds.base import Kind, evaluator
from planloom.kinds.parts import with_progress
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import plan_of
from planloom.plans.positions import going_ahead
from planloom.programs import changes, values
from planloom.programs.exceptions import raised_by
from planloom.programs.gaps import LACKING
from planloom.programs.record import holds_variables, is_background, result_value
from planloom.runtime.driver import Future
from planloom.state.agent_state import current_tasks
from planloom.tasks import edges
from planloom.tasks.records import RUN_FIELDS, Patch, TaskRecord, compact, failures_in, full, patched, top_id
from planloom.tasks.values import as_text, digest

_ROUNDS_AHEAD = 64
_NOT_REACHED = {"status": "skipped", "cause": "dependency", "error": "a line before it failed"}
_KEPT_FIELDS = ("id", "tool", "owner", "line", "source", "block", *RUN_FIELDS)


class Block(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        subtasks = task["subtasks"] if isinstance(task.get("subtasks"), list) else []
        binding = {part["id"] for part in subtasks if part.get("binds")}
        if ("for_each" in task) != (task["block"].get("item") in binding) or not subtasks:
            yield "block", "is not a block that a program compiles to; pass the program itself"

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        return await _Rounds(batch, scope, task, fingerprint).run()


class _Rounds:
    def __init__(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> None:
        self._batch, self._scope, self._task, self._form = batch, scope, task, task["block"]
        self._given = evaluator(batch, scope).variables(task["args"])
        self._variables = dict(self._given)
        self._stamp = fingerprint
        """Stands for the variables in the digests of a round's tasks, which need then not read them."""
        self._items: list[Any] | None = None if task["for_each"] is None else scope.resolve(task["for_each"])
        supplied = (self._form["state"], self._form.get("item"))
        self._body = [part for part in task["subtasks"] if part["id"] not in supplied]
        self._item = next((part for part in task["subtasks"] if part["id"] == supplied[1]), None)
        graph = {part["id"]: part.get("blocked_by", []) for part in task["subtasks"]}
        self._late = graph.keys() - going_ahead(task)
        """The tasks of a round that wait for the round before it."""
        self._alike = graph.keys() - edges.downstream(graph, [name for name in supplied if name])
        """Those that are the same in every round."""
        self._records = {child["id"]: child for child in task["children"]}
        self._ahead: dict[int, tuple[Scope, Future[Outcome] | None]] = {}
        self._whole = Outcome()

    async def run(self) -> Outcome:
        started = self._batch.started(self._scope.path(self._task), self._task)
        try:
            ending = await self._repeat()
        except InputError as error:
            ending = failed(f"line {self._task['line']}: {error}", "stopped")
        except Exception:
            await collect(self._batch, [future for _, future in self._ahead.values() if future])
            raise
        for index in list(self._ahead):  # What they did stays on the record.
            await self._finish(index, in_full=False)
        if is_final(ending) and self._waits_for_a_person():
            ending = Outcome()
        patch = {"status": "in_progress", **ending.get("patch", {}), "started_at": started}
        if is_final(ending):
            saved = changes.as_saved(self._task["args"] or {}, self._given, self._variables)
            patch["result"] = saved | patch.get("result", {})
        rounds = sorted(self._records.values(), key=lambda record: int(record["id"]))
        return self._whole | Outcome(patch=patch | {"children": list(map(compact, rounds))})

    def _waits_for_a_person(self) -> bool:
        """For a block that has ended. Rounds that went ahead never make their calls, but must settle any they made."""
        asked = self._whole.pop("requests", [])
        if kept := [request for request in asked if request["kind"] == "unknown" or "decision" in request]:
            self._whole["requests"] = kept
        return any(request["kind"] == "unknown" for request in kept)

    async def _repeat(self) -> Outcome:
        catches, items = self._form.get("catches"), self._items
        width = max(self._batch.settings.max_concurrency, _ROUNDS_AHEAD) if self._form.get("overlaps") else 1
        index = begun = 0
        restated = self._rounds_restated()
        while items is None or index < len(items):
            reach = min(index + width, restated) if index < restated else index + width
            while begun < (index + 1 if items is None else min(reach, len(items))):
                await self._begin(begun)
                begun += 1
            parts = await self._finish(index, in_full=True)
            if self._records[str(index)]["status"] == "in_progress":
                return Outcome()
            way_out = self._hand_on(index, parts)
            if failures := [failure for part in parts for _, failure in failures_in(part)]:
                return self._catch(failures)
            index += 1
            if catches is not None or way_out not in (None, "continue"):
                break
        self._records = {
            name: record for name, record in self._records.items() if int(name) < max(index, begun)
        }
        return completed(self._flags(way_out if index else None))

    def _rounds_restated(self) -> int:
        """How many rounds may get earlier results of equal calls. Further rounds wait, or they could take them."""
        alike = (part for part in self._body if part["id"] in self._alike - self._late)
        tools = {part.get("tool") for part in alike if part.get("tool") or part.get("ask")}
        return max(
            (count_earlier(self._batch, self._scope.path(self._task), tool) for tool in tools), default=0
        )

    @functools.cached_property
    def _item_paths(self) -> list[tuple[str, str]]:
        return self._scope.item_paths(self._task, [digest(item)[:12] for item in self._items or ()])

    async def _begin(self, index: int) -> None:
        """Set a round up, and start those of its tasks that need nothing from the round before."""
        earlier = self._records.get(str(index))
        self._batch.make_room(0 if earlier else len(self._body) + 1)
        done = {child["id"]: child for child in earlier["children"]} if earlier else {}
        records = {part["id"]: with_progress(part, done.get(part["id"])) for part in self._body}
        inside = self._scope.inside(self._task)
        if self._item is not None and self._items is not None:
            item = {self._item["binds"][0]: self._items[index]}
            records[self._item["id"]] = full(self._item | {"status": "completed", "result": item})
            inside.items += (self._items[index],)
            inside.item_path = self._item_paths[index]
        scope = inside.inside(full({"id": str(index)}), records=records, bound=dict(inside.bound))
        future = None
        if early := [records[part["id"]] for part in self._body if part["id"] not in self._late]:
            work = functools.partial(_run_ahead, self._batch, scope, early)
            future = await self._batch.spawn(f"{scope.prefix}#ahead", "", work, position=index)
        self._ahead[index] = (scope, future)

    async def _finish(self, index: int, *, in_full: bool) -> list[TaskRecord]:
        """Take the outcomes of a round's early tasks and, `in_full`, run the others."""
        scope, future = self._ahead.pop(index)
        outcomes: dict[str, Outcome] = {}
        if future is not None:
            [ahead] = await collect(self._batch, [future])
            outcomes |= ahead.get("patch", {}).get("outcomes", {})
            _apply(scope, outcomes)
        parts = [scope.records[part["id"]] for part in self._body]
        stamp = digest(self._stamp, self._items[index] if self._items else index)
        earlier = self._records.get(str(index))
        if (
            future is None
            and earlier
            and (earlier["status"], earlier["digest"]) == ("completed", stamp)
            and await still_has(self._batch, scope.prefix.removesuffix("/"), Outcome(patch=earlier))
        ):
            return parts  # An earlier batch finished it, and paused in a later round.
        late = [part for part in parts if part["id"] in self._late]
        if in_full and _have_ended(outcomes, len(parts) - len(late)):
            state = self._form["state"]
            scope.bound = {**scope.bound, state: dict(self._variables)}
            scope.records[state] = full({"id": state, "code": "", "status": "completed", "digest": stamp})
            # The variables may hold what these rounds' calls gave.
            scope.records[state]["children"] = [self._records[str(before)] for before in range(index)]
            is_past_the_limit = index == self._form.get("rounds")
            test = _test_of(late) if index else []
            if is_past_the_limit and not all(map(is_background, test)):
                test = []
            outcomes |= await _run_in(self._batch, scope, test)
            if test and (scope.records[test[-1]["id"]]["result"] or {}).get(values.EXIT):
                parts = test  # The `while` is over. This is no round, so it passes over no call.
            elif _have_ended(outcomes, len(parts) - len(late) + len(test)):
                if is_past_the_limit:
                    raise InputError(
                        f"the loop has not ended after {index:,} rounds; give it an end, or a count"
                    )
                outcomes |= await _run_in(self._batch, scope, late[len(test) :])
        self._whole = gathered([self._whole, *outcomes.values()])
        parts = [scope.records[part["id"]] for part in parts]
        if _have_ended(outcomes, len(parts)):
            status = "failed" if any(map(failures_in, parts)) else "completed"
        elif _has_broken_off(parts, outcomes):
            status = "failed"
            parts = [part | _NOT_REACHED if part["status"] == "pending" else part for part in parts]
        else:
            status = "in_progress" if in_full else "skipped"
        record = {"id": str(index), "status": status, "digest": stamp, "children": list(_kept(parts))}
        self._records[str(index)] = full(record)
        return parts

    def _hand_on(self, index: int, parts: Sequence[TaskRecord]) -> str | None:
        """Take over the variables that a round bound, and say how it was left if that was early."""
        carried, way_out = self._task["binds"] or (), None
        bound = (
            [] if self._item is None or not self._items else [{self._item["binds"][0]: self._items[index]}]
        )
        for part in parts:
            if holds_variables(part) and isinstance(part["result"], dict):
                bound.append(part["result"])
            elif part["status"] == "completed" and part["binds"]:
                bound.append({part["binds"][0]: result_value(part)})
            if part["status"] == "failed":
                break
        for found in bound:
            way_out = found.get(values.EXIT) or way_out
            for name in (name for name in found if name in carried):
                self._variables[name] = changes.applied(self._variables.get(name), found[name])
        self._stamp = digest(self._stamp, bound)
        return way_out

    def _catch(self, failures: Sequence[TaskRecord]) -> Outcome:
        # A person's refusal and a limit are not errors that a program may handle.
        # Nor is a side effect that took place, which a handler would take for one still to be made.
        final = [failure for failure in failures if failure["cause"]] or list(
            filter(self._has_acted, failures)
        )
        if not self._form.get("cleans_up"):
            final = final or [failure for failure in failures if (failure["error"] or "").endswith(LACKING)]
        first = (final or failures)[0]
        raised = raised_by(first["error"] or "")
        for index, names in enumerate(self._form.get("catches") or ()):
            if not final and "stop" not in self._whole and not raised.kinds.isdisjoint(names):
                caught = {values.THEN: False, values.case(index): True, values.ERROR: raised.value}
                return completed(self._flags(None) | caught)
        return failed(first["error"] or "", first["cause"])

    def _has_acted(self, failure: TaskRecord) -> bool:
        """Whether this try at a task failed only after it had made a known side effect, or created a task."""
        top = self._batch.scope.records[top_id(self._scope.path(self._task))]
        calls = [entry for entry in failure["calls"] if entry.get("plan", -1) >= plan_of(top)]
        if failure["owner"]:  # Of an owner's calls, only such are on the record.
            return any("tool" in one and ("keys" in one or one["status"] == "completed") for one in calls)
        names = {entry.get("tool", failure["tool"]) for entry in calls if "keys" in entry}
        if any(tool.side_effects for name, tool in self._batch.tools.items() if name in names):
            return True
        # A created task waits only for the top-level task, so it would run beside the handler's calls.
        readers = self._batch.settings.read_only_tools
        done = (entry for entry in calls if entry.get("status") == "completed")
        said = "\n".join(as_text(entry.get("result")) for entry in done if entry.get("tool") not in readers)
        return any(
            task["listing"].get("created_by") == top["id"] and task["id"] in said
            for task in current_tasks(self._batch.session.state)
            if said and task["status"] == "pending"
        )

    def _flags(self, way_out: str | None) -> dict[str, Any]:
        """What the tasks after the block are guarded by."""
        flags: dict[str, Any] = {values.UNANSWERED: way_out != "answer"}
        if (catches := self._form.get("catches")) is None:
            flags |= {values.BROKE: way_out == "break", values.ELSE: way_out not in ("break", "answer")}
            return flags | {values.EXIT: way_out if way_out == "answer" else None}
        flags |= {values.case(index): False for index in range(len(catches))}
        return flags | {values.THEN: way_out is None, values.EXIT: way_out, values.ERROR: None}


async def _run_ahead(batch: Batch, scope: Scope, tasks: Sequence[TaskRecord]) -> Outcome:
    outcomes = await run_tasks(batch, scope, tasks)
    return Outcome(patch={"outcomes": {t["id"]: found for t, found in zip(tasks, outcomes, strict=True)}})


async def _run_in(batch: Batch, scope: Scope, tasks: Sequence[TaskRecord]) -> dict[str, Outcome]:
    ran = await run_tasks(batch, scope, tasks) if tasks else []
    outcomes = {task["id"]: outcome for task, outcome in zip(tasks, ran, strict=True)}
    _apply(scope, outcomes)
    return outcomes


def _test_of(body: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The first tasks of a round, if they work out the test of a `while`."""
    ends = (
        place for place, part in enumerate(body, 1) if part["code"] and values.EXIT in (part["binds"] or ())
    )
    return list(body[: next(ends, 0)])


def _have_ended(outcomes: Mapping[str, Outcome], count: int) -> bool:
    """Edits to the plan are applied between batches, so the rest of the loop waits for the next."""
    return count == sum(is_final(outcome) and "updates" not in outcome for outcome in outcomes.values())


def _has_broken_off(parts: Sequence[TaskRecord], outcomes: Mapping[str, Outcome]) -> bool:
    """Whether all has ended up to a failure. Nobody need then be asked about a call that was to go ahead of it."""
    reached = next((place for place, part in enumerate(parts, 1) if part["status"] == "failed"), 0)
    has_ended = all(is_final(outcomes.get(part["id"], Outcome())) for part in parts[:reached])
    return (
        bool(reached)
        and has_ended
        and not any("updates" in one or "stop" in one for one in outcomes.values())
    )


def _apply(scope: Scope, outcomes: Mapping[str, Outcome]) -> None:
    for name, outcome in outcomes.items():
        scope.records[name] = patched(scope.records[name], outcome.get("patch", {}))


def _kept(parts: Sequence[TaskRecord]) -> Iterator[Patch]:
    """A round's records leave out the plan, which the block holds once, and computations that did not run."""
    for part in parts:
        if not is_background(part):
            yield {key: part[key] for key in _KEPT_FIELDS}
        elif part["status"] in ("completed", "failed"):
            yield {key: part[key] for key in _KEPT_FIELDS} | {"code": ""}
