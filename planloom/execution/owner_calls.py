"""Remembers an owner's calls that have side effects, so that a later plan does not have them made again."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp

from planloom.execution.batch import Batch
from planloom.execution.known_calls import call_key, short_args
from planloom.execution.namesakes import rank_among_namesakes
from planloom.plans.earlier_calls import CallRecord, EarlierCalls, Wanted, merged, plan_of
from planloom.tasks.records import top_id
from planloom.tasks.values import digest


class OwnTool(NamedTuple):
    """An owner's tool that is known to have side effects."""

    tool: BaseTool
    received: Callable[[dict[str, Any]], dict[str, Any]]
    """Gives a call's arguments as the tool will see them."""


class OwnerCalls:
    """The calls of one attempt at an owner's task. `earlier` is `None` under a turn's first plan.

    `before` are the calls of the attempts before this one. An owner that cannot resume has forgotten them all.
    """

    def __init__(
        self,
        batch: Batch,
        path: str,
        earlier: EarlierCalls | None,
        before: Sequence[CallRecord],
        can_resume: bool,
    ) -> None:
        self.batch, self.path, self.earlier = batch, path, earlier
        self.top = batch.scope.records[top_id(path)]
        self.made: list[dict[str, Any]] = []
        """Each call's `site`, and its `entry` for the task's `calls`."""
        self._before, self._lock = before, threading.Lock()
        self._forgotten = [] if can_resume else merged(before)

    def take(self, key: str, site: str) -> CallRecord | None:
        """Each completed call is given to one call of this attempt."""
        with self._lock:
            for entry in self._forgotten:
                if key in entry["keys"]:
                    self._forgotten.remove(entry)
                    return entry
        wanted = Wanted(key, site, self.top, (), is_written=False, has_side_effects=True)
        return None if self.earlier is None else self.earlier.take(wanted)

    @contextlib.contextmanager
    def one_try(self, *, is_whole_owner: bool) -> Iterator[None]:
        """After an error, the owner's own retry or fallback starts afresh, and knows nothing of this try's calls."""
        first = len(self.made)
        try:
            yield
        except Exception as error:
            if not isinstance(error, GraphBubbleUp):
                before = self._before if is_whole_owner else ()  # The try may have begun before a pause.
                since = [made["entry"] for made in self.made[first:]]
                with self._lock:
                    self._forgotten = merged(self._forgotten, before, since)
            raise

    def break_off(self) -> None:
        """An error ends the attempt, so the owner may not have saved a call. Each is now known by its site too."""
        for made in self.made:
            made["entry"]["keys"].append(digest(made["entry"]["keys"][0], made["site"]))

    def unsaved(self, key: str, site: str) -> CallRecord | None:
        """What this very call gave in an attempt that broke off."""
        at_site = digest(key, site)
        return next((entry for entry in self._before if at_site in entry["keys"]), None)

    def key(self, name: str, args: dict[str, Any], own: OwnTool | None) -> str | None:
        settings = self.batch.settings
        if (tool := settings.tools.get(name)) is not None:
            return call_key(self.batch, name, args) if tool.side_effects or own else None
        if own is None:
            return None
        return digest(name, own.received(args), rank_among_namesakes(own.tool, settings.agents))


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
        self._keys = {level: key for level in levels if (key := level.key(name, args, own))}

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

    def completed(self, result: Any, edited_args: dict[str, Any] | None, text: str | None = None) -> None:
        shown = {} if text is None else {"text": text}
        self._note({"id": uuid.uuid4().hex[:12], "result": result} | shown, edited_args)

    def failed_after_acting(self, error: str, edited_args: dict[str, Any] | None) -> None:
        self._note({"id": uuid.uuid4().hex[:12], "result": None, "error": error, "unfit": True}, edited_args)

    def _site(self, level: OwnerCalls) -> str:
        return f"{level.path}#{self._place}"

    def _note(self, start: CallRecord, edited_args: dict[str, Any] | None) -> None:
        args = self._args if edited_args is None else edited_args
        for level, key in self._keys.items():
            entry = start | {
                "plan": plan_of(level.top),
                "keys": list(dict.fromkeys([key, level.key(self._name, args, self._own)])),
                "tool": self._name,
                "args": short_args(args),
                "status": "failed" if "error" in start else "completed",
            }
            edit = {} if edited_args is None else {"edited_args": edited_args}
            level.made.append({"site": self._site(level), "entry": entry | edit})
