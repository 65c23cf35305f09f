"""The saved form of a turn. A key's name and meaning are part of the saved format."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

STATE_FORMAT = 2
"""Format 2 only adds to 1: programs, the memory of calls, and results that share a write. So 1 needs no migration."""


class Stop(TypedDict):
    """Why a turn ends short: a documented code, and a sentence for people."""

    reason: str
    detail: str


class Request(TypedDict):
    """A call that waits for a person: to approve it, or to settle an outcome that is unknown."""

    kind: Literal["call", "unknown"]
    key: str
    task: str
    tool: str
    args: dict[str, Any]
    digest: str


class KeyUse(TypedDict):
    """An idempotency key that was sent with a call whose outcome is unknown, or with an equal call after it."""

    call: str
    key: str
    spent_by: str | None
    """The own key of the call that has completed with it."""


class Round(TypedDict):
    """One plan of a turn, as a model is shown it again."""

    program: str | None
    """Its source; or `None` for the turn's JSON plan, which its revisions change in place."""
    ids: list[str]
    """The program's tasks. The JSON plan has all the others."""
    outdated: NotRequired[bool]
    """Set once its tasks were edited, or a result that its writer had seen was redone."""


class Reply(TypedDict, total=False):
    """The words that end a turn, where they were written before the summarizer was reached."""

    text: str
    writer: str
    """The node whose model wrote them, or "program" for `answer(...)`."""
    gives_up: bool
    is_cut_short: bool
    streamed_as: str
    """The id of the message in which readers of the stream have had them."""
    usage: dict[str, Any] | None


class NativeCalls(TypedDict):
    """A reply's own tool calls, and the program that they were read as. It has one call on each line."""

    program: str
    first_line: int
    call_ids: list[str]
    message_id: str
    text: str
    refusals: NotRequired[dict[str, str]]
    """By a call's id, the error with which a hook has answered it."""


class SavedTurn(TypedDict, total=False):
    """Not part of the output, and not for callers to write. The views say what each key means."""

    # Read through `Turn`.
    format: int
    incoming: dict[str, Any] | None
    id: str
    number: int
    goal: str
    answer: str | None
    question: str | None
    given_inputs: list[str]
    inputs_digest: str | None
    planned: bool
    work: str
    step: int
    edited: bool
    batch: int
    branch: str
    left_over: dict[str, list[str]]
    ran_since: dict[str, list[str]]
    behind: list[str]
    key_uses: list[KeyUse]
    stop: Stop | None
    began_at: str | None
    rounds: list[Round]
    stages: int
    reply: Reply | None
    native: NativeCalls | None
    handoff: str | None
    call_prefix: str
    tool_answer: str | None
    # Read through `Review`.
    wants_stage: bool
    proposal: dict[str, Any] | None
    proposed_for: str
    faulted: list[str]
    revisable: bool
    unreviewed: list[str]
    shortfall: str | None
    revise: str | None
    stalled: bool
    retried: list[str]
    # Read through `Approvals`.
    unapproved: str | None
    plan_rejected: bool
    requests: list[Request]
    decisions: dict[str, dict[str, Any]]
    refused: list[dict[str, Any]]
    overruled: list[str]
    answered_by: str | None
    reask: str | None
    # Read through `Lock`.
    allowed_tools: list[str] | None
    allowed_owners: list[str] | None
    hidden_tools: list[str]


TurnChange = SavedTurn
"""Some keys of the turn, to be merged over those that are saved."""
