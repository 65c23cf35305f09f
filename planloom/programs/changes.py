"""A value written as a change to its last one, so that a loop which grows a list saves each item once."""

from collections.abc import Mapping
from typing import Any

from planloom.programs.values import TAG, tag_of, tagged

_CHANGE = "change"
_SHORT_TEXT = 100


def as_saved(args: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The variables in `after`, each as a change where the task's `args` ask for that and it is the shorter."""
    return {
        name: _change(before[name], new) if name in before and saves_changes(args.get(name)) else new
        for name, new in after.items()
    }


def saves_changes(template: Any) -> bool:
    return tag_of(template) == "latest" and "saves" in template


def emptied(args: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """An empty value for each variable that the code only adds to."""
    return {
        name: type(value)()
        for name, value in given.items()
        if saves_changes(args[name]) and type(value).__name__ in args[name].get("adds_to", ())
        if tag_of(value) is None
    }


def additions(empty: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any] | None:
    """`after`, with what was put in each empty value as a change. `None` if one cannot be written so."""
    if any(
        type(after[name]) is not type(empty[name]) or tag_of(after[name]) for name in empty.keys() & after
    ):
        return None
    return {name: _growth(value) if name in empty else value for name, value in after.items()}


def _growth(more: Any) -> dict[str, Any]:
    """The change that adds `more` to a text, a list or a dict."""
    return tagged(_CHANGE, {"at": [], "more": more})


def _change(old: Any, new: Any) -> Any:
    if type(old) is not type(new):
        return new
    if isinstance(new, str) and len(old) > _SHORT_TEXT and new.startswith(old):
        return _growth(new[len(old) :])
    if isinstance(new, list) and 0 < len(old) <= len(new):
        places: list[Any] = list(range(len(old)))
        more: Any = new[len(old) :]
    elif (
        isinstance(new, dict) and old and old.get(TAG) == new.get(TAG) and list(new)[: len(old)] == list(old)
    ):
        places = list(old)
        more = {key: item for key, item in new.items() if key not in old}
    else:
        return new
    changed = [
        [place, _change(old[place], new[place])] for place in places if _differ(old[place], new[place])
    ]
    if len(changed) == len(places) and not any(is_change(item) for _, item in changed):
        return new
    return tagged(_CHANGE, {"at": changed, "more": more})


def _differ(old: Any, new: Any) -> bool:
    return bool(old != new) or repr(old) != repr(new)  # 1, 1.0 and True are equal, and are not the same.


def is_change(value: Any) -> bool:
    return tag_of(value) == _CHANGE


def applied(old: Any, new: Any) -> Any:
    """The value that `new` stands for, which may be a change to `old`."""
    if not is_change(new):
        return new
    more = new["value"]["more"]
    value = old | more if isinstance(old, dict) else old + more
    for place, item in new["value"]["at"]:
        value[place] = applied(value[place], item)
    return value
