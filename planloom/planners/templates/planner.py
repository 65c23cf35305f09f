"""`TemplatePlanner`: finds the template that a request asks for, and fills its slots."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool

from planloom.errors import ConfigurationError, InputError, PlanError
from planloom.models.resolve import ModelLike, resolve_model
from planloom.planners import language
from planloom.planners.base import DrivenPlanner, StoredProgram
from planloom.planners.llm import rules_for, session_for
from planloom.planners.templates.dialogue import ASKED, Question, note_in, open_question
from planloom.planners.templates.files import TemplateSource, gather
from planloom.planners.templates.intents import Intent, choose
from planloom.planners.templates.slots import Slot
from planloom.planners.templates.template import Template
from planloom.plans.plan import Plan
from planloom.runtime.driver import Driver
from planloom.session.session import Session
from planloom.state.agent_state import AgentState
from planloom.tasks.values import as_json

_LISTED = 20


class TemplatePlanner(DrivenPlanner):
    """Runs the template that fits the request, and nothing else: no model writes or repairs its plans.

    A missing slot is asked for, and the next message on the thread fills it. A request that fits no template
    ends with `stop_reason="no_plan"` and a list of what the templates can do.

    Args:
        templates: `Template` objects, dicts or paths, or one of these.
        model: Chooses the template and fills its slots when no pattern matches. The agent's own model is
            never used for that.
    """

    def __init__(self, templates: TemplateSource, model: ModelLike | None = None) -> None:
        self.templates = by_name(templates)
        self.model = None if model is None else resolve_model(model)
        unreachable = [name for name, template in self.templates.items() if not template.patterns]
        if unreachable and model is None:
            raise ConfigurationError(
                f"The template {unreachable[0]!r} has no patterns, so only a model could choose it. "
                "Give it patterns, or give TemplatePlanner a model."
            )

    async def _plan(
        self, driver: Driver, goal: str, tools: Sequence[BaseTool], state: AgentState
    ) -> Plan | None:
        offered = self.templates if self.model else {}
        plan = await from_templates(
            session_for(driver, state), goal, tools, self.templates, self.model, offered
        )
        if plan:
            plan.revisable = False
        return plan

    def explain_no_plan(self, goal: str) -> str:
        spoken = language.language_of(goal)
        lines = [f"- {_sample(template, spoken)}" for template in self.templates.values()]
        if len(lines) > _LISTED:
            lines[_LISTED:] = [f"- (+{len(lines) - _LISTED})"]
        if spoken == "zh":
            opening, closing = (
                "没有模板符合这个请求。可以这样问：",
                "一次只问一件事；含有标点或连词的值请加引号",
            )
        else:
            opening = "no template fits this request. Try one like these:"
            closing = (
                'Ask for one thing at a time, and put quotes round a value that holds a comma or an "and"'
            )
        return "\n\n".join([opening, "\n".join(lines), closing])


def by_name(source: TemplateSource) -> dict[str, Template]:
    if not (templates := gather(source)):
        raise ConfigurationError("There are no templates. Pass Template objects, dicts or a path.")
    return {template.name: template for template in templates}


async def from_templates(
    session: Session,
    goal: str,
    tools: Sequence[BaseTool],
    templates: Mapping[str, Template],
    model: Any,
    offered: Mapping[str, Template],
) -> Plan | None:
    """A template's plan, a question about a slot, or `None`. The model chooses among `offered` alone."""
    question = open_question(session.state, templates)
    found: Intent | Plan | None = _by_pattern(goal, templates)
    if found is None and question:
        found = question.answer(goal)
    if found is None and model is not None and offered:
        found = await choose(session, model, goal, offered)
        if question and found and found.template is question.intent.template:
            found = question.followed_by(found)
    if found is None and question and question.intent.template.name not in offered:
        found = question.clarify(goal)
    return _plan_for(session, found, tools) if isinstance(found, Intent) else found


def _by_pattern(goal: str, templates: Mapping[str, Template]) -> Intent | None:
    fits = [(*fit, template) for template in templates.values() if (fit := template.match(goal))]
    if not fits:
        return None
    match, spoken, template = min(fits, key=lambda fit: fit[0].open_length)
    return Intent(template, {**match.values}, spoken)


def _plan_for(session: Session, intent: Intent, tools: Sequence[BaseTool]) -> Plan:
    intent.inputs = intent.inputs | (session.state.get("inputs") or {})
    template, given = intent.template, intent.inputs
    is_program = template._plan.program is not None
    known = intent.values | {
        name: _from_input(slot, given[name], is_program=is_program)
        for name, slot in template.slots.items()
        if name in given
    }
    values = {name: known.get(name, slot.default) for name, slot in template.slots.items()}
    plan = template.plan(
        given | {name: "" if value is None else value for name, value in values.items()}, intent.language
    )
    try:  # Before any question, so that nobody answers one for a plan that cannot run.
        template._checked(plan, rules_for(session, tools))
    except PlanError as error:
        source = f"{template.source}: " if template.source else ""
        raise PlanError(f"{source}template {template.name!r}: {fault}" for fault in error.faults) from None
    if missing := [name for name, value in values.items() if value is None]:
        return Question(intent, template.slots[missing[0]]).as_plan()
    if note_in(session.state):
        plan.metadata = {ASKED: None}
    return plan if plan.program is None else StoredProgram(**vars(plan))


def _from_input(slot: Slot, given: Any, *, is_program: bool) -> Any:
    """The caller's inputs win over slots and reach the tasks as they are, so they must need no converting.

    A tool's schema reads "5" as 5, but a program does not: there, "5" * 2 is "55".
    """
    value = given if slot.is_open else slot.convert(str(given))
    if value is None or (str(value) != str(given) and not re.fullmatch(r"-?[0-9]+\.[0-9]+", str(given))):
        fix = f"it must be {slot.wanted('en')}" if value is None else f"write it as {value!r}"
        raise InputError(f"The input {slot.name!r} is {given!r:.60}; {fix}.")
    if is_program and value != given:
        flag = f"{slot.name}:={as_json(value)}"
        raise InputError(
            f"The input {slot.name!r} is {given!r:.60}; the template's program needs {value!r} "
            f"(on the command line, --input {shlex.quote(flag)})."
        )
    return value


def _sample(template: Template, spoken: language.Language) -> str:
    texts = template.examples or [pattern.text for pattern in template.patterns]
    in_language = [text for text in texts if language.language_of(text) == spoken]
    return next(iter(in_language or texts), template.description or template.name)
