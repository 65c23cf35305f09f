"""Real jobs, from recorded replies: what Planloom and `create_agent` cost at a provider that caches prompts."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.bill import Bill, bill
from benchmarks.model import CHARACTERS_PER_TOKEN, as_written
from benchmarks.recorded import Recordings, Replay, through_create_agent, through_planloom
from benchmarks.report import Report, Target, at_most, compared, table
from benchmarks.sections import Options

MOST_CALLS = 50


def bills(replays: Sequence[Replay]) -> tuple[Bill, Bill, Bill]:
    """With one cache for all the jobs, with one for each job, and with none."""
    exchanges = [exchange for replay in replays for exchange in replay.exchanges]
    return (
        bill([exchanges]),
        bill([replay.exchanges for replay in replays]),
        bill([[exchange] for exchange in exchanges]),
    )


def real_jobs(options: Options) -> Report:
    recordings = Recordings.read(options.outside("jobs"))
    runs = recordings.runs[: 3 if options.quick else None]
    replayed = [(run, through_planloom(recordings, run)) for run in runs]
    paired = [(run, replay) for run, replay in replayed if "loop_replies" in run]
    looped = [through_create_agent(recordings, run) for run, _ in paired]
    ours, theirs = bills([replay for _, replay in paired]), bills(looped)
    shared, apart, uncached = (one.cost / other.cost for one, other in zip(ours, theirs, strict=True))
    targets = [
        Target(
            "Model calls, against `create_agent`",
            f"at most {MOST_CALLS} calls",
            f"{ours[0].calls / theirs[0].calls:.3f}×",
            ours[0].calls <= MOST_CALLS,
        ),
        at_most("Cost, with one prompt cache for all jobs", shared, 0.8),
        compared("Cost, with a cache for each job", apart),
        compared("Cost, with no cache", uncached),
        at_most("Time", ours[0].seconds / theirs[0].seconds, 0.8),
    ]
    columns = [
        [
            one.calls,
            *map(
                round,
                (one.input_tokens, one.cached_tokens, one.output_tokens, one.cost, each.cost, none.cost),
            ),
            f"{one.seconds:.1f} s",
        ]
        for one, each, none in (ours, theirs)
    ]
    measures = [
        "Model calls",
        "Input tokens",
        "Of those, cached, with one cache",
        "Output tokens",
        "Cost with one cache",
        "Cost with a cache for each job",
        "Cost with no cache",
        "Time",
    ]
    calls = sum(len(reply.get("tool_calls", ())) for run, _ in paired for reply in run["loop_replies"])
    framing = calls * (len(as_written("", {})) - len("{}")) / CHARACTERS_PER_TOKEN
    unframed = replace(theirs[0], output_tokens=theirs[0].output_tokens - framing)
    note = (
        f"All {len(runs)} recorded runs made their recorded calls and answer through Planloom, with no further "
        f"model call. The table covers those that were also recorded under `create_agent`. Its tool results were "
        f"not recorded, so {sum(replay.stand_ins for replay in looped)} of its calls get the result of the most "
        "similar recorded call. If a tool call counted only as its bare name and arguments, the ratio of times "
        f"would be {ours[0].seconds / unframed.seconds:.3f}×."
    )
    head = [f"Total for {len(paired)} jobs", "Planloom", "`create_agent`"]
    return Report([table(head, zip(measures, *columns, strict=True)), note], headlines=targets)
