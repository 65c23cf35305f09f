"""What the tasks of one batch share."""

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any

from planloom.adapter import run_config
from planloom.adapter.watched_saver import Saves
from planloom.errors import InputError
from planloom.execution.idempotency import IdempotencyKeys
from planloom.execution.outcome import Outcome
from planloom.execution.pieces import Ending, Pieces
from planloom.execution.recovery import Recovery
from planloom.execution.saved import task_of, work_label
from planloom.execution.scope import InScope, Scope
from planloom.execution.stopping import StopFlag
from planloom.runtime.driver import Future, Work
from planloom.runtime.slots import Slots
from planloom.session.session import Session
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.state.reducers import merge_tasks
from planloom.tasks import references
from planloom.tasks.origin import origin
from planloom.tasks.records import TaskRecord, label, named, walk, work_digest
from planloom.tasks.values import digest, shorten

# How many tasks may have started beyond those that can hold a slot, so that a free slot is taken at once.
_STARTED_AHEAD = 64


class Batch:
    def __init__(self, session: Session, perform: "Perform", standing: "Standing") -> None:
        self._perform, self._standing = perform, standing
        self.session = session
        self.settings = session.settings
        self.driver = session.driver
        self.turn = session.turn
        self.key = self.turn.batch_key
        is_saved = session.checkpoints is not None and not run_config.saves_only_at_exit(session.config)
        self.saves = Saves() if is_saved else None
        self.stop = StopFlag(session.runtime, self.saves)
        self.idempotency_keys = IdempotencyKeys(session)
        self.pieces = Pieces(
            self._label,
            self.idempotency_keys.note,
            self.driver,
            self.stop,
            self.saves,
            self.settings.max_concurrency,
        )
        inputs = session.state.get("inputs") or {}
        self.inputs_digest = digest(inputs)
        self.scope = Scope(
            {task["id"]: task for task in all_tasks(session.state)}, {references.INPUTS: inputs}
        )
        self.recovery = Recovery(session)
        self.tools = self.settings.usable_tools(self.turn.lock)
        self.refused = self.turn.approvals.refused_digests
        self._slots = Slots(self.settings.max_concurrency)
        self._places = {
            tool: Slots(self.settings.max_concurrency + _STARTED_AHEAD)
            for tool in (None, *self.settings.tool_slots)
        }
        self._task_count: int | None = None
        self._call_locks: dict[str, Slots] = {}
        self.paused_calls: set[str] = set()
        """The digests of the `at_most_once` calls that have paused since this batch last started or resumed."""
        self._digests: dict[int, tuple[Any, str]] = {}
        self._work_labels: dict[str, str] = {}
        self._lock = threading.Lock()

    async def perform(self, scope: Scope, task: TaskRecord) -> Outcome:
        """Do one task of any kind. A task made of tasks calls this for its parts."""
        outcome = await self._perform(self, scope, task)
        self.recovery.note_run(scope.path(task), outcome)
        return outcome

    def standing(self, tasks: Iterable[InScope]) -> Iterator[InScope]:
        """Those of the tasks, or of their parts at any depth, that are done and that `perform` is sure not to run.

        Give each after those that it waits for, in a scope that nothing runs in: the others are marked there.
        """
        return self._standing(self, tasks)

    async def spawn(
        self, key: str, title: str, work: Work[Outcome], position: int | None = None
    ) -> Future[Outcome]:
        """Start work whose outcome is saved on its own, under `key`. The future resolves once it is saved.

        A resume knows the work by its key and its `position`, which by default is its parent's next. So give a
        position wherever the order could depend on timing or on an option.
        """
        if position is None:
            [position] = self.pieces.take_positions(1)
        future: concurrent.futures.Future[Outcome] = concurrent.futures.Future()

        def resolve(ending: Ending) -> None:
            future.set_exception(ending) if isinstance(ending, BaseException) else future.set_result(ending)

        self.pieces.start(position, key, title, work, resolve)
        return future

    @contextlib.asynccontextmanager
    async def slot(self, priority: int, tool: str | None = None) -> AsyncIterator[None]:
        """Hold one of `max_concurrency` slots. Only a call holds one: waiting tasks and parents do not."""
        self.pieces.forget_call()
        held: list[Slots] = []
        try:
            for slots in (self.settings.tool_slots.get(tool or ""), self._slots):
                if slots is not None:
                    await slots.acquire(self.driver, priority)
                    held.append(slots)
            await self.pieces.begin_call(priority)
            self.stop.check()
            yield
        finally:
            while held:
                held.pop().release()

    def places_for(self, task: TaskRecord) -> Slots:
        """The places among which a task starts. Those that queue for a capped tool keep no other task out."""
        capped = self.settings.tool_slots
        tools = named([task], "tool", "tools") if capped else ()
        return self._places[next((tool for tool in tools if tool in capped), None)]

    def digest_of(self, result: Any) -> str:
        """Fingerprint a result once, however many items draw on it."""
        if id(result) not in self._digests:
            self._digests[id(result)] = (result, digest(result))  # Held, so that its id is not reused.
        return self._digests[id(result)][1]

    def work_of(self, name: str) -> str:
        return work_digest(self.scope.find(name) or {"id": name})

    def _label(self, key: str) -> Outcome:
        if (name := task_of(key)) not in self._work_labels:  # Once for a task, however many parts it has.
            self._work_labels[name] = work_label(self.scope.find(name) or {"id": name})
        return Outcome(batch=self.key, key=key, work=self._work_labels[name])

    def lock_for(self, call_digest: str) -> Slots:
        with self._lock:
            return self._call_locks.setdefault(call_digest, Slots(1))

    def make_room(self, count: int) -> None:
        """Count tasks that appear at run time against `max_tasks`."""
        with self._lock:
            if self._task_count is None:
                self._task_count = sum(1 for _ in walk(current_tasks(self.session.state)))
            if self._task_count + count > (limit := self.settings.limits.max_tasks):
                raise InputError(f"{count:,} more tasks would pass max_tasks={limit:,}")
            self._task_count += max(count, 0)

    def live_state(
        self, updates: Sequence[dict[str, Any]] = (), messages: Sequence[Any] = ()
    ) -> dict[str, Any]:
        """The state as a tool sees it, with this batch's results so far."""
        journal = self.session.journal.fork()
        app = {key: value for key, value in journal.values.items() if key in journal.app.keys}
        state: dict[str, Any] = {**self.session.state, **app}
        tasks = {**state.get("tasks_context", {}), "tasks": list(self.scope.records.values())}
        state["tasks_context"] = merge_tasks(tasks, updates) if updates else tasks
        state["messages"] = [*journal.messages, *messages]
        return state

    def started(self, path: str, task: TaskRecord) -> float:
        self.report(path, task, {"status": "in_progress"})
        return time.time()

    def report(self, path: str, task: TaskRecord, patch: dict[str, Any]) -> None:
        shown = {
            key: patch[key]
            for key in ("status", "error", "cause", "started_at", "finished_at", "usage")
            if key in patch
        }
        self.session.emit(
            "task", id=path, subject=shorten(label(task), 200), tool=task["tool"], **origin(task), **shown
        )


Perform = Callable[[Batch, Scope, TaskRecord], Coroutine[Any, Any, Outcome]]
Standing = Callable[[Batch, Iterable[InScope]], Iterator[InScope]]
