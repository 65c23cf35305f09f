"""Plain functions and partials as tools."""

import datetime
import functools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field, StringConstraints

from planloom import ConfigurationError, PlanError, create_plan_agent
from planloom.calls.toolbox import prepare_tools
from planloom.testing import ScriptedModel
from planloom.tools import file_tools
from tests.support.harness import TOOLS, call, given, plan, results, tasks

KEY = "made-up-key"


class Address(BaseModel):
    city: str = Field(alias="town")


def ship(
    to: Address,
    weight: Annotated[float, Field(gt=0, description="In kg.", alias="kg")],
    note: Annotated[str | None, "For the driver."] = None,
    speed: Literal["slow", "fast"] = "slow",
    tags: list[str] = Field(default_factory=list),  # noqa: B008
    *,
    state: Annotated[dict, InjectedState],
    runtime: ToolRuntime,
    config: RunnableConfig,
):
    """Ship a parcel.

    Args:
        to: Where it goes.
    """


@pytest.mark.parametrize("function", [ship, *TOOLS])
def test_a_function_is_described_as_langchain_would_describe_it(function):
    """Remembered plans hold a fingerprint of the description and the schema."""
    [ours] = prepare_tools([function]).values()
    [theirs] = prepare_tools([StructuredTool.from_function(function)]).values()
    assert ours.arguments.schema["properties"] == theirs.arguments.schema["properties"]
    assert ours.parameters == theirs.parameters
    if function is not ship:
        assert (ours.arguments.schema, ours.tool.description) == (
            theirs.arguments.schema,
            theirs.tool.description,
        )


def test_making_a_tool_raises_no_warning_even_where_nothing_silences_one(monkeypatch):
    """Another thread's `catch_warnings` can take a filter away at any moment."""
    monkeypatch.setattr(warnings, "simplefilter", lambda *args, **kwargs: None)
    assert list(prepare_tools(TOOLS)) == [tool.__name__ for tool in TOOLS]


def test_threads_that_prepare_tools_leave_the_warning_filters_alone(tmp_path):
    class Inferred(BaseTool):
        name: str = "inferred"
        description: str = "Has no schema of its own."

        def _run(self, fields: dict[str, int]):
            return fields

    before, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: prepare_tools([ship, Inferred(), *file_tools(tmp_path)]), range(12)))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before


def weather(key: "NotImported", city: str, **more) -> str:  # noqa: F821
    """The weather."""
    return f"{len(key)} {city}"


async def forecast(city: str, key: str, days: int = 1) -> list[str]:
    """The forecast."""
    return [city] * days if key == KEY else []


def test_a_partial_is_a_tool_and_no_model_sees_what_it_binds(run):
    tools = [functools.partial(weather, KEY), functools.partial(forecast, key=KEY)]
    model = ScriptedModel(
        [plan(call("a", "weather", city="Lyon"), call("b", "forecast", city="Nice", days=2))]
    )
    out = run(create_plan_agent(None, tools, models={"planner": model}), {"messages": "Weather?"})
    assert results(out) == {"a": "11 Lyon", "b": ["Nice", "Nice"]}
    assert "The forecast" in model.calls[0].text
    assert KEY not in model.calls[0].text + str(out)
    assert prepare_tools(tools)["forecast"].parameters == ["city", "days"]


def test_a_plan_cannot_replace_what_a_partial_binds(run):
    agent = create_plan_agent(None, [functools.partial(weather, key=KEY)])
    out = run(agent, given(call("a", "weather", city="Lyon", key="mine")))
    assert "does not take the argument 'key'" in tasks(out)["a"]["error"]


@pytest.mark.parametrize(
    "tool",
    [functools.partial(lambda key: key, KEY), functools.partial(forecast, token=KEY)],
    ids=["nameless", "misfit"],
)
def test_an_error_never_quotes_what_a_partial_binds(tool):
    with pytest.raises(ConfigurationError) as raised:
        create_plan_agent(None, [tool])
    assert KEY not in f"{raised.value} {raised.value.__cause__}"


def test_a_function_with_open_keywords_gets_its_named_arguments_in_their_types(run):
    received = []

    def bill(price: Decimal, due: datetime.date, runtime: ToolRuntime, count: int = Field(2), **more):
        received.append((price * count, due, more))

    agent = create_plan_agent(None, [bill])
    run(agent, {"tasks_context": {"program": "bill('1.10', '2024-01-02', copy='007')"}})
    assert received == [(Decimal("2.20"), datetime.date(2024, 1, 2), {"copy": "007"})]


def test_a_function_with_open_keywords_is_guarded_and_checked_by_what_it_would_get():
    sent = []

    def mail(to: Annotated[str, StringConstraints(to_lower=True)], on: datetime.date | None = None, **more):
        sent.append(to)

    rule = {"mail": lambda args: args["to"] == "ceo" and args["copy"] == "007"}
    agent = create_plan_agent(None, [mail], interrupt_on=rule, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    with pytest.raises(PlanError, match="valid date"):
        agent.invoke({"tasks_context": {"program": "mail('al', 'soon', copy='')"}}, thread)
    assert "__interrupt__" in agent.invoke({"tasks_context": {"program": "mail('CEO', copy='007')"}}, thread)
    assert sent == []
