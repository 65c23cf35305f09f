"""What a model step is shown of values: text that fits, a way to read on in it, and images and files as blocks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planloom.calls.media import Block, Shown, separate
from planloom.execution.batch import Batch
from planloom.tasks.records import free_id
from planloom.tasks.spelling import suggest
from planloom.tasks.values import shorten

TEXT_ONLY = {"image_inputs": False, "pdf_inputs": False}
"""The profile of a reader that is sent no blocks."""
_STAND_IN = "planloom_attachment"


@dataclass
class _Cut:
    whole: str
    shown: int
    """How many characters the model was shown at first."""
    read: int
    """How far the model has seen it from the start, with no gap."""


class StepView:
    """Replaying a step shows it the same values in the same order, so nothing here has to be saved."""

    def __init__(self, batch: Batch, path: str, profile: Mapping[str, Any], *, can_read: bool) -> None:
        self._profile = profile
        self._left_out, self._path = batch.session.left_out, path
        self._can_read = can_read and self._profile.get("tool_calling") is not False
        self._cuts: dict[str, _Cut] = {}
        self._media: list[Block] = []
        self._sent = 0
        self._reader = free_id("read_on", {tool.wire_name for tool in batch.tools.values()})
        """The name of the tool that reads on. It is no call of the plan's, so no policy or budget counts it."""

    def separated(self, result: Any, content: Sequence[Block] | None = None) -> Shown:
        """The result with labels in place of its images and files, which wait for `new_media`."""
        shown = separate(result, content, self._profile)
        self.attach(shown.media)
        return shown

    def attach(self, blocks: Sequence[Block]) -> None:
        self._media += [block for block in blocks if block not in self._media]

    def new_media(self) -> list[Any]:
        """The images and files that the model has not been sent yet."""
        new, self._sent = self._media[self._sent :], len(self._media)
        return new

    def fitted(self, text: str, room: int) -> str:
        return self.with_way_on(shorten(text, room), text)

    def with_way_on(self, shown: str, whole: str) -> str:
        """`shown`, which is what fitted of `whole`, and how to read the rest."""
        if shown == whole:
            return shown
        name = f"r{len(self._cuts) + 1}"
        pairs = enumerate(zip(shown, whole, strict=False))
        first_gap = next((at for at, (seen, true) in pairs if seen != true), len(shown))
        self._cuts[name] = cut = _Cut(whole, len(shown), first_gap)
        self._note_what_is_unread()
        return f"{shown} {self._way_on(name, cut.read)}" if self._can_read else shown

    def _note_what_is_unread(self) -> None:
        """The run's output says what a model was never shown."""
        if unread := [cut for cut in self._cuts.values() if cut.read < len(cut.whole)]:
            shown = sum(max(cut.shown, cut.read) for cut in unread)
            self._left_out[self._path] = shown, sum(len(cut.whole) for cut in unread)
        else:
            self._left_out.pop(self._path, None)

    def reader_schema(self) -> dict[str, Any] | None:
        """The tool that reads on, once there is something to read."""
        if not (self._cuts and self._can_read):
            return None
        properties = {
            "name": {"type": "string"},
            "start": {"type": "integer", "description": "The number of characters to skip."},
        }
        function = {
            "name": self._reader,
            "description": "Read more of a value that was cut.",
            "parameters": {"type": "object", "properties": properties, "required": list(properties)},
        }
        return {"type": "function", "function": function}

    def is_reader(self, name: str) -> bool:
        return name == self._reader and self.reader_schema() is not None

    def read(self, args: Mapping[str, Any], room: int) -> str:
        name, start = str(args.get("name")), str(args.get("start"))
        if (cut := self._cuts.get(name)) is None:
            return f"Error: no cut value is named {name!r}; {suggest(name, self._cuts, 'names')}"
        if not (start.isdecimal() and len(start) < 12 and int(start) < len(cut.whole)):
            return f"Error: 'start' must be a whole number from 0 to {len(cut.whole) - 1}"
        end = int(start) + max(room, 1)
        if int(start) <= cut.read < end:
            cut.read = end
            self._note_what_is_unread()
        rest = f"… {self._way_on(name, end)}" if end < len(cut.whole) else ""
        return cut.whole[int(start) : end] + rest

    def _way_on(self, name: str, start: int) -> str:
        return f'[to read on, call {self._reader}(name="{name}", start={start})]'

    def to_save(self, messages: list[Any]) -> list[Any]:
        """Messages as dicts, without the images and files, which are stored where they came from."""
        return _with_blocks(
            messages,
            lambda block: (
                {"type": _STAND_IN, "at": self._media.index(block)} if block in self._media else block
            ),
        )

    def restored(self, messages: list[Any]) -> list[Any]:
        def original(block: Any) -> Any:
            if not (isinstance(block, dict) and block.get("type") == _STAND_IN):
                return block
            is_there = block["at"] < len(self._media)  # A resuming agent's model may take fewer kinds.
            return self._media[block["at"]] if is_there else {"type": "text", "text": "[cannot be shown]"}

        return _with_blocks(messages, original)


def _with_blocks(messages: list[Any], change: Callable[[Any], Any]) -> list[Any]:
    return [
        message | {"data": message["data"] | {"content": list(map(change, content))}}
        if isinstance(content := message["data"]["content"], list)
        else message
        for message in messages
    ]
