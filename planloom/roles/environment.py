"""`create_environment`: checks a team of roles, and builds its graph."""

from collections import Counter
from collections.abc import Collection

from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from planloom.errors import ConfigurationError
from planloom.options import require_number
from planloom.roles.message import address_problem
from planloom.roles.role import Role
from planloom.roles.rounds import Rounds
from planloom.roles.state import Environment


def create_environment(
    roles: Collection[Role],
    *,
    max_rounds: int = 10,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    name: str | None = None,
) -> Environment:
    """Build a graph in which roles act on each other's messages, until no role has a new one.

    ```python
    team = create_environment([coder, tester], checkpointer=InMemorySaver())
    out = team.invoke({"messages": "Write a function that sums a list"}, config)
    ```

    Args:
        roles: In each round, all the roles that have new messages act, in parallel.
        max_rounds: The most rounds in one run. A run that is cut short has `stop_reason="max_rounds"`.
        checkpointer: Saves each action, and keeps the history and each role's memory on a thread.
        store: For the actions, which reach it through LangGraph's `get_store()`.
        name: The graph's name.
    """
    if not isinstance(roles, Collection) or not roles or not all(isinstance(role, Role) for role in roles):
        raise ConfigurationError(f"roles must be a list of one or more Role objects, not {roles!r}.")
    require_number("max_rounds", max_rounds, least=1)
    names = Counter(role.name for role in roles)
    for role in roles:
        if names[role.name] > 1:
            raise ConfigurationError(f"Two roles are named {role.name!r}. Give each a name of its own.")
        if fault := address_problem(role.send_to, names):
            raise ConfigurationError(f"The send_to of the role {role.name!r} cannot be used: {fault}")
    return Rounds(roles, max_rounds).compile(checkpointer, store, name or "environment")
