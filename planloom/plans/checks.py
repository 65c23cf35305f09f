"""Checks a whole plan before any of it runs, and reports every fault at once."""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast

from planloom.errors import PlanError
from planloom.plans.plan import Fault, Location, Plan, read_plan
from planloom.programs.compiler import compile_program
from planloom.programs.vocabulary import Signature
from planloom.tasks import edges, references
from planloom.tasks.links import templated_fields
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, full, kind_of, named, unblocks_dependents
from planloom.tasks.schemas import schema_fault
from planloom.tasks.spelling import suggest

# Suggestions cost time in proportion to the plan, so a plan with thousands of faults is cut short.
_MAX_FAULTS = 200


class ToolSchema(Signature, Protocol):
    """What the checks need to know of a tool."""

    @property
    def needs_args(self) -> bool: ...

    def faults(self, args: dict[str, Any]) -> list[str]: ...


FieldFault = tuple[str, str]
"""The field of a task that is at fault, and a sentence that says how."""


class KindChecks(Protocol):
    """What the checks need to know of a kind of task."""

    def faults(self, task: Patch, rules: "Rules") -> Iterable[FieldFault]: ...


@dataclass(frozen=True)
class Rules:
    """What a plan is checked against."""

    kinds: Mapping[str, KindChecks]
    tools: Mapping[str, ToolSchema]
    max_tasks: int
    max_depth: int
    has_model: bool = True
    owners: Collection[str] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    earlier: Mapping[str, TaskRecord] = field(default_factory=dict)
    """The tasks outside the plan that it may refer to."""
    refused: Collection[str] = ()
    """Digests of the calls that a person refused."""
    in_for_each: bool = False
    was_read_whole: bool = True
    """False once a field could not be read. A task that then seems to have nothing to do is not reported."""


def checked_plan(data: Any, rules: Rules, *, from_model: bool = False, is_plain: bool = False) -> Plan:
    """Read and check a plan, or raise `PlanError` with all of its faults."""
    plan, faults = read_plan(data, from_model=from_model, is_plain=is_plain)
    if plan.program is not None:
        # The tasks that an earlier check gave it are made anew, since the tools or the thread may differ.
        if any("line" not in task for task in plan.tasks) or plan.answer:
            problem = "a plan with a program has no 'tasks' or 'answer'; the program says both"
            raise PlanError([*faults, Fault.at(("program",), problem)])
        plan.tasks = compile_program(plan.program, rules.tools, rules.owners, rules.earlier)
    # The limit is on one turn, and a parent graph hands back the tasks of all earlier ones.
    own = [task for task in plan.tasks if not task.get("turn") or task.get("status", "pending") in UNFINISHED]
    if (count := count_tasks(own)) > rules.max_tasks:
        raise PlanError(
            [Fault(f"the plan has {count:,} tasks, and max_tasks leaves room for {rules.max_tasks:,}")]
        )
    checker = _Checker(
        replace(rules, inputs={**plan.inputs, **rules.inputs}, was_read_whole=not faults),
        is_program=plan.program is not None,
    )
    for fault in checker.check_plan(plan):
        faults.append(fault)
        if len(faults) >= _MAX_FAULTS:
            break
    if faults:
        raise PlanError(faults)
    return plan


def count_tasks(tasks: Sequence[Mapping[str, Any]]) -> int:
    nested = (task["subtasks"] for task in tasks if isinstance(task.get("subtasks"), list))
    return len(tasks) + sum(map(count_tasks, nested))


_Visible = Mapping[str, Mapping[str, Any]]


class _Checker:
    """Checks what all kinds of task have in common, and has each kind check the rest."""

    def __init__(self, rules: Rules, is_program: bool) -> None:
        self._rules = rules
        self._inputs = dict(rules.inputs)
        self._is_program = is_program

    def check_plan(self, plan: Plan) -> Iterator[Fault]:
        earlier: _Visible = self._rules.earlier
        yield from self._check_list(plan.tasks, ("tasks",), earlier, 0, self._rules.in_for_each)
        if plan.tasks and plan.question:
            yield Fault.at(("question",), "a plan has either tasks or a question, not both")
        if plan.tasks:
            visible = {**earlier, **{task["id"]: task for task in plan.tasks}}
            for problem in self._reference_faults(plan.answer, visible, has_item=False):
                yield Fault.at(("answer",), f"the answer: {problem}")

    def _check_list(
        self, tasks: list[Patch], location: Location, outer: _Visible, depth: int, has_item: bool
    ) -> Iterator[Fault]:
        own = {task["id"]: task for task in tasks}
        visible = ChainMap[str, Mapping[str, Any]](dict(own), cast(dict[str, Any], outer))
        seen = Counter[str]()
        for index, task in enumerate(tasks):
            here = (*location, index)
            seen[task["id"]] += 1
            if seen[task["id"]] == 2:
                yield Fault.at((*here, "id"), f"duplicate task id {task['id']!r}")
            if task.get("status", "pending") not in UNFINISHED:
                continue
            inner_item = has_item or "for_each" in task
            for key, problem in self._task_faults(task, visible, depth, has_item):
                yield Fault.at((*here, key), f"{_place_of(task)}: {problem}")
            inner_depth = depth if "block" in task else depth + 1  # A program has its own limit on nesting.
            if isinstance(task.get("subtasks"), list) and inner_depth <= self._rules.max_depth:
                yield from self._check_list(
                    task["subtasks"], (*here, "subtasks"), visible, inner_depth, inner_item
                )
        ids = list(own)
        for cycle in edges.cycles({name: task.get("blocked_by", []) for name, task in own.items()}):
            yield Fault.at((*location, ids.index(cycle[0])), edges.describe_cycle(cycle))

    def _task_faults(
        self, task: Patch, visible: _Visible, depth: int, has_item: bool
    ) -> Iterator[tuple[str, str]]:
        referred = set()
        for key in templated_fields(task):
            sees_item = has_item or ("for_each" in task and key != "for_each")
            referred |= {found.name for found in references.find(task.get(key))}
            for problem in self._reference_faults(task.get(key), visible, sees_item):
                yield key, problem
        # A nested plan's outward edges are reported on the subtask that has them.
        inherited = {name for sub in _subtasks(task) for name in sub.get("blocked_by", ())}
        inherited -= {sub["id"] for sub in _subtasks(task)}
        for name in task.get("blocked_by", ()):
            if (
                name not in referred
                and name not in inherited
                and (fault := self._blocker_fault(name, visible))
            ):
                yield "blocked_by", f"waits for {fault}"
        for key in references.in_keys(task.get("args")):
            yield "args", f"the key {key!r} holds a reference, and only values are resolved"
        if "output" in task and (fault := schema_fault(task["output"])):
            yield "output", f"'output' is not a JSON Schema: {fault}"
        if "subtasks" in task and "block" not in task and depth >= self._rules.max_depth:
            yield "subtasks", "its subtasks nest deeper than max_depth allows"
        tools = self._rules.tools
        for key in ("tool", "tools"):
            for unknown in (name for name in named([{key: task.get(key)}], key) if name not in tools):
                yield key, f"unknown tool {unknown!r}; {suggest(unknown, tools, 'tools')}"
        yield from self._rules.kinds[kind_of(task)].faults(task, self._rules)

    def _reference_faults(self, value: Any, visible: _Visible, has_item: bool) -> list[str]:
        problems: list[str] = []
        for found in references.find(value, problems):
            if found.name == references.ITEM:
                if not has_item:
                    problems.append(f"{found.text} has no value outside 'for_each'")
            elif found.name == references.INPUTS:
                problems += self._input_faults(found)
            elif fault := self._blocker_fault(found.name, visible):
                hint = "" if found.name in visible else " (write $${ for a literal ${)"
                if found.name in self._inputs and found.name not in visible:
                    hint = f" (for the input, write ${{inputs.{found.name}}})"
                problems.append(f"{found.text} refers to {fault}{hint}")
        return problems

    def _input_faults(self, found: references.Reference) -> list[str]:
        if found.path and str(found.path[0]) not in self._inputs:
            name = str(found.path[0])
            asker = "the program" if self._is_program else found.text
            return [f"{asker} needs the input {name!r}; {suggest(name, self._inputs, 'inputs given')}"]
        if self._is_program:  # A part of an input is looked up when its line is reached.
            return []
        try:
            references.follow(found, lambda _: self._inputs)
        except references.UnresolvedError as error:
            return [str(error)]
        return []

    def _blocker_fault(self, name: str, visible: _Visible) -> str | None:
        if name not in visible:
            return f"unknown task {name!r}; {suggest(name, visible, 'ids')}"
        status = visible[name].get("status", "pending")
        if status in ("failed", "skipped", "deleted") and (
            status == "deleted" or not unblocks_dependents(full(visible[name]))
        ):
            return f"task {name!r}, which has no result ({status}); list it again or do without it"
        return None


def _place_of(task: Patch) -> str:
    if "line" not in task:
        return f"task {task['id']!r}"
    return f"line {task['line']}: {task['tool']}" if "tool" in task else f"line {task['line']}"


def _subtasks(task: Patch) -> list[Patch]:
    return task["subtasks"] if isinstance(task.get("subtasks"), list) else []
