"""A request of a kind that was seen before: what a template or plan memory saves."""

import asyncio
from typing import Any

from langgraph.store.memory import InMemoryStore

from benchmarks import jobs
from benchmarks.contenders import ours
from benchmarks.report import Report, Target, table
from benchmarks.sections import Options
from benchmarks.trial import Trial, attempt
from planloom.planners.memory import PlanMemory
from planloom.planners.templates import Template, TemplatePlanner

_LENGTH = 3


def _planners() -> dict[str, dict[str, Any]]:
    form = jobs.chain(_LENGTH, "{start}")
    first, *rest = form.flat_plan
    template = Template("follow", [first | {"args": {"key": "${inputs.start}"}}, *rest], patterns=form.goal)
    return {
        "The default planner": {},
        "`TemplatePlanner`": {"planner": TemplatePlanner([template])},
        "`PlanMemory`": {"planner": PlanMemory(default_user="benchmark"), "store": InMemoryStore()},
    }


async def second_requests(*, timed: bool) -> dict[str, Trial]:
    """For each planner, a request that differs in one value from the request before it."""
    trials = {}
    for name, options in _planners().items():
        agent = ours.planloom([jobs.lookup], **options)
        await attempt(agent, jobs.chain(_LENGTH, "K17"))
        trials[name] = await attempt(agent, jobs.chain(_LENGTH, "K42"), timed=timed)
    return trials


def planning_calls(trial: Trial) -> int:
    return sum(role in ("planner", "replanner") for role, _ in trial.prompts)


def repeats(options: Options) -> Report:
    trials = asyncio.run(second_requests(timed=True))
    head = [
        "The second request",
        "Planning calls",
        "Model calls",
        "Input tokens",
        "Output tokens",
        "Wall time",
    ]
    rows = (
        [name, planning_calls(t), t.model_calls, t.input_tokens, t.output_tokens, f"{t.seconds:.2f} s"]
        for name, t in trials.items()
    )
    planned = [name for name, trial in list(trials.items())[1:] if planning_calls(trial)]
    targets = [
        Target(
            "Which of the template and the memory plans again",
            "neither",
            ", ".join(planned) or "neither",
            not planned,
        )
    ]
    return Report([table(head, rows)], targets)
