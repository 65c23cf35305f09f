"""What has been reviewed in a turn, and whether the plan should change."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from planloom.state.turn.keys import SavedTurn, TurnChange
from planloom.tasks.records import TaskRecord, as_seen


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
    def wants_stage(self) -> bool:
        """Whether the model has looked at a plan that ran clean, and goes on."""
        return self._saved.get("wants_stage", False)

    def proposal_for(self, tasks: Iterable[TaskRecord]) -> dict[str, Any] | None:
        """The next plan, where the review came with one, unless it would undo an edit of the tasks since then."""
        return self._saved.get("proposal") if self._saved.get("proposed_for") == as_seen(tasks) else None

    @property
    def faulted(self) -> list[str]:
        """Digests of the work that must not run, because a review found fault with a result that it builds on."""
        return self._saved.get("faulted", [])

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
            faulted=[],
            wants_stage=False,
            proposal=None,
        )

    def tasks_ended(self, paths: Iterable[str]) -> TurnChange:
        return TurnChange(unreviewed=[*self.waiting, *paths])

    @staticmethod
    def put_off() -> TurnChange:
        """Lets the waiting tasks run, for a turn that is reviewed at its end in any case."""
        return TurnChange(unreviewed=[])

    @staticmethod
    def concluded(*, shortfall: str | None, reason_to_revise: str | None) -> TurnChange:
        return TurnChange(unreviewed=[], shortfall=shortfall) | Review.revision_wanted(reason_to_revise)

    def found_fault(self, work_digests: Iterable[str]) -> TurnChange:
        return Review.barring([*self.faulted, *work_digests])

    @staticmethod
    def barring(work_digests: list[str]) -> TurnChange:
        return TurnChange(faulted=work_digests)

    @staticmethod
    def proposed(plan: dict[str, Any], tasks: Iterable[TaskRecord], *, as_stage: bool) -> TurnChange:
        return TurnChange(proposal=plan, proposed_for=as_seen(tasks), wants_stage=as_stage)

    @staticmethod
    def revision_wanted(reason: str | None) -> TurnChange:
        """With `None`, no further plan is wanted any longer."""
        return TurnChange(revise=reason, wants_stage=False, proposal=None)

    def revised(self, retried: Iterable[str]) -> TurnChange:
        return TurnChange(retried=[*self.retried, *retried])

    @staticmethod
    def shortfall_addressed() -> TurnChange:
        return TurnChange(shortfall=None)

    def stalled(self) -> TurnChange:
        """A model that wanted another stage was not satisfied, so the turn falls short without it."""
        unfinished = TurnChange(shortfall="there is more to do") if self.wants_stage else TurnChange()
        return TurnChange(stalled=True) | unfinished
