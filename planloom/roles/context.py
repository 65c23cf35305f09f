"""What an action can use while it runs: its role's name, model and memory.

Many threads may share one `Action`, so these are kept in a context variable and not on the action.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from planloom.errors import ConfigurationError, PlanError, PlanloomError
from planloom.models import asking, prompts
from planloom.providers.replies import ending_fault, final_text
from planloom.roles.message import Message
from planloom.runtime.driver import Driver
from planloom.session.session import Session
from planloom.session.settings import Node, Settings

T = TypeVar("T")

_MAX_MEMORY_CHARACTERS = 12_000


@dataclass
class RoleContext:
    role_name: str
    persona: str
    model: BaseChatModel | None
    send_to: Sequence[str]
    memory: Sequence[Message]
    model_errors: list[Exception] = field(default_factory=list)
    """Errors that the model's client raised. They reach the caller, and do not count as the action's failure."""
    replies: list[str] = field(default_factory=list)
    """What the model has replied to the actions' own calls."""

    def _memory_section(self, request: str) -> str:
        """The newest messages in the role's memory, without those that `request` already quotes."""
        said = (
            (f"{message.sent_from} ({message.cause_by})", message.content)
            for message in reversed(self.memory)
            if not (message.content and message.content in request)
        )
        return prompts.section(
            "What you have seen and done, oldest first", prompts.latest_said(said, _MAX_MEMORY_CHARACTERS)
        )

    async def ask(
        self, driver: Driver, node: Node, instructions: str, text: str, read: Callable[[AIMessage], T]
    ) -> T:
        """Ask the role's model, and give what `read` makes of the reply. If `read` raises `PlanError`, ask again."""
        if self.model is None:
            raise ConfigurationError(f"The role {self.role_name!r} has no model to ask. Give it model=.")
        prompt = prompts.prompt(prompts.join(self.persona, instructions), self._memory_section(text), text)
        try:
            return await asking.ask(Session(Settings(), driver, {}), node, self.model, prompt, read)
        except asking.UnusableReplyError as error:
            raise NoUsableReplyError(error.explain("reply")) from None
        except Exception as error:
            self.model_errors.append(error)
            raise


class NoUsableReplyError(PlanloomError):
    """The model replied to every try, and none of its replies could be used."""


_CURRENT: ContextVar[RoleContext] = ContextVar("planloom_role_context")


@contextmanager
def using_context(context: RoleContext) -> Iterator[None]:
    token = _CURRENT.set(context)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current_context() -> RoleContext:
    if (context := _CURRENT.get(None)) is None:
        raise PlanloomError("An action has a model and a memory only while a Role is running it.")
    return context


def complete_text(reply: AIMessage) -> str:
    """The reply's text. Raises `PlanError` if the reply is empty or did not end normally."""
    text = final_text(reply)
    if fault := ending_fault(reply) or (None if text else "the reply is empty"):
        raise PlanError([fault])
    return text
