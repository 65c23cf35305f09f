"""What a person was asked from inside an owner, and which call each answer is for.

On resume an owner runs its code and middleware again, and may come to other calls than those that were shown.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.types import Interrupt

from planloom.adapter.answers import answer_to, answers_after, answers_for
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError
from planloom.people import approvals
from planloom.people.approvals import Decision
from planloom.state.turn import Request
from planloom.tasks.records import Patch
from planloom.tasks.values import shorten

Editable = tuple[str, ...] | None
"""The only arguments that an edit can bring to the call, or `None` for all."""


class OwnerQuestions:
    """For one attempt at an owner's task. A question's subject is a digest of the calls that it shows."""

    def __init__(self, owner: str, attempts: Sequence[Patch]) -> None:
        """`attempts` are the earlier ones. Each that paused has saved what `to_save` gave."""
        self._owner = owner
        paused = [attempt for attempt in attempts if "shown" in attempt]
        last = paused[-1] if paused else {}
        self._shown = [(key, subject) for attempt in paused for key, subject in attempt["shown"]]
        self._last_shown: dict[str, str | None] = dict(last.get("shown", ()))
        self._last_requests: dict[str, Request] = dict(last.get("refusable", ()))
        self._last_own: dict[str, list[str]] = dict(last.get("own_approvals", ()))
        self._answers = answers_for(list(self._last_shown))
        self._refusable: dict[str | None, Request] = {}
        """By subject, the calls that this attempt has asked about, and that a person may refuse."""
        self.unknown_at: set[tuple[str, str]] = set()
        """Each call by the owner's model that waits on an unknown outcome, with the place of that mark."""
        self.was_unknown_at = {(origin, place) for origin, place in last.get("unknown_at", ())}
        """Those of earlier attempts. Each stands until its call comes again, or a person lets it run again."""

    def to_save(self, pauses: Sequence[Interrupt]) -> dict[str, list[Any]]:
        """What the next attempt must know of this one's questions."""
        shown = [[pause.id, approvals.subject_of(pause.value)] for pause in pauses]
        refusable = [[key, self._refusable[subject]] for key, subject in shown if subject in self._refusable]
        unknown_at = sorted(map(list, self.was_unknown_at | self.unknown_at))
        own = [[pause.id, names] for pause in pauses if (names := approvals.calls_of_its_own(pause.value))]
        return {"shown": shown, "refusable": refusable, "unknown_at": unknown_at, "own_approvals": own}

    def ask(
        self,
        tool: PreparedTool,
        request: Request,
        action: Any,
        *,
        editable: Editable,
        is_saved: bool,
        is_from_below: bool,
    ) -> Decision:
        """Pause until a person has given a usable answer to this very call.

        It `is_from_below` if only the guard of an agent that is itself an owner asks.
        """
        note, can_edit = None, editable != ()
        while True:
            asked = approvals.question(
                [action], note, barred=("respond",) if can_edit else ("respond", "edit")
            )
            asked[approvals.INSIDE_OWNER] = self._owner
            if is_from_below:
                asked[approvals.FROM_BELOW] = True
            if request["kind"] == "call" and not approvals.why_not_allowed(asked, [{"type": "reject"}]):
                self._refusable[approvals.subject_of(asked)] = request
            answer, pause_id = answer_to(asked)
            try:
                if not self._was_asked_as(asked, is_saved, pause_id):
                    raise InputError(
                        f"it may have been for another call. {self._owner} runs its code and middleware again on "
                        "resume, and a call is approved only if it comes again with the same arguments"
                    )
                [decision] = approvals.read_decisions(answer, [action])
                if decision["type"] != "reject" and self._is_overruled(asked, answer, pause_id):
                    continue
                if decision["type"] == "edit" and not can_edit:
                    raise InputError(f"{self._owner} makes this call in its own code, so it cannot be edited")
                if fault := approvals.why_not_allowed(asked, [decision]):
                    raise InputError(fault)
                approvals.check_edit(decision, tool.name, tool.arguments.faults)
                if decision["type"] == "edit" and editable and decision["args"].keys() - editable:
                    raise InputError(
                        f"{self._owner} passes on only {', '.join(editable)}, so edit nothing else"
                    )
            except InputError as error:
                note = f"The last answer was not used: {shorten(str(error), 1000)}."
            else:
                return decision

    def may_have_a_bare_answer(self, asked: Any) -> bool:
        """An answer with no id approves only the calls that were last shown, whoever in the owner asks.

        If it refuses them, it also refuses those that come in their place.
        """
        subject, names = approvals.subject_of(asked), approvals.action_names(asked)
        if subject is None or subject in self._last_shown.values():
            return True
        to_calls = (answer for key, answer in self._answers.items() if self._last_shown[key])
        return {one["type"] for each in to_calls for one in approvals.decisions_in(each, names)} == {"reject"}

    def just_refused(self) -> Iterator[tuple[Request, Decision]]:
        """The calls that this resume refuses, whether or not the owner comes to them again."""
        for key, request in self._last_requests.items():
            for decision in approvals.decisions_in(self._answers.get(key), [request["tool"]]):
                if decision["type"] == "reject":
                    yield request, decision

    def just_overruled(self) -> Iterator[str]:
        """The ids of the owner's own approvals at which this resume edits a call, or answers in a tool's place."""
        for key, names in self._last_own.items():
            if key in self._answers and approvals.may_change_a_call(self._answers[key], names):
                yield key

    def just_decided(self, request: Request) -> Decision | None:
        """What this resume says to a request. A call that has changed may ask under a new id, and never get it."""
        asked = approvals.question([approvals.call_action(request)], None)
        subject, names = approvals.subject_of(asked), approvals.action_names(asked)
        answers = (answer for key, answer in self._answers.items() if self._last_shown[key] == subject)
        return next((one for answer in answers for one in approvals.decisions_in(answer, names)), None)

    def _was_asked_as(self, asked: Any, is_saved: bool, pause_id: str) -> bool:
        """Where nothing says what was shown, a call that `is_saved` is taken to be the same."""
        subjects = {subject for key, subject in self._shown if key == pause_id}
        return subjects == {approvals.subject_of(asked)} if subjects else is_saved

    def _is_overruled(self, asked: Any, answer: Any, pause_id: str) -> bool:
        """Answers replay oldest first, but a call that was shown again is decided by the later answer."""
        subject, names = approvals.subject_of(asked), approvals.action_names(asked)
        return any(
            (key, subject) in self._shown
            and approvals.decisions_in(later, names) not in ([], approvals.decisions_in(answer, names))
            for key, later in answers_after(pause_id, self._answers).items()
        )
