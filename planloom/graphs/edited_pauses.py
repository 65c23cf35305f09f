"""Finds the request that an answer with no id is for, when `update_state` came between the two.

An edit clears a thread's requests, and they are asked again under new ids. LangGraph gives such an answer to whoever
asks first, so it may be passed on only if that is sure to be the one request that was shown.
"""

from typing import Any, cast

from langchain_core.runnables.config import merge_configs
from langgraph.types import Interrupt, StateSnapshot

from planloom.adapter.start_channel import Arrival
from planloom.state.agent_state import AgentState, all_tasks
from planloom.tasks.records import UNFINISHED, named, work_digest


def is_an_edit(snapshot: StateSnapshot) -> bool:
    return (snapshot.metadata or {}).get("source") in ("update", "fork")


async def request_before_the_edit(arrival: Arrival, now: StateSnapshot) -> Interrupt | None:
    """It takes the edit's checkpoint for its id, since each fork has an answer of its own."""
    before = now
    while is_an_edit(before) and not before.interrupts and before.parent_config:
        config = merge_configs(arrival.config, before.parent_config)
        before = await arrival.checkpoints.driver.method(arrival.graph, "get_state", config)
    if before is now or len(before.interrupts) != 1 or before.next != now.next:
        return None
    # The approval node looks for itself whether its request has changed.
    if "approval" in now.next or _starts_alike(cast(AgentState, before.values), cast(AgentState, now.values)):
        return Interrupt(before.interrupts[0].value, id=now.config["configurable"]["checkpoint_id"])
    return None


def _starts_alike(before: AgentState, now: AgentState) -> bool:
    """An owner starts afresh after an edit, and may then ask something else."""
    unfinished = [task for task in all_tasks(now) if task["status"] in UNFINISHED]
    return not named(unfinished, "owner") and _first_work(before) == _first_work(now)


def _first_work(state: AgentState) -> tuple[Any, ...]:
    """The tasks that wait for nothing, and all that they are given."""
    tasks = {task["id"]: task for task in all_tasks(state)}
    ended = {name: task["result"] for name, task in tasks.items() if task["status"] not in UNFINISHED}
    ready = {
        name: (work_digest(task), [ended[source] for source in task["blocked_by"]])
        for name, task in tasks.items()
        if name not in ended and ended.keys() >= set(task["blocked_by"])
    }
    return ready, state.get("inputs")
