"""Sees to it that the `update` which comes with an answer is made once, however often its run breaks off.

LangGraph saves it in the background, so a run may act on the answer and die without it. The edit therefore goes into
the claim beside the answer, until a later caller finds that it has been saved.
"""

import base64
import contextlib
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from planloom.adapter.input_writes import OpenStep, Writes, writes_of
from planloom.errors import InputError
from planloom.state.app_state import AppState
from planloom.tasks.values import digest, to_json

Note = dict[str, Any]
"""What a claim says of one answer."""
_EDIT, _UNSAVED = "edit", "unsaved_edit"


class AnswerEdit:
    def __init__(self, given: Command[Any] | None, step: OpenStep, app: AppState) -> None:
        self._step, self._serde = step, step.arrival.checkpoints.saver.serde
        writes = writes_of(given)
        self._lasting = [write for write in writes if app.outlives_a_run(write[0])]
        self._passing = [write for write in writes if not app.outlives_a_run(write[0])]
        """Writes to keys that are never saved, so that every run needs its own."""
        self._digest = _digest_of(sorted(self._lasting, key=lambda write: write[0]))
        self._is_repeat = False

    def compare_with(self, earlier: Note) -> None:
        self._is_repeat |= self._digest is not None and self._digest == earlier.get(_EDIT)

    def is_lost(self, note: Note) -> bool:
        """Whether the note's answer came with an edit that the thread has yet to save."""
        return _UNSAVED in note and note[_UNSAVED].get("position") == self._step.position

    async def settle(self, standing: Mapping[str, Note], notes: dict[str, Note]) -> Writes | None:
        """Give the update to run with, and record it in `notes`, which are those of this caller's answers.

        `standing` are the answers of runs that broke off.
        """
        lost = None
        for key, first in standing.items():
            if _EDIT in first:
                notes[key][_EDIT] = first[_EDIT]
            if self.is_lost(first):
                lost = notes[key][_UNSAVED] = first[_UNSAVED]
        if not self._lasting or self._is_repeat:  # Made again, it would plan anew the tasks that it added.
            return (self._loaded(lost) if lost else []) + self._passing or None
        if lost:
            raise InputError(
                "The last answer came with an update, and its run broke off before that was saved. Resume with "
                "None first, so that it is not lost. This update was not used."
            )
        stored = await self._checked()
        for note in notes.values():
            note |= {_EDIT: self._digest, _UNSAVED: stored}
        return self._lasting + self._passing

    async def _checked(self) -> dict[str, Any]:
        """The edit as a claim holds it. LangGraph would save one that a reducer refuses, and lose the thread."""
        try:
            kind, data = self._serde.dumps_typed(self._lasting)
            stored = {"type": kind, "data": base64.b64encode(data).decode(), "position": self._step.position}
            await self._step.rehearse(self._loaded(stored))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise InputError(f"The update cannot be applied, so this input was not used. {reason}") from error
        return stored

    def _loaded(self, stored: Mapping[str, Any]) -> Writes:
        pairs = self._serde.loads_typed((stored["type"], base64.b64decode(stored["data"])))
        return [(key, value) for key, value in pairs]


def _digest_of(update: Any) -> str | None:
    def as_sent(value: Any) -> Any:
        if isinstance(value, BaseMessage):  # LangGraph gives the caller's own object an id.
            return value.type, value.content or value.id
        if isinstance(value, Mapping):
            return {key: as_sent(item) for key, item in value.items()}
        return list(map(as_sent, value)) if isinstance(value, list | tuple) else value

    with contextlib.suppress(InputError):
        return digest(to_json(as_sent(update))) if update else None
    return None
