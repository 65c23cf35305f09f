"""The nodes' notes on the current turn.

They are saved as one flat dict. Only this package knows its keys: the rest of the code reads them through
`Turn` and its views, and changes them with the views' named moves. A move gives a `TurnChange`, and a node
joins its changes with `|` and returns them under `"turn"`.
"""

from planloom.state.turn.approvals import Approvals
from planloom.state.turn.keys import (
    STATE_FORMAT,
    KeyUse,
    NativeCalls,
    Reply,
    Request,
    Round,
    SavedTurn,
    Stop,
    TurnChange,
)
from planloom.state.turn.lock import Lock
from planloom.state.turn.review import Review
from planloom.state.turn.turn import Turn

__all__ = [
    "STATE_FORMAT",
    "Approvals",
    "KeyUse",
    "Lock",
    "NativeCalls",
    "Reply",
    "Request",
    "Review",
    "Round",
    "SavedTurn",
    "Stop",
    "Turn",
    "TurnChange",
]
