"""Arguments from a hook's or an owner's code may hold iterators, which a look at them would use up."""

import contextlib
import hashlib
import io
import math
import uuid
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, RootModel

from planloom.tasks.values import Copier


def with_lists(args: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a tool, with a list for each iterator but a file, so that a guard can read them first."""
    return dict(_listed(args))


def as_seen(args: Any) -> Any:
    """The arguments as JSON, which leaves each iterator as it was."""
    return _Onlooker().copy(args, 0)


def unmasked(args: Any) -> Any:
    """Likewise, with the secrets and fields that a dump hides. It tells calls apart, and is never shown or saved."""
    return _Unmasker().copy(args, 0)


def holds_an_iterator(args: dict[str, Any]) -> bool:
    onlooker = _Onlooker()
    onlooker.copy(args, 0)
    return onlooker.has_met_one


class _Onlooker(Copier):
    """Goes wherever `to_json` goes, such as into a dataclass, and leaves each iterator unread."""

    def __init__(self) -> None:
        super().__init__(math.inf)
        self.has_met_one = False

    def _copy_object(self, value: Any, depth: int) -> Any:
        if not isinstance(value, Iterator):
            return super()._copy_object(value, depth)
        self.has_met_one = True
        return f"<a {type(value).__name__}, {_content_of(value)}>"


class _Unmasker(_Onlooker):
    def _copy_object(self, value: Any, depth: int) -> Any:
        if hasattr(value, "get_secret_value"):
            return self.copy(value.get_secret_value(), depth)
        if isinstance(value, BaseModel):
            # `dict` would take a model with a field named "keys" for a mapping.
            return self.copy(value.root if isinstance(value, RootModel) else dict(iter(value)), depth)
        return super()._copy_object(value, depth)


def _content_of(items: Any) -> str:
    """A file is known by its name and what is left to read in it. What cannot be read twice is like nothing else."""
    name = getattr(items, "name", "")
    label = "" if isinstance(name, int) else str(name)  # A descriptor's number names no file.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        start, content = items.seek(items.tell()), hashlib.sha256(ascii(label).encode())
        try:
            while piece := items.read(1 << 20):
                content.update(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        finally:
            items.seek(start)
        return content.hexdigest()[:24]
    return uuid.uuid4().hex


def _listed(value: Any, depth: int = 20) -> Any:
    """A value in which nothing is replaced stays the same object."""
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return list(value)
    if not depth or type(value) not in (dict, list, tuple):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_listed(one, depth - 1) for one in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
