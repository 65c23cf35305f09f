"""The ways that people, models and other frameworks spell a task, brought to one."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from planloom.tasks import references


def fold(key: Any) -> str:
    """Make `blockedBy`, `Blocked By` and `blocked-by` the same key."""
    return re.sub(r"[\s_-]", "", str(key)).lower()


def suggest(word: str, choices: Iterable[str], noun: str) -> str:
    """The end of a message about an unknown name: the nearest one, or the choices."""
    known = list(choices)
    by_case = {choice.lower(): choice for choice in known[:2000]}
    if close := difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=0.7):
        return f"did you mean {by_case[close[0]]!r}?"
    if not known:
        return f"there are no {noun}"
    return f"the {noun} are {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}"


class Spelling:
    """Knows a task's fields by every name that they go by. `aliases` has each field with its other names."""

    def __init__(self, aliases: Mapping[str, Iterable[str]]) -> None:
        self.fields = tuple(aliases)
        self._by_name = {
            spelled: field
            for field, others in aliases.items()
            for spelled in (field, *map(fold, (field, *others)))
        }

    def field_of(self, key: Any) -> str | None:
        return self._by_name.get(key) or self._by_name.get(fold(key))

    def respell(self, raw: Mapping[Any, Any]) -> dict[str, Any]:
        """Give a task's keys and values their usual form. Unknown keys are kept, to be reported."""
        task: dict[str, Any] = {}
        for key, value in raw.items():
            field = self.field_of(key)
            if isinstance(value, int) and fold(key) == "step":
                task.setdefault("id", str(value))
            elif field is None:
                task[str(key)] = value
            elif value is not None:
                _put(task, field, _respell_value(field, value), str(key))
        if "created_at" in task and isinstance(task.get("metadata", {}), dict):  # AgentScope's
            if "state" in raw:  # Its text is free text, with no references.
                task |= {
                    key: references.escape(task[key]) for key in ("subject", "description") if key in task
                }
            task["metadata"] = {**task.get("metadata", {}), "created_at": task.pop("created_at")}
        return {key: value for key, value in task.items() if value is not None or key not in self.fields}


def _put(task: dict[str, Any], field: str, value: Any, key: str) -> None:
    earlier = task.get(field)
    if earlier is None or earlier == value or field == key == "id":
        task[field] = value
    elif field == "blocked_by" and isinstance(earlier, list) and isinstance(value, list):
        task[field] = earlier + value
    elif field in ("subject", "description") and isinstance(earlier, str) and isinstance(value, str):
        task[field] = ": ".join(text for text in (earlier, value) if text)
    else:
        task[f"{key} (a second {field})"] = value


def _respell_value(field: str, value: Any) -> Any:
    if field in ("id", "subject", "description"):
        return _text(value).strip() if field == "id" and isinstance(value, str) else _text(value)
    if field in ("blocked_by", "blocks", "tools"):
        items = value if isinstance(value, list | tuple | set) else _split(value)
        return [_bare_id(_text(item)) for item in items]
    if field in ("args", "output", "when") and isinstance(value, str):
        return _decoded(value)
    if field in ("tool", "owner"):
        return value or None
    if field == "subtasks":
        return "plan" if value is True else value or None
    if field in ("status", "on_error") and isinstance(value, str):
        return value.strip().lower()
    return value


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _split(value: Any) -> list[Any]:
    return [part for part in value.split(",") if part.strip()] if isinstance(value, str) else [value]


def _bare_id(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = value.strip()
    return name[2:-1] if name.startswith("${") and name.endswith("}") else name


def _decoded(text: str) -> Any:
    """Read an object that was sent as a JSON string."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict) else text
