"""How the marks of `at_most_once` calls are kept in the store. What a mark leads to is the call policy's matter.

A mark is filed twice: under the call, and under its site, which is the task or the place in a model step that
made it. After a crash the site may come back with other arguments, as when a middleware adds the time to them.

Only a mark's state is readable. The rest is masked with the turn's id, which the store is never sent,
so a store that is shared, or that outlives the thread, gives away no argument and no result.
"""

import base64
import contextlib
import dataclasses
import functools
import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from langgraph.errors import GraphBubbleUp
from langgraph.store.base import GetOp, Item, Op, PutOp

from planloom.runtime.background import uninterrupted
from planloom.session.session import Session
from planloom.state.turn import Request
from planloom.tasks.values import digest

_PAGE = 500
_OLDER_ID_LENGTH = 16


@dataclass(frozen=True)
class Mark:
    call: str
    """The digest of the tool and its arguments."""
    site: str
    args: dict[str, Any]
    tool: str = ""
    task: str = ""
    within: str = ""
    """Where the task is a nested agent's, what its path begins with in the turn."""
    items: str = ""
    """The digest of the loop items that the call was made for, if any."""
    state: Literal["new", "started", "paused", "done", "failed"] = "new"
    starts: int = 0
    paused_in: list[str] = field(default_factory=list)
    """While the call is paused midway, the keys of the batch that keeps the mark and of the caller's own."""
    branch: dict[str, str] = field(default_factory=dict)
    """For a call in an owner's tool node, by the step of each graph around it, the part of that step that made it."""
    error: str = ""
    result: Any = None
    text: str | None = None
    content: list[Any] = field(default_factory=list)
    updates: list[dict[str, Any]] = field(default_factory=list)

    @property
    def question(self) -> Request:
        """What a person is asked when the call has started and nobody saw it end."""
        # The count is in the key, so that leave to run it again is good for one more start only.
        key = f"unknown:{self.call}:{self.starts}"
        return Request(
            kind="unknown", key=key, task=self.task, tool=self.tool, args=self.args, digest=self.call
        )


class StoreError(GraphBubbleUp):
    """Carries a store's own error past the handlers that would take it for the tool's."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


def marks_namespace(thread_id: str) -> tuple[str, ...]:
    # A namespace's labels cannot hold every character that a thread id can.
    return ("planloom", "at_most_once", digest(thread_id))


class Marks:
    """One call's entries in the store.

    A store has no compare-and-set, and a server may run one thread in two processes. So a caller writes its
    name, reads the mark, writes the mark, and goes ahead only if its name still stands. This is Lamport's
    splitter: however the steps interleave, at most one caller goes ahead.
    """

    def __init__(self, session: Session, turn_id: str, new: Mark) -> None:
        """`new` is the mark of the call as long as it has not started."""
        self._driver, self._store, self.new = session.driver, session.runtime.store, new
        self._turn_id = turn_id
        self._namespace = marks_namespace(session.thread_id)
        self._keys = [digest(self._turn_id, name) for name in (new.call, new.site)]
        # Releases that did not mask their marks filed them under the turn's id, which was shorter. A newer id is
        # never sent to the store, whose logs would then hold the key to the masks.
        is_older = len(turn_id) == _OLDER_ID_LENGTH
        self._unmasked_keys = [f"{turn_id}-{name}" for name in (new.call, new.site) if is_older]
        # `batch`, unlike `put` and `get`, does not apply the store's settings.
        self._ttl = getattr(self._store, "ttl_config", None) or {}
        self._claim = self._put_op(f"{self._keys[0]}-claim", {"by": secrets.token_hex(16)})

    async def claim(self) -> Mark:
        """Write this caller's name, and give the mark that stands."""
        await self._send(self._claim)
        items = await self._send(*map(self._get_op, [*self._keys, *self._unmasked_keys]))
        own, at_site = (
            next((_read(item, self._turn_id) for item in filed if item), None)
            for filed in (items[::2], items[1::2])
        )
        mark: Mark = own or self.new
        if not own and at_site and at_site.state in ("started", "done"):
            # Only a person can say whether that call stands for this one.
            mark = dataclasses.replace(at_site, state="started")
        return dataclasses.replace(mark, tool=self.new.tool, task=self.new.task)

    async def is_claim_held(self) -> bool:
        [item] = await self._send(self._get_op(self._claim.key))
        return bool(item and item.value == self._claim.value)

    async def put(self, **fields: Any) -> Mark:
        mark = dataclasses.replace(self.new, **fields)
        nonce = secrets.token_hex(16)
        masked = base64.b64encode(_mask(json.dumps(vars(mark)).encode(), self._turn_id, nonce)).decode()
        value = {
            "mark": json.dumps({"state": mark.state, "nonce": nonce, "masked": masked}),
            "unended_in": _tag(self._turn_id) if mark.state == "started" else "",
        }
        await self._send(*(self._put_op(key, value) for key in self._keys))
        return mark

    async def clear_site(self) -> None:
        """A person has answered for the other call that stood here. That one stays filed under its own name."""
        await self._send(PutOp(self._namespace, self._keys[1], None))

    def _put_op(self, key: str, value: dict[str, Any]) -> PutOp:
        return PutOp(self._namespace, key, value, index=False, ttl=self._ttl.get("default_ttl"))

    def _get_op(self, key: str) -> GetOp:
        return GetOp(self._namespace, key, refresh_ttl=self._ttl.get("refresh_on_read", True))

    async def _send(self, *operations: Op) -> Any:
        """A batch that is cancelled can leave the store's connection in a transaction, and fail all later ones."""
        send = functools.partial(self._driver.method, self._store, "batch", operations)
        try:
            return await uninterrupted(self._driver, send)
        except Exception as error:
            raise StoreError(error) from error


async def unknown_outcomes(session: Session) -> list[Request]:
    """The turn's calls whose end nobody saw: those that a person is asked about, and those that a crash cut off."""
    return _unknown_among(session, await _turns_marks(session, only_unended=True))


async def unknown_and_completed_calls(session: Session) -> tuple[list[Request], list[Request]]:
    """The turn's `unknown_outcomes`, and its `at_most_once` calls that returned, with results saved or not."""
    marks = await _turns_marks(session, only_unended=False)
    completed = {mark.call: mark.question for mark in marks if mark.state == "done"}
    return _unknown_among(session, marks), list(completed.values())


def _unknown_among(session: Session, marks: Iterable[Mark]) -> list[Request]:
    found = {request["digest"]: request for request in session.turn.approvals.unknown_outcomes}
    # An open mark stands under both its keys. It loses its site's when a person has answered for it.
    started = [mark for mark in marks if mark.state == "started"]
    copies = Counter((mark.call, mark.site) for mark in started)
    for mark in started:
        if copies[mark.call, mark.site] > 1:
            found.setdefault(mark.call, mark.question)
    return list(found.values())


async def _turns_marks(session: Session, *, only_unended: bool) -> list[Mark]:
    if not (session.settings.at_most_once and (turn_id := session.turn.id)):
        return []
    items: list[Item] = []
    while page := await session.driver.method(
        session.runtime.store,
        "search",
        marks_namespace(session.thread_id),
        filter={"unended_in": _tag(turn_id)} if only_unended else None,
        limit=_PAGE,
        offset=len(items),
    ):
        items += page
    return [dataclasses.replace(mark, task=mark.within + mark.task) for mark in marks_of(turn_id, items)]


def marks_of(turn_id: str, items: Iterable[Item]) -> Iterator[Mark]:
    """The marks of one turn, among the items of its thread. Those of other turns do not unmask."""
    for item in items:
        stored = item.value.get("mark", "")
        if '"masked"' in stored or (stored and item.key.startswith(turn_id)):
            with contextlib.suppress(ValueError):
                yield _read(item, turn_id)


def _tag(turn_id: str) -> str:
    return f"turn-{digest(turn_id)}"


def _read(item: Item, turn_id: str) -> Mark:
    fields = json.loads(item.value["mark"])
    if "masked" in fields:
        fields = json.loads(_mask(base64.b64decode(fields["masked"]), turn_id, fields["nonce"]))
    return Mark(**fields)


def _mask(data: bytes, turn_id: str, nonce: str) -> bytes:
    """XOR with a SHAKE-256 key stream. Masking twice gives the data back."""
    stream = hashlib.shake_256(f"{turn_id} {nonce}".encode()).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
