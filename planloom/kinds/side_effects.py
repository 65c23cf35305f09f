"""Which of an agent's tools and owners may act, and whether a model that took up a failed act again has acted."""

from typing import Any

from planloom.adapter.tool_nodes import answers_by_langchain_agent, tools_in
from planloom.calls.facts import side_effects_of
from planloom.execution.outcome import Outcome, failed
from planloom.plans.earlier_calls import LAST_FAILURE, completed_in, merged
from planloom.plans.handover import failures_put_back, is_unchanged_retry
from planloom.plans.recorded_calls import SideEffects, as_owner, calls_with, is_act_due, may_have_acted
from planloom.session.settings import Settings
from planloom.tasks.records import Patch, TaskRecord, compact, failures_in, is_direct, patched


def known_side_effects(settings: Settings) -> SideEffects:
    tools = {name: tool.acts_outside_the_plan for name, tool in settings.tools.items()}
    return tools | {as_owner(name): _of_owner(agent, tools) for name, agent in settings.agents.items()}


def _of_owner(agent: Any, known: SideEffects) -> bool | None:
    """`True` if it may act unseen, `None` if only by calling a tool, and `False` if each act is on its record."""
    if not answers_by_langchain_agent(agent):
        return True
    said = ({known.get(tool.name), side_effects_of(tool, at_most_once=False)} for tool in tools_in(agent))
    return False if all(len(each - {None}) == 1 for each in said) else None


def failed_unless_it_acted(settings: Settings, task: TaskRecord, outcome: Outcome) -> Patch:
    """For a completed retry whose calls a model chose. Words or a look-up do not mend a failed side effect."""
    is_chosen = task["subtasks"] == "plan" or not (task["children"] or is_direct(task))
    if not (is_chosen and task["for_each"] is None and is_unchanged_retry(task)):
        return {}
    known = known_side_effects(settings)
    before, after = failures_put_back(task, known), patched(task, outcome["patch"])
    was_refused = before != task and any(part["cause"] == "rejected" for _, part in failures_in(before))
    if after["children"]:
        old, tried = after["calls"], _new_parts(after)
    else:
        plans = task["listing"][LAST_FAILURE]["calls"]
        old = [call | {"plan": plans[call["id"]]} for call in after["calls"] if call["id"] in plans]
        new = [call for call in after["calls"] if call["id"] not in plans]
        tried = [after | {"calls": new, "usage": outcome.get("spent", {})}]
    is_due = was_refused or is_act_due(old, known)
    if not is_due or any(may_have_acted(part, known) for part in tried):
        return {}
    why = "it was tried again, and made no call in place of the side effect that had failed"
    return failed(why)["patch"] | {
        "children": [] if before == task else list(map(compact, before["children"])),
        "calls": merged(after["calls"], completed_in(after)),
    }


def _new_parts(task: TaskRecord) -> list[TaskRecord]:
    """The completed subtasks, less the calls of the earlier tries, which the task itself holds."""
    old = {call["id"] for call in task["calls"]}
    return [
        part | {"calls": new}
        for part in calls_with(task["children"], "completed")
        if (new := [call for call in part["calls"] if call["id"] not in old]) or not part["calls"]
    ]
