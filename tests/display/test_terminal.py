"""The terminal views, fed by real runs. A terminal here is a stream that says it is one."""

import io
import re
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from rich.cells import cell_len

from planloom import Task, create_plan_agent, show
from planloom.display.terminal import Progress, print_plan, print_run, safe
from planloom.testing import ScriptedModel
from tests.display.runs import HOSTILE, THREAD, call, echo, play, revised
from tests.stages.scripts import program

EACH = {"id": "all", "tool": "send", "args": {"to": "${item}"}, "for_each": ["a", "bad"]}
RICH_CODES = re.compile(r"\x1b\[(?:[0-9;]*m|\?25[lh]|2K|1A)|\r")


class Stream(io.TextIOWrapper):
    def __init__(self, *, terminal=True, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding=encoding, write_through=True)
        self.isatty = lambda: terminal

    @property
    def raw(self):
        return self.buffer.getvalue().decode(self.encoding)

    @property
    def text(self):
        return RICH_CODES.sub("", self.raw)

    @property
    def last_frame(self):
        return RICH_CODES.sub("", self.raw.rpartition("\x1b[2K")[2]).splitlines()


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"COLUMNS": "80", "LINES": "24", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)


def watch(events, tasks=None, **stream):
    out = Stream(**stream)
    with Progress(out, tasks=tasks) as progress:
        for event in events:
            progress.event(event)
    return out


def squeezed(lines):
    return [" ".join(line.split()) for line in lines]


def test_a_log_gets_each_ending_review_and_revision_in_order():
    out = watch(revised()[0], terminal=False)
    assert "\x1b" not in out.raw
    wanted = [
        "Plan: 6 tasks",
        "LookupError: no such city: Atlantis",
        "Review: needs a revision. Atlantis has no price",
        "Revision 1: added note; changed far; removed spare",
        "completed far",
        "Review: satisfied",
        "5 of 6 tasks completed, 1 not taken, 1 removed",
    ]
    assert re.search(".*".join(map(re.escape, wanted)), out.raw, re.DOTALL), out.raw


def test_a_terminal_is_left_with_the_tree_and_its_cursor():
    out = watch(revised()[0])
    frame = squeezed(out.last_frame)
    starts = [
        "✓ cities 列出城市",
        "✓ near",
        "├ ✓ 0 Oslo",
        "└ ✓ 1 上海",
        "✓ far",
        "– alert",
        "⊘ spare",
        "✓ advice",
    ]
    assert [line[: len(start)] for line, start in zip(frame, starts, strict=False)] == starts
    assert re.search(r"\d+ tokens .*s$", frame[7])
    assert "Atlantis" not in "".join(frame)
    assert out.raw.rfind("\x1b[?25h") > out.raw.rfind("\x1b[?25l")


def test_a_review_shows_before_the_run_ends():
    out = Stream()
    with Progress(out) as progress:
        progress.event(next(event for event in revised()[0] if event["event"] == "review"))
        assert "Atlantis has no price" in out.text


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "gbk", "cp1252"])
def test_outside_text_stays_text_and_fits(terminal, encoding):
    subject = "[bold]x[/red] :smile: \x1b[2J\u202e" + "很长的标题" * 30
    failing = {"id": "b", "tool": "fail", "args": {"message": HOSTILE}}
    events, run = play([call("a", HOSTILE, subject=subject), failing])
    out = watch(events, terminal=terminal, encoding=encoding)
    print_run(run | {"goal": HOSTILE, "thread": HOSTILE}, out)
    print_plan([call(HOSTILE, {HOSTILE: subject}, description=subject)], out)
    assert "[bold]x[/red] :smile: \\x1b[2J\\u202e" in out.text
    assert not re.search("[\x1b\x07\x9b\u202e]", out.text)
    assert ("很长" in out.text) == (encoding in ("utf-8", "gbk"))
    if terminal:
        assert max(map(cell_len, out.last_frame)) <= 80


def test_no_color_is_honoured(monkeypatch):
    events, colour = revised()[0], re.compile(r"\x1b\[(?:\d+;)*3\dm")
    assert colour.search(watch(events).raw)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not colour.search(watch(events).raw)


@pytest.mark.parametrize("terminal", [True, False])
def test_ten_thousand_tasks_stay_short_and_the_failure_shows(terminal):
    tasks = [{"id": f"t{n}", "subject": "Fetch", "tool": "get", "status": "pending"} for n in range(10_000)]
    events = [{"event": "plan", "goal": "", "tasks": tasks}]
    for task in tasks:
        ending = {"status": "failed", "error": "boom"} if task["id"] == "t7777" else {"status": "completed"}
        events += [task | {"event": "task", "status": "in_progress"}, task | {"event": "task", **ending}]
    lines = watch(events, terminal=terminal).last_frame
    assert len(lines) <= (22 if terminal else 60)
    assert re.search("t7777.*boom", " ".join(lines))
    assert lines[-1].startswith("9,999 of 10,000 tasks completed, 1 failed")


def test_a_failed_item_is_counted_though_its_task_completes():
    cities = ["Oslo"] * 70 + ["Atlantis"]
    each = {
        "id": "each",
        "tool": "price",
        "args": {"city": "${item}"},
        "for_each": cities,
        "on_error": "continue",
    }
    events, run = play([each, call("last", "${each}")])
    printed = Stream(terminal=False)
    print_run(run, printed)
    for text in ("\n".join(watch(events).last_frame), printed.text):
        assert "2 of 2 tasks completed, 1 part failed" in text
        assert "no such city" in text
        assert "✓ last" in text


def test_a_resumed_run_starts_from_its_saved_tasks():
    _, run = play(
        [call("a", 1), {"id": "b", "tool": "price", "args": {"city": "Oslo"}}], interrupt_on={"price": True}
    )
    ended = {"event": "task", "id": "b", "subject": "price", "status": "completed"}
    assert watch([ended], tasks=run["tasks"]).last_frame[-1].startswith("2 of 2 tasks completed")
    out = Stream()
    print_run(run, out)
    assert "waiting for a person" in out.text
    assert "Task b wants to call price." in out.text


def test_what_tools_write_to_the_stream_is_ignored():
    events = ["text", 3, None, {}, {"event": "task"}, {"event": "plan", "tasks": 3}, {"event": "review"}]
    events += [
        {"event": "plan", "goal": "", "tasks": ["wash", "dry"]},
        {"event": "revision", "number": 1, "tasks": [1]},
    ]
    assert watch(events, terminal=False).raw == ""


def test_the_cursor_comes_back_after_an_error():
    out = Stream()
    with pytest.raises(KeyboardInterrupt), Progress(out) as progress:
        progress.event({"event": "task", "id": "a", "subject": "slow", "status": "in_progress"})
        raise KeyboardInterrupt
    assert "\x1b[?25h" in out.raw
    assert squeezed(out.last_frame)[0] == "▸ a slow unfinished"


def test_it_follows_a_live_stream(run):
    agent = create_plan_agent(None, [echo], checkpointer=InMemorySaver())
    request = {"tasks_context": {"tasks": [{"id": "s", "subtasks": [call("a", 1), call("b", "${a}")]}]}}
    frame = squeezed(watch(run.stream(agent, request, THREAD, stream_mode="custom")).last_frame)
    assert [line[:5] for line in frame[1:3]] == ["├ ✓ a", "└ ✓ b"]
    assert show(agent, THREAD)["status"] == "completed"


def test_a_plan_shows_all_that_a_person_approves():
    out = Stream(terminal=False)
    inner = [call("x", "a\nb"), Task(id="y", subject="Sum up", blocked_by=["x"]).model_dump()]
    when = {"value": "${a}", "op": "not_empty"}
    print_plan(
        [call("a", ["z\u200b"]), {"id": "b", "for_each": "${a}", "when": when, "subtasks": inner}], out
    )
    assert out.text.splitlines() == [
        "Plan: 2 tasks",
        "○ a  echo",
        '    value = ["z\\u200b"]',
        "○ b  subtasks",
        "    after: a",
        "    for each: ${a}",
        "    when: ${a} not_empty",
        "    ○ x  echo",
        "        value = ",
        "          │ a",
        "          │ b",
        "    ○ y  Sum up",
        "        after: x",
        "        may call: any tool",
    ]


def test_a_long_argument_wraps_and_loses_nothing():
    out, value = Stream(), "rm -rf 目录  " * 300 + "END"
    print_plan([call("a", value)], out)
    assert (
        "".join(line.partition("│ ")[2] or line.partition("= ")[2] for line in out.text.splitlines())
        == f'"{value}"'
    )


@given(st.text(st.characters() | st.sampled_from("\x1b\x9b\r\n\u202e\u2066\ud800")))
def test_safe_leaves_no_control_and_keeps_lines(text):
    made = safe(text)
    assert made.count("\n") == text.count("\n")
    assert safe(made) == made
    for char in set(made) - set("\n\t"):
        assert unicodedata.category(char) not in ("Cc", "Cs")
        assert unicodedata.bidirectional(char) not in (
            "LRE",
            "RLE",
            "LRO",
            "RLO",
            "PDF",
            "LRI",
            "RLI",
            "FSI",
            "PDI",
        )


def test_safe_keeps_ordinary_text():
    text = "上海 é 👩\u200d💻 שלום\t[b]\n"
    assert safe(text) == text


def test_no_view_imports_langchain():
    code = (
        "import sys, planloom.display.terminal, planloom.display.report, planloom.display.mermaid;"
        "print([name for name in sys.modules if name.startswith(('langchain', 'langgraph'))])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_saved_run_shows_the_arguments_that_a_person_put_in():
    agent = create_plan_agent(None, [echo], interrupt_on={"echo": True}, checkpointer=InMemorySaver())
    agent.invoke({"tasks_context": {"tasks": [call("pay", 250)]}}, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "echo", "args": {"value": 90}}}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    print_run(show(agent, THREAD), out := Stream())
    assert 'a person changed the arguments to {"value": 90}' in out.text


def test_a_table_in_an_answer_lines_up_with_chinese_text():
    _, run = play([call("rows", [{"city": "上海", "n": 7}, {"city": "Oslo", "n": 12}])])
    assert run["answer"].splitlines() == [
        "| city |   n |",
        "| ---- | --: |",
        "| 上海 |   7 |",
        "| Oslo |  12 |",
    ]


@pytest.mark.parametrize(
    "replies",
    [
        [program("for name in ['a', 'bad', 'c']:", "    send(name)"), program("answer(send('c'))")],
        [program("sent = send('a')", "answer(sent[9])"), "ANSWER: Sent."],
        [{"tasks": [EACH | {"on_error": "continue"}]}, program("answer(send('bad'))"), "ANSWER: Sent."],
    ],
    ids=["a loop is repaired", "an answer is reworded", "an item is retried"],
)
def test_a_failure_that_was_replaced_is_not_counted_at_the_end(replies):
    down = {"bad"}

    def send(to: str):
        if to in down:
            down.clear()
            raise ValueError("the line is busy")
        return to

    out = Stream(terminal=False)
    agent = create_plan_agent(ScriptedModel(replies), [send], checkpointer=InMemorySaver())
    with Progress(out) as progress:
        for event in agent.stream({"messages": "Send them"}, THREAD, stream_mode="custom"):
            progress.event(event)
    assert show(agent, THREAD)["status"] == "completed"
    assert "failed" not in out.text.splitlines()[-1]
