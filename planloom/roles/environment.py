"""The graph in which roles take turns: deliver the news, let those who got some act, and deliver again."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from planloom.errors import ConfigurationError
from planloom.models import prompts
from planloom.options import require_number
from planloom.roles.entry import entry, misaddressed
from planloom.roles.message import Message
from planloom.roles.turn import take_turn
from planloom.runtime.driver import Driver
from planloom.runtime.twin import Twin
from planloom.state.agent_state import SNAPSHOT_FREQUENCY, Messages, Stop
from planloom.state.reducers import latest

if TYPE_CHECKING:
    from planloom.roles.role import Role

Record = dict[str, Any]
"""A `Message`, as state holds it."""

_DELIVER = "deliver"
_RECURSION_LIMIT = 1_000_000  # The round limit and each role's own bound a run.


def _appended(old: list[Record], writes: Sequence[list[Record]]) -> list[Record]:
    return [*old, *(record for write in writes for record in write)]


def _remembered(
    old: Mapping[str, list[Record]], writes: Sequence[Mapping[str, list[Record]]]
) -> dict[str, list[Record]]:
    merged = dict(old)
    for name, records in (item for write in writes for item in write.items()):
        merged[name] = [*merged.get(name, ()), *records]
    return merged


class _Report(TypedDict):
    outputs: list[Record]
    stop: Stop | None


def _collected(old: dict[str, _Report], new: dict[str, _Report] | None) -> dict[str, _Report]:
    return {} if new is None else old | new


class EnvironmentOutput(TypedDict, total=False):
    messages: Messages
    history: Annotated[list[Record], DeltaChannel(_appended, snapshot_frequency=SNAPSHOT_FREQUENCY)]
    memory: Annotated[
        dict[str, list[Record]], DeltaChannel(_remembered, snapshot_frequency=SNAPSHOT_FREQUENCY)
    ]
    status: Annotated[Literal["running", "completed", "partial", "failed", "needs_input", "idle"], latest]
    stop_reason: Annotated[str | None, latest]
    rounds: Annotated[int, latest]


class EnvironmentState(EnvironmentOutput, total=False):
    incoming: list[Record] | None
    inbox: dict[str, list[Record]]
    """The news that each role has yet to act on."""
    reports: Annotated[dict[str, _Report], _collected]
    shortfalls: list[Stop]
    answers: list[Record]
    """The latest that was published in this run: one round's messages."""


class EnvironmentInput(TypedDict, total=False):
    messages: Annotated[list[AnyMessage] | str, "A request, or the conversation that ends in one."]
    incoming: SkipJsonSchema[list[Record] | None]


Environment = CompiledStateGraph[EnvironmentState, Any, Any, EnvironmentOutput]


def create_environment(
    roles: Collection["Role"],
    *,
    max_rounds: int = 10,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    name: str | None = None,
) -> Environment:
    """Build a graph in which roles act on each other's messages, until there is no news.

    ```python
    team = create_environment([coder, tester], checkpointer=InMemorySaver())
    out = team.invoke({"messages": "Write a function that sums a list"}, config)
    ```

    Args:
        roles: In each round, all those that have news act, in parallel.
        max_rounds: The most rounds in one run. A run that is cut short has `stop_reason="max_rounds"`.
        checkpointer: Saves each action, and keeps the history and each role's memory on a thread.
        store: For the actions, which reach it through LangGraph's `get_store()`.
        name: The graph's name.
    """
    from planloom.roles.role import Role  # A role runs alone in an environment, so it imports this module.

    if not isinstance(roles, Collection) or not roles or not all(isinstance(role, Role) for role in roles):
        raise ConfigurationError(f"roles must be a list of one or more Role objects, not {roles!r}.")
    require_number("max_rounds", max_rounds, least=1)
    names = Counter(role.name for role in roles)
    for role in roles:
        if names[role.name] > 1:
            raise ConfigurationError(f"Two roles are named {role.name!r}. Give each a name of its own.")
        if fault := misaddressed(Message("", send_to=role.send_to), names):
            raise ConfigurationError(f"The role {role.name!r} has send_to, so {fault}")
    return _Rounds(roles, max_rounds).compile(checkpointer, store, name or "environment")


def alone(role: "Role") -> Environment:
    """An environment for one turn of one role, whose output may be addressed to roles elsewhere."""
    return _Rounds([role], max_rounds=1, is_alone=True).compile(None, None, role.name)


class _Rounds:
    def __init__(self, roles: Collection["Role"], max_rounds: int, *, is_alone: bool = False) -> None:
        self._roles = {role.name: role for role in roles}
        self._max_rounds, self._is_alone = max_rounds, is_alone

    def compile(self, checkpointer: Checkpointer, store: BaseStore | None, name: str) -> Environment:
        graph = StateGraph(EnvironmentState, input_schema=EnvironmentInput, output_schema=EnvironmentOutput)
        graph.add_node(_DELIVER, self._deliver).add_edge(START, _DELIVER)
        for role in self._roles.values():
            graph.add_node(_node(role.name), Twin(role.name, functools.partial(self._act, role)))
            graph.add_edge(_node(role.name), _DELIVER)
        graph.add_conditional_edges(_DELIVER, self._next, [*map(_node, self._roles), END])
        compiled = graph.compile(checkpointer, store=store, name=name)
        compiled.channels[START] = entry(self._roles, list(self._roles) if self._is_alone else [])
        return compiled.with_config(recursion_limit=_RECURSION_LIMIT)

    def _next(self, state: EnvironmentState) -> list[str]:
        return list(map(_node, state["inbox"])) if state["status"] == "running" else [END]

    async def _act(
        self, role: "Role", state: EnvironmentState, config: RunnableConfig, driver: Driver
    ) -> Record:
        memory = [Message(**record) for record in state.get("memory", {}).get(role.name, ())]
        news = [Message(**record) for record in state["inbox"][role.name]]
        outputs, stop = await take_turn(role, memory, news, config, driver)
        is_sent = outputs and not stop and not self._is_alone
        if is_sent and (fault := misaddressed(Message(**outputs[-1]), self._roles)):
            stop = Stop(reason="action_failed", detail=fault)
        return {"reports": {role.name: _Report(outputs=outputs, stop=stop)}}

    def _deliver(self, state: EnvironmentState) -> Record:
        """The only writer of the history, so that its order never depends on which role ended first."""
        incoming = state.get("incoming")
        kept: Mapping[str, Any] = state if incoming is None else {}  # A new request inherits no ending.
        # News that the round limit held back is still in the inbox, and the next run starts with it.
        inbox = {name: news for name, news in state.get("inbox", {}).items() if name in self._roles}
        memory: dict[str, list[Record]] = {}
        published: list[Record] = []
        shortfalls: list[Stop] = list(kept.get("shortfalls", ()))
        for name in self._roles:
            if (report := state.get("reports", {}).get(name)) is not None:
                memory[name] = inbox.pop(name) + report["outputs"]
                if stop := report["stop"]:
                    shortfalls.append(Stop(reason=stop["reason"], detail=f"{name}: {stop['detail']}"))
                else:
                    published += report["outputs"][-1:]
        news = published + (incoming or [])
        for name, role in self._roles.items():
            heard = incoming or [] if self._is_alone else news
            if observed := [record for record in heard if role.observes(Message(**record))]:
                inbox[name] = inbox.get(name, []) + observed
        update: Record = {
            "incoming": None,
            "reports": None,
            "inbox": inbox,
            "history": news,
            "memory": memory,
            "shortfalls": shortfalls,
            "answers": published or kept.get("answers", []),
            "rounds": kept.get("rounds", 0),
        }
        if inbox and update["rounds"] < self._max_rounds:
            return update | {"rounds": update["rounds"] + 1, "status": "running", "stop_reason": None}
        if inbox:
            detail = f"max_rounds={self._max_rounds} was reached, with news left for {', '.join(inbox)}"
            shortfalls.insert(0, Stop(reason="max_rounds", detail=detail))
        return update | _ending(update["answers"], shortfalls)


def _node(name: str) -> str:
    return f"role_{name}"


def _ending(answers: Sequence[Record], shortfalls: Sequence[Stop]) -> Record:
    said = [f"{a['sent_from']}: {a['content']}" if len(answers) > 1 else a["content"] for a in answers]
    reason = shortfalls[0]["reason"] if shortfalls else None
    notice = "\n".join(f"- {stop['detail']}" for stop in shortfalls)
    if not shortfalls:
        status, text = "completed", prompts.join(*said) or "Done. The last action had nothing to report."
        if not answers:
            status, reason, text = "idle", "no_action", "No role acted on this."
    elif all(stop["reason"] == "needs_input" for stop in shortfalls):
        status, text = "needs_input", prompts.join(*said, *(stop["detail"] for stop in shortfalls))
    elif answers:
        status, text = "partial", prompts.join(*said, f"The run is only partly done:\n{notice}")
    else:
        status, text = "failed", f"The run failed:\n{notice}"
    return {"status": status, "stop_reason": reason, "messages": [AIMessage(text)]}
