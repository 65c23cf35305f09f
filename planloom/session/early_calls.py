"""Starts a program's first look-ups while the model is still writing it. The executor then takes their results.

Only a tool that is known to have no side effects starts early, so a plan that turns out faulty has harmed
nothing. The results serve one invocation alone: after a crash or a breakpoint, where the plan may have been
edited, the executor simply makes the calls.
"""

import contextvars
import functools
import threading
import time
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NoReturn

from langchain_core.runnables import ensure_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from planloom.adapter.run_config import as_current, invocation_of, unsaved
from planloom.adapter.stream_readers import has_readers
from planloom.calls.effects import POWERS
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.errors import PlanloomError
from planloom.programs.early import leading_calls
from planloom.runtime.background import in_background
from planloom.runtime.driver import Driver, Future
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.tasks.values import digest

# A run that is held between its plan and its tasks, as by a slow reader, must not go on with old results.
_FRESH_SECONDS = 30.0
_NEEDS_ITS_TASK = "this call needs its task, and cannot start before it"


@dataclass
class _Started:
    invocation: weakref.ref[Any]
    calls: dict[str, Future[Returned]] = field(default_factory=dict)
    last_heard: float = field(default_factory=time.monotonic)

    def is_stale(self) -> bool:
        return time.monotonic() - self.last_heard > _FRESH_SECONDS


GUARDED_ABOVE: contextvars.ContextVar[Collection[str]] = contextvars.ContextVar(
    "planloom_guarded", default=()
)
"""Inside an owner, the names of the tools on whose calls an agent above has a say."""
_by_turn: dict[str | None, _Started] = {}
_lock = threading.Lock()
_REFUSE: contextvars.ContextVar[Callable[[], NoReturn]] = contextvars.ContextVar("planloom_early_refusal")


def leave_to_its_task() -> None:
    """Give up the running call if it started early, even if its tool catches the error."""
    if refuse := _REFUSE.get(None):
        refuse()


def _may_start_early(settings: Settings, tool: PreparedTool) -> bool:
    """Whether nothing but its arguments decides the call: no person, lock, hook, cap or budget has a say."""
    return tool.side_effects is False and not (
        settings.approve_plan
        or settings.locked
        or settings.limits.max_tool_calls is not None
        or settings.middleware.has("wrap_tool_call")
        or (settings.like_create_agent and settings.middleware.has_model_hooks)
        or settings.app.keys
        or tool.name in GUARDED_ABOVE.get()
        or tool.name in (*settings.interrupt_on, *settings.at_most_once, *settings.tool_slots)
    )


def is_possible(session: Session) -> bool:
    settings = session.settings
    # An early call is made before the front end could be told of it.
    if settings.tool_messages and has_readers(session.config):
        return False
    if session.turn.approvals.has_any:  # A decision holds even where this agent guards nothing.
        return False
    if session.turn.id is None or invocation_of(session.config) is None:
        return False
    return any(_may_start_early(settings, tool) for tool in settings.tools.values())


def _leading(settings: Settings, source: str) -> dict[str, tuple[PreparedTool, dict[str, Any]]]:
    found = {}
    for name, args in leading_calls(source, settings.tools, settings.agents.keys())[
        : settings.max_concurrency
    ]:
        if not _may_start_early(settings, settings.tools[name]):
            break
        found[digest(name, args)] = settings.tools[name], args
    return found


def start(session: Session, source_so_far: str, context: contextvars.Context) -> None:
    """Start the calls at the head of the program that have not been started yet."""
    leading = _leading(session.settings, source_so_far)
    with _lock:
        for turn_id in [key for key, old in _by_turn.items() if key != session.turn.id and old.is_stale()]:
            del _by_turn[turn_id]
        started = _by_turn.setdefault(session.turn.id, _Started(weakref.ref(invocation_of(session.config))))
        started.last_heard = time.monotonic()
    for key, (tool, args) in leading.items():
        if key not in started.calls:
            work = functools.partial(_call, session, tool, args)
            started.calls[key] = in_background(session.driver, work, context)


async def _call(session: Session, tool: PreparedTool, args: dict[str, Any]) -> Returned:
    refusals: list[PlanloomError] = []

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        refusals.append(PlanloomError(_NEEDS_ITS_TASK))
        raise refusals[-1]

    _REFUSE.set(refuse)
    POWERS.set(session.settings.tool_powers)
    config = unsaved(ensure_config(), refuse)
    config["tags"] = [*config["tags"], TAG_NOSTREAM]
    # An agent inside a tool has inherited the key of that tool's call.
    config["metadata"] = {**config["metadata"], "idempotency_key": None}
    try:
        with as_current(config):  # A generator does its work after the tool has returned.
            return await tool.call(
                session.driver,
                args,
                refuse,
                config,
                session.seconds_for(tool.name),
                session.settings.limits.max_result_size,
            )
    except SystemExit:  # From a background task, it would end the caller's event loop.
        refuse()
    finally:
        if refusals:  # The tool may have caught it, and then gave a fallback or an error of its own.
            raise refusals[0]


def keep_for(session: Session, program: str | None) -> None:
    """Drop every started call that `program` does not begin with. They were made, so they count as used."""
    if (started := _by_turn.get(session.turn.id)) is None:
        return
    is_current = started.invocation() is invocation_of(session.config) and not started.is_stale()
    wanted = _leading(session.settings, f"{program}\n") if program and is_current else {}
    for key in started.calls.keys() - wanted.keys():
        started.calls.pop(key).cancel()
        session.meter.add({"tool_calls": 1})
    started.last_heard = time.monotonic()
    if not started.calls:
        with _lock:
            _by_turn.pop(session.turn.id, None)


async def take(driver: Driver, turn_id: str | None, tool: str, args: dict[str, Any]) -> Returned | None:
    """The result of this call, or its error, if it started early. With `None`, the caller makes the call."""
    started = _by_turn.get(turn_id)
    future = started.calls.pop(digest(tool, args), None) if started else None
    if future is None:
        return None
    try:
        return await driver.wait(future)
    except (GraphBubbleUp, PlanloomError):  # It wanted what only a running task has, such as `interrupt()`.
        return None
