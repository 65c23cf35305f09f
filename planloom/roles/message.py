"""`Message`: what roles publish and observe."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from planloom.tasks.values import clean_text

USER = "user"
USER_REQUIREMENT = "UserRequirement"


def name_of(named: Any) -> Any:
    """The name of a role, an action or an action's class. Anything else is left for the caller to judge."""
    return getattr(named, "name", named)


def names_of(named: Any) -> list[Any]:
    """One or many of those, as a list of names."""
    many = named if isinstance(named, Iterable) and not isinstance(named, str) else [named]
    names = [name_of(one) for one in many]
    return sorted(names, key=str) if isinstance(named, set | frozenset) else names


class Message(BaseModel):
    """A piece of news. State holds it as a plain dict, and `Message.model_validate` gives this view of one.

    Attributes:
        content: The text.
        cause_by: The action that it came from; an `Action` or its class stands for its name.
        sent_from: The role that published it.
        send_to: The only roles that get it, whatever they watch. If empty, it is for those that watch its cause.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    content: str
    cause_by: str = USER_REQUIREMENT
    sent_from: str = USER
    send_to: list[str] = []

    def __init__(self, content: str | None = None, **fields: Any) -> None:
        super().__init__(**fields if content is None else {"content": content, **fields})

    @field_validator("content", mode="before")
    @classmethod
    def _storable(cls, value: Any) -> Any:
        return clean_text(value) if isinstance(value, str) else value

    @field_validator("cause_by", "sent_from", mode="before")
    @classmethod
    def _name(cls, value: Any) -> Any:
        return name_of(value)

    @field_validator("send_to", mode="before")
    @classmethod
    def _names(cls, value: Any) -> list[Any]:
        return names_of(value or ())
