"""Says, when an agent is built, where its guards cannot follow a task into an owner."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from planloom.adapter.tool_nodes import is_langchain_agent
from planloom.adapter.wrappers import checkpointer_of
from planloom.session.settings import Settings, settings_of


def warn_of_unguarded_owners(settings: Settings) -> None:
    if settings.interrupt_on or settings.at_most_once or (settings.locked and settings.tools):
        for gap in _gaps(settings, settings.agents):
            logging.getLogger("planloom").warning(gap)


def _gaps(settings: Settings, owners: Mapping[str, Any]) -> Iterator[str]:
    for name, agent in owners.items():
        if checkpointer_of(agent) is False and (settings.interrupt_on or settings.at_most_once):
            yield (
                f"The owner {name!r} has checkpointer=False, so it cannot pause. Its task fails if it makes a "
                "call that needs a person."
            )
        if (its := settings_of(agent)) is not None:
            yield from _gaps(settings, its.agents)
        elif not is_langchain_agent(agent) and getattr(agent, "_runs_own_code", True):
            kept = ", ".join(sorted(settings.at_most_once))
            yield (
                f"The owner {name!r} runs code of its own, where this agent's guards cannot all be enforced. A "
                "tool's function that the code calls directly is not guarded at all."
                + (f" at_most_once ({kept}) does not hold for a tool that the code invokes." if kept else "")
                + " Make such calls tasks of the plan, or give the tool to a create_agent or Planloom owner."
            )
