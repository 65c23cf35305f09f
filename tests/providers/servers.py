"""Scripted stand-ins for each provider's server, on loopback, and the real client for each.

No model is behind them. They take the scripts of `OpenAIServer`, and answer in the provider's own format.
"""

import json
import re
import struct
import zlib
from dataclasses import dataclass, replace

import pytest

from tests.support.openai_server import Call, HttpError, OpenAIServer, Reply

KEY = "made-up-key-0123456789"
CLAUDE_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


@dataclass(frozen=True)
class WithCommentary(Reply):
    """A reply of the Responses API that remarks on its work first."""

    commentary: str = ""


def _text(value):
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _pieces(text):
    return re.findall(r".{1,8}", text, re.DOTALL)


def _sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class OpenAI(OpenAIServer):
    package, prefix, name = "langchain_openai", "openai", "scripted"

    @property
    def root(self):
        return self.url.removesuffix("/v1")

    def options(self):
        return {"base_url": self.url, "api_key": KEY, "max_retries": 0}

    def model(self, name=None, **options):
        from langchain.chat_models import init_chat_model

        return init_chat_model(name or self.name, model_provider=self.prefix, **self.options() | options)

    @classmethod
    def require(cls):
        pytest.importorskip(cls.package, reason=f"{cls.package} is absent; install the group `providers`")

    @staticmethod
    def error(status, message):
        return HttpError(status, message)


class DeepSeek(OpenAI):
    package, prefix, name = "langchain_deepseek", "deepseek", "deepseek-reasoner"

    def options(self):
        return {"api_base": self.url, "api_key": KEY, "max_retries": 0}


class _OtherFormat(OpenAI):
    """Subclasses give `whole` and `events`, and the finish reasons for a reply with and without tool calls."""

    stream_type = "text/event-stream"
    frame = staticmethod(_sse)

    def serves(self, path):
        return self.route in path

    def is_streamed(self, body, path):
        return body.get("stream")

    def encode(self, reply, body, path, number, cut):
        if not isinstance(reply, Reply):
            reply = Reply(tool_calls=[reply]) if isinstance(reply, Call) else Reply(reply)
        reply = replace(
            reply,
            content=_text(reply.content),
            tool_calls=[replace(call, id=f"call_{number}_{n}") for n, call in enumerate(reply.tool_calls)],
            finish_reason=reply.finish_reason or self.reasons[bool(reply.tool_calls)],
        )
        if not self.is_streamed(body, path):
            return "application/json", [json.dumps(self.whole(reply)).encode()]
        events = list(self.events(reply))
        return self.stream_type, [self.frame(event) for event in events[: len(events) // 2 if cut else None]]


class Responses(_OtherFormat):
    route, reasons = "/v1/responses", ("completed", "completed")

    def options(self):
        return super().options() | {"use_responses_api": True}

    def whole(self, reply):
        said = {"commentary": getattr(reply, "commentary", ""), "final_answer": reply.content}
        output = [
            {
                "type": "message",
                "id": f"msg_{phase}",
                "role": "assistant",
                "status": "completed",
                "phase": phase,
            }
            | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
            for phase, text in said.items()
            if text
        ]
        output += [
            {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
            | {"arguments": _text(call.args)}
            for call in reply.tool_calls
        ]
        is_done = reply.finish_reason == "completed"
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 0,
            "model": self.name,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "status": "completed" if is_done else "incomplete",
            "incomplete_details": None if is_done else {"reason": reply.finish_reason},
            "usage": {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18},
        }

    def events(self, reply):
        whole = self.whole(reply)
        yield {"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}}
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                yield {"type": "response.output_item.added", "item": item | {"content": []}, **place}
                for piece in _pieces(item["content"][0]["text"]):
                    yield {"type": "response.output_text.delta", "content_index": 0, "delta": piece, **place}
            else:
                yield {"type": "response.output_item.added", "item": item | {"arguments": ""}, **place}
                for piece in _pieces(item["arguments"]):
                    yield {"type": "response.function_call_arguments.delta", "delta": piece, **place}
        yield {"type": f"response.{whole['status']}", "response": whole}


class Anthropic(_OtherFormat):
    package, prefix, name = "langchain_anthropic", "anthropic", "claude-haiku-4-5"
    route, reasons = "/v1/messages", ("end_turn", "tool_use")

    def options(self):
        return super().options() | {"base_url": self.root, "max_tokens": 1024}

    @staticmethod
    def error(status, message):
        return HttpError(status, {"type": "error", "error": {"type": "error", "message": message}})

    def whole(self, reply):
        content = [{"type": "text", "text": reply.content}] if reply.content else []
        content += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.args} for c in reply.tool_calls
        ]
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.name,
            "content": content,
            "stop_reason": reply.finish_reason,
            "usage": {"input_tokens": 11, "output_tokens": 7},
        }

    def events(self, reply):
        whole = self.whole(reply)
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, deltas = (
                    {"text": ""},
                    [{"type": "text_delta", "text": p} for p in _pieces(block["text"])],
                )
            else:
                pieces = _pieces(_text(block["input"]))
                empty, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": p} for p in pieces],
                )
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": reply.finish_reason},
            "usage": whole["usage"],
        }
        yield {"type": "message_stop"}


class Gemini(_OtherFormat):
    package, prefix, name = "langchain_google_genai", "google_genai", "gemini-2.5-flash"
    route, reasons = "/models/", ("STOP", "STOP")

    def options(self):
        return {"base_url": self.root, "api_key": KEY, "max_retries": 1, "vertexai": False}

    @staticmethod
    def error(status, message):
        name = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED"}.get(status, "UNAVAILABLE")
        return HttpError(status, {"error": {"code": status, "message": message, "status": name}})

    def is_streamed(self, body, path):
        return "streamGenerateContent" in path

    def whole(self, reply):
        parts = [{"text": reply.content}] if reply.content or not reply.tool_calls else []
        parts += [{"functionCall": {"name": call.name, "args": call.args}} for call in reply.tool_calls]
        return {
            "candidates": [
                {"content": {"role": "model", "parts": parts}, "finishReason": reply.finish_reason}
            ],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18},
        }

    def events(self, reply):
        for piece in _pieces(reply.content):
            yield {"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]}
        yield self.whole(replace(reply, content=""))


class Ollama(_OtherFormat):
    package, prefix, name = "langchain_ollama", "ollama", "qwen3:8b"
    route, reasons, stream_type = "/api/chat", ("stop", "stop"), "application/x-ndjson"

    def options(self):
        return {"base_url": self.root}

    @staticmethod
    def error(status, message):
        return HttpError(status, {"error": message})

    @staticmethod
    def frame(event):
        return f"{json.dumps(event)}\n".encode()

    def events(self, reply):
        def line(**message):
            return {
                "model": self.name,
                "message": {"role": "assistant", "content": "", **message},
                "done": False,
            }

        yield from (line(content=piece) for piece in _pieces(reply.content))
        for call in reply.tool_calls:
            yield line(tool_calls=[{"function": {"name": call.name, "arguments": call.args}}])
        yield line() | {
            "done": True,
            "done_reason": reply.finish_reason,
            "prompt_eval_count": 11,
            "eval_count": 7,
        }


class Bedrock(_OtherFormat):
    package, prefix, name = "langchain_aws", "bedrock_converse", CLAUDE_ON_BEDROCK
    route, reasons, stream_type = "/converse", ("end_turn", "tool_use"), "application/vnd.amazon.eventstream"

    def options(self):
        keys = {"aws_access_key_id": "MADEUP", "aws_secret_access_key": KEY}
        return {"endpoint_url": self.root, "region_name": "us-east-1", "max_retries": 0, **keys}

    @staticmethod
    def error(status, message):
        kind = {400: "ValidationException", 401: "UnrecognizedClientException"}.get(
            status, "InternalServerException"
        )
        return HttpError(status, {"message": message}, {"x-amzn-ErrorType": kind})

    def is_streamed(self, body, path):
        return path.endswith("converse-stream")

    @staticmethod
    def frame(event):
        """One message of AWS's binary event stream: lengths, headers and payload, with two checksums."""
        [(kind, value)] = event.items()
        named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
            for name, text in named.items()
        )
        payload = json.dumps(value).encode()
        message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message += struct.pack(">I", zlib.crc32(message)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    def whole(self, reply):
        content = [{"text": reply.content}] if reply.content else []
        content += [
            {"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.args}} for c in reply.tool_calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": reply.finish_reason,
            "usage": {"inputTokens": 11, "outputTokens": 7, "totalTokens": 18},
            "metrics": {"latencyMs": 1},
        }

    def events(self, reply):
        whole = self.whole(reply)
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(whole["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                yield {"contentBlockStart": {"start": start, **place}}
                deltas = [{"toolUse": {"input": piece}} for piece in _pieces(_text(use["input"]))]
            else:
                deltas = [{"text": piece} for piece in _pieces(block["text"])]
            yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in deltas)
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": reply.finish_reason}}
        yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


class BedrockInvoke(Anthropic):
    """Claude through Bedrock's older API, which `"bedrock:NAME"` uses. Only whole replies are served."""

    package, prefix, name, route = "langchain_aws", "bedrock", CLAUDE_ON_BEDROCK, "/invoke"
    options = Bedrock.options


PROVIDERS = [OpenAI, Responses, Anthropic, Gemini, Ollama, Bedrock, DeepSeek]
