"""What locked mode and middleware let the rest of a turn call."""

from dataclasses import dataclass

from planloom.state.turn.keys import SavedTurn, TurnChange


@dataclass(frozen=True)
class Lock:
    _saved: SavedTurn

    @property
    def tools(self) -> list[str] | None:
        """The tools that the plan named, or `None` while any tool may be called."""
        return self._saved.get("allowed_tools")

    @property
    def owners(self) -> list[str] | None:
        return self._saved.get("allowed_owners")

    @property
    def hidden_tools(self) -> list[str]:
        """The tools that middleware kept from the model that wrote the plan."""
        return self._saved.get("hidden_tools", [])

    @staticmethod
    def hiding(tools: list[str]) -> TurnChange:
        return TurnChange(hidden_tools=tools)

    @staticmethod
    def set_to(tools: list[str] | None, owners: list[str] | None) -> TurnChange:
        return TurnChange(allowed_tools=tools, allowed_owners=owners)
