"""Asks for a missing slot, and reads the next message as the answer only if it is one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from planloom.planners import language
from planloom.planners.templates.intents import Intent
from planloom.planners.templates.slots import Slot, Value, without_abbreviations
from planloom.planners.templates.template import Template
from planloom.plans.plan import Plan
from planloom.state.agent_state import AgentState
from planloom.tasks.values import shorten

ASKED = "template_question"
"""The key in `tasks_context["metadata"]` under which a question waits for the next turn."""


@dataclass
class Question:
    intent: Intent
    slot: Slot
    offered: str | None = None
    """A reply that may or may not have been meant as the value, and that a yes confirms."""

    def as_plan(self, text: str = "") -> Plan:
        intent = self.intent
        text = text or self.slot.question(intent.language)
        note = {
            "template": intent.template.name,
            "values": intent.values,
            "inputs": intent.inputs,
            "language": intent.language,
            "slot": self.slot.name,
            "offered": self.offered,
            "text": text,
        }
        return Plan(question=text, metadata={ASKED: note})

    def answer(self, reply: str) -> Intent | Plan | None:
        """The intent with its slot filled, if the reply is plainly a value; or the end, if it is a no."""
        slot, text = self.slot, language.without_stop(reply)
        if self.offered and language.agrees(reply):
            return self._filled(self.offered)
        # After "yes or no", a bare word such as "wrong" is more likely a verdict than a name.
        is_plain = language.unquoted(text) or (
            slot.type == "text" and not self.offered and language.is_bare_value(without_abbreviations(text))
        )
        if (is_plain or not slot.is_open) and (value := slot.read(text)) is not None:
            is_no = isinstance(value, str) and not slot.choices and language.cancels(reply)
            if not is_no:
                return self._filled(value)
        if language.cancels(reply):
            nothing = self._say("All right. Nothing was done.", "好的，没有执行任何操作。")
            return Plan(answer=nothing, metadata={ASKED: None})
        return None

    def clarify(self, reply: str) -> Plan | None:
        """Ask again about a reply that looks meant as a value. Anything else is a new request."""
        slot, spoken, text = self.slot, self.intent.language, language.without_stop(reply)
        shown = shorten(" ".join(reply.split()), 80)
        if not slot.is_open and language.is_bare_value(text):
            wanted, again = slot.wanted(spoken), slot.question(spoken)
            return self.as_plan(
                self._say(f'"{shown}" is not {wanted}. {again}', f"“{shown}”不是{wanted}。{again}")
            )
        # "Portland, Oregon" may be a city, and nearly anything may be the body of a message.
        is_possible = slot.type == "prose" or all(map(language.is_bare_value, text.split(",")))
        if slot.is_open and is_possible and not language.is_request(reply):
            name = slot.name.replace("_", " ")
            return Question(self.intent, slot, reply).as_plan(
                self._say(
                    f'Use "{shown}" as the {name}? (yes or no)', f"用“{shown}”作为 {name} 吗？（是/不）"
                )
            )
        return None

    def followed_by(self, chosen: Intent) -> Intent:
        """A model's choice of the same template, with what it keeps of this request.

        One that changes a known value may be a correction or another request, so it keeps nothing. The model never
        saw the caller's inputs and cannot give them again, so their slots are asked for. So is one that it fills with
        the default, which the user need not have said.
        """
        asked = self.intent
        given = {name: value for name, value in asked.inputs.items() if name in asked.template.slots}
        if all(
            value is None
            or language.folded(str(chosen.values.get(name, value))) == language.folded(str(value))
            for name, value in (given | asked.values).items()
        ):
            return replace(chosen, values=asked.values | chosen.values, inputs=asked.inputs)
        slots = asked.template.slots
        lost = (name for name in given if chosen.values.get(name) in (None, slots[name].default))
        return replace(chosen, values=chosen.values | dict.fromkeys(lost))

    def _filled(self, value: Value) -> Intent:
        return replace(self.intent, values=self.intent.values | {self.slot.name: value})

    def _say(self, english: str, chinese: str) -> str:
        return chinese if self.intent.language == "zh" else english


def note_in(state: AgentState) -> dict[str, Any] | None:
    note = (state.get("tasks_context") or {}).get("metadata", {}).get(ASKED)
    return note if isinstance(note, dict) else None


def open_question(state: AgentState, templates: Mapping[str, Template]) -> Question | None:
    """The question that waits, if the request directly follows it. One in between may have had no answer."""
    note = note_in(state)
    said = [message for message in state.get("messages", []) if isinstance(message, AIMessage | HumanMessage)]
    before = said[:-1] if said and isinstance(said[-1], HumanMessage) else said
    if note is None or not before or before[-1].text.strip() != note["text"].strip():
        return None
    template = templates.get(note["template"])
    if template is None or note["slot"] not in template.slots:  # The templates have changed since.
        return None
    values = {name: value for name, value in note["values"].items() if name in template.slots}
    intent = Intent(template, values, note["language"], note.get("inputs", {}))
    return Question(intent, template.slots[note["slot"]], note["offered"])
