"""`Action`: one thing that a role can do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.messages import BaseMessage

from planloom.errors import ConfigurationError, PlanloomError
from planloom.models.prompts import GIVES_UP
from planloom.options import Limits
from planloom.roles.message import Message
from planloom.roles.scene import current_scene, whole_text
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.tasks.values import as_text, to_json


class Action:
    """Takes a text and gives one. As it stands it asks the role's model; give it `run` to do anything else.

    ```python
    write = Action("WriteCode", "Writes a script.", prefix="Reply with Python code alone.")

    class CountWords(Action):
        description = "Counts the words in a text."

        def run(self, text):
            return len(text.split())
    ```

    Args:
        name: What `cause_by` and `watch` call it. A subclass is named after itself.
        description: Tells the model when to choose it. A subclass's docstring will do.
        prefix: Instructions for each of the action's own model calls.
        run: A sync or async function of the text, in place of the `run` method.
    """

    name: str = ""
    description: str = ""
    prefix: str = ""
    _function: Callable[[str], Any] | None = None

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls.description = (
            vars(cls).get("description") or inspect.cleandoc(cls.__doc__ or "") or cls.description
        )

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        prefix: str | None = None,
        run: Callable[[str], Any] | None = None,
    ) -> None:
        self.name = self.name if name is None else name
        self.description = self.description if description is None else description
        self.prefix = self.prefix if prefix is None else prefix
        self._function = run
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigurationError(f'An action needs a name, as in Action("WriteCode"), not {self.name!r}.')
        if run is not None and not callable(run):
            raise ConfigurationError(
                f"The action {self.name!r}: run must be a function of one text, not {run!r}."
            )

    def run(self, text: str) -> Any:
        """Do the work. An override may be `async def`.

        Return text, any value to be written as JSON, or a `Message` to choose `send_to`. Raise to fail.
        """
        return self.ask(text) if self._function is None else self._function(text)

    def ask(self, prompt: str) -> str:
        """Ask the role's model, which is also given the role, this action's `prefix` and the role's memory."""
        return run_blocking(_ask(self, BLOCKING, prompt))

    async def aask(self, prompt: str) -> str:
        """`ask`, for an async `run`."""
        return await _ask(self, AWAITING, prompt)

    @property
    def memory(self) -> list[Message]:
        """What the role has observed and done on this thread, oldest first."""
        return list(current_scene().memory)

    def __repr__(self) -> str:
        return f"Action({self.name!r})"


async def _ask(action: Action, driver: Driver, prompt: str) -> str:
    return await current_scene().ask(driver, "executor", action.prefix, prompt, whole_text)


def own_work(action: Action) -> Callable[[str], Any] | None:
    """The user's code for the action, or `None` where it only asks the model."""
    return action._function if type(action).run is Action.run else action.run


async def perform(action: Action, text: str, driver: Driver) -> Message:
    """Run a sync or an async action, under a sync or an async run."""
    work = own_work(action)
    if work is None:
        value: Any = await _ask(action, driver, text)
        if value.startswith(GIVES_UP):  # Or the next action would take the excuse for the work.
            raise PlanloomError(value.removeprefix(GIVES_UP).strip() or "the model could not do it")
    elif inspect.iscoroutinefunction(work):
        value = await driver.call(None, functools.partial(work, text))
    else:
        value = await driver.call(functools.partial(work, text), None)
    if inspect.isawaitable(pending := value):  # As a lambda round an async function gives.
        value = await driver.call(None, lambda: pending)
    role = current_scene().role
    source: dict[str, Any] = {"cause_by": action.name, "sent_from": role.name, "send_to": role.send_to}
    if isinstance(value, Message):
        return Message(**source | value.model_dump(exclude_unset=True, exclude={"sent_from"}))
    said = value.text if isinstance(value, BaseMessage) else "" if value is None else value
    return Message(as_text(to_json(said, Limits.max_result_size)), **source)
