"""Reads a tool's own value out of whatever it returned."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages, get_notification_metadata
from langchain_core.tools import ToolException
from langgraph.types import Command, Send
from pydantic import BaseModel

from planloom.calls.effects import POWERS, Effects, as_update, changes_the_plan
from planloom.calls.media import Block, is_text_block
from planloom.state.agent_state import AgentState
from planloom.tasks.records import has_a_turn
from planloom.tasks.values import as_json, as_text, labels_left_out, to_json

# What `HumanInTheLoopMiddleware` puts between its `edit_notice` and the result.
_AFTER_EDIT_NOTICE = "\n\nTool response:\n"


@dataclass
class Returned:
    value: Any
    updates: list[dict[str, Any]] = field(default_factory=list)
    """The writes to `tasks_context` that came with it."""
    text: str | None = None
    """What a model step is shown in place of an artifact."""
    content: list[Block] = field(default_factory=list)
    """The text, images and files that came beside the value, as content blocks. None of it is in `value`."""

    @property
    def artifact(self) -> Any:
        """The value, if middleware finds it beside the text and not in it."""
        return self.value if self.text and self.text != self.value else None

    @property
    def media(self) -> list[Block]:
        return [block for block in self.content if not is_text_block(block)]

    def for_middleware(self) -> str:
        """All the text that a model may come to read but an `artifact`, so that middleware can clean it."""
        return self.text or "\n".join(filter(None, (as_text(self.value), _text_of(self.content))))

    def reworded(self, text: Any) -> "Returned":
        """The result once a middleware has changed `for_middleware()` to `text`. The value keeps its type."""
        if isinstance(text, str) and text.endswith(tail := _AFTER_EDIT_NOTICE + self.for_middleware()):
            # The notice is for the model. Later calls must be given the tool's own value.
            return Returned(self.value, text=text, content=[*_blocks(text.removesuffix(tail)), *self.content])
        media = self.media
        if not isinstance(text, str) or isinstance(self.value, str):
            return Returned(text, content=media)
        if not self.text and _text_of(self.content):
            data, _, note = text.partition("\n")  # The value's JSON is one line.
            if (value := retyped(data)) is not data:
                return Returned(value, content=[*_blocks(note), *media])
        return Returned(retyped(text), content=media)


class FailedWithWritesError(ToolException):
    """A `Command` reported an error and wrote to the app's state, as one that counts wrong tries does."""

    def __init__(self, message: str, updates: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.updates = updates


class UnusableCommandError(FailedWithWritesError):
    """The tool worked, and asks for what a task cannot do."""


def is_rejection(message: Any) -> bool:
    notice = get_notification_metadata(message) if isinstance(message, ToolMessage) else None
    return notice is not None and notice.get("data", {}).get("decision") == "reject"


def read_output(output: Any, call_id: str | None = None) -> Returned:
    """Unwrap a `ToolMessage` or a `Command`. A message with `status="error"` is a failure."""
    if isinstance(output, Command):
        return _read_command(output, call_id)
    if _is_command_list(output):
        return _read_commands(output, call_id)
    if not isinstance(output, ToolMessage):
        return Returned(output, content=_blocks("\n".join(_lost_labels(output))))
    if output.status == "error":
        raise ToolException(output.text or "the tool reported an error")
    return with_artifact(output.content, output.artifact)


def _lost_labels(output: Any) -> Iterator[str]:
    """A line for each pandas index that JSON has no place for, in the output or in one of its fields."""
    inside = output.items() if isinstance(output, dict) else ()
    for title, value in [("index", output), *((f"index of {name}", value) for name, value in inside)]:
        if labels := labels_left_out(value):
            yield f"{title}: {as_json(to_json(labels))}"


def with_artifact(content: Any, artifact: Any) -> Returned:
    """The artifact is the tool's data, so it is the result. The content is kept beside it."""
    blocks = [] if artifact is None else _blocks(content)
    if isinstance(content, list) and content and all(_type_of(block) == "text" for block in content):
        content = _joined([block.get("text", "") for block in content])
    if artifact is None:
        return Returned(content)
    if isinstance(artifact, dict) and "structured_content" in artifact:
        data = _mcp_data(artifact)
        # A server is meant to repeat its data as text, and some write a block for each item of a list.
        copies = [data, artifact["structured_content"]]
        texts = [block["text"] for block in blocks if is_text_block(block)]
        is_itemised = isinstance(data, list) and len(data) == len(texts) and all(map(_says, texts, data))
        repeats = (
            texts if is_itemised else [text for text in texts if any(_says(text, one) for one in copies)]
        )
        return Returned(data, content=[b for b in blocks if not (is_text_block(b) and b["text"] in repeats)])
    text = content if isinstance(content, str) else _text_of(blocks) or None
    is_copy = isinstance(artifact, str) and text == artifact
    return Returned(artifact, text=text, content=[b for b in blocks if not (is_copy and is_text_block(b))])


def _joined(texts: list[str]) -> str:
    """Several blocks of JSON are a list, as an MCP server sends one that has no schema. Others are paragraphs."""
    is_list = len(texts) > 1 and all(retyped(text) is not text for text in texts)
    return f"[{', '.join(texts)}]" if is_list else "\n".join(texts)


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _blocks(content: Any) -> list[Block]:
    """A message's content as blocks, whatever the tool made it of."""
    if content is None or (isinstance(content, str | list) and not content):
        return []
    if not (isinstance(content, list) and all(isinstance(item, str) or _type_of(item) for item in content)):
        return [{"type": "text", "text": as_text(to_json(content))}]
    texts = [item.get("text", item) if _type_of(item) == "text" else item for item in content]
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in texts]


def _text_of(blocks: list[Block]) -> str:
    return "\n".join(block["text"] for block in blocks if is_text_block(block))


def _says(text: str, data: Any) -> bool:
    return bool(text == data or retyped(text) == data)


def _mcp_data(artifact: dict[str, Any]) -> Any:
    """MCP sends a number, text or list as `{"result": ...}`.

    `mcp_tools` reads the tool's schema, and says whether that happened. Other loaders leave only the shape.
    """
    data = artifact["structured_content"]
    has_the_shape = isinstance(data, dict) and data.keys() == {"result"}
    return data["result"] if has_the_shape and artifact.get("is_wrapped", True) else data


def retyped(text: Any) -> Any:
    """Read back a value that was written as JSON on its way through a `ToolMessage`."""
    try:
        return json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


def _read_command(command: Command[Any], call_id: str | None) -> Returned:
    try:
        if POWERS.get().can_steer and command.graph == Command.PARENT:
            return _read_handoff(command, call_id)
        return _read_update(command, call_id)
    except ToolException:
        raise
    except Exception as error:  # As the tool's own error, it would have the call made again.
        raise UnusableCommandError(f"the tool ran, but its Command cannot be used: {error}", []) from None


def _pairs_in(update: Any) -> list[tuple[str, Any]]:
    """An update in any form that LangGraph takes. A list of pairs may write one key several times."""
    if isinstance(update, BaseModel):
        return [(key, value) for key, value in update if value is not None or key in update.model_fields_set]
    if is_dataclass(update):
        return [(one.name, getattr(update, one.name)) for one in fields(update)]
    return list(update.items() if isinstance(update, Mapping) else update or ())


def _without_the_record(pairs: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """A tool may write back a whole state: its agent's, or a sub-agent's. That run's record is no edit or result."""
    given = dict(pairs)
    context = given.get("tasks_context")
    if not ("status" in given and isinstance(context, Mapping) and "revisions" in context):
        return pairs
    kept = [pair for pair in pairs if pair[0] == "messages" or pair[0] not in AgentState.__annotations__]
    new = [task for task in context.get("tasks") or () if not has_a_turn(task)]
    return [*kept, ("tasks_context", {"tasks": new})] if new else kept


def last_reply_in(output: Any) -> ToolMessage | str | None:
    """What a tool's `Command`, or list of them, tells the model. `None` for any other output."""
    if not (isinstance(output, Command) or _is_command_list(output)):
        return None
    said: list[Any] = []
    for part in output if isinstance(output, list) else [output]:
        update = part.update if isinstance(part, Command) else [part]
        if isinstance(update, list) and not all(isinstance(one, tuple) for one in update):
            update = {"messages": update}  # The graph's whole state is a list of messages.
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):  # The tool has acted by now.
            for key, written in _pairs_in(update):
                if key == "messages":
                    said += convert_to_messages(written if isinstance(written, list) else [written])
    return next((one for one in reversed(said) if isinstance(one, ToolMessage)), "Done.")


def _read_update(command: Command[Any], call_id: str | None) -> Returned:
    powers = POWERS.get()
    edits, writes, update = [], [], {}
    messages: list[BaseMessage] = []
    for key, written in _without_the_record(_pairs_in(command.update)):
        if key == "tasks_context":
            edits += [written] if written else []
        elif key == "messages":
            messages += convert_to_messages(written if isinstance(written, list) else [written])
        elif key in powers.state_keys:
            writes.append((key, written))
        else:
            update[key] = written
    replies = [message for message in messages if isinstance(message, ToolMessage)]
    # The results of other calls are history, which the tool may be passing on.
    if replies and all(message.tool_call_id != call_id for message in replies):
        call_id = replies[-1].tool_call_id
    own = [message for message in replies if message.tool_call_id == call_id]
    if powers.can_steer and (others := [message for message in messages if message not in own]):
        writes.append(("messages", others))
    effects = [as_update(Effects(writes=writes))] if writes else []
    if command.goto:
        raise UnusableCommandError(
            "the tool ran, but returned Command(goto=...), and a task cannot steer the graph", effects
        )
    try:
        reply = read_output(own[-1]) if own else Returned(None)
    except ToolException as error:
        if effects:
            raise FailedWithWritesError(str(error), effects) from None
        raise
    value = reply.value
    if update:  # The agent's state has no such keys, so they go where later tasks can refer to them.
        value = {"content": value, **update} if replies else update
    return Returned(value, edits + effects, None if update else reply.text, reply.content)


def _is_command_list(output: Any) -> bool:
    """As in LangChain, such a list may hold nothing but the reply. Several messages alone are data."""
    if not (isinstance(output, list) and all(isinstance(one, Command | ToolMessage) for one in output)):
        return False
    return len(output) == 1 or any(isinstance(one, Command) for one in output)


def _read_commands(outputs: list[Any], call_id: str | None) -> Returned:
    """Every update applies, and the one part that answers the call gives the result."""
    parts: list[Returned] = []
    failure: ToolException | None = None
    for output in outputs:
        try:
            parts.append(read_output(output, call_id))
        except ToolException as error:
            failure = error
            parts.append(Returned(None, error.updates if isinstance(error, FailedWithWritesError) else []))
    updates = [update for part in parts for update in part.updates]
    if failure is not None:
        kind = UnusableCommandError if isinstance(failure, UnusableCommandError) else FailedWithWritesError
        raise kind(str(failure), [one for one in updates if not changes_the_plan(one)])
    return replace(next((part for part in parts if part.value is not None), parts[0]), updates=updates)


def _read_handoff(command: Command[Any], call_id: str | None) -> Returned:
    messages = command.update.get("messages") if isinstance(command.update, dict) else None
    last = convert_to_messages(messages[-1:]) if isinstance(messages, list) else []
    replies = [one for one in last if isinstance(one, ToolMessage)]
    for target in command.goto if isinstance(command.goto, list) else [command.goto]:
        sent = last_reply_in(Command(update=target.arg)) if isinstance(target, Send) else None
        if isinstance(sent, ToolMessage) and sent.tool_call_id == call_id:
            replies.append(sent)
    said = replies[0].text if replies else "Handed over to the parent graph."
    return Returned(str(said), [as_update(Effects(handoff={"goto": command.goto, "update": command.update}))])
