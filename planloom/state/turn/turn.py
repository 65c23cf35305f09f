"""`Turn`: one request on a thread, from its arrival to its answer."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from planloom.errors import InputError
from planloom.state.turn.approvals import Approvals
from planloom.state.turn.keys import (
    STATE_FORMAT,
    KeyUse,
    NativeCalls,
    Reply,
    Round,
    SavedTurn,
    Stop,
    TurnChange,
)
from planloom.state.turn.lock import Lock
from planloom.state.turn.review import Review
from planloom.tasks.records import top_id, work_digest
from planloom.tasks.values import digest


@dataclass(frozen=True)
class Turn:
    _saved: SavedTurn

    def __post_init__(self) -> None:
        if (saved_format := self._saved.get("format", STATE_FORMAT)) > STATE_FORMAT:
            raise InputError(
                f"This thread was saved in format {saved_format}, and this release of Planloom reads up to "
                f"{STATE_FORMAT}. Upgrade Planloom to open it."
            )

    @property
    def review(self) -> Review:
        return Review(self._saved)

    @property
    def approvals(self) -> Approvals:
        return Approvals(self._saved)

    @property
    def lock(self) -> Lock:
        return Lock(self._saved)

    @property
    def incoming(self) -> dict[str, Any] | None:
        """The caller's newest input, until the planner takes it up. The other notes are then the last turn's."""
        return self._saved.get("incoming")

    @property
    def id(self) -> str | None:
        return self._saved.get("id")

    @property
    def is_unopened(self) -> bool:
        """Whether the planner has yet to take up the newest input, or has never run."""
        return bool(self.incoming) or self.id is None

    @property
    def number(self) -> int:
        return self._saved.get("number", 0)

    @property
    def goal(self) -> str:
        return self._saved.get("goal", "")

    @property
    def answer(self) -> str | None:
        """The plan's own wording of the answer, with references."""
        return self._saved.get("answer")

    @property
    def question(self) -> str | None:
        return self._saved.get("question")

    @property
    def given_inputs(self) -> list[str]:
        """The names of the inputs that came from the caller, and not from a plan or a template's slots."""
        return self._saved.get("given_inputs", [])

    def inputs_to_keep(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """For a turn that follows with no input. Only the caller's last, unless they were written since."""
        is_untouched = self._saved.get("inputs_digest") == digest(inputs)
        return {
            name: value for name, value in inputs.items() if name in self.given_inputs or not is_untouched
        }

    def inputs_seen(self, inputs: dict[str, Any]) -> TurnChange:
        """Notes the inputs that a node leaves, so that an edit in mid-turn is not taken for the next turn's."""
        seen = digest(inputs) if inputs.keys() - self.given_inputs else None
        return TurnChange() if seen == self._saved.get("inputs_digest") else TurnChange(inputs_digest=seen)

    @property
    def was_planned(self) -> bool:
        """Whether the tasks came from the planner, and not from the caller."""
        return self._saved.get("planned", False)

    @property
    def stop(self) -> Stop | None:
        """Why the turn ends before its work does."""
        return self._saved.get("stop")

    @property
    def began_at(self) -> str | None:
        """The time of the request, as prompts give it. It stays the same, so that their front does."""
        return self._saved.get("began_at")

    @property
    def is_of_first_release(self) -> bool:
        """Whether the first release began this turn. It noted no time."""
        return self.began_at is None

    @property
    def rounds(self) -> list[Round]:
        """The turn's plans, oldest first."""
        return self._saved.get("rounds") or [Round(program=None, ids=[])]

    @property
    def program(self) -> str | None:
        """The source of the latest plan, if that is a program."""
        return self.rounds[-1]["program"]

    @property
    def program_is_outdated(self) -> bool:
        """Whether the latest program's answer was worded for calls or results that have changed since."""
        return self.rounds[-1].get("outdated", False)

    @property
    def stages(self) -> int:
        """The first plan, and each that followed a clean one."""
        return self._saved.get("stages", 1)

    @property
    def reply(self) -> Reply | None:
        return self._saved.get("reply")

    @property
    def native_calls(self) -> NativeCalls | None:
        """Set where the latest plan was read from a reply's own tool calls."""
        native = self._saved.get("native")
        return native if native and native["program"] == self.program else None

    @property
    def handoff(self) -> str | None:
        """The command that a tool has for the parent graph, packed."""
        return self._saved.get("handoff")

    @property
    def tool_answer(self) -> str | None:
        """The result of a tool with `return_direct`."""
        return self._saved.get("tool_answer")

    @property
    def call_prefix(self) -> str:
        """How the ids of the messages that show this thread's calls begin. Later turns inherit it."""
        return self._saved.get("call_prefix") or f"planloom-{self.id}-"

    def calls_shown(self) -> TurnChange:
        return TurnChange(call_prefix=self.call_prefix)

    @property
    def was_ended_by_a_tool(self) -> bool:
        return self.handoff is not None or self.tool_answer is not None

    @property
    def batches_ended(self) -> int:
        return self._saved.get("batch", 0)

    @property
    def batch_key(self) -> str:
        """Names the batch that runs next, or is running. Its outcomes are saved under this key."""
        return f"{self.id}-{self.batches_ended}{self._saved.get('branch', '')}"

    @property
    def left_over(self) -> dict[str, list[str]]:
        """By the key of an earlier batch, the unfinished tasks of which it saved some work before an edit."""
        return self._saved.get("left_over", {})

    @property
    def ran_since(self) -> dict[str, list[str]]:
        """By the same key, the paths of those tasks and their parts that have run in a later batch."""
        return self._saved.get("ran_since", {})

    @property
    def key_uses(self) -> list[KeyUse]:
        return self._saved.get("key_uses", [])

    def keys_used(self, uses: list[KeyUse]) -> TurnChange:
        return TurnChange() if uses == self.key_uses else TurnChange(key_uses=uses)

    @property
    def behind(self) -> list[str]:
        """The tasks that the last batch left out, until a half-done task shows which calls an edit has left it."""
        return self._saved.get("behind", [])

    @property
    def last_step(self) -> int:
        """The graph step at which a node last wrote here."""
        return self._saved.get("step", 0)

    @property
    def was_edited(self) -> bool:
        """Whether a node has noticed an edit or a fork of the state since the last batch."""
        return self._saved.get("edited", False)

    def holds(self, task: Mapping[str, Any]) -> bool:
        """Whether the task is of this turn, or was added by hand since the turn began."""
        return task["turn"] is None or task["turn"] == self._saved.get("number")

    @staticmethod
    def arrived(request: dict[str, Any]) -> TurnChange:
        return TurnChange(incoming=request)

    @staticmethod
    def opened(
        turn_id: str, number: int, goal: str, given_inputs: Iterable[str], began_at: str | None
    ) -> TurnChange:
        """Sets every note, so that only `call_prefix` and the digests are inherited from the last turn."""
        own = TurnChange(
            format=STATE_FORMAT,
            incoming=None,
            id=turn_id,
            number=number,
            goal=goal,
            answer=None,
            question=None,
            given_inputs=list(given_inputs),
            planned=False,
            edited=False,
            batch=0,
            branch="",
            left_over={},
            ran_since={},
            behind=[],
            key_uses=[],
            stop=None,
            began_at=began_at,
            rounds=[],
            stages=1,
            reply=None,
            native=None,
            handoff=None,
            tool_answer=None,
        )
        return own | Review.cleared() | Approvals.cleared() | Lock.set_to(None, None) | Lock.hiding([])

    def reopened(self, turn_id: str, kept_tasks: Container[str], began_at: str) -> TurnChange:
        """A new turn that redoes a part of this one. What was known of `kept_tasks` and of the plan stands."""
        review = self.review
        waiting = [path for path in review.waiting if top_id(path) in kept_tasks]
        return (
            self.opened(turn_id, self.number + 1, self.goal, self.given_inputs, began_at)
            | TurnChange(rounds=self.rounds)
            | self.worded(self.answer)
            | Review.cleared(revisable=review.plan_is_revisable, shortfall=review.shortfall, waiting=waiting)
            | Lock.set_to(self.lock.tools, self.lock.owners)
            | Lock.hiding(self.lock.hidden_tools)
        )

    @staticmethod
    def planned(*, by_planner: bool, revisable: bool) -> TurnChange:
        return TurnChange(planned=by_planner) | Review.cleared(revisable=revisable)

    def plan_added(self, program: str | None, ids: Iterable[str]) -> TurnChange:
        """`ids` are the program's tasks. Words that were written before this plan no longer stand."""
        earlier = self._saved.get("rounds", [Round(program=None, ids=[])])
        kept = [one for one in earlier if program is not None or one["program"] is not None]
        return TurnChange(
            rounds=[*kept, Round(program=program, ids=list(ids) if program else [])], reply=None
        )

    def program_outdated(self, added: Iterable[str] = ()) -> TurnChange:
        """`added` are tasks that a person has put into the latest program."""
        *earlier, last = self.rounds
        changed = Round(program=last["program"], ids=[*last["ids"], *added], outdated=True)
        return TurnChange(rounds=[*earlier, changed])

    @staticmethod
    def work_committed(tasks: Iterable[Mapping[str, Any]]) -> TurnChange:
        return TurnChange(work=_work_of(tasks))

    def has_other_work(self, tasks: Iterable[Mapping[str, Any]]) -> bool:
        """Whether an edit of the state has changed what the turn's tasks do, since its answer was worded."""
        return "work" in self._saved and self._saved["work"] != _work_of(tasks)

    def program_kept(self) -> TurnChange:
        return TurnChange(rounds=self.rounds)

    def stage_begun(self) -> TurnChange:
        return TurnChange(stages=self.stages + 1)

    @staticmethod
    def replied(reply: Reply | None) -> TurnChange:
        return TurnChange(reply=reply)

    @staticmethod
    def restated(goal: str) -> TurnChange:
        return TurnChange(goal=goal)

    @staticmethod
    def called_natively(calls: NativeCalls) -> TurnChange:
        return TurnChange(native=calls)

    @staticmethod
    def handed_off(command: str) -> TurnChange:
        return TurnChange(handoff=command)

    @staticmethod
    def answered_by_tool(text: str) -> TurnChange:
        return TurnChange(tool_answer=text)

    @staticmethod
    def worded(answer: str | None) -> TurnChange:
        return TurnChange(answer=answer)

    @staticmethod
    def asks_user(question: str | None) -> TurnChange:
        return TurnChange(question=question)

    @staticmethod
    def stopped(stop: Stop) -> TurnChange:
        return TurnChange(stop=stop)

    def visited(self, step: int, *, found_edited: bool) -> TurnChange:
        change = TurnChange(step=step, edited=True) if found_edited else TurnChange(step=step)
        if (
            self._saved.get("format") != STATE_FORMAT
        ):  # The release that began the turn could not read the rest.
            change["format"] = STATE_FORMAT
        return change

    def batch_ended(self) -> TurnChange:
        return TurnChange(batch=self.batches_ended + 1, edited=False)

    @staticmethod
    def branched(name: str) -> TurnChange:
        """The batches of a fork are numbered like those of the first run, and must not be given their outcomes."""
        return TurnChange(branch=f"-{name}")

    def tasks_put_behind(self, names: set[str]) -> TurnChange:
        return TurnChange() if names == set(self.behind) else TurnChange(behind=sorted(names))

    def work_left_over(self, by_batch: dict[str, list[str]], ran: set[str]) -> TurnChange:
        """What is left over after a batch in which the tasks and parts at the paths in `ran` have run."""
        ran_since = {
            key: sorted(path for path in ran.union(self.ran_since.get(key, ())) if top_id(path) in names)
            for key, names in by_batch.items()
        }
        if (by_batch, ran_since) == (self.left_over, self.ran_since):
            return TurnChange()  # Every write is stored, and this one may list thousands of items.
        return TurnChange(left_over=by_batch, ran_since=ran_since)


def _work_of(tasks: Iterable[Mapping[str, Any]]) -> str:
    return digest(sorted(map(work_digest, tasks)))
