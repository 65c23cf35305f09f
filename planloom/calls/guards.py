"""LangChain's dict form of an `interrupt_on` rule, which `HumanInTheLoopMiddleware` holds too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolCall
from langchain_core.runnables import ensure_config
from langgraph.runtime import Runtime

from planloom.errors import ConfigurationError
from planloom.tasks.values import digest

_DECISIONS = ("approve", "edit", "reject", "respond")
_KEYS = ("allowed_decisions", "description", "args_schema", "when")


@dataclass(frozen=True)
class Guard:
    tool: str
    allowed_decisions: list[str]
    prefix: str
    description: str | Callable[..., str] | None = None
    args_schema: dict[str, Any] | None = None
    when: Callable[[ToolCallRequest], bool] | None = None

    @staticmethod
    def read(
        tool: str, given: Mapping[str, Any], prefix: str = "Tool execution requires approval"
    ) -> "Guard":
        if unknown := sorted(given.keys() - set(_KEYS)):
            raise ConfigurationError(f"interrupt_on[{tool!r}] has the key {unknown[0]!r}; it takes {_KEYS}.")
        allowed = given.get("allowed_decisions")
        if not (allowed and isinstance(allowed, list | tuple) and all(one in _DECISIONS for one in allowed)):
            raise ConfigurationError(
                f"interrupt_on[{tool!r}] needs 'allowed_decisions', a list of some of {_DECISIONS}, not {allowed!r}."
            )
        return Guard(tool, **{**given, "allowed_decisions": list(allowed), "prefix": prefix})

    def applies(self, args: dict[str, Any], state: Any, runtime: Runtime[Any]) -> bool:
        if self.when is None:
            return True
        call = self._call(args)
        tool_runtime = ToolRuntime(
            state=state,
            context=runtime.context,
            config=ensure_config(),
            stream_writer=runtime.stream_writer,
            tool_call_id=call["id"],
            store=runtime.store,
        )
        return self.when(ToolCallRequest(tool_call=call, tool=None, state=state, runtime=tool_runtime))

    def describe(self, args: dict[str, Any], state: Any, runtime: Runtime[Any]) -> str:
        if callable(self.description):
            return self.description(self._call(args), state, runtime)
        return (
            f"{self.prefix}\n\nTool: {self.tool}\nArgs: {args}"
            if self.description is None
            else self.description
        )

    def _call(self, args: dict[str, Any]) -> ToolCall:
        return ToolCall(name=self.tool, args=args, id=f"call_{digest(self.tool, args)}", type="tool_call")
