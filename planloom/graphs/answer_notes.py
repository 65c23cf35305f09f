"""What a claim notes of an answer, and whether that answer is final.

A note has the `names` of the request's actions and the answer's `meaning`. It holds the answer itself as `decisions`
if the request is Planloom's own, or else as `given`, with the count of answers that its `askers` had used before.
"""

import contextlib
import json
from collections.abc import Sequence
from typing import Any, cast

from langgraph.types import Interrupt, StateSnapshot

from planloom.adapter.checkpoints import Checkpoints
from planloom.adapter.claims import Claim, Claims
from planloom.errors import InputError
from planloom.execution.saved import BATCH_LABEL, OUTER_BATCH_LABEL
from planloom.graphs.answer_edits import Note
from planloom.graphs.lease import was_released
from planloom.people import approvals
from planloom.state.agent_state import AgentState, turn_of
from planloom.tasks.values import to_json

Askers = Sequence[tuple[str, str, int]]
"""Each open question's id, a task that asked it, and how many answers that task has used."""


def note_of(pause: Interrupt, answer: Any, askers: Askers, is_at_approval: bool) -> Note:
    names = approvals.action_names(pause.value)
    note: Note = {"names": names, "meaning": approvals.meaning(answer, names)}
    is_ours = is_at_approval or approvals.is_from_an_owner(pause.value)
    decisions = approvals.decisions_in(answer, names) if is_ours else []
    if not is_ours:
        note["askers"] = {task: used for pause_id, task, used in askers if pause_id == pause.id}
    with contextlib.suppress(InputError):  # An edit that is no JSON is refused when it is read.
        if decisions and not approvals.why_not_allowed(pause.value, decisions):
            note["decisions"] = json.dumps(to_json(answer))
        elif not is_ours and to_json(answer) == answer:
            note["given"] = json.dumps(answer)
    return note


async def unanswered(checkpoints: Checkpoints, snapshot: StateSnapshot) -> list[Interrupt]:
    """The requests that are open to an answer. LangGraph also shows those whose answer is being acted on, or was."""
    last = await Claims(checkpoints).last_held() if snapshot.interrupts else None
    notes: dict[str, Note] = last.holder["answers"] if last and last.holder else {}
    askers = await askers_in(checkpoints, snapshot) if notes else []
    final = {key for key, first in notes.items() if is_final(first, last, askers)}
    return [pause for pause in snapshot.interrupts if pause.id not in final]


async def askers_in(checkpoints: Checkpoints, snapshot: StateSnapshot) -> Askers:
    if not snapshot.interrupts or "approval" in snapshot.next:
        return []
    key = turn_of(cast(AgentState, snapshot.values)).batch_key
    return [
        *await checkpoints.askers({BATCH_LABEL: key}),
        *await checkpoints.askers({OUTER_BATCH_LABEL: key}),
    ]


def is_final(first: Note, last: Claim | None, askers: Askers) -> bool:
    return binding(first, last) is not None or is_used(first, askers)


def binding(first: Note, last: Claim | None) -> str | None:
    """A standing answer as JSON, if no other may replace it.

    Another's question may raise on an answer, and must then be open to a better one. So that answer binds only
    if its caller died, or stopped the run.
    """
    has_died = handed_on(last).get("has_died")
    return cast(str | None, first.get("decisions", first.get("given") if has_died else None))


def handed_on(last: Claim | None) -> dict[str, Any]:
    """The notes by which the last answers stand as they did, under a claim whose caller gives none.

    How that caller ends says nothing of the one who answered.
    """
    if last is None or last.holder is None:
        return {}
    kept = {name: last.holder.get(name) for name in ("answers", "run_id", "turn")}
    return kept | {"has_died": last.holder.get("has_died", not was_released(last))}


def is_used(first: Note, askers: Askers) -> bool:
    """Whether the task that asked has saved this answer. The thread shows its request until the whole batch stops."""
    before = first.get("askers", {})
    return any(used > before.get(task, used) for _, task, used in askers)


def means(answer: Any, first: Note) -> bool:
    """Whether it decides as the noted answer did, however it is spelled."""
    return bool(approvals.meaning(answer, first["names"]) == first["meaning"])
