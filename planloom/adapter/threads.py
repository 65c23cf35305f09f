"""What a checkpointer says of its threads, whichever graph wrote them.

Relies on: a thread's first checkpoint has the step -1, and a node that is due has a value in a `branch:to:` channel.
A graph saves only its own channels, and each that has been written has a version.
"""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel


def thread_ids(saver: BaseCheckpointSaver[Any]) -> set[str]:
    first = saver.list(None, filter={"step": -1})
    return {str(saved.config["configurable"]["thread_id"]) for saved in first}


def keys_dropped_by(graph: Pregel[Any, Any, Any, Any], saved: CheckpointTuple) -> list[str]:
    """The state keys of this checkpoint that `graph` lacks, and would leave out of the next one."""
    unknown = saved.checkpoint["channel_versions"].keys() - graph.channels.keys()
    return sorted(name for name in unknown if not name.startswith("branch:to:"))


def is_at_rest(saved: CheckpointTuple) -> bool:
    """Whether no node is due, running or paused after this checkpoint."""
    is_due = any(name.startswith("branch:to:") for name in saved.checkpoint["channel_values"])
    return not (is_due or saved.pending_writes)
