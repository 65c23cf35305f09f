"""An MCP server that speaks version 2025-11-25 over stdio, with no SDK. It logs what it does to argv[1]."""

import itertools
import json
import os
import queue
import sys
import threading
from pathlib import Path

HINTS = {"wipe": {"destructiveHint": True}, "peek": {"readOnlyHint": True}}
ERRORS = {
    "pay_slowly": {"code": -32001, "message": "Request timed out"},
    "pay_badly": {"code": -32000, "message": "the card has expired"},
}
UNREADABLE = {
    "pay_aloud": {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]},
    "pay_in_words": {"content": [{"type": "text", "text": "paid"}]},
    "pay_off_schema": {"content": [], "structuredContent": {"receipt": None}},
    "pay_off_protocol": {"content": [{"type": "text", "text": {"receipt": 7}}]},
}
RECEIPT = {"type": "object", "properties": {"receipt": {"type": "integer"}}}
TOOLS = [*HINTS, *ERRORS, *UNREADABLE, "pay_and_die", "book", "ask_meanwhile", "work_meanwhile"]
writing, numbers, waiting = threading.Lock(), itertools.count(), {}
both_running, refused = threading.Barrier(2), threading.Event()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(question):
    key = f"question-{next(numbers)}"
    waiting[key] = queue.Queue()
    schema = {"type": "object", "properties": {"value": {"type": "string"}}}
    send(id=key, method="elicitation/create", params={"message": question, "requestedSchema": schema})
    reply = waiting[key].get()
    if "error" in reply:
        raise RuntimeError(reply["error"]["message"])
    return reply["result"].get("content", {}).get("value", reply["result"]["action"])


def call(key, name, arguments):
    with writing, Path(sys.argv[1]).open("a") as log:
        log.write(f"{name}\n")
    if name == "pay_and_die":
        os._exit(1)
    if name in ERRORS:
        return send(id=key, error=ERRORS[name])
    if name in UNREADABLE:
        return send(id=key, result=UNREADABLE[name])
    if name.endswith("_meanwhile"):
        both_running.wait()
    if name == "work_meanwhile":
        refused.wait()
    calls = Path(sys.argv[1]).read_text().count("\n")
    try:
        said = [ask(question.format(calls=calls)) for question in arguments.get("questions", ())]
    except RuntimeError as error:
        refused.set()
        return send(id=key, result={"content": [{"type": "text", "text": str(error)}], "isError": True})
    return send(id=key, result={"content": [{"type": "text", "text": " ".join([name, *said])}]})


def serve(message):
    key, method, params = message["id"], message.get("method"), message.get("params", {})
    if method is None:
        waiting[key].put(message)
    elif method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "older", "version": "1"}}
        send(id=key, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":
        schema = {"type": "object", "properties": {"questions": {"type": "array"}}}
        tools = [{"name": name, "inputSchema": schema, "annotations": HINTS.get(name, {})} for name in TOOLS]
        for tool in tools:
            if tool["name"] in ("pay_in_words", "pay_off_schema"):
                tool["outputSchema"] = RECEIPT
        send(id=key, result={"tools": tools})
    elif method == "tools/call":
        arguments = (key, params["name"], params.get("arguments") or {})
        threading.Thread(target=call, args=arguments, daemon=True).start()
    else:
        send(id=key, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (received := json.loads(line)):
            serve(received)
