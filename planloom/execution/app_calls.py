"""A call as the app sees it: judged by its hooks, able to write its state, and shown in its messages."""

import contextlib
import dataclasses
import time
import weakref
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.config import get_config

from planloom.adapter.call_events import CallEvents, heard_only_within
from planloom.adapter.run_config import as_current
from planloom.adapter.state_access import with_state_access
from planloom.adapter.stream_readers import has_readers
from planloom.calls.effects import (
    POWERS,
    Effects,
    as_update,
    changes_the_plan,
    effects_in,
    pack,
    with_messages_changed,
)
from planloom.calls.media import separate
from planloom.execution.attempts import Attempts
from planloom.execution.batch import Batch
from planloom.execution.known_calls import call_digest
from planloom.execution.outcome import Outcome, ShownCall, failed, is_final, status_of
from planloom.execution.policy import Call
from planloom.execution.replay import Replay
from planloom.execution.saved import saved_in_this_batch
from planloom.session.hooks import ended_by_hook, run_hooks
from planloom.session.journal import Journal, result_id
from planloom.state.agent_state import current_tasks
from planloom.state.progress import todos
from planloom.state.turn import NativeCalls, Turn
from planloom.tasks.records import UNFINISHED, TaskRecord, patched, top_id
from planloom.tasks.values import digest, to_json

# The list is built anew for each change, which a larger plan would feel. Its list changes with each batch.
_MOST_TASKS_FOLLOWED = 200
_FOLLOWED: weakref.WeakKeyDictionary[Batch, dict[str, TaskRecord]] = weakref.WeakKeyDictionary()
# The messages of a batch's calls, by each call's id: those that ended before a resume, and those since.
_SAVED: weakref.WeakKeyDictionary[Batch, dict[str, list[AnyMessage]]] = weakref.WeakKeyDictionary()
_ENDED: weakref.WeakKeyDictionary[Batch, dict[str, list[AnyMessage]]] = weakref.WeakKeyDictionary()


async def as_the_app_sees_it(batch: Batch, call: Call, verdict: Outcome | None = None) -> Outcome:
    """Make the call, unless the policy has given a `verdict` in its place."""
    settings = batch.settings
    POWERS.set(settings.tool_powers)  # Each call has a context of its own.
    if not (settings.like_create_agent or settings.tool_messages or settings.app.keys):
        return verdict or await Attempts(batch, call, batch.tools[call.name]).run()
    seen = _SeenCall(batch, call)
    async with seen.replay.saving_at_a_pause():
        outcome = verdict or await seen.judged() or await seen.made()
    return await seen.shown(outcome) if settings.tool_messages else outcome


def refused_in_the_reply(batch: Batch, call: Call) -> Outcome | None:
    """The failure of a native call that a hook has answered with an error. That is in the messages already."""
    if not (found := _in_the_reply(batch, call)):
        return None
    native, index = found
    said = native.get("refusals", {}).get(native["call_ids"][index])
    return None if said is None else _refusal(said)


def _in_the_reply(batch: Batch, call: Call) -> tuple[NativeCalls, int] | None:
    """For a native call, the reply's calls and its place among them."""
    native = batch.turn.native_calls
    if native and not call.place and call.path in batch.turn.rounds[-1]["ids"]:
        return native, int(call.task["line"] or 0) - native["first_line"]
    return None


def _refusal(said: str) -> Outcome:
    return failed(f"middleware refused the call: {said}".removesuffix(": "))


def result_message(shown: ShownCall) -> ToolMessage:
    return ToolMessage(
        shown["content"],
        id=result_id(shown["id"], shown["content"]),
        tool_call_id=shown["call"]["id"],
        name=shown["call"]["name"],
        status="error" if shown["has_failed"] else "success",
        artifact=shown["artifact"],
    )


def _with_its_result(shown: ShownCall) -> list[AnyMessage]:
    return [AIMessage("", id=shown["message_id"], tool_calls=[shown["call"]]), result_message(shown)]


def note_of(writes: list[tuple[str, Any]]) -> tuple[float, str]:
    """What hooks wrote during a piece of work, to be saved with it, so that a resume can write it again."""
    return time.time(), pack(writes)


class _SeenCall:
    def __init__(self, batch: Batch, call: Call) -> None:
        self._batch, self._session = batch, batch.session
        name = digest(batch.key, call.path, call.place, call.name, call.args)
        self._id = self._message_id = batch.turn.call_prefix + name
        self._index, self._is_native, call_id = 0, False, call.call_id or f"call_{name}"
        if found := _in_the_reply(batch, call):
            (native, self._index), self._is_native = found, True
            self._message_id, call_id = native["message_id"], native["call_ids"][self._index]
        self._call = dataclasses.replace(call, call_id=call_id)
        is_heard = batch.settings.tool_messages and has_readers(batch.session.config)
        self._events = CallEvents(batch.driver, batch.session.config) if is_heard else None
        self._run: Any = None
        self.replay = Replay(batch, call.path + call.place)

    @property
    def _tool_call(self) -> ToolCall:
        call = self._call
        tool = self._batch.settings.tools.get(call.name)
        name = tool.wire_name if tool else call.name
        return ToolCall(name=name, args=call.args, id=call.call_id, type="tool_call")

    async def judged(self) -> Outcome | None:
        """Put a plan's call to the `after_model` hooks, which would otherwise see only the calls in a reply.

        Gives an outcome if they refuse it.
        """
        journal = self._session.journal
        if stop := Turn(journal.turn).stop:  # A hook has ended the turn at another call of this batch.
            return Outcome(stop=stop)
        # They have seen a model step's call in its reply, unless it was read from the reply's text.
        if self._is_native or any(getattr(message, "tool_calls", None) for message in self._call.messages):
            return None
        # They let it start once already, and to count it again could report it as refused.
        if self._call.name in self._batch.settings.at_most_once and self._is_in_doubt():
            return None
        for middleware in self._batch.settings.middleware.call_judges:
            admission = digest(middleware.name, self._call.name, self._call.args)
            if self.replay.take(admission):  # Likewise if this one let it pass before a pause or a crash.
                continue
            one_at_a_time = journal.one_hook_at_a_time.hold(self._batch.driver)
            async with one_at_a_time if journal.app.keys else contextlib.nullcontext():
                own, jump = await self._put_to(middleware, [self._tool_call])
                journal.write(writes := await self._due_to_the_call(middleware, own.own_writes))
                noted = note_of(writes) if writes else None
            if (refusal := self._verdict(own, jump)) is not None:
                if "stop" in refusal:
                    journal.turn |= Turn.stopped(refusal["stop"])
                return refusal | Outcome(noted=noted) if noted else refusal
            self.replay.note(admission, None, {}, noted=noted)
            if noted:  # Later calls' counts include this one, and may be saved before it ends.
                await self.replay.save()
        return None

    def _is_in_doubt(self) -> bool:
        """Whether this call was started before, and a person was asked how it ended."""
        call = self._call
        prefix = f"unknown:{call_digest(self._batch.turn, self._batch.tools[call.name], call.args)}:"
        return any(key.startswith(prefix) for key in self._batch.turn.approvals.decisions)

    async def _put_to(self, middleware: Any, calls: list[ToolCall]) -> tuple[Journal, str | None]:
        """Run one hook on a reply with these calls, in a copy of the state."""
        journal = self._session.journal
        own = journal.fork().aside([*journal.messages, AIMessage("", id=self._id, tool_calls=calls)])
        return own, await run_hooks(self._session, "after_model", own, [middleware])

    async def _due_to_the_call(self, middleware: Any, writes: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Leave out what the hook writes for any reply, such as a count of them. It has seen the real one."""
        if not writes:
            return []
        without_call, _ = await self._put_to(middleware, [])
        for_any_reply = set(map(pack, without_call.own_writes))
        return [write for write in writes if pack(write) not in for_any_reply]

    def _verdict(self, after: Journal, jump: str | None) -> Outcome | None:
        known = {message.id for message in self._session.journal.messages}
        added = [message for message in after.messages if message.id not in known]
        replies = [message for message in added if isinstance(message, AIMessage)]
        answers = [message for message in added if isinstance(message, ToolMessage)]
        wanted = self._tool_call
        kept = [
            call
            for call in (replies[-1].tool_calls if replies else ())
            if (call["id"], call["name"]) == (wanted["id"], wanted["name"])
        ]
        if kept and not answers and jump in (None, "tools"):
            if kept[0]["args"] == wanted["args"]:
                return None
            # People and at_most_once have had their say on the arguments as they were.
            return failed(f"middleware allows this call only with the arguments {to_json(kept[0]['args'])}")
        said = answers[-1].text if answers else added[-1].text if added else ""
        refusal = _refusal(said)
        is_over = jump == "end" or not (answers or jump)
        return refusal | Outcome(stop=ended_by_hook(after).stop) if is_over else refusal

    async def made(self) -> Outcome:
        call, batch = self._call, self._batch
        if not call.place:  # A tool that hands over looks for its own call in the messages.
            call = dataclasses.replace(call, messages=await self._calls_so_far())
        await self._announce()
        with self._in_context() as own:
            outcome = await Attempts(batch, call, batch.tools[call.name], own).run()
        if call.place and "updates" in outcome:
            outcome["updates"] = [(path, await self._for_the_thread(one)) for path, one in outcome["updates"]]
        effects = Effects(writes=own.writes) if own.writes else Effects()
        if (
            status_of(outcome) == "completed"
            and batch.settings.like_create_agent
            and self._returns_directly()
        ):
            effects["answer"] = _text_of(outcome)
        if effects:
            outcome["updates"] = [(call.path, as_update(effects)), *outcome.get("updates", ())]
        return outcome

    async def _for_the_thread(self, update: dict[str, Any]) -> dict[str, Any]:
        """A tool that passes the history on has a step's own messages in it. The thread gets only the calls."""
        if changes_the_plan(update):
            return update
        private, calls = self._call.messages, await self._calls_so_far()

        def public(message: BaseMessage) -> list[BaseMessage]:
            return [message] if message not in private else [*calls] if message == private[-1] else []

        [effects] = effects_in([update])
        return as_update(with_messages_changed(effects, public))

    async def _calls_so_far(self) -> list[AnyMessage]:
        return [*await self._calls_before(), AIMessage("", id=self._message_id, tool_calls=[self._tool_call])]

    async def _calls_before(self) -> list[AnyMessage]:
        """The batch's ended calls are not in `messages` yet, and a handoff would pass on a history without them."""
        batch = self._batch
        if self._is_native or not (
            batch.settings.tool_messages and batch.tools[self._call.name].may_read_the_state
        ):
            return []
        async with batch.lock_for("ended calls").hold(batch.driver):
            if batch not in _SAVED:
                saved = await saved_in_this_batch(self._session)
                calls = [one for one in saved.outcomes if one.get("leaf") and "shown" in one]
                calls.sort(key=lambda one: one["patch"].get("finished_at") or 0)
                _SAVED[batch] = {
                    shown["id"]: _with_its_result(shown) for one in calls for shown in one["shown"]
                }
        ended = _SAVED[batch] | _ENDED.get(batch, {})
        return [message for name, pair in ended.items() if name != self._id for message in pair]

    def _returns_directly(self) -> bool:
        """As in LangChain, calls that a reply makes together end the turn only if each of them would."""
        batch = self._batch
        names = [self._call.name]
        if self._is_native:
            names = [
                name for task in batch.turn.rounds[-1]["ids"] if (name := batch.scope.records[task]["tool"])
            ]
        return all(batch.settings.tools[name].tool.return_direct for name in names)

    @contextlib.contextmanager
    def _in_context(self) -> Iterator[Journal]:
        """Gives the journal of what the tool writes to the state through its config."""
        own = self._session.journal.fork()
        config = with_state_access(get_config(), own.app.keys, own.values.get, own.write)
        with as_current(heard_only_within(config) if self._events else config):
            yield own

    async def _announce(self) -> None:
        if self._events is None or self._run is not None:
            return
        # A reader follows one call's chunks at a time.
        async with self._batch.lock_for("announcing").hold(self._batch.driver):
            await self._events.called(self._message_id, self._tool_call, self._index)
        self._run = await self._events.started(self._tool_call)
        await self._show_progress("in_progress")

    async def shown(self, outcome: Outcome) -> Outcome:
        if not is_final(outcome):
            return outcome
        patch = outcome["patch"]
        has_failed = patch["status"] != "completed"
        shown = ShownCall(
            id=self._id,
            message_id=self._message_id,
            call=dict(self._tool_call),
            content=f"Error: {patch['error']}" if has_failed else _text_of(outcome),
            artifact=patch["result"] if "text" in outcome else None,
            has_failed=has_failed,
        )
        if any(tool.may_read_the_state for tool in self._batch.tools.values()):
            _ENDED.setdefault(self._batch, {})[self._id] = _with_its_result(shown)
        await self._announce()
        if self._events is not None:
            await self._events.ended(self._run, result_message(shown))
            await self._show_progress(patch["status"])
        return outcome | Outcome(shown=[shown])

    async def _show_progress(self, status: str) -> None:
        batch, call = self._batch, self._call
        if self._events is None or call.place:
            return
        async with batch.lock_for("announcing").hold(batch.driver):
            if batch not in _FOLLOWED:
                _FOLLOWED[batch] = {task["id"]: task for task in current_tasks(self._session.state)}
            tasks = _FOLLOWED[batch]
            top = top_id(call.path)
            if top in tasks and len(tasks) <= _MOST_TASKS_FOLLOWED:
                # No one call ends a loop, so its end is read from what the tasks behind it were given.
                known = batch.scope.records
                tasks |= {
                    name: known[name]
                    for name in tasks
                    if name in known and known[name]["status"] not in UNFINISHED
                }
                tasks[top] = patched(tasks[top], {"status": status if top == call.path else "in_progress"})
                await self._events.state_changed({"todos": todos(list(tasks.values()))})


def _text_of(outcome: Outcome) -> str:
    patch = outcome["patch"]
    return outcome.get("text") or separate(patch["result"], patch.get("content")).text
