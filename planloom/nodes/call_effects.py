"""Applies what a batch's calls did to the app: their messages, their writes, and an end to the turn."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.types import Overwrite, Send

from planloom.calls.effects import Effects, effects_in, pack, unpack, with_messages_changed
from planloom.execution.app_calls import result_message
from planloom.execution.outcome import Outcome, ShownCall
from planloom.execution.saved import saved_in_this_batch
from planloom.session.session import Session
from planloom.state.turn import Turn, TurnChange


def apply_effects(session: Session, whole: Outcome) -> TurnChange:
    """Write them to the session's journal. Gives what they change in the turn."""
    journal, change = session.journal, TurnChange()
    if shown := _messages(session, whole.get("shown", ())):
        journal.write({"messages": shown})
        change |= session.turn.calls_shown()
    before = journal.messages
    for effects in effects_in(update for _, update in whole.get("updates", ())):
        journal.write(effects.get("writes", ()))
        if "handoff" in effects:
            earlier = Turn(change).handoff or session.turn.handoff
            handoff = _with_replies_whole(_with_shown_ids(effects, before, shown))["handoff"]
            change |= Turn.handed_off(pack(_one_handoff(earlier and unpack(earlier), handoff)))
        if "answer" in effects:
            change |= Turn.answered_by_tool(effects["answer"])
    if journal.messages is not before:
        journal.messages = _with_calls_whole(journal.messages, before, {one.id for one in shown})
    return change


def _with_calls_whole(
    messages: Sequence[AnyMessage], before: Sequence[AnyMessage], new: Collection[str | None]
) -> list[AnyMessage]:
    """A tool that rewrites the history saw its own call with no result, and not the calls beside it.

    So each `new` reply that it has kept is put back as it was `before`, with all its results.
    """
    kept = {one.id for one in messages if one.id in new}
    whole: dict[str | None, list[AnyMessage]] = {}
    group: list[AnyMessage] = []
    for one in before:
        if one.type != "tool":
            group = whole.setdefault(one.id, []) if one.id in kept else []
        group.append(one)
    restored = {one.id for group in whole.values() for one in group}
    return [part for one in messages for part in whole.get(one.id, [] if one.id in restored else [one])]


def _with_shown_ids(effects: Effects, history: Sequence[AnyMessage], shown: Sequence[AnyMessage]) -> Effects:
    """The parent's messages come back with the next request. Under another id, a call's result would be there twice."""
    known = {one.id for one in history}
    ids = {(one.tool_call_id, one.text): one.id for one in shown if isinstance(one, ToolMessage)}

    def as_shown(one: BaseMessage) -> list[BaseMessage]:
        if isinstance(one, ToolMessage) and one.id not in known and (one.tool_call_id, one.text) in ids:
            return [one.model_copy(update={"id": ids[one.tool_call_id, one.text]})]
        return [one]

    return with_messages_changed(effects, as_shown)


def _with_replies_whole(effects: Effects) -> Effects:
    """A tool saw its call apart from those of its reply that had ended. Under one id, it would replace them."""
    parts: dict[str, AIMessage] = {}

    def whole(one: BaseMessage) -> list[BaseMessage]:
        if not (isinstance(one, AIMessage) and one.id and one.tool_calls):
            return [one]
        first = parts.setdefault(one.id, one)
        calls = {call["id"]: call for call in (*first.tool_calls, *one.tool_calls)}
        return [one if first is one else first.model_copy(update={"tool_calls": list(calls.values())})]

    return with_messages_changed(effects, whole)


def _one_handoff(first: Any, second: dict[str, Any]) -> Any:
    """As in LangChain, handoffs that are lists of `Send` all take place. Of any others, the first does."""
    if not first:
        return second
    gotos = first["goto"], second["goto"]
    if all(isinstance(goto, list) and all(isinstance(one, Send) for one in goto) for goto in gotos):
        return first | {"goto": gotos[0] + gotos[1]}
    return first


def apply_saved_effects(session: Session, outcomes: Sequence[Outcome]) -> None:
    """For a batch that never ended, and whose turn a new request replaces. Its finished calls did happen."""
    calls = [outcome for outcome in outcomes if outcome.get("leaf")]
    journal = session.journal
    shown = [one for call in calls for one in call.get("shown", ())]
    # They belong before the request that has just arrived.
    request = max((index for index, one in enumerate(journal.messages) if one.type == "human"), default=0)
    if shown:
        earlier = journal.aside(journal.messages[:request])
        earlier.write({"messages": _messages(session, shown)})
        journal.messages = [*earlier.messages, *journal.messages[request:]]
        journal.turn |= session.turn.calls_shown()
    writes = _hook_writes(outcomes)
    for effects in effects_in(update for call in calls for _, update in call.get("updates", ())):
        writes += effects.get("writes", ())
    lasting = [pair for pair in writes if pair[0] != "messages" and journal.app.outlives_a_run(pair[0])]
    # What the new request and `before_agent` have set is newer than any of these.
    journal.write_first(_beneath_the_request(session, lasting))


def _beneath_the_request(session: Session, writes: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The state holds the request's values already. These writes leave it as if `writes` had come before them."""
    app, request = session.journal.app, session.turn.incoming or {}

    def replayed(key: str, earlier: Sequence[Any]) -> Any:
        state = dict(request["app_before"])
        for value in (*earlier, *request["app_writes"][key]):
            state[key] = app.merged(state, key, value)
        return state[key]

    def is_as_requested(key: str) -> bool:
        """Otherwise an edit has changed the key since, which a replay would undo."""
        with contextlib.suppress(ValueError):  # Arrays do not say whether they are equal.
            return bool(replayed(key, ()) == session.journal.first_values.get(key))
        return False

    merged = {
        key: Overwrite(replayed(key, earlier))
        for key in request.get("app_writes", ())
        if (earlier := [value for name, value in writes if name == key]) and is_as_requested(key)
    }
    settled = {*merged, *filter(app.keeps_last, request.get("app_keys", ()))}
    return [*(pair for pair in writes if pair[0] not in settled), *merged.items()]


async def recall_hook_writes(session: Session) -> None:
    """A resumed batch does not run the hooks of its saved work again, and what they counted must stand."""
    middleware = session.settings.middleware
    if session.settings.like_create_agent and middleware.has_model_hooks and session.settings.app.keys:
        found = await saved_in_this_batch(session)
        session.journal.write(_hook_writes(found.outcomes))


def _hook_writes(outcomes: Iterable[Outcome]) -> list[tuple[str, Any]]:
    notes = sorted(tuple(one["noted"]) for one in outcomes if "noted" in one)
    return [write for _, writes in notes for write in unpack(cast(str, writes))]


def _messages(session: Session, calls: Sequence[ShownCall]) -> list[AnyMessage]:
    """Each call with its result right behind it, as every provider demands. One that waits has neither yet."""
    native: Any = session.turn.native_calls or {}
    groups: dict[str, list[ShownCall]] = {}
    for shown in calls:
        groups.setdefault(shown["message_id"], []).append(shown)
    messages: list[AnyMessage] = []
    for message_id, group in groups.items():
        text, made = "", [cast(ToolCall, shown["call"]) for shown in group]
        if message_id == native.get("message_id"):
            earlier = (one for one in reversed(session.journal.messages) if one.id == message_id)
            text, made = native["text"], [*getattr(next(earlier, None), "tool_calls", ()), *made]
        messages.append(AIMessage(text, id=message_id, tool_calls=made, name=session.settings.name))
        messages += map(result_message, group)
    return messages
