"""`Role`: who acts, on which news, and in which order."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from planloom.errors import ConfigurationError
from planloom.graphs.agent import PlanAgent, create_plan_agent
from planloom.models import prompts
from planloom.models.resolve import ModelLike, resolve_model
from planloom.options import require_number
from planloom.roles.action import Action, own_work, perform
from planloom.roles.environment import Environment, alone
from planloom.roles.message import USER, USER_REQUIREMENT, Message, names_of
from planloom.runtime.driver import AWAITING, BLOCKING, run_blocking
from planloom.tasks.values import as_text

Mode = Literal["react", "by_order", "plan_and_act"]
ActionLike = Action | type[Action]


class Role:
    """Observes news, thinks, acts and publishes. It holds no state, so one role can serve many threads.

    ```python
    coder = Role("Ada", "Coder", "Write code that runs", [write, run], mode="by_order", model=model)
    out = coder.invoke("Print the first ten primes")
    ```

    Args:
        name: What `send_to` calls it.
        profile: Its job, such as "Coder".
        goal: What it works towards.
        actions: `Action` objects or classes.
        watch: The causes of the news that it acts on: actions, or their names.
        send_to: The roles that its output is addressed to. By default, any that watch the action.
        mode: In `"react"` the model picks each action, in `"by_order"` each gets the last one's output, and
            in `"plan_and_act"` the actions are the tools of a plan agent.
        model: A chat model or `"provider:name"`, for thinking and for the actions' own calls.
        max_react_loop: The most actions that `"react"` runs for one piece of news.
        plan_options: Further arguments to `create_plan_agent`, for `"plan_and_act"`.
    """

    def __init__(
        self,
        name: str,
        profile: str = "",
        goal: str = "",
        actions: Iterable[ActionLike] = (),
        *,
        watch: ActionLike | str | Iterable[ActionLike | str] = USER_REQUIREMENT,
        send_to: "Role | str | Iterable[Role | str]" = (),
        mode: Mode = "react",
        model: ModelLike | None = None,
        max_react_loop: int = 5,
        plan_options: Mapping[str, Any] | None = None,
    ) -> None:
        # A name is part of a graph node's, where "|" and ":" have meanings.
        if not isinstance(name, str) or not name.strip() or set(name) & set("|:") or name == USER:
            raise ConfigurationError(
                f"A role's name is text without | or :, other than {USER!r}; not {name!r}."
            )
        self.name, self.profile, self.goal = name, profile, goal
        self.mode, self.max_react_loop = mode, max_react_loop
        self.actions = self._read_actions(actions)
        self.watch = self._read_names("watch", watch)
        self.send_to = self._read_names("send_to", send_to)
        self.model = None if model is None else resolve_model(model)
        self._check(plan_options)
        self.plan_agent = self._plan_agent(dict(plan_options or {})) if mode == "plan_and_act" else None

    def invoke(self, input: Any, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Take one turn, with no memory of earlier ones. Input and output are an environment's.

        A plain request is addressed to the role. A `Message` has to be one that it observes.
        """
        return self._alone.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None) -> dict[str, Any]:
        return await self._alone.ainvoke(input, config)

    def observes(self, message: Message) -> bool:
        """Whether the message is news that the role acts on."""
        if message.send_to:
            return self.name in message.send_to
        return message.cause_by in self.watch and message.sent_from != self.name

    @property
    def description(self) -> str:
        """What a planner is told of the role, as an owner of tasks."""
        who = ": ".join(filter(None, (self.profile, self.goal)))
        return f"{who} (actions: {', '.join(action.name for action in self.actions)})".strip()

    @property
    def persona(self) -> str:
        """How each of the role's system messages begins."""
        who = ", ".join(filter(None, (self.name, self.profile)))
        return f"You are {who}." + (f" Your goal: {self.goal}" if self.goal else "")

    def __repr__(self) -> str:
        return f"Role({self.name!r})"

    @functools.cached_property
    def _alone(self) -> Environment:
        return alone(self)

    def _refusal(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"The role {self.name!r}: {problem}.")

    def _read_actions(self, given: Any) -> tuple[Action, ...]:
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        actions = tuple(one() if isinstance(one, type) and issubclass(one, Action) else one for one in listed)
        if not actions:
            raise self._refusal("it needs at least one action")
        for action in actions:
            if not isinstance(action, Action):
                raise self._refusal(
                    f'{action!r} is not an Action; wrap a function as Action("Name", run=...)'
                )
        for name, count in Counter(action.name for action in actions).items():
            if count > 1:
                raise self._refusal(f"two actions are named {name!r}; give each a name of its own")
        return actions

    def _read_names(self, option: str, given: Any) -> tuple[str, ...]:
        names = names_of(given)
        if not all(isinstance(name, str) and name for name in names):
            raise self._refusal(f"{option} takes names, or things that have them, not {given!r}")
        return tuple(names)

    def _check(self, plan_options: Mapping[str, Any] | None) -> None:
        if self.mode not in get_args(Mode):
            raise self._refusal(f'mode must be "react", "by_order" or "plan_and_act", not {self.mode!r}')
        require_number("max_react_loop", self.max_react_loop, least=1)
        if plan_options and self.mode != "plan_and_act":
            raise self._refusal('plan_options are for mode="plan_and_act"')
        if self.model is not None:
            return
        if asks := [action.name for action in self.actions if own_work(action) is None]:
            raise self._refusal(f"the action {asks[0]!r} has no run of its own, so it needs model=")
        plans = self.mode == "plan_and_act" and "planner" not in (plan_options or {})
        if plans or (self.mode == "react" and len(self.actions) > 1):
            raise self._refusal(
                f'in mode "{self.mode}" a model chooses the actions; give model=, or mode="by_order"'
            )

    def _plan_agent(self, options: dict[str, Any]) -> PlanAgent:
        options["system_prompt"] = prompts.join(self.persona, options.get("system_prompt"))
        try:
            return create_plan_agent(self.model, list(map(_as_tool, self.actions)), **options)
        except TypeError as error:
            raise self._refusal(f"plan_options cannot be used: {error}") from None


def _as_tool(action: Action) -> BaseTool:
    def run(text: Any) -> str:
        return run_blocking(perform(action, as_text(text), BLOCKING)).content

    async def arun(text: Any) -> str:
        return (await perform(action, as_text(text), AWAITING)).content

    return StructuredTool.from_function(
        run, arun, name=action.name, description=action.description or action.name
    )
