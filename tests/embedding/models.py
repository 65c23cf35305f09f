"""A scripted model that serves any number of agents and turns at once."""

import re

from planloom.testing import ScriptedModel
from tests.support.harness import SATISFIED, call, plan


def _plan(asked):
    tool, a, b = re.findall(r"(add|divide) (\d+) (\d+)", asked.messages[-1].text)[-1]
    return plan(call("t1", tool, a=int(a), b=int(b)), call("t2", "echo", value="${t1}"))


def arithmetic(*answers):
    """Plans requests such as "add 2 3". With no answers given, it leaves the wording to the agent."""
    model = ScriptedModel(planner=_plan, reviewer=lambda _: SATISFIED, summarizer=answers)
    silent = {"replanner": None} if answers else {"replanner": None, "summarizer": None}
    return {"model": model, "models": silent}
