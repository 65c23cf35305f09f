"""The command at a pseudo-terminal, as a person meets it."""

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.support.openai_server import OpenAIServer

pty = pytest.importorskip("pty")


class Terminal:
    def __init__(self, keyboard, process):
        self.keyboard, self.process = keyboard, process
        self.screen, self._read_to = b"", 0

    def wait_for(self, text):
        while (found := self.screen.find(text.encode(), self._read_to)) < 0:
            assert self._read(), f"{text!r} never came:\n{self.screen.decode()}"
        self._read_to = found + len(text)

    def reply(self, prompt, text):
        self.wait_for(prompt)
        os.write(self.keyboard, f"{text}\n".encode())

    def exit_code(self):
        while self._read():
            pass
        assert b"Traceback" not in self.screen
        return self.process.wait()

    def _read(self):
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
            self.screen += (more := os.read(self.keyboard, 65536))
            return more


@pytest.fixture
def terminal(spawn):
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            keyboard, device = pty.openpty()
            stack.callback(os.close, keyboard)
            process = spawn(*arguments, stdin=device, stdout=device, stderr=device)
            os.close(device)
            return Terminal(keyboard, process)

        yield start


def test_a_person_approves_edits_refuses_and_answers(terminal, plan, calls, monkeypatch):
    Path("editor.py").write_text(
        "import pathlib, sys\nf = pathlib.Path(sys.argv[1])\nf.write_text(f.read_text().replace('two', 'edited'))"
    )
    monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "editor.py"]))
    sends = [(text, "send", {"text": text}, ["q"]) for text in ("one", "three", "two")]
    person = terminal(*plan(("q", "question", {"text": "Which day?"}), *sends), "--approve-plan")
    person.reply("Approve?", "")
    person.reply("Approve?", "yes, but")
    person.reply("Approve?", "y")
    person.reply("Your answer", "Monday")
    person.reply("Approve?", "y")
    person.reply("Approve?", "e")
    person.wait_for("nothing was changed")
    person.reply("Approve?", "m")
    person.reply("Message:", "Not that one")
    person.reply("Approve?", "e")
    assert person.exit_code() == 1
    assert sorted(calls()) == ["sent edited", "sent one"]
    assert b"Not that one" in person.screen.rpartition(b"Approve?")[2]


def test_leaving_a_prompt_approves_nothing(terminal, plan, calls):
    person = terminal(*plan(("a", "send", {"text": "one"})))
    person.wait_for("Approve?")
    person.process.send_signal(signal.SIGINT)
    os.write(
        person.keyboard, b"y\n"
    )  # Python may notice a signal that came with the prompt only at the next key.
    person.wait_for("planloom resume job")
    assert person.exit_code() == 130

    person = terminal("resume", "job")
    person.wait_for("Approve?")
    os.write(person.keyboard, b"\x04")
    assert (person.exit_code(), calls()) == (3, [])


def test_a_chat_streams_each_answer_once_without_the_thinking(terminal):
    plan = {"tasks": [{"id": "t1", "tool": "calculator", "args": {"expression": "6 * 7"}}]}
    with OpenAIServer([plan, "<think>Let me see.</think>\n\nIt comes to \x1b[2Jforty-two."]) as server:
        person = terminal("chat", "--model", "m", "--base-url", server.url, "--review", "failures")
        person.reply("> ", "Multiply")
        person.wait_for("forty-two.")
        person.reply("> ", "/exit")
        assert person.exit_code() == 0
    assert server.requests[1]["stream"]
    assert person.screen.count(b"It comes to \\x1b[2Jforty-two.") == 1
    assert b"Let me see" not in person.screen
