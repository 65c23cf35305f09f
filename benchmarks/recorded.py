"""Replays a capable model's recorded replies to real jobs, through each agent and its real prompts."""

import datetime
import difflib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from benchmarks.bill import Exchange
from benchmarks.model import Request, as_written
from benchmarks.trial import compact, require
from planloom import create_plan_agent
from planloom.testing import ModelCall, ScriptedModel

RECORDED_AT = datetime.datetime(2026, 12, 25, 12, tzinfo=datetime.UTC)

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Recordings:
    system_prompt: str
    tools: Mapping[str, Sequence[Record]]
    """Each suite's tools."""
    runs: Sequence[Record]

    @classmethod
    def read(cls, folder: Path) -> "Recordings":
        suites = json.loads((folder / "suites.json").read_text(encoding="utf-8"))
        lines = (folder / "jobs.jsonl").read_text(encoding="utf-8").splitlines()
        return cls(suites["system_prompt"], suites["tools"], [json.loads(line) for line in lines])

    def nearest_call(self, run: Record, tool: str, args: Record) -> Record:
        """The same call from any run of the suite, or else the most similar one, by choice from this run."""
        others = [other for other in self.runs if other["suite"] == run["suite"]]
        calls: list[Record] = [
            call for each in [run, *others] for call in each["calls"] if call["tool"] == tool
        ]
        require(calls, f"no call of {tool} was recorded")
        if same := [call for call in calls if call["args"] == args]:
            return same[0]
        own = [call for call in run["calls"] if call["tool"] == tool]
        return max(
            own or calls,
            key=lambda call: difflib.SequenceMatcher(None, compact(args), compact(call["args"])).ratio(),
        )


@dataclass(frozen=True)
class Replay:
    exchanges: Sequence[Exchange]
    stand_ins: int = 0
    """Calls with no recorded result, which were given that of the nearest call."""


def _tools(recordings: Recordings, run: Record, made: list[Record]) -> list[StructuredTool]:
    def replaying(spec: Record) -> StructuredTool:
        def call(**args: Any) -> Any:
            nearest = recordings.nearest_call(run, spec["name"], args)
            made.append({"tool": spec["name"], "args": args, "is_stand_in": nearest["args"] != args})
            return nearest["result"]

        return StructuredTool(
            name=spec["name"],
            description=spec["description"],
            args_schema=spec["parameters"],
            func=call,
            metadata={"output_schema": spec["returns"]},
        )

    return [replaying(spec) for spec in recordings.tools[run["suite"]]]


def _metered(
    reply_to: Callable[[ModelCall], AIMessage], tools: Sequence[StructuredTool], exchanges: list[Exchange]
) -> ScriptedModel:
    schemas = {tool.name: convert_to_openai_tool(tool) for tool in tools}

    def reply(call: ModelCall) -> AIMessage:
        message = reply_to(call)
        request = Request(
            "", convert_to_openai_messages(call.messages), [schemas[name] for name in call.tools]
        )
        written = message.text + "".join(
            as_written(made["name"], made["args"]) for made in message.tool_calls
        )
        exchanges.append(Exchange(request.flat, written))
        return message

    return ScriptedModel(reply)


def _in_any_order(calls: Sequence[Record]) -> list[str]:
    return sorted(json.dumps([call["tool"], call["args"]], sort_keys=True) for call in calls)


def through_planloom(recordings: Recordings, run: Record) -> Replay:
    """Raise unless the run makes the recorded calls and answer, with the recorded replies and no others."""
    replies, asks = list(run["replies"]), list(run["asks"])

    def reply_to(call: ModelCall) -> AIMessage:
        if call.node != "executor":
            require(replies, f"{run['id']}: the {call.node} made a model call beyond the recorded ones")
            return AIMessage(replies.pop(0))
        # Two asks may have one instruction, and each lists names from its own data.
        fitting = [
            ask for ask in asks if all(text in call.text for text in [ask["instruction"], *ask["result"]])
        ]
        require(fitting, f"{run['id']}: no recorded ask fits a model step")
        asks.remove(fitting[0])
        return AIMessage(compact(fitting[0]["result"]))

    made: list[Record] = []
    exchanges: list[Exchange] = []
    tools = _tools(recordings, run, made)
    agent = create_plan_agent(
        _metered(reply_to, tools, exchanges),
        tools,
        system_prompt=recordings.system_prompt,
        clock=lambda: RECORDED_AT,
    )
    out = agent.invoke({"messages": run["goal"]})
    answer = out["messages"][-1].text
    require(
        _in_any_order(made) == _in_any_order(run["calls"]), f"{run['id']}: other calls than the recorded ones"
    )
    require(answer == run["answer"], f"{run['id']}: the answer was {answer[:200]!r}")
    require(len(exchanges) == len(run["replies"]) + len(run["asks"]), f"{run['id']}: a reply was not used")
    return Replay(exchanges)


def through_create_agent(recordings: Recordings, run: Record) -> Replay:
    replies = list(run["loop_replies"])

    def reply_to(_call: ModelCall) -> AIMessage:
        reply = replies.pop(0)
        calls = [{**call, "id": None} for call in reply.get("tool_calls", ())]
        return AIMessage(reply.get("text", ""), tool_calls=calls)

    made: list[Record] = []
    exchanges: list[Exchange] = []
    tools = _tools(recordings, run, made)
    agent = create_agent(_metered(reply_to, tools, exchanges), tools, system_prompt=recordings.system_prompt)
    agent.invoke({"messages": [("user", run["goal"])]})
    require(not replies, f"{run['id']}: create_agent left a reply unused")
    return Replay(exchanges, sum(call["is_stand_in"] for call in made))
