"""`Template`: a plan with slots, and the requests that it is for."""

import copy
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from planloom.errors import InputError, PlanError
from planloom.kinds import KINDS
from planloom.planners import language
from planloom.planners.language import Language, Wording
from planloom.planners.templates import splicing
from planloom.planners.templates.keys import known_keys, read_texts, read_wording
from planloom.planners.templates.patterns import MAX_REQUEST, Match, Pattern
from planloom.planners.templates.slots import Slot, read_slot
from planloom.plans.checks import Rules, checked_plan
from planloom.plans.plan import PLAN_FORMAT, Fault, Plan, read_plan
from planloom.programs.compiler import compile_alone
from planloom.tasks.records import Patch, named
from planloom.tasks.spelling import suggest

_KEYS = ("name", "description", "patterns", "examples", "slots", "tasks", "program", "answer", "inputs")
_NO_LIMIT = 10**9


class Template:
    """A plan for one kind of request. Its slots are the plan's `inputs`.

    ```python
    Template(
        "weather",
        patterns=["[the] weather in {city}", "{city}[的]天气"],
        tasks=[{"id": "t1", "tool": "get_weather", "args": {"city": "${inputs.city}"}}],
        answer="${inputs.city}: ${t1}",
    )
    ```

    Args:
        name: The intent's name.
        tasks: As in any plan.
        patterns: The requests that it is for, with `{slot}`, `(one|other)` and `[optional]`.
        slots: By name, a type, a list of choices, or a dict of `type`, `choices`, `regex`, `default`, `ask`
            and `description`. A slot that only a pattern names is text.
        answer: The answer's wording: one text, or one under each of `en` and `zh`.
        description: What it does, for people and for a model that chooses among templates.
        examples: Requests to show to people. Each must match a pattern, if there are any.
        inputs: Fixed values for `${inputs.name}`, which a caller may override.
        program: Python, in place of `tasks` and `answer`, with `inputs["name"]` for a slot.

    Raises:
        PlanError: With every fault but those that depend on the agent's tools.
    """

    def __init__(
        self,
        name: str,
        tasks: Sequence[Any] = (),
        *,
        patterns: str | Sequence[str] = (),
        slots: Mapping[str, Any] | Sequence[str] | None = None,
        answer: Wording | None = None,
        description: str = "",
        examples: str | Sequence[str] = (),
        inputs: Mapping[str, Any] | None = None,
        program: str | None = None,
    ) -> None:
        faults: list[Fault] = []
        self.name = str(name).strip()
        self.description = str(description).strip()
        self.examples = read_texts(examples, ("examples",), faults)
        self.patterns = list(_read_patterns(patterns, faults))
        self.answer = read_wording(answer, ("answer",), faults)
        declared = _read_slots(slots, faults)
        self.slots = declared | {
            slot: Slot(slot) for pattern in self.patterns for slot in pattern.slots if slot not in declared
        }
        self.source = ""
        """Where it was loaded from, for messages."""
        self._plan, plan_faults = read_plan({"tasks": tasks, "inputs": inputs, "program": program})
        faults += plan_faults
        if not self.name:
            faults.append(Fault.at(("name",), "it has no 'name'"))
        self._tasks = self._plan.tasks if self._plan.program is None else self._compiled(faults)
        if not faults:  # One slip would otherwise be reported again as each of its consequences.
            faults += [*self._plan_faults(), *self._slot_faults(declared), *self._example_faults()]
        if faults:
            raise PlanError(_named(self.name, faults))

    def __repr__(self) -> str:
        return f"Template({self.name!r})"

    def match(self, request: str) -> tuple[Match, Language] | None:
        """The closest fit among the patterns, and the language of the pattern that gave it."""
        if len(request) > MAX_REQUEST:
            return None
        tokens = language.tokens(request)
        tried = ((pattern.match(request, tokens, self.slots), pattern.language) for pattern in self.patterns)
        fits = [(match, spoken) for match, spoken in tried if match]
        return min(fits, key=lambda fit: fit[0].open_length, default=None)

    def plan(self, values: Mapping[str, Any], spoken: Language = "en") -> Plan:
        """The plan, with `values` for its slots. They are inputs, so they are never read as references."""
        return Plan(
            tasks=copy.deepcopy(self._plan.tasks),
            answer=language.worded(self.answer, spoken) if self.answer else None,
            inputs=copy.deepcopy(self._plan.inputs | dict(values)),
            program=self._plan.program,
        )

    def _checked(self, plan: Plan, rules: Rules) -> Plan:
        """Check its plan against real tools. Only they tell which parameter a positional argument is."""
        plan = checked_plan(plan, rules)
        if faults := list(splicing.faults(plan.tasks, self.slots)):
            raise PlanError(faults)
        return plan

    def _compiled(self, faults: list[Fault]) -> list[Patch]:
        if self._plan.tasks or self.answer:
            problem = "a template with a 'program' has no 'tasks' or 'answer'; the program says both"
            faults.append(Fault.at(("program",), problem))
        try:
            return compile_alone(self._plan.program or "")
        except PlanError as error:
            faults += (Fault.at(("program",), fault) for fault in error.faults)
            return []

    def _answers(self) -> list[str]:
        return [self.answer] if isinstance(self.answer, str) else list((self.answer or {}).values())

    def _plan_faults(self) -> Iterator[Fault]:
        if not (self._tasks or self.answer):
            yield Fault("it has neither 'tasks' nor an 'answer', and no 'program'")
        tools = dict.fromkeys(named(self._tasks, "tool", "tools"), _AnyTool())
        rules = Rules(KINDS, tools, _NO_LIMIT, _NO_LIMIT)
        plan = self.plan(dict.fromkeys(self.slots, ""))
        # The checks pass over the answer of a plan with no tasks.
        plan.tasks = self._tasks or [{"id": "t1", "subject": "Answer"}]
        for answer in self._answers() or [""]:
            try:
                checked_plan(dataclasses.replace(plan, answer=answer, program=None), rules)
            except PlanError as error:
                for fault in error.faults:
                    location = ("program",) if plan.program else getattr(fault, "location", ())
                    text = (
                        re.sub(r"\$\{inputs.*?\} needs", "the program needs", fault)
                        if plan.program
                        else fault
                    )
                    yield Fault.at(location, text.replace("inputs given", "slots"))

    def _slot_faults(self, declared: Mapping[str, Slot]) -> Iterator[Fault]:
        used = splicing.inputs_in([self._tasks, self._answers()], self.slots)
        for index, pattern in enumerate(self.patterns):
            for name in (name for name in pattern.slots if name not in (*declared, *used)):
                hint = suggest(name, {*declared, *used}, "slots in use")
                yield Fault.at(("patterns", index), f"nothing uses the slot {{{name}}}; {hint}")
        for name in self.slots.keys() & self._plan.inputs.keys():
            yield Fault.at(("inputs", name), f"{name!r} is a slot too; give the slot a 'default' instead")
        yield from splicing.faults(self._tasks, self.slots)

    def _example_faults(self) -> Iterator[Fault]:
        for index, example in enumerate(self.examples):
            if self.patterns and not self.match(example):
                yield Fault.at(("examples", index), f"the example {example!r} matches none of its patterns")


def read_template(data: Any, default_name: str = "") -> Template:
    """Make a template from a dict as people write it, or raise `PlanError`."""
    if isinstance(data, Template):
        return data
    if not isinstance(data, Mapping):
        raise PlanError(
            [Fault(f"a template is an object with 'name', 'patterns' and 'tasks', not {data!r:.60}")]
        )
    faults: list[Fault] = []
    fields: dict[str, Any] = {"name": default_name} | known_keys(data, (*_KEYS, "version"), (), faults)
    if str(version := fields.pop("version", PLAN_FORMAT)) != str(PLAN_FORMAT):
        faults.append(Fault.at(("version",), f"'version' is {version}; this release reads {PLAN_FORMAT}"))
    if faults:
        raise PlanError(_named(str(fields["name"]), faults))
    return Template(**fields)


class _AnyTool:
    """Stands for a tool until the template meets an agent."""

    needs_args = False
    python_name = ""
    parameters = ()
    keywords: Mapping[str, str] = {}
    side_effects = None

    def faults(self, args: dict[str, Any]) -> list[str]:
        return []


def _read_patterns(given: Any, faults: list[Fault]) -> Iterator[Pattern]:
    for index, text in enumerate(read_texts(given, ("patterns",), faults)):
        try:
            yield Pattern(text)
        except InputError as error:
            faults.append(Fault.at(("patterns", index), f"the pattern {text!r}: {error}"))


def _read_slots(given: Any, faults: list[Fault]) -> dict[str, Slot]:
    if isinstance(given, str | list | tuple):
        given = dict.fromkeys(read_texts(given, ("slots",), faults))
    if not isinstance(given, Mapping | None):
        faults.append(Fault.at(("slots",), f"'slots' must map each name to its type, not {given!r:.60}"))
        return {}
    return {
        str(name): read_slot(str(name), spec, ("slots", name), faults) for name, spec in (given or {}).items()
    }


def _named(name: str, faults: Sequence[Fault]) -> list[Fault]:
    title = f"template {name!r}" if name else "a template"
    return [Fault.at(fault.location, f"{title}: {fault}") for fault in faults]
