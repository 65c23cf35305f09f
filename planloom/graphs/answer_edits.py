"""Sees to it that the `update` which comes with an answer is made once, however often its run breaks off.

LangGraph saves it in the background, so a run may act on the answer and die without it. The edit therefore goes into
the claim beside the answer, and whoever comes to the thread next saves it if need be.
"""

import base64
import contextlib
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from planloom.adapter.claims import Claim
from planloom.adapter.input_writes import OpenStep, Writes, writes_of
from planloom.adapter.start_channel import Arrival
from planloom.errors import InputError
from planloom.state.app_state import AppState
from planloom.tasks.values import digest, to_json

Note = dict[str, Any]
"""What a claim says of one answer."""
_EDIT, _UNSAVED = "edit", "unsaved_edit"


def notes_in(holder: Mapping[str, Any]) -> dict[str, Note]:
    """By request, a claim's notes that may hold an edit. An answer that came second can bring one of its own."""
    return {**holder["answers"], **holder.get("repeats", {})}


async def save_lost_edit(arrival: Arrival, last: Claim | None, *, unless: Any = None) -> Note | None:
    """Save the edit that the last answer's run broke off without, and give its note.

    `unless` is an update that the caller is about to make, and may be that very edit.
    """
    notes = notes_in(last.holder).values() if last and last.holder else ()
    if (note := next((one for one in notes if _UNSAVED in one), None)) is None:
        return None
    step = await OpenStep.latest(arrival)
    if not _is_lost(note, step) or (unless and _digest_of(writes_of(Command(update=unless))) == note[_EDIT]):
        return None
    await step.save(_loaded(note[_UNSAVED], step))
    return note


class AnswerEdit:
    def __init__(self, given: Command[Any] | None, step: OpenStep, app: AppState) -> None:
        self._step, self._serde = step, step.arrival.checkpoints.saver.serde
        writes = writes_of(given)
        self._lasting = [write for write in writes if app.outlives_a_run(write[0])]
        self._passing = [write for write in writes if not app.outlives_a_run(write[0])]
        """Writes to keys that are never saved, so that every run needs its own."""
        self._digest = _digest_of(self._lasting)
        self._is_repeat = False

    @property
    def is_new(self) -> bool:
        """Whether there is an edit to save that no earlier answer is known to have made."""
        return bool(self._lasting) and not self._is_repeat

    def compare_with(self, earlier: Note) -> None:
        is_same = self._digest is not None and self._digest == earlier.get(_EDIT)
        self._is_repeat |= is_same and not _is_lost(earlier, self._step)

    async def settle(self, standing: Mapping[str, Note], notes: dict[str, Note]) -> Writes | None:
        """Give the update to run with, and record it in `notes`, which are those of this caller's answers.

        `standing` are the answers of runs that broke off.
        """
        for key, first in standing.items():
            if _EDIT in first:
                notes[key][_EDIT] = first[_EDIT]
        if not self.is_new:  # Made again, it would plan anew the tasks that it added.
            return self._passing or None
        stored = await self._checked()
        for note in notes.values():
            note |= {_EDIT: self._digest, _UNSAVED: stored}
        return self._lasting + self._passing

    async def _checked(self) -> dict[str, Any]:
        """The edit as a claim holds it. LangGraph would save one that a reducer refuses, and lose the thread."""
        try:
            kind, data = self._serde.dumps_typed(self._lasting)
            stored = {"type": kind, "data": base64.b64encode(data).decode(), "position": self._step.position}
            await self._step.rehearse(_loaded(stored, self._step))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise InputError(f"The update cannot be applied, so this input was not used. {reason}") from error
        return stored


def _is_lost(note: Note, step: OpenStep) -> bool:
    """Whether the note's answer came to this step, with an edit that it has yet to save."""
    return _UNSAVED in note and note[_UNSAVED].get("position") == step.position


def _loaded(stored: Mapping[str, Any], step: OpenStep) -> Writes:
    pairs = step.arrival.checkpoints.saver.serde.loads_typed(
        (stored["type"], base64.b64decode(stored["data"]))
    )
    return [(key, value) for key, value in pairs]


def _digest_of(writes: Writes) -> str | None:
    def as_sent(value: Any) -> Any:
        if isinstance(value, BaseMessage):  # LangGraph gives the caller's own object an id.
            return value.type, value.content or value.id
        if isinstance(value, Mapping):
            return {key: as_sent(item) for key, item in value.items()}
        return list(map(as_sent, value)) if isinstance(value, list | tuple) else value

    with contextlib.suppress(InputError):
        return digest(to_json(as_sent(sorted(writes, key=lambda write: write[0])))) if writes else None
    return None
