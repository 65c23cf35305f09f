"""What a schema says of a value besides its type: its description and its bounds."""

import re
from dataclasses import dataclass
from typing import Any

from planloom.tasks import schemas
from planloom.tasks.values import shorten

_BOUNDS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "pattern",
    "format",
)
_FILLER = frozenset(("the", "a", "an", "of", "to", "for", "s"))
_LINKS = frozenset(("to", "from", "by", "for", "with", "in", "into", "of", "on", "and", "or"))


@dataclass(frozen=True)
class Clip:
    """Fits a tool's prose on one line, with each piece cut to `limit` characters if there is one."""

    limit: int | None = None

    def __call__(self, text: Any) -> str:
        return self.exact(" ".join(str(text).split()))

    def exact(self, text: str) -> str:
        """For text in which white space counts."""
        return text if self.limit is None else shorten(text, self.limit)


def notes_on(spec: schemas.Schema, root: schemas.Schema, clip: Clip, known: str | None = None) -> str:
    """With `known`, the names that the reader already has, words that add nothing to them are left out."""
    options = [schemas.flattened(option, root) for option in schemas.branches(spec)]
    options = [option for option in options if option.get("type") != "null"]
    if len(options) == 1:  # An optional value keeps its bounds inside the branch that is not null.
        spec = options[0] | dict(spec)
    about = clip(spec.get("description") or "")
    bounds = {key: clip(f"{key} {spec[key]}") for key in _BOUNDS if key in spec}
    if known is not None:
        about = re.sub(r"^The |( \(optional\))?\.?$", "", about) if not about.endswith("...") else about
        about = (
            "" if _adds_nothing(about, f"{known} {'list' if spec.get('type') == 'array' else ''}") else about
        )
        if "format" in bounds:
            bounds["format"] = (
                "" if _adds_nothing(str(spec["format"]), f"{known} {about}") else clip(spec["format"])
            )
    return "; ".join(filter(None, (about, *bounds.values())))


def subject_of(tool_name: str) -> str:
    """What a tool's arguments are plainly about. With `link_user_to_group`, it could be either."""
    return "" if _LINKS.intersection(_words(tool_name)) else tool_name


def _adds_nothing(description: str, known: str) -> bool:
    """Such as "The subject of the email.", for `subject` in `send_email`. A last "to" has a meaning."""
    words = _words(description)
    is_plain = re.fullmatch(r"[\w\s'.]*", description) is not None
    return is_plain and set(words) - _FILLER <= set(_words(known)) and words[-1:] not in (["to"], ["for"])


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return [word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", spaced)]
