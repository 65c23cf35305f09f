"""Asks a model for a plan, a nested plan or a revision, and checks what it writes."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from langchain_core.messages import AIMessage

from planloom.calls.toolbox import PreparedTool
from planloom.errors import PlanError
from planloom.models import prompts
from planloom.models.asking import ask
from planloom.models.record_view import describe_tasks, share
from planloom.models.tool_view import describe_tools
from planloom.plans.checks import Rules, checked_plan
from planloom.plans.plan import Plan, looks_like_plan
from planloom.providers import native
from planloom.providers.replies import read_json
from planloom.runtime.meter import Usage
from planloom.session.session import Session
from planloom.session.settings import Node
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks.records import TaskRecord
from planloom.tasks.values import as_json, shorten


async def write_plan(session: Session, model: Any, goal: str, tools: Mapping[str, PreparedTool]) -> Plan:
    state = session.state
    messages = state.get("messages", [])
    earlier = {task["id"]: task for task in all_tasks(state)}
    rules = session.settings.rules(state, earlier, tools=tools)
    history = prompts.conversation(messages, goal)

    def read(reply: AIMessage) -> Plan:
        plan = _read(reply, rules)
        if not (plan.tasks or plan.answer or plan.question):
            raise PlanError(['the plan is empty; give "tasks", an "answer" or a "question"'])
        return plan

    prompt = prompts.prompt(
        _system(session, "planner", prompts.PLAN, tools, f"{goal}\n{history[-1000:]}"),
        history,
        _earlier_results(session, earlier.values()),
        describe_inputs(session),
        prompts.section("Request", goal),
        attached=prompts.attachments(messages),
    )
    return await ask(session, "planner", model, prompt, read, form=native.PLAN)


async def write_revision(session: Session, model: Any, rules: Rules, reason: str) -> Plan:
    state, turn = session.state, session.turn
    tasks = current_tasks(state)
    tools = session.settings.usable_tools(turn.lock)
    used = {task["tool"] for task in tasks if task["tool"]}
    refused = [f"{call['tool']}({shorten(as_json(call['args']), 200)})" for call in turn.approvals.refused]
    prompt = prompts.prompt(
        _system(session, "replanner", prompts.REVISE, tools, f"{turn.goal}\n{reason}", used),
        prompts.conversation(state.get("messages", []), turn.goal),
        prompts.goal_section(turn.goal),
        _earlier_results(session, (task for task in all_tasks(state) if not turn.holds(task))),
        describe_inputs(session),
        prompts.section(
            "The plan so far", describe_tasks(tasks, session.settings.limits.results_budget, editable=True)
        ),
        prompts.section("Calls that a person refused, never to be made again", "\n".join(refused[-20:])),
        prompts.section("Why it needs revising", reason),
    )
    return await ask(session, "replanner", model, prompt, lambda reply: _read(reply, rules), form=native.PLAN)


async def write_subplan(session: Session, model: Any, rules: Rules, brief: str, spent: Usage) -> Plan:
    def read(reply: AIMessage) -> Plan:
        plan = _read(reply, rules)
        if not plan.tasks:  # Its "answer" may be an excuse or a question, and would pass for a result.
            raise PlanError(
                ['the plan is empty, and nobody reads an answer or a question here; give "tasks"']
            )
        return plan

    system = _system(
        session, "planner", prompts.SUBPLAN, session.settings.usable_tools(session.turn.lock), brief
    )
    return await ask(session, "planner", model, prompts.prompt(system, brief), read, spent, form=native.PLAN)


def _read(reply: AIMessage, rules: Rules) -> Plan:
    data = read_json(reply, looks_like_plan, "plan")
    if isinstance(data, dict) and isinstance(data.get("tasks"), str):  # Usual in a tool call's arguments.
        data = data | {"tasks": read_json(AIMessage(data["tasks"]), _is_list, 'list for "tasks"')}
    return checked_plan(data, rules, from_model=True)


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _system(
    session: Session,
    node: Node,
    text: str,
    tools: Mapping[str, PreparedTool],
    request: str,
    pinned: Collection[str] = (),
) -> str:
    settings = session.settings
    owners = "\n".join(
        f"{name}: {about}" if about else name for name, about in settings.owner_descriptions().items()
    )
    return prompts.join(
        text,
        'Name in "tools" every tool that a task done by a model may call.' if settings.locked else None,
        settings.instructions(node, session.state),
        prompts.section('Agents; to hand one a task, give "description" and "owner"', owners),
        prompts.section(
            "Tools", describe_tools(list(tools.values()), request, settings.limits.tools_budget, pinned)
        ),
    )


def _earlier_results(session: Session, tasks: Iterable[TaskRecord]) -> str:
    done = [task for task in tasks if task["status"] == "completed"]
    return prompts.section(
        "Results of earlier turns; refer to them by id, and give new tasks other ids",
        describe_tasks(done, session.settings.limits.results_budget // 4),
    )


def describe_inputs(session: Session, used_in: str | None = None) -> str:
    """The run's inputs; or, with `used_in`, only those that this text refers to."""
    inputs = {
        f"${{inputs.{name}}}": as_json(value)
        for name, value in (session.state.get("inputs") or {}).items()
        if used_in is None or re.search(rf"\$\{{inputs\.{re.escape(name)}[.\[}}]", used_in)
    }
    fitted = share(inputs, session.settings.limits.results_budget // 4)
    return prompts.section("Inputs", "\n".join(f"{name} = {text}" for name, text in fitted.items()))
