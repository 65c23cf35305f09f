"""Sees to it that the `update` which comes with an answer is made once, however often its run breaks off.

LangGraph saves it in the background, so a run may act on the answer and die without it. The edit therefore goes into
the claim beside the answer, until a later caller finds that it has been saved.
"""

import base64
import contextlib
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from planloom.adapter.checkpoints import Checkpoints
from planloom.errors import InputError
from planloom.state.app_state import AppState
from planloom.tasks.values import digest, to_json

Note = dict[str, Any]
"""What a claim says of one answer."""
_EDIT, _UNSAVED = "edit", "unsaved_edit"


class AnswerEdit:
    def __init__(self, update: Any, thread: Checkpoints, app: AppState) -> None:
        self._update, self._thread, self._app = update, thread, app
        self._digest = _digest_of(update)
        self._is_repeat = False

    def compare_with(self, earlier: Note) -> None:
        self._is_repeat |= self._digest is not None and self._digest == earlier.get(_EDIT)

    async def settle(self, standing: Mapping[str, Note], notes: dict[str, Note]) -> Any:
        """Give the update to run with, and record it in `notes`, which are those of this caller's answers.

        `standing` are the answers of runs that broke off.
        """
        writes = await self._thread.count_input_writes() if self._digest or standing else None
        lost = None
        for key, first in standing.items():
            self.compare_with(first)
            kept = {_EDIT: first[_EDIT]} if _EDIT in first else {}
            if _UNSAVED in first and first[_UNSAVED]["writes_before"] == writes:
                lost = kept[_UNSAVED] = first[_UNSAVED]
            notes[key] |= kept
        is_new = bool(self._update) and not self._is_repeat
        if lost and is_new:
            raise InputError(
                "The last answer came with an update, and its run broke off before that was saved. Resume with "
                "None first, so that it is not lost. This update was not used."
            )
        if lost:
            return self._thread.saver.serde.loads_typed((lost["type"], base64.b64decode(lost["data"])))
        if is_new and self._digest:
            for note in notes.values():
                note |= {_EDIT: self._digest, _UNSAVED: self._stored() | {"writes_before": writes}}
        return self._update if is_new else None  # Made again, it would plan anew the tasks that it added.

    def _stored(self) -> dict[str, Any]:
        update = self._update
        if isinstance(update, Mapping):
            update = {key: value for key, value in update.items() if self._app.outlives_a_run(key)}
        kind, data = self._thread.saver.serde.dumps_typed(update)
        return {"type": kind, "data": base64.b64encode(data).decode()}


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
