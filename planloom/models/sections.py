"""The parts of a prompt that come from the state: the record, earlier results, inputs and the conversation."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from planloom.models import prompts
from planloom.models.fitting import fit_all
from planloom.models.record_lines import LineWriter
from planloom.models.record_view import RecordView, describe_tasks
from planloom.programs.record import changed_since, variables
from planloom.session.session import Session
from planloom.state import admission
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks.records import IN_DOUBT, TaskRecord, achieved, as_planned, walk, with_calls_made
from planloom.tasks.values import as_json, shorten


def profile_of(model: Any) -> dict[str, Any] | None:
    profile = getattr(model, "profile", None)
    return profile if isinstance(profile, dict) else None


def conversation(session: Session, goal: str | None) -> str:
    """What was said, but for the goal and `said_since`, which have sections of their own."""
    messages, turn = session.state.get("messages", []), session.turn
    since = admission.said_since(messages, turn)
    messages = [one for one in messages if not any(one is said for said in since)]
    last = next((one for one in reversed(messages) if one.type == "human"), None)
    is_another = last is not None and turn.goal and not admission.is_the_goal(last, turn.goal)
    return prompts.conversation(
        messages, None if is_another else goal, session.settings.limits.conversation_budget
    )


def said_since(session: Session) -> str:
    said = admission.said_since(session.state.get("messages", []), session.turn)
    title = "The user has since said, after the work was first planned"
    return prompts.section(title, "\n".join(str(one.text).strip() for one in said))


def attachments(session: Session) -> list[Any]:
    return prompts.attachments(session.state.get("messages", []))


def owners(session: Session, title: str) -> str:
    described = session.settings.owner_descriptions().items()
    return prompts.section(
        title, "\n".join(f"{name}: {about}" if about else name for name, about in described)
    )


def refused_calls(session: Session) -> str:
    calls = [
        f"{call['tool']}({shorten(as_json(call['args']), 200)})" for call in session.turn.approvals.refused
    ]
    return prompts.section("Calls that a person refused, never to be made again", "\n".join(calls[-20:]))


def lock(session: Session) -> str | None:
    tools = session.settings.usable_tools(session.turn.lock).values()
    names = ", ".join(tool.python_name for tool in tools) or "none"
    return None if session.turn.lock.tools is None else f"The only tools that may be called now: {names}."


def inputs(session: Session, *, for_programs: bool = False, used_in: str | None = None) -> str:
    """The run's inputs; or, with `used_in`, only those that this text refers to."""
    values = {
        f"inputs[{as_json(name)}]" if for_programs else f"${{inputs.{name}}}": value
        for name, value in (session.state.get("inputs") or {}).items()
        if used_in is None or re.search(rf"\$\{{inputs\.{re.escape(name)}[.\[}}]", used_in)
    }
    fitted = fit_all(values, session.settings.limits.results_budget // 4)
    return prompts.section("Inputs", "\n".join(f"{name} = {text}" for name, text in fitted.items()))


def relevant_inputs(session: Session, *, for_programs: bool = False) -> str:
    """A planner saw every input, and may have skipped a look-up for one. A given plan uses only those it names."""
    if session.turn.was_planned or any(one["program"] for one in session.turn.rounds):
        return inputs(session, for_programs=for_programs)
    written = as_json([as_planned(task) for task in current_tasks(session.state)])
    return inputs(session, for_programs=for_programs, used_in=written)


def earlier_results(session: Session, model: Any, *, for_programs: bool = False) -> RecordView:
    """What earlier turns fetched. Every model of a turn sees it, since the plan may have skipped a look-up for it."""
    earlier = [task for task in all_tasks(session.state) if not session.turn.holds(task)]
    # An answer tells later turns what failed, but a turn that asks, or leaves calls to a front end, gives none.
    messages = session.state.get("messages", [])
    goes_on = prompts.has_results_since_the_request(messages) or prompts.answers_a_question(messages)
    shown = ("completed", "failed") if goes_on else ("completed",)
    readers = session.settings.read_only_tools
    explained = map(_explained, earlier)
    done = [task for task in explained if task["status"] in shown or _may_have_acted(task, readers)]
    writer = LineWriter(by_variable=for_programs, whole_tasks=True)
    budget = session.settings.limits.results_budget // 4
    # A file that only passed between tools would cost every later turn, or block them all if a provider refuses it.
    view = describe_tasks(done, budget, writer, profile_of(model), attaches_used=False)
    if for_programs:
        names = ", ".join(variables(earlier)[-50:])
        # Earlier programs are not shown, so `order = get_order(...)` would pass for what `order` holds now.
        seen = (task for task in done if task["id"] in view.shown)
        if changed := ", ".join(changed_since(seen, earlier)):
            view.text += f"\n(May have changed since, so print before you use: {changed})"
        title = "Results of earlier turns" + (f" (variables that you can use: {names})" if names else "")
    else:
        title = "Results of earlier turns; refer to them by id, and give new tasks other ids"
    view.text = prompts.section(title, view.text)
    return view


def _explained(task: TaskRecord) -> TaskRecord:
    """An edit that closes a half-done task gives it no error, which is where any other says what it had done."""
    if task["error"] or task["finished_at"] or task["status"] == "completed":
        return task
    why = "it was closed before its end" if any(achieved(task["children"])) else None
    return task | {"error": with_calls_made(task, why)}


def _may_have_acted(task: TaskRecord, readers: Collection[str]) -> bool:
    """A task that got part of the way, or whose outcome is unknown, must not be planned blindly."""
    was_cut_off = task["status"] == "failed" and task["cause"] == "stopped"
    # The parts of a cancelled task have no error of their own.
    errors = ((part, part["error"] or task["error"]) for _, part in walk([task]))
    had_called = any(part["calls"] or IN_DOUBT in error for part, error in errors if error)
    # Not all that an owner does is listed under `calls`, and a call may fail after it has acted, as by a timeout.
    had_started = any(
        part["owner"] or (part["tool"] and part["tool"] not in readers and part["usage"].get("tool_calls"))
        for _, part in walk([task])
        if part["status"] == "failed"
    )
    return was_cut_off or had_called or had_started or any(achieved([task]))


def with_sources(session: Session, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The tasks, after the results of earlier turns that they used."""
    used = {name for task in tasks for name in task["blocked_by"]}
    sources = [
        task for task in all_tasks(session.state) if task["id"] in used and not session.turn.holds(task)
    ]
    return [*sources, *tasks]


def record(session: Session, model: Any, writer: LineWriter) -> RecordView:
    """All that a model needs of the work done, for a prompt that stands alone."""
    tasks = with_sources(session, current_tasks(session.state))
    view = describe_tasks(tasks, session.settings.limits.results_budget, writer, profile_of(model))
    session.left_out.update(view.left_out)
    earlier = earlier_results(session, model) if session.turn.was_planned or writer.editable else RecordView()
    given = inputs(session) if writer.editable else relevant_inputs(session)
    title = "The plan so far" if writer.editable else "Record"
    return RecordView(
        prompts.join(earlier.text, given, prompts.section(title, view.text)),
        [*attachments(session), *earlier.media, *view.media],
    )
