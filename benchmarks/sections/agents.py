"""Planloom, its peers and the baselines on the same jobs: model calls, tokens and wall time."""

import asyncio
import functools
import gc
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean

from benchmarks import chart, jobs
from benchmarks.contenders import CONTENDERS, CREATE_AGENT, PLANLOOM, PLANLOOM_FAILURES, Contender
from benchmarks.report import Report, Target, at_most, table
from benchmarks.sections import Options
from benchmarks.trial import Job, Trial, attempt

CHART = "images/performance.svg"

# Timed runs mostly wait, so they overlap. Starting them apart keeps their bursts of CPU apart too.
_START_GAP = 0.3
_RESEARCH_JOBS = 3
_GOLD_TIMED = 10
_MEASURES = {
    "calls": ("Model calls", "{:.3g}"),
    "input_tokens": ("Input tokens", "{:,.0f}"),
    "output_tokens": ("Output tokens", "{:,.0f}"),
    "seconds": ("Wall time", "{:.2f} s"),
}

Trials = dict[Contender, list[Trial]]


@dataclass(frozen=True)
class Score:
    """Means for one job."""

    calls: float
    input_tokens: float
    output_tokens: float
    seconds: float

    def shown(self, measure: str) -> str:
        return _MEASURES[measure][1].format(getattr(self, measure))


def _score(counted: Sequence[Trial], timed: Sequence[Trial]) -> Score:
    return Score(
        calls=fmean(trial.model_calls for trial in counted),
        input_tokens=fmean(trial.input_tokens for trial in counted),
        output_tokens=fmean(trial.output_tokens for trial in counted),
        seconds=fmean(trial.seconds for trial in timed),
    )


async def _race(counted: Sequence[Job], timed: Sequence[Job]) -> tuple[Trials, Trials, list[str]]:
    """Run `counted` with no waits, which also warms each agent up, and then `timed` with real ones."""
    agents = {c: c.build(counted[0].tools) for c in CONTENDERS if c.is_installed}
    counts = {c: [await attempt(agent, job) for job in counted] for c, agent in agents.items()}
    # A full collection over all the peers' modules would stall every run that is waiting.
    gc.collect()
    gc.freeze()
    running: dict[Contender, list[asyncio.Task[Trial]]] = {contender: [] for contender in agents}
    started, used = time.perf_counter(), time.process_time()
    async with asyncio.TaskGroup() as group:
        for job in timed:
            for contender, agent in agents.items():
                running[contender].append(group.create_task(attempt(agent, job, timed=True)))
                await asyncio.sleep(_START_GAP)
    busy = (time.process_time() - used) / (time.perf_counter() - started)
    gc.unfreeze()
    notes = [
        f"Timed runs overlapped, starting {_START_GAP} s apart; the process was busy {busy:.0%} of the time."
    ]
    if absent := [c.name for c in CONTENDERS if c not in agents]:
        notes.append(f"Skipped, because the `peers` dependency group is not installed: {', '.join(absent)}.")
    return counts, {c: [task.result() for task in tasks] for c, tasks in running.items()}, notes


def _scores_table(scores: Mapping[Contender, Score]) -> str:
    head = ["Mean for one job", *(title for title, _ in _MEASURES.values())]
    return table(head, ([c.name, *map(score.shown, _MEASURES)] for c, score in scores.items()))


def _wins(scores: Mapping[Contender, Score]) -> str:
    """Each measure on which another contender beats Planloom's defaults, with the best of them."""
    ours, found = scores[PLANLOOM], []
    others = {c: score for c, score in scores.items() if c.kind != "planloom"}
    for measure, (title, _) in _MEASURES.items():
        # A peer is named ahead of a baseline, being what a user could install.
        better = [(c.kind != "peer", getattr(s, measure), c.name, s) for c, s in others.items()]
        if better := [entry for entry in better if entry[1] < getattr(ours, measure)]:
            *_, name, best = min(better, key=lambda entry: entry[:2])
            found.append(f"{title.lower()} ({name}, {best.shown(measure)} against {ours.shown(measure)})")
    return "; ".join(found) or "nothing"


def research(options: Options) -> Report:
    given = [jobs.research(seed) for seed in range(1 if options.quick else _RESEARCH_JOBS)]
    counted, timed, notes = asyncio.run(_race(given, given))
    scores = {c: _score(counted[c], timed[c]) for c in counted}
    peers = [score for c, score in scores.items() if c.kind == "peer"]
    fewest, fastest = min(s.input_tokens for s in peers), min(s.seconds for s in peers)
    ours, lean = scores[PLANLOOM], scores[PLANLOOM_FAILURES]
    whole = min(trial.facts_shown for trial in counted[PLANLOOM] + counted[PLANLOOM_FAILURES])
    targets = [
        at_most("Input tokens, against the best peer", ours.input_tokens / fewest, 1 / 3),
        at_most('The same with `review="failures"`', lean.input_tokens / fewest, 1 / 5),
        Target(
            "Wall time, against the best peer",
            "below 1×",
            f"{ours.seconds / fastest:.3f}×",
            ours.seconds < fastest,
        ),
        Target(
            "Lanes whose last result the summarizer is shown whole",
            "all",
            f"{whole} of {jobs.LANES}",
            whole == jobs.LANES,
        ),
    ]
    blocks = [
        _scores_table(scores),
        f"Planloom's defaults are beaten on: {_wins(scores)}.",
        " ".join([f"Jobs for each contender: {len(given)}.", *notes]),
    ]
    if find_spec("matplotlib") is None:
        return Report([*blocks, "No chart was drawn, because matplotlib is not installed."], targets)
    panels = {
        "Input tokens": [score.input_tokens for score in scores.values()],
        "Output tokens": [score.output_tokens for score in scores.values()],
        "Wall time, seconds": [score.seconds for score in scores.values()],
    }
    title = "A research job of 8 lanes of 4 calls, on a simulated model (shorter is better)"
    draw = functools.partial(chart.draw, title=title, contenders=list(scores), panels=panels)
    return Report([f"![{title}]({CHART})", *blocks], targets, draw)


def gold(options: Options) -> Report:
    given = jobs.gold(options.outside("gold_plans.jsonl"))[: 5 if options.quick else None]
    sample = given[:1] if options.quick else _spread(given, _GOLD_TIMED)
    counted, timed, notes = asyncio.run(_race(given, sample))
    scores = {c: _score(counted[c], timed[c]) for c in counted}
    ours, theirs = scores[PLANLOOM], scores[CREATE_AGENT]
    targets = [
        Target(
            f"{title}, against `create_agent`",
            "fewer" if measure == "calls" else "",
            f"{ours.shown(measure)} against {theirs.shown(measure)}",
            ours.calls < theirs.calls if measure == "calls" else None,
        )
        for measure, (title, _) in _MEASURES.items()
    ]
    sampled = (
        f"Counts cover {len(given)} problems, all answered rightly by all. Wall time covers {len(sample)}."
    )
    wins = f"Planloom's defaults are beaten on: {_wins(scores)}."
    return Report([_scores_table(scores), wins, " ".join([sampled, *notes])], targets)


def _spread(given: Sequence[Job], count: int) -> list[Job]:
    """A sample with the same mix of easy and hard as the whole: evenly spaced by depth, then by size."""

    def size(job: Job) -> tuple[int, int]:
        depth: dict[str, int] = {}
        for call in job.calls:
            depth[call.id] = 1 + max((depth[name] for name in call.needs), default=0)
        return max(depth.values()), len(depth)

    step = max(len(given) // count, 1)
    return sorted(given, key=size)[step // 2 :: step]


def shapes(options: Options) -> Report:
    given = {"One step": jobs.chain(1)}
    if not options.quick:
        given |= {
            "Two steps": jobs.chain(2),
            "Chain of 4": jobs.chain(4),
            "Chain of 12": jobs.chain(12),
            "Fan of 16": jobs.fan(16),
        }
    counted, timed, notes = asyncio.run(_race(list(given.values()), list(given.values())))
    scores = {
        name: {c: _score([counted[c][index]], [timed[c][index]]) for c in counted}
        for index, name in enumerate(given)
    }
    tables = [
        table(
            [title, *given], ([c.name, *(scores[name][c].shown(measure) for name in given)] for c in counted)
        )
        for measure, (title, _) in _MEASURES.items()
    ]
    wins = [f"- {name}: {_wins(scores[name])}." for name in given]
    return Report([*tables, "Planloom's defaults are beaten on:", "\n".join(wins), " ".join(notes)])
