"""What an action can see while it runs. It is kept apart from the action, which many threads may share."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from langchain_core.messages import AIMessage

from planloom.errors import ConfigurationError, PlanError, PlanloomError
from planloom.models import asking, prompts
from planloom.providers.replies import ending_fault, final_text
from planloom.roles.message import Message
from planloom.runtime.driver import Driver
from planloom.session.session import Session
from planloom.session.settings import Settings

if TYPE_CHECKING:
    from planloom.roles.role import Role

T = TypeVar("T")

_MEMORY_BUDGET = 12_000


@dataclass
class Scene:
    role: "Role"
    memory: Sequence[Message]
    model_errors: list[Exception] = field(default_factory=list)
    """What the model's client raised. Such an error is no fault of the action that it passes through."""

    def recalled(self, besides: str = "") -> str:
        """The latest of the role's memory, less what the prompt holds already."""
        said = (
            (f"{message.sent_from} ({message.cause_by})", message.content)
            for message in reversed(self.memory)
            if not (message.content and message.content in besides)
        )
        return prompts.section(
            "What you have seen and done, oldest first", prompts.latest_said(said, _MEMORY_BUDGET)
        )

    async def ask(
        self, driver: Driver, node: asking.Node, instructions: str, text: str, read: Callable[[AIMessage], T]
    ) -> T:
        """Ask the role's model, and again while `read` refuses the reply."""
        if self.role.model is None:
            raise ConfigurationError(f"The role {self.role.name!r} has no model to ask. Give it model=.")
        prompt = prompts.prompt(prompts.join(self.role.persona, instructions), self.recalled(text), text)
        try:
            return await asking.ask(Session(Settings(), driver, {}), node, self.role.model, prompt, read)
        except asking.UnusableReplyError as error:
            raise UnusableError(error.explain("reply")) from None
        except Exception as error:
            self.model_errors.append(error)
            raise


class UnusableError(PlanloomError):
    """The model answered, but never in a way that could be trusted."""


SCENE: ContextVar[Scene] = ContextVar("planloom_scene")


def current_scene() -> Scene:
    if (scene := SCENE.get(None)) is None:
        raise PlanloomError("An action has a model and a memory only while a Role is running it.")
    return scene


def whole_text(reply: AIMessage) -> str:
    text = final_text(reply)
    if fault := ending_fault(reply) or (None if text else "the reply is empty"):
        raise PlanError([fault])
    return text
