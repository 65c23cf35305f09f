"""The one reader for the YAML and JSON files that users write."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from planloom.errors import InputError
from planloom.files.json_reader import locate_json, read_json
from planloom.files.source import Source, Spot, read_source
from planloom.files.yaml_reader import read_yaml

_OPENS_LIKE_JSON = re.compile(r'\s*+(?:/[/*]|[\[{][\s\[{]*+(?:"|/[/*]))')


class Document:
    """A file's `data`, as plain JSON values, and the place in the file of each part of it."""

    def __init__(self, path: Path, data: Any, source: Source, locate: Callable[[], Spot]) -> None:
        self.path = path
        self.data = data
        self._source = source
        self._locate = cache(locate)

    def place(self, location: Sequence[str | int]) -> str:
        """Give `file:line:column` for a location such as `("tasks", 3, "args")`.

        A mapping's entry is placed at its key. A location that does not exist gets the nearest place
        that encloses it.
        """
        spot = self._locate()
        for step in location:
            if not spot.parts or step not in spot.parts:
                break
            spot = spot.parts[step]
        return self._source.place(spot.offset)


def read_document(path: str | os.PathLike[str], *, max_bytes: int = 20_000_000) -> Document:
    """Read a YAML or JSON file, or raise `InputError` with the place, the cause and the fix.

    The file may be in UTF-8, UTF-16 or UTF-32. Its extension names the format; without a known one, the
    way it opens does. JSON may have comments and trailing commas. In YAML, keys are always text, and so
    are values such as `no`, `010`, `1.10` and `2026-03-01`.
    """
    path = Path(path)
    source = read_source(path, max_bytes)
    data, locate = _parse(source, path.suffix.lower(), max_bytes)
    if data is None:
        raise InputError(f"{source.name}: The file is empty: it holds no data. Check that it was saved.")
    return Document(path, data, source, locate)


def _parse(source: Source, suffix: str, max_bytes: int) -> tuple[Any, Callable[[], Spot]]:
    def as_json() -> tuple[Any, Callable[[], Spot]]:
        return read_json(source), lambda: locate_json(source)

    if fence := re.match(r"\s*+```", source.text):
        raise source.error(fence.end() - 3, "This is a Markdown code fence. Remove the lines with ```.")
    if suffix in (".json", ".jsonc"):
        return as_json()
    if _OPENS_LIKE_JSON.match(source.text):
        if suffix not in (".yaml", ".yml"):
            return as_json()
        # JSON means the same under any name, though a YAML parser would misread its comments.
        with suppress(InputError):
            return as_json()
    data, spot = read_yaml(source, max_bytes)
    return data, lambda: spot
