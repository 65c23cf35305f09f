"""`Kind`: what the checks and the executor need from each kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.scope import InScope, Scope
from planloom.plans.checks import FieldFault, Rules
from planloom.programs.templates import Evaluator
from planloom.tasks import references, schemas
from planloom.tasks.conditions import holds
from planloom.tasks.links import inputs_read, reads
from planloom.tasks.records import Patch, TaskRecord, work_digest
from planloom.tasks.spelling import suggest
from planloom.tasks.values import digest


class Kind(ABC):
    """A kind must have `run`. The other methods have defaults that suit most."""

    @abstractmethod
    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        """Do the task, whose dependencies have ended. Raising `InputError` fails it with that message.

        Wait only through `batch.driver`, so that one implementation serves `invoke` and `ainvoke`.
        """

    def faults(self, task: Patch, rules: Rules) -> Iterable[FieldFault]:
        """What is wrong with the task as a plan wrote it. Fields that hold their defaults are absent."""
        return ()

    def fingerprint(self, batch: Batch, scope: Scope, task: TaskRecord) -> str:
        """A digest of the work and of all that goes into it. A saved outcome is reused only for the same one."""
        if task["line"] is not None:  # A statement sees only what it reads, whatever else it waits for.
            task, context = task | {"blocked_by": []}, []
        else:
            context = list(scope.context_of(task).values())
        names = reads(task)
        stamps = [
            (source["digest"], source["status"], batch.digest_of(source["result"]))
            for source in (*map(scope.find, names), *context)
            if source
        ]
        if batch.turn.is_of_first_release:  # Its digests count every input.
            inputs = batch.inputs_digest
        else:
            inputs = digest(
                inputs_read(task, scope.bound[references.INPUTS]) if references.INPUTS in names else {}
            )
        return digest(work_digest(task), stamps, scope.bound.get(references.ITEM), inputs)

    def is_taken(self, scope: Scope, task: TaskRecord) -> bool:
        """Whether the task's `when` lets it run."""
        if (when := task["when"]) is None:
            return True
        return holds(
            scope.resolve(when.get("value")), when.get("op", "=="), scope.resolve(when.get("to", True))
        )

    def parts(self, batch: Batch, scope: Scope, task: TaskRecord) -> Iterable[InScope]:
        """The parts that `run` would go on from, in order, if a revision can hand it any."""
        return ()

    def output_faults(self, task: TaskRecord, result: Any) -> list[str]:
        """How the result misses the task's `output` schema."""
        return [] if task["output"] is None else schemas.value_faults(task["output"], result)


def evaluator(batch: Batch, scope: Scope) -> Evaluator:
    """What gives the references in a program's task their values."""
    return Evaluator(scope.find, scope.bound, batch.settings.limits.max_result_size)


def description_faults(task: Patch, rules: Rules, *, needs_model: bool) -> Iterator[FieldFault]:
    """The faults of a task that is given in words, for a model or an owner to carry out."""
    owner = task.get("owner")
    if not rules.was_read_whole:
        return
    if task.get("args"):
        yield "args", "has 'args' but no 'tool'"
    elif not (task.get("subject") or task.get("description")):
        yield "id", "has nothing to do; give it a tool, a description or subtasks"
    elif owner and rules.owners and owner not in rules.owners:
        yield "owner", f"unknown owner {owner!r}; {suggest(owner, rules.owners, 'owners')}"
    elif needs_model and not rules.has_model:
        yield "id", "has no tool, so it needs a model, and there is none"
