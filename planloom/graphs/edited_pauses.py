"""Finds the request that an answer with no id is for, when `update_state` came between the two.

An edit clears a thread's requests, and they are asked again under new ids. LangGraph gives such an answer to whoever
asks first, so it may be passed on only if that is sure to be the one request that was shown.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables.config import merge_configs
from langgraph.types import Interrupt, StateSnapshot

from planloom.adapter.input_writes import writes_of
from planloom.adapter.start_channel import Arrival
from planloom.execution.saved import BATCH_LABEL
from planloom.nodes.summarizer import may_ask_the_model
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, all_tasks, turn_of
from planloom.tasks.records import UNFINISHED, named, work_digest

_PLAN_KEYS = ("tasks_context", "inputs")


@dataclass(frozen=True)
class ClearedRequest:
    stand_in: Interrupt
    """It takes the edit's checkpoint for its id, since each fork has an answer of its own."""
    comes_first: bool
    """Whether the answer is sure to reach it. If not, it is asked again."""
    earlier_ids: list[str]
    """The ids under which a run that then broke off may have answered it."""


def is_an_edit(snapshot: StateSnapshot) -> bool:
    return (snapshot.metadata or {}).get("source") in ("update", "fork")


async def request_before_the_edit(
    settings: Settings, arrival: Arrival, now: StateSnapshot
) -> ClearedRequest | None:
    before, edits = now, []
    while is_an_edit(before) and not before.interrupts and before.parent_config:
        edits.append(before.config["configurable"]["checkpoint_id"])
        config = merge_configs(arrival.config, before.parent_config)
        before = await arrival.checkpoints.driver.method(arrival.graph, "get_state", config)
    if not (edits and before.interrupts) or before.next != now.next:
        return None
    # The approval node looks for itself whether its request has changed.
    comes_first = "approval" in now.next or await _is_asked_first(settings, arrival, before, now)
    is_fork = any(task.result is not None for task in before.tasks)
    return ClearedRequest(
        Interrupt(before.interrupts[0].value if comes_first else None, id=edits[0]),
        comes_first,
        earlier_ids=[] if is_fork else [*edits[1:], *(pause.id for pause in before.interrupts)],
    )


async def _is_asked_first(
    settings: Settings, arrival: Arrival, before: StateSnapshot, now: StateSnapshot
) -> bool:
    """A tool or a hook starts afresh after an edit, so it goes back to its first question."""
    state, edited = cast(AgentState, before.values), cast(AgentState, now.values)
    is_in_a_batch = "executor" in now.next
    sources = _PLAN_KEYS if is_in_a_batch else (*_PLAN_KEYS, "messages")
    brings_an_edit = any(key in sources for key, _ in writes_of(arrival.given))
    if len(before.interrupts) > 1 or brings_an_edit:
        return False
    if is_in_a_batch:
        batch, asked = {BATCH_LABEL: turn_of(state).batch_key}, before.interrupts[0].id
        return _starts_alike(state, edited) and not await arrival.checkpoints.follows_an_answer(batch, asked)
    if any(state.get(key) != edited.get(key) for key in sources):
        return False
    step = before.config["configurable"]["checkpoint_id"]
    was_answered, has_saved = await arrival.checkpoints.done_in_step(step)
    return not (was_answered or (has_saved and _may_see_a_new_reply(settings, state, now.next)))


def _may_see_a_new_reply(settings: Settings, state: AgentState, nodes: Collection[str]) -> bool:
    """The model is asked again too, so a hook's question about its reply may be about another."""
    if settings.middleware.has("after_model") or settings.middleware.has("wrap_model_call"):
        return True
    return "summarizer" in nodes and may_ask_the_model(settings, state)


def _starts_alike(before: AgentState, now: AgentState) -> bool:
    """An owner starts afresh after an edit, and may then ask something else."""
    unfinished = [task for task in all_tasks(now) if task["status"] in UNFINISHED]
    return not named(unfinished, "owner") and _first_work(before) == _first_work(now)


def _first_work(state: AgentState) -> tuple[Any, ...]:
    """The tasks that wait for nothing, or for what a condition may skip, and all that they are given."""
    tasks = {task["id"]: task for task in all_tasks(state)}
    ended = {name: task["result"] for name, task in tasks.items() if task["status"] not in UNFINISHED}
    passable = ended.keys() | {name for name, task in tasks.items() if task["when"] is not None}
    ready = {
        name: (work_digest(task), [ended.get(source) for source in task["blocked_by"]])
        for name, task in tasks.items()
        if name not in ended and passable >= set(task["blocked_by"])
    }
    return ready, state.get("inputs")
