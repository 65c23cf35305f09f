"""`Message`: what roles publish and observe."""

from collections.abc import Collection, Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from planloom.tasks.spelling import suggest
from planloom.tasks.values import clean_text

USER = "user"
USER_REQUIREMENT = "UserRequirement"

MessageRecord = dict[str, Any]
"""A `Message` as state holds it: a plain dict, so that no class of ours reaches a checkpoint."""


def name_of(named: Any) -> Any:
    """The name of a role, an action or an action's class. Any other value is returned as it is."""
    return getattr(named, "name", named)


def names_of(named: Any) -> list[Any]:
    """The names of one or many roles or actions. A set is sorted, so that every run has the same order."""
    many = named if isinstance(named, Iterable) and not isinstance(named, str) else [named]
    names = [name_of(one) for one in many]
    return sorted(names, key=str) if isinstance(named, set | frozenset) else names


class Message(BaseModel):
    """What a role publishes or observes. State holds it as a plain dict, which `Message.model_validate` reads.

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
    def _clean_content(cls, value: Any) -> Any:
        return clean_text(value) if isinstance(value, str) else value

    @field_validator("cause_by", "sent_from", mode="before")
    @classmethod
    def _name(cls, value: Any) -> Any:
        return name_of(value)

    @field_validator("send_to", mode="before")
    @classmethod
    def _names(cls, value: Any) -> list[Any]:
        return names_of(value or ())


def address_problem(send_to: Iterable[str], role_names: Collection[str]) -> str | None:
    """A sentence about the first addressee that is not one of the roles, or `None` if all of them are."""
    for name in send_to:
        if name not in role_names:
            hint = suggest(name, role_names, "roles")
            return f"a message is addressed to {name!r}, which is no role here; {hint}"
    return None
