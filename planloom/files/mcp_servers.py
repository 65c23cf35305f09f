"""The usual `mcpServers` file, in the dialects that MCP clients write."""

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from planloom.errors import InputError
from planloom.files.document import read_document

Place = Callable[[Sequence[str | int]], str]

_EXAMPLE = '{"mcpServers": {"NAME": {"command": "python", "args": ["server.py"]}}}'
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


class ServerEntry(BaseModel):
    """One server in the file. Other clients' keys, such as `autoApprove` and `timeout`, are passed over."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    type: Literal["stdio", "http", "sse"] | None = None
    prefix: str = ""
    include: list[str] | None = Field(None, alias="includeTools")
    exclude: list[str] = Field([], alias="excludeTools")

    @model_validator(mode="before")
    @classmethod
    def _in_one_dialect(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError('it must be a mapping with a "command" or a "url"')
        renamed = {"transport": "type", "serverUrl": "url", "httpUrl": "url", "disabledTools": "excludeTools"}
        entry = {renamed.get(key, key): value for key, value in given.items()}
        hidden = given.get("excludeTools"), given.get("disabledTools")
        if all(isinstance(names, list | tuple) for names in hidden):
            entry["excludeTools"] = [*given["excludeTools"], *given["disabledTools"]]
        known = [field.alias or name for name, field in cls.model_fields.items()] + ["disabled"]
        for key in map(str, entry.keys() - known):
            if close := difflib.get_close_matches(key, known, 1, 0.85):
                raise ValueError(f"unknown key {key!r}; did you mean {close[0]!r}?")
            if key.lower().endswith(("tools", "tags")):  # To pass over a filter would expose what it hides.
                raise ValueError(
                    f'{key!r} is not supported; choose tools with "includeTools" or "excludeTools"'
                )
        if str(entry.get("type")).lower().startswith("streamable"):
            entry["type"] = "http"
        return {key: _expand(value) for key, value in entry.items() if key in known}

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either a "command" or a "url"')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        return self


def _expand(value: Any) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment, so that the file need hold no secret."""

    def look_up(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1], match[2])) is None:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return found

    if isinstance(value, Mapping):
        return {key: _expand(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expand(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value


def read_servers(config: Any) -> dict[str, ServerEntry]:
    if isinstance(config, Mapping):
        return _read_entries(config, lambda location: "The MCP configuration")
    if not isinstance(config, str | os.PathLike):
        raise InputError(f"mcp_tools takes a file's path, or a dict such as {_EXAMPLE}.")
    document = read_document(config)
    return _read_entries(document.data, document.place)


def _read_entries(data: Any, place: Place) -> dict[str, ServerEntry]:
    keys = [key for key in ("mcpServers", "servers") if isinstance(data, Mapping) and key in data]
    listed = data[keys[0]] if keys else None
    if not isinstance(listed, Mapping) or not listed:
        raise InputError(f"{place(keys[:1])}: No MCP server is named. The form is {_EXAMPLE}.")
    entries = {}
    for name, entry in listed.items():
        if isinstance(entry, Mapping) and (entry.get("disabled") or entry.get("enabled") is False):
            continue
        try:
            entries[name] = ServerEntry.model_validate(entry)
        except ValidationError as error:
            fault = error.errors()[0]  # Its input is left out, since it may be a key.
            where = place([keys[0], name, *fault["loc"]])
            part = "".join(f"{step}: " for step in fault["loc"])
            cause = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"{where}: In the server {name!r}, {part}{cause}") from None
    return entries
