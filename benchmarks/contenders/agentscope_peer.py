"""AgentScope's agent with its task tools, on the same simulated model."""

from collections.abc import Sequence
from typing import Any

from agentscope.agent import Agent as ScopeAgent
from agentscope.credential import CredentialBase
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import Msg, TextBlock, ToolCallBlock, UserMsg
from agentscope.model import ChatModelBase, ChatResponse
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, TaskCreate, TaskGet, TaskList, TaskUpdate, Toolkit

from benchmarks.model import Request, complete, tool_loop
from benchmarks.trial import Agent, Tool, compact

# Large enough that AgentScope never spends a call on compressing its context.
_CONTEXT_SIZE = 1_000_000


class _SimulatedModel(ChatModelBase):
    def __init__(self) -> None:
        super().__init__(
            CredentialBase(), "simulated", self.Parameters(), stream=False, context_size=_CONTEXT_SIZE
        )
        self.formatter = OpenAIChatFormatter()

    async def _call_api(
        self,
        model_name: str,
        messages: list[Msg],
        tools: list[dict[str, Any]] | None = None,
        tool_choice: Any = None,
        **_options: Any,
    ) -> ChatResponse:
        reply = await complete(
            tool_loop, Request("agent", await self.formatter.format(messages), tools or ())
        )
        if isinstance(reply, str):
            return ChatResponse([TextBlock(text=reply)], is_last=True)
        return ChatResponse(
            [ToolCallBlock(id=c.id, name=c.tool, input=compact(c.args)) for c in reply], is_last=True
        )


def with_task_tools(tools: Sequence[Tool]) -> Agent:
    allowed = PermissionDecision(behavior=PermissionBehavior.ALLOW, message="Allowed.")
    own = [FunctionTool(tool, permission=allowed) for tool in tools]
    toolkit = Toolkit([*own, TaskCreate(), TaskGet(), TaskList(), TaskUpdate()])
    model = _SimulatedModel()

    async def ask(goal: str) -> str:
        # An AgentScope agent holds its conversation, so each goal gets a new one.
        reply = await ScopeAgent("agent", "", model, toolkit).reply(UserMsg("user", goal))
        return reply.get_text_content() or ""

    return ask
