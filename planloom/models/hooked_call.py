"""One model call of the planner, reviewer, replanner or summarizer, with the app's model hooks around it.

Hooks see what they would under `create_agent`: the conversation, the app's system prompt and its tools. The
prompt is then built from what they leave of those. They see an answer without its marker, and a plan as a
message with no text, so that a hook which cleans text does not rewrite the arguments of a call.
"""

import copy
import dataclasses
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool

from planloom.calls.middleware import keep_ending
from planloom.errors import ConfigurationError
from planloom.models import prompts
from planloom.models.edited_results import with_messages
from planloom.models.native_calls import REFUSALS
from planloom.providers.caching import mark_in, with_system_mark
from planloom.providers.replies import final_text
from planloom.runtime.driver import Driver
from planloom.session.hooks import ended_by_hook, run_hooks, saved, state_access
from planloom.session.journal import TurnEndedError, request_in
from planloom.session.session import Session
from planloom.session.settings import Node
from planloom.state.agent_state import current_tasks
from planloom.state.rounds import has_just_ended
from planloom.state.turn import Lock, Turn
from planloom.tasks.records import as_seen
from planloom.tasks.values import to_json

Prompt = Sequence[AnyMessage] | Callable[[Session], Sequence[AnyMessage]]
"""A function builds it from the thread's conversation. Ready messages are a conversation of their own."""
Send = Callable[[Any, Sequence[AnyMessage], Driver], Awaitable[AIMessage]]
Split = Callable[[str], tuple[str, str]]
"""Parts a reply into what only Planloom reads, and the words that are for the user."""

HIDDEN = "planloom_hidden"
"""Where a reply's `additional_kwargs` name the tools that hooks hid from the call."""
_HEAD = "planloom_head"
_MOST_JUMPS = 25


class HookedCall:
    def __init__(
        self, session: Session, node: Node, model: Any, prompt: Prompt, send: Send, split: Split | None
    ) -> None:
        self._session, self._model, self._prompt, self._send, self._split = (
            session,
            model,
            prompt,
            send,
            split,
        )
        self._is_main = callable(prompt)
        self._may_call_tools = self._is_main and node != "summarizer"
        self._decides_on_tasks = self._is_main and node in ("reviewer", "replanner")
        self._journal = session.journal if callable(prompt) else session.journal.aside(_after_system(prompt))
        self._tools = session.settings.locked_tools(session.turn.lock)

    async def reply(self) -> AIMessage:
        session, journal = self._session, self._journal
        for _ in range(_MOST_JUMPS):
            jump = await run_hooks(session, "before_model", journal)
            if jump == "end":
                raise ended_by_hook(journal)
            if jump is None and (reply := await self._judged(await self._saved_call())) is not None:
                return reply
        raise TurnEndedError(f"Middleware sent the turn back to the model {_MOST_JUMPS} times in a row.")

    async def _saved_call(self) -> dict[str, Any]:
        """An `after_model` hook may ask a person about the reply, and the reply must then stay the same."""
        session, journal = self._session, self._journal
        if self._is_main and session.settings.middleware.has("after_model"):
            seen = as_seen(current_tasks(session.state)) if self._decides_on_tasks else None

            async def call() -> dict[str, Any]:
                return await self._call() | {"seen": seen}

            made, is_replayed = await saved(session, "model", call)
            if is_replayed:
                session.meter.add(made["spent"])
            made = made | {"is_outdated": made.get("seen", seen) != seen}
        else:
            made = await self._call()
        journal.write({"messages": made["messages"]})
        for update in made["updates"]:
            journal.write(update)
        if self._is_main:
            journal.turn |= Lock.hiding(made["hidden"])
        return dict(made)

    async def _call(self) -> dict[str, Any]:
        session, settings = self._session, self._session.settings
        made: dict[str, Any] = {"hidden": [], "updates": [], "foreign": [], "head": ""}
        used_before = session.meter.usage()
        has_failed = False

        async def innermost(request: ModelRequest[Any], driver: Driver) -> ModelResponse[Any]:
            nonlocal has_failed
            offered = self._offered(request)
            made["hidden"] = [name for name in self._tools if name not in offered]
            made["foreign"] = [_name_of(tool) for tool in request.tools if isinstance(tool, dict)]
            has_failed = True
            prompt = with_system_mark(self._built(request, offered), mark_in(request.system_message))
            reply = await self._send(self._bound(request), prompt, driver)
            has_failed = False
            if self._split and not reply.tool_calls:
                made["head"], words = self._split(final_text(reply))
                if made["head"]:
                    extra = {**reply.additional_kwargs, _HEAD: made["head"]}
                    reply = reply.model_copy(update={"content": words, "additional_kwargs": extra})
            return ModelResponse(result=[reply])

        state: Any = self._journal.state_for_a_hook()
        request = ModelRequest(
            model=self._model,
            messages=state["messages"],
            system_message=SystemMessage(settings.system_prompt) if settings.system_prompt else None,
            tools=[*(tool.tool for tool in self._tools.values()), *settings.provider_tools],
            state=state,
            runtime=session.runtime,
        )
        with state_access(self._journal):
            response = await settings.middleware.wrap(
                "wrap_model_call", request, session.driver, innermost, updates=made["updates"]
            )
        if has_failed:  # ModelRetryMiddleware, for one, words its last error as a reply. That is no success.
            made["head"] = "UNABLE: "
        # A reply from a cache brings an id that the thread may have already.
        made["messages"] = [one.model_copy(update={"id": str(uuid.uuid4())}) for one in response.result]
        used = session.meter.usage()
        made["spent"] = {key: used[key] - used_before.get(key, 0) for key in used if key != "seconds"}
        return made

    def _offered(self, request: ModelRequest[Any]) -> set[str]:
        if request.response_format is not None:
            raise ConfigurationError("Middleware set response_format. Pass it when the agent is built.")
        names = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        if unknown := sorted(names - self._session.settings.tools.keys()):
            raise ConfigurationError(
                f"Middleware offered the model the tool {unknown[0]!r}, which the agent was not built with. "
                "Pass it in tools=, and hide it while it is not wanted."
            )
        return names & self._tools.keys()

    def _bound(self, request: ModelRequest[Any]) -> Any:
        """The prompt describes the agent's own tools. They are bound only where a hook demands a call."""
        tools = [
            tool if isinstance(tool, dict) else self._session.settings.tools[tool.name].wire_schema
            for tool in (request.tools if self._may_call_tools else ())
            if isinstance(tool, dict) or request.tool_choice
        ]
        if tools:
            choice = {"tool_choice": request.tool_choice} if request.tool_choice else {}
            return request.model.bind_tools(tools, **choice, **request.model_settings)
        return request.model.bind(**request.model_settings) if request.model_settings else request.model

    def _built(self, request: ModelRequest[Any], offered: set[str]) -> Sequence[AnyMessage]:
        session = self._session.current()
        given = session.settings.system_prompt
        instructions = str(request.system_message.text) if request.system_message else ""
        if not callable(self._prompt):
            system = "".join(one.text for one in self._prompt[:1] if isinstance(one, SystemMessage))
            is_in_it = given and given in system
            system = (
                system.replace(given, instructions)
                if given and is_in_it
                else prompts.join(system, instructions)
            )
            return [SystemMessage(system), *request.messages]
        settings = copy.copy(session.settings)
        settings.system_prompt = instructions
        settings.tools = {name: tool for name, tool in settings.tools.items() if name in offered}
        goal = None if session.journal.ends_in_a_remark(request.messages) else request_in(request.messages)
        is_same = not goal or not session.turn.goal or goal == request_in(session.journal.messages)
        seen = session.after({"turn": Lock.hiding([]) | ({} if is_same else Turn.restated(str(goal)))})
        state = with_messages(seen.state, request.messages, may_redact=settings.middleware.may_redact)
        return self._prompt(dataclasses.replace(seen, settings=settings, state=state))

    async def _judged(self, made: dict[str, Any]) -> AIMessage | None:
        """The reply once `after_model` has had its say, or `None` if the model is to be asked again.

        A person's answer to a hook may come with an edit of the tasks, which the saved reply would undo.
        """
        journal = self._journal
        known = {one.id for one in journal.messages} - {one.id for one in made["messages"]}
        asked = [call for one in made["messages"] for call in getattr(one, "tool_calls", ())]
        jump = await run_hooks(self._session, "after_model", journal)
        added = [one for one in journal.messages if one.id not in known]
        replies = [one for one in added if isinstance(one, AIMessage)]
        if not replies:
            if jump == "model":
                return None
            raise ended_by_hook(journal)
        answered = {one.tool_call_id for one in added if isinstance(one, ToolMessage)}
        reply = replies[-1]
        keep_ending(made["messages"], [reply])
        calls = [call for call in reply.tool_calls if call["id"] not in answered]
        is_dropped = jump == "end" or (jump == "model" and calls)
        refusals = {} if is_dropped else self._refusals(reply, added, made["hidden"])
        calls += [call for call in reply.tool_calls if call["id"] in refusals]  # Last, to hold no other back.
        is_plan = _HEAD in reply.additional_kwargs and not reply.text and not reply.tool_calls
        is_back = (jump == "model" and not refusals) or bool(reply.tool_calls and not calls)
        head = reply.additional_kwargs.get(_HEAD, made["head"])
        # A hook that puts words in place of a plan has kept it from running, which is no success.
        is_replaced = bool(head and reply.text and not head.endswith(": "))
        is_stopped = is_replaced and not (self._split and self._split(reply.text)[0])
        is_over = not is_back and (
            bool((asked or is_stopped) and not calls)
            or (jump == "end" and bool(is_plan or calls or len(replies) > 1))
        )
        is_for_the_app = is_over and any(call["name"] in made["foreign"] for call in asked)
        for one in replies:  # What stays in the conversation has no call without its result.
            done = [call for call in one.tool_calls if call["id"] in answered]
            stays = done or is_for_the_app or (one.text and (one is not reply or is_back or is_over))
            # A program beside a call for the app never runs, and in the conversation it would pass for done.
            text = self._split(one.text)[1] if is_for_the_app and self._split else one.text
            plain = AIMessage(text, id=one.id, tool_calls=done, name=self._session.settings.name)
            journal.write({"messages": [plain if stays else RemoveMessage(str(one.id))]})
        if is_for_the_app:
            journal.turn |= Turn.asks_user("The front end is to run a call.")
        if is_over or (is_back and jump == "end"):
            raise ended_by_hook(journal)
        if is_back or made.get("is_outdated"):
            return None
        is_marked = head and not (calls or is_replaced)
        notes = reply.additional_kwargs | {HIDDEN: made["hidden"], REFUSALS: refusals}
        return reply.model_copy(
            update={"tool_calls": calls, "additional_kwargs": notes}
            | ({"content": head + reply.text} if is_marked else {})
        )

    def _refusals(self, reply: AIMessage, added: Sequence[AnyMessage], hidden: list[str]) -> dict[str, str]:
        """A call that a hook answers with an error stays in the plan, so that it fails on the record.

        A repeat does not: the call that it repeats says how that work went. Equal calls in one reply are each due,
        unless they only read.
        """
        offered = (tool for name, tool in self._tools.items() if self._may_call_tools and name not in hidden)
        tools = {tool.wire_name: tool for tool in offered}
        errors = {
            one.tool_call_id: str(one.text)
            for one in added
            if isinstance(one, ToolMessage) and one.status == "error"
        }
        allowed = [(call["name"], call["args"]) for call in reply.tool_calls if call["id"] not in errors]
        return {
            str(call["id"]): errors[str(call["id"])]
            for call in reply.tool_calls
            if call["id"] in errors and (tool := tools.get(call["name"]))
            if not has_just_ended(self._session.state, tool.name, to_json(call["args"]), is_alone=not allowed)
            if tool.side_effects is not False or (call["name"], call["args"]) not in allowed
        }


def _after_system(prompt: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    return prompt[1:] if prompt and isinstance(prompt[0], SystemMessage) else prompt


def _name_of(tool: dict[str, Any]) -> str:
    return str((tool.get("function") or tool).get("name"))
