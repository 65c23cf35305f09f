"""Gives a hook that paused the same results when it starts again.

A hook may ask a person about what its handler returned. Made again, the call would repeat its side effects, and the
answer would go to a result that nobody has seen. Results are saved only if the hook does pause, since it may be there
to clean them.
"""

import collections
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from langgraph.errors import GraphInterrupt

from planloom.adapter import interrupts
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, completed
from planloom.runtime.meter import Usage
from planloom.tasks.values import digest


class Replay:
    """The calls that hooks make within the piece of work at `key`. Equal calls are told apart by their order."""

    def __init__(self, batch: Batch, key: str) -> None:
        self._batch, self._key = batch, key
        self._counts: collections.Counter[str] = collections.Counter()
        self._unsaved: list[Outcome] = []

    def take(self, call: str) -> tuple[Any, Usage] | None:
        """What the call gave and took before the pause, if it was made."""
        saved = self._batch.recovery.recall(*self._next(call))
        if saved is None:
            return None
        self._counts[call] += 1
        value, answers = saved["patch"]["result"]
        interrupts.skip_answers(answers)  # The call's own questions are not asked again.
        interrupts.keep_skipped_places()
        return value, saved["spent"]

    def note(
        self,
        call: str,
        value: Any,
        spent: Usage,
        *,
        may_have_acted: bool = False,
        noted: tuple[float, str] | None = None,
    ) -> None:
        """`value` is plain JSON. `noted` is what hooks wrote, for a resume to write again."""
        key, fingerprint = self._next(call)
        self._counts[call] += 1
        outcome = completed([value, interrupts.answers_so_far()])
        if noted:
            outcome["noted"] = noted
        if may_have_acted:
            # For the record, should the task be closed. No call has this key and can skip the hook.
            entry = {"id": digest(self._batch.key, key)[:12], "plan": 0, "keys": [fingerprint]}
            outcome["patch"]["calls"] = [entry | {"result": "a result that middleware was asking about"}]
        self._unsaved.append(outcome | Outcome(key=key, digest=fingerprint, spent=spent))

    @contextlib.asynccontextmanager
    async def saving_at_a_pause(self) -> AsyncIterator[None]:
        try:
            yield
        except GraphInterrupt:
            await self.save()
            raise

    async def save(self) -> None:
        so_far = interrupts.answers_so_far()
        while self._unsaved:
            await self._save(self._unsaved.pop(0))
        interrupts.skip_answers(so_far)  # A resume does not save again, and must number `@task` calls alike.

    async def _save(self, outcome: Outcome) -> None:
        async def write() -> Outcome:
            return outcome

        await self._batch.driver.wait(await self._batch.spawn(outcome["key"], "", write, position=0))

    def _next(self, call: str) -> tuple[str, str]:
        fingerprint = digest(call, self._counts[call])
        return f"{self._key}#returned-{fingerprint}", fingerprint
