"""A restated program does not act again on data that its first try changed. The model is scripted."""

import pytest

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program
from tests.support.harness import answer


class Desk:
    def __init__(self, side_effects):
        self.text, self.sent, self.side_effects = "0", [], side_effects

    def go(self, run, *sources):
        def read() -> str:
            """Read the log."""
            return f"log {self.text}"

        def write(text: str) -> None:
            """Replace the log."""
            self.text = text.removeprefix("log ")

        def unsent() -> list[str]:
            """List who has had no letter."""
            return [name for name in ("ann", "bad", "cy") if name not in map(str.lower, self.sent)]

        def send(to: str) -> None:
            """Send a letter."""
            if to == "bad":
                raise ValueError("no such person")
            self.sent.append(to)

        options = dict.fromkeys(("read", "unsent"), ToolOptions(side_effects=False))
        options |= dict.fromkeys(("write", "send"), ToolOptions(side_effects=self.side_effects))
        model = ScriptedModel([*map(program, sources), "ANSWER: Done."])
        out = run(create_plan_agent(model, [read, write, unsent, send], tool_options=options), GOAL)
        assert out["status"] == "completed"
        return out


@pytest.fixture(params=[True, None], ids=["declared", "undeclared"])
def desk(request):
    return Desk(request.param)


@pytest.mark.parametrize(
    "start",
    [
        "old = read()\nwrite(old + 'x')",
        "write(read() + 'x')",
        "old = read()\nnew = old + 'x'\nwrite(new)",
        "def longer(text):\n return text + 'x'\nwrite(longer(read()))",
        "old = read()\nif old:\n write(f'{old}x')",
    ],
)
def test_a_line_is_added_once(run, desk, start):
    desk.go(run, f"{start}\nsend('bad')", f"n = len('a') + 1\n{start}\nsend('ann')")
    assert (desk.text, desk.sent) == ("0x", ["ann"])


def test_it_holds_over_two_revisions_and_the_program_sees_what_it_acted_on(run, desk):
    start = "old = read()\nwrite(old + 'x')\n"
    out = desk.go(
        run, f"{start}send('bad')", f"{start}send(to='bad')\nprint(1)", f"{start}send('ann')\nanswer(old)"
    )
    assert (desk.text, answer(out)) == ("0x", "log 0")


def test_the_rounds_that_had_not_acted_read_afresh(run, desk):
    loop = "for name in ['ann', 'bad', 'cy']:\n old = read()\n write(old + name[0])\n send({})"
    desk.go(run, loop.format("name"), loop.format("name.replace('bad', 'bo')"))
    assert (desk.text, desk.sent) == ("0abc", ["ann", "bo", "cy"])


@pytest.mark.parametrize(
    ("second", "text"),
    [
        ("old = read()\nwrite(old + 'y')\nsend('ann')", "0xy"),
        ("old = read()\nold += 'y'\nwrite(old + 'x')\nsend('ann')", "0xyx"),
        ("write('1')\nold = read()\nwrite(old + 'x')\nsend('ann')", "1x"),
    ],
)
def test_a_program_that_does_something_else_reads_afresh(run, desk, second, text):
    desk.go(run, "old = read()\nwrite(old + 'x')\nsend('bad')", second)
    assert desk.text == text


def test_a_look_at_what_was_done_is_fresh(run, desk):
    out = desk.go(
        run, "old = read()\nwrite(old + 'x')\nsend('bad')", "old = read()\nsend('ann')\nanswer(old)"
    )
    assert answer(out) == "log 0x"


def test_a_list_of_what_is_left_to_do_is_fresh(run, desk):
    first = "for name in unsent():\n send(name)"
    desk.go(run, first, "for name in unsent():\n if name < 'c':\n  send(name.upper())\n else:\n  send(name)")
    assert desk.sent == ["ann", "BAD", "cy"]


EACH = "for name in {}:\n old = read()\n send({})\n write(old + name[0])"
AS_IT_GOES = "log = read()\nfor name in {}:\n send({})\n log += name[0]\n write(log)"


@pytest.mark.parametrize("loop", [EACH, AS_IT_GOES], ids=["read in the loop", "read before it"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("['ann', 'bad', 'cy']", "['bad', 'cy']"),
        ("['ann', 'bad', 'cy']", "['ann', 'bo', 'cy']"),
        ("unsent()", "unsent()"),
    ],
)
def test_a_loop_over_another_list_loses_and_repeats_nothing(run, desk, loop, first, second):
    desk.go(run, loop.format(first, "name"), loop.format(second, "name.replace('bad', 'bo')"))
    assert (desk.text, desk.sent) == ("0abc", ["ann", "bo", "cy"])


def test_a_loop_that_goes_on_from_a_changed_variable_reads_afresh(run, desk):
    loop = "while todo:\n name = todo[0]\n old = read()\n send({})\n write(old + name[0])\n todo.pop(0)"
    start = "todo = ['ann', 'bad', 'cy']\nprint(todo)"
    desk.go(run, start, loop.format("name"), loop.format("name.replace('bad', 'bo')"))
    assert (desk.text, desk.sent) == ("0abc", ["ann", "bo", "cy"])


@pytest.mark.parametrize("raises", [True, False], ids=["raised", "returned"])
def test_a_write_that_met_a_conflict_gets_a_fresh_version(run, raises):
    versions, written = dict.fromkeys("abc", 1), []

    def version(key: str) -> int:
        """Read a record's version."""
        found = versions[key]
        if (key, found) == ("b", 1):
            versions[key] += 1  # Another writer gets in between.
        return found

    def put(key: str, seen: int) -> str:
        """Change a record."""
        if seen != versions[key]:
            if raises:
                raise ValueError("conflict")
            return "Error: conflict"
        versions[key] += 1
        written.append(key)
        return "ok"

    loop = "for key in ['a', 'b', 'c']:\n seen = version(key)\n try:\n  put(key, seen)\n except ValueError:\n  pass"
    model = ScriptedModel([program(loop, "assert False"), program(loop), "ANSWER: Done."])
    options = {"version": ToolOptions(side_effects=False), "put": ToolOptions(side_effects=True)}
    run(create_plan_agent(model, [version, put], tool_options=options), GOAL)
    assert written == ["a", "c", "b"]
