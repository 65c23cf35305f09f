"""Separates a result into what a model reads as text, and the images and files that it is sent as blocks."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage

from planloom.tasks.values import as_text, clean_text

Block = dict[str, Any]

_MEDIA_TYPES = ("image", "file", "audio", "video", "image_url", "document")
# Data has a "type" too, as in a folder's listing. A block has no key but these.
_STANDARD_KEYS = {"type", "id", "index", "extras", "text", "base64", "url", "mime_type", "filename"}
_BLOCK_KEYS = _STANDARD_KEYS | {"source_type", "data", "source", "image_url", "file", "cache_control"}
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"
# How `to_json` writes the bytes of such a file.
_BYTES = {
    "base64:iVBORw0KGgo": "image/png",
    "base64:/9j/": "image/jpeg",
    "base64:R0lGOD": "image/gif",
    "base64:JVBERi0": _PDF,
}


@dataclass(frozen=True)
class Shown:
    """A result as a prompt holds it.

    Attributes:
        value: The result, with a short label such as `[image/png, attached]` in place of each image or file.
        note: What the tool wrote beside its data, or "".
        media: The images and files, as LangChain's standard content blocks, in the order of their labels.
    """

    value: Any
    note: str
    media: list[Block]

    @property
    def text(self) -> str:
        return f"{as_text(self.value)}\n{self.note}" if self.note else as_text(self.value)

    @property
    def whole(self) -> Any:
        """The value and the note, as one value."""
        return {"result": self.value, "text": self.note} if self.note else self.value


def separate(
    result: Any,
    content: Sequence[Block] | None = None,
    profile: Mapping[str, Any] | None = None,
    *,
    only: Sequence[Block] | None = None,
) -> Shown:
    """Take the images and files out of a stored result, which is not changed.

    Args:
        content: The blocks that the tool sent beside its result.
        profile: The reading model's `profile`. What it cannot take is labelled, and left out of `media`.
        only: The media that the prompt has room for, if not all. Others are treated likewise.
    """
    sorter = _Sorter(profile or {}, only)
    value = sorter.walk(result, is_content=True)
    return Shown(value, as_text(sorter.walk(list(content), is_content=True)) if content else "", sorter.media)


def is_text_block(value: Any) -> bool:
    return _is_block(value, ("text",)) and isinstance(value.get("text"), str)


class _Sorter:
    def __init__(self, profile: Mapping[str, Any], only: Sequence[Block] | None) -> None:
        self._profile, self._only = profile, only
        self.media: list[Block] = []

    def walk(self, value: Any, *, is_content: bool = False) -> Any:
        """`is_content` marks where a tool puts its blocks.

        An address is only data if it lies deeper down or cannot be attached, as in a folder's listing.
        """
        if (block := _standard(value)) and ("base64" in block or (is_content and self._takes(block))):
            return self._label(block)
        if isinstance(value, dict):
            return {key: self.walk(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        if is_content and all(is_text_block(item) or _standard(item) for item in value):
            lines = [
                item["text"] if is_text_block(item) else self.walk(item, is_content=True) for item in value
            ]
            return value if lines == value else "\n".join(map(as_text, lines))
        return [self.walk(item) for item in value]

    def _label(self, block: Block) -> str:
        mime_type = block.get("mime_type") or block["type"]
        name = block.get("extras", {}).get("filename") or block.get("url")
        about = f"{name}, {mime_type}" if name else mime_type
        if (text := _text_in(block)) is not None:
            return f"[{about}]\n{text}"
        if not self._takes(block):
            return f"[{about}, which cannot be shown]"
        if block["type"] == "file" and not name:  # OpenAI refuses a file that has no name.
            block["extras"] = {"filename": "file.pdf"}
        if self._only is not None and block not in self._only:
            return f"[{about}, not attached]"
        if block not in self.media:
            self.media.append(block)
        return f"[{about}, attached]"

    def _takes(self, block: Block) -> bool:
        """Most models take pictures and PDFs, and few take more. One block too many fails the whole prompt."""
        if "url" in block and not (
            block["type"] == "image" and block["url"].startswith(("https://", "http://"))
        ):
            return False
        if block["type"] == "image":
            return (
                block.get("mime_type", _IMAGES[0]) in _IMAGES
                and self._profile.get("image_inputs") is not False
            )
        if block["type"] == "file":
            return block.get("mime_type") == _PDF and self._profile.get("pdf_inputs") is not False
        return self._profile.get(f"{block['type']}_inputs") is True


def _is_block(value: Any, types: Sequence[str]) -> bool:
    return isinstance(value, dict) and value.get("type") in types and value.keys() <= _BLOCK_KEYS


def _standard(value: Any) -> Block | None:
    """The standard block for an image or a file in any form that LangChain reads, or for its bytes."""
    if isinstance(value, str) and value.startswith("base64:"):
        found = next((kind for start, kind in _BYTES.items() if value.startswith(start)), None)
        data = value.removeprefix("base64:")
        return (
            {"type": "file" if found == _PDF else "image", "base64": data, "mime_type": found}
            if found
            else None
        )
    if not _is_block(value, _MEDIA_TYPES) or "text" in value:
        return None
    try:
        given: Any = HumanMessage([value]).content_blocks[0]
    except Exception:  # It only looked like a block.
        return None
    block = {
        key: given[key] for key in ("type", "base64", "url", "mime_type") if isinstance(given.get(key), str)
    }
    if "base64" in block:
        block.pop("url", None)
    if not ("url" in block or {"base64", "mime_type"} <= block.keys()):
        return None
    extras = given["extras"] if isinstance(given.get("extras"), dict) else {}
    name = given.get("filename") or extras.get("filename")
    return block | {"extras": {"filename": str(name)}} if name else block


def _text_in(block: Block) -> str | None:
    """The text of a file that is text, which any model can read."""
    mime_type = block.get("mime_type", "")
    if "base64" not in block or not (mime_type.startswith("text/") or mime_type.endswith(("json", "xml"))):
        return None
    try:
        return clean_text(base64.b64decode(block["base64"]).decode())
    except ValueError:
        return None
