"""Knows what CPython has and the sandbox lacks."""

import collections
import datetime
import json
import math
import re

LACKING = "; the sandbox lacks this, so write it another way"
"""Ends an error that is no fault of the data. `finally` runs after it, but no `except` may hide it."""
_TYPES = (str, bytes, int, bool, float, list, tuple, dict, set, frozenset, range, collections.Counter)
_OF_DATES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone)
_OWNERS = {owner.__name__: owner for owner in (*_TYPES, *_OF_DATES, re.Pattern, re.Match, json, re, math)}
_NO_ATTRIBUTE = re.compile(
    r"AttributeError: (\w*)[ \w]*'(?:\w+\.)?(\w+)'(?: object)? has no attribute '(\w+)'"
)
_UNSUPPORTED = re.compile(
    r"ImportError: |NotImplementedError: The monty "
    r"|TypeError: (?:.* is not yet supported|.*\(\) does not yet support keyword"
    r"|the loop needs a list, and got the text"
    r"|(?:frozen)?set\.(?:union|intersection|difference|update)\(\) takes exactly one"
    r"|Pattern\.\w+\(\) takes exactly one|re\.Match\.groups\(\) takes no"
    r"|JSON(?:De|En)coder\.__init__\(\) got an unexpected keyword argument '(?:strict|cls)'"
    r"|'[<>]=?' not supported between instances of 'dict_items' and 'dict_items'"
    r"|unsupported operand type\(s\) for [*/]=?: "
    r"(?:'datetime.timedelta' and 'float'|'float' and 'datetime.timedelta'))"
)


def kinds_with(attribute: str) -> list[str]:
    """The names of the types whose values have the attribute in CPython."""
    return [name for name, owner in _OWNERS.items() if isinstance(owner, type) and attribute in dir(owner)]


def as_gap(error: str) -> str:
    return error.removesuffix(LACKING) + LACKING


def is_gap(error: str) -> bool:
    """Whether the error, as `Type: message`, comes from a part of Python that the sandbox lacks."""
    if not (found := _NO_ATTRIBUTE.match(error)):
        return bool(_UNSUPPORTED.match(error))
    kind, name, attribute = found.groups()
    owner = datetime if (kind, name) == ("module", "datetime") else _OWNERS.get(name)
    return owner is not None and hasattr(owner, attribute)
