"""The prompts of a turn that plans in programs: one conversation, which only grows at its end.

Providers charge little for a front that they have seen before. So the system message holds only what is the same
for every request, and each later prompt of a turn begins with the one before it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, SystemMessage

from planloom.calls.toolbox import PreparedTool
from planloom.models import prompts, sections
from planloom.models.fitting import shares
from planloom.models.record_lines import LineWriter
from planloom.models.record_view import RecordView, describe_tasks
from planloom.models.tool_view import python_tools
from planloom.programs.record import variables
from planloom.session.session import Session
from planloom.session.settings import Node, Settings
from planloom.state.rounds import rounds_of
from planloom.tasks.records import TaskRecord

# A small model takes a message that ends in signatures for a request to implement them.
_TOOLS_EXIST = "These tools are already defined. Write only the calls, with no def and no import."
_GO_ON = "Reply with ANSWER: and the answer, or with the next program."
# A small model takes the first choice that it is offered, and would give up on an error that names its cure.
_AFTER_FAILURE = (
    "If the error shows a way to meet the request, write a corrected program now, without the calls that "
    "worked. Only if it does not, reply with ANSWER: or UNABLE:."
)
_ONE_PLAN = (
    "You get one program and no more, so make it do the whole job. Use ask() where a result must be read."
)
_LOCKED = "Your first program fixes the tools: a later one may call only those that it names."


def opening(session: Session, model: Any, goal: str, tools: Mapping[str, PreparedTool]) -> list[AnyMessage]:
    """The prompt for a turn's first plan."""
    system, request = _front(session, "planner", model, goal, tools, is_planned=True)
    return [system, prompts.from_user(request.text, attached=request.media)]


def so_far(
    session: Session, node: Node, model: Any, *closing: str | None, focus: Sequence[str] = ()
) -> list[AnyMessage]:
    """The opening, then each plan and what happened, then the `closing` words if there are any."""
    turn, rounds = session.turn, rounds_of(session.state)
    # Under a lock the front changes once, so that no later model is told of a tool that it may not call.
    tools = session.settings.usable_tools(turn.lock)
    system, pending = _front(session, node, model, turn.goal, tools, is_planned=turn.was_planned)
    messages: list[AnyMessage] = [system]
    views = _what_happened(session, model, rounds, focus)
    for number, ((program, tasks), view) in enumerate(zip(rounds, views, strict=True)):
        if program is not None:
            go_on = _go_on(rounds[:number]) if number else None
            messages.append(prompts.from_user(pending.text, go_on, attached=pending.media))
            messages.append(AIMessage(f"```python\n{program.strip()}\n```"))
            pending = RecordView()
        title = "What happened" if program is not None else "These tasks were planned; each id is a variable"
        has_run = any(task["status"] != "deleted" for task in tasks)
        nothing = "It ran, and made no call." if has_run else "It was not run."
        text = prompts.section(title, view.text or (nothing if program else None))
        text = prompts.join(text, _variables_left(tasks) if program else None)
        pending = RecordView(prompts.join(pending.text, text), pending.media + view.media)
    words = prompts.join(_time_passed(session), *closing) or _go_on(rounds)
    messages.append(prompts.from_user(pending.text, words, attached=pending.media))
    return messages


def _go_on(rounds: Sequence[tuple[str | None, list[TaskRecord]]]) -> str:
    """What is asked of the model after these rounds."""
    program, tasks = rounds[-1] if rounds else (None, [])
    return _AFTER_FAILURE if program is not None and _broke_off(tasks) else _GO_ON


def _broke_off(tasks: Sequence[TaskRecord]) -> bool:
    return any(task["status"] in ("failed", "deleted") and task["error"] for task in tasks)


def _variables_left(tasks: Sequence[TaskRecord]) -> str | None:
    """After a failure, a model cannot tell from its program which assignments were reached."""
    if not _broke_off(tasks):
        return None
    return f"It stopped there. Variables that it had set: {', '.join(variables(tasks)) or 'none'}."


def _front(
    session: Session,
    node: Node,
    model: Any,
    goal: str,
    tools: Mapping[str, PreparedTool],
    *,
    is_planned: bool,
) -> tuple[SystemMessage, RecordView]:
    settings = session.settings
    history = sections.conversation(session, goal)
    described = python_tools(list(tools.values()), f"{goal}\n{history[-1000:]}", settings.limits.tools_budget)
    system = prompts.join(
        f"{prompts.PROGRAM}\n{_limits(settings)}",
        settings.instructions(node, session.state),
        sections.owners(session, "Agents; call one by name, with a request in words"),
        prompts.section("Tools", described.fixed),
        _TOOLS_EXIST,
    )
    earlier = sections.earlier_results(session, model, for_programs=True)
    request = prompts.join(
        history,
        earlier.text,
        (sections.inputs if is_planned else sections.relevant_inputs)(session, for_programs=True),
        described.shortlist,
        prompts.today(),
        prompts.section("Request", goal or "Carry out the plan and report its results."),
        sections.said_since(session),
    )
    return SystemMessage(system), RecordView(request, [*sections.attachments(session), *earlier.media])


def _limits(settings: Settings) -> str:
    can_go_on = settings.max_plan_revisions and all(map(settings.models.get, ("reviewer", "replanner")))
    lines = [
        f"You and ask() are shown {settings.limits.results_budget:,} characters of results at most. Print a slice to "
        "read on in a cut value, or ask() about each long text.",
        None if can_go_on else _ONE_PLAN,
        _LOCKED if settings.locked and can_go_on else None,
    ]
    return "\n".join(f"- {line}" for line in lines if line)


def _what_happened(
    session: Session, model: Any, rounds: Sequence[tuple[str | None, list[TaskRecord]]], focus: Sequence[str]
) -> list[RecordView]:
    """Each plan's record. The earlier ones stay as they were shown, until the budget leaves no room for that."""
    budget = session.settings.limits.results_budget

    def describe(index: int, room: int) -> RecordView:
        program, tasks = rounds[index]
        writer = LineWriter(focus=focus, by_variable=True)
        shown = tasks if program is not None else sections.with_sources(session, tasks)
        return describe_tasks(shown, room, writer, sections.profile_of(model))

    views = [describe(index, budget) for index in range(len(rounds))]
    *earlier, latest = (len(view.text) for view in views)
    if earlier and sum(earlier) + latest > budget:
        rooms = shares(earlier, max(budget - latest, budget // 4))
        rooms.append(budget - sum(rooms))
        views = [
            view if len(view.text) <= room else describe(index, room)
            for index, (view, room) in enumerate(zip(views, rooms, strict=True))
        ]
    session.left_out.update(views[-1].left_out)
    return views


def _time_passed(session: Session) -> str | None:
    """A turn that waited for a person may go on days later."""
    now, began_at = prompts.time_of(session.settings.now()), session.turn.began_at
    is_same_hour = began_at is None or now.partition(":")[0] == began_at.partition(":")[0]
    return None if is_same_hour else f"It is now {now}."
