"""What it saves to start a program's look-ups while the model is still writing it."""

import asyncio
from statistics import fmean

from benchmarks import jobs
from benchmarks.contenders import CREATE_AGENT, ours
from benchmarks.model import StreamingChatModel
from benchmarks.report import Report, Target, table
from benchmarks.sections import Options
from benchmarks.sections.race import race
from benchmarks.trial import Agent
from planloom import ToolOptions, create_plan_agent

EARLY = "Planloom, `side_effects=False`, streamed"
LATE = "Planloom, `side_effects=False`, not streamed"
_JOBS = 5


def agents() -> dict[str, Agent]:
    def reading(*, streams: bool) -> Agent:
        model = StreamingChatModel(policy=ours.in_programs, disable_streaming=not streams)
        known = {"search": ToolOptions(side_effects=False)}
        return ours.on_thread(create_plan_agent(model, [jobs.search], tool_options=known), None)

    return {
        EARLY: reading(streams=True),
        LATE: reading(streams=False),
        "Planloom, nothing known of the tool": ours.planloom([jobs.search]),
        CREATE_AGENT.name: CREATE_AGENT.build([jobs.search]),
    }


def early(options: Options) -> Report:
    given = [jobs.searches(seed) for seed in range(1 if options.quick else _JOBS)]
    _, timed = asyncio.run(race(agents(), given[:1], given))
    seconds = {name: fmean(trial.seconds for trial in trials) for name, trials in timed.items()}
    saved = seconds[LATE] - seconds[EARLY]
    rows = ([name, f"{taken:.2f} s"] for name, taken in seconds.items())
    return Report(
        [table([f"Mean of {len(given)} jobs", "Wall time"], rows)],
        headlines=[Target("Time saved on eight slow look-ups", "", f"{saved:.2f} s", None)],
    )
