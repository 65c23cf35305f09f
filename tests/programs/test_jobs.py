"""The programs that a capable model wrote for real jobs make the calls that were recorded."""

import datetime
import json
import re

import pytest
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.programs.support import answer_of, errors, program
from tests.support.harness import THREAD, read_jsonl

RECORDED_ON = datetime.datetime(2026, 12, 25, 12, tzinfo=datetime.UTC)


def replaying(job, spec, made):
    def call(**args):
        made.append({"tool": spec["name"], "args": args})
        return next(c["result"] for c in job["calls"] if (c["tool"], c["args"]) == (spec["name"], args))

    return StructuredTool(name=spec["name"], description="A tool.", args_schema=spec["parameters"], func=call)


def asked(job):
    """Answers each `ask` by its data, since two may have the same instruction."""

    def reply(call):
        fitting = (ask for ask in job["asks"] if ask["instruction"] in call.text)
        return next(ask["result"] for ask in fitting if all(name in call.text for name in ask["result"]))

    return reply


def in_any_order(calls):
    return sorted(json.dumps([call["tool"], call["args"]], sort_keys=True) for call in calls)


@pytest.mark.slow
def test_each_recorded_program_makes_the_recorded_calls_and_answer(data_dir):
    suites = json.loads((data_dir / "jobs" / "suites.json").read_text(encoding="utf-8"))["tools"]
    jobs = read_jsonl(data_dir / "jobs" / "jobs.jsonl")
    assert len(jobs) == 74
    for job in jobs:
        made = []
        agent = create_plan_agent(
            ScriptedModel(executor=asked(job), reviewer=lambda _: "ANSWER: Done."),
            [replaying(job, spec, made) for spec in suites[job["suite"]]],
            checkpointer=InMemorySaver(),
            clock=lambda: RECORDED_ON,
        )
        for reply in job["replies"]:
            if found := re.search(r"```python\n(.*)```", reply, re.DOTALL):
                out = agent.invoke(program(found[1]), THREAD)
                assert errors(out) == [], job["id"]
        assert in_any_order(made) == in_any_order(job["calls"]), job["id"]
        assert answer_of(out) == (job["answer"] if found else None), job["id"]
