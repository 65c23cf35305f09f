"""Finds the differences between two results of `surface.describe` that could break a program."""


def breaks(released, current):
    """One sentence for each incompatible change, which names the place and what changed there."""
    found = []
    for place, offered in released["offers"].items():
        found += [
            f"{place}: {item} is gone" for item in offered if item not in current["offers"].get(place, ())
        ]
    for place, demanded in current["demands"].items():
        if place in released["offers"] or place in released["arguments"]:
            before = released["demands"].get(place, ())
            found += [f"{place}: {item} is now required" for item in demanded if item not in before]
    for place, arguments in released["arguments"].items():
        if place in current["arguments"]:
            found += [f"{place}: {change}" for change in _call_breaks(arguments, current["arguments"][place])]
        else:
            found.append(f"{place}: it can no longer be called")
    return found


class _Signature:
    def __init__(self, written):
        self.is_async = "async" in written
        self.catch_alls = {"*args", "**keywords"} & set(written)
        self.defaults = {}
        """Each named argument's default as text, which is empty if the argument is required."""
        self.positional = []
        by_position = True
        for text in written[self.is_async :]:
            if text.startswith("*"):
                by_position = False
                continue
            name, _, self.defaults[name] = text.partition("=")
            if by_position:
                self.positional.append(name)


def _call_breaks(released, current):
    old, new = _Signature(released), _Signature(current)
    if old.is_async != new.is_async:
        yield "it is now async" if new.is_async else "it is no longer async"
    for catch_all in sorted(old.catch_alls - new.catch_alls):
        yield f"{catch_all} is gone"
    for name, default in old.defaults.items():
        if name not in new.defaults:
            yield f"{name} is gone"
        elif default and new.defaults[name] not in (default, ""):
            yield f"the default of {name} changed from {default} to {new.defaults[name]}"
    for position, name in enumerate(old.positional):
        if name in new.defaults and new.positional[position : position + 1] != [name]:
            yield f"{name} is no longer at position {position + 1}"
    for name, default in new.defaults.items():
        if not default and old.defaults.get(name) != "":
            yield f"{name} is now required"
        elif "*args" in old.catch_alls and name in new.positional and name not in old.defaults:
            yield f"{name} takes a value that went to *args"
