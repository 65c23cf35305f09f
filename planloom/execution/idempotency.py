"""Which idempotency key a call is sent with.

Each call has a key of its own, from its task and arguments. But a call that failed with an unknown outcome may be tried
again anywhere: in a loop's next round, by a model, or in a later program. So its key is spare until an equal call has
completed with it. No two calls complete with one key, since the service would drop the second.
"""

import threading
from collections.abc import Iterable

from planloom.execution.outcome import Outcome
from planloom.execution.saved import saved_in_this_batch
from planloom.session.session import Session
from planloom.state.turn import KeyUse
from planloom.tasks.values import digest


class IdempotencyKeys:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._uses: dict[str, dict[str, KeyUse]] = {}
        """By the call, and then by the key."""
        self._holders: dict[str, str] = {}
        """By a key, the own key of the call that has taken it in this batch."""
        self._has_read_saves = False
        self._lock = threading.Lock()
        self._add(session.turn.key_uses)

    @property
    def uses(self) -> list[KeyUse]:
        return [use for by_key in self._uses.values() for use in by_key.values()]

    @property
    def any_in_doubt(self) -> bool:
        return bool(self._uses)

    def note(self, outcome: Outcome) -> None:
        self._add(outcome.get("key_uses", ()))

    async def take(self, call: str, own: str) -> str | None:
        """The key for a call whose `own` key is this one, or `None` if no equal call has been in doubt."""
        if call not in self._uses:
            return None
        if not self._has_read_saves:  # A resume may not yet have come to the call that has spent a key.
            for outcome in (await saved_in_this_batch(self._session)).outcomes:
                self.note(outcome)
            self._has_read_saves = True
        with self._lock:
            holders = {
                key: use["spent_by"] or self._holders.get(key) for key, use in self._uses[call].items()
            }
            free = sorted((key for key, holder in holders.items() if not holder), key=lambda key: key != own)
            key = next((key for key, holder in holders.items() if holder == own), free[0] if free else own)
            while holders.get(key) not in (None, own):
                key = digest(key)
            self._holders[key] = own
        return key

    def release(self, key: str) -> None:
        with self._lock:
            self._holders.pop(key, None)

    def _add(self, uses: Iterable[KeyUse]) -> None:
        """They come in any order, and a key that is spent stays so."""
        for use in uses:
            with self._lock:
                by_key = self._uses.setdefault(use["call"], {})
                if use["spent_by"] or use["key"] not in by_key:
                    by_key[use["key"]] = use
