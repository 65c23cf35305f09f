"""The app's hooks inside a model step.

By default a step is an agent of its own, with its own state. With `like_create_agent` it is a part of the turn:
its hooks read and write the app's state, and `before_agent` and `after_agent` belong to the turn alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool

from planloom.calls.middleware import Hook, Innermost
from planloom.calls.toolbox import PreparedTool
from planloom.session.hooks import ended_by_hook, run_hooks, state_access
from planloom.session.session import Session


class StepHooks:
    def __init__(self, session: Session) -> None:
        self._session, self._middleware = session, session.settings.middleware
        self._is_in_turn = session.settings.like_create_agent
        self._writes: list[tuple[str, Any]] = []
        self.offered: Sequence[Any] | None = None
        """The tools that the hooks let the model see in its last call."""

    def whole(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The step's state, as a hook is given it."""
        journal = self._session.journal
        return {key: value for key, value in journal.values.items() if key in journal.app.keys} | dict(state)

    async def run(self, name: Hook, state: dict[str, Any]) -> str | None:
        session = self._session
        if not self._is_in_turn:
            return await self._middleware.run(name, state, session.driver, session.runtime)
        if name in ("before_agent", "after_agent") or not self._middleware.has(name):
            return None
        own = session.journal.aside(state["messages"])
        reply_id = own.messages[-1].id
        jump = await run_hooks(session, name, own)
        self._writes += own.own_writes
        state["messages"] = list(own.messages)
        last = own.messages[-1]
        has_finished = name == "after_model" and last.id == reply_id and not getattr(last, "tool_calls", None)
        if jump == "end" and not has_finished:
            raise ended_by_hook(own)
        return None if jump == "end" else jump

    async def wrap(self, request: Any, innermost: Innermost) -> Any:
        driver = self._session.driver
        if not self._is_in_turn:
            return await self._middleware.wrap("wrap_model_call", request, driver, innermost)
        own, updates = self._session.journal.aside(request.messages), list[Any]()
        with state_access(own):
            response = await self._middleware.wrap(
                "wrap_model_call", request, driver, innermost, updates=updates
            )
        for update in updates:
            own.write(update)
        self._writes += own.own_writes
        return response

    def refusals(self, reply: AIMessage, tools: Mapping[str, PreparedTool]) -> list[ToolMessage]:
        """Answers to the reply's calls of tools that a hook has hidden. A call with an answer is not made."""
        if self.offered is None or not self._is_in_turn:
            return []
        shown = {tool.name for tool in self.offered if isinstance(tool, BaseTool)}
        hidden = {
            name for tool in tools.values() if tool.name not in shown for name in (tool.name, tool.wire_name)
        }
        for index, call in enumerate(reply.tool_calls):
            call["id"] = call["id"] or f"call_{reply.id}_{index}"
        return [
            ToolMessage(f"Error: {call['name']} is not available.", tool_call_id=call["id"], status="error")
            for call in reply.tool_calls
            if call["name"] in hidden
        ]

    def take_writes(self) -> list[tuple[str, Any]]:
        writes, self._writes = self._writes, []
        return writes
