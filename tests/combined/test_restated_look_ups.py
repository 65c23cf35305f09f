"""A restated program reads afresh, and a call that is thereby made anew does not pass unseen. The model is scripted."""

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
        "[write(read() + 'x') for _ in [1]]",
        "for n in [1]:\n write(read() + 'x')",
    ],
)
def test_the_model_words_the_answer_if_a_done_statement_acted_again(run, desk, start):
    out = desk.go(run, f"{start}\nsend('bad')", f"{start}\nsend('ann')\nanswer('Added once.')")
    assert (desk.text, answer(out)) == ("0xx", "Done.")


def test_a_loop_that_goes_on_where_it_failed_keeps_its_answer(run, desk):
    loop = "for name in ['ann', '{}', 'cy']:\n send(name)\nanswer('Sent.')"
    out = desk.go(run, loop.format("bad"), loop.format("bo"))
    assert (desk.sent, answer(out)) == (["ann", "bo", "cy"], "Sent.")


def test_a_look_at_what_was_done_is_fresh(run, desk):
    out = desk.go(
        run, "old = read()\nwrite(old + 'x')\nsend('bad')", "old = read()\nsend('ann')\nanswer(old)"
    )
    assert answer(out) == "log 0x"


def test_a_list_of_what_is_left_to_do_is_fresh(run, desk):
    first = "for name in unsent():\n send(name)"
    desk.go(run, first, "for name in unsent():\n if name < 'c':\n  send(name.upper())\n else:\n  send(name)")
    assert desk.sent == ["ann", "BAD", "cy"]
