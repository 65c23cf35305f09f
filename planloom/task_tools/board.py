"""A working copy of the tasks, which answers requests one after another.

The rules for edges are the same everywhere. Who moves a status is not: on an `OwnList` the model does,
and in a `RunningPlan` only the executor does.
"""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from planloom.errors import InputError, PlanError
from planloom.execution.edits import checked_edits, edit
from planloom.session.session import Session
from planloom.state.reducers import merge_tasks
from planloom.task_tools import views
from planloom.task_tools.requests import Request, TaskCreate, TaskGet, TaskUpdate, read_request
from planloom.tasks import edges, references
from planloom.tasks.links import reads
from planloom.tasks.records import (
    UNFINISHED,
    Patch,
    TaskRecord,
    compact,
    patched,
    reopened,
    top_id,
    unblocks_dependents,
)
from planloom.tasks.spelling import suggest
from planloom.tasks.task import TaskStatus, check_move
from planloom.tasks.values import digest

Write = dict[str, Any]
"""A write to `tasks_context`."""

_MAX_STEM = 40


class Board(ABC):
    def __init__(self, tasks: Iterable[TaskRecord]) -> None:
        self.tasks = {task["id"]: task for task in tasks}

    def answer(self, request: Request) -> tuple[str, Write | None]:
        """The reply and the write. A refusal raises `PlanError`, and changes nothing."""
        if isinstance(request, TaskGet):
            return views.details(self._find(request.task_id), self.tasks), None
        if isinstance(request, TaskCreate):
            verb, patches = "Created", [self._created(request)]
        elif isinstance(request, TaskUpdate):
            verb, patches = "Updated", self._updated(request)
        else:
            return views.listing(self.tasks), None
        after = self._with(patches)
        self._check_edges(after, patches)
        write = self._accept(after, patches)
        self.tasks = after
        return f"{verb}:\n{views.line(after[patches[0]['id']], after)}", write

    def rehearse(self, name: str, args: dict[str, Any], is_held: bool) -> None:
        """Take in what a call beside this one does. One that is held for approval has done nothing yet."""
        if not is_held:
            with contextlib.suppress(InputError):
                self.answer(read_request(name, args))

    @abstractmethod
    def _start(self, request: TaskCreate) -> Patch:
        """A new task's id, and any fields that differ from the request's."""

    @abstractmethod
    def _stored(self, text: str) -> str: ...

    @abstractmethod
    def _move(self, task: TaskRecord, status: TaskStatus) -> Patch: ...

    @abstractmethod
    def _accept(self, after: views.Tasks, patches: list[Patch]) -> Write:
        """Make the last checks on a change, and give its write."""

    def _find(self, name: str) -> TaskRecord:
        if name not in self.tasks:
            live = (task["id"] for task in self.tasks.values() if task["status"] != "deleted")
            raise PlanError([f"there is no task {name!r}; {suggest(name, live, 'ids')}"])
        return self.tasks[name]

    def _live(self, name: str) -> TaskRecord:
        if (task := self._find(name))["status"] == "deleted":
            raise PlanError([f"task {name!r} was deleted; create a new task instead"])
        return task

    def _with(self, patches: list[Patch]) -> dict[str, TaskRecord]:
        return {task["id"]: task for task in merge_tasks({"tasks": self.tasks.values()}, [patches])["tasks"]}

    def _created(self, request: TaskCreate) -> Patch:
        fields = {
            "subject": self._stored(request.subject),
            "description": self._stored(request.description),
            "metadata": request.metadata or {},
            "blocked_by": [self._live(name)["id"] for name in request.blocked_by or ()],
            "owner": request.owner or None,
        }
        return compact(fields | self._start(request))

    def _updated(self, request: TaskUpdate) -> list[Patch]:
        task = self._live(request.task_id)
        if all(value in (None, [], {}) for key, value in request if key != "task_id"):
            raise PlanError(["give something to change, such as status or add_blocked_by"])
        own: Patch = {"id": task["id"]}
        for key, text in (("subject", request.subject), ("description", request.description)):
            if text is not None:
                own[key] = self._stored(text)
        if "description" in own and task["status"] not in UNFINISHED:
            own["status"] = task["status"]  # Without one, a write that restates a task reads as new work.
        if request.owner is not None:
            own["owner"] = request.owner or None
        if notes := request.metadata:
            merged = task["metadata"] | notes
            own["metadata"] = {
                key: value for key, value in merged.items() if notes.get(key, True) is not None
            }
        waits = self._waits(patched(task, own), request)
        if task["id"] in waits:
            own["blocked_by"] = waits.pop(task["id"])
        if request.status is not None:
            own |= self._move(patched(task, own), request.status)
        return [own, *({"id": name, "blocked_by": blockers} for name, blockers in waits.items())]

    def _waits(self, task: TaskRecord, request: TaskUpdate) -> dict[str, list[str]]:
        """The new `blocked_by` of each task whose edges the request changes."""

        def pairs(blockers: list[str] | None, blocked: list[str] | None) -> list[tuple[str, str]]:
            inward = [(name, task["id"]) for name in blockers or ()]
            return list(dict.fromkeys(inward + [(task["id"], name) for name in blocked or ()]))

        waits: dict[str, list[str]] = {}
        for blocker, name in pairs(request.remove_blocked_by, request.remove_blocks):
            waiting = task if name == task["id"] else self._live(name)
            if blocker not in waits.setdefault(name, list(waiting["blocked_by"])):
                hint = suggest(blocker, waiting["blocked_by"], "tasks that it waits for")
                raise PlanError([f"task {name!r} does not wait for {blocker!r}; {hint}"])
            if blocker in reads(waiting):
                raise PlanError([f"task {name!r} refers to ${{{blocker}}}, so it has to wait for it"])
            waits[name].remove(blocker)
        for blocker, name in pairs(request.add_blocked_by, request.add_blocks):
            if self._live(blocker)["id"] not in waits.setdefault(name, list(self._live(name)["blocked_by"])):
                waits[name].append(blocker)
        return waits

    def _check_edges(self, after: views.Tasks, patches: list[Patch]) -> None:
        # A cycle that was there before must not stop the changes that would mend it.
        graph = edges.graph_of(after.values())
        live = {name: blockers for name, blockers in graph.items() if after[name]["status"] != "deleted"}
        for name in (patch["id"] for patch in patches):
            for blocker in self._new_blockers(after[name]):
                if cycle := _way(live, name, blocker):
                    drawn = edges.describe_cycle([*cycle, name])
                    raise PlanError([f"that would make a {drawn}; remove one of its other edges first"])

    def _new_blockers(self, task: TaskRecord) -> list[str]:
        before = self.tasks[task["id"]]["blocked_by"] if task["id"] in self.tasks else []
        return [name for name in task["blocked_by"] if name not in before]


def _way(graph: edges.Graph, first: str, last: str) -> list[str]:
    """A chain of tasks from `first` to `last`, each waiting for the one before, or nothing."""
    leads_to: dict[str, str | None] = {last: None}
    queue = [last]
    for name in queue:
        for blocker in graph.get(name, ()):
            if blocker not in leads_to:
                leads_to[blocker] = name
                queue.append(blocker)
    way = [first] if first in leads_to else []
    while way and (following := leads_to[way[-1]]) is not None:
        way.append(following)
    return way


class OwnList(Board):
    """The list of an agent that does each task itself, and says when it has."""

    def _start(self, request: TaskCreate) -> Patch:
        if request.tool or request.args:
            raise PlanError(["nothing runs the tasks on this list but you; leave out tool and args"])
        numbers = (int(name) for name in self.tasks if name.isdecimal() and len(name) < 10)
        return {"id": str(max(numbers, default=0) + 1)}

    def _stored(self, text: str) -> str:
        escaped: str = references.escape(text)  # There are no results to refer to, so ${HOME} is only text.
        return escaped

    def _move(self, task: TaskRecord, status: TaskStatus) -> Patch:
        if status == task["status"]:
            return {}
        # Models often report a short task only once it has ended, which is two legal moves in one call.
        if not (task["status"] == "pending" and status in ("completed", "failed")):
            check_move(task["id"], task["status"], status)
        if status in ("in_progress", "completed") and (blockers := views.open_blockers(task, self.tasks)):
            named = ", ".join(f"{name!r} ({self.tasks[name]['status']})" for name in blockers)
            raise PlanError(
                [f"task {task['id']!r} waits for {named}; complete that first, or use remove_blocked_by"]
            )
        return reopened(task) if status == "pending" else {"status": status}

    def _accept(self, after: views.Tasks, patches: list[Patch]) -> Write:
        for task in (after[patch["id"]] for patch in patches):
            late = set(self._new_blockers(task)) & set(views.open_blockers(task, after))
            if late and task["status"] == "completed":
                raise PlanError(
                    [f"task {task['id']!r} is completed; set it to pending before it waits for {min(late)!r}"]
                )
        return {"tasks": patches}


class RunningPlan(Board):
    """The plan around the task at `path`. A change is checked now, as the executor will check it later."""

    def __init__(self, tasks: Iterable[TaskRecord], session: Session, path: str) -> None:
        super().__init__(tasks)
        self._session, self._path = session, path
        self._running = top_id(path)
        self.tasks[self._running] = patched(self.tasks[self._running], {"status": "in_progress"})
        # Any other task may be running at this moment, or may have ended unseen.
        self._held = edges.downstream(edges.graph_of(self.tasks.values()), [self._running]) - {self._running}
        self._taken: set[str] = set()

    def rehearse(self, name: str, args: dict[str, Any], is_held: bool) -> None:
        """A `TaskCreate` keeps its id even if it is held or faulty, since a person may yet approve or mend it."""
        taken = self._next_id()
        super().rehearse(name, args, is_held)
        if name == TaskCreate.__name__:
            self._taken.add(taken)

    def _next_id(self) -> str:
        # Parallel steps do not see each other's tasks, so each numbers its own.
        stem = self._path.replace("/", "~") if len(self._path) <= _MAX_STEM else digest(self._path)[:12]
        names = (f"{stem}-{number}" for number in itertools.count(1))
        return next(name for name in names if name not in self.tasks and name not in self._taken)

    def _start(self, request: TaskCreate) -> Patch:
        blockers = [self._running, *(self._live(name)["id"] for name in request.blocked_by or ())]
        return {
            "id": self._next_id(),
            "blocked_by": list(dict.fromkeys(blockers)),
            "tool": request.tool or None,
            "args": request.args if request.tool else request.args or None,
        }

    def _stored(self, text: str) -> str:
        return text

    def _move(self, task: TaskRecord, status: TaskStatus) -> Patch:
        if status == task["status"]:
            return {}
        if status != "deleted":
            how = "reply with its result" if task["id"] == self._running else "it runs when its turn comes"
            raise PlanError(
                [f"task {task['id']!r} cannot be marked {status}: only running it does that; {how}"]
            )
        return {"status": status}

    def _accept(self, after: views.Tasks, patches: list[Patch]) -> Write:
        for patch in patches:
            name = patch["id"]
            if name in self.tasks and name not in self._held and patch.keys() - {"id", "metadata"}:
                raise PlanError(
                    [
                        f"task {name!r} may have started; you can change only tasks that wait for {self._running!r}"
                    ]
                )
            for blocker in (after[other] for other in self._new_blockers(after[name])):
                if blocker["status"] in ("failed", "skipped") and not unblocks_dependents(blocker):
                    raise PlanError([f"task {blocker['id']!r} is {blocker['status']}; do without it"])
        write = edit(self.tasks, patches)
        checked_edits(self._session, self.tasks, [write])
        self._held |= after.keys() - self.tasks.keys()
        return write
