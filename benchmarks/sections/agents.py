"""Planloom, its peers and the baselines on the same jobs: model calls, tokens and wall time."""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean

from benchmarks import chart, jobs
from benchmarks.contenders import CODE_MODE, CONTENDERS, CREATE_AGENT, PLANLOOM, Contender
from benchmarks.report import Report, Target, at_most, compared, table
from benchmarks.sections import Options
from benchmarks.sections.race import race
from benchmarks.trial import Job, Trial

CHART = "images/performance.svg"

_RESEARCH_JOBS = 3
_GOLD_COUNTED = 50
_GOLD_TIMED = 5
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


def _race(counted: Sequence[Job], timed: Sequence[Job]) -> tuple[Trials, Trials, list[str]]:
    installed = [c for c in CONTENDERS if c.is_installed]
    counts: Trials = {}
    times: Trials = {}
    # Starting QuickJS takes enough processor time to delay the runs beside it, so that peer goes apart.
    for heat in ([c for c in installed if c is not CODE_MODE], [c for c in installed if c is CODE_MODE]):
        if heat:
            found = asyncio.run(race({c: c.build(counted[0].tools) for c in heat}, counted, timed))
            counts, times = counts | found[0], times | found[1]
    absent = ", ".join(c.name for c in CONTENDERS if c not in installed)
    notes = [f"Skipped, because the `peers` dependency group is not installed: {absent}."] if absent else []
    return {c: counts[c] for c in installed}, times, notes


def _table(corner: str, columns: Mapping[str, tuple[str, Mapping[Contender, Score]]]) -> str:
    """Each column is one measure of one job, with its best figure in bold."""

    def cells(measure: str, scores: Mapping[Contender, Score]) -> list[str]:
        best = min(scores.values(), key=lambda score: getattr(score, measure)).shown(measure)
        return [f"**{best}**" if s.shown(measure) == best else s.shown(measure) for s in scores.values()]

    names = [contender.name for contender in next(iter(columns.values()))[1]]
    return table(
        [corner, *columns], zip(names, *(cells(*column) for column in columns.values()), strict=True)
    )


def _scores_table(corner: str, scores: Mapping[Contender, Score]) -> str:
    return _table(corner, {title: (measure, scores) for measure, (title, _) in _MEASURES.items()})


def _ratio(
    scores: Mapping[Contender, Score], measure: str, rivals: Sequence[Contender] = (CREATE_AGENT,)
) -> float:
    """Planloom's figure against the best of the rivals'."""
    return float(getattr(scores[PLANLOOM], measure) / min(getattr(scores[c], measure) for c in rivals))


def research(options: Options) -> Report:
    given = [jobs.research(seed) for seed in range(1 if options.quick else _RESEARCH_JOBS)]
    counted, timed, notes = _race(given, given)
    scores = {c: _score(counted[c], timed[c]) for c in counted}
    loops = [c for c in scores if c.kind == "peer" and c is not CODE_MODE]
    targets = [
        at_most(
            "Input tokens, against the best tool-calling peer", _ratio(scores, "input_tokens", loops), 0.2
        ),
        compared("Wall time, against the best tool-calling peer", _ratio(scores, "seconds", loops)),
    ]
    if CODE_MODE in scores:
        targets += [
            at_most(
                "Input tokens, against the code-mode peer", _ratio(scores, "input_tokens", [CODE_MODE]), 0.2
            ),
            compared("Wall time, against the code-mode peer", _ratio(scores, "seconds", [CODE_MODE])),
        ]
    blocks = [_scores_table(f"Mean of {len(given)} jobs", scores), *notes]
    if find_spec("matplotlib") is None:
        return Report(
            [*blocks, "No chart was drawn, because matplotlib is not installed."], headlines=targets
        )
    panels = {
        "Input tokens": [score.input_tokens for score in scores.values()],
        "Output tokens": [score.output_tokens for score in scores.values()],
        "Wall time, seconds": [score.seconds for score in scores.values()],
    }
    title = "A research job of 8 lanes of 4 calls, on a simulated model (shorter is better)"
    draw = functools.partial(chart.draw, title=title, contenders=list(scores), panels=panels)
    return Report([f"![{title}]({CHART})", *blocks], headlines=targets, draw=draw)


def gold(options: Options) -> Report:
    problems = jobs.gold(options.outside("gold_plans.jsonl"))
    given, sample = (
        _spread(problems, 1 if options.quick else count) for count in (_GOLD_COUNTED, _GOLD_TIMED)
    )
    counted, timed, notes = _race(given, sample)
    scores = {c: _score(counted[c], timed[c]) for c in counted}
    targets = [
        compared(f"{_MEASURES[measure][0]}, against `create_agent`", _ratio(scores, measure))
        for measure in ("input_tokens", "seconds")
    ]
    fewer = Target(
        "Model calls, against `create_agent`",
        "fewer",
        f"{_ratio(scores, 'calls'):.3f}×",
        _ratio(scores, "calls") < 1,
    )
    sampled = (
        f"Counts cover {len(given)} problems, and wall time {len(sample)}, evenly spaced by depth and size."
    )
    return Report([_scores_table("Mean for one problem", scores), sampled, *notes], [fewer], targets)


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
    small = {"One step": jobs.chain(1), "Two steps": jobs.chain(2), "Fan of 16": jobs.fan(16)}
    given = dict(list(small.items())[:1]) if options.quick else small | {"Chain of 12": jobs.chain(12)}
    counted, timed, notes = _race(list(given.values()), list(given.values()))
    scores = {
        name: {c: _score([counted[c][index]], [timed[c][index]]) for c in counted}
        for index, name in enumerate(given)
    }
    tables = [
        _table(_MEASURES[measure][0], {name: (measure, scores[name]) for name in given})
        for measure in ("calls", "input_tokens", "seconds")
    ]

    def worst(measure: str) -> tuple[str, float]:
        ratio, name = max((_ratio(scores[name], measure), name) for name in given if name in small)
        return f"{_MEASURES[measure][0]}, against `create_agent`, at worst ({name.lower()})", ratio

    targets = [at_most(*worst("calls"), 1), at_most(*worst("seconds"), 1.1), compared(*worst("input_tokens"))]
    return Report([*tables, *notes], headlines=targets)
