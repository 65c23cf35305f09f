"""An agent's arguments, checked once and put in the form that the nodes use."""

import datetime
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage

from planloom.calls.effects import Powers
from planloom.calls.guards import Guard
from planloom.calls.middleware import Middleware
from planloom.calls.toolbox import PreparedTool
from planloom.errors import ConfigurationError
from planloom.options import Limits, ToolOptions, require_number
from planloom.plans.checks import KindChecks, Rules
from planloom.providers.structured import ResponseFormat
from planloom.runtime.slots import Slots
from planloom.state.agent_state import AgentState, turn_of
from planloom.state.app_state import AppState
from planloom.state.turn import Lock, Turn
from planloom.tasks.records import TaskRecord
from planloom.tasks.spelling import suggest

Node = Literal["planner", "executor", "reviewer", "replanner", "summarizer"]
ReviewMode = Literal["auto", "end", "each", "failures"]
PlanFormat = Literal["program", "json"]
StructuredOutput = Literal["text", "json_mode", "json_schema", "function_calling"]
ApprovalRule = bool | Callable[[dict[str, Any]], bool] | Mapping[str, Any]

NODES: tuple[Node, ...] = get_args(Node)


def local_time() -> datetime.datetime:
    return datetime.datetime.now().astimezone()


@dataclass
class Settings:
    """See `create_plan_agent` for what each one means."""

    models: Mapping[str, BaseChatModel | None] = field(default_factory=dict)
    tools: Mapping[str, PreparedTool] = field(default_factory=dict)
    kinds: Mapping[str, KindChecks] = field(default_factory=dict)
    planner: Any = None
    """Any object with `create_plan`; see `Planner`."""
    system_prompt: str | None = None
    system_mark: dict[str, Any] | None = None
    """The mark for the provider's cache that `system_prompt` came with."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    review: ReviewMode = "auto"
    max_plan_revisions: int = 3
    max_concurrency: int = 32
    limits: Limits = field(default_factory=Limits)
    tool_options: Mapping[str, ToolOptions] = field(default_factory=dict)
    approve_plan: bool = False
    interrupt_on: Mapping[str, ApprovalRule | Guard] = field(default_factory=dict)
    at_most_once: Collection[str] = ()
    locked: bool = False
    agents: Mapping[str, Any] = field(default_factory=dict)
    middleware: Middleware = field(default_factory=lambda: Middleware(()))
    response_format: ResponseFormat | None = None
    structured_output: StructuredOutput = "text"
    plan_format: PlanFormat = "program"
    clock: Callable[[], datetime.datetime] = local_time
    notice: Callable[[Any], str | None] | None = None
    chosen_models: Collection[str] = ()
    """The nodes that were given a model by name, in `models=`."""
    name: str | None = None
    never_saved: bool = False
    """Set by `checkpointer=False`, with which a subgraph declines its parent's checkpointer."""
    app: AppState = field(default_factory=AppState)
    tool_messages: bool = False
    like_create_agent: bool = False
    provider_tools: Sequence[dict[str, Any]] = ()
    """Tools that the model's provider runs, such as its web search."""
    tool_slots: dict[str, Slots] = field(init=False)

    def __post_init__(self) -> None:
        self._check_values()
        self._check_names()
        self.interrupt_on = {
            name: Guard.read(name, rule) if isinstance(rule, Mapping) else rule
            for name, rule in self.interrupt_on.items()
            if rule is not False
        }
        caps = {name: options.max_concurrency for name, options in self.tool_options.items()}
        self.tool_slots = {name: Slots(cap) for name, cap in caps.items() if cap}

    def _check_values(self) -> None:
        if self.review not in get_args(ReviewMode):
            raise ConfigurationError(
                f'review must be "auto", "end", "each" or "failures", not {self.review!r}.'
            )
        if self.structured_output not in (methods := get_args(StructuredOutput)):
            raise ConfigurationError(
                f"structured_output must be one of {methods}, not {self.structured_output!r}."
            )
        if self.plan_format not in get_args(PlanFormat):
            raise ConfigurationError(f'plan_format must be "program" or "json", not {self.plan_format!r}.')
        for name, function in (("clock", self.clock), ("notice", self.notice)):
            if function is not None and (not callable(function) or inspect.iscoroutinefunction(function)):
                raise ConfigurationError(f"{name} must be a plain function, not {function!r}.")
        require_number("max_plan_revisions", self.max_plan_revisions, least=0)
        require_number("max_concurrency", self.max_concurrency, least=1)
        _require("limits", self.limits, Limits, "a Limits")
        _require("approve_plan", self.approve_plan, bool, "True or False")
        _require("tool_messages", self.tool_messages, bool, "True or False")
        _require("like_create_agent", self.like_create_agent, bool, "True or False")
        if self.locked and self.provider_tools:
            raise ConfigurationError(
                "locked=True cannot hold a provider's built-in tool, which the provider runs."
            )
        _require("locked", self.locked, bool, "True or False")
        _require("interrupt_on", self.interrupt_on, Mapping, 'a dict such as {"send_email": True}')
        for name, options in self.tool_options.items():
            _require(f"tool_options[{name!r}]", options, ToolOptions, "a ToolOptions")
        for name, text in self.prompts.items():
            _require(f"prompts[{name!r}]", text, str, "text")
        for name, rule in self.interrupt_on.items():
            if inspect.iscoroutinefunction(rule):
                raise ConfigurationError(
                    f"interrupt_on[{name!r}] must be a plain function, not an async one."
                )
            if not (callable(rule) or isinstance(rule, Mapping | Guard)):
                _require(f"interrupt_on[{name!r}]", rule, bool, "True, False or a function of the arguments")
        for name, agent in self.agents.items():
            if not callable(getattr(agent, "invoke", None)):
                raise ConfigurationError(
                    f"agents[{name!r}] must be an agent, a graph or a Role, not {agent!r}."
                )
        if self.response_format and self.models.get("summarizer") is None:
            raise ConfigurationError(
                "response_format needs a model to fill it in, and the summarizer has none."
            )

    def _check_names(self) -> None:
        named: dict[str, tuple[Collection[str], Collection[str], str]] = {
            "interrupt_on": (self.interrupt_on, self.tools, "tools"),
            "at_most_once": (self.at_most_once, self.tools, "tools"),
            "tool_options": (self.tool_options, self.tools, "tools"),
            "models": (self.models, NODES, "nodes"),
            "prompts": (self.prompts, NODES, "nodes"),
        }
        for option, (names, known, noun) in named.items():
            for name in names:
                if name not in known:
                    hint = suggest(str(name), known, noun)
                    raise ConfigurationError(
                        f"{option} names {name!r}, which is not one of the {noun}; {hint}"
                    )

    @property
    def read_only_tools(self) -> set[str]:
        return {name for name, tool in self.tools.items() if tool.side_effects is False}

    @property
    def tool_powers(self) -> Powers:
        return Powers(self.app.keys, self.like_create_agent)

    @property
    def asks_people(self) -> bool:
        return bool(self.approve_plan or self.interrupt_on or self.at_most_once)

    def now(self) -> datetime.datetime:
        now = self.clock()
        if not isinstance(now, datetime.datetime) or now.utcoffset() is None:
            raise ConfigurationError(f"clock must give a datetime with a time zone, not {now!r}.")
        return now

    def makes_own_call(self, node: Node, writer: Node) -> bool:
        """Whether `node` asks its own model, although the model of `writer` has done its work for it."""
        model = self.models.get(node)
        return model is not None and (
            node in self.prompts
            or (node == "summarizer" and self.response_format is not None)
            or (node in self.chosen_models if writer == "planner" else model is not self.models.get(writer))
        )

    def can_revise(self, turn: Turn) -> bool:
        """Whether a revision could be written at all. The graph's edges hold the limit on how many."""
        return (
            self.models.get("replanner") is not None
            and turn.review.plan_is_revisable
            and not turn.review.is_stalled
            and not turn.approvals.was_refused_outright
        )

    def instructions(self, node: Node, state: AgentState) -> str:
        """The user's own words for one node's system message."""
        # The conversation's own system messages join it, since some chat templates refuse one that is not first.
        said = [message.text for message in state.get("messages", []) if isinstance(message, SystemMessage)]
        return "\n\n".join(filter(None, [self.system_prompt, self.prompts.get(node), *said]))

    @property
    def hooks_every_call(self) -> bool:
        """Whether the calls of the planner, reviewer, replanner and summarizer are the app's to shape."""
        return self.like_create_agent and bool(self.middleware.has_model_hooks or self.provider_tools)

    def usable_tools(self, lock: Lock) -> Mapping[str, PreparedTool]:
        tools = self.locked_tools(lock)
        if hidden := lock.hidden_tools:
            return {name: tool for name, tool in tools.items() if name not in hidden}
        return tools

    def locked_tools(self, lock: Lock) -> Mapping[str, PreparedTool]:
        """The tools that locked mode allows, whether or not middleware hides them."""
        if lock.tools is None:
            return self.tools
        return {name: self.tools[name] for name in lock.tools if name in self.tools}

    def owner_descriptions(self) -> dict[str, str]:
        return {name: str(getattr(agent, "description", None) or "") for name, agent in self.agents.items()}

    def rules(
        self,
        state: AgentState,
        earlier: Mapping[str, TaskRecord],
        *,
        tools: Mapping[str, PreparedTool] | None = None,
    ) -> Rules:
        """What a plan, or more of one, is checked against in the turn that `state` holds."""
        turn = turn_of(state)
        return Rules(
            kinds=self.kinds,
            tools=self.usable_tools(turn.lock) if tools is None else tools,
            max_tasks=self.limits.max_tasks,
            max_depth=self.limits.max_depth,
            has_model=self.planner is None or self.models.get("executor") is not None,
            owners=self.agents.keys(),
            inputs=state.get("inputs") or {},
            earlier=earlier,
            refused=turn.approvals.refused_digests,
        )


def settings_of(agent: Any) -> Settings | None:
    """Those that a plan agent was built with. `None` for any other agent."""
    gate = getattr(getattr(agent, "builder", None), "gate", None)
    return found if isinstance(found := getattr(gate, "settings", None), Settings) else None


def _require(name: str, value: Any, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ConfigurationError(f"{name} must be {wanted}, not {value!r}.")
