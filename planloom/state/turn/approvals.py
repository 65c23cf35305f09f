"""What a turn waits to ask a person, and what people have decided."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from planloom.state.turn.keys import Request, SavedTurn, TurnChange
from planloom.tasks.values import digest

Decision = dict[str, Any]


class Refusal(Request):
    """A request that was put to a person from inside an owner, and refused or edited."""

    decision: Decision


@dataclass(frozen=True)
class Approvals:
    _saved: SavedTurn

    @property
    def waiting_plan(self) -> str | None:
        """The digest of the plan that waits for approval, if one does."""
        return self._saved.get("unapproved")

    @property
    def plan_was_rejected(self) -> bool:
        """Whether a person rejected the plan with a reason, and no other plan has replaced it yet."""
        return self._saved.get("plan_rejected", False)

    @property
    def requests(self) -> list[Request]:
        """The calls that wait for a person."""
        return self._saved.get("requests", [])

    @property
    def distinct_requests(self) -> list[Request]:
        """The same, as they are put to the person: two tasks may wait for one decision."""
        return list({request["key"]: request for request in self.requests}.values())

    @property
    def unknown_outcomes(self) -> list[Request]:
        """The calls that were started, and whose end nobody saw."""
        return [request for request in self.requests if request["kind"] == "unknown"]

    @property
    def decisions(self) -> Mapping[str, Decision]:
        """What people decided, by the key of each request."""
        return self._saved.get("decisions", {})

    @property
    def has_any(self) -> bool:
        """Whether a person has decided on any call in this turn."""
        return bool(self.decisions or self.refused or self.overruled)

    @property
    def overruled(self) -> list[str]:
        """The digests of the calls that a person edited, or answered in the tool's place. A revision keeps these."""
        return self._saved.get("overruled", [])

    @property
    def has_overruled(self) -> bool:
        """Earlier releases saved a response only as a decision. One for an unknown outcome says that the tool ran."""
        return bool(self.overruled) or any(
            decision["type"] == "respond" and not key.startswith("unknown:")
            for key, decision in self.decisions.items()
        )

    def was_settled(self, call_digest: str) -> bool:
        """Whether a person gave a result for this call's unknown outcome, or failed it."""
        return any(
            key.startswith(f"unknown:{call_digest}:") and decision["type"] != "approve"
            for key, decision in self.decisions.items()
        )

    @property
    def refused(self) -> list[dict[str, Any]]:
        """The calls that a person refused, each with its `tool`, `args` and the person's `message`."""
        return self._saved.get("refused", [])

    @property
    def refused_digests(self) -> set[str]:
        return {call_digest for call in self.refused for call_digest in call["digests"]}

    @property
    def was_refused_outright(self) -> bool:
        """Whether a person refused a call with a plain "no", which asks for no way round it."""
        return any(not call["message"] for call in self.refused)

    @property
    def unusable_answer_note(self) -> str | None:
        """Why the last answer could not be used. It is shown when the question is asked again."""
        return self._saved.get("reask")

    def was_answered_by(self, run_id: str | None) -> bool:
        """Whether this server run delivered the last answer. If it delivers an answer again, that is a repeat."""
        return run_id is not None and run_id == self._saved.get("answered_by")

    @staticmethod
    def cleared() -> TurnChange:
        return Approvals.plan_replaced(None) | TurnChange(
            requests=[], decisions={}, refused=[], overruled=[], answered_by=None, reask=None
        )

    @staticmethod
    def plan_replaced(waiting: str | None) -> TurnChange:
        """There is a new plan. `waiting` is its digest if a person must approve it."""
        return TurnChange(unapproved=waiting, plan_rejected=False)

    @staticmethod
    def plan_rejected() -> TurnChange:
        return TurnChange(plan_rejected=True)

    @staticmethod
    def questions_dropped() -> TurnChange:
        """Nothing that waited will run, so nobody needs to be asked."""
        return TurnChange(requests=[], unapproved=None)

    @staticmethod
    def decisions_dropped() -> TurnChange:
        """Approvals do not carry over: a call that a revision tries again is asked about again."""
        return TurnChange(requests=[], decisions={})

    def calls_held(self, requests: Iterable[Request]) -> TurnChange:
        """These wait for a person. A `Refusal` among them has had its answer, and only goes on the record."""
        given = list(requests)
        refused = [(each, cast(Refusal, each)["decision"]) for each in given if "decision" in each]
        waiting = TurnChange(requests=[*self.requests, *(each for each in given if "decision" not in each)])
        return self.calls_decided(refused) | waiting if refused else waiting

    def calls_decided(self, answered: Iterable[tuple[Request, Decision]]) -> TurnChange:
        decisions, refused, overruled = dict(self.decisions), list(self.refused), list(self.overruled)
        for request, decision in answered:
            decisions[request["key"]] = decision
            if request["kind"] != "call":
                continue
            tool, args = request["tool"], request["args"]
            digests = [request["digest"], digest(tool, args)]
            if decision["type"] == "edit":
                decisions[request["key"].removesuffix(digests[0]) + digests[1]] = decision
            if decision["type"] in ("edit", "respond"):
                overruled += digests
            elif decision["type"] == "reject":
                refused.append(
                    {"tool": tool, "args": args, "digests": digests, "message": decision.get("message", "")}
                )
        return TurnChange(requests=[], decisions=decisions, refused=refused, overruled=overruled)

    @staticmethod
    def answer_used(run_id: str | None) -> TurnChange:
        return TurnChange(reask=None, answered_by=run_id)

    @staticmethod
    def answer_not_used(note: str) -> TurnChange:
        return TurnChange(reask=note)
