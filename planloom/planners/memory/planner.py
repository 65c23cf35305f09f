"""`PlanMemory`: keeps plans that completed, for each user, and plans a request of the same form from them."""

import asyncio
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool
from langgraph.store.base import SearchItem

from planloom.calls.toolbox import PreparedTool
from planloom.errors import ConfigurationError, PlanError
from planloom.models import prompts
from planloom.options import require_number
from planloom.planners.base import DrivenPlanner, PlanLike, Planner, StoredProgram, why_no_plan
from planloom.planners.llm import LLMPlanner, checked_for_thread, prepared, rules_for, session_for
from planloom.planners.memory import forms, programs, vocabulary
from planloom.planners.memory.generalise import UnsureError, generalise
from planloom.planners.memory.rewriting import defaults_in
from planloom.planners.templates.splicing import inputs_in
from planloom.plans.checks import checked_plan
from planloom.plans.plan import Plan, read_plan
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.session.session import Session
from planloom.state.agent_state import AgentState, all_tasks, current_tasks
from planloom.tasks import references
from planloom.tasks.records import as_planned, named, work_digest
from planloom.tasks.secrets import redact
from planloom.tasks.values import as_json, digest

MEMORY_FORMAT = 1
PROGRAM_FORMAT = 2
"""An entry with a `program` in place of `tasks`. A release that cannot run one leaves it alone."""
NOTE = "plan_memory"
"""The key in `tasks_context["metadata"]` that says where a turn's plan came from."""

_MAX_REQUEST = 2_000
_MAX_PLAN = 50_000
_SURPLUS = 100
"""How many plans beyond the bound one read can see, and so remove."""

log = logging.getLogger("planloom.memory")


class PlanMemory(DrivenPlanner):
    """Wraps a planner, and reuses its plans for requests that differ only in their values.

    ```python
    agent = create_plan_agent(model, tools, planner=PlanMemory(), store=store)
    agent.invoke({"messages": "Add 2 and 3"}, {"configurable": {"user_id": "u1"}})
    ```

    A plan is kept only if it completed as written and every value in it is accounted for. It is dropped the
    first time that it falls short. The `planloom.memory` logger says at INFO why a plan was not kept.

    Args:
        planner: Plans what is not remembered. By default, `LLMPlanner`.
        max_plans: Kept for each user. The least recently used go first.
        default_user: Whose memory a run with no `user_id` uses. By default such a run uses none, so that
            strangers never share one.
    """

    def __init__(
        self, planner: Planner | None = None, *, max_plans: int = 100, default_user: str | None = None
    ) -> None:
        self.planner = LLMPlanner() if planner is None else planner
        if not callable(getattr(self.planner, "create_plan", None)) or isinstance(planner, type):
            raise ConfigurationError(f"PlanMemory wraps a Planner object, not {planner!r}.")
        require_number("max_plans", max_plans, least=1)
        self.model = getattr(self.planner, "model", None)
        self.max_plans = max_plans
        self.default_user = default_user
        self._warned = False

    @staticmethod
    def namespace(user_id: object) -> tuple[str, ...]:
        """Where in the store a user's plans are, to list or delete them."""
        # A label may hold no dot, and some stores match one by its prefix, so the id goes in as a digest.
        return ("planloom", "plans", digest(str(user_id)))

    def explain_no_plan(self, goal: str) -> str:
        return why_no_plan(self.planner, goal)

    async def _plan(
        self, driver: Driver, goal: str, tools: Sequence[BaseTool], state: AgentState
    ) -> PlanLike | None:
        session = session_for(driver, state)
        shelf = self._shelf(session)
        if session.settings.like_create_agent and session.settings.middleware.has_model_hooks:
            log.info("Plan memory is off: a reused plan would pass by the hooks around the planning call.")
            shelf = None
        messages = state.get("messages", [])
        if shelf and prompts.answers_a_question(messages):
            log.info("No plan is reused or remembered: the request answers a question, so it is only a part.")
            shelf = None
        is_plain = len(goal) <= _MAX_REQUEST and not prompts.attachments(messages)
        if shelf and is_plain:
            for item in await shelf.read():
                if plan := _recall(session, item.value, goal, tools):
                    plan.metadata = {NOTE: _note(session, shelf, plan) | {"reused": True, "key": item.key}}
                    return plan
        made: PlanLike | None = await driver.method(self.planner, "create_plan", goal, tools, state)
        if made is None or isinstance(made, StoredProgram) or not (shelf and is_plain):
            return made
        plan, faults = read_plan(made)
        # A plan with inputs of its own is a template's, and costs nothing to make again.
        if faults or not (plan.tasks or plan.program) or plan.inputs or not plan.revisable:
            return made
        plan.metadata = plan.metadata | {NOTE: _note(session, shelf, plan) | {"reused": False}}
        return plan

    def on_finish(self, state: AgentState) -> None:
        run_blocking(self._finish(BLOCKING, state))

    async def aon_finish(self, state: AgentState) -> None:
        if type(self).on_finish is not PlanMemory.on_finish:  # A subclass changed only the sync form.
            return await asyncio.to_thread(self.on_finish, state)
        return await self._finish(AWAITING, state)

    async def _finish(self, driver: Driver, state: AgentState) -> None:
        session = session_for(driver, state)
        note = (state.get("tasks_context") or {}).get("metadata", {}).get(NOTE) or {}
        is_noted = bool(note) and note.get("turn") == session.turn.id
        if not (is_noted and note["reused"]) and hasattr(self.planner, "on_finish"):
            await driver.method(self.planner, "on_finish", state)
        if not is_noted:
            return
        shelf = _Shelf(session, tuple(note["namespace"]), self.max_plans)
        tasks = current_tasks(state)
        went_as_written = (
            state.get("status") == "completed"
            and not state.get("revisions")
            and len(session.turn.rounds) == session.turn.stages == 1
            and all(task["status"] != "deleted" for task in tasks)
            and all(decision["type"] != "edit" for decision in session.turn.approvals.decisions.values())
            and _fingerprint(tasks) == note["plan"]
        )
        if note["reused"]:
            await (shelf.touch(note["key"]) if went_as_written else shelf.drop(note["key"]))
        # State can be edited, so the note alone must not be enough to write into someone's memory.
        elif went_as_written and (own := self._shelf(session)) and own.namespace == shelf.namespace:
            try:
                entry = _entry(session)
            except UnsureError as reason:
                log.info("The plan was not remembered: %s.", reason)
            else:
                await shelf.keep(digest(entry["form"], entry["setup"]), entry)

    def _shelf(self, session: Session) -> "_Shelf | None":
        if session.runtime.store is None:
            raise ConfigurationError(
                "PlanMemory keeps plans in a store. Pass store= to create_plan_agent, or to its parent graph."
            )
        user = _user(session)
        user = self.default_user if user is None else user
        if user is None and not self._warned:
            self._warned = True
            log.warning(
                "This run has no user, so no plan is reused or remembered. Give user_id in its context or "
                "config, or PlanMemory(default_user=...) if there is only one user."
            )
        return None if user is None else _Shelf(session, self.namespace(user), self.max_plans)


class _Shelf:
    """One user's plans. A store that fails is logged: the work is not lost for the sake of a saving."""

    def __init__(self, session: Session, namespace: tuple[str, ...], max_plans: int) -> None:
        self._session, self.namespace, self._max_plans = session, namespace, max_plans

    async def read(self) -> list[SearchItem]:
        """The plans that this release can read, the most recently used first."""
        items = await self._call("search", limit=self._max_plans + _SURPLUS) or []
        ours = [item for item in items if item.value.get("format") in (MEMORY_FORMAT, PROGRAM_FORMAT)]
        return sorted(ours, key=lambda item: str(item.value.get("used_at")), reverse=True)

    async def keep(self, key: str, entry: dict[str, Any]) -> None:
        await self._put(key, entry)
        for item in (await self.read())[self._max_plans :]:
            await self.drop(item.key)

    async def touch(self, key: str) -> None:
        if item := await self._call("get", key):
            await self._put(key, item.value)

    async def drop(self, key: str) -> None:
        await self._call("delete", key)

    async def _put(self, key: str, entry: dict[str, Any]) -> None:
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        await self._call("put", key, entry | {"used_at": now}, index=False)

    async def _call(self, method: str, *args: Any, **options: Any) -> Any:
        session = self._session
        try:
            return await session.driver.method(
                session.runtime.store, method, self.namespace, *args, **options
            )
        except Exception as error:
            log.warning("Plan memory's store failed to %s: %s", method, redact(repr(error)))
            return None


def _user(session: Session) -> object:
    """A server's authenticated user comes first, as any client can write a `user_id`."""
    context, configurable = session.runtime.context, session.config.get("configurable", {})
    named = (
        getattr(getattr(session.runtime.server_info, "user", None), "identity", None),
        configurable.get("langgraph_auth_user_id"),
        context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None),
        configurable.get("user_id"),
    )
    return next((user for user in named if user not in (None, "")), None)


def _note(session: Session, shelf: _Shelf, plan: Plan) -> dict[str, Any]:
    if plan.program is not None:  # The ids of its tasks depend on those that the thread has.
        plan = checked_for_thread(session, plan)
    return {
        "turn": session.turn.id,
        "namespace": list(shelf.namespace),
        "plan": _fingerprint(plan.tasks),
    }


def _fingerprint(tasks: Sequence[Mapping[str, Any]]) -> str:
    """It changes when a person edits the plan, or a task adds to it."""
    return digest([(work_digest(task), sorted(task.get("blocked_by", ()))) for task in tasks])


def _setup(session: Session) -> str:
    """Agents that share a store, or an agent whose instructions have changed, plan differently."""
    return digest(session.settings.name, session.settings.instructions("planner", session.state))


def _signature(tool: PreparedTool) -> str:
    return digest(tool.tool.description, tool.arguments.schema, tool.returns)


def _entry(session: Session) -> dict[str, Any]:
    state, tools, goal = session.state, session.settings.tools, session.turn.goal
    tasks = [as_planned(task) for task in current_tasks(state)]
    if len(as_json(tasks)) > _MAX_PLAN:
        raise UnsureError(f"it is longer than {_MAX_PLAN:,} characters")
    used = named(tasks, "tool", "tools")
    if not tools.keys() >= set(used):
        raise UnsureError("the agent that resumed it lacks one of its tools")
    said = [
        message for message in session.state.get("messages", []) if not isinstance(message, SystemMessage)
    ]
    has_context = len(said) > 1 or len(all_tasks(state)) > len(tasks)
    if has_context and not vocabulary.stands_alone(goal, used):
        raise UnsureError("the request may lean on the conversation before it")
    program = session.turn.program
    general = generalise(goal, tasks, program, {name: tools[name] for name in used})
    if has_context and forms.has_fixed_clause(general.form):
        raise UnsureError("the conversation before it may have settled a part of the request")
    return {
        "format": MEMORY_FORMAT if program is None else PROGRAM_FORMAT,
        "form": general.form,
        "exact": general.exact,
        **general.plan,
        "tools": {name: _signature(tools[name]) for name in used},
        "setup": _setup(session),
        "fixed_inputs": _fixed_inputs(state.get("inputs") or {}, tasks, [tools[name] for name in used]),
    }


def _fixed_inputs(
    given: Mapping[str, Any], tasks: Sequence[Any], tools: Sequence[PreparedTool]
) -> dict[str, str]:
    """A digest of each input that may have shaped the plan. Only a text or number that it reads is like a slot."""
    read, defaults = inputs_in(tasks), list(defaults_in([tool.arguments.schema for tool in tools]))
    return {
        name: digest(value)
        for name, value in given.items()
        if name not in read or type(value) not in (str, int, float) or value in defaults
    }


def _fits_inputs(entry: Mapping[str, Any], plan: Plan, given: Mapping[str, Any]) -> bool:
    """A planner is shown the inputs, so they are part of the request."""
    fixed: dict[str, str] = entry.get("fixed_inputs", {})
    read = inputs_in(plan.tasks)
    return fixed == {
        name: digest(value) for name, value in given.items() if name in fixed or name not in read
    }


def _recall(session: Session, entry: Mapping[str, Any], goal: str, tools: Sequence[BaseTool]) -> Plan | None:
    try:
        values = (
            forms.match(entry["form"], goal, exact=entry["exact"])
            if entry["setup"] == _setup(session)
            else None
        )
        given = session.state.get("inputs") or {}
        if values is None or values.keys() & given.keys():
            return None
        today = prepared(session, tools)
        if any(name not in today or _signature(today[name]) != mark for name, mark in entry["tools"].items()):
            return None
        rules = rules_for(session, tools)
        # With the values in place, the tools' schemas judge them too: 2.5 is no count.
        if entry["format"] == PROGRAM_FORMAT:
            checked_plan(Plan(program=programs.filled(entry["program"], values), inputs=values), rules)
            plan: Plan = StoredProgram(
                **vars(checked_plan(Plan(program=entry["program"], inputs=values), rules))
            )
        else:
            checked_plan(Plan(_filled(entry["tasks"], values), inputs=values), rules)
            plan = checked_plan(Plan(entry["tasks"], inputs=values), rules)
        return plan if _fits_inputs(entry, plan, given) else None
    except PlanError as error:
        log.info("A remembered plan does not fit: %s", error)
    except (LookupError, TypeError, AttributeError, re.error) as error:
        log.warning("A remembered plan is damaged, and was passed over: %r", error)
    return None


def _filled(value: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    return next((references.escape(values[name]) for name in values if value == f"${{inputs.{name}}}"), value)
