"""What a section reports, and how that is written into the marked regions of a Markdown page."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SUMMARY = "targets"
_SUMMARY_HEAD = ("Section", "Measure", "Target", "Measured", "Verdict")


class SkippedError(Exception):
    """A section cannot run here. The message says why."""


@dataclass(frozen=True)
class Target:
    measure: str
    wanted: str
    measured: str
    met: bool | None
    """`None` where a figure is only reported."""


def at_most(measure: str, ratio: float, limit: float) -> Target:
    return Target(measure, f"at most {limit:.2f}×", f"{ratio:.3f}×", ratio <= limit)


@dataclass
class Report:
    blocks: list[str]
    """Tables and paragraphs, in Markdown."""
    targets: list[Target] = field(default_factory=list)
    draw: Callable[[Path], None] | None = None
    """Saves the chart, for the section that has one."""


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in cells)} |"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([_row(head), _row(["---", *["---:"] * (len(head) - 1)]), *map(_row, rows)])


def megabytes(size: float) -> str:
    return f"{size / 1e6:.2f} MB"


def verdict(target: Target) -> str:
    return {True: "met", False: "**missed**", None: "reported"}[target.met]


def _region(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- benchmark:{name} -->\n).*?(?=<!-- /benchmark:{name} -->)", re.DOTALL)


def read_region(page: str, name: str) -> str:
    if (found := _region(name).search(page)) is None:
        raise ValueError(
            f"The page lacks the lines <!-- benchmark:{name} --> and <!-- /benchmark:{name} -->."
        )
    return found[0]


def with_region(page: str, name: str, text: str) -> str:
    read_region(page, name)
    return _region(name).sub(lambda _: f"\n{text}\n\n", page)


def with_targets(page: str, section: str, targets: Sequence[Target], order: Sequence[str]) -> str:
    """Replace one section's rows in the table of targets, and keep the others' as they are."""
    old = read_region(page, SUMMARY).splitlines()
    rows = {name: [line for line in old if line.startswith(f"| `{name}` |")] for name in order}
    rows[section] = [_row([f"`{section}`", t.measure, t.wanted, t.measured, verdict(t)]) for t in targets]
    head = [_row(_SUMMARY_HEAD), _row(["---"] * len(_SUMMARY_HEAD))]
    return with_region(page, SUMMARY, "\n".join([*head, *(row for name in order for row in rows[name])]))


def blank_page(regions: Iterable[str]) -> str:
    return "\n".join(
        f"## {name}\n\n<!-- benchmark:{name} -->\nNot run.\n<!-- /benchmark:{name} -->\n" for name in regions
    )
