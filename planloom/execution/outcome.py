"""What a saved piece of work hands back. A failure is an outcome like any other, not an exception."""

from collections.abc import Iterable
from typing import Any

from typing_extensions import TypedDict

from planloom.runtime.meter import Usage, add_usage
from planloom.state.turn import KeyUse, Request, Stop
from planloom.tasks.records import Patch
from planloom.tasks.secrets import redact
from planloom.tasks.task import Cause
from planloom.tasks.values import clean_text, shorten

REFUSED = "planloom_refused"
"""In the `response_metadata` of an owner's last message, says that a person refused some of its work."""

_MAX_ERROR = 4000


class ShownCall(TypedDict):
    """A call that has ended, as `tool_messages` shows it."""

    id: str
    message_id: str
    """The message that holds the call. The calls of one reply share it."""
    call: dict[str, Any]
    content: str
    artifact: Any
    has_failed: bool


class Outcome(TypedDict, total=False):
    batch: str
    key: str
    """The path of the task, or of the call inside it. With `digest`, it says whose outcome this is."""
    digest: str
    work: str
    """A short digest of its top-level task, which shows whether that task has been rewritten since."""
    patch: Patch
    """The changes to the task. Without a final status, it has more to do in a later batch."""
    spent: Usage
    is_counted: bool
    """Set on work from before an edit. What it spent is in the turn's usage already, but not yet in its task's."""
    leaf: bool
    """Set on a single call, as against work made of calls, so that usage is counted once."""
    reused: bool
    claims: list[str]
    """The ids of the calls that work from before an edit has kept."""
    has_acted: bool
    """Set on a call that failed after its tool had returned."""
    key_uses: list[KeyUse]
    text: str
    call: str
    """A model step's tool call, as people read it."""
    step: str
    """The `lasting_path` of the model step that this is a piece of, where that differs from its path."""
    requests: list[Request]
    updates: list[tuple[str, dict[str, Any]]]
    """Writes to `tasks_context` that tools asked for, each with the task that asked."""
    review: list[str]
    """Nested tasks that wait for their review."""
    stop: Stop
    shown: list[ShownCall]
    left_out: dict[str, list[int]]
    """For each task whose model saw values cut: how many characters it was shown, and of how many."""
    noted: tuple[float, str]
    """When hooks wrote to the app's state during this work, and what they wrote."""


def completed(result: Any) -> Outcome:
    return Outcome(patch={"status": "completed", "result": result})


def failed(error: BaseException | str, cause: Cause | None = None) -> Outcome:
    patch = {"status": "failed", "error": shorten(redact(clean_text(describe(error))), _MAX_ERROR)}
    return Outcome(patch=patch | {"cause": cause} if cause else patch)


def describe(error: BaseException | str) -> str:
    if isinstance(error, str):
        return error
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    try:
        text = str(error)
    except Exception:
        text = ""
    # These carry a message that was written to be read alone.
    plain = any(
        kind.__name__ in ("ToolException", "PlanloomError", "TimedOutError") for kind in type(error).__mro__
    )
    return text if text and plain else f"{type(error).__name__}: {text}".removesuffix(": ")


def status_of(outcome: Outcome) -> str | None:
    status: str | None = outcome.get("patch", {}).get("status")
    return status


def is_final(outcome: Outcome) -> bool:
    return status_of(outcome) in ("completed", "failed", "skipped")


def is_empty(outcome: Outcome) -> bool:
    """Whether it says no more than that its work was left for later."""
    return outcome.keys() <= {"batch", "key", "work"}


def gathered(parts: Iterable[Outcome]) -> Outcome:
    """What a whole inherits from its parts: their usage, and whatever they ask of the graph."""
    whole = Outcome()
    for part in parts:
        if spent := part.get("spent"):
            whole["spent"] = add_usage(whole.get("spent", {}), spent)
        if "requests" in part:
            whole.setdefault("requests", []).extend(part["requests"])
        if "updates" in part:
            whole.setdefault("updates", []).extend(part["updates"])
        if "review" in part:
            whole.setdefault("review", []).extend(part["review"])
        if "shown" in part:
            whole.setdefault("shown", []).extend(part["shown"])
        if "key_uses" in part:
            whole.setdefault("key_uses", []).extend(part["key_uses"])
        if "left_out" in part:
            whole.setdefault("left_out", {}).update(part["left_out"])
        if "stop" in part:
            whole.setdefault("stop", part["stop"])
    return whole
