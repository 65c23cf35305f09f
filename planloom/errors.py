"""The errors that Planloom raises. A task's failure is never one of them: it is recorded on the task."""

from collections.abc import Iterable

_FAULTS_SHOWN = 50


class PlanloomError(Exception):
    """The root of every error that Planloom raises."""


class ConfigurationError(PlanloomError, ValueError):
    """The agent was set up in a way that cannot work."""


class InputError(PlanloomError, ValueError):
    """A request, a file or an argument cannot be used as it is."""


class PlanError(InputError):
    """A plan, or a change to one, is not valid. `faults` lists everything that is wrong with it."""

    def __init__(self, faults: Iterable[str]) -> None:
        self.faults = list(dict.fromkeys(faults))
        super().__init__(self.faults)

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0]
        return f"The plan has {len(self.faults)} faults:\n{list_faults(self.faults)}"


def list_faults(faults: list[str]) -> str:
    """Write faults one to a line, up to a number that a reader can take in."""
    lines = [f"- {fault}" for fault in faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"- and {len(faults) - _FAULTS_SHOWN} more")
    return "\n".join(lines)
