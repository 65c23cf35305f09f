"""The parts of the benchmark. Each is a function from `Options` to a `Report`."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.report import SkippedError


@dataclass(frozen=True)
class Options:
    data: Path
    quick: bool = False

    def outside(self, name: str) -> Path:
        if not (self.data / name).exists():
            raise SkippedError(f"the outside data has no {name}; set PLANLOOM_DATA to its folder")
        return self.data / name
