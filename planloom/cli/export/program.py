"""The programs of a turn, joined into one. Variables last from each to the next, so the join means the same."""

import ast
import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from planloom.cli.export.draft import Draft, NotExportableError, check_calls
from planloom.options import Limits
from planloom.plans.revisions import is_settled
from planloom.programs.names import called
from planloom.programs.parsing import parse
from planloom.programs.record import answer_of, bindings, holds_variables, variables
from planloom.programs.rewriting import with_plain_texts
from planloom.programs.templates import Evaluator
from planloom.programs.values import from_data, is_group, tag_of, to_data
from planloom.state.rounds import anything_amiss
from planloom.tasks import references
from planloom.tasks.links import reads
from planloom.tasks.records import TaskRecord, as_planned, walk


@dataclass(frozen=True)
class Stage:
    source: str
    tasks: Sequence[TaskRecord]


def export_program(draft: Draft, stages: Sequence[Stage]) -> str:
    everything = [task for stage in stages for task in stage.tasks]
    kept: list[Stage] = []
    for index in reversed(range(len(stages))):
        stage = stages[index]
        if not all(map(_has_run, stage.tasks)):
            stage = _before_repair(stage, [task for later in kept for task in later.tasks])
            how = "Only its statements that completed are kept" if stage.tasks else "It is left out"
            draft.notes.insert(0, f"Program {index + 1} of the run was replaced. {how}.")
        if stage.tasks:
            kept.insert(0, _going_on(stage) if kept else stage)
    tasks = {task["id"]: task for stage in kept for task in stage.tasks}
    check_calls(everything, tasks)
    _check_retries(kept)
    used = {name for task in tasks.values() for name in reads(task)}
    for lost in (task for task in everything if task["id"] in used and task["id"] not in tasks):
        raise NotExportableError(
            f"a later program uses a value from `{lost['source']}`, which failed or came after a failure"
        )
    for task in (task for task in tasks.values() if _has_copy(as_planned(task))):
        raise NotExportableError(f"`{task['source']}` uses a value that a failed statement left behind")
    for index, stage in enumerate(kept):
        later = (statement for one in kept[index + 1 :] for statement in parse(one.source))
        if any(references.INPUTS in _names(statement, ast.Load) for statement in later):
            for task in (task for task in stage.tasks if _changed_inputs(task, draft.inputs)):
                raise NotExportableError(
                    f"`{task['source']}` changes the inputs, which a later program read as they were given"
                )
    for _, task in walk(tasks.values()):
        if task["edited_args"] is not None or any("edited_args" in call for call in task["calls"]):
            raise NotExportableError(
                f"a person changed the arguments in `{task['source']}`, so the program does not say what ran"
            )
    if len(kept) > 1:
        draft.notes.append(
            "Later stages were written after a look at results. What the model copied or chose then, in arguments "
            "or in answer(...), stays as written."
        )
    program = "\n\n".join(textwrap.dedent(stage.source).strip() for stage in kept)
    return "\n".join([*_earlier_variables(draft, program, used), program, ""])


def _check_retries(stages: Sequence[Stage]) -> None:
    """In the join, a later stage's retry would run even where the first try works."""
    failed: set[str] = set()
    for stage in stages:
        calls = [task for _, task in walk(stage.tasks) if task["tool"] and task["digest"]]
        for task in calls:
            if task["digest"] in failed and any("keys" in call for call in task["calls"]):
                raise NotExportableError(
                    f"`{task['source']}` tries again a call that failed in an earlier program, so the file would "
                    "make that call twice"
                )
        failed.update(task["digest"] for task in calls if anything_amiss([task]))


def _has_run(task: TaskRecord) -> bool:
    return task["status"] != "deleted" and is_settled(task)


def _has_copy(template: Any) -> bool:
    """What a failed task had bound is copied into a later program's tasks, so no reference shows it."""
    if isinstance(template, dict):
        return tag_of(template) == "copy" or any(map(_has_copy, template.values()))
    return isinstance(template, list) and any(map(_has_copy, template))


def _changed_inputs(task: TaskRecord, given: dict[str, Any]) -> bool:
    """Unlike variables, such a change lasts only to the end of its own program."""
    if not (holds_variables(task) and isinstance(saved := task["result"], dict)):
        return False
    scopes = [saved, *(saved[name] for name in saved if is_group(name))]
    return any(scope.get(references.INPUTS, given) != given for scope in scopes)


def _before_repair(stage: Stage, later: Sequence[TaskRecord]) -> Stage:
    """What stands of a program that fell short: nothing if the next began again, or else what completed."""
    standing = _completed_part(stage)
    again = {task["digest"] for _, task in walk(later)}
    used = {name for task in later for name in reads(task)}
    # A repair that shares no call with it has only gone on, and relies on the checks that it passed.
    shares_a_call = any(
        task["calls"] or (task["tool"] and task["digest"] and task["digest"] in again)
        for _, task in walk(standing.tasks)
    )
    if shares_a_call and used.isdisjoint(task["id"] for task in stage.tasks):
        with contextlib.suppress(NotExportableError):
            check_calls([*stage.tasks, *later], {task["id"] for task in later})
            return Stage("", [])
    return standing


def _completed_part(stage: Stage) -> Stage:
    stopped_at = min(task["line"] for task in stage.tasks if not _has_run(task))
    statements: list[str] = []
    kept: dict[str, TaskRecord] = {}
    stale: set[str] = set()  # What the statements that are left out would have assigned.
    for statement in parse(stage.source):
        lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        tasks = [task for task in stage.tasks if task["line"] in lines]
        # Past the stop, the next program saw the results of calls, but not what computations and loops had bound.
        went_ahead = (
            not tasks or variables(filter(holds_variables, tasks)) or stale & _names(statement, ast.Load)
        )
        if all(map(_has_run, tasks)) and (lines[-1] < stopped_at or not went_ahead):
            statements.append(ast.unparse(statement))
            kept |= {task["id"]: task for task in tasks}
            stale -= _names(statement, ast.Store)
        else:
            stale |= _names(statement, ast.Store)
    return Stage("\n".join(statements), list(kept.values()))


def _names(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    return {
        node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, use)
    }


def _going_on(stage: Stage) -> Stage:
    """A stage may have reached `answer(...)` and been followed all the same. In the join, that must not end it."""
    if answer_of(stage.tasks) is None:
        return stage
    *statements, last = parse(stage.source)
    answers = [node for part in (*statements, last) for node in ast.walk(part) if _is_answer(node)]
    if not (isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and answers == [last.value]):
        raise NotExportableError("the run went on after a program had reached answer(...) in a branch")
    # Its arguments may call tools.
    values = [*last.value.args, *(keyword.value for keyword in last.value.keywords)]
    printing = ast.Expr(ast.Call(ast.Name("print"), values, []))
    return Stage("\n".join(map(ast.unparse, [*statements, printing])), stage.tasks)


def _is_answer(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called(node) == "answer"


def _earlier_variables(draft: Draft, program: str, used: set[str]) -> Iterator[str]:
    """Lines that bind what the program took from earlier turns."""
    words = {node.id for part in parse(program) for node in ast.walk(part) if isinstance(node, ast.Name)}
    evaluator = Evaluator(draft.earlier.get, {}, Limits().max_result_size)
    for name, binding in bindings(draft.earlier.values()).items():
        if name not in words or used.isdisjoint(found.name for found in references.find(binding.template)):
            continue
        value = evaluator.variables({name: binding.template})[name]
        if tag_of(value) == "definition":
            yield with_plain_texts(value["value"])
        elif binding.group is None and (tag_of(value) == "json" or from_data(to_data(value)) == value):
            yield f"{name} = inputs[{draft.add_input(name, to_data(value))!r}]"
        else:
            raise NotExportableError(f"it uses {name!r} from an earlier turn, which is not plain JSON")
