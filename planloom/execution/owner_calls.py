"""Remembers an owner's calls that have side effects, so that a later plan does not have them made again."""

import contextlib
import functools
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp

from planloom.calls.reading import UnusableResultError
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.known_calls import SHOWN, call_key, described
from planloom.execution.namesakes import Namesakes
from planloom.execution.outcome import failed
from planloom.execution.owner_notes import OwnerNotes
from planloom.plans.earlier_calls import CallRecord, EarlierCalls, Wanted, merged, plan_of
from planloom.tasks.records import top_id
from planloom.tasks.values import digest, shorten


class OwnTool(NamedTuple):
    """An owner's tool that is known to have side effects."""

    tool: BaseTool
    received: Callable[[dict[str, Any]], dict[str, Any]]
    """Gives a call's arguments as the tool will see them."""


def own_tool(tool: PreparedTool) -> OwnTool | None:
    return OwnTool(tool.tool, tool.arguments.identity) if tool.side_effects else None


class Try(NamedTuple):
    """Both digests are among the `keys` of each call that the try has made or been given."""

    wrapper: str
    mark: str


_TRIES: ContextVar[tuple[tuple["OwnerCalls", Try], ...]] = ContextVar("planloom_owners_tries", default=())


def failure(error: BaseException | str) -> CallRecord:
    """The keys of an entry that say how its call failed."""
    return {"status": "failed", "error": shorten(failed(error)["patch"]["error"], SHOWN)}


class OwnerCalls:
    """The calls of one attempt at an owner's task. `earlier` is `None` under a turn's first plan.

    `before` are the calls of the attempts before this one. An owner that cannot resume has forgotten them all.
    """

    def __init__(
        self,
        batch: Batch,
        path: str,
        owner: str,
        earlier: EarlierCalls | None,
        before: Sequence[CallRecord],
        can_resume: bool,
    ) -> None:
        self.batch, self.path, self.owner, self.earlier = batch, path, owner, earlier
        self.top = batch.scope.records[top_id(path)]
        self.notes = OwnerNotes(batch, path)
        self.made: list[dict[str, Any]] = []
        """Each call's `site`, and its `entry` for the task's `calls`."""
        self.described: list[CallRecord] = []
        """The entries that no other call is given: of calls that failed without acting, and of the owner's own code."""
        self.actions: list[str] = []
        """The actions of roles that have started to run code. LangChain's callbacks do not see them."""
        self._before, self._lock = before, threading.Lock()
        self._forgotten = [] if can_resume else merged(before)
        self._can_resume = can_resume
        self._begun: Counter[str] = Counter()
        self._taken: set[tuple[str, str]] = set()

    def take(self, key: str, site: str) -> CallRecord | None:
        """Each completed call is given to one call of this attempt."""
        with self._lock:
            for entry in self._forgotten:
                if key in entry["keys"]:
                    self._forgotten.remove(entry)
                    return entry
            if (same := self._take_from_another_try(key)) is not None:
                return same
        wanted = Wanted(key, site, self.top, (), is_written=False, has_side_effects=True)
        return None if self.earlier is None else self.earlier.take(wanted)

    def _take_from_another_try(self, key: str) -> CallRecord | None:
        tries = self.tries()
        for one in reversed(tries):
            entries = [*(self._before if self._can_resume else ()), *(made["entry"] for made in self.made)]
            own = {entry["id"] for entry in entries if one.mark in entry["keys"]}
            own |= {taken for mark, taken in self._taken if mark == one.mark}
            for entry in entries:
                if key in entry["keys"] and one.wrapper in entry["keys"] and entry["id"] not in own:
                    self._taken.update((each.mark, entry["id"]) for each in tries)
                    return entry
        return None

    def tries(self) -> list[Try]:
        """Those that the running call lies in, outermost first."""
        return [one for level, one in _TRIES.get() if level is self]

    @contextlib.contextmanager
    def one_try(self, place: str) -> Iterator[None]:
        """A try of the owner's own retry or fallbacks, at `place`. It knows nothing of the other tries' calls.

        That holds for later tries too, since a resume begins again with the first.
        """
        wrapper = digest(self.batch.key, self.path, place, [one.mark for one in self.tries()])
        with self._lock:
            self._begun[wrapper] += 1
            one = Try(wrapper, digest(wrapper, self._begun[wrapper]))
        token = _TRIES.set((*_TRIES.get(), (self, one)))
        try:
            yield
        finally:
            _TRIES.reset(token)

    def describe(self, place: str, name: str, args: dict[str, Any], ending: CallRecord) -> None:
        """Without this, any later call could pass for having done what the owner could not."""
        entry = {"id": digest(self.batch.key, f"{self.path}#{place}")[:12], "plan": plan_of(self.top)}
        self.described.append(entry := entry | described(name, args) | ending)
        self.notes.add("failed_calls", entry)

    def break_off(self) -> None:
        """An error ends the attempt, so the owner may not have saved a call. Each is now known by its site too."""
        for made in self.made:
            made["entry"]["keys"].append(digest(made["entry"]["keys"][0], made["site"]))

    def unsaved(self, key: str, site: str) -> CallRecord | None:
        """What this very call gave in an attempt that broke off."""
        at_site = digest(key, site)
        return next((entry for entry in self._before if at_site in entry["keys"]), None)

    def key(self, name: str, args: dict[str, Any], own: OwnTool | None, callers: Sequence[str]) -> str | None:
        if (tool := self.batch.settings.tools.get(name)) is not None:
            return call_key(self.batch, name, args) if tool.side_effects or own else None
        if own is None:
            return None
        return digest(name, own.received(args), self._namesakes.identity(own.tool, callers))

    @functools.cached_property
    def _namesakes(self) -> Namesakes:
        return Namesakes(self.batch.settings.agents)


class OwnersCall:
    """One call by an owner, as each agent above it knows it. `place` stays the same when the owner resumes."""

    def __init__(
        self,
        levels: Sequence[OwnerCalls],
        name: str,
        args: dict[str, Any],
        place: str,
        own: OwnTool | None,
    ) -> None:
        self._name, self._args, self._place, self._own = name, args, place, own
        self._callers = {level: [one.owner for one in levels[at:]] for at, level in enumerate(levels)}
        self._keys = {level: key for level in levels if (key := self._key(level, args))}

    def _key(self, level: OwnerCalls, args: dict[str, Any]) -> str | None:
        return level.key(self._name, args, self._own, self._callers[level])

    def take_earlier(self) -> CallRecord | None:
        """The completed call that this one is the same as, if there is one."""
        return self._take(OwnerCalls.take)

    def take_unsaved(self) -> CallRecord | None:
        """This very call, if it had completed when an error beside it ended its node."""
        return self._take(OwnerCalls.unsaved)

    def _take(self, find: Callable[[OwnerCalls, str, str], CallRecord | None]) -> CallRecord | None:
        for level, key in self._keys.items():
            if (same := find(level, key, self._site(level))) is not None:
                self._note(same, same.get("edited_args"))
                return same
        return None

    @property
    def is_remembered(self) -> bool:
        return bool(self._keys)

    def completed(
        self, returned: Returned, edited_args: dict[str, Any] | None, updates: Sequence[Any] = ()
    ) -> None:
        start: CallRecord = {"id": uuid.uuid4().hex[:12], "result": returned.value}
        if updates:
            start["updates"] = list(updates)
        if returned.text is not None:
            start["text"] = returned.text
        if returned.content:
            start["content"] = returned.content
        self._note(start, edited_args)

    def failed_after_acting(self, error: str, edited_args: dict[str, Any] | None) -> None:
        self._note({"id": uuid.uuid4().hex[:12], "result": None, "error": error, "unfit": True}, edited_args)

    def failed(self, error: BaseException | str, edited_args: dict[str, Any] | None) -> None:
        args = self._args if edited_args is None else edited_args
        for level in self._keys:
            level.describe(self._place, self._name, args, failure(error))

    @contextlib.contextmanager
    def noting_a_failure(self, edited_args: dict[str, Any] | None) -> Iterator[None]:
        try:
            yield
        except UnusableResultError as error:
            self.failed_after_acting(failure(error)["error"], edited_args)
            raise
        except Exception as error:
            if not isinstance(error, GraphBubbleUp):
                self.failed(error, edited_args)
            raise

    def _site(self, level: OwnerCalls) -> str:
        return f"{level.path}#{self._place}"

    def _note(self, start: CallRecord, edited_args: dict[str, Any] | None) -> None:
        args = self._args if edited_args is None else edited_args
        for level, key in self._keys.items():
            marks = [mark for one in level.tries() for mark in one]
            entry = start | {
                "plan": plan_of(level.top),
                "keys": list(dict.fromkeys([key, self._key(level, args), *marks])),
                **described(self._name, args),
                "status": "failed" if "error" in start else "completed",
            }
            edit = {} if edited_args is None else {"edited_args": edited_args}
            level.made.append(made := {"site": self._site(level), "entry": entry | edit})
            level.notes.add("owner_calls", made)
