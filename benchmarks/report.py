"""What a section reports, and how that is written into the marked regions of a Markdown page."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SUMMARY = "results"
_SUMMARY_HEAD = ("Job", "Measure", "Planloom", "Target", "Verdict")


class SkippedError(Exception):
    """A section cannot run here. The message says why."""


@dataclass(frozen=True)
class Target:
    measure: str
    wanted: str
    """Empty where no target was set."""
    measured: str
    met: bool | None
    """`None` where a figure is only reported."""


def at_most(measure: str, ratio: float, limit: float) -> Target:
    return Target(measure, f"at most {limit:.2f}×", f"{ratio:.3f}×", ratio <= limit)


def compared(measure: str, ratio: float) -> Target:
    """A ratio to a rival's figure, where less is better. A near tie is neither a win nor a loss."""
    return Target(measure, "", f"{ratio:.3f}×", None if abs(ratio - 1) < 0.03 else ratio < 1)


@dataclass
class Report:
    blocks: list[str]
    """Tables and paragraphs, in Markdown."""
    targets: list[Target] = field(default_factory=list)
    headlines: list[Target] = field(default_factory=list)
    """The measures for the table that opens the page."""
    draw: Callable[[Path], None] | None = None
    """Saves the chart, for the section that has one."""

    @property
    def summary(self) -> list[Target]:
        """A missed target is always among the first things that a reader sees."""
        return [*self.headlines, *(target for target in self.targets if target.met is False)]

    @property
    def text(self) -> str:
        rows = [_cells(target) for target in self.targets if target.met is not False]
        return "\n\n".join([*self.blocks, *([table(_SUMMARY_HEAD[1:], rows)] if rows else [])])


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in cells)} |"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([_row(head), _row(["---", *["---:"] * (len(head) - 1)]), *map(_row, rows)])


def megabytes(size: float) -> str:
    return f"{size / 1e6:.2f} MB"


def verdict(target: Target) -> str:
    if target.met is None:
        return "reported"
    good, bad = ("met", "**missed**") if target.wanted else ("win", "**loss**")
    return good if target.met else bad


def _cells(target: Target) -> list[str]:
    return [target.measure, target.measured, target.wanted, verdict(target)]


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


def with_summary(page: str, title: str, targets: Sequence[Target], order: Sequence[str]) -> str:
    """Replace the rows of the section with this title in the opening table, and keep the others'."""
    old = read_region(page, SUMMARY).splitlines()
    rows = {name: [line for line in old if line.startswith(f"| [{name}](")] for name in order}
    link = f"[{title}](#{title.lower().replace(' ', '-')})"
    rows[title] = [_row([link, *_cells(target)]) for target in targets]
    head = [_row(_SUMMARY_HEAD), _row(["---"] * len(_SUMMARY_HEAD))]
    return with_region(page, SUMMARY, "\n".join([*head, *(row for name in order for row in rows[name])]))


def blank_page(regions: Iterable[str]) -> str:
    return "\n".join(
        f"## {name}\n\n<!-- benchmark:{name} -->\nNot run.\n<!-- /benchmark:{name} -->\n" for name in regions
    )
