"""What a request asks of a template, and how a model is asked when no pattern tells."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from langchain_core.messages import AIMessage

from planloom.errors import PlanError
from planloom.models import prompts
from planloom.models.asking import ask
from planloom.planners import language
from planloom.planners.language import Language
from planloom.planners.templates.slots import Slot, Value
from planloom.planners.templates.template import Template
from planloom.providers.replies import read_json
from planloom.session.session import Session
from planloom.tasks.spelling import suggest
from planloom.tasks.values import as_json

_CHOOSE = """\
You choose the template that does what the user's last request asks, and fill its slots. Reply with one JSON \
object and nothing else:
{"template":"its name","slots":{"a slot's name":"its value"}}
- Leave out a slot that the user did not give. Never guess one. Copy text exactly as the user wrote it.
- If the request answers a question about a slot, give that template again with all that is now known.
- Reply {"template":null} unless one template does the whole request: also when the user asks for more, sets a \
condition, or says not to do it."""


@dataclass
class Intent:
    template: Template
    values: dict[str, Value | None]
    """A slot that is `None` is asked for, even if it has a default."""
    language: Language
    inputs: dict[str, Any] = field(default_factory=dict)
    """What the caller gave with the request. It lasts through the questions about that request."""


async def choose(session: Session, model: Any, goal: str, templates: Mapping[str, Template]) -> Intent | None:
    messages = session.state.get("messages", [])
    said = language.folded("\n".join([goal, *(message.text for message in messages)]))

    def read(reply: AIMessage) -> Intent | None:
        data = read_json(reply, lambda value: isinstance(value, dict) and "template" in value, "choice")
        name, slots = data["template"], data.get("slots") or {}
        if name is None:
            return None
        if not isinstance(name, str) or name not in templates:
            raise PlanError([f"unknown template {name!r}; {suggest(str(name), templates, 'templates')}"])
        if not isinstance(slots, dict):
            raise PlanError(['"slots" must be an object of names and values'])
        return Intent(templates[name], _values(templates[name], slots, said), language.language_of(goal))

    prompt = prompts.prompt(
        prompts.join(
            _CHOOSE,
            session.settings.instructions("planner", session.state),
            prompts.section("Templates", "\n".join(map(_describe, templates.values()))),
        ),
        prompts.conversation(messages, goal, session.settings.limits.conversation_budget),
        prompts.section("Request", goal),
    )
    return await ask(session, "planner", model, prompt, read)


def _values(template: Template, given: Mapping[str, Any], said: str) -> dict[str, Value | None]:
    values: dict[str, Value | None] = {}
    faults = []
    for name, raw in given.items():
        if raw is None or not str(raw).strip():
            continue
        if (slot := template.slots.get(name)) is None:
            faults.append(f"unknown slot {name!r}; {suggest(name, template.slots, 'slots')}")
            continue
        is_whole = isinstance(raw, float) and raw.is_integer()
        is_scalar = isinstance(raw, Value) and not isinstance(raw, bool)
        value = slot.convert(str(int(Decimal(str(raw))) if is_whole else raw)) if is_scalar else None
        if value is None:
            faults.append(f"slot {name!r}: {as_json(raw)} is not valid for {_describe_slot(slot)}")
        elif slot.is_open and value != slot.default and language.folded(str(value)) not in said:
            faults.append(
                f"slot {name!r}: the user never wrote {as_json(raw)}; copy their words or leave it out"
            )
        else:
            values[name] = value
    if faults:
        raise PlanError(faults)
    return values


def _describe(template: Template) -> str:
    like = template.examples or [pattern.text for pattern in template.patterns]
    lines = [f"{template.name}: {template.description}".removesuffix(": ")]
    lines += [f"  like: {text}" for text in like[:2]]
    lines += [f"  slot {name}: {_describe_slot(slot)}" for name, slot in template.slots.items()]
    return "\n".join(lines)


def _describe_slot(slot: Slot) -> str:
    kind = f"one of {as_json(list(slot.choices))}" if slot.choices else slot.type
    return ", ".join(filter(None, (kind, slot.regex and f"matching {slot.regex.pattern}", slot.description)))
