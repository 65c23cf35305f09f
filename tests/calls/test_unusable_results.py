"""A tool that has returned has acted, even if its result cannot be turned into JSON."""

from pydantic import BaseModel, computed_field

from planloom import ToolOptions, create_plan_agent
from tests.support.harness import Spy, call, given, results, tasks

RETRY = ToolOptions(retries=1, backoff=0, side_effects=True)


class Receipt(BaseModel):
    items: int

    @computed_field
    def average(self) -> float:
        return 10 / self.items


def test_a_result_that_cannot_be_dumped_does_not_repeat_the_call(run):
    def pay():
        return Receipt(items=0)

    spy = Spy(pay)
    out = run(create_plan_agent(None, spy.tools, tool_options={"pay": RETRY}), given(call("t", "pay")))
    assert spy.names == ["pay"]
    assert "the tool ran, but its result cannot be kept: division by zero" in tasks(out)["t"]["error"]


def test_an_error_in_a_generator_is_the_tools_own_and_is_retried(run):
    divisors = [1, 0]

    def rows():
        yield 1 / divisors.pop()

    out = run(create_plan_agent(None, [rows], tool_options={"rows": RETRY}), given(call("t", "rows")))
    assert results(out) == {"t": [1]}
