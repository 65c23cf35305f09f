"""The graph in which roles take turns: deliver messages, let the roles that got some act, and deliver again."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END, START
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from planloom.adapter import run_config
from planloom.adapter.checkpoints import Checkpoints
from planloom.adapter.start_channel import InputRewritingGraph
from planloom.execution.outcome import REFUSED
from planloom.models import prompts
from planloom.roles.definition import RoleDefinition
from planloom.roles.entry import read_input
from planloom.roles.message import Message, MessageRecord, address_problem
from planloom.roles.state import (
    Environment,
    EnvironmentInput,
    EnvironmentOutput,
    EnvironmentState,
    TurnReport,
)
from planloom.roles.turn import TurnRunner
from planloom.runtime.driver import Driver
from planloom.runtime.node import SyncAsyncNode, router
from planloom.state.turn import Stop

_DELIVER = "deliver"
# LangGraph's step limit must never end a run: max_rounds and each role's own limits do that.
_RECURSION_LIMIT = 1_000_000
_CUT_SHORT = "My turn on this was cancelled part of the way. Some of its actions may have been done."


class Rounds:
    """Builds the graph, and holds its nodes.

    With `is_solo`, one role takes one turn: it does not observe its own output, which may be addressed to roles
    that are not here.
    """

    def __init__(self, roles: Collection[RoleDefinition], max_rounds: int, *, is_solo: bool = False) -> None:
        self._roles = {role.name: role for role in roles}
        self._max_rounds, self._is_solo = max_rounds, is_solo
        self._acting: dict[asyncio.Event, str] = {}
        """The async turns in progress, each with its round's checkpoint id."""

    def compile(self, checkpointer: Checkpointer, store: BaseStore | None, name: str) -> Environment:
        solo_role = next(iter(self._roles)) if self._is_solo else None
        graph = InputRewritingGraph(
            EnvironmentState,
            input_schema=EnvironmentInput,
            output_schema=EnvironmentOutput,
            rewrite=functools.partial(read_input, role_names=self._roles, solo_role=solo_role),
            recursion_limit=_RECURSION_LIMIT,
        )
        graph.add_node(_DELIVER, SyncAsyncNode(_DELIVER, self._deliver)).add_edge(START, _DELIVER)
        for role in self._roles.values():
            act = functools.partial(self._act, role, TurnRunner(role))
            graph.add_node(_node_name(role.name), SyncAsyncNode(role.name, act))
            graph.add_edge(_node_name(role.name), _DELIVER)
        graph.add_conditional_edges(_DELIVER, router(self._next_nodes), [*map(_node_name, self._roles), END])
        return graph.compile(checkpointer, store=store, name=name)

    def _next_nodes(self, state: EnvironmentState) -> list[str]:
        return list(map(_node_name, state["inbox"])) if state["status"] == "running" else [END]

    async def _act(
        self,
        role: RoleDefinition,
        runner: TurnRunner,
        state: EnvironmentState,
        config: RunnableConfig,
        driver: Driver,
    ) -> dict[str, Any]:
        memory = [Message(**record) for record in state.get("memory", {}).get(role.name, ())]
        news = [Message(**record) for record in state["inbox"][role.name]]
        async with self._ending_with_the_round() if driver.is_async else contextlib.nullcontext():
            outputs, stop = await runner.take_turn(memory, news, config, driver)
        will_deliver = outputs and not stop and not self._is_solo
        if will_deliver and (fault := address_problem(outputs[-1]["send_to"], self._roles)):
            stop = Stop(reason="action_failed", detail=fault)
        return {"reports": {role.name: TurnReport(outputs=outputs, stop=stop)}}

    @contextlib.asynccontextmanager
    async def _ending_with_the_round(self) -> AsyncIterator[None]:
        """Hold an error back until the other turns have ended, as LangGraph does under `invoke`.

        Under `ainvoke` it would abandon their actions, which would act all the same and run again on resume.
        """
        info, ended = get_runtime().execution_info, asyncio.Event()
        self._acting[ended] = this_round = info.checkpoint_id if info else ""
        try:
            yield
        except Exception as error:
            ended.set()
            for other, its_round in list(self._acting.items()):
                if its_round == this_round and not isinstance(error, GraphBubbleUp):
                    await other.wait()
            raise
        finally:
            ended.set()
            del self._acting[ended]

    async def _deliver(
        self, state: EnvironmentState, config: RunnableConfig, driver: Driver
    ) -> dict[str, Any]:
        """Put the last round's outputs, or the caller's input, in the inboxes of the roles that observe them.

        Only this node writes the history, so its order never depends on which role ended first.
        """
        incoming = state.get("incoming")
        # A new request starts with none of the rounds, answers and shortfalls of the run before it.
        this_run: Mapping[str, Any] = state if incoming is None else {}
        # Messages that max_rounds held back are still in the inbox, and the next run starts with them.
        inbox = {name: news for name, news in state.get("inbox", {}).items() if name in self._roles}
        memory: dict[str, list[MessageRecord]] = {}
        published: list[MessageRecord] = []
        is_cut_short = incoming is not None and state.get("status") == "running"
        ended = await _dropped_reports(config, driver) if is_cut_short else {}
        reports = state.get("reports", {})
        if is_cut_short and not incoming:  # No request takes the round's place, so it ends as it stands.
            reports = {name: _cancelled(name) for name in inbox} | ended | reports
            this_run = {**state, "rounds": 0}  # The earlier rounds' failures have not been reported yet.
        shortfalls: list[Stop] = list(this_run.get("shortfalls", ()))
        overtaken: list[MessageRecord] = []
        for name in self._roles:
            if (report := reports.get(name)) is not None:
                memory[name] = inbox.pop(name) + report["outputs"]
                if stop := report["stop"]:
                    shortfalls.append(Stop(reason=stop["reason"], detail=f"{name}: {stop['detail']}"))
                else:
                    published += report["outputs"][-1:]
            elif is_cut_short and name in inbox:
                # A new request cancels a turn that had not ended. Begun again, it would repeat its actions.
                # One that had ended goes on the record, but nobody acts on it.
                report = ended.get(name) or _cancelled(name)
                memory[name] = inbox.pop(name) + report["outputs"]
                overtaken += [] if report["stop"] else report["outputs"][-1:]
        news = published + (incoming or [])
        for name, role in self._roles.items():
            offered = (incoming or []) if self._is_solo else news
            if observed := [record for record in offered if role.observes(Message(**record))]:
                inbox[name] = inbox.get(name, []) + observed
        update: dict[str, Any] = {
            "incoming": None,
            "reports": None,
            "inbox": inbox,
            "history": overtaken + news,
            "memory": memory,
            "shortfalls": shortfalls,
            "answers": published or this_run.get("answers", []),
            "rounds": this_run.get("rounds", 0),
        }
        if inbox and update["rounds"] < self._max_rounds:
            return update | {"rounds": update["rounds"] + 1, "status": "running", "stop_reason": None}
        if inbox:
            detail = f"max_rounds={self._max_rounds} was reached, with news left for {', '.join(inbox)}"
            shortfalls.insert(0, Stop(reason="max_rounds", detail=detail))
        return update | _final_output(update["answers"], shortfalls)


def _cancelled(name: str) -> TurnReport:
    """The role keeps the request in its memory, and with nothing after it would take it for untouched."""
    detail = "an empty input cancelled its turn; only None resumes a turn"
    note = Message(_CUT_SHORT, cause_by="Failure", sent_from=name)
    return TurnReport(outputs=[note.model_dump()], stop=Stop(reason="action_failed", detail=detail))


async def _dropped_reports(config: RunnableConfig, driver: Driver) -> dict[str, TurnReport]:
    """The reports of the round that a new request cut short, which LangGraph leaves out of the state."""
    if (saver := run_config.checkpointer_in(config)) is None:
        return {}
    run = config["configurable"]
    checkpoints = Checkpoints(saver, str(run["thread_id"]), driver)
    writes = await checkpoints.dropped_writes(run["checkpoint_ns"], run_config.step_of(config), "reports")
    return {name: report for write in writes for name, report in (write or {}).items()}


def _node_name(name: str) -> str:
    return f"role_{name}"


def _final_output(answers: Sequence[MessageRecord], shortfalls: Sequence[Stop]) -> dict[str, Any]:
    """The status and the answer of a run that has ended."""
    texts = [f"{a['sent_from']}: {a['content']}" if len(answers) > 1 else a["content"] for a in answers]
    reason = shortfalls[0]["reason"] if shortfalls else None
    notice = "\n".join(f"- {stop['detail']}" for stop in shortfalls)
    if not shortfalls:
        status, text = "completed", prompts.join(*texts) or "Done. The last action had nothing to report."
        if not answers:
            status, reason, text = "idle", "no_action", "No role acted on this."
    elif all(stop["reason"] == "needs_input" for stop in shortfalls):
        status, text = "needs_input", prompts.join(*texts, *(stop["detail"] for stop in shortfalls))
    elif answers:
        status, text = "partial", prompts.join(*texts, f"The run is only partly done:\n{notice}")
    else:
        status, text = "failed", f"The run failed:\n{notice}"
    marks = {REFUSED: True} if any(stop["reason"] == REFUSED for stop in shortfalls) else {}
    return {
        "status": status,
        "stop_reason": "plan_failed" if reason == REFUSED else reason,
        "messages": [AIMessage(text, response_metadata=marks)],
    }
