"""Measure Planloom beside its peers, on a simulated model. docs/performance.md has the method."""

import argparse
import dataclasses
import datetime
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import machine, model
from benchmarks.report import (
    SUMMARY,
    Report,
    SkippedError,
    Target,
    blank_page,
    read_region,
    verdict,
    with_region,
    with_summary,
)
from benchmarks.sections import (
    Options,
    agents,
    early,
    real_jobs,
    repeats,
    scale,
    startup,
    threads,
    wide,
    workflows,
)

ROOT = Path(__file__).parents[1]
DOCS_PAGE = ROOT / "docs" / "performance.md"
SETUP = "setup"

_PARTS = (
    ("real-jobs", "Real jobs", real_jobs.real_jobs),
    ("research", "Research job", agents.research),
    ("shapes", "Small jobs", agents.shapes),
    ("gold", "Word problems", agents.gold),
    ("early", "Starting early", early.early),
    ("repeats", "Repeated requests", repeats.repeats),
    ("workflows", "Workflows", workflows.workflows),
    ("overhead", "Cost per task", scale.overhead),
    ("computations", "Computations", scale.computations),
    ("scaling", "Large plans", scale.scaling),
    ("wide", "Wide fans", wide.wide),
    ("growth", "Long runs", threads.growth),
    ("concurrency", "Concurrent runs", threads.concurrency),
    ("startup", "Start-up", startup.startup),
)
SECTIONS: dict[str, Callable[[Options], Report]] = {name: measure for name, _, measure in _PARTS}
TITLES = {name: title for name, title, _ in _PARTS}
"""Each section's heading in the manual."""
REGIONS = (SUMMARY, SETUP, *SECTIONS)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        action="append",
        choices=SECTIONS,
        metavar="NAME",
        help=f"run one of {', '.join(SECTIONS)}; repeatable",
    )
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument(
        "--quick", action="store_true", help="a smoke test at small sizes, which judges no target"
    )
    sizes.add_argument(
        "--write-docs", action="store_true", help="also write the results into docs/performance.md"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(".planloom/benchmark"),
        help="folder for the results (default: %(default)s)",
    )
    return parser.parse_args(argv)


def _setup() -> str:
    return (
        f"- Hardware: {machine.hardware()}.\n"
        f"- Packages: {machine.versions()}.\n"
        f"- Simulated model: {model.FIRST_TOKEN_SECONDS} s to the first token, then {model.TOKENS_PER_SECOND} tokens "
        f"a second. A token is {model.CHARACTERS_PER_TOKEN} characters, and a message costs "
        f"{model.TOKENS_PER_MESSAGE} more."
    )


def _measure(name: str, options: Options) -> tuple[Report, str]:
    """The report, and a line that says how far to trust it."""
    was_busy = not options.quick and machine.is_busy()
    started = time.perf_counter()
    report = SECTIONS[name](options)
    took = f"{time.perf_counter() - started:.0f} s"
    if options.quick:
        for targets in (report.targets, report.headlines):
            targets[:] = [dataclasses.replace(target, met=None) for target in targets]
        return report, f"A smoke test at small sizes, in {took}. These are not results."
    warning = " The machine was busy, so wall times are too high." if was_busy and machine.is_busy() else ""
    return report, f"Section `{name}`: {datetime.date.today()}, {took}.{warning}"


def _write(page: Path, name: str, report: Report, note: str) -> None:
    text = page.read_text(encoding="utf-8")
    if machine.hardware() not in read_region(text, SETUP):
        note += f" Hardware: {machine.hardware()}."
    text = with_region(text, name, f"{report.text}\n\n*{note}*".lstrip())
    page.write_text(with_summary(text, TITLES[name], report.summary, list(TITLES.values())), encoding="utf-8")
    if report.draw:
        report.draw(page.parent / agents.CHART)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 1 if a section broke or a contender was wrong. A missed target is a result, not an error."""
    arguments = _arguments(argv)
    os.environ["LANGSMITH_TRACING"] = "false"
    options = Options(
        Path(os.environ.get("PLANLOOM_DATA") or ROOT.parent / "shared" / "data"), arguments.quick
    )
    results = arguments.out / "results.md"
    docs = [DOCS_PAGE] if arguments.write_docs else []
    try:  # A page that cannot be written is found now, and not after minutes of measuring.
        results.parent.mkdir(parents=True, exist_ok=True)
        results.write_text(with_region(blank_page(REGIONS), SETUP, _setup()), encoding="utf-8")
        for page in docs:
            text = page.read_text(encoding="utf-8")
            for region in REGIONS:
                read_region(text, region)
            page.write_text(text if arguments.only else with_region(text, SETUP, _setup()), encoding="utf-8")
    except (OSError, ValueError) as error:
        print(f"The results cannot be written. {error}", file=sys.stderr)
        return 2
    print(_setup())
    broken = []
    for name in arguments.only or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        pages = [results]  # A section that measured nothing leaves the manual's figures as they are.
        try:
            report, note = _measure(name, options)
            pages += docs
        except SkippedError as reason:
            report, note = Report([]), f"Skipped: {reason}."
        except Exception:
            traceback.print_exc()
            broken.append(name)
            note = "Failed, with the error printed by the run."
            report = Report([], [Target("Every measure", "a result", "none", False)])
        print(report.text, note, sep="\n\n", end="\n\n", flush=True)
        for target in report.summary:
            print(f"- {verdict(target)}: {target.measure}: {target.measured}", flush=True)
        for page in pages:
            _write(page, name, report, note)
    print(f"\nWrote {' and '.join(map(str, [results, *docs]))}.")
    if broken:
        print(f"These sections failed: {', '.join(broken)}.", file=sys.stderr)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
