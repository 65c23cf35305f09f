"""Lets a task that pauses leave notes for its next start. They last as long as the results of its `@task` calls.

A `@task` would do, but it has to run to be found, so work that never pauses would pay for one too.

Relies on: the `put_writes` of LangGraph's loop saves a result under an id that no task has, and a resumed loop has
that in `checkpoint_pending_writes`.
"""

import itertools
import uuid
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph._internal._constants import RETURN
from langgraph.config import get_config

from planloom.adapter.run_config import invocation_of


def is_in_a_task() -> bool:
    """A call that starts early runs under a node's config, but is no task: it can neither save nor pause."""
    return invocation_of(ensure_config()) is not None


def notes_under(key: str) -> list[Any]:
    """What the running task has noted under this key, oldest first."""
    saved = {
        write[0]: write[2]
        for write in invocation_of(get_config()).checkpoint_pending_writes
        if write[1] == RETURN
    }
    ids = (_note_id(key, number) for number in itertools.count())
    return [saved[one] for one in itertools.takewhile(saved.__contains__, ids)]


def add_note(key: str, note: Any) -> None:
    """`note` is plain JSON. Call this on the task's own thread or event loop."""
    invocation_of(get_config()).put_writes(_note_id(key, len(notes_under(key))), [(RETURN, note)])


def _note_id(key: str, number: int) -> str:
    namespace = get_config()["configurable"]["checkpoint_ns"]
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{namespace} {key} {number}"))
