"""What has been reviewed in a turn, and whether the plan should change."""

from collections.abc import Iterable
from dataclasses import dataclass

from planloom.state.turn.keys import SavedTurn, TurnChange


@dataclass(frozen=True)
class Review:
    _saved: SavedTurn

    @property
    def waiting(self) -> list[str]:
        """The paths of the tasks that have ended, and whose dependents wait for a review."""
        return self._saved.get("unreviewed", [])

    @property
    def shortfall(self) -> str | None:
        """What the last review found wanting."""
        return self._saved.get("shortfall")

    @property
    def reason_to_revise(self) -> str | None:
        return self._saved.get("revise")

    @property
    def plan_is_revisable(self) -> bool:
        return self._saved.get("revisable", True)

    @property
    def is_stalled(self) -> bool:
        """Whether a revision has found nothing new to try."""
        return self._saved.get("stalled", False)

    @property
    def retried(self) -> list[str]:
        """The work digests of the failed tasks that a revision has tried again unchanged."""
        return self._saved.get("retried", [])

    @staticmethod
    def cleared(
        *, revisable: bool = True, shortfall: str | None = None, waiting: Iterable[str] = ()
    ) -> TurnChange:
        return TurnChange(
            revisable=revisable,
            unreviewed=list(waiting),
            shortfall=shortfall,
            revise=None,
            stalled=False,
            retried=[],
        )

    def tasks_ended(self, paths: Iterable[str]) -> TurnChange:
        return TurnChange(unreviewed=[*self.waiting, *paths])

    @staticmethod
    def concluded(*, shortfall: str | None, reason_to_revise: str | None) -> TurnChange:
        return TurnChange(unreviewed=[], shortfall=shortfall, revise=reason_to_revise)

    @staticmethod
    def revision_wanted(reason: str | None) -> TurnChange:
        """With `None`, none is wanted any longer."""
        return TurnChange(revise=reason)

    def revised(self, retried: Iterable[str]) -> TurnChange:
        return TurnChange(retried=[*self.retried, *retried])

    @staticmethod
    def shortfall_addressed() -> TurnChange:
        return TurnChange(shortfall=None)

    @staticmethod
    def stalled() -> TurnChange:
        return TurnChange(stalled=True)
