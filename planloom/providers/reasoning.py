"""Separates what a model says from its reasoning and commentary, in a whole reply or as it streams."""

import itertools
import re
from typing import Any

from langchain_core.messages import BaseMessage

from planloom.errors import PlanError
from planloom.providers import lenient_json
from planloom.providers.program_blocks import OPENS_PROGRAM, TEXT_OR_FENCE, block_at
from planloom.tasks.values import clean_text

_TAGS = "think|thinking|reasoning|thought|seed:think"
_CLOSING = re.compile(
    rf"</(?:{_TAGS})>|(?-i:\[/THINK\])|<\|channel\|>final(?:[^<]{{0,40}}<\|constrain\|>\w{{1,20}})?<\|message\|>",
    re.IGNORECASE,
)
# A tag in backticks is being talked about. The last two forms are those of Magistral and gpt-oss.
_TAG = re.compile(
    rf"(?<!`)(?P<opens><(?:{_TAGS})>|(?-i:\[THINK\])|<\|channel\|>analysis)"
    rf"|(?:{_CLOSING.pattern})(?!`(?!``))",
    re.IGNORECASE,
)
# What stands before a tag that is a word of a sentence, as in "reason in <thinking> tags".
_MID_SENTENCE = re.compile(r"""(?:[\w,] ["'(“*]{0,2}|[\u4e00-\u9fff])\Z""")
_GOES_ON = re.compile(r" [a-z\u4e00-\u9fff]|[.,;:?!]")
_QUOTES = ('""', "''", "“”", "\u2018\u2019", "„“", "«»", "「」", "『』")
# Backticks are paired from the left, so that a tag between two pieces of code does not look quoted.
_BACKTICKED = re.compile(r"(?<!`)`([^`\n]+)`|`")
_SPAN = re.compile(r"(?<!`)(``?)[^`\n]++\1(?!`)")
# Only whole blocks and spans are code: a thought may speak of "a ```python block", or break one off.
_CODE = re.compile(
    rf"^[ \t]*+```++[^`\n]*+\n(?:(?![ \t]*+```).*+\n)*+[ \t]*+```++[ \t\r]*+$|{_SPAN.pattern}",
    re.MULTILINE,
)
# The end of a text that the next chunk may turn into a tag, or show to be a tag that is talked about.
_UNFINISHED_TAG = re.compile(
    r"(?:[<\[][\w:/|]{0,12}(?:[>\]](?:[ .,]|`{0,2}))?"
    r"|<\|channel\|>(?!analysis)(?:(?!<\|message\|>).){0,100}+(?:<\|message\|>`{0,2})?)\Z",
    re.IGNORECASE | re.DOTALL,
)
_CODE_BLOCK = re.compile(r"^```\w*+ *+\n(?:(?!```).*+\n)*+(?P<closed>``` *+$)?", re.MULTILINE)
# The type of a block in which a provider runs a tool of its own, such as a search, in the middle of a reply.
_TOOL_BLOCK = re.compile(r"tool_(?:use|result)|_call|executable_code")


class VisibleText:
    """Follows one reply, and gives the part of it that is meant for the reader.

    Each result of `feed` begins with the one before, with one exception. Some chat templates write the
    opening `<think>` themselves, so reasoning shows only when a closing tag comes. For a model that is known
    to do so, pass `starts_in_thought=True`: nothing is then visible before the first tag or the end.
    """

    def __init__(self, *, starts_in_thought: bool = False) -> None:
        self.started_in_thought = False
        """Whether the reply closed a thought that it never opened."""
        self._waits_for_a_tag = starts_in_thought
        self._commentary_blocks: set[Any] = set()
        self._mentioned: dict[str, bool] = {}  # By tag, whether its last opening was a word of a sentence.
        self._text = ""
        self._kept = ""  # What is visible before `_after_tag`.
        self._held = ""  # A thought that is kept after all if more text follows it.
        self._after_tag = 0
        self._searched = 0  # Every tag before this place is dealt with.
        self._data_end = 0
        self._is_thinking = False
        self._waits_for_the_end = False

    def feed(self, chunk: str | BaseMessage) -> str:
        """Take the next text or message chunk. Returns all that is certain to be visible so far."""
        self._add(chunk)
        if not self._waits_for_the_end:
            unfinished = _UNFINISHED_TAG.search(self._text, self._searched)
            self._read_tags(unfinished.start() if unfinished else len(self._text), has_ended=False)
        return "" if self._waits_for_a_tag else self._visible()

    def finish(self, last: str | BaseMessage = "") -> str:
        """All the visible text, now that the reply has ended."""
        self._add(last)
        self._read_tags(len(self._text), has_ended=True)
        return self._visible()

    @property
    def hides_its_end(self) -> bool:
        """Whether a thought that never closes follows the visible text, and may take it back."""
        return self._is_thinking and bool(self._kept.strip())

    def _add(self, chunk: str | BaseMessage) -> None:
        content = chunk if isinstance(chunk, str) else chunk.content
        blocks = [content] if isinstance(content, str) else content
        for block in blocks:
            self._text += clean_text(self._text_of(block))

    def _text_of(self, block: str | dict[str, Any]) -> str:
        if isinstance(block, str):
            return block
        if _is_of_a_tool(block):  # What follows begins a line, as a marker has to.
            return "" if self._text[-1:] in ("", "\n") else "\n\n"
        if block.get("type") != "text" or not isinstance(text := block.get("text"), str):
            return ""
        # OpenAI's Responses API names the phase only in the first chunk of a block.
        if (block.get("phase") or block.get("extras", {}).get("phase")) == "commentary":
            self._commentary_blocks.add(block.get("index"))
            return ""
        return "" if "index" in block and block["index"] in self._commentary_blocks else text

    def _read_tags(self, limit: int, *, has_ended: bool) -> None:
        for tag in _TAG.finditer(self._text, self._searched):
            if tag.start() >= limit:
                break
            if tag.start() >= self._data_end:
                start = max(self._after_tag, self._data_end)
                self._data_end, may_grow = _end_of_data(self._text, start, tag.start())
                if may_grow and not has_ended:
                    self._data_end, self._searched, self._waits_for_the_end = start, tag.start(), True
                    return
            if tag.start() >= self._data_end and not self._is_text(tag):
                self._follow(tag)
        self._searched = max(limit, self._after_tag)

    def _is_text(self, tag: re.Match[str]) -> bool:
        """A reply that has used a tag as a word is about that tag, so its later uses are text too.

        But a word opens nothing, so a `</think>` on a line of its own then ends the thought that held the word.
        After code or JSON, any opening tag in a line of prose is text, or it would hide that a draft has ended.
        Text that is kept may still be a thought, so readers that act on it look at `after_closing_tags`.
        """
        if self._is_thinking:
            return bool(tag["opens"])
        name = tag[0].replace("/", "").lower()
        before = self._text[max(self._after_tag, tag.start() - 4) : tag.start()]
        after = self._text[tag.end() : tag.end() + 2]
        is_quoted = before[-1:] + after.lstrip(".,")[:1] in _QUOTES
        if "|" in name:
            return False
        if tag["opens"]:
            is_word = is_quoted or bool(_MID_SENTENCE.search(before))
            prose = self._text[self._data_end : tag.start()].rpartition("\n")[2].strip()
            if is_word or name in self._mentioned or (prose and self._data_end > self._after_tag):
                self._mentioned[name] = is_word and after[:1] != "\n"
        elif name == "<think>" and self._mentioned.get(name) and before[-1:] == after[:1] == "\n":
            self._mentioned.clear()
        elif is_quoted or (re.search(r"[\w,] \Z", before) and _GOES_ON.match(after)):
            return True
        return name in self._mentioned

    def _follow(self, tag: re.Match[str]) -> None:
        """A `<think>` block amid text is kept: it may be an example, or end a thought that the template opened."""
        if tag["opens"]:
            self._kept, self._held = self._kept + self._up_to(tag.start()), tag[0]
        elif not self._is_thinking:
            self._kept, self._held, self.started_in_thought = "", "", True
        elif tag[0] == "</think>" and self._kept.strip():
            self._held += self._text[self._after_tag : tag.end()]
        else:
            self._held = ""
        self._after_tag, self._is_thinking = tag.end(), bool(tag["opens"])
        self._waits_for_a_tag = False

    def _up_to(self, end: int) -> str:
        text = self._text[self._after_tag : end]
        return self._held + text if text.strip() else text

    def _visible(self) -> str:
        rest = "" if self._is_thinking else self._up_to(self._searched)
        return (self._kept + rest).strip()


def after_own_tools(reply: BaseMessage) -> str:
    """The visible text after the last tool that the provider ran. Words before it may only announce the call."""
    blocks = [reply.content] if isinstance(reply.content, str) else reply.content
    last = list(itertools.takewhile(lambda block: not _is_of_a_tool(block), reversed(blocks)))
    return VisibleText().finish(reply.model_copy(update={"content": last[::-1]}))


def _is_of_a_tool(block: str | dict[str, Any]) -> bool:
    return isinstance(block, dict) and bool(_TOOL_BLOCK.search(str(block.get("type"))))


def after_closing_tags(visible: str) -> list[str]:
    """What follows each closing tag that was kept as text, unless it is in backticks. It may be the real reply."""
    code = [found.span(1) for found in _BACKTICKED.finditer(visible) if _TAG.fullmatch(found[1] or "")]
    return [visible[tag.end() :].lstrip() for tag in _CLOSING.finditer(visible) if tag.span() not in code]


def after_closing_tag_in_prose(visible: str) -> str:
    """What follows the first closing tag that is outside code, or nothing if there is none."""
    # After a stray fence, what looks like a block may be the prose between two blocks.
    paired = _blanked(_CODE, visible).partition("```")[0]
    tag = _CLOSING.search(paired + _blanked(_SPAN, visible[len(paired) :]))
    return visible[tag.end() :] if tag else ""


def _blanked(code: re.Pattern[str], text: str) -> str:
    return code.sub(lambda found: " " * len(found[0]), text)


def is_between_tags(visible: str, place: int) -> bool:
    """Whether `place` is inside what may be a thought that was kept. A thought may name its closing tag."""
    was_opened = any(tag["opens"] for tag in _TAG.finditer(visible, 0, place))
    return was_opened and bool(after_closing_tags(visible[place:]))


def check_is_no_draft(rest: str) -> None:
    """Refuse code or JSON if the visible text after it, `rest`, has a closing tag, even one that reads as a word."""
    if after_closing_tags(rest):
        raise PlanError(["the code or JSON may be a draft, since a thought ends after it; send it alone"])


def _end_of_data(text: str, start: int, place: int) -> tuple[int, bool]:
    """Where the last JSON value or code block that begins between `start` and `place` ends.

    A tag inside one is data. The second result says whether more text could change the first.
    """
    spans = list(itertools.takewhile(lambda span: span.start < place, lenient_json.spans(text, start)))
    rest = text[start:]  # A block may begin right after a tag, as if on a new line.
    blocks = list(
        itertools.takewhile(lambda block: start + block.start() < place, _CODE_BLOCK.finditer(rest))
    )
    ends = [span.end for span in spans if span.fault is None]
    ends += [start + block.end() for block in blocks if block["closed"]]
    may_grow = any(span.is_open for span in spans) or any("\n" not in rest[b.end() :] for b in blocks)
    program_end, program_may_grow = _end_of_programs(text, start, place)
    return max([program_end, *ends]), may_grow or program_may_grow


def _end_of_programs(text: str, start: int, place: int) -> tuple[int, bool]:
    """The same for programs, whose fences need no line of their own and whose strings may hold other fences.

    A tag or a fence outside strings and comments shows a draft that was broken off, which is no data.
    """
    last, may_grow = start, False
    for opener in OPENS_PROGRAM.finditer(text, start, place):
        if opener.start() < last:
            continue
        source, end = block_at(text, opener.end())
        if end is None:
            return last, True
        # A fence that ends a comment closes the block only while no other follows.
        may_grow |= "\n" not in text[end:] or "#" in source.rpartition("\n")[2]
        code = TEXT_OR_FENCE.sub(" ", source)
        if "```" not in code and not _TAG.search(code):
            last = end
    return last, may_grow
