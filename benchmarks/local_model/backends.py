"""Where replies come from: a server with OpenAI's chat API, or a GGUF file loaded into this process."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

Json = dict[str, Any]
MAX_REPLY_TOKENS = 256
_TOOL_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


@dataclass
class Reply:
    text: str
    calls: list[Json] = field(default_factory=list)
    """Each has a `name` and `arguments`."""
    input_tokens: int = 0
    output_tokens: int = 0
    finish_reason: str = "stop"


Backend = Callable[[list[Json], list[Json]], Reply]
"""From messages and tools, both in OpenAI's form, to the model's reply."""


def _counts(completion: Json) -> tuple[int, int, str]:
    usage = completion.get("usage") or {}
    reason = completion["choices"][0]["finish_reason"]
    return usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0), reason


def _call(name: str, arguments: Any) -> Json:
    """Raises `ValueError` unless the arguments are an object, or the JSON text of one."""
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(parsed, dict):
        raise ValueError(f"the arguments of {name} are not an object: {arguments!r}")
    return {"name": name, "arguments": parsed}


def server(url: str, model: str) -> Backend:
    """The server applies the chat template, and decides whether the model thinks."""
    key = os.environ.get("LOCAL_MODEL_API_KEY")

    def complete(messages: list[Json], tools: list[Json]) -> Reply:
        body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": MAX_REPLY_TOKENS}
        response = httpx.post(
            f"{url.rstrip('/')}/chat/completions",
            json=body | ({"tools": tools} if tools else {}),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=1800,
        )
        completion = response.raise_for_status().json()
        message = completion["choices"][0]["message"]
        functions = [call["function"] for call in message.get("tool_calls") or []]
        calls = [_call(function["name"], function["arguments"]) for function in functions]
        return Reply(message.get("content") or "", calls, *_counts(completion))

    return complete


def split_calls(text: str) -> tuple[str, list[Json]]:
    """A reply's text, and the calls in its `<tool_call>` tags. A tag that holds no call stays in the text."""
    calls = []

    def take(tag: re.Match[str]) -> str:
        try:
            written = json.loads(tag[1])
            calls.append(_call(written["name"], written.get("arguments", {})))
        except (ValueError, KeyError, TypeError):
            return tag[0]
        return ""

    return _TOOL_CALL.sub(take, text).strip(), calls


def with_calls_as_text(message: Json) -> Json:
    """SmolLM3's template leaves `tool_calls` out, and the model would not see what it had called."""
    functions = [call["function"] for call in message.get("tool_calls", [])]
    tags = [f"<tool_call>\n{json.dumps(_call(f['name'], f['arguments']))}\n</tool_call>" for f in functions]
    return {"role": message["role"], "content": "\n".join(filter(None, [message["content"], *tags]))}


class Gguf:
    """A model that writes `<tool_call>` tags, under its own chat template, with thinking off."""

    def __init__(self, path: Path, threads: int) -> None:
        from llama_cpp import Llama
        from llama_cpp.llama_chat_format import Jinja2ChatFormatter

        self._llama = Llama(
            str(path), n_ctx=4096, n_batch=128, n_threads=threads, n_threads_batch=threads, verbose=False
        )
        self._template = Jinja2ChatFormatter(self._llama.metadata["tokenizer.chat_template"], "", "")
        self._front: str | None = None
        self._states: dict[str, Any] = {}

    def __call__(self, messages: list[Json], tools: list[Json]) -> Reply:
        prompt = self._template(
            messages=[with_calls_as_text(message) for message in messages],
            tools=[tool["function"] for tool in tools],
            enable_thinking=False,
        ).prompt
        self._turn_to(json.dumps([tools, [m for m in messages if m["role"] == "system"]]))
        tokens = self._llama.tokenize(prompt.encode(), add_bos=False, special=True)
        completion = self._llama.create_completion(tokens, temperature=0, max_tokens=MAX_REPLY_TOKENS)
        text = completion["choices"][0]["text"]
        return Reply(*(split_calls(text) if tools else (text.strip(), [])), *_counts(completion))

    def _turn_to(self, front: str) -> None:
        """llama.cpp reuses only the last prompt, so keep what it has read of each system message."""
        if front == self._front:
            return
        if self._front is not None:
            self._states[self._front] = self._llama.save_state()
        if front in self._states:
            self._llama.load_state(self._states.pop(front))
        self._front = front
