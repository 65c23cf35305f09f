"""What a role is: its checked settings, and which messages it acts on. `turn` and `rounds` run one."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args

from langchain.agents.middleware import AgentState
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel
from typing_extensions import is_typeddict

from planloom.adapter.state_access import write_to_state
from planloom.errors import ConfigurationError
from planloom.execution.policy import EDITS, RUNS_AN_ACTION
from planloom.graphs.agent import PlanAgent, create_plan_agent
from planloom.models import prompts
from planloom.models.resolve import ModelLike, resolve_model
from planloom.options import require_number
from planloom.roles.action import ADDRESSES, Action, chosen_address, custom_run, known_as, perform
from planloom.roles.message import USER, USER_REQUIREMENT, Message, names_of
from planloom.runtime.driver import AWAITING, BLOCKING, run_blocking
from planloom.tasks.values import as_text

Mode = Literal["react", "by_order", "plan_and_act"]
ActionLike = Action | type[Action]


class RoleDefinition:
    """The arguments of `Role`, which documents them."""

    def __init__(
        self,
        name: str,
        profile: str = "",
        goal: str = "",
        actions: Iterable[ActionLike] = (),
        *,
        watch: ActionLike | str | Iterable[ActionLike | str] = USER_REQUIREMENT,
        send_to: "RoleDefinition | str | Iterable[RoleDefinition | str]" = (),
        mode: Mode = "react",
        model: ModelLike | None = None,
        max_react_loop: int = 5,
        plan_options: Mapping[str, Any] | None = None,
    ) -> None:
        # The name becomes part of a graph node's name, in which LangGraph reserves "|" and ":".
        if not isinstance(name, str) or not name.strip() or set(name) & set("|:") or name == USER:
            raise ConfigurationError(
                f"{name!r} cannot name a role. Use a text without | or :, other than {USER!r}."
            )
        self.name, self.profile, self.goal = name, profile, goal
        self.mode, self.max_react_loop = mode, max_react_loop
        self.actions = self._read_actions(actions)
        self.watch = self._read_names("watch", watch)
        self.send_to = self._read_names("send_to", send_to)
        self.model = None if model is None else resolve_model(model)
        self._check_settings(plan_options)
        self.plan_agent = self._build_plan_agent(dict(plan_options or {})) if mode == "plan_and_act" else None

    def observes(self, message: Message) -> bool:
        """Whether the role acts on this message."""
        if message.send_to:
            return self.name in message.send_to
        return message.cause_by in self.watch and message.sent_from != self.name

    @property
    def description(self) -> str:
        """Tells a planner which tasks to give this role."""
        who = ": ".join(filter(None, (self.profile, self.goal)))
        return f"{who} (actions: {', '.join(action.name for action in self.actions)})".strip()

    @property
    def persona(self) -> str:
        """The first sentences of each system message that the role sends to its model."""
        who = ", ".join(filter(None, (self.name, self.profile)))
        return f"You are {who}." + (f" Your goal: {self.goal}" if self.goal else "")

    @property
    def _runs_own_code(self) -> bool:
        """Read by an agent that has this role as an owner, to say where its guards may not reach."""
        return any(custom_run(action) is not None for action in self.actions)

    def __repr__(self) -> str:
        return f"Role({self.name!r})"

    def _error(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"The role {self.name!r}: {problem}.")

    def _read_actions(self, given: Any) -> tuple[Action, ...]:
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        actions = tuple(one() if isinstance(one, type) and issubclass(one, Action) else one for one in listed)
        if not actions:
            raise self._error("it needs at least one action")
        for action in actions:
            if not isinstance(action, Action):
                raise self._error(f'{action!r} is not an Action; wrap a function as Action("Name", run=...)')
        for name, count in Counter(action.name for action in actions).items():
            if count > 1:
                raise self._error(f"two actions are named {name!r}; give each a name of its own")
        return actions

    def _read_names(self, option: str, given: Any) -> tuple[str, ...]:
        names = names_of(given)
        if not all(isinstance(name, str) and name for name in names):
            raise self._error(f"{option} takes names, or the actions or roles themselves, not {given!r}")
        return tuple(names)

    def _check_settings(self, plan_options: Mapping[str, Any] | None) -> None:
        if self.mode not in get_args(Mode):
            raise self._error(f'mode must be "react", "by_order" or "plan_and_act", not {self.mode!r}')
        require_number("max_react_loop", self.max_react_loop, least=1)
        if plan_options and self.mode != "plan_and_act":
            raise self._error('plan_options are for mode="plan_and_act"')
        if self.model is not None:
            return
        if model_actions := [action.name for action in self.actions if custom_run(action) is None]:
            raise self._error(f"the action {model_actions[0]!r} has no run of its own, so it needs model=")
        model_plans = self.mode == "plan_and_act" and "planner" not in (plan_options or {})
        if model_plans or (self.mode == "react" and len(self.actions) > 1):
            raise self._error(
                f'in mode "{self.mode}" a model chooses the actions; give model=, or mode="by_order"'
            )

    def _build_plan_agent(self, options: dict[str, Any]) -> PlanAgent:
        options["system_prompt"] = prompts.join(self.persona, options.get("system_prompt"))
        try:
            options["state_schema"] = _with_addresses(options.get("state_schema") or AgentState)
            return create_plan_agent(self.model, list(map(_as_tool, self.actions)), **options)
        except TypeError as error:
            raise self._error(f"plan_options cannot be used: {error}") from None


def _with_addresses(schema: Any) -> Any:
    if not is_typeddict(schema):
        return schema  # The plan agent says what is wrong with it.

    class RoleState(schema):  # type: ignore[misc]
        planloom_addresses: Annotated[dict[str, Any], operator.or_]

    return RoleState


# Declared, because LangChain changes the process's warning filters when it infers a schema, which races in threads.
class _ActionArguments(BaseModel):
    text: Any


def _as_tool(action: Action) -> BaseTool:
    def note_edit(text: str) -> None:
        EDITS.get([]).append({"text": text})

    def result_of(output: Message) -> str:
        """The plan is given the text alone. The address goes to the state, so it is saved with the call."""
        write_to_state(ADDRESSES, {known_as(action): chosen_address(output)})
        return output.content

    def run(text: Any) -> str:
        return result_of(run_blocking(perform(action, as_text(text), BLOCKING, note_edit)))

    async def arun(text: Any) -> str:
        return result_of(await perform(action, as_text(text), AWAITING, note_edit))

    return StructuredTool.from_function(
        run,
        arun,
        name=action.name,
        description=action.description or action.name,
        args_schema=_ActionArguments,
        metadata={RUNS_AN_ACTION: True},
    )
