"""`Action`: one thing that a role can do."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import ToolException

from planloom.calls.effects import Effects, as_update, effects_in
from planloom.calls.facts import DECLARED_ABOVE
from planloom.calls.reading import Reading
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.errors import ConfigurationError, PlanloomError
from planloom.execution.owner_actions import call_as_tool, tool_behind
from planloom.execution.owner_guard import OwnerGuard
from planloom.execution.policy import DELEGATION, STANDS_FOR, Delegation, StandsFor
from planloom.models.prompts import HOW_TO_GIVE_UP
from planloom.options import Limits
from planloom.plans.earlier_calls import CallRecord
from planloom.providers.replies import reason_to_give_up
from planloom.roles.context import complete_text, current_context
from planloom.roles.message import Message
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.tasks.values import as_text, shorten

ADDRESSES = "planloom_addresses"


class Action:
    """A step that turns one text into another. By default it asks the role's model; give it `run` to do more.

    ```python
    write = Action("WriteCode", "Writes a script.", prefix="Reply with Python code alone.")

    class CountWords(Action):
        description = "Counts the words in a text."

        def run(self, text):
            return len(text.split())
    ```

    Args:
        name: Identifies it in `cause_by` and `watch`. For a subclass, the default is the class's name.
        description: Tells the model when to choose it. For a subclass, the default is its docstring.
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
        return list(current_context().memory)

    def __repr__(self) -> str:
        return f"Action({self.name!r})"


async def _ask(action: Action, driver: Driver, prompt: str) -> str:
    context = current_context()
    reply = await context.ask(driver, "executor", action.prefix, prompt, complete_text)
    context.replies.append(Message(reply).content)
    return reply


def custom_run(action: Action) -> Callable[[str], Any] | None:
    """The function or overridden method that the user gave, or `None` if the action only asks the model."""
    return action._function if type(action).run is Action.run else action.run


@contextlib.contextmanager
def side_effects_declared(actions: Sequence[Action]) -> Iterator[None]:
    """Tell a role's plan which of its actions stand for tools that an agent above knows to have side effects."""
    known = DECLARED_ABOVE.get()
    acting = {
        one.name: StandsFor(tool, functools.partial(_as_a_plans_call, tool.name))
        for one in actions
        if (tool := _tool_behind(one)) and tool.name in known
    }
    tokens = DECLARED_ABOVE.set(known.union(acting)), STANDS_FOR.set(acting)
    try:
        yield
    finally:
        DECLARED_ABOVE.reset(tokens[0])
        STANDS_FOR.reset(tokens[1])


def known_as(action: Action) -> str:
    """The name that its calls share with those of other roles' actions: that of any tool which it stands for."""
    tool = _tool_behind(action)
    return action.name if tool is None else tool.name


def _tool_behind(action: Action) -> PreparedTool | None:
    guard, work = DELEGATION.get(), custom_run(action)
    return tool_behind(guard, action.name, work) if work and isinstance(guard, OwnerGuard) else None


async def _run(work: Callable[[str], Any], driver: Driver, text: str) -> Any:
    if inspect.iscoroutinefunction(work):
        value = await driver.call(None, functools.partial(work, text))
    else:
        value = await driver.call(functools.partial(work, text), None)
    if inspect.isawaitable(pending := value):  # For example, from a lambda that calls an async function.
        value = await driver.call(None, lambda: pending)
    if isinstance(value, Message):
        return _unless_given_up(value)
    if isinstance(value, ToolMessage) and value.status == "error":
        raise ToolException(value.text)
    # A guard keeps the value for a later call. It must not use up an iterator, or keep a reply's fields.
    value = _unless_given_up(value.text if isinstance(value, BaseMessage) else value)
    # It is read as a tool's output is, so an action whose result cannot be kept counts as made.
    return (await Reading(Returned, None, Limits.max_result_size).finish(driver, value)).value


def _unless_given_up(value: Any) -> Any:
    """The model says that it failed. No guard may keep that as a result, and no later action receive it."""
    text = value.content if isinstance(value, Message) else value
    reason = reason_to_give_up(text) if isinstance(text, str) else None
    if reason and Message(text).content in current_context().replies:
        raise PlanloomError(reason)
    return value


def _restored(value: Any) -> Any:
    """A call that is not made again gives its first result as JSON, in which a `Message` would reach nobody."""
    if isinstance(value, dict) and value.keys() == Message.model_fields.keys():
        with contextlib.suppress(ValueError):
            return Message(**Message(**value).model_dump(exclude_defaults=True))
    return value


def _as_message(value: Any) -> Message:
    return value if isinstance(value, Message) else Message("" if value is None else as_text(value))


def _output_of(call: CallRecord) -> Any:
    """A role's plan keeps an output's address apart from its text. Any other caller keeps them together."""
    writes = dict(pair for one in effects_in(call.get("updates", ())) for pair in one.get("writes", ()))
    if ADDRESSES not in writes:
        return call["result"]
    [address] = writes[ADDRESSES].values()
    return Message(_as_message(call["result"]).content, **address)


def _as_a_plans_call(tool: str, call: CallRecord) -> CallRecord:
    if "updates" in call or "error" in call:
        return call
    output = _as_message(_restored(call["result"]))
    address = Effects(writes=[(ADDRESSES, {tool: chosen_address(output)})])
    return call | {"result": output.content, "updates": [as_update(address)]}


def chosen_address(output: Message) -> dict[str, Any]:
    """What an action has said of its output's cause and readers."""
    return output.model_dump(include={"cause_by", "send_to"}, exclude_unset=True)


async def perform(
    action: Action, text: str, driver: Driver, tell_the_plan: Callable[[str], None] | None = None
) -> Message:
    """Run an action, and give its output as a message. The action and the run may each be sync or async.

    The message has only the address that the action chose. The role that publishes it fills in the rest.
    A plan that runs it passes `tell_the_plan`, for the text that a person puts in place of `text` when asked above.
    """
    work = custom_run(action)
    if (delegation := DELEGATION.get()) is not None:  # Under `invoke`, a role outlives the turn's time limit.
        delegation.batch.session.meter.check_time()
    if work is None:
        return _as_message(_unless_given_up(await _ask(action, driver, text)))

    async def start(text: str) -> Any:
        if delegation is not None and tell_the_plan is None:  # A plan's call is listed as a tool's.
            _list_as_started(delegation, action, text)
        return await _run(work, driver, text)

    if isinstance(delegation, OwnerGuard) and (tool := _tool_behind(action)):
        value = _restored(
            await call_as_tool(delegation, tool, text, driver, start, _output_of, tell_the_plan)
        )
    else:
        value = await start(text)
    return _as_message(value)


def _list_as_started(delegation: Delegation, action: Action, text: str) -> None:
    """If the owner's task fails or is cancelled, whoever tries again must know. The request is known already."""
    shown = "..." if text.startswith(HOW_TO_GIVE_UP) else repr(shorten(text, 200))
    for level in delegation.levels():
        level.calls.actions.append(f"{action.name}({shown})")
