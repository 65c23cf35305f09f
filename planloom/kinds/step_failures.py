"""A model step's calls that failed, among them those that never reached a tool."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.known_calls import SHOWN, described
from planloom.execution.outcome import Outcome
from planloom.plans.earlier_calls import CallRecord, is_same_call, plan_of
from planloom.tasks.records import top_id
from planloom.tasks.values import as_text, digest, shorten, to_json


class StepFailures:
    """A replay of the step finds them again, so nothing here is saved before the step ends."""

    def __init__(self, batch: Batch, path: str, tools: Mapping[str, PreparedTool]) -> None:
        self._batch, self._path, self._tools = batch, path, tools
        self.errors: list[str] = []
        """The last one says the most."""
        self.unmade: dict[str, list[CallRecord]] = {}
        """By the key of a reply, entries for its calls that never reached a tool."""
        self._slips: dict[str, dict[str, Any]] = {}
        """By id, the arguments of those that the model got wrong, as against those that a hook kept from running."""
        self.asked: dict[str, dict[str, Any]] = {}
        """By key, the arguments of the calls that went on to their tools. An entry has only the start of a long one."""

    def note_hooks_errors(self, key: str, before: Sequence[AnyMessage], added: Sequence[AnyMessage]) -> None:
        """A call that a model hook has answered with an error is a call that failed."""
        known = answered_in(before)
        asked = {call["id"]: call for one in added if isinstance(one, AIMessage) for call in one.tool_calls}
        for one in added:
            if isinstance(one, ToolMessage) and one.status == "error" and one.tool_call_id not in known:
                self.errors.append(one.text)
                if one.tool_call_id in asked:
                    self.record(key, asked[one.tool_call_id], one.text)

    def note_dropped(
        self, key: str, calls: Sequence[ToolCall], reason: str, *, is_slip: bool = False
    ) -> None:
        """For calls that get no reply. One to no tool of the step may be its output, and is passed over."""
        for call in (call for call in calls if call["name"] in self._tools):
            self.errors.insert(0, f"{call['name']} was not called: {reason}")
            self.record(key, call, reason, is_slip=is_slip)

    def record(self, key: str, call: ToolCall, error: str, *, is_slip: bool = False) -> None:
        """A made-up name gets no `tool`, or it would be taken for a side effect that failed."""
        entries, tool = self.unmade.setdefault(key, []), self._tools.get(call["name"])
        entry: CallRecord = {
            "id": digest(self._batch.key, key, "blocked", len(entries))[:12],
            "plan": plan_of(self._batch.scope.records[top_id(self._path)]),
            "status": "failed",
            "error": shorten(error, SHOWN),
        }
        entries.append(entry if tool is None else entry | described(tool.name, to_json(call["args"])))
        if is_slip:
            self._slips[entry["id"]] = to_json(call["args"])

    def forget_corrected(self, transcript: Mapping[str, Outcome]) -> None:
        """Each completed call takes the place of itself, or else of a slip, once in each earlier reply."""
        waiting: list[tuple[str, CallRecord]] = []
        for key, outcome in transcript.items():
            waiting += [(key, entry) for entry in self.unmade.get(key, ())]
            for call in outcome["patch"].get("calls", ()):
                earlier = [
                    (reply, entry)
                    for reply, entry in waiting
                    if call.get("status") == "completed" and entry.get("tool") == call["tool"]
                    if not key.startswith(f"{reply}.")
                ]
                same = [one for one in earlier if is_same_call(one[1], call)]
                if found := same or [one for one in earlier if self._corrects(key, call, one[1])]:
                    tries = {reply: entry for reply, entry in earlier if is_same_call(entry, found[0][1])}
                    for reply, entry in tries.items():
                        waiting.remove((reply, entry))
                        self.unmade[reply].remove(entry)

    def _corrects(self, key: str, call: CallRecord, slip: CallRecord) -> bool:
        """A call that changes a sound argument as well as the faulty ones is another call, such as the next payee's."""
        if slip["id"] not in self._slips:
            return False
        faults = functools.partial(self._tools[call["tool"]].arguments.faults, resolved=True)
        old, new = self._slips[slip["id"]], self.asked.get(key) or call["args"]
        if "edited_args" in call or not faults(old):
            return True
        renamed = [old[name] for name in old.keys() - new.keys() if new.keys() - old.keys()]
        if not set(map(as_text, renamed)) <= set(map(as_text, new.values())):
            return False
        changed = (name for name in old.keys() & new.keys() if as_text(old[name]) != as_text(new[name]))
        return all(faults(new | {name: old[name]}) != faults(new) for name in changed)


def answered_in(messages: Sequence[AnyMessage]) -> set[str]:
    return {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}


def unanswered_calls(reply: AIMessage, since: Sequence[AnyMessage]) -> list[ToolCall]:
    """Those that no hook has answered. One whose arguments cannot be read has none."""
    unread = [ToolCall(name=one["name"] or "", args={}, id=one["id"]) for one in reply.invalid_tool_calls]
    answered = answered_in(since)
    return [call for call in (*reply.tool_calls, *unread) if call["id"] not in answered]
