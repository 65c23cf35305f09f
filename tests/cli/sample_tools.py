"""The tools file of these tests. Each call leaves a line in calls.txt."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from langchain_core.tools import tool
from langgraph.runtime import get_runtime
from langgraph.types import interrupt


def note(text: str) -> str:
    with Path("calls.txt").open("a") as log:
        print(text, file=log)
    return text


def fail(text: str) -> str:
    raise ValueError(text)


@tool
def send(text: str) -> str:
    """Has a side effect."""
    return note(f"sent {text}")


send.metadata = {"side_effects": True}


def question(text: str) -> object:
    return interrupt(text)


def count(text: str) -> int:
    return interrupt(text, response_schema=int)


def noisy() -> str:
    print("from print")
    os.write(1, b"from the descriptor\n")
    subprocess.run([sys.executable, "-c", "print('from a subprocess')"], check=True)
    return "quiet"


def hang(until_stopping: bool = False) -> str:
    """Waits on its first call only: for ever, or until the run is stopping."""
    first = not Path("calls.txt").exists() or "hang" not in Path("calls.txt").read_text()
    note("hang")
    if first:
        print("hanging", flush=True)
        while not (until_stopping and get_runtime().drain_requested):
            threading.Event().wait(0.01)
    return "back"


tools = [note, fail, send, question, count, noisy, hang]
