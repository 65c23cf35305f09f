"""Asks a model for a plan, a nested plan or a revision, and checks what it writes."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from planloom.calls.toolbox import PreparedTool
from planloom.errors import PlanError
from planloom.models import conversation, prompts, sections
from planloom.models.asking import ask
from planloom.models.hooked_call import HIDDEN
from planloom.models.next_step import Ending, Proposal, Verdict, ask_next_step, with_task_list
from planloom.models.record_lines import LineWriter
from planloom.models.tool_view import describe_tools
from planloom.plans.checks import Rules, checked_plan
from planloom.plans.plan import Plan, looks_like_plan
from planloom.providers import native
from planloom.providers.replies import read_json
from planloom.runtime.meter import Usage
from planloom.session.session import Session
from planloom.session.settings import Node
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks import references
from planloom.tasks.values import as_json


class DirectReply(Plan):
    """A plan with no tasks, because the model's first reply ended the turn."""

    __slots__ = ("ending",)  # Kept out of `vars()`, which is read as the plan.

    def __init__(self, ending: Ending | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self.ending = ending

    def is_unchanged(self) -> bool:
        """A planner that wraps the model's may have given the plan tasks, or other words."""
        words = self.question or references.unescape(self.answer or "")
        return self.ending is not None and not self.tasks and words == self.ending.reply["text"]


async def write_plan(session: Session, model: Any, goal: str, tools: Mapping[str, PreparedTool]) -> Plan:
    settings, state = session.settings, session.state
    rules = settings.rules(state, {task["id"]: task for task in all_tasks(state)}, tools=tools)

    def prompt(seen: Session) -> list[AnyMessage]:
        hidden = settings.tools.keys() - seen.settings.tools.keys()
        shown = {name: tool for name, tool in tools.items() if name not in hidden}
        return _first_prompt(
            seen, model, goal if seen.turn.goal == session.turn.goal else seen.turn.goal, shown
        )

    step = await ask_next_step(session, "planner", model, prompt, rules)
    assert not isinstance(step, Verdict)
    if isinstance(step, Proposal):
        return step.plan
    text = step.reply["text"]
    if step.word == "QUESTION":
        return DirectReply(step, question=text)
    return DirectReply(step, answer=references.escape(text))


def _first_prompt(
    session: Session, model: Any, goal: str, tools: Mapping[str, PreparedTool]
) -> list[AnyMessage]:
    if session.settings.plan_format == "program":
        return conversation.opening(session, model, goal, tools)
    history, earlier = sections.conversation(session, goal), sections.earlier_results(session, model)
    return prompts.prompt(
        _system(session, "planner", prompts.PLAN, tools, f"{goal}\n{history[-1000:]}"),
        history,
        earlier.text,
        sections.inputs(session),
        prompts.section("Request", goal),
        attached=[*sections.attachments(session), *earlier.media],
    )


async def write_next_plan(session: Session, model: Any, rules: Rules) -> Proposal | Ending:
    """The replanner's own call, for a revision or for a stage."""
    step = await ask_next_step(session, "replanner", model, lambda seen: _next_prompt(seen, model), rules)
    assert not isinstance(step, Verdict)
    return step


def _next_prompt(session: Session, model: Any) -> list[AnyMessage]:
    turn = session.turn
    reason = prompts.section("Why it needs revising", turn.review.reason_to_revise)
    proposal = turn.review.proposal_for(current_tasks(session.state)) or {}
    suggested = prompts.section(
        "The reviewer suggests", proposal.get("program") or (proposal and as_json(proposal)) or None
    )
    closing = sections.refused_calls(session), reason, suggested
    if session.settings.plan_format == "program":
        request = "Send a program for all that remains. Whatever has not run yet is dropped."
        prompt = conversation.so_far(session, "replanner", model, *closing, sections.lock(session), request)
    else:
        tools = session.settings.usable_tools(turn.lock)
        used = {task["tool"] for task in current_tasks(session.state) if task["tool"]}
        record = sections.record(session, model, LineWriter(editable=True))
        prompt = prompts.prompt(
            _system(session, "replanner", prompts.REVISE, tools, f"{turn.goal}\n{reason}", used),
            sections.conversation(session, turn.goal),
            prompts.goal_section(turn.goal),
            sections.said_since(session),
            record.text,
            *closing,
            attached=record.media,
        )
    return prompt


async def write_subplan(session: Session, model: Any, rules: Rules, brief: str, spent: Usage) -> Plan:
    def read(reply: AIMessage) -> Plan:
        hidden = reply.additional_kwargs.get(HIDDEN, ())
        shown = dataclasses.replace(
            rules, tools={name: rules.tools[name] for name in rules.tools if name not in hidden}
        )
        plan = checked_plan(with_task_list(read_json(reply, looks_like_plan, "plan")), shown, from_model=True)
        if not plan.tasks:  # Its "answer" may be an excuse or a question, and would pass for a result.
            raise PlanError(
                ['the plan is empty, and nobody reads an answer or a question here; give "tasks"']
            )
        return plan

    system = _system(
        session, "planner", prompts.SUBPLAN, session.settings.usable_tools(session.turn.lock), brief
    )
    prompt = prompts.prompt(system, brief, attached=sections.attachments(session))
    return await ask(session, "planner", model, prompt, read, spent, form=native.PLAN)


def _system(
    session: Session,
    node: Node,
    text: str,
    tools: Mapping[str, PreparedTool],
    request: str,
    pinned: Collection[str] = (),
) -> str:
    settings = session.settings
    return prompts.join(
        text,
        'Name in "tools" every tool that a task done by a model may call.' if settings.locked else None,
        settings.instructions(node, session.state),
        sections.owners(session, 'Agents; to hand one a task, give "description" and "owner"'),
        f"A model sees {settings.limits.results_budget:,} characters of results at most: digest long texts one by one.",
        prompts.section(
            "Tools", describe_tools(list(tools.values()), request, settings.limits.tools_budget, pinned)
        ),
    )
