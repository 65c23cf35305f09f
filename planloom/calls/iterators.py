"""Arguments from a hook's or an owner's code may hold iterators, which a look at them would use up."""

import contextlib
import functools
import hashlib
import io
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from planloom.calls.received import unmask
from planloom.tasks.values import Copier


def with_lists(args: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a tool, with a list for each iterator but a file, so that a guard can read them first."""
    return dict(_listed(args))


class Look:
    """A call's arguments as JSON, which leaves each iterator as it was. A file is read once, when first needed."""

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._args = args
        self._names: dict[int, tuple[Iterator[Any], str]] = {}
        """By id, each iterator that was met, and what stands for it. It is kept so that no other gets its id."""

    @functools.cached_property
    def seen(self) -> Any:
        return _Onlooker(self._name).copy(self._args, 0)

    @functools.cached_property
    def unmasked(self) -> Any:
        """With the secrets and fields that a dump hides. It tells calls apart, and is never shown or saved."""
        return _Onlooker(self._name, unmask).copy(self._args, 0)

    @property
    def holds_an_iterator(self) -> bool:
        return bool(self.seen and self._names)

    def _name(self, items: Iterator[Any]) -> str:
        if id(items) not in self._names:
            self._names[id(items)] = items, f"<a {type(items).__name__}, {_content_of(items)}>"
        return self._names[id(items)][1]


class _Onlooker(Copier):
    """Goes wherever `to_json` goes, such as into a dataclass, and leaves each iterator unread."""

    def __init__(
        self, name: Callable[[Iterator[Any]], str], opened: Callable[[Any], Any] = lambda value: value
    ) -> None:
        super().__init__(math.inf)
        self._name, self._opened = name, opened

    def _copy_object(self, value: Any, depth: int) -> Any:
        if (inner := self._opened(value)) is not value:
            return self.copy(inner, depth)
        return self._name(value) if isinstance(value, Iterator) else super()._copy_object(value, depth)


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
